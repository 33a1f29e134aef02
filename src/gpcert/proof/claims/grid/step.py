"""Works out, once, all of a backward step that does not depend on the function being stepped.

See docs/proofs/grid.md.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, IntArray, frozen, require, set_array
from gpcert._jit.threads import for_chunks, one_blas_thread
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.claims.grid.blur import (
    MAX_PRECISION,
    MIN_PRECISION,
    BlurWeights,
    blur_for,
    blur_weights,
    cutoff,
    joined,
    spacing,
)
from gpcert.proof.claims.grid.mesh import NODES, Mesh
from gpcert.proof.claims.grid.moments import GridLoop, TileMoments, loss_coefficients

_MAX_TILES_PER_BATCH = 512
# A tile gets only a constant bound if its lattice has more points than this along an axis, or if
# its loss coefficients add up to more than this.
_MAX_LATTICE = 192
_MAX_GAIN = 1000.0

# A window is a range of tiles along each axis, and whether it also reaches outside the domain.
WINDOW = np.dtype([("start", "i8", 2), ("stop", "i8", 2), ("outside", "?")], align=True)
TILE = np.dtype(
    [
        ("reached", WINDOW),  # holds the next state, but for the tails
        ("read", WINDOW),  # holds that, and every node that the blur reads
        ("unbounded", "?"),  # the band does not hold on all of the tile, so anything may follow
        ("usable", "?"),  # the fields below mean nothing without it
        ("row", "i8", 2),  # in the blur's weights: the first point of the tile's lattice
        ("points", "i8", 2),  # of that lattice
        ("taps", "i8", 2),  # how many of them each node sums
        ("margin", "f8"),  # all numerical error, for a function within [−1, 1]
    ],
    align=True,
)
# A node's Gaussian weights along an axis are stored as their first lattice point, the weight there,
# and its ratio to the next. Each later ratio is the one before times the decay.
FIRST, WEIGHT, RATIO, DECAY = range(4)


@frozen
class GridSettings:
    """The tolerances of a grid's proof. They affect only how tight it is, and how long it takes.

    `precision` is the share of each Gaussian that sums may leave out. Where the function varies by
    less than `lower_flat` or `upper_flat`, a tile gets a constant bound. The tiles are split evenly
    into batches, one for each row of `std_tolerances`, which holds what the expansions of each GP's
    σ may leave out. `mean_tolerance` is that of `Enclosure.over`.
    """

    precision: float
    lower_flat: float
    upper_flat: float
    mean_tolerance: float
    std_tolerances: Array

    def __post_init__(self) -> None:
        require(MIN_PRECISION <= self.precision <= MAX_PRECISION, "precision is out of range")
        set_array(self, "std_tolerances", (None, None))
        require((self.std_tolerances > 0).all(), "std_tolerances must be positive")
        for name in ("lower_flat", "upper_flat", "mean_tolerance"):
            require(0 < getattr(self, name) < math.inf, f"{name} must be positive and finite")


class PackedGridStep(NamedTuple):
    tiles: np.ndarray  # of TILE, row by row
    losses: Array  # (tiles, 13)
    sums: Array  # (tiles, nodes in a tile, axis, 4)
    blur: BlurWeights  # of both axes
    moves: Array  # (tiles, boxes, axis): the radii of the boxes of moves, in steps of the lattice


def batches(plane: Mesh, count: int) -> list[range]:
    ends = np.linspace(0, math.prod(plane.tiles), count + 1).astype(int)
    return [range(start, stop) for start, stop in itertools.pairwise(ends)]


def prepare_step(
    loop: GridLoop, plane: Mesh, settings: GridSettings, report: Callable[[float], None]
) -> tuple[PackedGridStep, Array, Array]:
    """The step; and for each axis and tile, the blur and the mean of `TileMoments.excess`."""
    count = math.prod(plane.tiles)
    precision, tolerances = settings.precision, settings.std_tolerances
    suits_tiles = count / _MAX_TILES_PER_BATCH <= len(tolerances) <= count
    if not (suits_tiles and tolerances.shape[1] == len(loop.deviations)):
        raise ProofError("the grid's tolerances do not match its tiles and the model")
    tiles, (blurs, excess) = np.zeros(count, TILE), np.zeros((2, 2, count))
    losses, sums = np.zeros((count, 13)), np.zeros((count, NODES * NODES, 2, 4))
    moves = np.zeros((count, len(loop.boxes), 2))
    cells = [plane.cell_widths(axis).max() for axis in range(2)]
    parts = batches(plane, len(tolerances))

    @np.errstate(all="ignore")
    def prepare(thread: int, batch: int, _: int) -> None:
        if thread == 0:
            report(batch / len(parts))
        part = slice(parts[batch].start, parts[batch].stop)
        moments = loop.moments(plane, parts[batch], settings.mean_tolerance, tolerances[batch])
        least_std = np.sqrt(moments.least.min(axis=(2, 3)))
        for axis in range(2):
            blurs[axis, part] = blur_for(least_std[axis], cells[axis])
        losses[part] = loss_coefficients(moments, blurs[:, part], spacing(precision))
        excess[:, part] = moments.excess.mean(axis=(2, 3))
        moves[part] = np.moveaxis(_moves_in_steps(moments, blurs[:, part], precision), 2, 0)
        _lay_out(plane, precision, moments, blurs[:, part], tiles[part], sums[part])

    with one_blas_thread(), np.errstate(all="ignore"):
        for_chunks(prepare, len(parts), 1)
        gain = np.abs(losses).sum(axis=1)
        tiles["usable"] &= gain <= _MAX_GAIN
        # The table of numerical errors in the derivation adds up to this.
        tiles["margin"] = precision * (20 + 180 * gain)
    weights = _shared_weights(plane, precision, tiles, blurs)
    return PackedGridStep(tiles, losses, sums, weights, moves), blurs, excess


def _moves_in_steps(moments: TileMoments, blur: Array, precision: float) -> Array:
    return moments.moves / (blur * spacing(precision)) * UP


def _lay_out(
    plane: Mesh, precision: float, moments: TileMoments, blur: Array, tiles: np.ndarray, sums: Array
) -> None:
    """Fill in the windows, lattices and sums. `row` is left as an index along the lattice."""
    reach, step = cutoff(precision), spacing(precision)
    origin = np.array([[side[0]] for side in plane.edges])
    mean, variance = (part.reshape(2, len(tiles), -1) for part in (moments.mean, moments.variance))
    moved = moments.moves.max(axis=0, initial=0.0)
    slack = (moments.error.max(axis=(2, 3)) + moved + reach * np.sqrt(variance.max(axis=2))) * UP
    tiles["unbounded"] = ~np.isfinite(moved).all(axis=0)
    low = np.nextafter(mean.min(axis=2) - slack, -np.inf)
    high = np.nextafter(mean.max(axis=2) + slack, np.inf)
    tiles["reached"] = _windows(plane, low, high)

    # In steps of the lattice.
    center = (mean - origin[..., None]) / (blur * step)[..., None]
    rest = (variance / np.square(blur)[..., None] - 1) / step**2
    first = np.ceil(center - reach * np.sqrt(rest))
    taps = np.floor(2 * reach * np.sqrt(rest.max(axis=2))) + 1
    rim = (np.floor(_moves_in_steps(moments, blur, precision)) + 1).max(axis=0, initial=0.0)
    begin, end = first.min(axis=2) - rim, first.max(axis=2) + taps + rim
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


def _shared_weights(plane: Mesh, precision: float, tiles: np.ndarray, blurs: Array) -> BlurWeights:
    """One table for each blur in use along each axis. Each tile's `row` is made to point in it."""
    none = np.zeros(0, np.int64)
    parts = [BlurWeights(none, none, none, np.zeros((3, 0)))]
    for axis in range(2):
        row, points = tiles["row"][:, axis], tiles["points"][:, axis]
        for blur in np.unique(blurs[axis, tiles["usable"]]):
            users = tiles["usable"] & (blurs[axis] == blur)
            wanted = _covered(row[users], points[users])
            row[users] = np.searchsorted(wanted, row[users]) + sum(len(p.at) for p in parts)
            lattice = wanted.astype(float) * spacing(precision)
            parts.append(blur_weights(plane.nodes[axis], blur, lattice, cutoff(precision)))
    return joined(parts)


def _covered(starts: IntArray, lengths: IntArray) -> IntArray:
    """The whole numbers in any of some ranges, in order."""
    steps = np.arange(lengths.max())
    return np.unique((starts[:, None] + steps)[steps < lengths[:, None]])
