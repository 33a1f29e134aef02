"""The panels, problems and drawing that all the figures share."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpcert.app.demos.plants import PLANTS
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.report.chart import Chart, Layer, States
from gpcert.report.outlines import limits_of
from gpcert.report.plotting import draw


class FigureSheet(NamedTuple):
    """A figure's panels, and the numbers that go with it."""

    figure: Figure
    panels: list[Axes]
    notes: list[str]


def new_sheet(columns: int, rows: int = 1) -> FigureSheet:
    figure = Figure((4.4 * columns, 3.6 * rows), layout="constrained")
    return FigureSheet(figure, list(figure.subplots(rows, columns, squeeze=False).flat), [])


@functools.cache
def demo_problem(name: str) -> Problem:
    return PLANTS[name].problem().best_fit


def box(*ranges: tuple[float, float]) -> Box:
    return Box(*np.transpose(ranges))


def draw_plane(
    ax: Axes,
    title: str,
    problem: Problem,
    layers: Sequence[Layer],
    window: Box | None = None,
    states: States = (0, 1),
) -> None:
    labels = problem.states[states[0]], problem.states[states[1]]
    draw(Chart(labels, limits_of(window or problem.domain, states), list(layers)), ax)
    ax.set_title(title, fontsize="medium")
