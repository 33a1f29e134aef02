"""Bounds on the latent standard deviation: sound against mpmath, and tight."""

import itertools

import mpmath
import numpy as np
import pytest

from gpcert._base.errors import InputError
from gpcert.model.gp.kernels import Factor, Kernel, LinearTerm, Term, simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.proof.enclosure.deviation.bounds import Deviation

SCALES = np.array([0.8, 1.7])
SMOOTH = simple_kernel("squared_exponential", SCALES, 2.0)
PLANE = LinearTerm(np.array([0.5, 1.5]), np.array([0.3, -2.0]))
ONE_AXIS = Factor("matern", np.array([np.inf, 0.9]), 2.5)
KERNELS = {
    "squared_exponential": SMOOTH,
    "rational_quadratic": simple_kernel("rational_quadratic", SCALES, 2.0, 0.7),
    "exponential": simple_kernel("matern", SCALES, 2.0, 0.5),
    "matern32": simple_kernel("matern", SCALES, 2.0, 1.5),
    "matern52": simple_kernel("matern", SCALES, 2.0, 2.5),
    "matern_0.8": simple_kernel("matern", SCALES, 2.0, 0.8),
    "matern_2": simple_kernel("matern", SCALES, 2.0, 2.0),
    "matern_3.7": simple_kernel("matern", SCALES, 2.0, 3.7),
    "gamma_1.5": simple_kernel("gamma_exponential", SCALES, 2.0, 1.5),
    "gamma_2": simple_kernel("gamma_exponential", SCALES, 2.0, 2.0),
    "constant": simple_kernel("squared_exponential", np.full(2, np.inf), 2.0),
    "product": Kernel((Term(2.0, (SMOOTH.terms[0].factors[0], ONE_AXIS)),)),
    "sum": Kernel((*SMOOTH.terms, Term(0.5, (ONE_AXIS,))), PLANE),
    "plane": Kernel((), PLANE),
}


def deviation_bounds(posterior, low, high, tolerance=0.0):
    deviation = Deviation(posterior)
    return deviation.bounds(low, high, deviation.lattice(tolerance) if tolerance else None)


def posterior_of(kernel, count=25, noise=0.05**2):
    rows = np.random.default_rng(0).uniform(-1, 1, (count, 2))
    return condition(kernel, rows, np.sin(rows.sum(axis=1)), noise)


def boxes(radius, count=40, extent=1.5):
    random = np.random.default_rng(1)
    centers = random.uniform(-extent, extent, (count, 2))
    radii = radius * random.uniform(0.2, 1, (count, 2))
    return centers - radii, centers + radii


def dense_deviations(posterior, points):
    kernel, rows = posterior.kernel, posterior.rows
    gram, cross = kernel(rows, rows) + np.diag(posterior.noise_variance), kernel(rows, points)
    return np.sqrt(kernel.variance(points) - np.sum(cross * np.linalg.solve(gram, cross), axis=0))


def sampled_range(posterior, low, high):
    shares = np.array(list(itertools.product(np.linspace(0, 1, 4), repeat=2)))
    points = low[:, None] + (high - low)[:, None] * shares
    values = dense_deviations(posterior, points.reshape(-1, 2)).reshape(len(low), -1)
    return values.min(axis=1), values.max(axis=1)


def exact_deviations(posterior, points):
    """For the kernel SMOOTH, in 60 digits."""

    def covariance(left, right):
        parts = zip(left, right, SCALES, strict=True)
        return 4 * mpmath.exp(-sum(((mpmath.mpf(a) - b) / scale) ** 2 for a, b, scale in parts) / 2)

    with mpmath.workdps(60):
        gram = mpmath.matrix([[covariance(a, b) for a in posterior.rows] for b in posterior.rows])
        inverse = (gram + mpmath.diag(posterior.noise_variance.tolist())) ** -1
        columns = [mpmath.matrix([covariance(x, row) for row in posterior.rows]) for x in points]
        return np.array([float(mpmath.sqrt(abs(4 - (k.T * inverse * k)[0]))) for k in columns])


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("tolerance", [0.0, 1e-3, 0.1])
def test_bounds_hold_on_boxes_of_every_size(name, tolerance):
    posterior = posterior_of(KERNELS[name], noise=np.linspace(0.02, 0.2, 25) ** 2)
    for radius in (1e-3, 0.05, 1.0):
        low, high = boxes(radius)
        lower, upper = deviation_bounds(posterior, low, high, tolerance)
        least, most = sampled_range(posterior, low, high)
        assert (lower <= least).all()
        assert (most <= upper).all()


@pytest.mark.parametrize("name", KERNELS)
def test_bounds_at_a_point_meet_and_a_lattice_adds_its_tolerance(name):
    posterior = posterior_of(KERNELS[name])
    points, _ = boxes(0.0)
    truth = dense_deviations(posterior, points)
    for tolerance in (0.0, 1e-3):
        for bound in deviation_bounds(posterior, points, points, tolerance):
            np.testing.assert_allclose(bound, truth, rtol=1e-5, atol=2 * tolerance)


@pytest.mark.parametrize("name", ["squared_exponential", "matern52", "sum", "plane"])
def test_small_boxes_are_nearly_as_narrow_as_the_true_range(name):
    posterior = posterior_of(KERNELS[name])
    low, high = boxes(0.003)
    lower, upper = deviation_bounds(posterior, low, high)
    least, most = sampled_range(posterior, low, high)
    assert (upper - lower).sum() < 1.15 * (most - least).sum()


@pytest.mark.parametrize(("count", "noise"), [(30, 1e-10), (30, 1e-13), (8, 0.0), (22, 0.0)])
def test_an_ill_conditioned_solve_is_not_trusted(count, noise):
    posterior = posterior_of(SMOOTH, count, noise)
    points = np.vstack([boxes(0.0, 8, 1.0)[0], posterior.rows[:2]])
    truth = exact_deviations(posterior, points)
    for tolerance in (0.0, 1e-6):
        lower, upper = deviation_bounds(posterior, points, points, tolerance)
        assert (lower <= truth).all()
        assert (truth <= upper).all()
        assert (upper < 1.05 * truth + 1e-4).all()


def test_noiseless_data_still_gives_a_lower_bound():
    posterior = posterior_of(SMOOTH, 8, 0.0)
    lower, upper = deviation_bounds(posterior, *boxes(0.0))
    assert (lower > 0.999 * upper).all()


def test_a_wrong_factor_widens_the_bounds_but_keeps_them():
    posterior = posterior_of(SMOOTH)
    low, high = boxes(0.01)
    least, most = sampled_range(posterior, low, high)
    posterior.__dict__["cholesky"] = posterior.cholesky * 1.001
    lower, upper = deviation_bounds(posterior, low, high)
    assert (lower <= least).all()
    assert (most <= upper).all()


def test_unbounded_or_undefined_boxes_get_the_prior():
    low, high = np.array([[-np.inf, 0], [np.nan, 0]]), np.array([[np.inf, 1], [0, 1]])
    for tolerance in (0.0, 0.01):
        lower, upper = deviation_bounds(posterior_of(SMOOTH), low, high, tolerance)
        assert (lower == 0).all()
        assert upper == pytest.approx([2, 2])
        assert np.isinf(deviation_bounds(posterior_of(KERNELS["sum"]), low, high)[1]).all()


def test_units_and_order_do_not_change_the_bounds():
    posterior, units = posterior_of(SMOOTH), np.array([1e-6, 1e7])
    kernel = simple_kernel("squared_exponential", SCALES * units, 2e3)
    other = condition(kernel, posterior.rows * units, posterior.targets, 50.0**2)
    low, high = boxes(0.01, 3000)
    expected = np.array(deviation_bounds(posterior, low, high, 1e-4))
    found = np.array(deviation_bounds(other, low[::-1] * units, high[::-1] * units, 0.1))
    np.testing.assert_allclose(found[:, ::-1], 1e3 * expected, rtol=1e-6)


def test_no_boxes_and_misshapen_boxes():
    deviation = Deviation(posterior_of(SMOOTH))
    assert deviation.bounds(np.empty((0, 2)), np.empty((0, 2)), deviation.lattice(0.1))[
        1
    ].shape == (0,)
    with pytest.raises(InputError, match="high"):
        deviation.bounds(np.zeros((3, 2)), np.zeros((2, 2)))
