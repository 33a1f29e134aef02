import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loops import KERNELS, LAWS, random_loop
from support import formula_model

from gpcert._jit.memo import Memo
from gpcert.model.loop import Loop
from gpcert.model.sets.box import Box
from gpcert.proof.enclosure.closed_loop import Enclosure

DOMAIN = Box([-1, -1], [1, 1])


def worst_ratios(enclosure, centers, generators, boxes, tolerance, random):
    """For each set and state, the largest gap found over the gap allowed."""
    found = enclosure.over(centers, generators, boxes, tolerance)
    allowed, worst = found.error + np.abs(found.spread).sum(axis=2), np.zeros_like(centers)
    for _ in range(12):
        weights = random.choice([-1, -1, 1, 1, 0, 0.5], generators.shape[:2])
        lengths = np.linalg.norm(weights[:, boxes:], axis=1, keepdims=True)
        weights[:, boxes:] /= np.maximum(lengths, 1)
        offsets = np.einsum("nk,nkd->nd", weights, generators)
        predicted = found.value + np.einsum("nij,nj->ni", found.slope, offsets)
        gaps = np.abs(enclosure.loop.mean(centers + offsets) - predicted)
        worst = np.maximum(worst, np.where(np.isfinite(allowed), gaps, 0) / (allowed + 1e-300))
        rows = enclosure.loop.rows(centers + offsets)
        assert ((found.low <= rows) & (rows <= found.high)).all()
    return worst


@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 2**32),
    law=st.sampled_from(list(LAWS)),
    size=st.sampled_from([0, 1e-6, 1e-3, 0.03, 0.5]),
    tolerance=st.sampled_from([0, 1e-7, 1e-2]),
)
def test_holds_the_mean_for_every_kernel_and_controller(kernel, seed, law, size, tolerance):
    random = np.random.default_rng(seed)
    enclosure = Enclosure(random_loop(random, kernel, law), DOMAIN)
    generators = size * random.uniform(-1, 1, (40, 4, 2))
    ratios = worst_ratios(enclosure, DOMAIN.sample(40, random), generators, 2, tolerance, random)
    assert ratios.max() <= 1


@pytest.mark.parametrize(
    ("kernel", "order"),
    [("squared_exponential", 2), ("rational_quadratic", 2), ("matern52", 2), ("matern32", 2),
     ("matern_3.2", 2), ("sum", 2), ("product", 2), ("exponential", 1.9)],
)  # fmt: skip
def test_error_shrinks_at_the_expected_order(kernel, order):
    random = np.random.default_rng(1)
    enclosure = Enclosure(random_loop(random, kernel, "linear"), DOMAIN)
    centers = 0.2 * DOMAIN.sample(30, random)
    coarse, fine = (enclosure.over_boxes(centers, np.full(2, r)).error for r in (1e-3, 1e-4))
    assert np.median(np.log10(coarse / fine)) > order - 0.05


def test_is_nearly_tight_on_small_boxes():
    random = np.random.default_rng(2)
    enclosure = Enclosure(random_loop(random, "squared_exponential", "linear"), DOMAIN)
    generators = np.tile(0.003 * np.eye(2), (50, 1, 1))
    ratios = worst_ratios(enclosure, DOMAIN.sample(50, random), generators, 2, 1e-9, random)
    assert np.median(ratios) > 0.5


def test_does_not_depend_on_what_the_table_holds():
    random = np.random.default_rng(3)
    loop = random_loop(random, "squared_exponential", "linear")
    points = DOMAIN.sample(3000, random)
    forward = Enclosure(loop, DOMAIN).at(points, 1e-4)
    cramped = Enclosure(loop, DOMAIN)
    table = cramped.workspace(0).cache
    small = table._replace(memo=Memo(np.zeros(17, np.int32), table.memo.lines[:8], 0))
    cramped._workspaces[0] = cramped.workspace(0)._replace(cache=small)
    backward = cramped.at(points[::-1], 1e-4)
    np.testing.assert_array_equal(forward.value, backward.value[::-1])
    np.testing.assert_array_equal(forward.error, backward.error[::-1])


FORMULAS = [
    "sin(3*x)*cos(y)", "tan(x) - y/3", "tanh(4*x*y)", "exp(2*x - y)", "log(2 + x)", "x**3 - y**4",
    "sqrt(abs(x))", "sqrt(2*max(x, 0))", "(3 + x)**-1.5", "min(x, y, 0.2)", "max(x*x, y)",
    "x/(y + 4)", "(2 + x)**y", "2**x", "sqrt(x**2 + y**2)", "abs(x - y)**2.5",
]  # fmt: skip


def formula_enclosure(formula):
    model = formula_model([formula, "y"], [0, 0])
    return Enclosure(Loop(model, None), DOMAIN)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("size", [0, 1e-4, 0.02, 0.2])
def test_holds_formulas(formula, size):
    random = np.random.default_rng(4)
    centers = np.vstack([DOMAIN.sample(200, random), np.zeros((1, 2))])
    generators = size * random.uniform(-1, 1, (len(centers), 3, 2))
    enclosure = formula_enclosure(formula)
    assert worst_ratios(enclosure, centers, generators, 2, 0, random).max() <= 1
    errors = enclosure.over(centers, generators, 2).error
    assert np.median(errors) <= 50 * size**2 + 1e-12
    assert np.isfinite(errors).mean() > 0.9


@pytest.mark.parametrize(
    "formula", ["1/x", "log(x)", "sqrt(x)", "x**-2", "tan(x + pi/2)", "0*(1/x) + 1/x"]
)
def test_fails_where_a_formula_is_undefined(formula):
    found = formula_enclosure(formula).over_boxes(np.zeros((1, 2)), np.full(2, 0.1))
    assert np.isinf(found.error).all()
