"""Puts signals that were sampled at different times on common rows, without interpolating.

The rows are the instants of the slowest state. Other states give the reading of that instant. An
input is held from one sample to the next, and averaged over the row. Where that could change the
dynamics, the user is asked.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpcert._base.errors import InputError
from gpcert._base.values import Array, BoolArray, require, require_moderate
from gpcert.io.logs.steps import is_periodic, usual_spans
from gpcert.io.logs.table import Clock

if TYPE_CHECKING:
    from gpcert.io.logs.reading import LogKeys

# Samples that are at most this share of a step apart count as simultaneous.
_SIMULTANEOUS = 0.1
# After so many rows without a reading the logger may have been off, and missed an input's change.
_OUTAGE_ROWS = 10
_RARE = 0.05


class AlignmentQuestion(InputError):
    """The times can be read in two ways, and the key `align` chooses one."""


class Trace(NamedTuple):
    """One signal. `values` has a row for each sample, and a column for each channel."""

    name: str
    times: Array
    values: Array
    runs: np.ndarray

    def take(self, samples: np.ndarray) -> Trace:
        return Trace(self.name, self.times[samples], self.values[samples], self.runs[samples])


class Rows(NamedTuple):
    times: Array
    starts: BoolArray
    values: dict[str, Array]
    notes: tuple[str, ...]


class _Grid(NamedTuple):
    """The instants of the rows, which `source` gave."""

    source: str
    times: Array
    period: float


def align(series: list[Trace], held: Collection[str], keys: LogKeys, clock: Clock) -> Rows:
    """`held` names the inputs. The other signals are readings, and `clock` is that of one."""
    series, origin, run_length = _on_one_axis([_in_order(signal, held) for signal in series])
    states = [signal for signal in series if signal.name not in held] or series
    inputs = [signal for signal in series if signal.name in held and states is not series]
    grid = _choose_grid(states, inputs, keys, clock)
    runs = np.round(grid.times / run_length)
    values = {signal.name: _readings(signal, grid, keys) for signal in states}
    if clock.is_exact:
        is_uneven = ~usual_spans(grid.times, is_exact=True) & (np.diff(runs) == 0)
        values[states[0].name][1:][is_uneven] = np.nan
    readings = np.hstack(list(values.values()))
    for signal in inputs:
        values[signal.name] = _held(signal, grid, keys, (np.unique(runs) - 0.25) * run_length)
    if keys.align != "hold":
        for signal in inputs:
            others = np.hstack([values[other.name] for other in inputs])
            _require_held(signal, grid, readings, others, keys.every)
    starts = np.diff(runs, prepend=-1) > 0
    return Rows(grid.times + origin, starts, values, tuple(_notes(series, inputs, grid)))


def _in_order(signal: Trace, held: Collection[str]) -> Trace:
    """Oldest first, with one sample an instant."""
    signal = signal.take(np.isfinite(signal.times))
    require(len(signal.times), f"{signal.name!r} has no samples")
    signal = signal.take(np.argsort(signal.runs, kind="stable"))
    # A clock that restarts goes back now and then. A database's rows may come in any order.
    if _goes_back(signal).mean() > 0.3:
        signal = signal.take(np.lexsort((signal.times, signal.runs)))
    repeats = (np.diff(signal.times) == 0) & (np.diff(signal.runs) == 0)
    differs = repeats & (np.abs(np.diff(signal.values, axis=0)) > 0).any(axis=1)
    require(
        signal.name in held or differs.sum() <= _RARE * len(differs),
        f"{signal.name!r} has different values at the same time, {differs.sum()} times; the "
        "stamps are too coarse, or several signals have this name",
    )
    return signal.take(np.append(~repeats, True))


def _goes_back(signal: Trace) -> BoolArray:
    return np.append(False, (np.diff(signal.times) < 0) & (np.diff(signal.runs) == 0))


def _on_one_axis(series: list[Trace]) -> tuple[list[Trace], float, float]:
    """Lay the runs end to end, far apart. Returns the first time too, and the length of a run."""
    restarts = [np.cumsum(_goes_back(signal)) for signal in series]
    for signal, count in zip(series, restarts, strict=True):
        require(
            count[-1] == restarts[0][-1],
            f"time goes back {count[-1]} times for {signal.name!r}, but {restarts[0][-1]} times "
            f"for {series[0].name!r}; sort the rows by time, or label the runs and set episode",
        )
    labels = [each.runs * (n[-1] + 1) + n for each, n in zip(series, restarts, strict=True)]
    known = np.unique(np.concatenate(labels))
    origin = min(signal.times.min() for signal in series)
    length = 4 * (max(signal.times.max() for signal in series) - origin) or 1.0
    laid = [
        signal._replace(times=signal.times - origin + length * np.searchsorted(known, label))
        for signal, label in zip(series, labels, strict=True)
    ]
    return laid, origin, length


def _period(times: Array) -> float:
    return float(np.median(np.diff(times))) if len(times) > 1 else math.inf


def _choose_grid(states: list[Trace], inputs: list[Trace], keys: LogKeys, clock: Clock) -> _Grid:
    def is_steady(times: Array) -> bool:
        return is_periodic(times, is_exact=clock.is_exact)

    def grids(series: list[Trace]) -> list[_Grid]:
        return [_Grid(repr(each.name), each.times, _period(each.times)) for each in series]

    def slowest(candidates: list[_Grid]) -> _Grid:
        longest = max(grid.period for grid in candidates)
        return next(grid for grid in candidates if grid.period >= 0.9 * longest)

    for state in states:
        require(len(state.times) > 1, f"no steps: {state.name!r} has only one sample")
    # A solver with a variable step also stops at each instant of a sampled controller.
    first, last = states[0].times[[0, -1]]
    if (dt := keys.dt) and clock.in_seconds and (last - first) / dt < len(states[0].times):
        stated = _Grid("dt", np.arange(first, last + dt / 2, dt), dt)
        has_short_steps = (np.diff(states[0].times) < 0.5 * _period(states[0].times)).any()
        if (has_short_steps or not is_steady(states[0].times)) and _meets(states, stated):
            return stated
    if steady := [grid for grid in grids(states) if is_steady(grid.times)]:
        return slowest(steady)
    if met := [grid for grid in grids(inputs) if is_steady(grid.times) and _meets(states, grid)]:
        return slowest(met)
    require(
        keys.every > 1 and not clock.is_exact,
        f"{states[0].name!r} is not sampled at a steady rate, and interpolating it would invent "
        "dynamics. Log it at a fixed rate: without compression or a dead band in a historian, and "
        "with a sample time in Simulink. If it has a sample at each multiple of some dt, give that",
    )
    return slowest(grids(states))


def _meets(states: list[Trace], grid: _Grid) -> bool:
    """Whether each state has a sample at nearly every instant of the grid."""
    misses = (state.times[_nearest(state.times, grid.times)] - grid.times for state in states)
    return all(np.mean(np.abs(miss) > 0.01 * grid.period) <= _RARE for miss in misses)


def _nearest(times: Array, instants: Array) -> np.ndarray:
    return np.searchsorted((times[:-1] + times[1:]) / 2, instants)


def _steady_offset(times: Array, grid: _Grid) -> float | None:
    """How long after a row's instant the samples come, if that is much the same for all."""
    offsets = (times - grid.times[_nearest(grid.times, times)]) / grid.period
    offsets = offsets[np.abs(offsets) < 1]
    # Offsets of -0.5 and 0.5 rows are the same, so they are averaged as angles.
    if len(offsets) < 8 or abs(mean := np.exp(2j * np.pi * offsets).mean()) < 0.7:
        return None
    return float((np.angle(mean) / math.tau + 0.45) % 1 - 0.45) * grid.period


def _readings(state: Trace, grid: _Grid, keys: LogKeys) -> Array:
    """The state at each row, or NaN where it has no reading."""
    period = _period(state.times)
    if keys.align == "hold":
        samples = np.searchsorted(state.times, grid.times + 1e-3 * grid.period) - 1
        is_near = (samples >= 0) & (grid.times - state.times[samples] <= 1.5 * period)
        return np.where(is_near[:, None], state.values[samples], np.nan)
    offset = _steady_offset(state.times, grid) or 0.0
    samples = _nearest(state.times - offset, grid.times)
    apart = np.abs(state.times[samples] - grid.times)
    is_there = np.abs(state.times[samples] - offset - grid.times) <= 0.55 * min(period, grid.period)
    is_near = apart <= _SIMULTANEOUS * grid.period * keys.every * (1 + 1e-6)
    if keys.align == "nearest":
        is_near = is_there
    elif np.mean(is_there & ~is_near) > _RARE:
        share = apart[is_there].max() / grid.period
        raise AlignmentQuestion(
            f"{state.name!r} is read up to {share:.0%} of a row apart from {grid.source}, so the "
            'two do not form a state at one instant. Set align = "nearest" if only their stamps '
            'differ, align = "hold" if the controller too sees the latest reading of each, or '
            f"every = {math.ceil(share / _SIMULTANEOUS - 1e-6)} for a step beside which it is small"
        )
    is_near &= apart <= grid.period
    return np.where(is_near[:, None], state.values[samples], np.nan)


def _held(signal: Trace, grid: _Grid, keys: LogKeys, run_starts: Array) -> Array:
    """The input's mean over each row, or NaN where it is not known throughout."""
    times = _acting_times(signal, grid, keys)
    is_gap = np.diff(grid.times, append=np.inf) > 1.5 * grid.period
    ends = np.where(is_gap, grid.times + grid.period, np.roll(grid.times, -1))
    is_outage = np.diff(grid.times, append=np.inf) > _OUTAGE_ROWS * grid.period
    unknown = [run_starts, ends[is_outage]]
    # An input that is logged at a steady rate and then falls silent has lost samples.
    if is_periodic(signal.times) and keys.align != "hold":
        period = _period(signal.times)
        is_last = np.diff(times, append=np.inf) > 1.5 * period
        unknown.append(times[is_last] + period + 0.25 * min(period, grid.period))
    times = np.concatenate([*unknown, times])
    gaps = np.full((len(times) - len(signal.times), signal.values.shape[1]), np.nan)
    order = np.argsort(times, kind="stable")
    return _means(times[order], np.vstack([gaps, signal.values])[order], grid.times, ends)


def _acting_times(signal: Trace, grid: _Grid, keys: LogKeys) -> Array:
    """The times from which the samples act. One that is stamped just off a row acts from it."""
    times, reach = signal.times.copy(), 0.5 if keys.align == "nearest" else _SIMULTANEOUS
    if keys.align == "hold":
        reach = 1e-3
    elif (offset := _steady_offset(times, grid)) is not None:
        share = abs(offset) / grid.period
        if keys.align is None and share > _SIMULTANEOUS * keys.every + 1e-3:
            raise AlignmentQuestion(
                f"{signal.name!r} is stamped {share:.0%} of a row "
                f"{'after' if offset > 0 else 'before'} {grid.source}, so it is unclear when it "
                'acts. Set align = "nearest" if it acts from that reading and only the stamps '
                'differ, or align = "hold" if it acts from its own stamp'
            )
        times, reach = times - offset, max(reach, 0.3)
    samples = _nearest(times, grid.times)
    is_near = np.abs(times[samples] - grid.times) <= reach * grid.period
    times[samples[is_near]] = grid.times[is_near]
    return times


def _means(times: Array, values: Array, starts: Array, ends: Array) -> Array:
    """The mean, from each start to its end, of values that each hold from their time on."""
    first, last = np.searchsorted(times, starts, "right") - 1, np.searchsorted(times, ends) - 1
    is_known = np.isfinite(values)
    known = np.where(is_known, values, 0.0)
    areas = known * np.diff(times, append=times[-1])[:, None]
    before = np.cumsum(areas, axis=0) - areas
    area = before[last] - before[first] + known[last] * (ends - times[last])[:, None]
    area -= known[first] * (starts - times[first])[:, None]
    # A value that holds for the whole row is kept to the last digit.
    changes = np.cumsum(np.diff(known, axis=0, prepend=0) != 0, axis=0)
    means = np.where(changes[last] == changes[first], known[first], area / (ends - starts)[:, None])
    unknowns = np.cumsum(~is_known, axis=0)
    return np.where(is_known[first] & (unknowns[last] == unknowns[first]), means, np.nan)


def _require_held(signal: Trace, grid: _Grid, states: Array, inputs: Array, every: int) -> None:
    """Refuse to hold an input that moves between its samples.

    If it does, a regression predicts the rows that have a fresh sample far better than the rest.
    """
    rows_apart = _period(signal.times) / grid.period
    if every > 1 and rows_apart < 1.1 * every:
        return
    apart = np.abs(signal.times[_nearest(signal.times, grid.times)] - grid.times)
    is_fresh = (apart <= 0.5 * grid.period)[:-1]
    points, moves = np.hstack([states, inputs])[:-1], np.diff(states, axis=0)
    usable = np.isfinite(np.hstack([points, moves])).all(axis=1)
    usable &= np.diff(grid.times) < 1.5 * grid.period
    parts = usable & is_fresh, usable & ~is_fresh
    if min(part.sum() for part in parts) < 8 * (points.shape[1] + 1):
        return
    fresh, stale = (_unexplained(moves[part], points[part]) for part in parts)
    if (stale > np.maximum(4 * fresh, 0.01 * moves[usable].var(axis=0))).any():
        raise InputError(
            f"{signal.name!r} is logged about every {rows_apart:.2g} rows, and the states show "
            "that it moves in between, so holding it would invent dynamics. Log it faster, or set "
            f'every = {max(2, round(rows_apart))}; or set align = "hold" if it really is held'
        )


def _unexplained(targets: Array, regressors: Array) -> Array:
    """The variance that least squares, with a constant, leaves of each column of `targets`."""
    require_moderate("the data", targets, regressors)
    targets, regressors = targets - targets.mean(axis=0), regressors - regressors.mean(axis=0)
    scaled = regressors / np.maximum(regressors.std(axis=0), 1e-100)
    errors = targets - scaled @ np.linalg.lstsq(scaled, targets, rcond=1e-10)[0]
    return (errors**2).sum(axis=0) / max(len(targets) - regressors.shape[1] - 1, 1)


def _notes(series: list[Trace], inputs: list[Trace], grid: _Grid) -> Iterator[str]:
    held = {signal.name for signal in inputs}
    for signal in series:
        if not np.array_equal(signal.times, grid.times):
            how = "held and averaged between" if signal.name in held else "taken at"
            yield (
                f"{signal.name!r} has {len(signal.times)} samples, and is {how} the "
                f"{len(grid.times)} instants of {grid.source}."
            )
