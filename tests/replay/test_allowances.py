"""Allowances for the worst case of a long sum, which real rounding never comes near.

No input shows that one of these is missing, so each is compared with its derivation instead.
"""

import numpy as np
from replay import truth
from replay.rigorous import at_most, float_below, gamma, sqrt

from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import Posterior, condition
from gpcert.model.gp.profiles import MATERN_ERROR
from gpcert.proof.arithmetic.cut_volumes import cut_volumes_lower
from gpcert.proof.claims.stability.refutation import _has_no_fixed_point
from gpcert.proof.enclosure.deviation.coefficients import Coefficients
from gpcert.proof.enclosure.jacobian import jacobian_bounds

SMOOTH = truth.kernel_of("squared_exponential", [1.0])
# Of one kernel value in one variable, and of a covariance of its Taylor coefficients.
VALUE_ERROR, COEFFICIENT_ERROR = gamma(41), gamma(248)


def test_a_jacobians_radius_allows_for_its_own_rounding():
    enclosure = truth.enclosure_of("sin(x)")
    _, radius = jacobian_bounds(enclosure, np.zeros(1), 9 * np.eye(1), 1, np.eye(1))
    assert at_most(1 + gamma(10), radius)


def test_covariances_allow_for_their_entries_and_sums():
    # So far from the data, the constant's T is its prior deviation, 1.
    coefficients = Coefficients(condition(SMOOTH, [[0.0]], [1.0], 1.0), 2)
    found, eta = coefficients.at(np.array([[50.0]])), COEFFICIENT_ERROR + gamma(2 + 12 + 40)
    assert at_most(sqrt(eta), found.rounding[0, 0])
    assert at_most(eta * sqrt(2), found.residual[0, 0])

    rough = Coefficients(
        condition(simple_kernel("matern", [1.0], 1.0, 2.0), [[0.0]], [1.0], 1.0), 2
    )
    # Eλ = 2, and an entry has up to two factors of the distance.
    assert at_most(sqrt(MATERN_ERROR * 2 * 50**2), rough.at(np.array([[50.0]])).rounding[0, 0])


def test_exact_weights_allow_for_the_rounding_of_their_residual():
    misfit = Coefficients(Posterior(SMOOTH, [[0.0]], [2.0], [1.0], [1.0]), 2).misfit
    assert at_most((COEFFICIENT_ERROR + gamma(5)) * 4, misfit)


def test_a_noiseless_gram_matrix_allows_for_its_entries_and_its_factorisation():
    gp = condition(SMOOTH, [[0.0], [1e-6]], [0, 0], 0.0)
    shift = (1 - truth.gram(SMOOTH, gp.rows)[0, 1]) / 2 + gamma(2)
    assert at_most(
        1 / (shift - 2 * (COEFFICIENT_ERROR + gamma(10))), Coefficients(gp, 2)._precisions
    )


def test_a_cut_volume_allows_for_a_sum_over_all_its_pieces():
    plane, low = np.array([[1, 0, 2]], np.float32), np.zeros((1, 2))
    volume = cut_volumes_lower(low, low + 1, plane, np.array([0, 1]), np.array([0]), 0.0)
    assert at_most(volume, 1 - gamma(2**22))


def test_ruling_out_a_fixed_point_allows_for_the_sums_on_both_sides():
    plane, origin = truth.Plane(16), np.zeros((1, 16))
    plane.error += 1
    plane.value += float_below(1 + gamma(16 + 1) + gamma(16 + 2))
    assert not _has_no_fixed_point(plane, origin, origin).any()
