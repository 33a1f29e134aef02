"""What a log's numbers say about its signals: which drive others, and whether a state is missing.

All of it is least squares on neighbouring rows. It only suggests what to write in a draft.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.io.logs.alignment import unexplained
from gpcert.io.logs.reading import Log

MAX_LAG = 3
_MAX_ROWS, _MAX_ADDED_STATES = 4000, 4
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
        rows = rows[:: len(rows) // _MAX_ROWS + 1]
        if len(rows) < 3 * (MAX_LAG + 2) * log.rows.shape[1]:
            return None
        mean, spread = log.rows.mean(axis=0), np.maximum(log.rows.std(axis=0), 1e-100)
        past = np.array([log.rows[rows - lag] for lag in range(MAX_LAG + 1)])
        return cls((past - mean) / spread, (log.successors[rows] - mean[:count]) / spread[:count])

    def of_signals(self, signals: Iterable[int]) -> Array:
        return np.hstack(list(self.past[:, :, list(signals)]))

    def gain(self, target: int, known: Array, added: Array) -> float:
        """The fall in the logarithm of a signal's errors' variance, beyond what chance gives."""
        later = self.later[:, [target]]
        floor = 1e-6 * np.var(later[:, 0] - self.past[0, :, target]) + 1e-20
        before, after = (unexplained(later, on)[0] for on in (known, np.hstack([known, added])))
        chance = (10 + 4 * np.sqrt(2 * added.shape[1])) / len(later)
        return max(float(np.log((before + floor) / (after + floor))) - chance, 0.0)

    def driven(self, signal: int, *, given_present: bool = False) -> float:
        """How much the others' past tells of a signal, beyond its own past (Granger's test).

        A controller's output follows from the others' present, so it is not driven given that.
        """
        others = [other for other in range(self.later.shape[1]) if other != signal]
        known = self.of_signals([signal])
        known = np.hstack([known, self.later[:, others]]) if given_present else known
        return self.gain(signal, known, self.of_signals(others))

    def drives(self, signal: int) -> float:
        """The most that its past tells of another signal, beyond the past of all the rest."""
        others = [other for other in range(self.later.shape[1]) if other != signal]
        known, added = self.of_signals(others), self.of_signals([signal])
        return max((self.gain(other, known, added) for other in others), default=0.0)


def jumps(values: Array) -> bool:
    """Whether it moves in large jumps, as a commanded input does. A state changes gradually."""
    moves = np.abs(np.diff(values))
    return bool(moves.any() and np.median(moves[moves > 0]) > 0.5 * values.std())


def roughness(values: Array) -> float:
    """A row's usual move, as a share of the signal's spread."""
    return float(np.diff(values).std() / max(values.std(), 1e-100))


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
    terms = np.hstack([now, *products, now**3])
    terms = terms if len(now) > 5 * terms.shape[1] else now

    def errors(lags: dict[int, int]) -> Array:
        added = [windows.past[1 : depth + 1, :, signal].T for signal, depth in lags.items()]
        # Errors of a tenth of a state's usual move are not worth another state.
        left = unexplained(moves, np.hstack([terms, *added]))
        return np.log(left + 0.01 * moves.var(axis=0) + 1e-30)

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
