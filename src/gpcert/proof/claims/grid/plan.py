"""Everything about one backward step that does not depend on the function being stepped."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.threads import for_chunks, one_blas_thread
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.claims.grid.blur import Bands, bands, blur_for, cutoff, joined, spacing
from gpcert.proof.claims.grid.mesh import NODES, Mesh
from gpcert.proof.claims.grid.motion import Dynamics, Motion, bias_coefficients, loss_coefficients

_TILES_PER_BATCH = 128
# Past these, a tile gets only a constant bound.
_MAX_LATTICE = 192
_MAX_GAIN = 1000.0

# A window is a range of tiles along each axis, and whether it also reaches outside the domain.
WINDOW = np.dtype([("start", "i8", 2), ("stop", "i8", 2), ("outside", "?")], align=True)
TILE = np.dtype(
    [
        ("reached", WINDOW),  # holds the next state, but for the tails
        ("read", WINDOW),  # holds that, and every node that the blur reads
        ("usable", "?"),  # the fields below mean nothing without it
        ("row", "i8", 2),  # of the bands: the first point of the tile's lattice
        ("points", "i8", 2),  # of that lattice
        ("taps", "i8", 2),  # how many of them each node sums
        ("margin", "f8"),  # all numerical error, for a function within [−1, 1]
    ],
    align=True,
)
# A node's weights along an axis begin at a lattice point, with a weight and its ratio to the next.
# Each ratio is the one before times the decay.
FIRST, WEIGHT, RATIO, DECAY = range(4)


class Plan(NamedTuple):
    tiles: np.ndarray  # of TILE, row by row
    losses: Array  # (tiles, 13)
    sums: Array  # (tiles, nodes in a tile, axis, 4)
    bands: Bands  # of both axes


def make_plan(
    dynamics: Dynamics, plane: Mesh, precision: float, report: Callable[[float], None]
) -> tuple[Plan, Plan]:
    """A plan for bounds, and one for an estimate."""
    count = math.prod(plane.tiles)
    tiles, blurs = np.zeros(count, TILE), np.zeros((2, count))
    (losses, biases), sums = np.zeros((2, count, 13)), np.zeros((count, NODES * NODES, 2, 4))
    cells = np.array([plane.cell_widths(axis).max() for axis in range(2)])
    # Equal batches, so that a GPU takes all of them or none, and an even number for the cores.
    batches = min(2 * math.ceil(count / _TILES_PER_BATCH / 2), count)
    ends = np.linspace(0, count, 1 + batches).astype(int)

    @np.errstate(all="ignore")
    def plan_batch(thread: int, batch: int, _: int) -> None:
        start, stop = ends[batch : batch + 2]
        if thread == 0:
            report(start / count)
        part, motion = slice(start, stop), dynamics.motion(plane, range(start, stop))
        least_std = np.sqrt(motion.least.min(axis=(2, 3)))
        for axis in range(2):
            blurs[axis, part] = blur_for(least_std[axis], cells[axis])
        losses[part] = loss_coefficients(motion, blurs[:, part])
        biases[part] = bias_coefficients(motion, blurs[:, part], cells)
        _lay_out(plane, precision, motion, blurs[:, part], tiles[part], sums[part])

    with one_blas_thread(), np.errstate(all="ignore"):
        for_chunks(plan_batch, len(ends) - 1, 1)
        gain = np.abs(losses).sum(axis=1)
        tiles["usable"] &= gain <= _MAX_GAIN
        tiles["margin"] = precision * (20 + 180 * gain)
    plan = Plan(tiles, losses, sums, _shared_bands(plane, precision, tiles, blurs))
    return plan, plan._replace(losses=biases)


def _lay_out(
    plane: Mesh, precision: float, motion: Motion, blur: Array, tiles: np.ndarray, sums: Array
) -> None:
    """Fill in the windows, lattices and sums. `row` is left as a number along the lattice."""
    reach, step = cutoff(precision), spacing(precision)
    origin = np.array([[side[0]] for side in plane.edges])
    mean, variance = (part.reshape(2, len(tiles), -1) for part in (motion.mean, motion.variance))
    slack = (motion.error.max(axis=(2, 3)) + reach * np.sqrt(variance.max(axis=2))) * UP
    low = np.nextafter(mean.min(axis=2) - slack, -np.inf)
    high = np.nextafter(mean.max(axis=2) + slack, np.inf)
    tiles["reached"] = _windows(plane, low, high)

    # In steps of the lattice.
    center = (mean - origin[..., None]) / (blur * step)[..., None]
    rest = (variance / np.square(blur)[..., None] - 1) / step**2
    first = np.ceil(center - reach * np.sqrt(rest))
    taps = np.floor(2 * reach * np.sqrt(rest.max(axis=2))) + 1
    begin, end = first.min(axis=2), first.max(axis=2) + taps
    near = (tiles["reached"]["start"] < tiles["reached"]["stop"]).all(axis=1)
    tiles["usable"] = usable = near & (end - begin <= _MAX_LATTICE).all(axis=0)
    for name, values in (("row", begin), ("points", end - begin), ("taps", taps)):
        tiles[name] = np.where(usable, values, 0).T
    ends = origin + blur * (step * np.array([begin - 1, end]) + [[[-reach]], [[reach]]])
    tiles["read"] = _windows(plane, np.minimum(low, ends[0]), np.maximum(high, ends[1]))

    offset, by_axis = first - center, np.moveaxis(sums, (3, 2), (0, 1))
    by_axis[FIRST] = first - begin[..., None]
    by_axis[WEIGHT] = np.exp(-0.5 * offset**2 / rest) / np.sqrt(2 * math.pi * rest)
    by_axis[RATIO] = np.exp(-(offset + 0.5) / rest)
    by_axis[DECAY] = np.exp(-1 / rest)


def _windows(plane: Mesh, low: Array, high: Array) -> np.ndarray:
    """The tiles that boxes (axis, n) meet. A box with a NaN meets everything."""
    known = (low <= high).all(axis=0)
    low, high = np.where(known, low, -np.inf), np.where(known, high, np.inf)
    windows = np.zeros(low.shape[1], WINDOW)
    for axis, side in enumerate(plane.edges):
        windows["start"][:, axis] = np.searchsorted(side[1:], low[axis])
        windows["stop"][:, axis] = np.searchsorted(side[:-1], high[axis], side="right")
        windows["outside"] |= (low[axis] < side[0]) | (high[axis] > side[-1])
    return windows


def _shared_bands(plane: Mesh, precision: float, tiles: np.ndarray, blurs: Array) -> Bands:
    """One table for each blur in use along each axis. Each tile's `row` is made to point in it."""
    none = np.zeros(0, np.int64)
    parts = [Bands(none, none, none, np.zeros((3, 0)))]
    for axis in range(2):
        row, points = tiles["row"][:, axis], tiles["points"][:, axis]
        for blur in np.unique(blurs[axis, tiles["usable"]]):
            users = tiles["usable"] & (blurs[axis] == blur)
            wanted = _covered(row[users], points[users])
            row[users] = np.searchsorted(wanted, row[users]) + sum(len(p.at) for p in parts)
            lattice = wanted.astype(float) * spacing(precision)
            parts.append(bands(plane.nodes[axis], blur, lattice, cutoff(precision)))
    return joined(parts)


def _covered(starts: IntArray, lengths: IntArray) -> IntArray:
    """The whole numbers in any of some ranges, in order."""
    steps = np.arange(lengths.max())
    return np.unique((starts[:, None] + steps)[steps < lengths[:, None]])
