"""Which rows of a log are one step apart: episodes, gaps in time, and `every`."""

import re
import warnings

import numpy as np

from gpcert.errors import InputError
from gpcert.io.columns import Steps
from gpcert.io.table import MISSING, Table, is_text
from gpcert.values import Array, BoolArray, require

_CLOCK = re.compile(r"\d+:\d\d:\d\d(\.\d+)?")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "min": 60.0, "h": 3600.0}


def seconds(table: Table, name: str) -> Array:
    """A column of numbers, dates or clock times, in seconds. Its header may give a unit."""
    cells = table.cells(name)
    require(cells.ndim == 1, f"the time {name!r} must be one column")
    dated = cells.dtype.kind in "mM" or (
        cells.dtype.kind in "OU" and any(is_text(str(cell)) for cell in cells[:3])
    )
    if dated:
        return _seconds_of_dates(table, name)
    unit = re.split(r"[\W_]+", table.header(name).rstrip(")]"))
    return table.numbers(name) * _SECONDS.get(unit[-1] if len(unit) > 1 else "", 1.0)


def _seconds_of_dates(table: Table, name: str) -> Array:
    import pandas as pd

    cells = pd.Series(table.cells(name))
    words = cells.astype(str).str.strip().str.replace(r"(?<=:\d\d),", ".", regex=True)
    is_given = (cells.notna() & ~words.str.lower().isin(MISSING)).to_numpy()
    require(is_given.any(), f"{name!r} is empty")
    first = words[is_given].iloc[0]
    if cells.dtype.kind == "m" or _CLOCK.fullmatch(first):
        readings = [pd.to_timedelta(words, errors="coerce")]
    else:
        dates = (
            pd.to_datetime(words, format=form, utc=True, errors="coerce")
            for form in _date_formats(first)
        )
        readings = [date - date.min() for date in dates]
    # Day and month matter only where the date changes, and there the shorter reading is right.
    spans = min(readings, key=lambda reading: (-reading.count(), reading.max()))
    for row in np.flatnonzero(spans.isna().to_numpy() & is_given).tolist():
        raise InputError(
            f"{table.place(row)}, column {name!r}: {words[row][:40]!r} is not a time; use "
            "seconds, 13:05:00.5 or 2024-01-31 13:05:00.5, or leave time out and give dt"
        )
    return np.asarray(spans.dt.total_seconds(), dtype=np.float64)


def _date_formats(example: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}-", example):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(example[:80], dayfirst=first) for first in (False, True)]
    return [guess or "ISO8601" for guess in guesses]


def episode_starts(labels: np.ndarray) -> BoolArray:
    """Whether each row's label is not that of the row before. Empty cells continue an episode."""
    labels = labels.astype(str) if labels.dtype.kind == "O" else labels
    is_given = (
        ~np.isin(labels, ["nan", "None", "<NA>", ""])
        if labels.dtype.kind == "U"
        else labels == labels
    )
    starts = np.arange(len(labels)) == 0
    given = labels[is_given]
    starts[np.flatnonzero(is_given)[1:]] = given[1:] != given[:-1]
    return starts


def row_spacing(times: Array, starts: BoolArray) -> float:
    """The usual time from one row to the next. NaN if time never advances."""
    spans = np.diff(times)[~starts[1:]]
    spans = spans[spans >= 0]
    if not spans.any():
        return np.nan
    usual = np.quantile(spans, 0.5, method="higher")
    # Coarse stamps repeat and then jump, so that their median is zero.
    return float(spans[np.abs(spans - usual) <= 0.5 * usual].mean() if usual else spans.mean())


def find_steps(starts: BoolArray, times: Array | None, every: int) -> tuple[Steps, BoolArray]:
    """The steps, and the rows at which the model's steps begin: each run's every n-th.

    A step is whole if it lasts as long as usual, to within half a row or a tenth of itself.
    """
    if times is not None:
        starts = starts | (np.diff(times, prepend=np.nan) < 0)
    runs, rows = np.cumsum(starts), np.arange(len(starts))
    whole = np.zeros(len(starts), dtype=bool)
    whole[:-every] = runs[every:] == runs[:-every]
    if times is not None:
        spans = (times[every:] - times[:-every]) / row_spacing(times, starts)
        whole[:-every] &= np.abs(spans - every) <= max(0.5, 0.1 * every)
    within_run = rows - np.maximum.accumulate(np.where(starts, rows, 0))
    return Steps(every, whole), within_run % every == 0
