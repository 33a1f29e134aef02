"""A log's time column: numbers, dates or clock times."""

import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gpcert._base.errors import InputError
from gpcert._base.values import Array, require
from gpcert.io.logs.cells import MISSING, is_number, is_text
from gpcert.io.logs.headers import words_in
from gpcert.io.logs.steps import is_periodic
from gpcert.io.logs.table import Clock, LogTable
from gpcert.io.logs.units import label_of, seconds_in_unit, split_time_unit
from gpcert.model.labels import stated_units

TIME_NAMES = ("time", "timestamp")
# Where a time must be found, these count too. WinCC's TimeString is truer than its Time_ms.
_LIKELY_NAMES = ("timestring", *TIME_NAMES, "t", "datetime", "tout", "xvalue", "lastchanged")
_TIME_WORDS = {"time", "timestamp", "stamp", "elapsed", "uptime", "epoch", "zeit", "temps"}
_TIME_WORDS |= {"timestamps", "runtime", "uhrzeit", "laufzeit", "messzeit", "zeitstempel", "tijd"}
_TIME_WORDS |= {"tiempo", "tempo", "czas", "время", "时间", "時間", "時刻"}
_TWO_FIELDS = re.compile(r"(\d{1,9}):([0-5]\d)(?:[.,](\d+))?")
_CLOCK = re.compile(r"\d+:\d\d:\d\d(\.\d+)?")
# These rewrite what pandas cannot read: a decimal comma, a two-digit year, and 1:05:00 PM alone.
_RESPELLINGS = {
    r"(:\d\d),": r"\1.",
    r"^(\d\d?[./]\d\d?[./])(\d\d)\b": r"\g<1>20\2",
    r"^([\d:.]+ ?[AaPp][Mm])$": r"1/1/2000 \1",
}
# The years 2000 and 2100 in days, as spreadsheets count them and as MATLAB's datenum does.
_SERIAL_DATES = ((36526, 73051), (730486, 767011))
# A Unix time above one of these is in that unit: in a longer one it would be millennia from now.
_UNIX_UNITS = {"ns": 1e17, "us": 1e14, "ms": 1e11}
# A column may mix formats, since some writers omit a fraction of zero or the time at midnight.
_MAX_SPELLINGS = 3
_FIRST_CELLS = 9  # These show what a column holds, even if one is at fault.


def read_clock(table: LogTable, name: str, *, skips_faults: bool = False) -> Clock:
    """With `skips_faults`, a cell that is no time is a missing value, and not an error."""
    cells, header = table.cells(name), table.header(name)
    require(cells.ndim == 1, f"the time {name!r} must be one column")
    if is_dated(cells):
        return _two_field_clock(table, name, skips_faults) or Clock(
            header, _seconds_of_dates(table, name, skips_faults), True
        )
    unit = seconds_in_unit(table, name)
    if skips_faults and cells.dtype.kind in "OU":
        kept = ["" if is_text(cell) else cell for cell in map(str, cells)]
        table = LogTable([(name, kept)], decimal=table.decimal)
    return Clock(header, table.numbers(name) * (unit or 1.0), unit is not None)


def _two_field_clock(table: LogTable, name: str, skips_faults: bool) -> Clock | None:
    """01:05.0 is minutes and seconds. 01:05 may be hours and minutes, unless the header tells."""
    cells = table.cells(name)
    if not any(_TWO_FIELDS.fullmatch(str(cell).strip()) for cell in cells[:_FIRST_CELLS]):
        return None
    times, has_fraction = np.full(len(cells), np.nan), False
    for row, cell in enumerate(map(str, cells)):
        # A stopwatch adds a field for the hours when it needs one.
        hours, _, rest = cell.partition(":") if cell.count(":") == 2 else ("0", "", cell)
        if (fields := _TWO_FIELDS.fullmatch(rest.strip())) and re.fullmatch(r" *\d{1,9}", hours):
            times[row] = (
                3600 * int(hours) + 60 * int(fields[1]) + float(f"{fields[2]}.{fields[3] or 0}")
            )
            has_fraction |= bool(fields[3]) or rest != cell
        elif not skips_faults and cell.strip().lower() not in MISSING:
            raise InputError(f"{table.place(row, name)}: {cell[:40]!r} is not a time")
    label = label_of(table, name).text.casefold()
    if has_fraction or re.search(r"\bm(m|in)?:s", label):
        return Clock(table.header(name), times, True)
    in_hours = re.search(r"\bhh?:m", label) is not None
    return Clock(table.header(name), times * (60 if in_hours else 1), in_hours)


def time_headers(table: LogTable, names: Sequence[str]) -> list[str]:
    """The headers that equal one of `names` once any unit is removed, in the order of `names`."""
    bare = {header: split_time_unit(header)[0] for header in table.headers}
    return [header for name in names for header in bare if bare[header] == name]


def likely_clocks(table: LogTable, *, skips_faults: bool = False) -> Iterator[Clock]:
    """The columns that may be the time, by their names, units or dates. The likeliest is first."""
    others = (header for header in table.headers if header and _may_be_time(table, header))
    seen = set()
    for header in itertools.chain(time_headers(table, _LIKELY_NAMES), others):
        if header not in seen:
            seen.add(header)
            with suppress(InputError):
                yield read_clock(table, header, skips_faults=skips_faults)


def is_called_time(header: str) -> bool:
    words = set(words_in(header))
    return split_time_unit(header)[0] in _LIKELY_NAMES or not _TIME_WORDS.isdisjoint(words)


def _may_be_time(table: LogTable, header: str) -> bool:
    with suppress(InputError):
        cells = np.atleast_1d(table.cells(header))
        has_stamps = cells.dtype.kind in "OU" and re.search(r"\d:\d\d", str(cells[:3]))
        is_timed = has_stamps or cells.dtype.kind in "mM" or seconds_in_unit(table, header)
        return bool(is_timed or is_called_time(header))
    return False


def runs_like_a_clock(clock: Clock) -> bool:
    """A temperature called T may rise too, but it has a unit of its own or no steady rate."""
    times = np.ravel(clock.times)[np.isfinite(np.ravel(clock.times))]
    if clock.name.startswith("T") and words_in(clock.name) == ["t"] and not clock.in_seconds:
        return not stated_units(clock.name) and advances(times) and is_periodic(times)
    return advances(times)


def advances(times: Array) -> bool:
    """Whether it runs like a clock, unlike a temperature called T."""
    spans = np.diff(times)
    return bool((spans > 0).sum() > 5 * (spans < 0).sum())


def with_dates(table: LogTable, clock: Clock) -> Clock:
    """Complete times of day with the column called Date, if there is one."""
    with suppress(InputError):
        hours, days = table.cells(clock.name), table.cells("date")
        if hours.shape == days.shape and re.match(r"\d\d?:\d\d", str(hours[0])):
            stamps = [f"{str(day).split(' ')[0]} {at}" for day, at in zip(days, hours, strict=True)]
            return read_clock(LogTable([(clock.name, stamps)]), clock.name)
    return clock


def require_unit_of_dates(clock: Clock, spacing: float) -> None:
    """Refuse times with no stated unit that look like dates counted in days, ms, µs or ns."""
    if clock.in_seconds or not spacing > 0:
        return
    first = np.nanmin(clock.times)
    is_round = abs(float(f"{spacing:.2g}") / spacing - 1) < 1e-4
    units = [unit for unit, least in _UNIX_UNITS.items() if first > least]
    if spacing < 1e-3 and not is_round and any(low < first < high for low, high in _SERIAL_DATES):
        units = ["days"]
    if units:
        raise InputError(
            f"{clock.name!r} starts at {first:.12g}, which may not be seconds; give its unit in "
            f"the header, as in '{clock.name} ({units[0]})', or give dt, or convert it in columns"
        )


def is_dated(cells: np.ndarray) -> bool:
    kind = cells.dtype.kind
    if kind not in "OU":
        return kind in "mM"
    first = [str(cell) for cell in cells[:_FIRST_CELLS]]
    return sum(map(is_text, first)) > sum(map(is_number, first))


def _seconds_of_dates(table: LogTable, name: str, skips_faults: bool) -> Array:
    import pandas as pd

    cells = pd.Series(table.cells(name))
    words = cells.astype(str).str.strip()
    given = words[cells.notna() & ~words.str.lower().isin(MISSING)]
    require(len(given), f"{name!r} is empty")
    plain = given[given.str.contains(r"\d")]
    plain = plain if len(plain) else given
    for pattern, replacement in _RESPELLINGS.items():
        plain = plain.str.replace(pattern, replacement, regex=True)
    if cells.dtype.kind == "m" or _CLOCK.fullmatch(plain.iloc[0]):
        readings = [pd.to_timedelta(plain, errors="coerce")]
    else:
        dates = (_dates(plain, day_first=first) for first in (False, True))
        readings = [date - date.min() for date in dates]
    # 01/02 then 02/02 is a day or a month. Of the readings that parse most rows, take the shortest.
    spans = min(readings, key=lambda reading: (-reading.count(), reading.max()))
    unread = given[spans.reindex(given.index).isna()]
    if len(unread) > (len(given) / 2 if skips_faults else 0):
        raise InputError(
            f"{table.place(int(unread.index[0]), name)}: {unread.iloc[0][:40]!r} is not a time; "
            "use seconds, 13:05:00.5 or 2024-01-31 13:05:00.5, or leave time out and give dt"
        )
    return np.asarray(spans.dt.total_seconds().reindex(cells.index), dtype=np.float64)


def _dates(words: Any, *, day_first: bool) -> Any:
    """A series of dates, with NaT for what cannot be read."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    parts: list[Any] = []
    unread, orders = words, set()
    while len(unread) and len(parts) < _MAX_SPELLINGS:
        # pandas recognises AM/PM only in an hour that reads the same on the 24-hour clock.
        example = re.sub(r"\d+(:[\d:.]+ ?)[AaPp][Mm]", r"01\1AM", unread.iloc[0][:80])
        with warnings.catch_warnings(action="ignore"):
            guess = guess_datetime_format(example, dayfirst=day_first and not example[:4].isdigit())
        form = "ISO8601" if not guess or re.match(r"\d{4}-", example) else guess
        # Day and month must not change places part of the way down.
        orders.add(form.find("%d") < form.find("%m"))
        if len(orders) > 1:
            break
        dates = pd.to_datetime(unread, format=form, utc=True, errors="coerce")
        parts.append(dates.dropna())
        unread = unread[dates.isna()]
    return pd.concat([part for part in parts if len(part)] or parts).reindex(words.index)
