"""A model's free run on a log: its outputs from the logged inputs alone."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.errors import located
from gpcert._base.values import Array, BoolArray, require
from gpcert._base.wording import named
from gpcert.io.logs.reading import LogRows, read_series
from gpcert.io.logs.reuse import keys_for, require_like_fitted
from gpcert.learning.outputs.free_runs import free_runs
from gpcert.model.dynamics import Model

WARM_UP = 50


class FreeRun(NamedTuple):
    """`outputs` has a row for each of the log's. `errors` are of the `steps` after warm-up."""

    names: tuple[str, ...]
    outputs: Array
    errors: Array  # root mean square, for each output; NaN if it was not logged there
    steps: int

    def describe(self) -> str:
        if np.isnan(self.errors).all():
            return "The log has no outputs after the warm-up, so there is no error to report."
        return (
            f"Root-mean-square error of the free run, over {self.steps} steps after the warm-up: "
            f"{named(self.names, self.errors)}."
        )


@np.errstate(all="ignore")
def simulate(
    model: Model, log: Any, warm_up: int | None = None, settings: Mapping[str, Any] | None = None
) -> FreeRun:
    """`Model.simulate`, with the errors. `settings` are as for `validate`."""
    require(warm_up is None or warm_up >= 1, "the warm-up needs at least one row")
    keys, count = keys_for(model, log, settings), len(model.measured)
    with located(log if isinstance(log, str | os.PathLike) else "log"):
        series = read_series(log, keys)
        require_like_fitted(model, keys, series.log)
        runs = _runs(series, count)
        require(runs, "no run has finite inputs, and outputs to start from")
    values, every = series.values, keys.every
    warm_ups = [_warm_up(values[run, :count], warm_up, every) for run in runs]
    outputs, is_free = values[:, :count].copy(), np.zeros(len(values), bool)
    simulated = free_runs(model, [values[run] for run in runs], warm_ups)
    for run, rows, found in zip(runs, warm_ups, simulated, strict=True):
        # If a step spans several rows, those between are interpolated.
        spanned = np.arange(run[0], min(run[-1] + every, series.run_ends[run[-1]]))
        outputs[spanned] = np.column_stack([np.interp(spanned, run, column) for column in found.T])
        is_free[run[rows:]] = True
    return FreeRun(
        keys.states, outputs, _errors(outputs, values[:, :count], is_free), is_free.sum()
    )


def _runs(series: LogRows, count: int) -> list[np.ndarray]:
    """The rows of each run's steps, from its first reading on."""
    steps = np.flatnonzero(series.is_step)
    values = series.values[steps]
    goes_on = (series.goes_on[steps] & np.isfinite(values[:, count:]).all(axis=1))[:-1]
    is_read = np.split(np.isfinite(values[:, :count]).all(axis=1), np.flatnonzero(~goes_on) + 1)
    pieces = zip(np.split(steps, np.flatnonzero(~goes_on) + 1), is_read, strict=True)
    return [run[read.argmax() :] for run, read in pieces if read.any()]


def _warm_up(outputs: Array, rows: int | None, every: int) -> int:
    """In steps. It ends before a missing reading, and by default takes at most half of the run."""
    wanted = min(WARM_UP, (len(outputs) + 1) // 2) if rows is None else -(-rows // every)
    return int(np.cumprod(np.isfinite(outputs[:wanted]).all(axis=1)).sum())


def _errors(outputs: Array, logged: Array, is_free: BoolArray) -> Array:
    is_known = np.isfinite(logged) & is_free[:, None]
    squares = np.where(is_known, np.nan_to_num((outputs - logged) ** 2, nan=np.inf), 0.0)
    return np.sqrt(squares.sum(axis=0) / is_known.sum(axis=0))
