"""Fitting and model checks: `python -m benchmarks.fitting`.

GPyTorch is timed if GPYTORCH_PYTHON names an interpreter that has it.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.harness import (
    at_least,
    at_most,
    available,
    print_table,
    scratch,
    time_gpcert,
    time_python,
)
from gpcert.app.demos.plants import PLANTS
from gpcert.io.problems.problem_file import load_problem, make_model, read_sections
from gpcert.learning.fitting import fit_model
from gpcert.model.dynamics import Model
from gpcert.model.gp.posterior import condition

HYPERPARAMETERS = ("lengthscales", "signal_std", "noise_std")
HEALTHY = (
    "problems/pendulum",
    "problems/pendulum-quiet",
    "problems/pendulum-matern",
    "problems/mountain-car",
    "problems/cart-pole",
    "problems/bistable",
    "problems/water-tanks",
    "logs/two-tanks",
)


def log_likelihood(model: Model, rows: np.ndarray, targets: np.ndarray) -> float:
    """Of the exact GP with the model's hyperparameters, their allowance included."""
    gp = condition(model.posteriors[0].kernel, rows, targets, model.noise_std[0] ** 2)
    fit = gp.targets @ gp.weights + len(gp.rows) * np.log(2 * np.pi)
    return float(-0.5 * fit - np.log(gp.cholesky.diagonal()).sum())


def stopped_by(model: Model) -> str:
    return ", ".join(finding.name for finding in model.findings if finding.stops) or "nothing"


def peer(library: str, python: str) -> dict:
    arguments = "-m", "benchmarks.fitting_peers", library, scratch("data.npz")
    return time_python(*arguments, python=python).json()


def speed_rows() -> Iterator[list[object]]:
    """One GP, for the second state of a simulated plant. gpcert's time includes its checks."""
    peers = {"sklearn": sys.executable, "gpytorch": os.environ.get("GPYTORCH_PYTHON")}
    for name, count, target in [("pendulum", 250, 1), ("cart-pole", 250, 1), ("pendulum", 2000, 3)]:
        log = replace(PLANTS[name], rows=count).log()
        states = len(PLANTS[name].noise_std)
        rows, successors = np.roll(log[:, :-states], -1, axis=1), log[:, [1 - states]]
        np.savez(scratch("data.npz"), rows=rows, targets=successors - rows[:, :1])
        others = [f"v{number}" for number in range(1, rows.shape[1])]
        started = time.perf_counter()
        model = fit_model(rows, successors, states=["x"], inputs=others, prior_mean="identity")
        seconds = time.perf_counter() - started
        value = log_likelihood(model, rows, successors[:, 0] - rows[:, 0])
        for library, python in peers.items():
            if python:
                theirs = peer(library, python)
                gain = round(value - theirs["likelihoods"][0], 1) + 0.0
                speedup = at_least(theirs["seconds"] / seconds, target, "{:.1f}×")
                yield [name, count, library, seconds, speedup, gain]


def check_rows() -> Iterator[list[object]]:
    for name, path in available([*HEALTHY, "logs/pendulum-raw", "logs/heaters-raw"]):
        keys = read_sections(path)["model"]
        keys = {key: value for key, value in keys.items() if key not in HYPERPARAMETERS}
        started = time.perf_counter()
        model = make_model(keys | {"data": str(path.parent / keys["data"])})
        wanted = "nothing" if name in HEALTHY else "a check, unless physically right"
        yield [name, time.perf_counter() - started, stopped_by(model), wanted]


def raw_tank_rows() -> Iterator[list[object]]:
    for name, path in available(["logs/tanks-raw"]):
        run = time_gpcert("run", path, "--out", scratch("out"), repeats=1)
        summary = json.loads((scratch("out") / "summary.json").read_text())
        volume = summary["stability"]["nominal"]["volume"]
        problem = load_problem(path)
        scores = problem.model.scores
        ratio = np.linalg.norm(scores.free_run) / np.linalg.norm(scores.linear_free_run)
        yield [
            name,
            at_most(ratio, 0.7, "{:.2f}"),
            at_least(volume / problem.domain.volume, 0.8, "{:.1%}"),
            at_most(run.seconds, 60, "{:.0f} s"),
        ]


def long_log_rows() -> Iterator[list[object]]:
    plant, random = PLANTS["pendulum"], np.random.default_rng(0)
    for count in (250, 10**4, 10**6):
        rows, some = (random.uniform(-1, 1, (size, 3)) * [1, 4, 1.2] for size in (count, 5000))
        successors = plant.step(rows[:, :2], rows[:, 2:], random)
        started = time.perf_counter()
        model = fit_model(rows, successors, states=["angle", "velocity"], inputs=["torque"])
        seconds = time.perf_counter() - started
        errors = (model.mean(some) - plant.dynamics(some[:, :2], some[:, 2:])) / plant.noise_std
        yield [count, seconds, float(np.sqrt(np.mean(errors**2))), stopped_by(model)]


def speed() -> None:
    header = ["Plant", "Rows", "Against", "Seconds", "Speed-up", "Gain in log likelihood"]
    print_table("Fitting one GP", header, speed_rows())


if __name__ == "__main__":
    speed()
    print_table("Model checks", ["Log", "Seconds", "Stopped by", "Should be"], check_rows())
    header = [
        "Log",
        "Free-run error over linear",
        "Proved for the best fit, of the domain",
        "Whole command",
    ]
    print_table("From a raw log to a proof", header, raw_tank_rows())
    header = ["Rows", "Seconds", "Error of the mean, in noise_std", "Stopped by"]
    print_table("A long log", header, long_log_rows())
