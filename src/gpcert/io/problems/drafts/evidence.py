"""What a log's numbers say about its signals: which drive others, and whether a state is missing.

All of it is least squares on neighbouring rows. It only suggests what to write in a draft.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.io.logs.reading import Log
from gpcert.learning.subset import evenly

MAX_LAG = 3
_MAX_ROWS, _MAX_ADDED_STATES, _MAX_CROSSED = 4000, 4, 8
# Lags average a sensor's noise too, but that cannot halve the errors' variance.
_LAG_GAIN = np.log(2)


class Windows(NamedTuple):
    """`past[k]` is every signal k steps before a row, and `later` the states one step after it."""

    past: Array
    later: Array

    @classmethod
    def of(cls, log: Log) -> "Windows | None":
        """None if the log has too few unbroken stretches to tell anything."""
        count = log.successors.shape[1]
        breaks = np.cumsum(np.append(True, (log.successors[:-1] != log.rows[1:, :count]).any(1)))
        rows = np.flatnonzero(breaks[MAX_LAG:] == breaks[:-MAX_LAG]) + MAX_LAG
        if len(rows) < 3 * (MAX_LAG + 2) * log.rows.shape[1]:
            return None
        rows = rows[evenly(len(rows), _MAX_ROWS)]
        mean, spread = log.rows.mean(axis=0), np.maximum(log.rows.std(axis=0), 1e-100)
        past = np.array([log.rows[rows - lag] for lag in range(MAX_LAG + 1)])
        return cls((past - mean) / spread, (log.successors[rows] - mean[:count]) / spread[:count])


class _Regressions:
    """Least squares among the columns of one matrix, done on its small triangular factor."""

    def __init__(self, *blocks: Array) -> None:
        columns = np.hstack(blocks)
        self.rows = len(columns)
        self._factor = np.asarray(np.linalg.qr(columns - columns.mean(axis=0), mode="r"))

    def variance_left(self, targets: Sequence[int], regressors: Sequence[int]) -> Array:
        wanted, given = self._factor[:, targets], self._factor[:, regressors]
        errors = wanted - given @ np.linalg.lstsq(given, wanted, rcond=1e-10)[0]
        return (errors**2).sum(axis=0) / (self.rows - len(regressors) - 1)


class Influences:
    """Granger's test of which signals help to predict which. `windows` has them all as states.

    A figure is the fall in the logarithm of the errors' variance, beyond what chance gives.
    """

    def __init__(self, windows: Windows) -> None:
        self._count, self._fits = windows.later.shape[1], _Regressions(windows.later, *windows.past)
        self._floors = 1e-6 * (windows.later - windows.past[0]).var(axis=0) + 1e-20

    def driven(self, signal: int, *, given_present: bool = False) -> float:
        """What the others' past tells of a signal, beyond its own past.

        A controller's output follows from the others' present, so it is not driven given that.
        """
        others = self._others(signal)
        known = self._past([signal]) + (others if given_present else [])
        return self._gain([signal], known, self._past(others))

    def drives(self, signal: int) -> float:
        """The most that its past tells of another signal, beyond the past of all the rest."""
        others = self._others(signal)
        return self._gain(others, self._past(others), self._past([signal]))

    def _others(self, signal: int) -> list[int]:
        return [other for other in range(self._count) if other != signal]

    def _past(self, signals: list[int]) -> list[int]:
        return [self._count * (lag + 1) + at for lag in range(MAX_LAG + 1) for at in signals]

    def _gain(self, targets: list[int], known: list[int], added: list[int]) -> float:
        before, after = (
            self._fits.variance_left(targets, given) + self._floors[targets]
            for given in (known, known + added)
        )
        chance = (10 + 4 * np.sqrt(2 * len(added))) / self._fits.rows
        return max(float(np.log(before / after).max()) - chance, 0.0)


def jumps(values: Array) -> bool:
    """Whether it moves in large jumps, as a commanded input does. A state changes gradually."""
    moves = np.abs(np.diff(values))
    return bool(moves.any() and np.median(moves[moves > 0]) > 0.5 * values.std())


def roughness(values: Array) -> float:
    """A row's usual move, as a share of the signal's spread."""
    return float(np.diff(values).std() / max(values.std(), 1e-100)) if len(values) > 1 else 0.0


def rows_above_noise(states: Array) -> int:
    """The rows that a step must span for the states, a row for each, to move more than their noise.

    A sensor's noise makes each move undo part of the last. The result is 1 if no span helps.
    """

    def is_mostly_noise(values: Array) -> bool:
        moves = np.diff(values)
        return bool(roughness(values) < 0.2 and moves[1:] @ moves[:-1] < -0.25 * (moves @ moves))

    spans = (every for every in (1, 2, 5, 10, 20, 50, 100) if states.shape[1] >= 200 * every)
    return next((n for n in spans if not all(map(is_mostly_noise, states[:, ::n]))), 1)


def faint_inputs(log: Log) -> list[int]:
    """The inputs that explain under a fifth of what the other variables leave of every state."""
    count, width = log.successors.shape[1], log.rows.shape[1]
    columns = np.hstack([log.successors, log.rows])[evenly(len(log.rows), _MAX_ROWS)]
    fits = _Regressions(columns / np.maximum(columns.std(axis=0), 1e-100))
    variables = list(range(count, count + width))
    left = fits.variance_left(range(count), variables) + 1e-20
    without = (
        fits.variance_left(range(count), [at for at in variables if at != dropped])
        for dropped in variables[count:]
    )
    return [at for at, more in enumerate(without) if (0.8 * more < left).all()]


def follower(first: Array, second: Array) -> int | None:
    """Of two signals that are nearly one, which lags behind the other. None if they differ."""
    if len(first) < 10 or np.std(first - second) > 0.05 * first.std():
        return None
    return int(np.dot((first - second)[1:], np.diff(second + first)) > 0)


def missing_lags(log: Log) -> dict[int, int]:
    """For each state or input whose past predicts the states much better, how many lags to add."""
    if (windows := Windows.of(log)) is None:
        return {}
    now, count = windows.past[0], windows.later.shape[1]
    moves = windows.later - now[:, :count]
    # Without these terms, lags would also make up for a plant's curvature.
    products = [now[:, [at]] * now[:, at:] for at in range(now.shape[1])]
    products = products if now.shape[1] <= _MAX_CROSSED else [now**2]
    terms = np.hstack([now, *products, now**3])
    terms = terms if len(now) > 5 * terms.shape[1] else now
    fits, width = _Regressions(moves, *windows.past[1:], terms), now.shape[1]
    current = list(range(count + MAX_LAG * width, count + MAX_LAG * width + terms.shape[1]))
    # Errors of a tenth of a state's usual move are not worth another state.
    floors = 0.01 * moves.var(axis=0) + 1e-30

    def errors(lags: dict[int, int]) -> Array:
        added = [count + lag * width + at for at, depth in lags.items() for lag in range(depth)]
        return np.log(fits.variance_left(range(count), current + added) + floors)

    lags: dict[int, int] = {}
    while True:
        options = [
            lags | {signal: depth}
            for signal in range(now.shape[1])
            for depth in range(lags.get(signal, 0) + 1, MAX_LAG + 1)
        ]
        options = [option for option in options if sum(option.values()) <= _MAX_ADDED_STATES]
        before = errors(lags)
        gains = np.array([np.max(before - errors(option)) for option in options])
        if not (gains > _LAG_GAIN).any():
            return lags
        sizes = np.array([sum(option.values()) for option in options])
        lags = options[np.argmax(np.where(gains > _LAG_GAIN, gains - _LAG_GAIN * sizes, -np.inf))]
