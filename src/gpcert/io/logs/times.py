"""A column of numbers, dates or clock times, in seconds."""

import re
import warnings
from typing import Any

import numpy as np

from gpcert._base.errors import InputError
from gpcert._base.values import Array, require
from gpcert.io.logs.cells import MISSING, is_text
from gpcert.io.logs.table import Table

_CLOCK = re.compile(r"\d+:\d\d:\d\d(\.\d+)?")
# What pandas does not read: a decimal comma, a year of two digits, and 1:05:00 PM with no date.
_RESPELLINGS = {
    r"(:\d\d),": r"\1.",
    r"^(\d\d?[./]\d\d?[./])(\d\d)\b": r"\g<1>20\2",
    r"^([\d:.]+ ?[AaPp][Mm])$": r"1/1/2000 \1",
}
_UNITS = {
    1e-9: "ns nsec nanoseconds",
    1e-6: "us μs usec micros microseconds",
    1e-3: "ms msec millis milliseconds",
    1.0: "s sec secs seconds",
    60.0: "min mins minutes",
    3600.0: "h hr hrs hours",
    86400.0: "d day days",
}
_SECONDS = {word: size for size, words in _UNITS.items() for word in words.split()}
# Spreadsheets count days from 1900, and these are the years 2000 and 2100.
_SERIAL_DATES = (36526, 73051)
_LATEST_UNIX_SECONDS = 1e11
# One column may leave out zero fractions of a second, or the time of day at midnight.
_MAX_SPELLINGS = 3


def seconds(table: Table, name: str) -> Array:
    cells = table.cells(name)
    require(cells.ndim == 1, f"the time {name!r} must be one column")
    if _is_dated(cells):
        return _seconds_of_dates(table, name)
    return table.numbers(name) * (_unit(table, name) or 1.0)


def require_known_unit(table: Table, name: str, spacing: float) -> None:
    """Bare numbers are seconds, unless they look like dates in another unit."""
    if _unit(table, name) or _is_dated(table.cells(name)) or not spacing > 0:
        return
    first = np.nanmin(table.numbers(name))
    is_round = abs(float(f"{spacing:.2g}") / spacing - 1) < 1e-4
    is_serial = _SERIAL_DATES[0] < first < _SERIAL_DATES[1] and spacing < 1e-3 and not is_round
    require(
        not is_serial and not first > _LATEST_UNIX_SECONDS,
        f"{name!r} starts at {first:.12g}, which may not be seconds; give its unit in the header, "
        f"as in '{name} ({'days' if is_serial else 'ms'})', or convert it in columns",
    )


def _is_dated(cells: np.ndarray) -> bool:
    kind = cells.dtype.kind
    return kind in "mM" or (kind in "OU" and any(is_text(str(cell)) for cell in cells[:3]))


def _unit(table: Table, name: str) -> float | None:
    """The seconds in the unit that ends the header, or that stands under it."""
    after_name = re.findall(r"[^\W_]+", table.header(name))[1:][-1:]
    words = (word.strip(" ()[]").casefold() for word in (*after_name, *table.units(name)))
    return next((_SECONDS[word] for word in words if word in _SECONDS), None)


def _seconds_of_dates(table: Table, name: str) -> Array:
    import pandas as pd

    cells = pd.Series(table.cells(name))
    words = cells.astype(str).str.strip()
    given = words[cells.notna() & ~words.str.lower().isin(MISSING)]
    require(len(given), f"{name!r} is empty")
    plain = given
    for pattern, replacement in _RESPELLINGS.items():
        plain = plain.str.replace(pattern, replacement, regex=True)
    if cells.dtype.kind == "m" or _CLOCK.fullmatch(plain.iloc[0]):
        readings = [pd.to_timedelta(plain, errors="coerce")]
    else:
        dates = (_dates(plain, day_first=first) for first in (False, True))
        readings = [date - date.min() for date in dates]
    # Day and month matter only where the date changes, and there the shorter reading is right.
    spans = min(readings, key=lambda reading: (-reading.count(), reading.max()))
    if len(unread := given[spans.isna()]):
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
        # pandas guesses the form of an hour only if the 24-hour clock would show the same.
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
