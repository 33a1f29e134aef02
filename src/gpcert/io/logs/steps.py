"""Which rows of a log are one step apart: episodes, gaps in time, and `every`."""

from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.learning.checks.recording import hold_period


class Steps(NamedTuple):
    """A step spans `every` rows. `whole[i]` says that the one from row i has no gap in it.

    The model's steps begin at the `used` rows: each run's every n-th.
    """

    every: int
    whole: BoolArray
    used: BoolArray

    def before(self, values: Any, count: int = 1) -> Array:
        """At each row, the value so many steps earlier, or later if `count` is negative."""
        rows, span = len(self.whole), abs(count) * self.every
        starts = np.flatnonzero(self.whole[: max(rows - span, 0)])
        for step in range(1, abs(count)):
            starts = starts[self.whole[starts + step * self.every]]
        sources, places = (starts, starts + span) if count > 0 else (starts + span, starts)
        shifted = np.full(rows, np.nan)
        shifted[places] = np.broadcast_to(values, rows)[sources]
        return shifted

    def averaged(self, values: Any) -> Array:
        """At each used row, the mean over the step that starts there."""
        values = np.broadcast_to(values, self.whole.shape)
        if self.every == 1:
            return values
        firsts, means = np.flatnonzero(self.used), np.full(len(values), np.nan)
        is_full = np.diff(firsts, append=len(values)) == self.every
        means[firsts] = np.where(is_full, np.add.reduceat(values, firsts) / self.every, np.nan)
        return means


def aligned_with_updates(steps: Steps, starts: BoolArray, states: Array) -> Steps:
    """Begin steps where a held reading is fresh, or it would be paired with later inputs."""
    runs, rows = np.cumsum(starts), np.arange(len(starts))
    changes = (np.abs(np.diff(states, axis=0, prepend=states[:1])) > 0).T & ~starts
    periods = [hold_period(np.flatnonzero(changed), runs.astype(np.int64)) for changed in changes]
    period, changed = max(periods), changes[np.argmax(periods)]
    if period == 1 or steps.every % period:
        return steps
    # A reading may also be updated to the value that it had.
    latest = np.maximum.accumulate(np.where(changed | starts, rows, 0))
    is_fresh = changed[latest] & ((rows - latest) % period == 0)
    return steps._replace(used=is_fresh & (np.cumsum(is_fresh) % (steps.every // period) == 0))


def episode_starts(labels: np.ndarray) -> BoolArray:
    """Whether each row's label is not that of the row before. Empty cells continue an episode."""
    labels = labels.astype(str) if labels.dtype.kind == "O" else labels
    if labels.dtype.kind == "U":
        is_given = ~np.isin(labels, ["nan", "None", "<NA>", ""])
    else:
        is_given = labels == labels  # False for NaN and NaT.
    starts = np.arange(len(labels)) == 0
    given = labels[is_given]
    starts[np.flatnonzero(is_given)[1:]] = given[1:] != given[:-1]
    return starts


def row_spacing(times: Array, starts: BoolArray) -> float:
    """The usual time from one row to the next. NaN if time never advances."""
    spans = np.diff(times)[~starts[1:]]
    spans = spans[(spans >= 0) & (spans < np.inf)]
    if not spans.any():
        return np.nan
    usual = np.quantile(spans, 0.5, method="higher")
    # Coarse stamps repeat and then jump, so that their median is zero.
    return float(spans[np.abs(spans - usual) <= 0.5 * usual].mean() if usual else spans.mean())


def usual_spans(times: Array, *, is_exact: bool = False) -> BoolArray:
    """Whether each interval between samples is the median one, but for a logger's jitter."""
    spans = np.diff(times)
    usual = np.median(spans[np.isfinite(spans)]) if np.isfinite(spans).any() else 0.0
    return np.abs(spans - usual) < (0.01 if is_exact else 0.25) * usual


def is_periodic(times: Array, *, is_exact: bool = False) -> bool:
    """Whether samples come at a steady rate, unlike those logged on change or by a solver."""
    return bool(usual_spans(times, is_exact=is_exact).sum() >= max(1, 0.6 * (len(times) - 1)))


def find_steps(starts: BoolArray, times: Array | None, every: int) -> Steps:
    """A step is whole if it lasts as long as usual, to within half a row or a tenth of itself."""
    if times is not None:
        starts = starts | (np.diff(times, prepend=np.nan) < 0)
    runs, rows = np.cumsum(starts), np.arange(len(starts))
    whole = np.zeros(len(starts), dtype=bool)
    whole[:-every] = runs[every:] == runs[:-every]
    if times is not None:
        spans = (times[every:] - times[:-every]) / row_spacing(times, starts)
        whole[:-every] &= np.abs(spans - every) <= max(0.5, 0.1 * every)
    within_run = rows - np.maximum.accumulate(np.where(starts, rows, 0))
    return Steps(every, whole, within_run % every == 0)
