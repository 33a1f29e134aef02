"""A lattice gives each point a node to expand about, and a grid's boxes cover its exact cells.

See docs/proofs/deviation.md.
"""

import numpy as np

from gpcert._base.values import (
    Array,
    BoolArray,
    IntArray,
    Shape,
    frozen,
    require,
    require_shape,
    set_array,
    set_field,
)
from gpcert.proof.arithmetic.rounding import UNIT

MAX_CELLS = 2**20
# The reciprocal of a longer step could underflow.
LONGEST_STEP = 1e300


@frozen
class Lattice:
    """The nodes origin + k·steps, for all whole k. A step may be zero.

    Nearby boxes share the expansion about one node, which saves work. Every lattice is sound.
    """

    origin: Array
    steps: Array

    def __post_init__(self) -> None:
        set_array(self, "origin", (None,))
        set_array(self, "steps", self.origin.shape)
        require(((self.steps >= 0) & (self.steps < LONGEST_STEP)).all(), "steps are out of range")

    @property
    def rates(self) -> Array:
        """Steps per unit along each axis, or zero where the step is zero."""
        return np.divide(1.0, self.steps, out=np.zeros(len(self.steps)), where=self.steps > 0)

    def nearest(self, points: Array) -> tuple[Array, IntArray]:
        """The distinct nodes that are nearest to the points, and each point's index among them."""
        with np.errstate(all="ignore"):
            places = np.rint((points - self.origin) * self.rates)
            # Neighbouring points mostly share a node, and dropping repeats first shortens the sort.
            fresh = _differs_from_previous(places)
            shifts = np.nan_to_num(places[fresh] * self.steps, posinf=0.0, neginf=0.0)
        order = np.lexsort(shifts.T)
        distinct = _differs_from_previous(shifts[order])
        owners = np.empty(len(order), dtype=np.int64)
        owners[order] = np.cumsum(distinct) - 1
        return self.origin + shifts[order[distinct]], owners[np.cumsum(fresh) - 1]


@frozen
class CellGrid:
    """A block of cells, with `counts` along each axis. Cell k spans the nodes k and k + 1."""

    corners: Lattice
    counts: IntArray

    def __post_init__(self) -> None:
        set_counts(self, "counts", self.corners.origin.shape, 0, MAX_CELLS)
        require(self.counts.prod(dtype=float) <= MAX_CELLS, f"it has over {MAX_CELLS} cells")

    def boxes(self, cells: IntArray) -> tuple[Array, Array]:
        """The low and high corners of these cells, which are numbered in row-major order."""
        origin, steps = self.corners.origin, self.corners.steps
        places = np.stack(np.unravel_index(cells, self.counts), axis=-1)
        slack = 8 * UNIT * (np.abs(origin) + (places + 1) * steps)
        return origin + places * steps - slack, origin + (places + 1) * steps + slack


def set_counts(owner: object, name: str, shape: Shape, least: int, most: int) -> None:
    """Replace a field of a frozen value by its checked array of whole numbers."""
    counts = np.asarray(getattr(owner, name))
    require_shape(name, counts, shape)
    in_range = ((least <= counts) & (counts <= most)).all()
    require(in_range, f"{name} must lie between {least} and {most}")
    set_field(owner, name, np.array(counts, np.int64, order="C"))


def _differs_from_previous(rows: Array) -> BoolArray:
    differs = np.ones(len(rows), bool)
    differs[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    return differs
