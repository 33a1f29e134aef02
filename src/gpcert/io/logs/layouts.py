"""Finds out whether a table's signals were sampled at different times, and if so aligns them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpcert._base.errors import InputError
from gpcert._base.values import Array, BoolArray, require
from gpcert.io.logs.alignment import Trace, align
from gpcert.io.logs.cells import as_number, is_number
from gpcert.io.logs.columns import sources_of
from gpcert.io.logs.headers import words_in
from gpcert.io.logs.long_tables import LongLayout, by_signal, long_layout
from gpcert.io.logs.steps import is_periodic, usual_spans
from gpcert.io.logs.table import Clock, LogTable, Sampling
from gpcert.io.logs.times import (
    TIME_NAMES,
    advances,
    is_called_time,
    is_dated,
    likely_clocks,
    read_clock,
    time_headers,
    with_dates,
)
from gpcert.io.logs.timing import blank_rows, named_clock, require_regular, run_starts

if TYPE_CHECKING:
    from gpcert.io.logs.reading import LogKeys


class Aligned(NamedTuple):
    """The signals that the keys use, on common rows. `notes` say what was done to them."""

    table: LogTable
    clock: Clock
    starts: BoolArray
    notes: tuple[str, ...]


def on_common_rows(table: LogTable, keys: LogKeys) -> Aligned | None:
    """None if the table's rows can be used as they stand."""
    sources = sources_of(keys.states + keys.inputs, keys.columns, table)
    missing = [name for name in sources if name not in table]
    layout = None if table.sampling else long_layout(table, missing)
    if layout and missing:
        table = pivoted(table, layout, keys)
        sources = sources_of(keys.states + keys.inputs, keys.columns, table)
    elif missing:
        return None
    elif layout and layout.is_named and not keys.episode and layout.tag not in sources:
        require(
            layout.value not in map(table.header, sources),
            f"{layout.value!r} mixes the signals that {layout.tag!r} names; use those names as "
            f'columns or, if they name runs, set episode = "{layout.tag}"',
        )
    headers = list(dict.fromkeys(map(table.header, sources)))
    signals = [header for header in headers if table.cells(header).ndim]
    if layout and missing:
        sampling = table.sampling
    else:
        sampling = _stated_sampling(table, signals, keys) or _sparse_sampling(table, signals, keys)
    return _aligned(table, headers, sampling, keys) if signals and sampling else None


def pivoted(table: LogTable, layout: LongLayout, keys: LogKeys) -> LogTable:
    count = len(table.cells(layout.tag))
    clocks = (clock for clock in _clocks(table, keys, count) if len(np.unique(clock.times)) > 1)
    if (clock := next(clocks, None)) is None:
        raise InputError(
            f"each row is a sample of the signal that {layout.tag!r} names, so the rows need "
            "times; name their column in time"
        )
    return by_signal(table, layout, with_dates(table, clock), _labelled_runs(table, keys, count))


def _labelled_runs(table: LogTable, keys: LogKeys, count: int) -> np.ndarray:
    """The same label is the same run, since the rows may be sorted by signal."""
    starts = run_starts(table, keys, count)
    name = keys.episode or "episode"
    if name not in table:
        return np.cumsum(starts)
    labels = np.unique(table.cells(name)[starts].astype(str), return_inverse=True)[1]
    return labels[np.cumsum(starts) - 1]


def _clocks(table: LogTable, keys: LogKeys, count: int) -> list[Clock]:
    if keys.time:
        return [named_clock(table, keys, keys.time, count)]
    return [clock for clock in likely_clocks(table) if clock.times.shape == (count,)]


def own_sampling(table: LogTable) -> dict[str, Sampling]:
    """By header, the times that the file gives to single signals."""
    return table.sampling or _paired_sampling(table) or _scope_sampling(table)


def _stated_sampling(table: LogTable, signals: list[str], keys: LogKeys) -> dict[str, Sampling]:
    stated = own_sampling(table)
    if not (owns := [stated[header] for header in signals if header in stated]):
        return {}
    clock, has_episodes = owns[0].clock, keys.episode or "episode" in table
    if all(np.array_equal(own.clock.times, clock.times, equal_nan=True) for own in owns):
        is_other_time = keys.time and _last_part(keys.time) != _last_part(clock.name)
        return {} if has_episodes or is_other_time else dict.fromkeys(signals, owns[0])
    require(not has_episodes, "episode cannot be used where signals have times of their own")
    for header in signals:
        require(header in stated, f"{header!r} has no times, and other signals each have their own")
    return stated


def _last_part(name: str) -> str:
    return name.rpartition(".")[2].casefold()


def _paired_sampling(table: LogTable) -> dict[str, Sampling]:
    """Each signal has its times in the column beside it, or a time's header comes again."""
    places = [at for at, name in enumerate(table.headers) if name]
    times = [at for at in places if is_called_time(name := table.headers[at]) or name[:2] == "X("]
    if len(times) < 2:
        return {}
    if len(places) == 2 * len(times) and times in (places[::2], places[1::2]):
        signals = [[at] for at in places if at not in times]
    elif all(owners := [_named_neighbour(table.headers, at) for at in times]):
        signals = owners
    elif len({table.headers[at] for at in times}) == 1:
        ends = [*times[1:], len(table.headers)]
        signals = [list(range(at + 1, end)) for at, end in zip(times, ends, strict=True)]
    else:
        return {}
    columns = [table.only(at) for at in times]
    # A column such as time_zone holds no times. One that has a bad cell is an error.
    firsts = (column.cells(column.headers[0]) for column in columns)
    if not all(cells.ndim == 1 and re.search(r"\d", str(cells[:5].tolist())) for cells in firsts):
        return {}
    clocks = _on_one_origin(columns)
    if not all(advances(clock.times) for clock in clocks):
        return {}
    # Clocks that never show the same time, such as a simulation's and the wall's, stamp one row.
    if max(np.nanmin(c.times) for c in clocks) > min(np.nanmax(c.times) for c in clocks):
        return {}
    return {
        table.headers[at]: Sampling(clock, np.cumsum(blank_rows(table, len(clock.times))[1]))
        for clock, group in zip(clocks, signals, strict=True)
        for at in group
    }


def _named_neighbour(headers: list[str], time: int) -> list[int]:
    """The place of the signal beside a time that bears its name, as in level time or X(CH1)."""
    words = set(words_in(headers[time].replace("X(", "", 1)))
    beside = (at for at in (time + 1, time - 1) if 0 <= at < len(headers))
    signals = (at for at in beside if headers[at] and not is_called_time(headers[at]))
    own = {at: set(words_in(re.sub(r"(?i)value ?y?$", "", headers[at]))) for at in signals}
    return [at for at in own if own[at] and own[at] <= words][:1]


def _on_one_origin(columns: list[LogTable]) -> list[Clock]:
    """Dates count from the earliest in their column, so several columns are read as one."""
    names = [column.headers[0] for column in columns]
    cells = [column.cells(name) for column, name in zip(columns, names, strict=True)]
    clocks = [read_clock(column, name) for column, name in zip(columns, names, strict=True)]
    if all(map(is_dated, cells)):
        joined = read_clock(LogTable([("time", np.concatenate(cells))]), "time").times
        parts = np.split(joined, np.cumsum([len(part) for part in cells])[:-1])
        return [clock._replace(times=part) for clock, part in zip(clocks, parts, strict=True)]
    return clocks


def _scope_sampling(table: LogTable) -> dict[str, Sampling]:
    """An oscilloscope gives its step once: under the header Increment, or as a header tInc = …"""
    steps = [
        cell for name in table.headers if name.lower() == "increment" for cell in table.units(name)
    ]
    steps += [name.partition("=")[2] for name in table.headers if re.match(r"(?i)tinc\s*=", name)]
    if not steps or not is_number(steps[0]):
        return {}
    rows = np.arange(len(table.cells(table.headers[0])), dtype=np.float64)
    counts: Array = table.numbers("X") if "X" in table else rows
    clock = Clock("X", counts * as_number(steps[0].strip()), True)
    return dict.fromkeys(table.headers, Sampling(clock, np.cumsum(blank_rows(table, len(rows))[1])))


def _sparse_sampling(table: LogTable, signals: list[str], keys: LogKeys) -> dict[str, Sampling]:
    """Signals that share a column of times, and leave their cells empty on the others' rows."""
    columns = [table.numbers(header) for header in signals]
    if len({len(column) for column in columns}) != 1 or not (count := len(columns[0])):
        return {}
    filled = np.array([~np.isnan(column).reshape(count, -1).all(axis=1) for column in columns])
    is_blank, starts = blank_rows(table, count)
    if filled[:, ~is_blank].all() or not filled.any(axis=1).all():
        return {}
    are_apart = filled.all(axis=0).sum() < 0.5 * filled.sum(axis=1).min()
    clocks = (clock for clock in _clocks(table, keys, count) if advances(clock.times[filled[0]]))
    if (clock := next(clocks, None)) is None:
        for header in time_headers(table, TIME_NAMES) if are_apart else ():
            read_clock(table, header)  # If a cell is at fault, this names it.
        return {}
    # Values that are just missing here and there leave the table as it is.
    if not (keys.align or are_apart or any(_skips_rows(clock, rows) for rows in filled)):
        return {}
    runs = np.cumsum(starts | run_starts(table, keys, count))
    return {
        header: Sampling(clock._replace(times=np.where(rows, clock.times, np.nan)), runs)
        for header, rows in zip(signals, filled, strict=True)
    }


def _skips_rows(clock: Clock, filled: BoolArray) -> bool:
    """Whether a signal passes over rows even when it keeps to its own steady rate."""
    times = clock.times[filled]
    skips = usual_spans(times) & (np.diff(np.flatnonzero(filled)) > 1)
    return is_periodic(times) and skips.sum() > max(2, 0.05 * len(times))


def _aligned(
    table: LogTable, headers: list[str], sampling: dict[str, Sampling], keys: LogKeys
) -> Aligned:
    def sources(names: list[str]) -> set[str]:
        return set(map(table.header, sources_of(names, keys.columns, table)))

    # A state that is the lag of an input does not make that input a measurement.
    measured = [name for name in keys.states if not keys.columns.get(name, "").startswith("lag(")]
    held = sources(list(keys.inputs)) - sources(measured)
    series, columns = [], {header: table.numbers(header) for header in headers}
    for header, values in columns.items():
        if values.ndim:
            clock, runs, _ = sampling[header]
            require(
                len(values) == len(clock.times),
                f"{header!r} has {len(values)} values, but its time has {len(clock.times)}",
            )
            runs = np.zeros(len(values), int) if runs is None else runs
            series.append(Trace(header, clock.times, values.reshape(len(values), -1), runs))
    clock, *others = (sampling[signal.name].clock for signal in series)
    require(
        all(other.in_seconds == clock.in_seconds for other in others),
        "only some of the signals' times state their unit; give it for all",
    )
    rows = align(series, held, keys, clock)
    require_regular(clock.name, rows.times, rows.starts, keys.every)
    columns |= {
        name: values[:, 0] if values.shape[1] == 1 else values
        for name, values in rows.values.items()
    }
    return Aligned(
        table.with_columns(columns), clock._replace(times=rows.times), rows.starts, rows.notes
    )
