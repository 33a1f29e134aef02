"""Each kind of work on the CPU and on a GPU: `python -m benchmarks.gpu`.

Times are within one process, after a first call that compiles. Set NUMBA_NUM_THREADS=2 to compare
with two cores, as the target does.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import gpcert
from benchmarks.harness import at_least, at_most, available, print_table, scratch, time_gpcert
from benchmarks.prediction import random_model
from benchmarks.reach import share
from gpcert._base.errors import InputError, ProofError
from gpcert._jit.gpu.devices import launcher_for, using_device
from gpcert._jit.threads import thread_count
from gpcert.estimate.propagation.transition import Transition
from gpcert.estimate.quadrature import Rule
from gpcert.estimate.simulation.simulator import Simulator

SPEED_UP, SECONDS, SHARE = 20, 14, 0.9
POINTS, STARTS, GAUSSIANS = 1_000_000, 10_000, 500_000
SEARCHES = [
    ("the grid", gpcert.reach, "problems/pendulum"),
    ("tubes", gpcert.reach, "problems/cart-pole"),
    ("stability", gpcert.stability, "problems/cart-pole"),
]


def on_both(work: Callable[[], Any]) -> tuple[list[object], Any, Any]:
    """The cells with the times, and then the CPU's answer and the GPU's."""
    times, answers = [], []
    for device in ("cpu", "cuda"):
        with using_device(device):
            work()
            began = time.perf_counter()
            answers.append(work())
            times.append(time.perf_counter() - began)
    return [*times, at_least(times[0] / times[1], SPEED_UP)], *answers


def estimates() -> Iterator[tuple[str, Callable[[], Any], float]]:
    """A name, the work, and how far the devices may differ, as a share of the largest number."""
    for size in (250, 2500):
        model, points = random_model(size, "matern", 0.5, 3, 3.0, 1)
        rows = np.resize(points, (POINTS * 250 // size, 3))
        yield f"`predict`, {size} training points", partial(model.predict, rows), 1e-7

    random, rule = np.random.default_rng(0), Rule("gauss", (np.linspace(-1, 1, 9),) * 4)
    means = random.uniform(-1, 1, (GAUSSIANS, 4))
    step = Transition(rule, means, np.full(means.shape, 0.08), 4.0)
    yield "Quadrature, a step forward", partial(step.spread, random.random(GAUSSIANS)), 1e-9
    yield "Quadrature, a step back", partial(step.average, random.random(rule.size)), 1e-9

    for _, path in available(["problems/cart-pole"]):
        problem = gpcert.load_problem(path)
        starts, question = problem.domain.sample(STARTS, random), problem.reach
        event = int(question.horizon), question.when, question.target, question.avoid
        # The devices draw the same numbers, so only a run that grazes an edge ends differently.
        success = partial(Simulator(problem.loop, problem.domain).success, starts, *event)
        yield "Monte Carlo, 100 runs from each start", success, 0.02
        question = replace(problem.propagate, method="monte_carlo", runs=20 * STARTS)
        asked = replace(problem, propagate=question)
        yield "`propagate` by Monte Carlo", lambda p=asked: gpcert.propagate(p).std, 0.02


def estimate_rows() -> Iterator[list[object]]:
    for name, work, tolerance in estimates():
        cells, wanted, found = on_both(work)
        difference = np.abs(np.subtract(found, wanted)).max() / np.abs(wanted).max()
        yield [name, *cells, at_most(difference, tolerance, "{:.0e}")]


def checked(result: Any) -> str:
    try:
        gpcert.check(result)
    except ProofError as error:
        return f"**failed**: {error}"
    return "passed"


def search_rows() -> Iterator[list[object]]:
    for kind, analysis, name in SEARCHES:
        for _, path in available([name]):
            cells, wanted, found = on_both(partial(analysis, gpcert.load_problem(path)))
            volumes = at_least(found.volume / wanted.volume, 0.99, "{:.1%}")
            yield [name, kind, *cells, volumes, checked(found)]


def region_rows() -> Iterator[list[object]]:
    for name, path in available(["problems/cart-pole"]):
        saved = scratch("region.gpcert")
        timing = time_gpcert("reach", path, "--device", "cuda", "--seconds", SECONDS, "-o", saved)
        result = gpcert.load(saved)
        yield [name, at_least(share(result), SHARE, "{:.1%}"), timing.seconds, checked(result)]


def main() -> None:
    try:
        launcher_for("cuda")
    except InputError as error:
        sys.exit(f"Nothing was measured: {error}")
    times = [f"{thread_count()} cores, s", "GPU, s", "Times faster"]
    print_table("Estimates", ["Work", *times, "Largest difference"], estimate_rows())
    header = ["Problem", "Search", *times, "Volume, of the CPU's", "`check` on the CPU"]
    print_table("Certificates", header, search_rows())
    title = f"Starts with P ≥ 0.95, by `reach --device cuda --seconds {SECONDS}`"
    print_table(title, ["Problem", "Share", "Seconds", "`check` on the CPU"], region_rows())


if __name__ == "__main__":
    main()
