"""Vinogradska et al., Figures 5 to 7: the mean dynamics."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array
from gpcert.analyses.stability import stability
from gpcert.app.papers.sheet import FigureSheet, box, demo_problem, draw_plane, new_sheet
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem
from gpcert.model.questions.stability import Settle, StabilityQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.claims.stability.starts import StartSet
from gpcert.report.chart import (
    BLACK,
    BLUE,
    ESTIMATED,
    POINT,
    PROVED,
    PROVED_DETAIL,
    SIMULATED,
    Mark,
    Style,
)
from gpcert.report.outlines import grid, limits_of, outline, shadow, slice_outline
from gpcert.results.stability import StabilityResult

_SYSTEMS = ("mountain-car", "pendulum")
_PLANE, _SIDE = (0, 1), 300
_CORE = Style(BLACK, 1.5)
_SETTLING_STEPS = (10, 20, 30, 40, 50)
# The disturbances act on the velocity for these steps. Each panel has its own bound.
_DISTURBED_STEPS = slice(5, 10)
_PUSHES = (0.02, 0.15, 0.7)


def stability_regions() -> FigureSheet:
    sheet = new_sheet(2)
    for ax, name in zip(sheet.panels, _SYSTEMS, strict=True):
        result = _stability(name)
        problem, domain = result.problem, result.problem.domain
        points, limits = grid(domain, _PLANE, domain.center, _SIDE), limits_of(domain, _PLANE)
        if result.equilibrium is None or result.core is None:
            raise ProofError(result.reason)
        near = 1e-4 * domain.widths
        goal = Box(result.equilibrium - near, result.equilibrium + near)
        converges = Simulator(problem.loop, domain, "mean").arrivals(points, 2000, goal)
        proved = result.contains(points)
        layers = [
            Mark("proved", PROVED, outline(proved.reshape(_SIDE, _SIDE), limits)),
            Mark(
                "simulated",
                ESTIMATED._replace(width=1),
                outline(converges.reshape(_SIDE, _SIDE), limits),
            ),
            _edge("Algorithm 1", _CORE, problem, result.core),
        ]
        draw_plane(ax, name, problem, layers)
        in_core = result.core.contains(points).sum()
        sheet.notes.append(
            f"{name}: the ellipsoid holds {in_core / converges.sum():.1%} of the starts that "
            f"converge, and the region {proved.sum() / converges.sum():.1%}. "
            f"Proved starts that fail: {np.sum(proved & ~converges)}."
        )
    return sheet


def settling_regions() -> FigureSheet:
    sheet = new_sheet(2)
    for ax, name in zip(sheet.panels, _SYSTEMS, strict=True):
        problem = demo_problem(name)
        core = _edge("Algorithm 1", _CORE, problem, _stability(name).core)
        sets = [
            _asking(problem, settle=Settle(np.full(2, 0.05), steps)).settling
            for steps in _SETTLING_STEPS
        ]
        settled = _outline("within 0.05 from step 10, 20, … 50", PROVED_DETAIL, problem, *sets)
        draw_plane(ax, name, problem, [core, settled])
        volumes = ", ".join(f"{each.volume if each else 0:.3g}" for each in sets)
        sheet.notes.append(f"{name}: volumes {volumes}.")
    return sheet


def disturbed_runs() -> FigureSheet:
    sheet, problem = new_sheet(3), demo_problem("pendulum")
    random, start = np.random.default_rng(0), np.array([[-0.1, 0.25]])
    calm = Mark(
        "undisturbed", Style(BLACK, 1.2), [_runs(problem, start, np.zeros((80, 1, 2)))[:, 0]]
    )
    for ax, push in zip(sheet.panels, _PUSHES, strict=True):
        bounds = np.zeros((80, 2))
        bounds[_DISTURBED_STEPS, 1] = push
        starts, _ = _asking(problem, disturbance=bounds).disturbed
        pushes = bounds[:, None] * random.choice([-1, 1], (len(bounds), 12, 2))
        runs = _runs(problem, np.repeat(start, 12, axis=0), pushes)
        guaranteed = bool(starts and starts.contains(start)[0])
        layers = [
            _outline("starts proved to withstand it", Style(BLUE, 1.8, fill=0.15), problem, starts),
            Mark("disturbed", SIMULATED, list(runs.swapaxes(0, 1))),
            calm,
            Mark("", POINT, [start]),
        ]
        title = f"pushes of ±{push}: {'proved' if guaranteed else 'not proved'}"
        draw_plane(ax, title, problem, layers, box((-0.5, 0.4), (-1, 1)))
        returned = np.sum(np.abs(runs[-1]).max(axis=1) < 0.1)
        sheet.notes.append(f"{title}; {returned} of 12 runs came back.")
    return sheet


@functools.cache
def _stability(name: str) -> StabilityResult:
    return stability(demo_problem(name))


def _asking(problem: Problem, **options: Any) -> StabilityResult:
    return stability(replace(problem, stability=StabilityQuestion(np.zeros(2), **options)))


def _runs(problem: Problem, starts: Array, pushes: Array) -> Array:
    states = [starts]
    for push in pushes:
        states.append(problem.loop.mean(states[-1]) + push)
    return np.array(states)


def _edge(label: str, style: Style, problem: Problem, *sets: Ellipsoid | None) -> Mark:
    return Mark(label, style, [shadow(each, _PLANE, problem.domain) for each in sets if each])


def _outline(label: str, style: Style, problem: Problem, *sets: StartSet | None) -> Mark:
    domain = problem.domain
    paths = (slice_outline(each.contains, domain, _PLANE, domain.center) for each in sets if each)
    return Mark(label, style, [path for own in paths for path in own])
