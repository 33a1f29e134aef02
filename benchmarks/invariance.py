"""Invariant sets: their volumes, their times, and simulation from their boundaries."""

import dataclasses
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import gpcert
from benchmarks.harness import (
    at_least,
    at_most,
    available,
    cached,
    print_table,
    scratch,
    time_gpcert,
)
from gpcert.app.demos.plants import PLANTS
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import ball_volume
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.tails import least_passing
from gpcert.proof.claims.invariance.quantiles import needed_radius
from gpcert.proof.enclosure.global_bounds import GlobalBound
from gpcert.results.invariant import InvariantResult
from gpcert.search.invariance.global_search import tightest
from gpcert.search.invariance.inequalities import theorem_set

PROBABILITY = 0.9
STARTS, RUNS = 24, 4000
REFERENCE = {0.9: (25.76, 158.0, 30.08, 9.193, 6.171), 0.99: (362.3, 4997, 713.4, 15.11, 10.87)}


def command(path: Path, repeats: int = 2) -> tuple[InvariantResult, float]:
    """The checked result of the whole command, and its wall time."""
    timing = time_gpcert("invariant", path, "-o", scratch("set.gpcert"), repeats=repeats)
    result = gpcert.load(scratch("set.gpcert"))
    gpcert.check(result)
    return result, timing.seconds


def simulator(problem: Problem) -> Simulator:
    size = len(problem.states)
    return Simulator(problem.loop, Box(np.full(size, -np.inf), np.full(size, np.inf)))


def worst_share(result: InvariantResult, steps: int) -> str:
    """The least simulated probability of the claimed event, over starts on the boundary."""
    directions = np.random.default_rng(0).standard_normal((STARTS, len(result.problem.states)))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    starts = Frame.inside(result.ellipsoid).points(directions)
    when = "each" if result.problem.invariant.horizon is None else "always"
    shares = simulator(result.problem).success(starts, steps, when, result.ellipsoid, runs=RUNS)
    return at_least(shares.min(), PROBABILITY, "{:.3f}")


def true_volume(result: InvariantResult) -> float:
    """Of the ellipsoid, shaped like the covariance, that holds that share of settled runs."""

    def settled() -> np.ndarray:
        starts = np.tile(result.ellipsoid.center, (50_000, 1))
        return simulator(result.problem).trajectories(starts, 10)[-1]

    offsets = cached("settled-50000x10", result.problem, settled)
    offsets = offsets - offsets.mean(axis=0)
    root = np.linalg.cholesky(np.cov(offsets.T))
    radius = np.quantile(np.linalg.norm(np.linalg.solve(root, offsets.T), axis=0), PROBABILITY)
    return ball_volume(len(root)) * radius ** len(root) * np.linalg.det(root)


def water_tanks() -> Iterator[list[object]]:
    logs = list(available(["problems/water-tanks"]))
    for seed in (1, 2, 3):
        scratch(f"log{seed}").mkdir()
        logs.append((f"demo log {seed}", PLANTS["water-tanks"].write(scratch(f"log{seed}"), seed)))
    for name, path in logs:
        result, seconds = command(path)
        papers, tighter = (
            gpcert.invariant(
                dataclasses.replace(
                    result.problem, invariant=InvariantQuestion(PROBABILITY, method=method)
                )
            ).volume
            for method in ("theorem1", "global")
        )
        yield [
            name,
            papers,
            tighter,
            result.volume,
            at_least(papers / result.volume, 1000, "{:,.0f}"),
            at_most(result.volume / true_volume(result), 3),
            worst_share(result, 5),
            at_most(seconds, 10),
        ]


def whole_runs() -> Iterator[list[object]]:
    for name, path in available(["problems/pendulum-quiet", "logs/two-tanks"]):
        text = path.read_text().split("[stability]")[0]
        data = re.search(r'data = ("(.*)")', text)
        text = text.replace(data[1], json.dumps(str(path.parent / data[2])))
        question = f"[invariant]\nprobability = {PROBABILITY}\nhorizon = 100\n"
        scratch("horizon.toml").write_text(text + question)
        result, seconds = command(scratch("horizon.toml"))
        halves = ", ".join(f"{half:.3g}" for half in result.half_widths)
        yield [name, result.verdict, result.volume, halves, worst_share(result, 100), seconds]


def reference_volumes() -> Iterator[list[object]]:
    matrix, ones = np.array([[0.5, 0.1, 0], [0, 0.6, 0.1], [0, 0, 0.7]]), np.ones(3)
    mean = np.array([0.1, 0.05, 0.02])
    bound = GlobalBound(matrix, 0 * matrix, 0 * ones, np.zeros((3, 0)), mean, ones / 10, ones / 20)
    for probability, expected in REFERENCE.items():
        risk = 1 - probability
        chernoff = least_passing(
            lambda z, risk=risk: (z / 3) ** 1.5 * np.exp((3 - z) / 2) <= risk, 3, 100
        )
        radii = [(3 / risk) ** 0.5, chernoff**0.5, needed_radius(bound, risk, None)]
        sets = [theorem_set(name, bound, risk, ones) for name in ("theorem1", "theorem2")]
        sets += [tightest(bound, radius, ones) for radius in radii]
        volumes = np.array([found.ellipsoid.volume for found in sets])
        error = at_most(np.abs(volumes / expected - 1).max(), 0.01, "{:.2%}")
        yield [str(probability), *(f"{volume:.4g}" for volume in volumes), error]


def twelve_states() -> Iterator[list[object]]:
    random, names = np.random.default_rng(0), [f"x{number}" for number in range(12)]
    matrix = random.standard_normal((12, 12))
    matrix *= 0.7 / np.abs(np.linalg.eigvals(matrix)).max()
    rows = random.uniform(-1, 1, (500, 12))
    after = rows @ matrix.T + 0.03 * np.sin(2 * np.roll(rows, 1, axis=1))
    after += 0.01 * random.standard_normal(after.shape)
    successors = [f"{name}_next" for name in names]
    header = ",".join(names + successors)
    np.savetxt(
        scratch("12.csv"), np.hstack([rows, after]), delimiter=",", header=header, comments=""
    )
    scratch("12.toml").write_text(
        f'[model]\ndata = "12.csv"\nstates = {names}\nnext_states = {successors}\n'
        f"[invariant]\nprobability = {PROBABILITY}\n"
    )
    result, seconds = command(scratch("12.toml"), repeats=1)
    yield [result.verdict, result.method, result.volume, at_most(seconds, 60)]


def main() -> None:
    header = ["log", "Theorem 1", "global", "nested", "Theorem 1 / nested", "nested / true"]
    print_table("Water tanks: volumes at 0.9", [*header, "simulated", "seconds"], water_tanks())
    header = ["problem", "verdict", "volume", "half-widths", "simulated", "seconds"]
    print_table("Whole runs of 100 steps, at 0.9", header, whole_runs())
    header = ["p", "Theorem 1", "Theorem 2", "Markov", "Chernoff", "global", "largest error"]
    print_table("Reference volumes for stated bounds", header, reference_volumes())
    header = ["verdict", "method", "volume", "seconds, fit included"]
    print_table("Twelve states and 500 rows", header, twelve_states())


if __name__ == "__main__":
    main()
