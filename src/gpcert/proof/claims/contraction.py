"""On cells that cover an ellipsoid, the next mean has a level of at most rate·V + offset.

Derivation: docs/proofs/contraction.md.

The ellipsoid is the set V ≤ 1 of a frame, the *region*. Cells are given in the coordinates z of
its hull, x = center + hull·z, in which the region lies in the unit ball.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen, require, set_array
from gpcert.proof.arithmetic.cells import CellTree
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import (
    TINY,
    UP,
    gamma,
    is_positive_definite,
    length_lower,
    length_upper,
    norm_upper,
)
from gpcert.proof.enclosure.closed_loop import Linearisation

MAX_NODES = 2**20
MAX_SHELLS = 1000
# Cells are bounded this many at a time, which limits the memory and changes no bound.
_BATCH = 2**13


class Encloses(Protocol):
    def over(
        self, centers: Array, generators: Array, boxes: int, tolerance: Array | float = 0.0
    ) -> Linearisation: ...


class Cells(NamedTuple):
    """The points of the boxes centers ± halves that have nearest ≤ ‖z‖ ≤ farthest."""

    centers: Array
    halves: Array
    nearest: Array
    farthest: Array
    are_shells: bool = False  # if so, the loop is enclosed over balls, which are smaller than boxes

    @classmethod
    def of_boxes(cls, low: Array, high: Array, inner: float = 0.0) -> "Cells":
        """The parts of these boxes beyond the radius `inner`."""
        centers = 0.5 * low + 0.5 * high
        nearest = np.maximum(length_lower(np.clip(0.0, low, high)), inner)
        farthest = length_upper(np.maximum(-low, high))
        return cls(centers, np.maximum(high - centers, centers - low), nearest, farthest)

    @classmethod
    def of_shells(cls, edges: Array, dimension: int) -> "Cells":
        """The shells between consecutive radii."""
        centers = np.zeros((len(edges) - 1, dimension))
        return cls(centers, centers + edges[1:, None], edges[:-1], edges[1:], are_shells=True)

    def meet(self, inner: float, radius: float) -> BoolArray:
        """Which cells may hold a point with inner < ‖z‖ ≤ radius."""
        return (self.farthest > inner) & (self.nearest <= radius)

    def where(self, chosen: BoolArray | slice) -> "Cells":
        return Cells(
            self.centers[chosen],
            self.halves[chosen],
            self.nearest[chosen],
            self.farthest[chosen],
            self.are_shells,
        )


@frozen
class Cover:
    """Cells that cover the unit ball: shells with these outer radii, and beyond them a tree's.

    A cell's enclosure has a lattice tolerance of `tolerance` times its farthest radius.
    """

    shells: Array
    tree: CellTree
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        set_array(self, "shells", (None,))
        rising = (np.diff(self.shells, prepend=0.0) > 0).all() and (self.shells <= 1).all()
        require(rising, "the radii of shells must rise from above 0 to at most 1")
        require(len(self.shells) <= MAX_SHELLS, f"there are more than {MAX_SHELLS} shells")
        low, high = self.tree.domain.low, self.tree.domain.high
        require(((low == -1) & (high == 1)).all(), "the cells must divide the cube from −1 to 1")
        require(len(self.tree.children) <= MAX_NODES, f"there are more than {MAX_NODES} cells")
        require(0 <= self.tolerance < np.inf, "tolerance must be finite and not negative")

    @property
    def dimension(self) -> int:
        return self.tree.domain.dimension

    def batches(self, inner: float = 0.0, radius: float = 1.0) -> Iterator[Cells]:
        """Cells that hold every point with inner ≤ ‖z‖ ≤ radius, for inner below the radius."""
        edges = np.append(inner, self.shells[self.shells > inner])
        if len(edges) > 1:
            shells = Cells.of_shells(edges, self.dimension)
            yield shells.where(shells.meet(inner, radius))
        if edges[-1] < radius:
            leaves, (_, low, high, _) = self.tree.leaves, self.tree.layout
            boxes = Cells.of_boxes(low[leaves], high[leaves], edges[-1])
            boxes = boxes.where(boxes.meet(edges[-1], radius))
            for start in range(0, len(boxes.centers), _BATCH):
                yield boxes.where(slice(start, start + _BATCH))


class CellImages(NamedTuple):
    """One step from each cell, in the coordinates of a frame, where |ε| ≤ 1 runs over the cell.

    The state before + before_sides·ε goes to a mean within `slack` of after + after_sides·ε. That
    mean's level is also at most gain·V + intercept + slack, and lowest ≤ V ≤ highest. If `slack`
    counts only what the errors add to the level, `distance` still bounds their whole length.
    """

    before: Array
    before_sides: Array
    after: Array
    after_sides: Array
    slack: Array
    distance: Array
    gain: Array
    intercept: Array
    lowest: Array
    highest: Array

    @np.errstate(all="ignore")
    def excess_upper(self, rate: float, wanted: float = np.inf) -> Array:
        """For each cell, an upper bound on V(next mean) − rate·V(x), for a rate from 0 to 1.

        Where the bound is above `wanted`, a costlier one is tried too.
        """
        outward = self.before / length_upper(self.before)[:, None]
        level, slopes = np.sum(outward * self.before, axis=1), _along(outward, self.before_sides)
        lowest = np.maximum(level - np.abs(slopes).sum(axis=1), self.lowest)
        worst = np.where(self.gain > rate, self.highest, lowest)
        by_gain = (self.gain - rate) * worst + self.intercept
        excess = np.fmin(by_gain, self._by_tangents(rate, level, slopes))
        excess = np.fmin(excess, self._by_squares(rate, lowest, _peak_by_coordinates)) + self.slack
        if (again := (excess > wanted) & (self.slack < np.inf)).any():
            hard = CellImages._make(part[again] for part in self)
            by_ball = hard._by_squares(rate, lowest[again], _peak_on_a_ball) + hard.slack
            excess[again] = np.fmin(excess[again], by_ball)
        return np.where(np.isnan(excess), np.inf, excess)

    def _by_tangents(self, rate: float, level: Array, slopes: Array) -> Array:
        """V lies above its tangent plane, and the next level below a paraboloid."""
        top = np.hypot(length_upper(self.after), _box_length(self.after_sides)) * UP
        rise = _along(self.after / top[:, None], self.after_sides)
        return top - rate * level + np.abs(rise - rate * slopes).sum(axis=1)

    def _by_squares(
        self, rate: float, lowest: Array, peak: Callable[[Array, Array], Array]
    ) -> Array:
        """In the difference of the two squared levels, a slow loop's curvatures cancel."""
        before, sides, size = rate * self.before, rate * self.before_sides, self.before.shape[1]
        slopes = _along(self.after, self.after_sides) - _along(before, sides)
        gap = np.sum(self.after**2 - before**2, axis=1)
        gap += peak(slopes, _gram(self.after_sides) - _gram(sides))
        farthest, top = _farthest(before, sides), _farthest(self.after, self.after_sides)
        gap += gamma(size * (16 * size + 64)) * (farthest**2 + top**2)
        nearest = rate * lowest
        return np.where(gap < 0, gap / (2 * farthest), np.sqrt(nearest**2 + gap) - nearest)


def _peak_by_coordinates(slopes: Array, form: Array) -> Array:
    """Bounds 2·slopes·ε + εᵀ·form·ε over |ε| ≤ 1, by a diagonal matrix that dominates the form."""
    curvatures = np.where(np.eye(form.shape[1], dtype=bool), form, np.abs(form)).sum(axis=2)
    slopes = np.abs(slopes)
    return np.where(-curvatures > slopes, slopes**2 / -curvatures, 2 * slopes + curvatures).sum(1)


def _peak_on_a_ball(slopes: Array, form: Array) -> Array:
    """Bounds the same by the S-procedure, which gains when the form couples the coordinates.

    Adding μ·(n − ‖ε‖²) ≥ 0 makes the function concave, so it lies below any of its tangent planes.
    """
    size, form = form.shape[1], 0.5 * (form + np.swapaxes(form, 1, 2))
    values, vectors = np.linalg.eigh(np.where(np.isfinite(form), form, 0.0))
    along, radius = _along(slopes, vectors), np.sqrt(size)
    # Newton's method finds the best μ, as in a trust-region step. Any μ and point are as sound.
    mu = (values + np.abs(along) / radius + (UP - 1) * np.abs(values).max(1)[:, None]).max(axis=1)
    mu = np.maximum(mu, TINY)[:, None]
    for _ in range(3):
        squares = np.square(along / (mu - values))
        total, rate = squares.sum(1, keepdims=True), (squares / (mu - values)).sum(1, keepdims=True)
        mu = mu + np.fmax((np.sqrt(total) / radius - 1) * total / rate, 0.0)
    point, hessian = _apply(vectors, along / (mu - values)), mu[:, :, None] * np.eye(size) - form
    pull, sizes = _apply(hessian, point), 1 + np.abs(point)
    peak = np.sum(mu + point * pull + 2 * np.abs(slopes - pull), axis=1)
    magnitude = np.sum(mu + sizes * _apply(np.abs(hessian), sizes) + 2 * np.abs(slopes), axis=1)
    return np.where(is_positive_definite(hessian), peak + gamma(4 * size + 8) * magnitude, np.inf)


def padded_sides(region: Frame, halves: Array) -> Array:
    """Each cell's half sides as columns of states, padded for their rounding and its centre's."""
    sizes = np.abs(region.center) + 2 * np.abs(region.hull).sum(axis=1)
    padding = 2 * region.box_level_upper(gamma(region.dimension + 4) * sizes + TINY)
    return region.hull * ((halves + padding) * UP)[:, None, :]


def enclose_cells(
    step: Encloses, region: Frame, cells: Cells, tolerance: Array | float = 0.0
) -> tuple[Array, Array, Linearisation]:
    """Sets of states, points + sides·ε, that hold the region's cells; and the loop over them."""
    points, sides = (
        region.center + cells.centers @ region.hull.T,
        padded_sides(region, cells.halves),
    )
    boxes = 0 if cells.are_shells else region.dimension
    return points, sides, step.over(points, np.swapaxes(sides, 1, 2), boxes, tolerance)


@np.errstate(all="ignore")
def cell_images(
    step: Encloses,
    region: Frame,
    cells: Cells,
    frame: Frame,
    *,
    stretch: Array | None = None,
    tolerance: float = 0.0,
    outward: bool = False,
) -> CellImages:
    """One step from the region's cells, with levels measured in `frame`, which may be the region.

    The next means are multiplied by `stretch`, once they are in the frame's coordinates. With
    `outward`, which costs more, an error counts mainly by its part along the next mean.
    """
    points, sides, found = enclose_cells(step, region, cells, tolerance * cells.farthest)
    size, stretched, magnitudes = frame.dimension, frame, 2 * np.abs(frame.metric)
    if stretch is not None:
        stretched = Frame(frame.center, stretch @ frame.metric)
        magnitudes = (np.eye(size) + np.abs(stretch)) @ np.abs(frame.metric)
    before, before_sides = (points - frame.center) @ frame.metric.T, frame.metric @ sides
    after = (found.value - frame.center) @ stretched.metric.T
    slope = stretched.metric @ found.slope
    after_sides, gain, intercept = (
        slope @ sides,
        np.zeros(len(points)),
        np.full(len(points), np.inf),
    )
    # A core's boxes lie beyond its shells, where the costly bound by gain has already failed.
    if cells.are_shells or frame is not region:
        jacobian = slope @ frame.basis
        gain, intercept = norm_upper(jacobian), length_upper(after - _apply(jacobian, before))
        intercept += _box_length(after_sides - jacobian @ before_sides)

    # One allowance covers the rounding of the lines above, and of the bounds in `excess_upper`.
    spans = np.abs(sides).sum(axis=2)
    sizes = np.abs(found.value - frame.center) + _apply(np.abs(found.slope), spans)
    sizes += np.abs(found.spread).sum(axis=2) + found.error
    sizes += (1 + size * gain[:, None]) * (np.abs(points - frame.center) + spans)
    slack = gamma(size * (16 * size + 64)) * length_upper(sizes @ magnitudes.T)
    slack += length_upper(np.swapaxes(stretched.metric @ found.spread, 1, 2)).sum(axis=1)
    by_error = stretched.box_level_upper(found.error)
    distance = (slack + by_error) * UP
    if outward:
        errors = stretched.metric * found.error[:, None, :]
        by_error = np.fmin(by_error, outward_growth(after, after_sides, errors, by_error))
    slack = (slack + by_error) * UP

    if frame is region:
        lowest, highest = cells.nearest, cells.farthest * frame.own_reach * UP
    else:
        lowest = np.zeros(len(points))
        highest = np.minimum(_farthest(before, before_sides), frame.reach_upper(region))
    return CellImages(
        before, before_sides, after, after_sides, slack, distance, gain, intercept, lowest, highest
    )


def outward_growth(centers: Array, sides: Array, errors: Array, lengths: Array) -> Array:
    """Bounds ‖m + d‖ − ‖m‖, for m = center + sides·ε and d = errors·η, given ‖d‖ ≤ length."""
    norms = length_upper(centers)
    rounding = 1e-9 * (norms + np.abs(sides).sum(axis=(1, 2)))
    sideways = np.abs(_along(centers / norms[:, None], sides)).sum(axis=1)
    least = np.maximum(length_lower(centers) - sideways - rounding, 0.0)
    products = np.abs(_along(centers, errors)).sum(axis=1)
    products += np.abs(np.swapaxes(sides, 1, 2) @ errors).sum(axis=(1, 2))
    growth = (2 * (products + rounding * np.abs(errors).sum(axis=(1, 2))) + lengths**2) * UP
    return growth / (least + np.sqrt(least**2 + growth)) * UP + TINY


def _apply(matrices: Array, vectors: Array) -> Array:
    return np.einsum("nij,nj->ni", matrices, vectors)


def _along(directions: Array, sides: Array) -> Array:
    return np.einsum("ni,nij->nj", directions, sides)


def _gram(sides: Array) -> Array:
    return np.swapaxes(sides, 1, 2).copy() @ sides  # A contiguous copy multiplies much faster.


def _box_length(sides: Array) -> Array:
    """An upper bound on ‖sides·ε‖ over |ε| ≤ 1, for each matrix in a stack."""
    return np.sqrt(np.abs(_gram(sides)).sum(axis=(1, 2))) * UP + TINY


def _farthest(centers: Array, sides: Array) -> Array:
    """An upper bound on ‖center + sides·ε‖ over |ε| ≤ 1."""
    return _box_length(np.concatenate([centers[:, :, None], sides], axis=2))
