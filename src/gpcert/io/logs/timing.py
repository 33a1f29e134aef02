"""The runs, the clock and the step of a table, according to the keys episode, time and dt."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.values import Array, BoolArray, require
from gpcert.io.logs.columns import Columns
from gpcert.io.logs.steps import episode_starts, find_steps, row_spacing
from gpcert.io.logs.table import Clock, LogTable
from gpcert.io.logs.times import TIME_NAMES, read_clock, require_unit_of_dates, time_headers
from gpcert.model.dynamics import step_in_words, steps_agree

if TYPE_CHECKING:
    from gpcert.io.logs.reading import LogKeys


def run_starts(table: LogTable, keys: LogKeys, count: int) -> BoolArray:
    name = keys.episode or ("episode" if "episode" in table else None)
    if name is None:
        return np.arange(count) == 0
    with located("episode"):
        header = header_of(table, keys, name)
        labels = table.cells(header) if header else Columns(table, keys.columns)[name].values
        require(np.shape(labels) == (count,), f"{name!r} must be one column, as long as the others")
        return episode_starts(labels)


def header_of(table: LogTable, keys: LogKeys, name: str) -> str | None:
    """The header that `name` stands for, or None if it stands for a formula."""
    source = keys.columns.get(name, name)
    return None if name in keys.columns and source not in table else source


def row_clock(table: LogTable, keys: LogKeys, starts: BoolArray) -> Clock | None:
    if keys.time is None:
        return _unnamed_clock(table, keys, starts)
    clock = named_clock(table, keys, keys.time, len(starts))
    if not keys.next_states:
        with located("time"):
            _require_oldest_first(keys.time, clock.times, starts)
            require_regular(keys.time, clock.times, starts, keys.every)
    return clock


def named_clock(table: LogTable, keys: LogKeys, name: str, count: int) -> Clock:
    with located("time"):
        if header := header_of(table, keys, name):
            clock = read_clock(table, header)
        else:
            # A formula that scales a column converts it to seconds. A shift leaves the unit open.
            is_scaled = any(symbol in keys.columns[name] for symbol in "*/")
            clock = Clock(name, Columns(table, keys.columns)[name].values, is_scaled)
        require(
            np.shape(clock.times) == (count,), f"{name!r} must be one column, as long as the others"
        )
        return clock


def require_regular(name: str, times: Array, starts: BoolArray, every: int) -> None:
    require(
        len(starts) <= every or _mostly_regular(times, starts, every, 0.5),
        f"{name!r} is too irregular: over half of the steps are not of the usual length; "
        "use a larger every, resample the log, or leave time out and give dt",
    )


def blank_rows(table: LogTable, count: int) -> tuple[BoolArray, BoolArray]:
    """Which rows are blank, and the runs' starts that make each a run of its own.

    No step then spans a blank row, however long the step.
    """
    is_blank = np.isin(np.arange(count), table.blank_rows)
    return is_blank, is_blank | np.roll(is_blank, 1)


def _unnamed_clock(table: LogTable, keys: LogKeys, starts: BoolArray) -> Clock | None:
    """Without the key `time`, use a column that is called the time and advances regularly."""
    for header in time_headers(table, TIME_NAMES):
        try:
            clock = read_clock(table, header)
        except InputError:  # It holds no times.
            continue
        if clock.times.shape == starts.shape:
            if not keys.next_states:
                _require_oldest_first(header, clock.times, starts)
            if _mostly_regular(clock.times, starts, keys.every, 0.8):
                return clock
    return None


def _require_oldest_first(name: str, times: Array, starts: BoolArray) -> None:
    """A log with its newest row first would give a model of the plant running backward."""
    spans = np.diff(times)[~starts[1:]]
    require(
        (spans < 0).sum() <= 5 * (spans > 0).sum(),
        f"{name!r} runs backward; sort the rows with the oldest first",
    )


def _mostly_regular(times: Array, starts: BoolArray, every: int, share: float) -> bool:
    with_time, without = (find_steps(starts, t, every).whole.sum() for t in (times, None))
    return bool(with_time >= share * without)


def step_length(clock: Clock, keys: LogKeys, starts: BoolArray) -> float | None:
    """The length of a step according to the time column. The key `dt` must not contradict it."""
    spacing = row_spacing(clock.times, starts)
    if not 0 < spacing < np.inf:
        return None
    if keys.dt is not None:
        counts_rows = spacing == 1 and not clock.in_seconds
        require(
            counts_rows or steps_agree(keys.dt, spacing, in_seconds=clock.in_seconds),
            f"dt is {keys.dt:g} s, but the rows of {clock.name!r} are "
            f"{step_in_words(spacing, in_seconds=clock.in_seconds)} apart; correct dt or leave it "
            "out, or give a time that is converted to seconds in columns",
        )
    elif keys.time and not keys.next_states:
        with located("time"):
            require_unit_of_dates(clock, spacing)
    return spacing * keys.every
