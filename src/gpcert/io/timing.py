"""Which rows of a log are one step apart: episodes, gaps in time, and `every`."""

import re

import numpy as np

from gpcert.errors import InputError
from gpcert.io.columns import Steps
from gpcert.io.table import Table, is_text
from gpcert.values import Array, BoolArray, require

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "min": 60.0, "h": 3600.0}


def seconds(table: Table, name: str) -> Array:
    """A column of numbers, ISO dates or clock times, in seconds. Its header may give a unit."""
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
    words = cells.astype(str).str.strip().str.replace(",", ".")
    dates = pd.to_datetime(words, format="ISO8601", utc=True, errors="coerce")
    spans = dates - dates.min() if dates.notna().any() else pd.to_timedelta(words, errors="coerce")
    for row in np.flatnonzero(spans.isna() & cells.notna()):
        if is_text(words[row]):
            raise InputError(
                f"{table.place(row)}, column {name!r}: {words[row][:40]!r} is not a time; use "
                "seconds, 13:05:00.5 or 2024-01-31 13:05:00.5, or leave time out and give dt"
            )
    return spans.dt.total_seconds().to_numpy(dtype=np.float64)


def episode_starts(labels: np.ndarray) -> BoolArray:
    """Whether each row's label is not that of the row before. Empty cells continue an episode."""
    import pandas as pd

    codes = pd.factorize(pd.Series(labels).ffill())[0]
    return np.diff(codes, prepend=-2) != 0


def row_spacing(times: Array, starts: BoolArray) -> float:
    """The usual time from one row to the next. NaN if time never advances."""
    spans = np.diff(times)[~starts[1:]]
    spans = spans[spans >= 0]
    if not spans.any():
        return np.nan
    # Coarse stamps repeat and then jump, so that the median says nothing.
    median = np.median(spans) or np.inf
    return float(
        spans[(spans <= 1.5 * median) & (spans >= 0.5 * median)].mean()
        if median < np.inf
        else spans.mean()
    )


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
