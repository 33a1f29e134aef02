"""Choosing among models by their free runs on parts of the log that they were not given."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import Generic, TypeVar

import numpy as np

from gpcert._base.errors import InputError
from gpcert._base.values import Array, BoolArray, IntArray
from gpcert._jit.threads import in_threads
from gpcert.learning.checks.faults import Fault, finding
from gpcert.learning.outputs.free_runs import free_runs
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Finding, Model, Scores

T = TypeVar("T")

# Every quarter of a short log is held out in turn. Of a longer one, only the end is.
_SHORT_LOG, _FOLDS, _HELD_SHARE = 1600, 4, 0.3
_MAX_HELD, _STRETCHES, _STRETCH_STEPS = 5000, 3, 1300  # the most steps to test on, and to fit to
_WARM_UP, _MAX_RUNS = 30, 20
# Runs are judged for as long as the best model's error stays below this share of each spread.
_FOLLOWS = 0.5
_LEAST_STEPS = 5
_LOST = 10.0  # No error counts for more than this many spreads.
# A model is as good as the best if its error is at most this multiple.
_AS_GOOD = 1.1


class Selection(Generic[T]):
    """`fit(choice, used)` makes a model from the steps that are `used`."""

    def __init__(self, measured: Transitions, fit: Callable[[T, BoolArray], Model]) -> None:
        self._fit, self._measured = fit, measured
        splits = _splits(len(measured))
        length = _run_length(measured, [held for _, held in splits])
        folds = ((used, _windows(measured, held, length)) for used, held in splits)
        self._folds = [(used, runs) for used, runs in folds if len(runs)]
        self._errors: dict[T, Array] = {}

    def best(self, choices: Iterable[T], as_good: float = _AS_GOOD) -> T:
        """The first of the choices that is as good as the best of them."""
        choices = list(dict.fromkeys(choices))
        new = [choice for choice in choices if choice not in self._errors]
        self._errors |= zip(new, in_threads(self._squared_errors, new), strict=True)
        errors = np.array([self.error(choice) for choice in choices])
        return choices[int(np.argmax(errors <= as_good * errors.min()))]

    @property
    def steps(self) -> int:
        """How far the runs are judged. On an unstable plant even a true model soon loses them."""
        follows = np.min([_so_far(each).max(axis=1) for each in self._errors.values()], axis=0)
        count = int(np.count_nonzero(np.maximum.accumulate(follows) < _FOLLOWS))
        return min(max(count, _LEAST_STEPS), len(follows))

    def errors(self, choice: T) -> Array:
        """Each output's root-mean-square error, over its standard deviation in the log."""
        return _so_far(self._errors[choice])[self.steps - 1]

    def error(self, choice: T) -> float:
        return float(np.sqrt(np.mean(self.errors(choice) ** 2)))

    def is_as_expected(self, model: Model, choice: T) -> bool:
        """Whether a fit to the whole log follows it as well as the choice's did when held out."""
        squares = np.concatenate([self._run_errors(lambda: model, runs) for _, runs in self._folds])
        errors = _so_far(squares.mean(axis=0))[self.steps - 1]
        return bool((errors <= 2 * self.errors(choice)).all())

    def scores(self, choice: T, linear: T, states: int, measured: list[int]) -> Scores:
        """Beside a `linear` choice's. Those of hidden states are NaN."""
        self.best([choice, linear])
        table = np.full((4, states), np.nan)
        for row, (step, each) in zip(
            table, product((0, self.steps - 1), (choice, linear)), strict=True
        ):
            row[measured] = (
                _so_far(self._errors[each])[step] * self._measured.scales[: len(measured)]
            )
        return Scores(table[0], table[1], table[2], table[3], self.steps)

    def finding(self, choice: T) -> Finding:
        data, errors = self._measured, self.errors(choice)
        sizes = zip(data.states, errors * data.scales[: len(errors)], strict=True)
        listed = ", ".join(f"{name} = {size:.3g}" for name, size in sizes)
        message = f"Held-out error over {self.steps} steps: {listed}."
        fault = Fault(
            f"{message} That is over half of an output's spread, so no model follows the rig. "
            "Log larger or slower moves of the inputs, and whatever else drives it.",
            True,
        )
        return finding("free_run", [fault] if errors.max() > _FOLLOWS else [], message)

    def _squared_errors(self, choice: T) -> Array:
        """(steps, outputs), averaged over the runs."""
        squares = [
            self._run_errors(partial(self._fit, choice, used), runs) for used, runs in self._folds
        ]
        return np.mean(np.concatenate(squares), axis=0)

    def _run_errors(self, model: Callable[[], Model], runs: Array) -> Array:
        count, warm_up = len(self._measured.states), min(_WARM_UP, (runs.shape[1] + 1) // 2)
        logged = runs[:, warm_up:, :count]
        try:
            with np.errstate(all="ignore"):
                found = free_runs(model(), list(runs), [warm_up] * len(runs))
        except (InputError, ValueError):  # The fit diverged.
            return np.full(logged.shape, _LOST**2)
        errors = (np.array(found)[:, warm_up:] - logged) / self._measured.scales[:count]
        return np.fmin(np.abs(errors), _LOST) ** 2


def _so_far(squares: Array) -> Array:
    """The root mean square up to each step."""
    return np.sqrt(np.cumsum(squares, axis=0) / np.arange(1, len(squares) + 1)[:, None])


def _splits(count: int) -> list[tuple[BoolArray, BoolArray]]:
    """For each fold, the steps to fit to, and those that are held out."""
    steps = np.arange(count)
    if count <= _SHORT_LOG:
        folds = steps * _FOLDS // count
        return [(folds != fold, folds == fold) for fold in range(_FOLDS)]
    first = round((1 - _HELD_SHARE) * count)
    used = (steps < first) & (steps % -(-first // _STRETCHES) < _STRETCH_STEPS)
    return [(used, (steps >= first) & (steps < first + _MAX_HELD))]


def _remaining(measured: Transitions, held: BoolArray) -> IntArray:
    """From each step, how many held-out ones follow in its run, itself included."""
    steps = np.arange(len(measured))
    ends = np.flatnonzero(~(measured.continued & held & np.roll(held, -1)))
    return (ends[np.searchsorted(ends, steps)] - steps + 1) * held


def _run_length(measured: Transitions, helds: list[BoolArray]) -> int:
    remaining = np.concatenate([_remaining(measured, held)[held] for held in helds])
    length = int(np.quantile(remaining, 0.8))
    if length < 2 * _LEAST_STEPS:
        raise InputError(
            f"outputs needs runs of at least {3 * _LEAST_STEPS} consecutive steps, and a log of a "
            "few hundred, to tell the hidden state from the past"
        )
    return length


def _windows(measured: Transitions, held: BoolArray, length: int) -> Array:
    """(runs, steps, outputs + inputs): equally long pieces of the held-out runs."""
    starts = np.flatnonzero(_remaining(measured, held) >= length)
    starts = starts[:: max(length // 16, len(starts) // _MAX_RUNS, 1)]
    return measured.rows[starts[:, None] + np.arange(length)]
