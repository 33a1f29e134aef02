"""The bound on all of ℝⁿ holds far from the data too, and is refused where there is none."""

import numpy as np
import pytest
from loops import GAIN, KERNELS, LAWS, random_loop
from support import formula_model

from gpcert._base.errors import ModelError
from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.loop import Loop
from gpcert.proof.enclosure.global_bounds import global_bound, mean_upper


def formula_loop(formula):
    return Loop(formula_model([formula], [0.1]), None)


def assert_bound_holds(loop):
    bound, random = global_bound(loop), np.random.default_rng(0)
    points = random.standard_normal((600, loop.dimension)) * np.geomspace(0.01, 100, 600)[:, None]
    mean, std = loop.predict(points, random)
    rest = np.abs(mean - points @ bound.matrix.T - bound.offset)
    assert (rest <= bound.radius + np.abs(bound.spread).sum(axis=1) + 1e-12).all()
    assert (std <= bound.std).all()
    return bound


@pytest.mark.parametrize("kernel", sorted(set(KERNELS) - {"sum"}))
def test_every_stationary_kernel_is_bounded(kernel):
    assert_bound_holds(random_loop(np.random.default_rng(0), kernel))


@pytest.mark.parametrize("law", LAWS)
def test_a_clipped_input_is_a_bounded_term(law):
    bound = assert_bound_holds(random_loop(np.random.default_rng(0), law=law))
    np.testing.assert_allclose(bound.matrix, [[1, 0.2], [0.2, 1]])
    np.testing.assert_allclose(bound.spread, [[0], [0.16]], atol=1e-15)


def test_an_unclipped_gain_joins_the_linear_part():
    model = random_loop(np.random.default_rng(0)).model
    controller = Controller(LinearLaw(GAIN), [1, 0], [0.5], [[-np.inf, np.inf]])
    bound = assert_bound_holds(Loop(model, controller))
    np.testing.assert_allclose(bound.matrix, [[1, 0.2], [-0.6, 0.4]])
    np.testing.assert_allclose(bound.offset, [0, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "radius"),
    [
        ("x/2 + sin(x)*tanh(x**3)", 1),
        ("x/2 + 3*exp(-x**2)", 1.5),
        ("x/2 + 1/(1 + x*x)", 0.5),
        ("x/2 + sqrt(min(abs(x), 4))", 1),
        ("x/2 + log(2 + cos(x))", np.log(3) / 2),
    ],
)
def test_bounded_formulas_get_their_range(formula, radius):
    bound = assert_bound_holds(formula_loop(formula))
    assert bound.matrix[0, 0] == 0.5
    assert bound.radius[0] == pytest.approx(radius)


@pytest.mark.parametrize(
    "formula", ["x**3", "x*sin(x)", "abs(x)", "tan(x)", "sin(log(x))", "tanh(sqrt(x))", "sin(1/x)"]
)
def test_unbounded_or_undefined_formulas_are_refused(formula):
    with pytest.raises(ModelError, match="'x' is not a linear map plus a bounded term"):
        global_bound(formula_loop(formula))


def test_a_linear_kernel_is_refused():
    with pytest.raises(ModelError, match="unbounded variance"):
        global_bound(random_loop(np.random.default_rng(0), "sum"))


def test_weights_that_cancel_do_not_shrink_the_mean_bound():
    kernel = simple_kernel("squared_exponential", [1.0], 1.0)
    posterior = condition(kernel, [[-1.0], [1.0]], [-10.0, 11.0], 0.01)
    assert abs(posterior.weights.sum()) < 1
    assert mean_upper(posterior) == pytest.approx(15.8, abs=1e-3)
