"""The search for one GP's hyperparameters, in units of the data's own spread."""

import numpy as np

from gpcert.learning.ascent import Summit, ascend
from gpcert.learning.likelihood import Likelihood
from gpcert.learning.settings import GpSettings
from gpcert.learning.transitions import Transitions
from gpcert.values import Array, IntArray

# Length scales are relative to each variable's standard deviation, and the other two to the root
# mean square of the targets. A proof bounds the mean by signal_std times its RKHS norm, and its
# rounding by signal_std/noise_std, so neither may grow without limit.
_LENGTHSCALE_RANGE = (0.02, 1e5)
_SIGNAL_RANGE = (1e-4, 300.0)
_NOISE_RANGE = (1e-5, 10.0)
_NOISE_OVER_SIGNAL = 2e-5

# Length scale, signal and noise of the starts that are always tried.
_STARTS = ((1.5, 1.0, 0.2), (6.0, 4.0, 0.05), (0.4, 0.7, 0.3))
_RANDOM_STARTS = 2
# Chance patterns in noise favour short length scales by a few nats, and make a rough model.
_SHORT, _SHORT_HANDICAP = np.log(0.25), 4.0
# A GP that gains fewer nats than this over pure noise may be such a pattern.
_CLEAR_GAIN = 30.0


class HyperparameterSearch:
    """Remembers its best summits, so that a search on few rows can start one on more."""

    def __init__(self, settings: GpSettings, data: Transitions, targets: Array) -> None:
        self._settings = settings
        self._seen = ~np.isinf(settings.values)
        self._spread = float(np.sqrt(np.mean(targets**2))) or 1.0
        self._units = np.append(data.scales, [self._spread] * 2)[self._seen]
        self._data, self._targets = data, targets
        self._jitter = _NOISE_OVER_SIGNAL if settings.free[-1] else 0.0
        self._lengths = int(self._seen.sum()) - 2
        ranges = np.array([_LENGTHSCALE_RANGE] * self._lengths + [_SIGNAL_RANGE, _NOISE_RANGE])
        given = np.maximum(settings.values[self._seen] / self._units, 1e-100)[:, None]
        self._low, self._high = np.log(np.where(np.isnan(given), ranges, given)).T
        self._starts = self._first_starts()

    def climb(self, chosen: IntArray, starts: int | None = None, tolerance: float = 0.003) -> None:
        """Maximise the likelihood of the chosen rows, from the best `starts` points so far."""
        rows = self._data.standardised[chosen][:, self._seen[:-2]]
        targets = self._targets[chosen] / self._spread
        likelihood = Likelihood(self._settings.form, rows, targets, self._jitter)
        summits = [
            ascend(likelihood, start, self._low, self._high, tolerance)
            for start in self._starts[:starts]
        ]
        best = max(summits, key=_merit)
        pure_noise = -0.5 * len(targets) * (1 + np.log(2 * np.pi * np.mean(targets**2) + 1e-300))
        if _is_rough(best) and best.value < pure_noise + _CLEAR_GAIN:
            low = np.append(np.clip(_SHORT, self._low, self._high)[:-2], self._low[-2:])
            smooth = np.append(np.zeros(self._lengths), [best.parameters[-2] - 1, 0.0])
            summits.append(ascend(likelihood, smooth, low, self._high, tolerance))
        summits.sort(key=_merit, reverse=True)
        gaps = -np.diff([max(_merit(summit), -1e300) for summit in summits], prepend=np.inf)
        self._starts = [s.parameters for s, gap in zip(summits, gaps, strict=True) if gap > 0.3]

    def best(self) -> GpSettings:
        """The settings with nothing left free, in the user's units."""
        found = np.full(len(self._seen), np.inf)
        found[self._seen] = np.exp(self._starts[0]) * self._units
        found[-1] = np.hypot(found[-1], self._jitter * found[-2])
        return self._settings.with_values(
            np.where(self._settings.free, found, self._settings.values)
        )

    def noise_floor(self) -> float:
        """The least noise_std that the search would have returned beside the best signal_std."""
        jitter = _NOISE_OVER_SIGNAL * self.best().signal_std
        return float(np.hypot(_NOISE_RANGE[0] * self._spread, jitter))

    def _first_starts(self) -> list[Array]:
        starts = [np.log([length] * self._lengths + [*rest]) for length, *rest in _STARTS]
        random = np.random.default_rng(0)
        for _ in range(_RANDOM_STARTS):
            starts.append(starts[0] + np.append(random.normal(0.3, 1.2, self._lengths), [0, 0]))
        return starts


def _is_rough(summit: Summit) -> bool:
    return bool((summit.parameters[:-2] < _SHORT - 1e-9).any())


def _merit(summit: Summit) -> float:
    return summit.value - _SHORT_HANDICAP * _is_rough(summit)
