"""Regions of attraction: the share of the true basin, and the time beside plain simulation."""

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
from gpcert.model.sets.box import Box

# The least share, and the least speed-up over the simulation baseline.
LEARNED = {
    "problems/pendulum": (0.99, 2),
    "problems/pendulum-quiet": (0.99, 2),
    "problems/pendulum-matern": (0.98, 2),
    "problems/mountain-car": (0.98, 5),
    "problems/cart-pole": (0.98, 10),
    "logs/two-tanks": (0.995, 4),
}
# The area that the peer verifies.
PEERS = {
    "peers/pendulum-linear": 71.1,
    "peers/pendulum-network": 253.5,
    "peers/path-tracking-network": 19.6,
}
STARTS = 40_000


def converging(result, points):
    """By 3,000 steps of the mean dynamics."""
    problem, near = result.problem, 1e-3 * result.problem.domain.widths
    goal = Box(result.equilibrium - near, result.equilibrium + near)
    return Simulator(problem.loop, problem.domain, reading="mean").arrivals(points, 3000, goal)


def corners(result, random):
    """Those corners of sampled cells that are in the region: its hardest starts."""
    _, low, high, _ = result.basin.cells.layout
    cells = random.choice(np.flatnonzero(result.basin.cells.accepted), 20_000)
    points = np.where(random.random(low[cells].shape) < 0.5, low[cells], high[cells])
    return points[result.contains(points)]


def measure(path):
    """The timing, the result, its share, and how many of its starts fail in simulation."""
    timing = time_gpcert("stability", path, "-o", scratch("region.gpcert"), repeats=3)
    result, random = gpcert.load(scratch("region.gpcert")), np.random.default_rng(1)
    points = result.problem.domain.sample(STARTS, random)
    truth = cached(f"basin-{STARTS}", result.problem, lambda: converging(result, points))
    inside = result.contains(points)
    failures = (inside & ~truth).sum() + (~converging(result, corners(result, random))).sum()
    return timing, result, inside.sum() / truth.sum(), int(failures)


def learned_rows():
    for name, path in available(LEARNED):
        timing, result, share, failures = measure(path)
        check = time_gpcert("check", scratch("region.gpcert"), repeats=3)
        baseline = baseline_seconds("simulation", result.problem)
        yield (
            name,
            at_least(share, LEARNED[name][0], "{:.1%}"),
            failures,
            timing.seconds,
            baseline,
            at_least(baseline / timing.seconds, LEARNED[name][1]),
            at_most(check.seconds, timing.seconds),
            timing.peak_gb,
        )


def peer_rows():
    for name, path in available(PEERS):
        timing, result, share, failures = measure(path)
        yield (
            name,
            at_least(share, 0.95, "{:.1%}"),
            failures,
            result.volume,
            PEERS[name],
            at_most(timing.seconds, 30),
        )


def first_run_rows():
    for name, path in available(["logs/two-tanks"]):
        empty_cache = {"GPCERT_CACHE_DIR": str(scratch("cache"))}
        timing = time_gpcert("stability", path, repeats=1, env=empty_cache)
        yield f"stability on {name}", at_most(timing.seconds, 60)


if __name__ == "__main__":
    header = ["Problem", "Share of the basin", "Failed starts", "Seconds"]
    print_table(
        "Regions of attraction",
        [*header, "Simulation, s", "Speed-up", "`check`, s", "GB"],
        learned_rows(),
    )
    print_table(
        "Beside verified Lyapunov functions",
        [*header[:3], "Area", "Peer's area", "Seconds"],
        peer_rows(),
    )
    print_table("The first run, with compilation", ["Command", "Seconds"], first_run_rows())
