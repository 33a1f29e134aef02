"""Proved success probabilities: how much of the true region they cover, and how fast."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import gpcert
from benchmarks.harness import (
    at_least,
    at_most,
    available,
    baseline_seconds,
    cached,
    print_table,
    scratch,
    time_gpcert,
)
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem

# The least share of the true region, and the least speed-up over the Monte Carlo baseline.
REGIONS = {
    "problems/pendulum": (0.95, 5),
    "problems/mountain-car": (0.95, 5),
    "problems/pendulum-matern": (0.93, 5),
    "problems/pendulum-quiet": (0.90, 5),
    "logs/two-tanks": (0.88, 5),
    "problems/cart-pole": (0.60, 10),
}
START_BOUNDS = {"peers/contraction": 0.9995, "peers/barr3": 0.99}
VAN_DER_POL_STARTS = np.array([[0, 0], [-0.6, -2.4]])
SHARE = "{:.1%}"

results = {}


def simulate(problem: Problem, points: np.ndarray, runs: int, seed: int = 0) -> np.ndarray:
    question = problem.reach
    steps = int(min(question.horizon, 3000))
    simulator = Simulator(problem.loop, problem.domain)
    return simulator.success(
        points, steps, question.when, question.target, question.avoid, runs, seed
    )


def truth(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Random starts and their simulated probabilities, with more runs where it is a close call."""
    cost = len(problem.states) ** 2 * problem.reach.horizon / 400
    points = problem.domain.sample(int(8000 / cost**0.5), np.random.default_rng(1))

    def compute() -> np.ndarray:
        found = simulate(problem, points, 4)
        for seed, (runs, low, high) in enumerate([(64, 0, 2), (1500, 0.8, 0.99)], 1):
            again = (found > low) & (found < high)
            found[again] = simulate(problem, points[again], runs, seed)
        return found

    return points, cached("reach-truth-8000-4-64-1500", problem, compute)


def share(result) -> float:
    """Proved and true regions are counted on the same starts, so most sampling error cancels."""
    points, probabilities = truth(result.problem)
    return result.contains(points).sum() / (probabilities >= result.question.probability).sum()


def run(name: str, path: Path):
    saved = scratch(f"{path.stem}.gpcert")
    warm_up(gpcert.load_problem(path))
    timing = time_gpcert("reach", path, "--json", "-o", saved, repeats=1)
    results[name] = gpcert.load(saved), timing
    return results[name]


def warm_up(problem: Problem) -> None:
    """Fill the compile cache, by questions that take one step."""
    question = replace(problem.reach, horizon=1, when="always", target=None)
    gpcert.reach(replace(problem, reach=replace(question, method="tubes")), seconds=0.2)
    if len(problem.states) <= 2:
        gpcert.reach(replace(problem, reach=question))


def region_rows() -> Iterator[list[object]]:
    for name, path in available(REGIONS):
        (result, timing), (least_share, least_speed) = run(name, path), REGIONS[name]
        baseline = baseline_seconds("monte_carlo", result.problem, 0.01)
        yield [
            name,
            " and ".join(result.methods),
            at_least(share(result), least_share, SHARE),
            timing.seconds,
            timing.cpu_seconds,
            baseline,
            at_least(baseline / timing.seconds, least_speed),
            at_most(timing.peak_gb, 4),
        ]


def gap_rows() -> Iterator[list[object]]:
    for name in ("problems/pendulum", "problems/mountain-car"):
        if name in results:
            result = results[name][0]
            points = result.problem.domain.sample(100_000, np.random.default_rng(2))
            lower, estimate, upper = result.stored_bounds(points)
            hard = np.flatnonzero((estimate > 0.05) & (estimate < 0.95))[:30]
            simulated = cached(
                f"reach-{'-'.join(map(str, hard[::6]))}-10000",
                result.problem,
                lambda: simulate(result.problem, points[hard], 10_000),  # noqa: B023
            )
            yield [
                name,
                at_most(np.mean(upper - lower), 0.02),
                at_most(np.abs(estimate[hard] - simulated).max(), 0.02),
                int(((simulated < lower[hard] - 0.02) | (simulated > upper[hard] + 0.02)).sum()),
            ]


def other_rows() -> Iterator[list[object]]:
    for name, path in available(["problems/pendulum"]):
        longer = scratch("pendulum-1000.toml")
        text = path.read_text().replace("horizon = 100", "horizon = 1000")
        longer.write_text(text.replace('"pendulum.csv"', f'"{path.with_suffix(".csv")}"'))
        result, timing = run("longer", longer)
        yield ["pendulum, 1,000 steps: share", at_least(share(result), 0.93, SHARE), timing.seconds]
        ratio = timing.seconds / results[name][1].seconds
        yield ["pendulum, 1,000 steps: time over that of 100", at_most(ratio, 6), ""]
    if "problems/cart-pole" in results:
        result = results["problems/cart-pole"][0]
        points, probabilities = truth(result.problem)
        result.query(points[:8])
        started = time.perf_counter()
        inside = result.query(points)["inside"]
        seconds = time.perf_counter() - started
        good = probabilities >= result.question.probability
        yield ["cart-pole, query: good starts", at_least(inside[good].mean(), 0.97, SHARE), seconds]
        yield ["cart-pole, query: ms a start", at_most(1000 * seconds / len(points), 10), ""]
    for name, path in available(START_BOUNDS):
        result, timing = run(name, path)
        bound = at_least(result.start_lower, START_BOUNDS[name], "{:.6g}")
        yield [f"{name}: bound on the starts", bound, at_most(timing.seconds, 30)]
    for name, path in available(["peers/van-der-pol"]):
        result, timing = run(name, path)
        simulated = cached(
            "reach-200000",
            result.problem,
            lambda: simulate(result.problem, VAN_DER_POL_STARTS, 200_000),  # noqa: B023
        )
        lower = result.stored_bounds(VAN_DER_POL_STARTS)[0]
        for start, bound, true in zip(VAN_DER_POL_STARTS.tolist(), lower, simulated, strict=True):
            label = f"{name} from {start}: {true:.4f} less the lower bound"
            yield [label, at_most(true - bound, 0.02), at_most(timing.seconds, 30)]


def main() -> None:
    header = ["Problem", "Method", "Share", "Seconds", "CPU seconds", "Baseline", "Speed-up", "GB"]
    print_table("Starts with P ≥ 0.95", header, region_rows())
    header = ["Problem", "Mean of upper − lower", "Estimate's worst error", "Bounds contradicted"]
    print_table("Bounds and estimate", header, gap_rows())
    print_table("Long horizons, queries and peers", ["Case", "Figure", "Seconds"], other_rows())


if __name__ == "__main__":
    main()
