"""The geometry of a chart as SVG. The template `chart.html` holds the markup."""

import base64
import io
import math

import numpy as np
from PIL import Image

from gpcert._base.values import Array
from gpcert.report.chart import Mark, Shading

# The plotting area. Paths are written in whole tenths of these units.
SIZE = np.array([440, 310])
_FAR = 50


def path_data(mark: Mark, limits: Array) -> str:
    """The `d` attribute. A dot is a line of no length, with round ends."""
    parts = []
    for path in mark.paths:
        fractions = (path[np.isfinite(path).all(axis=1)] - limits[:, 0]) / np.ptp(limits, axis=1)
        flipped = np.clip(fractions, -_FAR, _FAR) * [1, -1] + [0, 1]
        points = np.round(10 * SIZE * flipped).astype(int)
        if mark.style.dots:
            parts += [f"M{x} {y}h0" for x, y in points.tolist()]
        elif len(points):
            steps = " ".join(map(str, np.diff(points, axis=0).ravel().tolist()))
            parts.append(f"M{points[0, 0]} {points[0, 1]}l{steps or '0 0'}")
    return "".join(parts)


def image_address(shading: Shading) -> str:
    file = io.BytesIO()
    Image.fromarray(shading.pixels()).save(file, "png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def ticks(limits: Array) -> list[tuple[float, str]]:
    """Round values within the limits: how far along the axis each lies, and its text."""
    low, high = map(float, limits)
    power = 10.0 ** math.floor(math.log10((high - low) / 7))
    step = next(
        power * factor for factor in (1, 2, 5, 10, 20) if (high - low) / power <= 7 * factor
    )
    values = step * np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return [(round((x - low) / (high - low), 4), f"{x:.12g}".replace("-", "−")) for x in values]
