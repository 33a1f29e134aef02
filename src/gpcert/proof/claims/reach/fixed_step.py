"""A tube's step for one fixed plant. Proofs: docs/proofs/band.md."""

import math
from typing import NamedTuple

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.scratch import scratch
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma
from gpcert.proof.arithmetic.zonotope import fold_into_ellipsoid
from gpcert.proof.claims.reach.tube import CENTER, SIZE, STD, Tube, project
from gpcert.proof.enclosure.band.local_model import PackedLocal
from gpcert.proof.enclosure.band.series_step import BOUNDED, TOO_WIDE, PackedSeries, Room, add_gps
from gpcert.proof.enclosure.closed_loop import PackedLoop, Workspace, enclose
from gpcert.proof.enclosure.deviation.table import PackedDeviations, look_up


class Plants(NamedTuple):
    """All that lie in a band. `local` may have no levels."""

    band: PackedDeviations
    local: PackedLocal
    series: PackedSeries | None
    bare: PackedLoop  # the loop without the GPs that the series expand


@compiled
def enclose_plants(
    plants: Plants,
    loop: PackedLoop,
    tolerance: float,
    work: Workspace,
    room: Room,
    tube: Tube,
    count: int,
    radius: float,
    band: Array,
    had_gap: bool,
) -> tuple[bool, bool]:
    """Enclose the step of a confined tube, but for an ellipsoid whose generators go in `band`.

    Returns whether that worked, and whether no table had a gap. A tube that has met one proves
    nothing, and goes on only to find what else it will need.
    """
    size, center, semi_axes = len(tube.axes), tube.vectors[CENTER], scratch(tube.axes)
    answer = _by_series(
        plants.series, plants.bare, tolerance, work, room, tube, count, band, had_gap
    )
    if answer == BOUNDED:
        return True, True
    if not enclose(loop, work, center, tube.generators, count, count + size, tolerance):
        return False, answer == TOO_WIDE
    complete = False
    for i in range(size):
        semi_axes[i] = 0.0
    if answer == TOO_WIDE:
        _narrow_arguments(work, tube, radius)
        complete = look_up(plants.band, work.low, work.high, tube.cells, semi_axes)
        level = _level(plants.local, tube, count, radius)
        if level < len(plants.local.levels) and _is_better(plants.local, level, work, semi_axes):
            _take_local_model(plants.local, level, work, tube, semi_axes)
    for k in range(size):
        for i in range(size):
            band[k, i] = semi_axes[i] if k == i else 0.0
    return True, complete


@compiled_inline
def _by_series(
    series: PackedSeries | None,
    loop: PackedLoop,
    tolerance: float,
    work: Workspace,
    room: Room,
    tube: Tube,
    count: int,
    band: Array,
    only_scout: bool,
) -> int:
    if series is None:
        return TOO_WIDE
    axes, generators, center = tube.axes, tube.generators, tube.vectors[CENTER]
    if not enclose(loop, work, center, generators, count, count + len(axes), tolerance):
        return TOO_WIDE
    cover = scratch(axes, axes)
    for k in range(len(axes)):
        for i in range(len(axes)):
            cover[k, i] = generators[count + k, i]
    fold_into_ellipsoid(axes, tube.metric, generators[:count], cover, tube.matrix)
    return add_gps(series, loop, work, room, tube.metric, cover, band, only_scout)


@compiled_inline
def _narrow_arguments(work: Workspace, tube: Tube, radius: float) -> None:
    """The enclosure merges ellipsoids, so the tube itself bounds the plant's states better."""
    inputs, vectors = work.slope.shape[1] - len(tube.axes), tube.vectors
    for i in range(len(work.low) - inputs):
        reach = (vectors[SIZE, i] + radius * vectors[STD, i]) * UP
        reach += gamma(2) * abs(vectors[CENTER, i])
        low, high = vectors[CENTER, i] - reach, vectors[CENTER, i] + reach
        if low <= work.high[i] and work.low[i] <= high:
            work.low[i], work.high[i] = max(work.low[i], low), min(work.high[i], high)


@compiled_inline
def _level(local: PackedLocal, tube: Tube, count: int, radius: float) -> int:
    """The first level that holds the tube with its confined noise, or the number of levels."""
    level, stop = 0, len(local.levels)
    for direction in range(len(local.directions)):
        if level < stop:
            middle, reach, std = project(tube, count, local.directions[direction], local.center)
            height = (abs(middle) + reach + radius * std) * UP
            while level < stop and not height <= local.levels[level]:
                level += 1
    return level


@compiled_inline
def _is_better(local: PackedLocal, level: int, work: Workspace, band: Array) -> bool:
    squares = straight = 0.0
    for i in range(len(band)):
        squares += (local.weights[i] * band[i]) ** 2
        straight += local.weights[i] * work.error[i]
        for column in range(len(band), work.slope.shape[1]):
            straight += local.weights[i] * abs(work.slope[i, column])
    return bool(local.sizes[level] < math.sqrt(squares) + straight)


@compiled_inline
def _take_local_model(
    local: PackedLocal, level: int, work: Workspace, tube: Tube, semi_axes: Array
) -> None:
    size = len(tube.axes)
    for i in range(size):
        value, magnitude = local.center[i], abs(local.center[i])
        for j in range(work.slope.shape[1]):
            work.slope[i, j] = local.slope[i, j] if j < size else 0.0
        for j in range(size):
            term = local.slope[i, j] * (tube.vectors[CENTER, j] - local.center[j])
            value, magnitude = value + term, magnitude + abs(term)
        work.value[i], semi_axes[i] = value, local.semi_axes[level, i]
        work.error[i] = (local.radii[level, i] + gamma(size + 2) * magnitude) * UP + TINY
