"""Remainders of the Matérn kernels that are taken row by row."""

import math

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import Posterior, condition
from gpcert.model.gp.profiles import closed_profile
from gpcert.model.loop import Loop
from gpcert.model.priors import FormulaPrior
from gpcert.model.sets.box import Box
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.mean.matern import DERIVATIVE_BOUNDS, MAX_ORDER, continue_derivatives
from gpcert.proof.enclosure.mean.planes import SLOPE, SLOPE_ERROR

DOMAIN = Box([-1, -1], [1, 1])


def kernel_at(bounded, a):
    return (1 + a + (a * a / 3 if bounded == 5 else 0)) * mpmath.exp(-a)


def enclosure_of(gp):
    model = Model(("x", "y"), (), FormulaPrior(("0", "y")), (gp, None), [0.1, 0])
    return Enclosure(Loop(model, None), DOMAIN)


def derivatives(bounded, s):
    form = simple_kernel("matern", [1.0], 1.0, bounded / 2).terms[0].factors[0].form
    weights = np.zeros((MAX_ORDER + 1, 1))
    weights[:4, 0] = np.array(closed_profile(*form, s)) * [1, -1, 1, -1]
    continue_derivatives(bounded / 2, MAX_ORDER, s, weights, 0)
    return weights[:, 0]


@pytest.mark.parametrize("bounded", [3, 5])
def test_derivatives_along_a_line_are_within_their_bounds(bounded):
    highest = dict.fromkeys(DERIVATIVE_BOUNDS[bounded], 0)
    with mpmath.workdps(40):
        for a in (1e-4, 0.1, 0.5, 1, 2, 5):
            for c in np.linspace(0, 1, 12):
                series = mpmath.taylor(
                    lambda t, a=a, c=c: kernel_at(
                        bounded, mpmath.sqrt(a * a + t * (2 * a * c + t))
                    ),
                    0,
                    MAX_ORDER + 1,
                )
                for n in highest:
                    size = abs(series[n]) * math.factorial(n) * a ** (n - bounded)
                    highest[n] = max(highest[n], size)
    for n, bound in DERIVATIVE_BOUNDS[bounded].items():
        assert 0.45 * bound < highest[n] <= bound


@pytest.mark.parametrize("bounded", [3, 5])
@pytest.mark.parametrize("a", [1e-9, 1e-3, 0.3, 1, 4, 30])
def test_the_recurrence_is_accurate_and_its_terms_are_small(bounded, a):
    s = a * a / (2 * bounded)
    found = derivatives(bounded, s)
    with mpmath.workdps(150):
        for n in range(MAX_ORDER + 1):
            exact = mpmath.diff(lambda s: kernel_at(bounded, mpmath.sqrt(2 * bounded * s)), s, n)
            assert abs(found[n] / exact - 1) < 2.0**-53 * (30 + 2 * a)
    for p in range(MAX_ORDER + 1):
        magnitudes = sum(
            abs(found[p - b]) * (2 * s) ** (p / 2 - b)
            / (math.factorial(p - 2 * b) * math.factorial(b) * 2**b)
            for b in range(p // 2 + 1)
        )  # fmt: skip
        assert magnitudes <= bounded ** (p / 2) / a ** max(p - bounded, 0) * (1 + 1e-12)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32),
    bounded=st.sampled_from([3, 5]),
    radius=st.sampled_from([1e-3, 0.03]),
    apart=st.sampled_from([0, 1e-25, 1e-3, 0.7, 1.4, 1.6, 2.5, 6]),
    tolerance=st.sampled_from([0, 1e-9, 1e-5]),
)
def test_a_plane_and_its_slopes_hold_a_row_at_any_distance(seed, bounded, radius, apart, tolerance):
    random = np.random.default_rng(seed)
    center, radii = random.uniform(-1, 1, 2) * (seed % 2), radius * random.permutation([1, 0.1])
    row = center + apart * radius * random.uniform(-1, 1, 2)
    kernel = simple_kernel("matern", [1.0, 1.0], 1.0, bounded / 2)
    enclosure = enclosure_of(Posterior(kernel, row[None], [0.0], [1.0], [1.0]))
    found = enclosure.over_boxes(center[None], radii, tolerance)
    plane, offsets = enclosure.workspace(0).planes[0], radii * random.uniform(-1, 1, (200, 2))
    offsets[:20] = radii * np.sign(offsets[:20])
    gaps = enclosure.loop.mean(center + offsets) - found.value - offsets @ found.slope[0].T
    assert np.abs(gaps[:, 0]).max() <= found.error[0, 0]
    away = center + offsets - row
    first = closed_profile(*kernel.terms[0].factors[0].form, 0.5 * np.square(away).sum(axis=1))[1]
    assert (np.abs(-first[:, None] * away - plane[SLOPE]) <= plane[SLOPE_ERROR]).all()


@pytest.mark.parametrize("nu", [1.5, 2.5])
def test_is_tight_where_long_length_scales_make_the_weights_cancel(nu):
    random = np.random.default_rng(0)
    rows, centers = DOMAIN.sample(300, random), DOMAIN.sample(100, random)
    targets = np.sin(2 * rows[:, 0]) + 0.01 * random.standard_normal(300)
    gp = condition(simple_kernel("matern", [15.0, 40.0], 30.0, nu), rows, targets, 1e-4)
    enclosure, radii = enclosure_of(gp), np.full(2, 0.003)
    found, worst = enclosure.over_boxes(centers, radii, 1e-7), np.zeros(len(centers))
    for offset in radii * [[1, 1], [1, -1], [-1, 1], [-1, -1], [0, 0]]:
        gaps = enclosure.loop.mean(centers + offset) - found.value - found.slope @ offset
        worst = np.maximum(worst, np.abs(gaps[:, 0]) / found.error[:, 0])
    assert 0.3 < np.median(worst) <= worst.max() <= 1


def test_a_term_below_the_tolerance_is_left_as_an_error():
    kernel = simple_kernel("matern", [0.1, 0.1], 1e-3, 2.5)
    enclosure = enclosure_of(Posterior(kernel, [[0.0, 0.0]], [0.0], [1.0], [1.0]))
    coarse, fine = (enclosure.at(np.zeros((1, 2)), tolerance) for tolerance in (1e-4, 1e-9))
    assert coarse.value[0, 0] == 0
    assert 1e-6 <= coarse.error[0, 0] < 1.01e-6
    assert fine.value[0, 0] == pytest.approx(1e-6, abs=1e-8)
