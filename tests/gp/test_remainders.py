import mpmath
import numpy as np
import pytest

from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.gp.profiles import MATERN_ERROR, matern_profile
from gpcert.proof.enclosure.mean.norms import rkhs_norm_upper
from gpcert.proof.enclosure.mean.remainders import highest_degree, rate_moment, remainder

FAMILIES = [
    ("squared_exponential", 0), ("rational_quadratic", 0.4), ("rational_quadratic", 20),
    ("gamma_exponential", 0.6), ("gamma_exponential", 1.8), ("gamma_exponential", 2),
    *(("matern", nu) for nu in (0.3, 0.5, 1, 1.22, 1.5, 2, 2.1, 2.5, 3.5, 4, 4.3, 9)),
]  # fmt: skip


@pytest.fixture(autouse=True)
def precise():
    with mpmath.workdps(60):
        yield


def profile(family, shape, s, order=0):
    """|φ⁽ᵒʳᵈᵉʳ⁾(s)|, from the textbook forms."""
    shape = mpmath.mpf(shape)
    if family == "matern":
        rest, a = shape - order, 2 * mpmath.sqrt(shape * s)
        bessel = 2 * (a / 2) ** rest * mpmath.besselk(rest, a) if s else mpmath.gamma(rest)
        return shape**order * bessel / mpmath.gamma(shape)
    if family == "rational_quadratic":
        return mpmath.rf(shape, order) / shape**order * (1 + s / shape) ** (-shape - order)
    if family == "gamma_exponential":
        return 2**order * mpmath.exp(-((2 * s) ** (shape / 2)))
    return mpmath.exp(-s)


def remainder_std(family, shape, degree, r):
    """Of g(r) less its Taylor polynomial at 0, for a process of unit variance."""

    def derivative(order, t):
        terms = (
            (-1) ** (order - b) * profile(family, shape, t * t / 2, order - b)
            * t ** (order - 2 * b)
            / (mpmath.factorial(order - 2 * b) * mpmath.factorial(b) * 2**b)
            for b in range(order // 2 + 1)
            if t or 2 * b == order
        )  # fmt: skip
        return mpmath.factorial(order) * sum(terms)

    weights = [r**k / mpmath.factorial(k) for k in range(degree + 1)]
    cross = sum((-1) ** k * w * derivative(k, r) for k, w in enumerate(weights))
    pairs = [(j, k) for j in range(degree + 1) for k in range(degree + 1) if (j + k) % 2 == 0]
    own = sum(
        (-1) ** k * weights[j] * weights[k] * derivative(j + k, mpmath.mpf(0)) for j, k in pairs
    )
    return mpmath.sqrt(1 - 2 * cross + own)


@pytest.mark.parametrize(("family", "shape"), FAMILIES)
def test_remainder_bounds_the_exact_standard_deviation(family, shape):
    term = simple_kernel(family, [1.0], 1.0, shape).terms[0]
    top = 7 if highest_degree(term) == 3 and family != "matern" else highest_degree(term)
    for degree in range(top + 1):
        bound = remainder(term, degree)
        ratios = [
            remainder_std(family, shape, degree, mpmath.mpf(r))
            / (bound.constant * r**bound.exponent)
            for r in (0.005, 0.1, 0.7, 3.0)
        ]
        assert 0.25 < max(ratios) <= 1


@pytest.mark.parametrize("nu", [0.1, 0.7, 1.0, 1.3, 2.25, 3.3, 8.0, 100.0])
def test_matern_quadrature_is_as_accurate_as_assumed(nu):
    term = simple_kernel("matern", [1.0], 1.0, nu).terms[0]
    degree = highest_degree(term)
    rate = max(rate_moment(term.factors[0], degree) ** (1 / max(degree, 1)), 1)
    for r in (0, 1e-30, 1e-8, 1e-3, 0.1, 1, 3, 10, 300):
        values = matern_profile(nu, r * r / 2)
        for order in range(degree + 1):
            error = abs(values[order] - profile("matern", nu, mpmath.mpf(r * r / 2), order))
            assert all(
                error * r**j <= MATERN_ERROR * rate ** (order - j / 2) for j in range(order + 1)
            )
        if r and degree == 0:
            assert (
                abs(values[1] / profile("matern", nu, mpmath.mpf(r * r / 2), 1) - 1) < 1e-11
                or r > 3
            )


def test_rkhs_norm_survives_cancelling_weights():
    random = np.random.default_rng(0)
    rows = random.uniform(-1, 1, (80, 1))
    kernel = simple_kernel("squared_exponential", [2.0], 3.0)
    posterior = condition(kernel, rows, rows[:, 0] + 1e-3 * random.standard_normal(80), 1e-6)
    pairs = [
        (mpmath.mpf(x), mpmath.mpf(w)) for x, w in zip(rows[:, 0], posterior.weights, strict=True)
    ]
    exact = mpmath.sqrt(
        sum(9 * v * w * mpmath.exp(-((x - y) ** 2) / 8) for x, v in pairs for y, w in pairs)
    )
    assert exact <= rkhs_norm_upper(posterior, kernel.terms[0]) <= 1.01 * exact
