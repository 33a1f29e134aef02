"""`model.predict` and Monte Carlo runs, beside scikit-learn and GPyTorch.

GPyTorch is timed if GPYTORCH_PYTHON names an interpreter that has it. Everything is timed inside a
process, after a first call. Each peer gets its best batch size on one core, and is then credited
with perfect scaling to all cores. gpcert is timed as it is called.
"""

import os
import sys
from collections.abc import Iterator
from unittest.mock import patch

import numba
import numpy as np

from benchmarks.harness import at_least, at_most, available, print_table, scratch, time_python
from benchmarks.plants import PLANTS
from benchmarks.prediction_peers import BATCHES, Case, least_seconds, on_sklearn, save_cases
from gpcert import load_problem
from gpcert._jit.threads import thread_count
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.priors import zero_prior
from gpcert.model.problem import Problem

POINTS = 100_000
TARGETS = {250: 3.0, 2500: 1.5}
# A name, the kernel's family and shape, the variables, their length scale, and the states.
MODELS = {
    250: [
        ("squared exponential", "squared_exponential", 0.0, 3, 3.0, 1),
        ("squared exponential, short scales", "squared_exponential", 0.0, 5, 0.7, 1),
        ("the same, six states", "squared_exponential", 0.0, 8, 0.7, 6),
        ("Matérn 5/2", "matern", 2.5, 3, 3.0, 1),
        ("Matérn 3/2", "matern", 1.5, 3, 3.0, 1),
        ("exponential", "matern", 0.5, 3, 3.0, 1),
        ("rational quadratic", "rational_quadratic", 2.0, 3, 1.0, 1),
    ],
    2500: [
        ("squared exponential", "squared_exponential", 0.0, 3, 3.0, 1),
        ("exponential", "matern", 0.5, 3, 3.0, 1),
    ],
}
PROBLEMS = [
    "problems/pendulum",
    "problems/pendulum-quiet",
    "problems/pendulum-matern",
    "problems/mountain-car",
    "problems/cart-pole",
    "logs/two-tanks",
]
# A plant, its kernel, and the width of its controller's network.
NEW_PLANTS = [
    ("unicycle", "squared_exponential", 0),
    ("unicycle", "matern32", 32),
    ("reactor", "matern52", 0),
    ("reactor", "exponential", 0),
    ("quadrotor", "squared_exponential", 0),
    ("quadrotor", "matern52", 0),
    ("quadrotor", "matern32", 0),
]
PEERS = {"scikit-learn": sys.executable} | (
    {"GPyTorch": os.environ["GPYTORCH_PYTHON"]} if "GPYTORCH_PYTHON" in os.environ else {}
)


def cases_of(model: Model, points: np.ndarray) -> Iterator[Case]:
    for _, gp in model.learned:
        (term,) = gp.kernel.terms
        (factor,) = term.factors
        kernel = factor.family, factor.shape, np.minimum(factor.lengthscales, 1e12), term.signal_std
        yield Case(*kernel, gp.noise_variance[0], gp.rows, gp.targets, points[: max(BATCHES)])


def peers_seconds(trials: list[tuple[Model, np.ndarray]]) -> np.ndarray:
    """(models, peers): the time for all of a model's GPs at one point, on all cores."""
    groups, path = [list(cases_of(*trial)) for trial in trials], scratch("cases.npz")
    save_cases(str(path), [case for group in groups for case in group])
    times = [
        time_python("-m", "benchmarks.prediction_peers", library, path, python=python).json()
        for library, python in PEERS.items()
    ]
    firsts = np.cumsum([0, *map(len, groups[:-1])])
    return np.add.reduceat(times, firsts, axis=1).T / thread_count()


def disagreement(model: Model, points: np.ndarray) -> str:
    """With scikit-learn, in standard deviations."""
    means, stds = model.predict(points[:5000])
    means -= model.prior_mean(points[:5000])
    worst = 0.0
    for (state, _), case in zip(model.learned, cases_of(model, points), strict=True):
        mean, latent = on_sklearn(case)(points[:1000])
        std = np.hypot(latent, model.noise_std[state])
        errors = np.array([means[:1000, state] - mean, stds[:1000, state] - std])
        worst = max(worst, np.abs(errors / std).max())
    return at_most(worst, 1e-4, "{:.0e}")


def random_model(
    size: int, family: str, shape: float, count: int, scale: float, states: int
) -> tuple[Model, np.ndarray]:
    """With the points to predict at."""
    random, gps = np.random.default_rng(0), []
    rows, points = np.split(random.uniform(-1, 1, (size + POINTS, count)), [size])
    for _ in range(states):
        targets = np.sin(rows @ random.normal(size=count)) + random.normal(0, 0.01, size)
        kernel = simple_kernel(family, np.full(count, scale), 1.0, shape)
        gps.append(condition(kernel, rows, targets, 0.01**2))
    names, prior = [f"v{number}" for number in range(count)], zero_prior(states, count - states)
    return Model(names[:states], names[states:], prior, gps, np.full(states, 0.01)), points


def prediction_rows() -> Iterator[list[object]]:
    for size, models in MODELS.items():
        trials = [random_model(size, *settings) for _, *settings in models]
        times = POINTS * peers_seconds(trials)
        for (name, *_), (model, points), peers in zip(models, trials, times, strict=True):
            error = disagreement(model, points)
            ours = least_seconds(lambda m=model, x=points: m.predict(x), 0.3)
            yield [name, size, ours, *peers, at_least(min(peers) / ours, TARGETS[size]), error]


def simulated_problems() -> Iterator[tuple[str, Problem]]:
    for name, path in available(PROBLEMS):
        yield name, load_problem(path)
    for name, kernel, units in NEW_PLANTS:
        label = f"{name}, {kernel}" + (", network" if units else "")
        if label.endswith(tuple(sys.argv[1:]) or ""):
            path = PLANTS[name].write(scratch(label), units=units, model={"kernel": kernel})
            yield label, load_problem(path)


def step_seconds(problem: Problem, starts: np.ndarray) -> tuple[float, float]:
    """For one step of one run, on all cores and on one. Making any tables is included."""
    simulator, horizon, steps = Simulator(problem.loop, problem.domain), problem.reach.horizon, []

    def simulate() -> None:
        steps.append(simulator.outcomes(starts, int(horizon)).steps)

    together = least_seconds(simulate, 0.3)
    with patch.object(numba.config, "NUMBA_NUM_THREADS", 1):
        alone = least_seconds(simulate, 0.3)
    assert np.array_equal(steps[0], steps[-1]), "the number of cores has changed the runs"
    return together / steps[0].sum(), alone / steps[0].sum()


def simulation_rows() -> Iterator[list[object]]:
    """100 runs from each of 400 starts. The peers are charged for their predictions alone."""
    problems = dict(simulated_problems())
    points = [each.domain.sample(5000, np.random.default_rng(0)) for each in problems.values()]
    trials = [(p.model, p.loop.rows(x)) for p, x in zip(problems.values(), points, strict=True)]
    for name, starts, trial, peers in zip(
        problems, points, trials, peers_seconds(trials), strict=True
    ):
        ours, alone = step_seconds(problems[name], starts[:400])
        ratios = at_least(min(peers) / ours, 10), at_least(alone / ours, 0.85 * thread_count())
        yield [name, 1e6 * ours, *1e6 * peers, *ratios, disagreement(*trial)]


def main() -> None:
    error = "`predict` from scikit-learn, in std"
    print_table(
        "Mean and standard deviation at 100,000 points, in seconds",
        ["Kernel", "Training points", "gpcert", *PEERS, "Times faster", error],
        prediction_rows(),
    )
    print_table(
        "One step of one Monte Carlo run, in microseconds",
        ["Problem", "gpcert", *PEERS, "Times faster", "All cores over one", error],
        simulation_rows(),
    )


if __name__ == "__main__":
    main()
