"""The runs, the clock and the step of a table, according to the keys episode, time and dt."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpcert._base.errors import located
from gpcert._base.values import Array, BoolArray, require
from gpcert.io.logs.columns import Columns, sources_of
from gpcert.io.logs.headers import words_in
from gpcert.io.logs.steps import episode_starts, find_steps, row_spacing
from gpcert.io.logs.table import Clock, LogTable
from gpcert.io.logs.times import (
    TIME_NAMES,
    likely_clocks,
    read_clock,
    require_unit_of_dates,
    runs_like_a_clock,
    time_headers,
)
from gpcert.io.logs.units import seconds_in_unit
from gpcert.model.dynamics import step_in_words, steps_agree

if TYPE_CHECKING:
    from gpcert.io.logs.reading import LogKeys

_COUNTDOWN_WORDS = {"remaining", "left", "countdown"}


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
        # The name of an entry in columns may state the unit, as t_min does.
        unit = seconds_in_unit(LogTable([(name, ())]), name) if name in keys.columns else None
        if unit and not (header and clock.in_seconds):
            clock = clock._replace(times=clock.times * unit, in_seconds=True)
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
    """Without the key `time`, use the likeliest clock that advances regularly, as `init` does."""
    names = keys.states + keys.inputs + (keys.next_states or ())
    signals = {
        table.header(name) for name in sources_of(names, keys.columns, table) if name in table
    }
    plain, backward = time_headers(table, TIME_NAMES), []
    for clock in likely_clocks(table, skips_faults=True):
        name, times = clock.name, clock.times
        if times.shape != starts.shape:
            continue
        if name in plain:
            if not keys.next_states:
                _require_oldest_first(name, times, starts)
        elif name in signals or (not clock.in_seconds and row_spacing(times, starts) == 1):
            continue  # A bare t that goes 0, 1, 2 may only count the rows.
        elif _is_regular(clock._replace(times=-times), starts, keys.every):
            backward += [clock] if _COUNTDOWN_WORDS.isdisjoint(words_in(name)) else []
            continue
        elif not _is_regular(clock, starts, keys.every):
            continue
        if _mostly_regular(times, starts, keys.every, 0.8):
            return clock
    if backward and not keys.next_states:
        _require_oldest_first(backward[0].name, backward[0].times, starts)
    return None


def _is_regular(clock: Clock, starts: BoolArray, every: int) -> bool:
    """A clock may start again with each run, so only what it does within runs counts."""
    within_runs = clock._replace(times=np.nancumsum(np.diff(clock.times)[~starts[1:]]))
    return runs_like_a_clock(within_runs) and _mostly_regular(clock.times, starts, every, 0.8)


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
