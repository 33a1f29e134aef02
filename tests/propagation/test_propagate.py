import dataclasses
import json

import numba
import numpy as np
import pytest
import support
from loops import random_loop
from scipy.signal import find_peaks
from scipy.stats import multivariate_normal, norm

import gpcert
from gpcert import Box, Ellipsoid, InputError, Problem
from gpcert.estimate.propagation import forward
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.io.problems.problem_file import make_problem
from gpcert.model.questions.propagate import PropagateQuestion

METHODS = ["quadrature", "moment_matching", "linearisation", "monte_carlo"]
MATRIX = np.array([[0.8, 0.3], [-0.2, 0.9]])
MEAN, STD, NOISE = np.array([1.0, -0.5]), np.array([0.2, 0.05]), 0.1


def linear(method, horizon=6, **keys):
    question = PropagateQuestion(MEAN, STD, horizon, method, **keys)
    return support.linear_problem(MATRIX, NOISE, radius=5, propagate=question)


def closed_form(step):
    mean, covariance = MEAN, np.diag(STD**2)
    for _ in range(step):
        mean, covariance = MATRIX @ mean, MATRIX @ covariance @ MATRIX.T + NOISE**2 * np.eye(2)
    return mean, covariance


def asked(problem, **keys):
    question = dataclasses.replace(problem.propagate, **keys)
    return gpcert.propagate(dataclasses.replace(problem, propagate=question))


def driven(propagate, controller=None, **model):
    """x⁺ = 0.9x + u + noise."""
    keys = {"states": ["x"], "inputs": ["u"], "prior_mean": ["0.9*x + u"], "noise_std": [0.1]}
    sections = {"model": keys | model, "domain": {"box": [[-9, 9]]}, "propagate": propagate}
    return make_problem(sections | ({"controller": controller} if controller else {}))


@pytest.mark.parametrize(
    ("method", "rule", "tolerance"),
    [
        ("quadrature", "gauss", 2e-4),
        ("quadrature", "stroud", 2e-4),
        ("moment_matching", "gauss", 1e-10),
        ("linearisation", "gauss", 1e-8),
        ("monte_carlo", "gauss", 0.015),
    ],
)
def test_every_method_gives_the_linear_gaussian_closed_form(method, rule, tolerance):
    result = gpcert.propagate(linear(method, rule=rule))
    for step in range(7):
        mean, covariance = closed_form(step)
        std = np.sqrt(covariance.diagonal())
        assert np.abs((result.mean[step] - mean) / std).max() < tolerance
        assert result.std[step] == pytest.approx(std, rel=tolerance)
    assert result.escaped.max() < 1e-9
    assert result.method == method
    assert "not proved" in result.headline()


@pytest.mark.parametrize("method", METHODS)
def test_queries_at_a_step_match_the_closed_form(method):
    result, (mean, covariance) = gpcert.propagate(linear(method)), closed_form(4)
    close = {"rel": 0.1 if method == "monte_carlo" else 2e-3}
    std, points = covariance[1, 1] ** 0.5, mean + np.array([[0, 0], [0.1, -0.1], [-0.2, 0.1]])
    wanted = multivariate_normal(mean, covariance).pdf(points)
    assert result.density(points, 4) == pytest.approx(wanted, **close)
    joint = result.distribution(4).joint((0, 1), *points.T)
    assert joint.diagonal() == pytest.approx(wanted, **close)
    wanted = norm(mean[1], std).pdf(points[:, 1])
    assert result.marginal("x2", points[:, 1], 4) == pytest.approx(wanted, **close)
    half_plane = Box([-np.inf, mean[1] + std], [np.inf, np.inf])
    assert result.probability(half_plane, 4) == pytest.approx(norm.sf(1), abs=0.005)
    one_sigma = Ellipsoid(mean, np.linalg.inv(covariance))
    assert result.probability(one_sigma, 4) == pytest.approx(1 - np.exp(-0.5), abs=0.007)
    assert np.cov(result.sample(20_000, 4).T) == pytest.approx(covariance, abs=0.002)


@pytest.mark.parametrize(("method", "close"), [("auto", 1e-3), ("monte_carlo", 0.08)])
def test_escaped_mass_is_not_put_back(method, close):
    question = PropagateQuestion([0.0], [0.0], 20, method)
    result = gpcert.propagate(support.linear_problem([[1.5]], 0.3, propagate=question))
    assert 1 - result.escaped[-1] == pytest.approx(0.0008848, rel=close)
    assert result.probability(Box([-5], [5])) == pytest.approx(0.0008848, rel=close)
    # Fewer than one run in a thousand is left, yet their spread is accurate.
    assert result.std[-1, 0] == pytest.approx(0.5743, rel=0.01)
    assert result.std[0, 0] == 0


@pytest.mark.parametrize("method", METHODS)
def test_a_start_across_a_wall_is_cut_off(method):
    question = PropagateQuestion([1.0], [0.1], 0, method)
    result = gpcert.propagate(support.linear_problem([[0.5]], 0.1, propagate=question))
    assert result.escaped[0] == pytest.approx(0.5, abs=0.007)
    assert result.mean[0, 0] == pytest.approx(1 - 0.1 * (2 / np.pi) ** 0.5, abs=0.001)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("start", [0.5, 7.0])
def test_no_survivors_gives_no_moments(method, start):
    question = PropagateQuestion([start], [0.0], 4, method)
    result = gpcert.propagate(support.linear_problem([[9.0]], 0.01, propagate=question))
    assert result.escaped[1:].tolist() == [1.0] * 4
    assert json.loads(json.dumps(result.summary(), allow_nan=False))["mean"][-1] == [None]
    assert result.probability(Box([-1], [1])) == 0
    assert "No run is left" in result.describe()
    with pytest.raises(InputError, match="every run has left"):
        result.sample(1)


@pytest.mark.parametrize("method", ["quadrature", "moment_matching", "monte_carlo"])
def test_a_run_fails_where_the_formula_is_undefined(method):
    start = {"mean": [-1], "std": [0.1], "horizon": 1, "inputs": [[0]], "method": method}
    assert gpcert.propagate(driven(start, prior_mean=["sqrt(x) + u"])).escaped[1] == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("start", "mean", "variance"),
    [
        ({"mean": [[-1], [2]], "std": [[0.1], [0.0]], "weights": [3, 1]}, -0.25, 1.695),
        ({"samples": [[0.0], [1.0], [2.0]]}, 1.0, 2 / 3),
    ],
)
def test_mixtures_and_samples_under_given_inputs(method, start, mean, variance):
    inputs = [[0.5], [-1.0], [0.25]]
    result = gpcert.propagate(driven(start | {"horizon": 3, "inputs": inputs, "method": method}))
    for (push,) in inputs:
        mean, variance = 0.9 * mean + push, 0.81 * variance + 0.01
    close = 0.012 if method == "monte_carlo" else 1e-4
    assert result.mean[-1, 0] == pytest.approx(mean, abs=close)
    assert result.std[-1, 0] == pytest.approx(variance**0.5, abs=close)


def learned_problem(kernel="squared_exponential", law="linear", horizon=1, std=(0.1, 0.08)):
    loop = random_loop(np.random.default_rng(0), kernel, law)
    question = PropagateQuestion([0.15, 0.05], std, horizon)
    return Problem(loop.model, loop.controller, Box([-3, -3], [3, 3]), propagate=question)


@pytest.mark.parametrize(
    ("kernel", "law"),
    [("squared_exponential", "linear"), ("matern32", "linear"), ("squared_exponential", "tanh")],
)
def test_moment_matching_is_exact_for_one_step_through_the_clip(kernel, law):
    problem = learned_problem(kernel, law)
    z = np.linspace(-6, 6, 301)
    grid = np.stack(np.meshgrid(z, z), axis=-1).reshape(-1, 2)
    weights = norm.pdf(grid).prod(axis=1) * (z[1] - z[0]) ** 2
    means, stds = problem.loop.predict(problem.propagate.mean + problem.propagate.std * grid)
    covariance = np.cov(means.T, aweights=weights, ddof=0) + np.diag(weights @ stds**2)
    found = asked(problem, method="moment_matching").distribution(1)
    close = 2e-5 if (kernel, law) == ("squared_exponential", "linear") else 2e-3
    assert found.mean == pytest.approx(weights @ means, abs=0.1 * close)
    assert found.covariance == pytest.approx(covariance, abs=close * covariance.max())


def test_moment_matching_survives_an_ill_conditioned_model():
    problem = gpcert.load_problem(support.shared("problems/pendulum-quiet.toml"))
    matched, exact = (asked(problem, horizon=5, method=m) for m in ("moment_matching", "auto"))
    assert matched.std == pytest.approx(exact.std, rel=0.002)


@pytest.mark.parametrize(("kernel", "law"), [("exponential", "linear"), ("sum", "relu")])
def test_quadrature_agrees_with_simulation_within_their_errors(kernel, law):
    problem = learned_problem(kernel, law, horizon=5, std=(0.02, 0.0))
    exact, simulated = gpcert.propagate(problem), asked(problem, method="monte_carlo")
    assert exact.method == "quadrature"
    for name in ("mean", "std"):
        allowed = 1.5 * getattr(simulated.error, name) + getattr(exact.error, name) + 1e-12
        assert (np.abs(getattr(exact, name) - getattr(simulated, name)) <= allowed).all()


def test_confidence_intervals_cover_the_truth_after_runs_are_copied():
    problem = support.linear_problem([[1.5]], 0.3, propagate=PropagateQuestion([0.0], [0.0], 8))
    truth, scores = gpcert.propagate(problem).moments, []
    for seed in range(60):
        result = asked(problem, method="monte_carlo", runs=1000, seed=seed)
        miss = result.moments.distance_to(truth)
        scores.append([vars(miss)[key][-1] / vars(result.error)[key][-1] for key in vars(miss)])
    # A 99% interval is 2.58 standard errors wide on each side.
    spreads = np.sqrt(np.mean([np.hstack(row) ** 2 for row in scores], axis=0)) * 2.58
    assert ((spreads > 0.6) & (spreads < 1.3)).all()


def test_the_mountain_car_splits_and_moment_matching_misses_it():
    problem = gpcert.load_problem(support.shared("problems/mountain-car.toml"))
    positions = np.linspace(-1.6, 0.8, 121)

    def modes(result):
        density = np.pad(result.marginal("position", positions), 1)
        return len(find_peaks(density, prominence=0.5)[0])

    matched = asked(problem, method="moment_matching")
    assert modes(gpcert.propagate(problem)) == 2
    assert modes(matched) == 1
    assert "describes this loop poorly" in matched.describe()


PI = {"type": "pid", "state": "x", "setpoint": 1, "kp": -0.3, "ki": -0.1, "limits": [[-2, 2]]}


@pytest.mark.parametrize(
    ("controller", "model", "cause"),
    [
        (PI, {}, "has no noise"),
        ({"type": "linear", "gain": [[-0.4]], "input_error": [0.1]}, {}, "bounded errors"),
        ({"type": "linear", "gain": [[-0.4]]}, {"noise_std": [1e-9]}, "too small to resolve"),
    ],
)
def test_the_default_simulates_where_quadrature_refuses(controller, model, cause):
    problem = driven({"mean": [0.5], "std": [0.2], "horizon": 4}, controller, **model)
    result = gpcert.propagate(problem)
    assert result.method == "monte_carlo"
    assert cause in result.describe()
    starts = np.random.default_rng(1).normal(
        problem.propagate.mean, problem.propagate.std, (20_000, len(problem.states))
    )
    ends = Simulator(problem.loop, problem.domain).trajectories(starts, 4, seed=1)[-1]
    assert result.std[-1] == pytest.approx(ends.std(axis=0), rel=0.03)
    with pytest.raises(InputError, match=f'"quadrature" cannot be used: .*{cause}'):
        asked(problem, method="quadrature")


def test_a_fixed_plant_is_simulated_and_spreads_differently():
    problem = support.scalar_gp_problem(propagate=PropagateQuestion([0.0], [0.0], 10))
    fixed = dataclasses.replace(problem, uncertainty="fixed")
    result = gpcert.propagate(fixed)
    assert result.method == "monte_carlo"
    assert "one fixed" in result.reading()
    assert result.std[-1, 0] > 1.03 * gpcert.propagate(problem).std[-1, 0]
    assert np.array_equal(asked(problem, uncertainty="fixed").std, result.std)
    with pytest.raises(InputError, match=r"linearisation.*fixed"):
        asked(fixed, method="linearisation")


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_result_computes_its_steps_again(method, tmp_path, monkeypatch):
    result = gpcert.propagate(linear(method, runs=2000))
    result.save(tmp_path / "result.gpcert")
    monkeypatch.setattr(forward, "_MAX_BYTES", 0)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    loaded = gpcert.load(tmp_path / "result.gpcert")
    assert loaded.summary() == result.summary()
    for step in (3, 5, 1, -1):
        assert np.array_equal(loaded.sample(5, step), result.sample(5, step))


def test_units_do_not_change_the_result():
    scales = np.array([1e-5, 1e4])
    problem = linear("quadrature")
    prior = dataclasses.replace(problem.model.prior, matrix=MATRIX * np.outer(scales, 1 / scales))
    model = dataclasses.replace(problem.model, prior=prior, noise_std=NOISE * scales)
    question = PropagateQuestion(MEAN * scales, STD * scales, 6)
    scaled = gpcert.propagate(
        Problem(model, None, Box(-5 * scales, 5 * scales), propagate=question)
    )
    assert scaled.std / scales == pytest.approx(gpcert.propagate(problem).std, rel=1e-4)


def test_an_interruption_leaves_the_last_estimate():
    calls = []

    def progress(stage, fraction):
        calls.append(fraction)
        if len(calls) == 10:
            raise KeyboardInterrupt

    result = gpcert.propagate(linear("quadrature"), seconds=1000, progress=progress)
    assert np.array_equal(result.std, gpcert.propagate(linear("quadrature")).std)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"std": None}, "mean and std, or samples"),
        ({"method": "linearization"}, "did you mean 'linearisation'"),
        ({"std": [-1]}, "must not be negative"),
        ({"mean": [[0], [1]], "weights": [0, 0]}, "nor all zero"),
        ({"mean": [[0], [1]], "std": [[1], [1], [1]]}, "std must have shape"),
        ({"inputs": [[1], [2]]}, "one for each of 3 steps"),
        ({"inputs": [[1, 2]]}, "a column for each input"),
        ({"runs": 3}, "runs must be"),
    ],
)
def test_bad_keys_are_named(keys, message):
    section = {"mean": [0], "std": [1], "horizon": 3, "inputs": [[0]]} | keys
    with pytest.raises(InputError, match=message):
        gpcert.propagate(driven({key: value for key, value in section.items() if value}))
