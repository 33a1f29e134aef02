"""Trying one cell: its tube and, if that is not a full success, where to divide the cell.

Only the steps imported from `proof` accept anything. All else here is a guess for the search.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled_inline, entry_point
from gpcert._jit.ranges import PerThread, for_ranges
from gpcert._jit.scratch import scratch
from gpcert.proof.arithmetic.cells import leaf_of
from gpcert.proof.arithmetic.cross_section import CrossSection
from gpcert.proof.arithmetic.cuts import Planes, add_cut
from gpcert.proof.arithmetic.zonotope import squared_length
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.basin import BasinSettings, tolerance_for
from gpcert.proof.claims.stability.demands import (
    Demands,
    may_land,
    phase_at,
    rank_limit,
    row_at,
)
from gpcert.proof.claims.stability.landing import (
    NEVER,
    LandingSet,
    has_landed,
    in_nodes,
    landing_set,
    new_stack,
)
from gpcert.proof.claims.stability.trap import Trap
from gpcert.proof.claims.tube import advance, disturb, keeps_clear, start_in_box, wall_margin
from gpcert.proof.enclosure.band.tight_step import StepWorkspace, TightBand
from gpcert.proof.enclosure.closed_loop import PackedLoop, Workspace, enclose
from gpcert.proof.enclosure.step import PackedStep, Step

# For a tube that did not land: it was given up, or none of its runs seems to converge.
FAILED, LOST = -1, -2
# The rank of a node from which no run seems to converge.
DIVERGES = NEVER - 1
# A tube is given up once its errors are this share of the domain, or this many times its own size.
_WIDEST_ERRORS, _ERROR_RATIO = 0.4, 3.0
# A step's error counts for this share of the one before it, which has longer to grow.
_ERROR_DISCOUNT = 0.8
# The volume that a cut loses is guessed from this multiple of the tube's errors.
_CUT_LOSS = 1.25
# The steps whose errors a tube keeps apart: on its way to a core, and to a trap.
_MEMORY, _TRAP_MEMORY = 2, 6


class Trials(NamedTuple):
    """What became of each of a batch of cells. `kept` and `missed` are guesses."""

    steps: IntArray  # The step at which the tube landed, or else FAILED or LOST.
    planes: Planes  # (cells, most planes + 1, states + 1)
    plane_counts: IntArray
    kept: Array  # The share of the cell that is proved.
    missed: Array  # The share that converges and is not proved.
    gains: Array  # (cells, states): how much halving along each axis would help.
    work: IntArray  # The number of enclosures taken.


class _Round(NamedTuple):
    """What all of a round's cells share."""

    step: PackedStep
    demands: Demands
    landing: LandingSet
    rank: int
    max_steps: int
    tolerances: tuple[float, float]
    unavoidable: float  # Errors up to this share of the domain are no reason to give a tube up.


class _Notes(NamedTuple):
    """What is noted while a tube is followed."""

    worst: Array  # The cell's own generators, then the centre, at the step with the worst error.
    kept: Array  # For each face of the domain, the share of the cell that its planes keep.
    inside: Array  # The same, if the tube had no errors.


def basin_settings(step: Step, core: Core | Trap) -> BasinSettings:
    """With the coarsest tolerance at which tubes still shrink into the core."""
    domain_level = core.frame.box_level_upper(step.domain.widths)
    if isinstance(core, Trap):
        tolerance = float(0.05 * core.radius / core.steps / domain_level)
        return BasinSettings(_TRAP_MEMORY, tolerance, cell_tolerance=3e-4, has_bands=True)
    tolerance = float(0.05 * (1 - core.rate) * core.radius / domain_level)
    return BasinSettings(_MEMORY, tolerance, cell_tolerance=3e-4)


def _unavoidable_errors(step: Step, core: Core | Trap, demands: Demands) -> float:
    if demands.disturbance.any():
        return _WIDEST_ERRORS
    reach = core.frame.half_widths_upper / step.domain.widths
    return float(_ERROR_RATIO * core.floor * reach.max()) if isinstance(core, Trap) else 0.0


def try_cells(
    core: Core | Trap,
    demands: Demands,
    rank: int,
    max_steps: int,
    step: Step,
    nodes: np.ndarray,
    low: Array,
    high: Array,
) -> Trials:
    (count, size), settings = low.shape, basin_settings(step, core)
    (steps, plane_counts, work), (kept, missed) = (
        np.zeros((3, count), np.int64),
        np.zeros((2, count)),
    )
    planes = np.zeros((count, 3 * size + 1, size + 1), np.float32)
    trials = Trials(steps, planes, plane_counts, kept, missed, np.zeros_like(low), work)
    landing, rank = landing_set(core, nodes), rank_limit(demands, rank)
    limits = rank, max_steps, settings.tolerances, _unavoidable_errors(step, core, demands)
    shared = _Round(step.noise_free, demands, landing, *limits)
    tube = PerThread(lambda _: settings.new_tube(step, core.frame.metric))
    own = PerThread(step.workspace), tube, PerThread(lambda _: new_stack())
    while True:
        arguments = shared, step.series_band(), *own, low, high, trials
        for_ranges(_try_cells, arguments, count, max(16, count // 32), constant=shared.step.loop)
        if not step.fill():
            return trials


@entry_point
def _try_cells(
    shared: _Round,
    tight: TightBand | None,
    work: StepWorkspace,
    tube: CrossSection,
    stack: IntArray,
    lows: Array,
    highs: Array,
    trials: Trials,
    first: int,
    stop: int,
) -> None:
    axes, loop, metric = tube.axes, shared.step.loop, shared.landing.metric
    notes = _Notes(scratch(axes + (0,), axes), scratch(axes + axes), scratch(axes + axes))
    corner = scratch(axes)
    for cell in range(first, stop):
        low, high = lows[cell], highs[cell]
        tolerance = tolerance_for(shared.tolerances, loop.walls, low, high)
        start_in_box(tube, low, high)
        steps, count, taken = _follow(
            shared, tight, work, tube, stack, notes, tolerance, trials.planes[cell]
        )
        kept = inside = 1.0 if steps >= 0 else 0.0
        for face in range(2 * len(axes)):
            kept, inside = kept * notes.kept[face], inside * notes.inside[face]
        trials.steps[cell], trials.plane_counts[cell] = steps, count
        trials.kept[cell], trials.missed[cell] = kept, inside - kept
        if steps == FAILED or count > 0:
            _rate_axes(loop, work.mean, metric, notes.worst, tolerance, trials.gains[cell])
            taken += len(axes)
        # The two corners that the flow pulls furthest apart are the likeliest to differ in fate.
        for side in range(2 if steps == FAILED else 0):
            _far_corner(loop, metric, notes.worst, low, high, side, corner)
            converges, probed = _converges(shared, work.mean, tube, corner, tolerance)
            trials.missed[cell] += 0.5 * converges
            taken += probed // 2
        trials.work[cell] = taken


@compiled_inline
def _follow(
    shared: _Round,
    tight: TightBand | None,
    work: StepWorkspace,
    tube: CrossSection,
    stack: IntArray,
    notes: _Notes,
    tolerance: float,
    planes: Planes,
) -> tuple[int, int, int]:
    """The outcome, the number of planes, and the steps taken."""
    axes, loop, landing, walls = tube.axes, shared.step.loop, shared.landing, shared.step.loop.walls
    size, count, was_cut, worst_error = len(axes), 0, False, 0.0
    before, needed = scratch(axes + (0,), axes), scratch(axes + (0,))
    extent = first_extent = _extents(walls, tube)[0]
    for face in range(2 * size):
        notes.kept[face] = notes.inside[face] = 1.0
    demands = shared.demands
    for time in range(shared.max_steps):
        is_due = not was_cut and may_land(demands, time)
        if is_due and has_landed(landing, tube, shared.rank, stack):
            return time, count, time
        if time % 4 == 3 and in_nodes(landing.nodes, tube, DIVERGES, NEVER, stack):
            return LOST, 0, time

        for axis in range(size):
            before[size, axis] = min(max(tube.center[axis], walls[0, axis]), walls[1, axis])
            for k in range(size):
                before[k, axis] = tube.generators[k, axis]
        advanced = advance(shared.step, tight, work, tube, tolerance)
        advanced = advanced and disturb(tube, demands.disturbance[row_at(demands, time)])
        error = _step_error(loop, work.mean, landing.metric, advanced)
        worst_error /= _ERROR_DISCOUNT
        if error >= worst_error or time == 0:
            worst_error = error
            for k in range(size + 1):
                for axis in range(size):
                    notes.worst[k, axis] = before[k, axis]
        if not advanced:
            return FAILED, 0, time + 1
        bounds = demands.walls[phase_at(demands, time + 1)]
        for axis in range(size):
            if tube.low[axis] > bounds[1, axis] or tube.high[axis] < bounds[0, axis]:
                return LOST, 0, time + 1
        extent, errors = _extents(walls, tube)
        if errors > _WIDEST_ERRORS or errors > max(
            _ERROR_RATIO * max(extent, first_extent), shared.unavoidable
        ):
            return FAILED, 0, time + 1

        was_cut = False
        for face in range(2 * size):
            is_inside = wall_margin(tube, bounds, face) >= 0
            if not (is_inside or keeps_clear(tube, bounds, face, 0.0, planes[:count], needed)):
                count, was_cut = add_cut(planes, count, needed), True
                if count == len(planes) or planes[count - 1, size] <= -1:
                    return FAILED, 0, time + 1
                _note_cut(notes, face, needed, tube.errors[face >> 1])
    # A tube that shrank around the equilibrium is not lost: its errors kept it out of the core.
    is_elsewhere = False
    for axis in range(size):
        is_elsewhere |= not tube.low[axis] <= landing.center[axis] <= tube.high[axis]
    return (LOST if is_elsewhere and extent < 0.1 * first_extent else FAILED), 0, shared.max_steps


@compiled_inline
def _note_cut(notes: _Notes, face: int, plane: Array, errors: float) -> None:
    """The share of a cell with a·ε ≤ b is guessed as if a·ε were normally distributed."""
    squares = 1e-300
    for k in range(len(plane) - 1):
        squares += plane[k] ** 2
    scale, beyond = math.sqrt(1.5 / squares), plane[-1] + _CUT_LOSS * errors
    notes.kept[face] = min(notes.kept[face], 0.5 + 0.5 * math.erf(plane[-1] * scale))
    notes.inside[face] = min(notes.inside[face], 0.5 + 0.5 * math.erf(beyond * scale))


@compiled_inline
def _step_error(loop: PackedLoop, work: Workspace, metric: Array, enclosed: bool) -> float:
    """The size of all that the latest enclosure adds to a tube."""
    axes = loop.states
    total = math.sqrt(squared_length(axes, metric, work.error))
    for column in range(len(axes), len(loop.graph.columns)):
        total += math.sqrt(squared_length(axes, metric, work.slope[:, column]))
    return total if enclosed else 1e100


@compiled_inline
def _extents(walls: Array, tube: CrossSection) -> tuple[float, float]:
    """The reach of the cell's own generators and of the errors, as shares of the domain."""
    own = errors = 0.0
    for axis in range(len(tube.axes)):
        scale = 1.0 / (walls[1, axis] - walls[0, axis])
        own = max(own, (tube.extent[axis] - tube.errors[axis]) * scale)
        errors = max(errors, tube.errors[axis] * scale)
    return own, errors


@compiled_inline
def _rate_axes(
    loop: PackedLoop, work: Workspace, metric: Array, worst: Array, tolerance: float, gains: Array
) -> None:
    """How much halving along each axis lowers the error of the worst step, and the tube's size."""
    axes = loop.states
    size, highest = len(axes), 0.0
    for axis in range(size):
        for other in range(size):
            worst[axis, other] *= 0.5
        extent = 0.0
        for k in range(size):
            extent += math.sqrt(squared_length(axes, metric, worst[k]))
        enclosed = enclose(loop, work, worst[size], worst, size, size, tolerance)
        gains[axis] = (_step_error(loop, work, metric, enclosed) + 0.02 * extent) * extent
        highest = max(highest, gains[axis])
        for other in range(size):
            worst[axis, other] *= 2.0
    # Gains are measured from the least useful axis, which is taken to gain almost nothing.
    for axis in range(size):
        gains[axis] = 1.02 * highest - gains[axis]


@compiled_inline
def _far_corner(
    loop: PackedLoop, metric: Array, worst: Array, low: Array, high: Array, side: int, corner: Array
) -> None:
    """Find the corner that goes furthest along the longest generator, or on side 0 against it."""
    size, longest, most = len(loop.states), 0, 0.0
    for k in range(size):
        length = squared_length(loop.states, metric, worst[k])
        if length > most:
            longest, most = k, length
    for k in range(size):
        agreement = 0.0
        for axis in range(size):
            width = loop.walls[1, axis] - loop.walls[0, axis]
            agreement += worst[k, axis] * worst[longest, axis] / (width * width)
        inset = 0.02 * (high[k] - low[k])
        corner[k] = high[k] - inset if (agreement > 0) == side else low[k] + inset


@compiled_inline
def _converges(
    shared: _Round, work: Workspace, tube: CrossSection, point: Array, tolerance: float
) -> tuple[bool, int]:
    """Whether the run from `point` seems to land, and the steps taken."""
    axes, loop, landing, offset = tube.axes, shared.step.loop, shared.landing, scratch(tube.axes)
    for time in range(shared.max_steps):
        if time % 2 == 1:
            found = landing.nodes[leaf_of(landing.nodes, point)]["rank"]
            for axis in range(len(axes)):
                offset[axis] = point[axis] - landing.center[axis]
            in_core = squared_length(axes, landing.metric, offset) < landing.radius**2
            if found < shared.rank or in_core:
                return True, time
            if found == DIVERGES:
                return False, time
        if not enclose(loop, work, point, tube.generators, 0, 0, tolerance):
            return False, time
        walls = shared.demands.walls[phase_at(shared.demands, time + 1)]
        for axis in range(len(axes)):
            point[axis] = work.value[axis]
            if not walls[0, axis] <= point[axis] <= walls[1, axis]:
                return False, time
    return False, shared.max_steps
