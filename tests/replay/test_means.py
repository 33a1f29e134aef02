"""The Taylor enclosure of a GP's mean, and the bounds on the loop's Jacobian."""

import itertools

import mpmath
import numpy as np
import pytest
from replay import truth
from replay.rigorous import (
    CORNERS,
    SIZES,
    at_most,
    between,
    exact,
    length,
    scattered,
    sqrt,
    trials,
    within,
)
from replay.truth import enclosure_of

from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.gp.kernels import simple_kernel
from gpcert.proof.enclosure.affine import HIGH
from gpcert.proof.enclosure.closed_loop import _find_arguments
from gpcert.proof.enclosure.global_bounds import global_bound
from gpcert.proof.enclosure.jacobian import jacobian_bounds
from gpcert.proof.enclosure.mean import planes
from gpcert.proof.enclosure.mean.monomials import pair_start
from gpcert.proof.enclosure.mean.norms import correlation_error, rkhs_norm_upper
from gpcert.proof.enclosure.mean.remainders import remainder

STEP = 2.0**-90


def assert_encloses(enclosure, center, generators, weights, tolerance=0.0):
    """At center + weights·generators, for each row of weights."""
    found = enclosure.over(center[None], generators, len(generators), tolerance)
    value, slope, spread, error = (exact(part[0]) for part in found[:4])
    for offset in exact(weights) @ exact(generators):
        mean = truth.mean(enclosure.loop, exact(center) + offset)
        assert within(mean[0], (value + slope @ offset)[0], error[0] + abs(spread[0]).sum())


def assert_holds_slopes(enclosure, center, radius, directions):
    """At the ends of a diagonal of the cube, along secants that point into it."""
    size = len(center)
    middles, radii = jacobian_bounds(enclosure, center, radius * np.eye(size), size, directions)
    for side in (-1, 1):
        point = exact(center) + exact(side * radius) * (1 - 2.0**-20)
        moved = truth.mean(enclosure.loop, point + exact(directions[:, 0]) * STEP)
        slope = (moved - truth.mean(enclosure.loop, point))[0] / STEP
        assert within(slope, middles[0, 0, 0], radii[0, 0, 0])


def one_bump(kernel):
    return enclosure_of("0", gp=truth.weighted(truth.kernel_of(kernel, [1.0]), [[0.0]], [1.0]))


# The squared exponential has no curvature at 1, so there its cubic part is all that is left.
SEGMENTS = [(at, radius) for at in (0, 0.05, 0.4, 1.0) for radius in (0, 9e-5, 0.03, 0.3)]


@pytest.mark.parametrize("kernel", truth.KERNELS)
def test_a_plane_holds_one_row_of_each_kernel(kernel):
    enclosure, weights = one_bump(kernel), np.array([[-1], [-0.5], [0], [0.5], [1]])
    for at, radius in SEGMENTS:
        for tolerance in (0.0, 0.01):
            assert_encloses(enclosure, np.array([at]), np.array([[radius]]), weights, tolerance)


@pytest.mark.parametrize("kernel", truth.KERNELS)
def test_slopes_hold_one_row_of_each_kernel(kernel):
    enclosure = one_bump(kernel)
    for at, radius in SEGMENTS:
        assert_holds_slopes(enclosure, np.array([at + 1e-3]), radius + 1e-25, np.eye(1))


@pytest.mark.parametrize("kernel", ["squared_exponential", "exponential"])
def test_a_plane_holds_weights_that_cancel_and_states_far_from_zero(kernel):
    for random in trials(8):
        origin = random.choice([0, 1e9])
        rows, weights = origin + np.array([[0.5], [0.5 + 1e-6]]), [1e6, -1e6]
        gp = truth.weighted(truth.kernel_of(kernel, [1.3]), rows, weights)
        center, prior = origin + random.uniform(-1, 0, 1), random.choice(["0", "x"])
        assert_encloses(enclosure_of(prior, gp=gp), center, np.zeros((1, 1)), np.ones((1, 1)))


@pytest.mark.parametrize("kernel", ["squared_exponential", "matern32", "exponential", "product"])
def test_slopes_hold_weights_that_cancel(kernel):
    gp = truth.weighted(truth.kernel_of(kernel, [1.3]), [[0.5], [0.5 + 1e-6]], [1e6, -1e6])
    for center in np.linspace([-1.0], [0.0], 3):
        assert_holds_slopes(enclosure_of("0", gp=gp), center, 1e-25, np.eye(1))


def test_slopes_hold_away_from_a_lattices_node():
    enclosure = one_bump("squared_exponential")
    for point in np.linspace([0.1], [1.0], 7):
        enclosure.at(point[None], 0.01)
        slope, error = enclosure.workspace(0).planes[0, :, 0]
        assert within(-exact(point) * truth.mean(enclosure.loop, point), slope, error)


def test_a_plane_holds_a_far_row_that_a_near_one_cancels():
    gp = truth.weighted(truth.kernel_of("exponential", [1.0]), [[0.0149], [0.0151]], [1, -1])
    assert_encloses(enclosure_of("0", gp=gp), np.zeros(1), np.array([[0.01]]), CORNERS[:, :1])


def test_a_term_that_is_too_small_to_expand_is_an_error():
    gp = truth.weighted(truth.kernel_of("matern52", [1.0]), [[0.0]], [1e-6])
    assert_encloses(enclosure_of("0", gp=gp), np.zeros(1), np.zeros((1, 1)), np.ones((1, 1)), 0.01)


def test_a_cubic_in_three_variables_is_flattened():
    polynomial, slopes = np.zeros(pair_start(3, 3, 0)), np.zeros(3)
    for i, j, k in itertools.permutations(range(3)):
        polynomial[pair_start(3, max(i, j), min(i, j)) + 1 + k] = 1.0
    error = planes._flatten_cubic((0, 0, 0), polynomial, np.ones(3), slopes)
    assert within(1.0, exact(slopes).sum(), error)


def test_a_quadratic_holds_along_a_direction_in_which_it_cancels():
    for random in trials(10):
        a, b = random.uniform(1, 2, 2)
        hessian, generator = np.outer([a, b], [a, b]), np.array([[b, -a]])
        arguments = planes.ArgumentSet(None, None, True, (0,), generator, np.zeros(2))
        low, high = planes._quadratic_on_zonotope((0, 0), hessian, np.ones(2), arguments)
        assert between(low, exact(generator) @ exact(hessian) @ exact(generator).T / 2, high)


def test_the_arguments_of_the_gps_lie_in_their_zonotope():
    law = Controller(LinearLaw([[0.3, 0.7]]), [0, 0], [0], [[-np.inf, np.inf]])
    enclosure, generators = enclosure_of("0", "y", controller=law), np.diag([0.3, 0.1])
    for center in (np.zeros(2), np.array([0.9, 0.0])):
        enclosure.over(center[None], generators, 2)
        work, (middle, radius, rest) = enclosure.workspace(0), np.zeros((3, 3))
        # As a wall would.
        work.forms[0, HIGH] = min(work.forms[0, HIGH], 1.0)
        found = planes.ArgumentSet(middle, radius, True, (0, 0), np.zeros((2, 3)), rest)
        _find_arguments(enclosure.packed, work, generators, 2, 2, found)
        offsets = exact(CORNERS) @ exact(generators)
        rows = [
            truth.nodes(enclosure.graph.graph, x)[enclosure.graph.rows] for x in offsets + center
        ]
        assert within(rows, exact(CORNERS) @ exact(found.generators) + middle, rest)


def test_a_plane_holds_thin_slanted_sets():
    for random in trials(10):
        kernel = truth.kernel_of("squared_exponential", random.uniform(0.7, 2, 2))
        gp = truth.weighted(kernel, random.uniform(-1, 1, (1, 2)), [1.0])
        enclosure = enclosure_of("0", "y", gp=gp)
        for sizes in ([1e-2, 1e-4, 0], [1e-2, 0, 2e-3], [1e-3, 0, 1e-2], [0.1, 0.1, 0]):
            generators = np.array(sizes)[:, None] * random.standard_normal((3, 2))
            weights = np.vstack([np.column_stack([CORNERS, CORNERS[:, 1]]), np.zeros(3)])
            assert_encloses(enclosure, random.uniform(-1, 1, 2), generators, weights)


def test_a_plane_holds_a_gp_of_an_uncertain_input():
    kernel = truth.kernel_of("squared_exponential", [9.0, 9.0, 1.0])
    gp = truth.weighted(kernel, [[0.0, 0.0, 0.0]], [1.0])
    law = Controller(LinearLaw([[0.0, 0.0]]), [0, 0], [0], [[-1, 1]], input_error=[0.1])
    enclosure = enclosure_of("0", "y", gp=gp, controller=law)
    assert_encloses(enclosure, np.zeros(2), 1e-3 * np.eye(2), CORNERS)


@pytest.mark.parametrize("formula", ["{0}*x + {1}*y", "sin({0}*x)*y", "{0}*exp(x)"])
def test_slopes_hold_formulas(formula):
    for random in trials(10):
        numbers = random.uniform(1, 2, 2)
        enclosure = enclosure_of(formula.format(*numbers), "y")
        # Along these the linear formula's terms cancel.
        directions = np.array([[numbers[1], 0], [-numbers[0], 0]]) * random.uniform(1, 2)
        assert_holds_slopes(enclosure, scattered(random, -1, 0, 2), 0.01, directions)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("gap", [1.0, 1e-7])
def test_a_means_norm_and_its_bound_over_all_states(size, gap):
    for random in trials(8):
        kernel = truth.kernel_of("squared_exponential", [1.0], random.uniform(1, 2))
        rows, weights = gap * random.standard_normal((2, 1)), size * np.array([1.0, -1.0])
        gp, gram, (term,) = (
            truth.weighted(kernel, rows, weights),
            truth.gram(kernel, rows),
            kernel.terms,
        )
        assert within(gram, kernel(rows, rows), correlation_error(term) * term.signal_std**2)
        norm = sqrt(exact(weights) @ gram @ exact(weights))
        assert at_most(norm, rkhs_norm_upper(gp, term))
        bound = global_bound(truth.problem_of("0", gp=gp, noise_std=0.3).loop)
        assert between(norm * term.signal_std, bound.radius, 4 * size + 1e-70)


def test_a_means_norm_counts_every_pair_of_many_rows():
    gp = truth.weighted(truth.kernel_of("matern52", [1.0]), np.zeros((150, 1)), np.ones(150))
    assert at_most(150, rkhs_norm_upper(gp, gp.kernel.terms[0]))


def test_the_global_deviation_adds_a_faint_gp_to_the_noise():
    gp = truth.weighted(truth.kernel_of("matern52", [1.0], 1e-9), [[0.0]], [1.0])
    bound = global_bound(truth.problem_of("0", gp=gp, noise_std=0.3).loop)
    assert at_most(length([1e-9, 0.3]), bound.std)


def test_a_matern_kernel_with_no_closed_form_is_within_its_error():
    for nu in np.linspace(60, 100, 6):
        (term,) = simple_kernel("matern", [1.0], 1.0, nu).terms
        assert within(1.0, term(np.zeros((1, 1)), np.zeros((1, 1))), correlation_error(term))


@pytest.mark.parametrize("nu", [1.3, 1.8])
def test_a_rough_kernels_slope_changes_by_no_more_than_its_remainder(nu):
    found = remainder(simple_kernel("matern", [1.0], 1.0, nu).terms[0], 1)

    def correlation(r):
        a = mpmath.sqrt(2 * nu) * r
        return 2 * (a / 2) ** nu * mpmath.besselk(nu, a) / mpmath.gamma(nu)

    for r in (0.01, 0.3):
        variance = 2 * (nu / (nu - 1) + mpmath.diff(correlation, r, 2))
        assert 0.5 < mpmath.sqrt(variance) / (found.slope_constant * r ** (found.exponent - 1)) <= 1
