import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

from gpcert.learning.ascent import ascend
from gpcert.learning.likelihood import Likelihood
from gpcert.learning.settings import read_settings
from gpcert.learning.training import Training
from gpcert.learning.transitions import Transitions
from gpcert.model.gp.kernels import Factor

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(120, 3))
TARGETS = np.sin(2 * ROWS[:, 0]) + 0.3 * ROWS[:, 1] + 0.05 * RANDOM.normal(size=120)


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("squared_exponential", 0),
        ("matern", 0.5),
        ("matern", 1.5),
        ("matern", 2.5),
        ("matern", 1.8),
        ("rational_quadratic", 0.7),
        ("gamma_exponential", 1.4),
    ],
)
def test_the_gradient_matches_finite_differences(family, shape):
    likelihood = Likelihood(Factor(family, [1], shape).form, ROWS[:40], TARGETS[:40], jitter=0.05)
    point = np.log([0.7, 2.0, 5.0, 1.3, 0.1])
    differences = [
        (likelihood(point + step).value - likelihood(point - step).value) / 2e-5
        for step in 1e-5 * np.eye(5)
    ]
    np.testing.assert_allclose(likelihood(point).gradient, differences, rtol=1e-5, atol=1e-6)


def test_a_variable_that_was_switched_off_comes_back():
    likelihood = Likelihood(Factor("squared_exponential", [1]).form, ROWS, TARGETS, jitter=0.0)
    start = np.log([0.8, 1e5, 1e5, 1.0, 0.3])
    summit = ascend(likelihood, start, np.full(5, -8.0), np.full(5, 12.0), tolerance=0.01)
    assert np.exp(summit.parameters[1]) < 50
    assert np.exp(summit.parameters[-1]) == pytest.approx(0.05, rel=0.25)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kernel", "theirs"), [("squared_exponential", RBF([1] * 3)), ("matern32", Matern([1] * 3))]
)
def test_the_fit_reaches_the_likelihood_of_scikit_learn(kernel, theirs):
    gp = GaussianProcessRegressor(ConstantKernel() * theirs + WhiteKernel()).fit(ROWS, TARGETS)
    data = Transitions(("x",), ("u", "v"), ROWS, TARGETS[:, None])
    training = Training(data, "zero", read_settings(data, kernel, None, None, None, None))
    training.fit_roughly()
    training.refine()
    model = training.model(None)
    [term] = model.posteriors[0].kernel.terms
    ours = np.log([term.signal_std**2, *term.factors[0].lengthscales, model.noise_std[0] ** 2])
    assert gp.log_marginal_likelihood(ours) > gp.log_marginal_likelihood_value_ - 0.01
