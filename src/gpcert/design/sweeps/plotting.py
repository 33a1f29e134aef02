"""Plots a sweep. The first key is on the x axes, with a line for each value of the others."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpcert._base.values import Array
from gpcert.design.sweeps.settings import SweepAxis, combinations
from gpcert.report.chart import BLUE, ORANGE

_COLUMNS, _PANEL_INCHES = 3, (4.2, 3.1)
_MAX_LEGEND = 12
_NOTABLE_ESCAPE_RATE = 1e-6
# Positive values that span this ratio get a logarithmic axis.
_WIDE_RATIO = 30
# For each column of the table, the title of its panel and whether its figures are proved.
_PANELS = {
    "stability_volume": ("Region of attraction: proved volume", True),
    "reach_volume": ("Likely success: proved volume", True),
    "reach_estimated_volume": ("Likely success: estimated volume", False),
    "reach_start_lower": ("Given starts: proved probability", True),
    "invariant_volume": ("Invariant set: volume (less is tighter)", True),
}


def draw(rows: list[dict[str, Any]], axes: Sequence[SweepAxis], figure: Figure | None) -> Figure:
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    panels, across = _panels(rows), axes[0]
    columns = min(len(panels), _COLUMNS) if len(panels) != 4 else 2
    shape = math.ceil(len(panels) / columns), columns
    figure.set_size_inches(shape[1] * _PANEL_INCHES[0], shape[0] * _PANEL_INCHES[1] + 0.5)
    figure.set_layout_engine("constrained")
    # Matplotlib would read dollar signs in a user's name as TeX.
    with matplotlib.rc_context({"text.parse_math": False, "axes.titlesize": "medium"}):
        for number, (column, (title, is_proved)) in enumerate(panels.items(), 1):
            values = np.array([row.get(column) for row in rows], float)
            ax = figure.add_subplot(*shape, number, title=title, xlabel=across.name)
            _draw_lines(ax, across, values.reshape(len(across.values), -1).T, is_proved)
        _add_legend(figure, axes[1:], any(row.get(name) is None for row in rows for name in panels))
    return figure


def _panels(rows: list[dict[str, Any]]) -> dict[str, tuple[str, bool]]:
    panels = {column: panel for column, panel in _PANELS.items() if column in rows[0]}
    for column in itertools.dropwhile(lambda column: column != "stationary", rows[0]):
        if column.endswith("_std"):
            state = column.removesuffix("_std")
            panels[column] = (f"{state}: limiting std (estimate)", False)
    # The std counts only runs that stay in the domain, so it would mislead if many runs left it.
    if any((row.get("escape_rate") or 0) > _NOTABLE_ESCAPE_RATE for row in rows):
        panels["escape_rate"] = ("Chance of leaving at a step (estimate)", False)
    return panels or {"": ("No setting gave a result", False)}


def _draw_lines(ax: Axes, across: SweepAxis, lines: Array, is_proved: bool) -> None:
    labels = [across.shown(place) for place in range(len(across.values))]
    is_numeric = not any(isinstance(label, str) for label in labels)
    places = np.array(labels if is_numeric else range(len(labels)), float)
    order, style = np.argsort(places), ("-" if is_proved else "--") if is_numeric else ""
    colours: Any = matplotlib.colormaps["viridis"](np.linspace(0, 0.75, len(lines)))
    if len(lines) == 1:
        colours = [BLUE if is_proved else ORANGE]
    for line, colour in zip(lines, colours, strict=True):
        ax.plot(places[order], line[order], f"o{style}", color=colour, markersize=4)
    on_floor: Any = {"transform": ax.get_xaxis_transform(), "clip_on": False, "in_layout": False}
    for line, colour in zip(lines, colours, strict=True):
        missing = places[np.isnan(line)]
        ax.plot(missing, np.zeros(len(missing)), "x", color=colour, **on_floor)
    if not is_numeric:
        texts = [f"{label!s:.30}" for label in labels]
        ax.set_xticks(places, texts, rotation=30, horizontalalignment="right")
    elif _is_wide(places):
        ax.set_xscale("log")
    if _is_wide(lines[~np.isnan(lines)]):
        ax.set_yscale("log")
    else:
        # The margin keeps a value of zero apart from the crosses that mark missing results.
        ax.set_ylim(np.array([-0.06, 1.06]) * (np.nan_to_num(lines).max() or 1))
    ax.grid(alpha=0.3)


def _is_wide(values: Array) -> bool:
    return len(values) > 0 and 0 < _WIDE_RATIO * values.min() < values.max()


def _add_legend(figure: Figure, others: Sequence[SweepAxis], has_gaps: bool) -> None:
    choices, drawn = combinations(others), figure.axes[0].lines
    handles, labels = [], []
    labelled = range(0, len(choices), math.ceil(len(choices) / _MAX_LEGEND)) if others else ()
    for line in labelled:
        places = zip(others, choices[line], strict=True)
        handles.append(drawn[line])
        labels.append(", ".join(f"{axis.shown(place)!s:.30}" for axis, place in places))
    if has_gaps:
        handles.append(drawn[len(choices)])
        labels.append("no result")
    if handles:
        title = ", ".join(axis.name for axis in others)
        figure.legend(handles, labels, title=title, loc="outside lower center", ncols=4)
