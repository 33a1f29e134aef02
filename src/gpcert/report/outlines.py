"""Outlines of sets in the plane of two states."""

from collections.abc import Callable

import contourpy
import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.report.chart import States

_SLICE_POINTS = 200
_ANGLES = np.linspace(0, 2 * np.pi, 97)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def limits_of(box: Box, states: States) -> Array:
    return np.column_stack([box.low, box.high])[list(states)]


def centres(limits: Array, count: int) -> Array:
    """The centres of `count` equal parts of a range."""
    return limits[0] + (limits[1] - limits[0]) * (np.arange(count) + 0.5) / count


def grid(window: Box, states: States, through: Array, side: int) -> Array:
    """Points on a slice of the window. The first of the states varies fastest."""
    axes = np.meshgrid(*(centres(limits, side) for limits in limits_of(window, states)))
    points = np.tile(through, (axes[0].size, 1))
    points[:, states] = np.stack(axes, axis=-1).reshape(len(points), -1)
    return points


def outline(inside: BoolArray, limits: Array) -> list[Array]:
    """Closed paths around the true cells of a square `grid` over these limits."""
    side = len(inside)
    contours = contourpy.contour_generator(z=np.pad(inside, 1).astype(float)).lines(0.5)
    paths = (_corners(np.asarray(path)) for path in contours)
    return [limits[:, 0] + (path - 0.5) / side * np.ptp(limits, axis=1) for path in paths]


def _corners(path: Array) -> Array:
    bends = np.any(np.diff(path, 2, axis=0) != 0, axis=1)
    return path[np.concatenate([[True], bends, [True]])]


def shadow(region: Box | Ellipsoid, states: States, window: Box) -> Array:
    """The outline of a set's projection. Sides at infinity are drawn just beyond the window."""
    if isinstance(region, Box):
        low, high = window.low - window.widths, window.high + window.widths
        near = Box(np.clip(region.low, low, high), np.clip(region.high, low, high))
        x, y = limits_of(near, states)
        return np.column_stack([x[[0, 1, 1, 0, 0]], y[[0, 0, 1, 1, 0]]])
    free = np.where(region.bounded_axes, 0, (20 * window.widths) ** -2.0)
    spread = np.linalg.inv(region.shape + np.diag(free))[np.ix_(states, states)]
    return region.center[list(states)] + _CIRCLE[:, : len(states)] @ np.linalg.cholesky(spread).T


def slice_outline(
    contains: Callable[[Array], BoolArray], window: Box, states: States, center: Array
) -> list[Array]:
    """Of the slice of a set through `center`."""
    inside = contains(grid(window, states, center, _SLICE_POINTS))
    return outline(inside.reshape(_SLICE_POINTS, -1), limits_of(window, states))
