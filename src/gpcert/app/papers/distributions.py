"""Vinogradska et al., Figures 4 and 8 to 11: the GP's whole distribution."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpcert._base.values import Array
from gpcert.analyses.distributions import propagate, reach_by_quadrature, stationary
from gpcert.analyses.reach import reach
from gpcert.analyses.stability import stability
from gpcert.app.papers.sheet import FigureSheet, box, demo_problem, draw_plane, new_sheet
from gpcert.estimate.propagation import forward
from gpcert.estimate.propagation.distributions import Mixture
from gpcert.estimate.quadrature import gauss_legendre
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.proof.claims.reach import events
from gpcert.report.chart import BLACK, BLUE, GREY, ORANGE, Mark, Shading, States, Style, curve
from gpcert.report.outlines import centres, grid, limits_of
from gpcert.results.propagation import Propagation
from gpcert.search.reach.prover import TubeProver

_PLANAR_STEPS = 1000
_SIDE, _RUNS = 60, 100
_SIMULATED, _PROVED = "Monte Carlo", "proved lower bound"
# In four dimensions, quadrature cannot place its nodes as closely as the demo's small noise needs.
# So the cart-pole's noise is raised to this share of the domain's width.
_NOISE = 0.025


def quadrature_rules() -> FigureSheet:
    sheet, problem = new_sheet(2), demo_problem("mountain-car")
    nodes, weights = gauss_legendre(np.array([0.0, 1.0]), 5)
    sheet.panels[0].scatter(*np.meshgrid(nodes, nodes), 1500 * np.outer(weights, weights), BLACK)
    sheet.panels[0].set(xlim=(0, 1), ylim=(0, 1))
    sheet.panels[0].set_title("Gauss product rule; area shows weight", fontsize="medium")

    result, layers = _propagated(problem, "quadrature"), []
    for step, colour in ((30, GREY), (10, ORANGE), (2, BLACK)):
        mixture = result.distribution(step)
        assert isinstance(mixture, Mixture) and mixture.rule is not None
        x, y = mixture.rule.edges
        lines = [curve(at, y[[0, -1]]) for at in x] + [curve(x[[0, -1]], at) for at in y]
        layers.append(Mark(f"step {step}", Style(colour, 0.25), lines))
        sheet.notes.append(f"Step {step} has {len(x) - 1} × {len(y) - 1} cells.")
    window = box((-1, 0.3), (-0.8, 1.4))
    draw_plane(sheet.panels[1], "Mountain car: the cells follow the mass", problem, layers, window)
    return sheet


def split_distribution() -> FigureSheet:
    sheet, problem = new_sheet(3), demo_problem("mountain-car")
    window, hilltop = box((-1.4, 0.6), (-1.5, 1.5)), box((-0.15, 0.15), (-3, 3))
    axes = [centres(limits, 150) for limits in limits_of(window, (0, 1))]
    for ax, method in zip(
        sheet.panels, ("quadrature", "monte_carlo", "moment_matching"), strict=True
    ):
        result, title = _propagated(problem, method), method.replace("_", " ")
        density = result.distribution().joint((0, 1), *axes).T
        shading = Shading("√(density over its peak)", ORANGE, np.sqrt(density / density.max()))
        draw_plane(ax, title, problem, [shading], window)
        sheet.notes.append(f"{title}: {result.probability(hilltop):.3f} is on the hilltop.")
    return sheet


def planar_success() -> FigureSheet:
    sheet = new_sheet(3, 2)
    for row, name in enumerate(("mountain-car", "pendulum")):
        problem = _asking(demo_problem(name), horizon=_PLANAR_STEPS)
        points = _slice(problem, (0, 1))
        maps = _estimates(problem, points) | {_PROVED: reach(problem).stored_bounds(points)[0]}
        _draw_maps(sheet, sheet.panels[3 * row :], name, problem, (0, 1), maps)
    return sheet


def cart_pole_success() -> FigureSheet:
    """Maps of the probability of success, on the slice where the cart and the pole are at rest."""
    sheet, problem, states = new_sheet(2, 2), demo_problem("cart-pole"), (0, 2)
    domain, points = problem.domain, _slice(problem, states)
    noisy = replace(problem, model=replace(problem.model, noise_std=_NOISE * domain.widths))
    wide = Box(domain.low / 2, domain.high / 2)
    maps = _estimates(_asking(noisy, horizon=15, target=wide, rule="stroud"), points)
    _draw_maps(sheet, sheet.panels, "more noise, 15 steps", problem, states, maps)
    maps = {
        _SIMULATED: _simulated(problem, points),
        _PROVED: TubeProver(problem).lower_bounds(points),
    }
    _draw_maps(sheet, sheet.panels[2:], "own noise, 100 steps", problem, states, maps)
    return sheet


def limiting_distribution() -> FigureSheet:
    sheet, problem = new_sheet(2), demo_problem("bistable")
    stability(problem).plot(sheet.panels[0])
    limit, ax = stationary(problem), sheet.panels[1]
    limit.plot(ax)
    simulator = Simulator(problem.loop, problem.domain)
    for seed, (start, colour) in enumerate([(-0.1, BLACK), (0.1, GREY)]):
        ends = np.full((2000, 1), start)
        for part in range(10):  # Whole runs would fill the memory, so they are made in parts.
            ends = simulator.trajectories(ends, 1000, 10 * seed + part)[-1]
        label = f"step 10,000 from {start}"
        ax.hist(ends, 40, density=True, histtype="step", color=colour, label=label)
        sheet.notes.append(f"{label}: mean {np.nanmean(ends):.4f}, std {np.nanstd(ends):.4f}.")
    ax.set_ylim(0, 1.5 * ax.get_ylim()[1])
    ax.legend(fontsize="small")
    sheet.notes.append(f"The limit: mean {limit.mean[0]:.4f}, std {limit.std[0]:.4f}.")
    return sheet


def _propagated(problem: Problem, method: Any) -> Propagation:
    return propagate(
        replace(problem, propagate=replace(forward.question_of(problem), method=method))
    )


def _asking(problem: Problem, **changes: Any) -> Problem:
    return replace(problem, reach=replace(events.question_of(problem), **changes))


def _slice(problem: Problem, states: States) -> Array:
    return grid(problem.domain, states, problem.domain.center, _SIDE)


def _estimates(problem: Problem, points: Array) -> dict[str, Array]:
    by_rule = reach_by_quadrature(problem).probability(points)
    return {_SIMULATED: _simulated(problem, points), "quadrature": by_rule}


def _simulated(problem: Problem, points: Array) -> Array:
    question, simulator = events.question_of(problem), Simulator(problem.loop, problem.domain)
    return simulator.success(points, int(question.horizon), "end", question.target, runs=_RUNS)


def _draw_maps(
    sheet: FigureSheet,
    panels: list[Axes],
    name: str,
    problem: Problem,
    states: States,
    maps: dict[str, Array],
) -> None:
    for ax, (title, values) in zip(panels, maps.items(), strict=False):
        colour = BLUE if title == _PROVED else ORANGE
        shading = Shading("probability of success", colour, values.reshape(_SIDE, _SIDE))
        draw_plane(ax, f"{name}: {title}", problem, [shading], states=states)
        if title != _SIMULATED:
            gap = np.mean(np.abs(values - maps[_SIMULATED]))
            sheet.notes.append(f"{name}: {title} is {gap:.4f} from Monte Carlo on average.")
