"""From logs to transitions: each row of states and inputs, with the states one step later."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.values import Array, BoolArray, require, require_moderate
from gpcert.io.logs.columns import Columns, names_used
from gpcert.io.logs.steps import episode_starts, find_steps, row_spacing
from gpcert.io.logs.table import MAX_ROWS, Table
from gpcert.io.logs.table_files import read_table
from gpcert.io.logs.times import require_known_unit, seconds
from gpcert.io.problems.schema import Keys, as_list

MAX_TABLES = 10_000
MAX_EVERY = 10_000
MAX_FORMULAS = 64
TIME_NAMES = ("time", "timestamp", "time_s", "time_ms")


class Log(NamedTuple):
    """In the log's order. `dropped` counts the steps lost to gaps and missing values."""

    rows: Array
    successors: Array
    dt: float | None
    dropped: int


class LogKeys(Keys):
    """The keys of `[model]` that say how to read a log."""

    states: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    next_states: tuple[str, ...] | None = None
    columns: dict[str, str] = {}  # noqa: RUF012
    episode: str | None = None
    time: str | None = None
    dt: float | None = None
    every: int = 1

    @property
    def step_seconds(self) -> float | None:
        require(self.dt is None or 0 < self.dt < 1e100, "dt must be a positive number of seconds")
        require(1 <= self.every <= MAX_EVERY, f"every must be 1 to {MAX_EVERY}")
        return None if self.dt is None else self.dt * self.every


def read_transitions(data: Any, keys: LogKeys, folder: Path = Path()) -> Log:
    """`data` is a table or a list of them: paths relative to `folder`, or tables in memory."""
    dt, sources, parts = keys.step_seconds, as_list(data), []
    require(1 <= len(sources) <= MAX_TABLES, f"data needs 1 to {MAX_TABLES:,} tables")
    require(len(keys.columns) <= MAX_FORMULAS, f"columns has at most {MAX_FORMULAS} entries")
    if keys.next_states is not None:
        require(len(keys.next_states) == len(keys.states), "next_states needs a column per state")
        require(keys.every == 1, "every cannot be used with next_states, which fix the step")
    names = [
        *keys.states,
        *keys.inputs,
        *(keys.next_states or ()),
        *filter(None, [keys.time, keys.episode]),
    ]
    wanted, total = names_used(names, keys.columns), 0
    for number, source in enumerate(sources, 1):
        named = isinstance(source, str | os.PathLike)
        with located(source if named else f"data, table {number}"):
            table = read_table(folder / source if named else source, wanted)
            parts.append(table_transitions(table, keys))
        total += len(parts[-1].rows) + parts[-1].dropped
        require(total <= MAX_ROWS, f"data has at most {MAX_ROWS:,} steps in all")
    lengths = [part.dt for part in parts if part.dt is not None]
    if lengths:
        require(
            max(lengths) <= 1.1 * min(lengths),
            f"the logs' steps differ, from {min(lengths):g} to {max(lengths):g} s; a model has one",
        )
    return Log(
        np.vstack([part.rows for part in parts]),
        np.vstack([part.successors for part in parts]),
        dt or (float(np.median(lengths)) if lengths else None),
        sum(part.dropped for part in parts),
    )


@np.errstate(all="ignore")
def table_transitions(table: Table, keys: LogKeys) -> Log:
    count = _row_count(table, keys)
    starts = _episode_starts(table, keys, count)
    times = _times(table, keys, starts)
    steps = find_steps(starts, times, keys.every)
    columns, used = Columns(table, keys.columns, keys.inputs, steps), steps.used
    rows = _stacked(columns, keys.states + keys.inputs, count)
    if keys.next_states is None:
        successors = np.roll(rows[:, : len(keys.states)], -keys.every, axis=0)
        used = used & find_steps(starts, None, keys.every).whole
        usable = used & steps.whole
    else:
        successors, usable = _stacked(columns, keys.next_states, count), used
    for state, name in enumerate(keys.states):
        successors[:, state] += columns[name].turns(rows[:, state], successors[:, state])
    finite = np.isfinite(np.hstack([rows, successors]))
    usable = usable & finite.all(axis=1)
    if not usable.any():
        raise InputError(_why_empty(keys, finite[used]))
    require_moderate("the data", rows[usable], successors[usable])
    spacing = row_spacing(times, starts) if keys.time and times is not None else np.nan
    dt = spacing * keys.every if spacing > 0 and keys.next_states is None else None
    return Log(rows[usable], successors[usable], dt, int(used.sum() - usable.sum()))


def _row_count(table: Table, keys: LogKeys) -> int:
    used = [name for name in names_used(keys.states + keys.inputs, keys.columns) if name in table]
    if not used:
        # Evaluating a state names the column that is missing.
        Columns(table, keys.columns, steps=find_steps(np.zeros(0, bool), None, 1))[keys.states[0]]
    count = max((len(np.atleast_1d(table.cells(name))) for name in used), default=0)
    require(count, "the table has no rows")
    return count


def _episode_starts(table: Table, keys: LogKeys, count: int) -> BoolArray:
    name = keys.episode or ("episode" if "episode" in table else None)
    if name is None:
        return np.arange(count) == 0
    with located("episode"):
        header = _header_of(table, keys, name)
        labels = table.cells(header) if header else Columns(table, keys.columns)[name].values
        require(np.shape(labels) == (count,), f"{name!r} must be one column, as long as the others")
        return episode_starts(labels)


def _header_of(table: Table, keys: LogKeys, name: str) -> str | None:
    """The header that `name` stands for, or None if it stands for a formula."""
    source = keys.columns.get(name, name)
    return None if name in keys.columns and source not in table else source


def _times(table: Table, keys: LogKeys, starts: BoolArray) -> Array | None:
    if keys.time is None:
        return _unnamed_times(table, keys, starts)
    with located("time"):
        header = _header_of(table, keys, keys.time)
        times = seconds(table, header) if header else Columns(table, keys.columns)[keys.time].values
        require(
            np.shape(times) == starts.shape,
            f"{keys.time!r} must be one column, as long as the others",
        )
        if keys.next_states:
            return times
        _require_oldest_first(keys.time, times, starts)
        if header:
            require_known_unit(table, header, row_spacing(times, starts))
        require(
            len(times) <= keys.every or _mostly_regular(times, starts, keys.every, 0.5),
            f"{keys.time!r} is too irregular: over half of the steps are not of the usual length; "
            "use a larger every, resample the log, or leave time out and give dt",
        )
        return times


def _unnamed_times(table: Table, keys: LogKeys, starts: BoolArray) -> Array | None:
    """A column that is plainly the time shows the gaps, even if the file does not name it."""
    for name in TIME_NAMES:
        try:
            times = seconds(table, name)
        except InputError:  # There is no such column, or it holds no times.
            continue
        if times.shape == starts.shape:
            if not keys.next_states:
                _require_oldest_first(table.header(name), times, starts)
            if _mostly_regular(times, starts, keys.every, 0.8):
                return times
    return None


def _require_oldest_first(name: str, times: Array, starts: BoolArray) -> None:
    """Read in that order, the log would give a model of the plant running backward."""
    spans = np.diff(times)[~starts[1:]]
    require(
        (spans < 0).sum() <= 5 * (spans > 0).sum(),
        f"{name!r} runs backward; sort the rows with the oldest first",
    )


def _mostly_regular(times: Array, starts: BoolArray, every: int, share: float) -> bool:
    with_time, without = (find_steps(starts, t, every).whole.sum() for t in (times, None))
    return bool(with_time >= share * without)


def _stacked(columns: Columns, names: Sequence[str], count: int) -> Array:
    return np.column_stack([np.broadcast_to(columns[name].values, count) for name in names])


def _why_empty(keys: LogKeys, finite: BoolArray) -> str:
    names = keys.states + keys.inputs + (keys.next_states or keys.states)
    if not len(finite):
        return f"no steps: a run needs at least {keys.every + 1} rows, or give next_states"
    name = names[int(finite.sum(axis=0).argmin())]
    return f"no steps without a gap or a missing value; {name!r} has the fewest finite values"
