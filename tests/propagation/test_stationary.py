import dataclasses

import numpy as np
import pytest
import scipy.linalg
import support
from scipy.stats import norm

import gpcert
from gpcert import Box, InputError
from gpcert.io.problems.problem_file import make_problem
from gpcert.model.questions.propagate import StationaryQuestion
from gpcert.results.stationary import ergodicity_verdict


def scalar(formula, noise, radius=2, **question):
    model = {"states": ["x"], "prior_mean": [formula], "noise_std": [noise]}
    domain = {"box": [[-radius, radius]]}
    return make_problem({"model": model, "domain": domain, "stationary": question})


def dense_limit(problem, count=600):
    """The mean, the deviation, the escape rate and the convergence rate, by the midpoint rule."""
    width = problem.domain.widths[0] / count
    x = problem.domain.low[0] + width * (np.arange(count) + 0.5)
    mean, std = problem.loop.predict(x[:, None])
    values, vectors = np.linalg.eig(width * norm.pdf(x[:, None], mean.T, std.T))
    first, second = np.argsort(-np.abs(values))[:2]
    mass = np.abs(vectors[:, first]) / np.abs(vectors[:, first]).sum()
    moments = mass @ x, np.sqrt(mass @ (x - mass @ x) ** 2)
    return *moments, 1 - abs(values[first]), abs(values[second] / values[first])


@pytest.mark.parametrize(("method", "close"), [("quadrature", 1e-3), ("monte_carlo", 0.02)])
def test_a_linear_loop_has_the_lyapunov_equations_covariance(method, close):
    matrix = np.array([[0.8, 0.3], [-0.2, 0.9]])
    problem = support.linear_problem(matrix, 0.01, stationary=StationaryQuestion(method))
    result = gpcert.stationary(problem)
    std = np.sqrt(scipy.linalg.solve_discrete_lyapunov(matrix, 1e-4 * np.eye(2)).diagonal())
    assert result.std == pytest.approx(std, rel=close)
    assert np.abs(result.mean / std).max() < close
    assert result.convergence_rate == pytest.approx(0.78**0.5, abs=close)
    assert result.escape_rate < 1e-12
    assert result.probability(Box([0, -1], [1, 1])) == pytest.approx(0.5, abs=close)
    assert result.ergodic == "proved"


@pytest.mark.parametrize(
    ("formula", "noise"),
    [("tanh(2*x) + 0.02", 0.3), ("1.5*x", 0.6), ("0*x + 0.3", 0.5), ("-tanh(2*x) + 0.1", 0.3)],
)
def test_limits_match_a_dense_reference(formula, noise):
    problem = scalar(formula, noise)
    result = gpcert.stationary(problem)
    found = result.mean[0], result.std[0], result.escape_rate, result.convergence_rate
    assert found == pytest.approx(dense_limit(problem), abs=2e-4)


def test_the_bistable_model_matches_a_dense_reference():
    problem = gpcert.load_problem(support.shared("problems/bistable.toml"))
    result, (mean, std, _, rate) = gpcert.stationary(problem), dense_limit(problem)
    assert (result.mean[0], result.std[0]) == pytest.approx((mean, std), abs=1e-3 * std)
    assert result.convergence_rate == pytest.approx(rate, abs=1e-5)


def test_simulation_finds_the_escape_rate():
    problem = scalar("1.5*x", 0.6, method="monte_carlo")
    assert gpcert.stationary(problem).escape_rate == pytest.approx(
        dense_limit(problem)[2], abs=3e-3
    )


@pytest.mark.parametrize("method", ["quadrature", "monte_carlo"])
def test_wells_that_exchange_no_mass_are_reported(method):
    result = gpcert.stationary(scalar("tanh(3*x)", 0.05, method=method))
    assert "depends on its start" in result.describe()
    assert result.std[0] == pytest.approx(1.0, abs=0.02)


def test_a_loop_that_every_run_leaves_has_no_limit(tmp_path):
    gpcert.stationary(scalar("x + 0.5", 0.01)).save(tmp_path / "result.gpcert")
    result = gpcert.load(tmp_path / "result.gpcert")
    assert result.summary()["escape_rate"] == 1
    assert result.summary()["mean"] == [None]
    assert result.exit_status == 0
    with pytest.raises(InputError, match="every run leaves"):
        result.sample(3)


def test_no_noise_is_simulated_or_refused():
    assert gpcert.stationary(scalar("x/2 + 0.25", 0)).mean[0] == pytest.approx(0.5)
    with pytest.raises(InputError, match="'x' has no noise"):
        gpcert.stationary(scalar("x/2", 0, method="quadrature"))


def test_a_saved_limit_keeps_its_density(tmp_path):
    result = gpcert.stationary(support.scalar_gp_problem())
    result.save(tmp_path / "result.gpcert")
    loaded, x = gpcert.load(tmp_path / "result.gpcert"), np.linspace(-0.3, 0.3, 601)
    assert np.array_equal(loaded.marginal("x", x), result.marginal("x", x))
    assert loaded.density(x[:, None]).sum() * 0.001 == pytest.approx(1)
    assert "stab" not in loaded.describe()


@pytest.mark.parametrize(
    ("matrix", "verdict"),
    [
        ([[0.5, 2.0], [0.0, 0.5]], "proved"),
        ([[0.9999, 1e6], [0.0, 0.9999]], "proved"),
        ([[1.0, 0.0], [0.0, 0.5]], "unknown"),
        ([[0.6, 0.8], [-0.8, 0.6]], "unknown"),
        ([[1.2, 0.0], [0.0, 0.5]], "unknown"),
    ],
)
def test_ergodicity_needs_a_spectral_radius_below_one(matrix, verdict):
    assert ergodicity_verdict(support.linear_problem(matrix, 0.1).loop, fixed=False)[0] == verdict


def test_ergodicity_of_a_gp_depends_on_its_prior_mean_and_reading():
    problem = support.scalar_gp_problem()
    assert ergodicity_verdict(problem.loop, fixed=False)[0] == "proved"
    assert ergodicity_verdict(problem.loop, fixed=True)[0] == "unknown"
    increments = dataclasses.replace(problem.model, prior=scalar("x", 1).model.prior)
    walk = dataclasses.replace(problem, model=increments)
    assert ergodicity_verdict(walk.loop, fixed=False)[0] == "unknown"
    assert ergodicity_verdict(scalar("x/2 + x**3", 0.1).loop, fixed=False)[0] == "unknown"
    assert ergodicity_verdict(scalar("x/2", 0).loop, fixed=False)[0] == "unknown"
