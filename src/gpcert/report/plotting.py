"""Charts on Matplotlib's axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from gpcert.report.chart import Chart, Mark, Shading


def draw(chart: Chart, ax: Axes | None = None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    for layer in chart.layers:
        if isinstance(layer, Shading):
            _shade(ax, layer, chart)
        elif any(len(path) for path in layer.paths):
            _mark(ax, layer)
    ax.set(xlim=chart.limits[0], ylim=chart.limits[1])
    ax.locator_params(nbins=6)
    # Dollar signs in a name are not mathematics.
    ax.set_xlabel(chart.labels[0], parse_math=False)
    ax.set_ylabel(chart.labels[1], parse_math=False)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="best", fontsize="small")
    return ax


def _mark(ax: Axes, mark: Mark) -> None:
    style = mark.style
    line: dict[str, Any] = {"linewidth": style.width, "linestyle": "--" if style.dashed else "-"}
    if style.fill:
        path = Path.make_compound_path(*map(Path, mark.paths))
        colours = {"facecolor": to_rgba(style.colour, style.fill), "edgecolor": style.colour}
        ax.add_artist(PathPatch(path, label=mark.label, **colours, **line))
        return
    gap = np.full((1, 2), np.nan)
    points = np.vstack([part for path in mark.paths for part in (path, gap)])
    if style.dots:
        line = {"linestyle": "", "marker": "o", "markersize": style.width, "markeredgewidth": 0}
    ax.plot(*points.T, color=style.colour, label=mark.label, **line)


def _shade(ax: Axes, shading: Shading, chart: Chart) -> None:
    left, right, bottom, top = chart.limits.ravel()
    ax.imshow(shading.pixels(), extent=(left, right, bottom, top), aspect="auto")
    # A colour bar ignores opacity, so its colours are mixed with white here.
    pixels = shading.scale().pixels()[0] / 255
    scale = ListedColormap(1 - (1 - pixels[:, :3]) * pixels[:, 3:])
    ax.figure.colorbar(ScalarMappable(cmap=scale), ax=ax, label=shading.label)
