"""From a tube's cross-section, each plant in the band steps into an enclosure plus an ellipsoid.

Derivation: docs/proofs/band.md. There are three bounds, and any of them is sound: the Taylor series
on the set's own ellipsoid, the local linear model, and the table of the band's widths.
"""

import math
from typing import Any, NamedTuple

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.scratch import scratch
from gpcert.proof.arithmetic.cross_section import (
    GENERATORS,
    INCOMPLETE,
    CrossSection,
    covering_ellipsoid,
    project,
)
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma
from gpcert.proof.enclosure.band.local_model import PackedLocal
from gpcert.proof.enclosure.band.series_step import (
    BOUNDED,
    MISSING,
    TOO_WIDE,
    PackedSeries,
    add_gps,
)
from gpcert.proof.enclosure.closed_loop import PackedLoop, Workspace, enclose
from gpcert.proof.enclosure.deviation.table import PackedDeviations, look_up
from gpcert.proof.enclosure.pieces import tighten_by_pieces


class TightBand(NamedTuple):
    """The bounds on a band that are tighter, and dearer, than its table alone."""

    local: PackedLocal  # It may have no levels.
    series: PackedSeries | None
    unexpanded: PackedLoop  # The loop without the GPs that `series` expands.


class StepWorkspace(NamedTuple):
    """One thread's latest step: the next state is in `mean`, plus `band`, plus noise of `std`."""

    mean: Workspace
    band: Array  # The generators of an ellipsoid.
    std: Array
    cells: IntArray  # Scratch space, as are the rest.
    series: Any
    piece: Workspace


@compiled_inline
def enclose_mean(
    loop: PackedLoop, work: Workspace, section: CrossSection, tolerance: float
) -> bool:
    count = section.status[GENERATORS]
    rows = count + len(section.axes)
    return enclose(loop, work, section.center, section.generators, count, rows, tolerance)


@compiled_inline
def enclose_finely(
    loop: PackedLoop, work: StepWorkspace, section: CrossSection, tolerance: float
) -> bool:
    """`enclose_mean`, with the error bounded piece by piece if the cross-section asks for that."""
    is_finite = enclose_mean(loop, work.mean, section, tolerance)
    if is_finite and section.pieces > 1:
        tighten_by_pieces(loop, work.mean, work.piece, section, tolerance)
    return is_finite


@compiled
def enclose_band(
    tight: TightBand,
    loop: PackedLoop,
    table: PackedDeviations,
    work: StepWorkspace,
    section: CrossSection,
    tolerance: float,
) -> bool:
    """Fill in `work.mean` and `work.band`. False if no finite enclosure was found."""
    answer = _by_series(tight.series, tight.unexpanded, work, section, tolerance)
    if answer == BOUNDED:
        return True
    section.status[INCOMPLETE] |= answer == MISSING
    if not enclose_finely(loop, work, section, tolerance):
        return False
    size, mean, widths = len(section.axes), work.mean, scratch(section.axes)
    for i in range(size):
        widths[i] = 0.0
    # An incomplete tube goes on with no band, only to find which other nodes it will need.
    if answer == TOO_WIDE:
        _narrow_arguments(mean, section)
        section.status[INCOMPLETE] |= not look_up(table, mean.low, mean.high, work.cells, widths)
        level = _local_level(tight.local, section)
        if level < len(tight.local.levels) and _is_smaller(
            tight.local, level, mean, section, widths
        ):
            _take_local_model(tight.local, level, mean, section, widths)
    for k in range(size):
        for i in range(size):
            work.band[k, i] = widths[i] if k == i else 0.0
    return True


@compiled_inline
def _by_series(
    series: PackedSeries | None,
    loop: PackedLoop,
    work: StepWorkspace,
    section: CrossSection,
    tolerance: float,
) -> int:
    if series is None:
        return TOO_WIDE
    if not enclose_mean(loop, work.mean, section, tolerance):
        return TOO_WIDE
    cover, metric = scratch(section.axes, section.axes), section.metric
    covering_ellipsoid(section, cover)
    incomplete = section.status[INCOMPLETE] == 1
    return add_gps(series, loop, work.mean, work.series, metric, cover, work.band, incomplete)


@compiled_inline
def _narrow_arguments(work: Workspace, section: CrossSection) -> None:
    """The enclosure saw the ellipsoids merged, so the cross-section bounds the states better."""
    inputs = len(section.columns) - len(section.axes)
    for i in range(len(work.low) - inputs):
        reach = (section.extent[i] + section.radius * section.std[i]) * UP
        reach += gamma(2) * abs(section.center[i])
        low, high = section.center[i] - reach, section.center[i] + reach
        if low <= work.high[i] and work.low[i] <= high:
            work.low[i], work.high[i] = max(work.low[i], low), min(work.high[i], high)


@compiled_inline
def _local_level(local: PackedLocal, section: CrossSection) -> int:
    """The first level that holds the set with its confined noise, or the number of levels."""
    level, stop = 0, len(local.levels)
    for direction in range(len(local.directions)):
        if level < stop:
            middle, reach, std = project(section, local.directions[direction], local.center)
            height = (abs(middle) + reach + section.radius * std) * UP
            while level < stop and not height <= local.levels[level]:
                level += 1
    return level


@compiled_inline
def _is_smaller(
    local: PackedLocal, level: int, work: Workspace, section: CrossSection, widths: Array
) -> bool:
    """Whether the local model's errors are smaller than the enclosure's and the table's."""
    squares = straight = 0.0
    for i in range(len(widths)):
        squares += (local.weights[i] * widths[i]) ** 2
        straight += local.weights[i] * work.error[i]
        for column in range(len(widths), len(section.columns)):
            straight += local.weights[i] * abs(work.slope[i, column])
    return bool(local.sizes[level] < math.sqrt(squares) + straight)


@compiled_inline
def _take_local_model(
    local: PackedLocal, level: int, work: Workspace, section: CrossSection, widths: Array
) -> None:
    size = len(section.axes)
    for i in range(size):
        value, magnitude = local.center[i], abs(local.center[i])
        for j in range(work.slope.shape[1]):
            work.slope[i, j] = local.slope[i, j]
        for j in range(size):
            term = local.slope[i, j] * (section.center[j] - local.center[j])
            value, magnitude = value + term, magnitude + abs(term)
        work.value[i], widths[i] = value, local.semi_axes[level, i]
        work.error[i] = (local.radii[level, i] + gamma(size + 2) * magnitude) * UP + TINY
