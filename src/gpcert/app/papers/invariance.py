"""Griffioen et al., Figures 1 to 4, on the water tanks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpcert._base.errors import ProofError
from gpcert.analyses.invariant import invariant
from gpcert.app.papers.sheet import FigureSheet, box, demo_problem, draw_plane, new_sheet
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.problem import Problem
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.report.chart import BLACK, BLUE, GREEN, PURPLE, SIMULATED, SIMULATED_DOTS, Mark, Style
from gpcert.report.outlines import shadow

_TANKS = (1, 2)
_COLOURS = (BLUE, GREEN, PURPLE, BLACK)
_LEVELS = (0.5, 0.7, 0.9)
_METHODS = {"theorem1": "Theorem 1, repaired", "nested": "nested sets"}


def run_among_sets() -> FigureSheet:
    """The proved sets, with the paper's experiment: 1,000 runs of 1,000 steps from (−2, −2, −2)."""
    sheet, problem = new_sheet(2), demo_problem("water-tanks")
    runs = Simulator(problem.loop, problem.domain).trajectories(np.full((1000, 3), -2.0), 1000)
    paths = [
        Mark("one run", SIMULATED, [runs[:, 0, _TANKS]]),
        Mark("one run's states", SIMULATED_DOTS, [runs[:, 0, _TANKS]]),
    ]
    for ax, (method, title), path in zip(sheet.panels, _METHODS.items(), paths, strict=True):
        sets = {f"p = {level}": _proved(problem, level, method) for level in _LEVELS}
        window = box(*[(-2.1, 2.1)] * 3) if method == "theorem1" else _around(sets)
        draw_plane(ax, title, problem, [path, *_outlines(sets)], window, _TANKS)
        for label, ellipsoid in sets.items():
            sheet.notes.append(
                f"{title}, {label}: volume {ellipsoid.volume:.3g}, holding "
                f"{ellipsoid.contains(runs[1:]).mean():.4%} of the states after the start."
            )
    return sheet


def sets_by_signal() -> FigureSheet:
    return _sets_by("signal variance", (1, 4, 16), lambda factor: (np.sqrt(factor), 1))


def sets_by_lengthscale() -> FigureSheet:
    return _sets_by("length scales", (1, 0.5, 0.25), lambda factor: (1, factor))


def volume_by_probability() -> FigureSheet:
    sheet, problem = new_sheet(1), demo_problem("water-tanks")
    ax, levels = sheet.panels[0], (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
    for method, colour, marker in zip(
        ("theorem2", "theorem1", "global", "nested"), _COLOURS[::-1], "s^Do", strict=True
    ):
        volumes = [_proved(problem, level, method).volume for level in levels]
        ax.semilogy(levels, volumes, color=colour, marker=marker, label=method)
        sheet.notes.append(f"{method}: volume {volumes[levels.index(0.9)]:.3g} at p = 0.9.")
    ax.set(xlabel="probability p", ylabel="volume of the proved set")
    ax.legend(fontsize="small", loc="center left", bbox_to_anchor=(0, 0.35))
    return sheet


def _sets_by(
    name: str, factors: tuple[float, ...], scaling: Callable[[float], tuple[float, float]]
) -> FigureSheet:
    sheet, problem = new_sheet(2), demo_problem("water-tanks")
    problems = {f"{name} × {factor}": _rescaled(problem, *scaling(factor)) for factor in factors}
    for ax, (method, title) in zip(sheet.panels, _METHODS.items(), strict=True):
        sets = {label: _proved(each, 0.5, method) for label, each in problems.items()}
        draw_plane(ax, f"{title}, p = 0.5", problem, _outlines(sets), _around(sets), _TANKS)
        volumes = ", ".join(f"{ellipsoid.volume:.3g}" for ellipsoid in sets.values())
        sheet.notes.append(f"{title}: volumes {volumes}.")
    return sheet


def _rescaled(problem: Problem, signal: float, length: float) -> Problem:
    """The problem with each GP's signal std and length scales multiplied by these factors."""
    model, record, posteriors = problem.model, problem.model.record, []
    assert record is not None
    targets = record.successors - model.prior_mean(record.rows)
    for state, gp in model.learned:
        term = gp.kernel.terms[0]
        lengthscales = length * term.factors[0].lengthscales
        kernel = simple_kernel("squared_exponential", lengthscales, signal * term.signal_std)
        noise = model.noise_std[state] ** 2
        posteriors.append(condition(kernel, record.rows, targets[:, state], noise))
    return replace(problem, model=replace(model, posteriors=tuple(posteriors)))


def _proved(problem: Problem, probability: float, method: Any) -> Ellipsoid:
    result = invariant(replace(problem, invariant=InvariantQuestion(probability, method=method)))
    if result.ellipsoid is None:
        raise ProofError(result.reason)
    return result.ellipsoid


def _outlines(sets: dict[str, Ellipsoid]) -> list[Mark]:
    window = _around(sets)
    return [
        Mark(label, Style(colour, 0.9 + 0.7 * order), [shadow(ellipsoid, _TANKS, window)])
        for order, (colour, (label, ellipsoid)) in enumerate(
            zip(_COLOURS, sets.items(), strict=False)
        )
    ]


def _around(sets: dict[str, Ellipsoid]) -> Box:
    largest = max(sets.values(), key=lambda ellipsoid: ellipsoid.volume)
    reach = 1.7 * np.sqrt(np.diag(np.linalg.inv(largest.shape)))
    return Box(largest.center - reach, largest.center + reach)
