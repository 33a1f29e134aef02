"""Runs from a trap stay in the domain, come back to it for ever, and end in a stated set.

Derivation: docs/proofs/stability.md, under "The trap".

One step need not shrink any ellipsoid by as much as the errors add to it. Over several steps the
loop turns each error into directions in which it dies away, and a tube sees that.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, BoolArray, IntArray, frozen, require, set_array
from gpcert._jit.compiled import compiled_inline, entry_point
from gpcert._jit.scratch import scratch
from gpcert._jit.threads import for_chunks
from gpcert.proof.arithmetic.cross_section import (
    INCOMPLETE,
    CrossSection,
    level_upper,
    new_cross_section,
    project,
)
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP, gamma
from gpcert.proof.claims.contraction import Cells, Cover, padded_sides
from gpcert.proof.claims.core import verify_in_domain
from gpcert.proof.claims.tube import MAX_MEMORY, advance, disturb, start_in_set, wall_margin
from gpcert.proof.enclosure.band.tight_step import StepWorkspace, TightBand
from gpcert.proof.enclosure.pieces import MAX_PIECES
from gpcert.proof.enclosure.step import PackedStep, Step

MAX_STEPS = 2**14
# A tube is given up once its level is this many times its start's and its goal's together.
_LOST = 3.0


@frozen
class Trap:
    """The set V ≤ radius, which lies in the domain. Every step may add up to `disturbance`.

    A run from it stays in the domain and reaches V ≤ low. From there it stays in V ≤ floor for
    ever. The proof follows each cell of `cover` for at most so many `steps`, in a tube that keeps
    the errors of `memory` steps apart, and bounds the mean in so many `pieces` across.
    """

    saved_as = "trap"
    frame: Frame
    radius: float
    low: float
    floor: float
    disturbance: Array
    cover: Cover
    steps: int
    memory: int
    pieces: int = 1

    def __post_init__(self) -> None:
        require(0 < self.low <= self.radius <= 1, "a trap's levels must rise from above 0 to 1")
        require(self.low <= self.floor < np.inf, "a trap's floor must be finite, and hold `low`")
        require(1 <= self.steps <= MAX_STEPS, f"a trap's tubes take 1 to {MAX_STEPS} steps")
        require(1 <= self.memory <= MAX_MEMORY, f"memory must be 1 to {MAX_MEMORY} steps")
        require(1 <= self.pieces <= MAX_PIECES, f"pieces must be 1 to {MAX_PIECES}")
        require(self.cover.dimension == self.frame.dimension, "a trap's cells must span its states")
        set_array(self, "disturbance", (self.frame.dimension,))
        require((self.disturbance >= 0).all(), "a disturbance must not be negative")

    @property
    def inner(self) -> float:
        """As for a `Core` with bounded errors, there is no ball in which runs converge."""
        return 0.0

    @property
    def volume_lower(self) -> float:
        return self.frame.volume_lower(self.radius)

    def contains(self, points: Array) -> BoolArray:
        return self.frame.level_upper(points) <= self.radius


def verify_trap(step: Step, trap: Trap) -> None:
    """Prove all that `Trap` says, or raise ProofError."""
    verify_in_domain(step, trap.frame, trap.radius)
    for cells in trap.cover.batches(0.0, trap.radius):
        peaks = peak_levels(step, trap, cells).levels
        if not (peaks < np.inf).all():
            raise ProofError("runs are not proved to descend throughout the core")
        if not (peaks[cells.nearest <= trap.low] <= trap.floor).all():
            raise ProofError("runs from the core are not proved to end in the stated set")


class Peaks(NamedTuple):
    levels: Array
    steps: IntArray
    complete: BoolArray  # If not, the level is no bound, since a table lacked a cell.


def peak_levels(step: Step, trap: Trap, cells: Cells, margin: float = DOWN) -> Peaks:
    """For each cell, a bound on V until its runs are below both the cell and `low`, or in V ≤ low.

    It is infinite unless they get there within the domain. A `margin` below 1 lowers the goals.
    """
    frame, count = trap.frame, len(cells.centers)
    centers = frame.center + cells.centers @ frame.hull.T
    sides = np.ascontiguousarray(padded_sides(frame, cells.halves).swapaxes(1, 2))
    goals = margin * np.maximum(cells.nearest, trap.low)
    tolerances = trap.cover.tolerance * cells.farthest
    limits = np.column_stack([goals, _LOST * (goals + cells.farthest), tolerances])
    out = Peaks(np.zeros(count), np.zeros(count, np.int64), np.zeros(count, bool))
    given = (
        frame.center,
        trap.disturbance,
        trap.steps,
        centers,
        sides,
        cells.are_shells,
        limits,
        out,
    )

    def follow(thread: int, first: int, stop: int) -> None:
        settings = step.columns, frame.metric, trap.memory
        tube = new_cross_section(*settings, has_bands=step.has_band, pieces=trap.pieces)
        own = step.noise_free, step.series_band(), step.workspace(thread), tube
        _follow_cells(*(own + given), first, stop)

    while not out.complete.all():
        for_chunks(follow, count, 32)
        step.fill()
    return out


@entry_point
def _follow_cells(
    step: PackedStep,
    tight: TightBand | None,
    work: StepWorkspace,
    tube: CrossSection,
    origin: Array,
    disturbance: Array,
    steps: int,
    centers: Array,
    sides: Array,
    are_balls: bool,
    limits: Array,
    out: Peaks,
    first: int,
    stop: int,
) -> None:
    for cell in range(first, stop):
        if out.complete[cell]:
            continue
        goal, ceiling, tolerance = limits[cell, 0], limits[cell, 1], limits[cell, 2]
        start_in_set(tube, centers[cell], sides[cell], are_balls)
        peak, out.levels[cell], out.steps[cell] = 0.0, math.inf, 0
        for _ in range(steps):
            out.steps[cell] += 1
            is_inside = advance(step, tight, work, tube, tolerance) and disturb(tube, disturbance)
            for face in range(2 * len(tube.axes)):
                is_inside &= wall_margin(tube, step.loop.walls, face) >= 0
            level = _level_upper(tube, origin) if is_inside else math.inf
            if not level <= ceiling:
                break
            peak = max(peak, level)
            if level <= goal:
                out.levels[cell] = peak
                break
        out.complete[cell] = not tube.status[INCOMPLETE]


@compiled_inline
def _level_upper(tube: CrossSection, origin: Array) -> float:
    """V² = ‖c‖² + 2·c·d + ‖d‖², where c is the centre and d the rest, in the frame's coordinates.

    So a part of the set that lies across the radius adds little.
    """
    size, metric = len(tube.axes), tube.metric
    outward, squares, magnitude = scratch(tube.axes), 0.0, 0.0
    for i in range(size):
        outward[i] = 0.0
    for k in range(size):
        along = 0.0
        for i in range(size):
            along += metric[k, i] * (tube.center[i] - origin[i])
            magnitude += abs(metric[k, i]) * (abs(tube.center[i] - origin[i]) + tube.extent[i])
        for i in range(size):
            outward[i] += along * metric[k, i]
        squares += along * along
    across = level_upper(tube, tube.center, metric, math.inf)
    squares += 2 * project(tube, outward, tube.center)[1] + across * across
    return math.sqrt(squares + gamma(8 * size + 16) * magnitude * magnitude) * UP + TINY
