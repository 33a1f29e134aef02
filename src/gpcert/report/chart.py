"""What a picture shows, apart from how it is drawn.

The report draws hundreds of these as SVG in the time that Matplotlib takes for a few.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.sets.box import Box

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
BLUE, ORANGE, GREEN, PURPLE = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
SKY, GREY, BLACK = "#56b4e9", "#7a7a7a", "#111111"


class Style(NamedTuple):
    """`width` is of the line or, with `dots`, of each dot. `fill` is the opacity of the inside."""

    colour: str
    width: float
    dashed: bool = False
    fill: float = 0.0
    dots: bool = False


# What is proved is blue and solid. What is estimated or simulated is orange and dashed.
PROVED = Style(BLUE, 1.8, fill=0.25)
PROVED_LINE = Style(BLUE, 2.2)
PROVED_DETAIL = Style(BLUE, 1.0)
NOMINAL, NOMINAL_LABEL = Style(SKY, 1.5), "proved for the best fit alone"
ESTIMATED = Style(ORANGE, 1.8, dashed=True)
ESTIMATED_BAND = Style(ORANGE, 0.8, dashed=True, fill=0.12)
SIMULATED = Style(ORANGE, 0.9, dashed=True)
SIMULATED_DOTS = Style(ORANGE, 2.2, dots=True)
DATA = Style(GREY, 3.0, dots=True)
GUIDE = Style(GREY, 0.8)
TARGET = Style(BLACK, 1.3)
START = Style(GREEN, 1.8)
AVOID = Style(PURPLE, 1.3, fill=0.45)
POINT = Style(BLACK, 7.0, dots=True)


class Mark(NamedTuple):
    """Lines, areas or dots. Each path is an array (n, 2); holes wind against their outlines."""

    label: str
    style: Style
    paths: Sequence[Array]


class Shading(NamedTuple):
    """Values from 0 to 1 that fill the chart, a row for each y from the bottom up."""

    label: str
    colour: str
    values: Array

    def pixels(self) -> np.ndarray:
        """RGBA bytes, top row first. The colour is light enough for lines to show over it."""
        opacity = np.round(180 * np.clip(np.nan_to_num(self.values[::-1]), 0, 1))
        colour = np.broadcast_to(list(bytes.fromhex(self.colour[1:])), (*opacity.shape, 3))
        return np.dstack([colour, opacity]).astype(np.uint8)

    def scale(self) -> "Shading":
        """The colour bar."""
        return self._replace(values=np.linspace(0, 1, 64)[None])


Layer = Mark | Shading


class Chart(NamedTuple):
    labels: tuple[str, str]
    limits: Array  # a [low, high] for x and for y
    layers: list[Layer]


# The states that a chart is about, by position: one, or a pair.
States = tuple[int, ...]


class Slicer(NamedTuple):
    """The layers that depend on the values of the states that are not drawn.

    In `layers(states, through, side)`, those values are the point `through`'s, and `side` points
    are sampled along each axis. The usual slice passes through `center`. `samples` is how many
    points all the slices together can afford.
    """

    layers: Callable[[States, Array, int], list[Layer]]
    center: Array
    window: Box
    samples: int

    def side(self, slices: int) -> int:
        return min(max(math.isqrt(self.samples // slices), 16), 500)


class Exhibit(NamedTuple):
    """A captioned chart that can be drawn for any state or, if `paired`, any pair of them.

    `choices` lists the states that have something to show.
    """

    caption: str
    paired: bool
    choices: Sequence[int]
    chart: Callable[[States], Chart]
    slicer: Slicer | None = None


def padded(values: Array, margin: float = 0.05) -> list[float]:
    """Limits for an axis that shows all the finite values."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    extra = margin * (high - low) if high - low > 1e-9 * abs(high) else 0.1 * (abs(high) or 1)
    return [low - extra, high + extra]


def curve(x: Array, y: Array) -> Array:
    return np.column_stack(np.broadcast_arrays(x, y))


def band(x: Array, lower: Array, upper: Array) -> Array:
    """The outline of the area between two curves."""
    return np.vstack([curve(x, lower), curve(x, upper)[::-1], curve(x, lower)[:1]])
