"""The charts of an exhibit that a reader can choose among."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, require, require_known
from gpcert.report.chart import Chart, Exhibit, Layer, Slicer, States
from gpcert.report.outlines import centres, limits_of

# These keep a report small and quick, however many states there are.
_MAX_SLICES = 400
_MAX_LEVELS = 6


class View(NamedTuple):
    """One choice of axes. The layers of the chosen slice go under the chart's own."""

    name: str
    chart: Chart
    slices: dict[str, list[Layer]]


def all_views(exhibit: Exhibit, names: Sequence[str]) -> list[View]:
    choices = list(itertools.combinations(exhibit.choices, 2 if exhibit.paired else 1))
    return [
        View(
            " and ".join(names[state] for state in states),
            exhibit.chart(states),
            _slices(exhibit.slicer, states, names, len(choices)) if exhibit.slicer else {},
        )
        for states in choices
    ]


def one_chart(
    exhibit: Exhibit,
    names: Sequence[str],
    shown: Sequence[str] | str | None = None,
    at: Mapping[str, float] | None = None,
) -> Chart:
    """The chart of the states named in `shown`, on the slice where others have the values `at`."""
    count, at = 2 if exhibit.paired else 1, at or {}
    if shown is None:
        shown = [names[state] for state in exhibit.choices[:count]]
    shown = [shown] if isinstance(shown, str) else shown
    for name in [*shown, *at]:
        require_known(name, names, "state")
    require(len(set(shown)) == len(shown) == count, f"states must name {count} of {list(names)}")
    states = tuple(map(names.index, shown))
    chart, slicer = exhibit.chart(states), exhibit.slicer
    if slicer is None:
        return chart
    through = np.array(
        [at.get(name, usual) for name, usual in zip(names, slicer.center, strict=True)]
    )
    return chart._replace(layers=slicer.layers(states, through, slicer.side(1)) + chart.layers)


def _slices(
    slicer: Slicer, states: States, names: Sequence[str], views: int
) -> dict[str, list[Layer]]:
    """The usual slice, and those in which one other state at a time is moved across its range."""
    others = [state for state in range(len(names)) if state not in states]
    levels = min(_MAX_LEVELS, math.floor((_MAX_SLICES / views - 1) / max(len(others), 1)))
    points: list[Array] = [slicer.center]
    for state in others:
        for value in centres(limits_of(slicer.window, (state,))[0], levels // 2 * 2):
            points.append(np.where(np.arange(len(names)) == state, value, slicer.center))
    side = slicer.side(views * len(points))
    slices = {}
    for point in points:
        label = ", ".join(f"{names[state]} = {point[state]:.4g}" for state in others)
        slices[label] = slicer.layers(states, point, side)
    return slices
