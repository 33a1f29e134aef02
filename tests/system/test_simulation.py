import dataclasses

import numba
import numpy as np
import pytest
import support
from loops import random_loop
from scipy.stats import kstest, norm

from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid

SQUARE = Box([-1, -1], [1, 1])


def test_mean_runs_follow_the_loop_and_end_outside_the_domain():
    random = np.random.default_rng(0)
    loop, states = random_loop(random), SQUARE.sample(50, random)
    paths = Simulator(loop, SQUARE, "mean").trajectories(states, 5)
    for step in range(1, 6):
        states = loop.mean(states)
        states[~SQUARE.contains(states)] = np.nan
        np.testing.assert_allclose(paths[step], states, atol=1e-4)
    assert 0 < np.isnan(paths[-1, :, 0]).sum() < 50


@pytest.mark.parametrize("reading", ["redrawn", "fixed"])
def test_a_noisy_step_has_the_loops_moments(reading):
    loop, start = random_loop(np.random.default_rng(1), "matern52"), np.array([[0.9, -0.9]])
    after = Simulator(loop, SQUARE, reading).trajectories(start.repeat(20_000, axis=0), 1)[1]
    (mean,), (std,) = loop.predict(start)
    assert (np.abs(after.mean(axis=0) - mean) < 0.03 * std).all()
    assert after.std(axis=0) == pytest.approx(std, rel=0.02)


def test_a_seed_gives_the_same_runs_on_any_number_of_threads(monkeypatch):
    simulator = Simulator(random_loop(np.random.default_rng(2)), SQUARE)
    starts, found = np.zeros((20_000, 2)), []
    for threads, seed in ((1, 0), (3, 0), (3, 1)):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        found.append(simulator.trajectories(starts, 2, seed))
    assert np.array_equal(found[0], found[1])
    assert not np.array_equal(found[0], found[2])


INSIDE, HIT, AVOIDED = 2 * norm.cdf(2) - 1, 2 * norm.cdf(1) - 1, norm.cdf(2) - norm.cdf(1.5)
SAFE = INSIDE - AVOIDED


@pytest.mark.parametrize(
    ("when", "start", "wanted"),
    [
        ("end", 0.0, SAFE**2 * HIT),
        ("each", 0.0, SAFE**2 * HIT),
        ("each", -1.5, 0.0),
        ("always", 0.0, HIT**3),
        ("within", 0.0, 1.0),
        ("within", -1.5, HIT * sum((SAFE - HIT) ** step for step in range(3))),
        ("end", 1.7, 0.0),
    ],
)
def test_success_of_independent_steps(when, start, wanted):
    problem = support.linear_problem([[0.0]], 1.0, radius=2)
    found = Simulator(problem.loop, problem.domain).success(
        np.array([[start]]), 3, when, Box([-1], [1]), [Box([1.5], [2])], runs=30_000
    )
    assert found[0] == pytest.approx(wanted, abs=0.01)


@pytest.mark.parametrize(("reading", "wanted"), [("redrawn", 0.9545), ("fixed", 0.1585)])
def test_one_fixed_function_does_not_average_out(reading, wanted):
    """x⁺ = x + g, where g is one unknown number of deviation 0.1."""
    problem = support.linear_problem([[1.0]], 0.0, radius=100)
    gp = condition(simple_kernel("squared_exponential", [np.inf], 0.1), [[0.0]], [0.0], 1e6)
    problem = dataclasses.replace(
        problem, model=dataclasses.replace(problem.model, posteriors=(gp,))
    )
    simulator = Simulator(problem.loop, problem.domain, reading)
    found = simulator.success(np.zeros((1, 1)), 100, "end", Box([-2], [2]), runs=8000)
    assert found[0] == pytest.approx(wanted, abs=0.012)


def test_noise_is_normal_and_independent_across_steps_states_and_runs():
    problem = support.linear_problem(np.zeros((2, 2)), 1.0, radius=100)
    noise = Simulator(problem.loop, problem.domain).trajectories(np.zeros((200_000, 2)), 2)[1:]
    assert kstest(noise.ravel(), "norm").pvalue > 0.01
    assert np.mean(np.abs(noise) > 3.5) == pytest.approx(2 * norm.sf(3.5), rel=0.15)
    # Each column is one state at one step, of the even runs or of the odd ones.
    columns = noise.swapaxes(0, 1).reshape(-1, 8)
    for values in (columns, columns**2):
        assert np.abs(np.corrcoef(values.T) - np.eye(8)).max() < 0.012


def test_a_run_does_not_depend_on_the_others():
    simulator = Simulator(random_loop(np.random.default_rng(0), law="tanh"), SQUARE)
    starts = SQUARE.sample(300, np.random.default_rng(1))
    others = np.where(np.arange(300)[:, None] % 3, 5.0, starts)
    among_few, among_many = (simulator.trajectories(each, 6)[:, ::3] for each in (others, starts))
    assert np.array_equal(among_few, among_many, equal_nan=True)


def test_a_run_beyond_a_table_is_stepped_by_the_predictor(monkeypatch):
    monkeypatch.setattr("gpcert.estimate.simulation.table._NODE_COST", -100)
    loop = random_loop(np.random.default_rng(1), "matern52")
    starts = np.array([[0.05, 0.0], [0.6, -0.5]])
    tabulated = Simulator(loop, Box([-0.1, -0.1], [0.1, 0.1])).prepare(starts[:1], 1, runs=10**7)
    simulator = Simulator(loop, Box([-9, -9], [9, 9]))
    plants = tabulated, simulator.prepare(starts, 1)
    found, wanted = (simulator.step(starts, 0, np.arange(2), plant, seed=0) for plant in plants)
    assert 0 < np.abs(found[0] - wanted[0]).max() < 0.03 * loop.predict(starts)[1].min()
    assert np.array_equal(found[1], wanted[1])


def test_given_inputs_drive_the_model():
    loop, inputs = random_loop(np.random.default_rng(0)), np.array([[0.3], [-0.2], [0.1]])
    states = SQUARE.sample(70, np.random.default_rng(1)) / 10
    paths = Simulator(loop, SQUARE, "mean", inputs).trajectories(states, 3)
    for step, given in enumerate(inputs, 1):
        states = loop.model.mean(np.column_stack([states, np.tile(given, len(states))]))
        np.testing.assert_allclose(paths[step], states, atol=1e-4)


def test_a_run_ends_on_entering_an_ellipsoid():
    problem = support.linear_problem(0.5 * np.eye(2), 0.0, radius=100)
    goal, starts = Ellipsoid([0, 0], [[1, 0.9], [0.9, 1]]), np.array([[8.0, 8], [8, -8], [99, 99]])
    outcomes = Simulator(problem.loop, problem.domain).outcomes(starts, 5, "within", goal, runs=1)
    assert (outcomes.won.tolist(), outcomes.steps.tolist()) == ([True, True, False], [4, 2, 5])
