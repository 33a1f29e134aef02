"""From logs to transitions: each row of states and inputs, with the states one step later."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import ValidationError

from gpcert._base.errors import InputError, located
from gpcert._base.values import Array, BoolArray, IntArray, require, require_moderate
from gpcert.io.logs.columns import Columns, names_used, sources_of
from gpcert.io.logs.layouts import on_common_rows
from gpcert.io.logs.steps import aligned_with_updates, find_steps
from gpcert.io.logs.table import MAX_ROWS, LogTable
from gpcert.io.logs.table_files import read_table
from gpcert.io.logs.timing import blank_rows, header_of, row_clock, run_starts, step_length
from gpcert.io.logs.units import label_of
from gpcert.io.schema import Keys, as_list
from gpcert.model.dynamics import step_in_words
from gpcert.model.labels import Label, without_unit

MAX_TABLES = 10_000
MAX_EVERY = 10_000
MAX_FORMULAS = 64


class Log(NamedTuple):
    """The steps of a log in order: `rows` of states and inputs, and the next states.

    `dropped` counts the steps lost to gaps and missing values. `dt` and `dt_in_seconds` are as in
    a Model. `labels` gives the header and the units of each column that was read. `notes`
    say how signals that were sampled at different times were put on common rows.
    """

    rows: Array
    successors: Array
    dt: float | None
    dropped: int
    dt_in_seconds: bool
    time_name: str | None
    labels: dict[str, Label]
    notes: tuple[str, ...] = ()
    settings: str = "{}"  # for a model's `log_settings`


class LogRows(NamedTuple):
    """Every row of a table: its states and inputs, which may be NaN, and how it joins the rest."""

    values: Array
    is_step: BoolArray  # whether one of the model's steps begins there
    goes_on: BoolArray  # whether that step is whole, and ends where the next one begins
    run_ends: IntArray  # the first row after its run
    log: Log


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
    align: Literal["nearest", "hold"] | None = None
    decimal: Literal[",", "."] | None = None

    @property
    def step_seconds(self) -> float | None:
        require(self.dt is None or 0 < self.dt < 1e100, "dt must be a positive number of seconds")
        require(1 <= self.every <= MAX_EVERY, f"every must be 1 to {MAX_EVERY}")
        return None if self.dt is None else self.dt * self.every


class StoredLogKeys(LogKeys):
    """A model's `log_settings`: how its log was read, and the units that the columns stated."""

    labels: dict[str, Label] = {}  # noqa: RUF012

    @staticmethod
    def to_json(keys: LogKeys, log: Log) -> str:
        stored = keys.model_dump(include=set(LogKeys.model_fields), exclude_defaults=True)
        labels = {
            name: (text, sorted(units)) for name, (text, units) in log.labels.items() if units
        }
        return json.dumps(stored | ({"labels": labels} if labels else {}))

    @classmethod
    def from_json(cls, text: str) -> "StoredLogKeys":
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            raise InputError("the model's settings for reading logs are damaged") from None


def read_transitions(data: Any, keys: LogKeys, folder: Path = Path()) -> Log:
    """`data` is a table or a list of them: paths relative to `folder`, or tables in memory."""
    dt, sources = keys.step_seconds, as_list(data)
    require(1 <= len(sources) <= MAX_TABLES, f"data needs 1 to {MAX_TABLES:,} tables")
    require(len(keys.columns) <= MAX_FORMULAS, f"columns has at most {MAX_FORMULAS} entries")
    if keys.next_states is not None:
        require(len(keys.next_states) == len(keys.states), "next_states needs a column per state")
        require(keys.every == 1, "every cannot be used with next_states, which fix the step")
    wanted, total = _wanted(keys), 0
    parts: list[Log] = []
    places = []
    for number, source in enumerate(sources, 1):
        named = isinstance(source, str | os.PathLike)
        places.append(os.fspath(source) if named else f"table {number}")
        with located(source if named else f"data, table {number}"):
            table = read_table(folder / source if named else source, wanted)
            table.decimal = keys.decimal or table.decimal
            parts.append(table_transitions(table, keys))
        total += len(parts[-1].rows) + parts[-1].dropped
        require(total <= MAX_ROWS, f"data has at most {MAX_ROWS:,} steps in all")
    labels = _common_labels(parts, places)
    dt, in_seconds = (dt, True) if dt else _common_step(parts, places)
    return parts[0]._replace(
        rows=np.vstack([part.rows for part in parts]),
        successors=np.vstack([part.successors for part in parts]),
        dt=dt,
        dt_in_seconds=in_seconds,
        dropped=sum(part.dropped for part in parts),
        labels=labels,
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )


def _wanted(keys: LogKeys) -> list[str]:
    names = [*keys.states, *keys.inputs, *(keys.next_states or ())]
    return names_used([*names, *filter(None, [keys.time, keys.episode])], keys.columns)


def _common_labels(parts: list[Log], places: list[str]) -> dict[str, Label]:
    """For each column, the label that says the most about its unit. No other may contradict it."""
    fullest: dict[str, tuple[Label, str]] = {}
    for part, place in zip(parts, places, strict=True):
        for name, label in part.labels.items():
            known, known_place = fullest.setdefault(name, (label, place))
            require(
                not label.contradicts(known),
                f"the logs' units differ: {known_place} has {known.text}, but {place} has "
                f"{label.text}; convert one, or spell the units alike if they are the same",
            )
            if label.units > known.units:
                fullest[name] = label, place
    return {name: label for name, (label, _) in fullest.items()}


def _common_step(parts: list[Log], places: list[str]) -> tuple[float | None, bool]:
    """The step that the logs' time columns show, and whether it is in seconds."""
    timed = sorted((part.dt, at) for at, part in enumerate(parts) if part.dt)
    if not timed:
        return None, True
    shortest, longest = (
        f"{parts[at].time_name!r} of {places[at]} steps by "
        + step_in_words(step, in_seconds=parts[at].dt_in_seconds)
        for step, at in (timed[0], timed[-1])
    )
    require(
        timed[-1][0] <= 1.1 * timed[0][0],
        f"the logs' steps differ, and a model has one: {shortest}, but {longest}",
    )
    in_seconds = any(parts[at].dt_in_seconds for _, at in timed)
    return float(np.median([step for step, _ in timed])), in_seconds


def read_series(source: Any, keys: LogKeys) -> LogRows:
    """One table, row by row. Unlike `read_transitions`, it keeps rows with missing values."""
    table = read_table(source, _wanted(keys))
    table.decimal = keys.decimal or table.decimal
    series = _table_series(table, keys)
    dt = keys.step_seconds
    return series._replace(log=series.log._replace(dt=dt, dt_in_seconds=True)) if dt else series


def read_scalars(source: Any, names: Sequence[str], folder: Path) -> dict[str, float]:
    """Those of the names that are one number in a table, as a MAT file's constants are."""
    table = read_table(folder / source if isinstance(source, str | os.PathLike) else source, names)
    values = {name: np.ravel(table.numbers(name)) for name in names if name in table}
    distinct = {name: np.unique(each[np.isfinite(each)]) for name, each in values.items()}
    return {name: float(each[0]) for name, each in distinct.items() if len(each) == 1}


def table_transitions(table: LogTable, keys: LogKeys) -> Log:
    """The steps of one table. Its `dt` is the one that its time column shows."""
    return _table_series(table, keys).log


@np.errstate(all="ignore")
def _table_series(table: LogTable, keys: LogKeys) -> LogRows:
    aligned = None if keys.next_states else on_common_rows(table, keys)
    table = aligned.table if aligned else table
    count = _row_count(table, keys)
    is_blank, starts = blank_rows(table, count)
    starts |= aligned.starts if aligned else run_starts(table, keys, count)
    clock = aligned.clock if aligned else row_clock(table, keys, starts)
    steps = find_steps(starts, clock.times if clock else None, keys.every)
    if keys.every > 1:
        states = _stacked(Columns(table, keys.columns, keys.inputs, steps), keys.states, count)
        steps = aligned_with_updates(steps, starts, states)
    columns, used = Columns(table, keys.columns, keys.inputs, steps), steps.used & ~is_blank
    rows = _stacked(columns, keys.states + keys.inputs, count)
    if keys.next_states is None:
        successors = np.roll(rows[:, : len(keys.states)], -keys.every, axis=0)
        used = used & find_steps(starts, None, keys.every).whole
        usable = used & steps.whole
    else:
        successors, usable = _stacked(columns, keys.next_states, count), used
        _require_units_of_states(table, keys)
        # Two rows are a step apart only if the second begins where the first ends.
        starts[1:] |= (successors[:-1] != rows[1:, : len(keys.states)]).any(axis=1)
    # An angle that wraps around gets the successor that is nearest to it, not a jump of 2π.
    for state, name in enumerate(keys.states):
        successors[:, state] += columns[name].turns(rows[:, state], successors[:, state])
    goes_on = usable & ~np.append(starts[1:], True)
    finite = np.isfinite(np.hstack([rows, successors]))
    usable = usable & finite.all(axis=1)
    if not usable.any():
        raise InputError(_why_empty(keys, finite[used]))
    require_moderate("the data", rows[usable], successors[usable])
    log = Log(
        rows[usable],
        successors[usable],
        dt=step_length(clock, keys, starts) if clock else None,
        dropped=int(used.sum() - usable.sum()),
        dt_in_seconds=clock is None or clock.in_seconds,
        time_name=clock.name if clock else None,
        labels={name: label_of(table, name) for name in columns.read},
        notes=aligned.notes if aligned else (),
    )
    firsts = np.append(np.flatnonzero(starts), count)
    ends = firsts[np.searchsorted(firsts, np.arange(count), side="right")]
    return LogRows(rows, steps.used & ~is_blank, goes_on, ends, log)


def _require_units_of_states(table: LogTable, keys: LogKeys) -> None:
    for names in zip(keys.states, keys.next_states or (), strict=True):
        now, later = (header_of(table, keys, name) for name in names)
        # If two headers differ only in brackets, as x(k) and x(k+1) do, those are not units.
        if now and later and without_unit(table.header(now)) != without_unit(table.header(later)):
            first, second = label_of(table, now), label_of(table, later)
            require(
                not first.contradicts(second),
                f"the units of {first.text} and of its next state, {second.text}, differ; "
                "convert one in columns",
            )


def _row_count(table: LogTable, keys: LogKeys) -> int:
    sources = sources_of(keys.states + keys.inputs, keys.columns, table)
    used = [name for name in sources if name in table]
    if not used:
        # Evaluating a state raises the error that names the missing column.
        Columns(table, keys.columns, steps=find_steps(np.zeros(0, bool), None, 1))[keys.states[0]]
    count = max((len(np.atleast_1d(table.cells(name))) for name in used), default=0)
    require(count, "the table has no rows")
    return count


def _stacked(columns: Columns, names: Sequence[str], count: int) -> Array:
    return np.column_stack([np.broadcast_to(columns[name].values, count) for name in names])


def _why_empty(keys: LogKeys, finite: BoolArray) -> str:
    names = keys.states + keys.inputs + (keys.next_states or keys.states)
    if not len(finite):
        return f"no steps: a run needs at least {keys.every + 1} rows, or give next_states"
    name = names[int(finite.sum(axis=0).argmin())]
    cause = f"no steps without a gap or a missing value; {name!r} has the fewest finite values"
    if finite.any(axis=0).all() and not keys.time and not keys.next_states:
        return f"{cause}. If signals have rows of their own, name the column of times in time"
    return cause
