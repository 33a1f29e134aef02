"""What the pictures of regions share: the window, the data, sample runs and slices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.estimate.simulation.simulator import Reading, Simulator
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.report.chart import (
    DATA,
    NOMINAL,
    NOMINAL_LABEL,
    SIMULATED,
    SIMULATED_DOTS,
    Mark,
    States,
    Style,
)
from gpcert.report.outlines import outline
from gpcert.report.quality import drawn_rows

Contains = Callable[[Array], BoolArray]
Probability = Callable[[Array], Array]


_RUNS, _CANDIDATES = 10, 2000


def with_slice_note(caption: str, states: int) -> str:
    note = " The region is a slice; all else is projected onto these axes."
    return caption + note if states > 2 else caption


def window_around(result: Any, center: Array) -> Box:
    """The domain or, for a region too small to see in it, the part of it around the region."""
    domain, nominal = result.problem.domain, getattr(result, "nominal", None)
    result = result if result.volume or nominal is None else nominal
    share = 3 * (result.volume / domain.volume) ** (1 / domain.dimension)
    if not (0 < share < 0.1 and result.contains(center[None])[0]):
        return domain
    reach = share * domain.widths
    return Box(np.maximum(center - reach, domain.low), np.minimum(center + reach, domain.high))


def nominal_marks(result: Any, points: Array, limits: Array) -> list[Mark]:
    """The edge of the best-fit model's region, from a `grid` of one state or of two."""
    if getattr(result, "nominal", None) is None:
        return []
    label, inside = NOMINAL_LABEL, result.nominal.contains(points)
    if points.shape[1] == 1:
        return [intervals(label, NOMINAL, inside, limits)]
    side = math.isqrt(len(points))
    return [Mark(label, NOMINAL, outline(inside.reshape(side, side), limits))]


def data_marks(problem: Problem, states: States) -> list[Mark]:
    """Nothing, unless the states were logged."""
    model = problem.model
    rows = model.logged_rows
    if not len(rows) or max(states) >= len(model.states):
        return []
    return [Mark("data", DATA, [rows[drawn_rows(len(rows))][:, states]])]


def sample_runs(
    problem: Problem, window: Box, contains: Contains, steps: int, reading: Reading
) -> Array:
    """(runs, steps + 1, states), from starts in the region if any are found."""
    candidates = window.sample(_CANDIDATES, np.random.default_rng(0))
    inside = candidates[contains(candidates)]
    starts = (inside if len(inside) else candidates)[:_RUNS]
    simulator = Simulator(problem.loop, problem.domain, reading)
    return simulator.trajectories(starts, steps).swapaxes(0, 1)


def run_marks(runs: Array, states: States, label: str) -> list[Mark]:
    starts = Mark("", SIMULATED_DOTS._replace(width=5), [runs[:, 0, states]])
    return [Mark(label, SIMULATED, list(runs[:, :, states])), starts]


def intervals(label: str, style: Style, inside: BoolArray, limits: Array) -> Mark:
    """A region of one state, as bands of the chart's full height. `inside` is on a `grid`."""
    changes = np.flatnonzero(np.diff(np.pad(inside, 1))).reshape(-1, 2)
    ends = limits[0, 0] + changes / len(inside) * np.ptp(limits[0])
    heights = limits[1, [0, 0, 1, 1, 0]]
    return Mark(label, style, [np.column_stack([x[[0, 1, 1, 0, 0]], heights]) for x in ends])
