"""One fixed plant: proved shares and times, the band against drawn functions, and `validate`."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import replace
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
    time_compiled,
)
from gpcert.app.demos.plants import DEMOS, PLANTS, DemoPlant
from gpcert.estimate.simulation.draws import FunctionBasis
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.loop import Loop
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.results.base import CertifiedResult
from gpcert.search.uncertainty import planned_step

SHARES = {"problems/pendulum-quiet": 0.8, "problems/cart-pole": 0.7, "logs/two-tanks": None}
STABILITY_SHARES = {
    "problems/pendulum": 0.75,
    "problems/pendulum-matern": 0.6,
    "problems/mountain-car": 0.45,
    "logs/two-tanks": 0.45,
    "problems/cart-pole": 0.7,
}
TANKS_TARGET = "[[2.9, 3.1], [3.4, 3.85]]", "[[2.8, 3.2], [3.175, 4.075]]"
STARTS, DRAWS, LOGS = 1000, 1000, 20


def rewritten(path: Path, uncertainty: str, section: str = "reach") -> Path:
    """The problem with that reading and no other question, which would share its risk."""
    text = path.read_text(encoding="utf-8").replace(*TANKS_TARGET)
    others = "|".join({"stability", "reach", "invariant"} - {section})
    text = re.sub(rf"(?ms)^\[({others})\].*?(?=^\[|\Z)", "", text)
    data = tomllib.loads(text)["model"]["data"]
    scratch(data).write_bytes((path.parent / data).read_bytes())
    copy = scratch(f"{uncertainty}.toml")
    copy.write_text(text.replace("[model]", f'[model]\nuncertainty = "{uncertainty}"'), "utf-8")
    return copy


def basin_starts(problem: Problem) -> np.ndarray:
    def compute() -> np.ndarray:
        points = problem.domain.sample(8 * STARTS, np.random.default_rng(0))
        rest, near = gpcert.stability(problem).equilibrium, 1e-3 * problem.domain.widths
        simulator = Simulator(problem.loop, problem.domain, "mean")
        return points[simulator.arrivals(points, 2000, Box(rest - near, rest + near))][:STARTS]

    return cached("basin-starts", problem, compute)


def shares() -> Iterator[list[object]]:
    for name, path in available(SHARES):
        problem, points = gpcert.load_problem(path), scratch("points.csv")
        starts, header = basin_starts(problem), ",".join(problem.states)
        np.savetxt(points, starts, delimiter=",", header=header, comments="")
        times = []
        for uncertainty in ("redrawn", "fixed"):
            saved = scratch("reach.gpcert")
            reach = time_compiled(
                "-m", "gpcert", "reach", rewritten(path, uncertainty), "-o", saved
            )
            query = time_compiled("-m", "gpcert", "query", saved, points)
            times.append(np.array([reach.seconds, query.seconds]))
        share = np.mean([line.startswith("1") for line in query.stdout.splitlines()[1:]])
        result, wanted = gpcert.load(saved), SHARES[name]
        yield [
            name,
            result.verdict,
            f"{result.contains(starts).mean():.1%}",
            f"{share:.1%}" if wanted is None else at_least(share, wanted, "{:.1%}"),
            *("{:.1f} + {:.1f}".format(*pair) for pair in times),
            at_most(times[1].sum() / times[0].sum(), 3),
        ]


def convergence() -> Iterator[list[object]]:
    """Of starts in the mean's basin, the good ones are those from which 99 of 100 plants settle."""
    for name, path in available(STABILITY_SHARES):
        problem, times, saved = gpcert.load_problem(path), [], scratch("stability.gpcert")
        starts = basin_starts(problem)[:300]
        for uncertainty in ("redrawn", "fixed"):
            command = "-m", "gpcert", "stability", rewritten(path, uncertainty, "stability")
            times.append(time_compiled(*command, "-o", saved).seconds)
        result, domain = gpcert.load(saved), problem.domain
        silent = Loop(
            replace(problem.model, noise_std=0 * problem.model.noise_std), problem.controller
        )
        near = Box(
            result.equilibrium - 0.03 * domain.widths, result.equilibrium + 0.03 * domain.widths
        )
        is_good = Simulator(silent, domain, "fixed").success(starts, 300, "within", near) >= 0.99
        share = at_least(result.contains(starts[is_good]).mean(), STABILITY_SHARES[name], "{:.0%}")
        ending = "a point" if result.summary().get("converges") else "a set"
        yield [name, result.verdict, ending, share, *times, at_most(times[1] / times[0], 4)]


def draws() -> Iterator[list[object]]:
    for name, path in available([*SHARES, "problems/pendulum-matern"]):
        problem = replace(gpcert.load_problem(path), uncertainty="fixed")
        band = planned_step(problem).uncertainty.band
        random = np.random.default_rng(0)
        rows = np.vstack([zone.sample(2000 // len(band.zones), random) for zone in band.zones])
        rows = problem.loop.rows(rows[:, : len(problem.states)])
        widths, squares = band.widths(rows, rows), np.zeros((DRAWS, len(rows)))
        for state, posterior in problem.model.learned:
            basis = FunctionBasis(posterior, rows, leftover=1e-6)
            errors = basis.errors(DRAWS, rows, random)
            squares += (errors / widths[:, state]) ** 2
        worst = np.sqrt(squares.max(axis=1))
        factors = f"{band.factors.min():.2f} to {band.factors.max():.2f}"
        yield [name, factors, at_most(np.mean(worst > 1), 0.01, "{:.1%}"), np.quantile(worst, 0.99)]


def obeyed(plant: DemoPlant, result: CertifiedResult) -> float | None:
    """The share of the physical plant's runs from the proved set that do as is claimed."""
    problem, random = result.problem, np.random.default_rng(0)
    states = problem.domain.sample(20_000, random)
    if result.section == "invariant" and result.ellipsoid:
        states = result.ellipsoid.center + result.half_widths * random.uniform(-1, 1, states.shape)
    states = states[result.contains(states)][:1000]
    if not len(states):
        return None
    if result.section == "stability":
        plant = replace(plant, noise_std=(0.0,) * len(plant.noise_std))
        steps, within, goal = 500, problem.domain, result.end
    elif result.section == "reach":
        steps, within, goal = int(problem.reach.horizon), problem.domain, problem.reach.target
    else:
        steps, within, goal = problem.invariant.horizon, result.ellipsoid, result.ellipsoid
    alive = np.ones(len(states), bool)
    for _ in range(steps):
        states = plant.step(states, problem.loop.rows(states)[:, states.shape[1] :], random)
        alive &= within.contains(states)
    return float(np.mean(alive & goal.contains(states)))


def rigs() -> Iterator[list[object]]:
    for name, plant in DEMOS.items():
        problem = plant.problem()
        if problem.invariant:
            problem = replace(problem, invariant=replace(problem.invariant, horizon=50))
        for section in filter(problem.sections.__contains__, ("stability", "reach", "invariant")):
            result = getattr(gpcert, section)(problem, seconds=3)
            share, wanted = (
                obeyed(plant, result),
                getattr(getattr(problem, section), "probability", 1),
            )
            cell = "no runs" if share is None else at_least(share, wanted, "{:.1%}")
            yield [name, plant.rows, section, result.verdict, cell]


def validations() -> Iterator[list[object]]:
    for name, plant in PLANTS.items():
        model = plant.problem().model
        columns = [*model.variables, *(f"{state}_next" for state in model.states)]
        weak = replace(plant, dynamics=lambda x, u, true=plant.dynamics: true(x, 0.7 * u))
        fresh, dropped = (
            np.mean(
                [
                    gpcert.validate(
                        model, dict(zip(columns, rig.log(seed).T, strict=True))
                    ).contradicted
                    for seed in range(1, LOGS + 1)
                ]
            )
            for rig in (plant, weak)
        )
        rejected = at_least(dropped, 1, "{:.0%}") if model.inputs else "no input"
        yield [name, at_most(fresh, 0, "{:.0%}"), rejected]


if __name__ == "__main__":
    print_table(
        "Stability at confidence 0.99, and seconds",
        ["Problem", "Verdict", "Runs end in", "Share", "Redrawn", "Fixed", "Ratio"],
        convergence(),
    )
    print_table(
        f"P ≥ 0.95 at confidence 0.99, of {STARTS} starts in the basin; seconds of reach + query",
        ["Problem", "Verdict", "Stored", "By query", "Redrawn", "Fixed", "Ratio"],
        shares(),
    )
    print_table(
        f"{DRAWS} drawn functions, at 2,000 points",
        ["Problem", "Factor", "Leave the band", "Part of it that 99% use"],
        draws(),
    )
    print_table(
        "The demos' physical plants",
        ["Plant", "Rows", "Section", "Verdict", "Runs that obey"],
        rigs(),
    )
    print_table(
        f"Of {LOGS} new logs, those that validate rejects",
        ["Plant", "Same plant", "Input gain down 30%"],
        validations(),
    )
