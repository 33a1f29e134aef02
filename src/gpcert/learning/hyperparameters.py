"""The search for one GP's hyperparameters, in units of the data's own spread."""

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert.learning.ascent import Maximum, ascend
from gpcert.learning.likelihood import Likelihood
from gpcert.learning.settings import GpSettings
from gpcert.learning.transitions import Transitions

# Length scales are relative to each variable's standard deviation, and the other two to the root
# mean square of the targets. A proof bounds the mean by signal_std times its RKHS norm, and its
# rounding by signal_std/noise_std, so neither may grow without limit.
_LENGTHSCALE_RANGE = (0.02, 1e5)
_SIGNAL_RANGE = (1e-4, 300.0)
_NOISE_RANGE = (1e-5, 10.0)
NOISE_OVER_SIGNAL = 2e-5

# Length scale, signal and noise of the starts that are always tried.
_STARTS = ((1.0, 1.0, 0.3), (0.35, 0.7, 0.2), (6.0, 4.0, 0.05))
_RANDOM_STARTS, _MANY_VARIABLES = 4, 6
# Chance patterns in noise favour short length scales by a few nats, and make a rough model that
# takes the noise for signal. So a weak GP loses this many nats for each factor e by which they
# are short.
_ROUGHNESS_COST, _MAX_PENALTY = 3.0, 12.0
# Gains in log likelihood over pure noise: by chance, of a clear pattern, and of a strong one.
_CHANCE_GAIN, _CLEAR_GAIN, _STRONG_GAIN = 2.5, 20.0, 40.0
_DISTINCT, _STILL_LEADING = 0.5, 10.0  # in nats: between two maxima, and below the best
_ROUGH_TOLERANCE, _FINE_TOLERANCE = 0.1, 0.001


class HyperparameterSearch:
    """Remembers its best maxima, so that a search on few rows can start one on more."""

    def __init__(
        self, settings: GpSettings, data: Transitions, targets: Array, resolution: float
    ) -> None:
        """Targets below `resolution` may be mere rounding, and do not set the units."""
        self._settings = settings
        self._seen = ~np.isinf(settings.values)
        self._spread = max(float(np.sqrt(np.mean(targets**2))), resolution) or 1.0
        self._units = np.append(data.scales, [self._spread] * 2)[self._seen]
        self._data, self._targets = data, targets
        self._jitter = NOISE_OVER_SIGNAL if settings.free[-1] else 0.0
        self._lengths = int(self._seen.sum()) - 2
        # Among more variables the rows lie further apart, so a smooth GP needs longer scales.
        self._smooth = 0.5 * np.log(max(self._lengths / 3, 1))
        ranges = np.array([_LENGTHSCALE_RANGE] * self._lengths + [_SIGNAL_RANGE, _NOISE_RANGE])
        given = np.maximum(settings.values[self._seen] / self._units, 1e-100)[:, None]
        self._low, self._high = np.log(np.where(np.isnan(given), ranges, given)).T
        self._starts, self._is_clear = self._first_starts(), False

    def explore(self, chosen: IntArray) -> None:
        """Maximise the likelihood of the chosen rows from every start."""
        self._maximise(self._likelihood(chosen), self._first_starts(), _ROUGH_TOLERANCE)

    def extend(self, chosen: IntArray) -> None:
        """Go on to more rows, from the two best maxima and from some starts afresh.

        More rows can bring out a pattern that fewer hid, above all among many variables.
        """
        likelihood = self._likelihood(chosen)
        fresh = self._first_starts()[: min(self._lengths // 2, 2) if self._is_clear else 2]
        if not self._is_clear and self._lengths >= _MANY_VARIABLES:
            fresh[1] = self._best_lone_variable(likelihood)
        self._maximise(likelihood, self._starts[:2] + fresh, _ROUGH_TOLERANCE)

    def polish(self, chosen: IntArray) -> None:
        self._maximise(self._likelihood(chosen), self._starts[:1], _FINE_TOLERANCE)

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
        jitter = NOISE_OVER_SIGNAL * self.best().signal_std
        return float(np.hypot(_NOISE_RANGE[0] * self._spread, jitter))

    def _likelihood(self, chosen: IntArray) -> Likelihood:
        rows = self._data.standardised[chosen][:, self._seen[:-2]]
        targets = self._targets[chosen] / self._spread
        return Likelihood(self._settings.form, rows, targets, self._jitter)

    def _best_lone_variable(self, likelihood: Likelihood) -> Array:
        """A weak pattern in one variable is lost when a start lets all of them count."""
        best = Maximum(-np.inf, self._starts[0])
        for lengths in np.where(np.eye(self._lengths), 1.0, 30.0):
            start = np.clip(np.log([*lengths, 0.5, 0.9]), self._low, self._high)
            if found := likelihood(start, must_exceed=best.value):
                best = Maximum(found.value, start)
        return best.parameters

    def _maximise(self, likelihood: Likelihood, starts: list[Array], tolerance: float) -> None:
        targets = likelihood.targets
        maxima = [ascend(likelihood, start, self._low, self._high, tolerance) for start in starts]
        best = max(maxima, key=lambda maximum: maximum.value)
        pure_noise = -0.5 * len(targets) * (1 + np.log(2 * np.pi * np.mean(targets**2) + 1e-300))
        gain = best.value - pure_noise
        self._is_clear = gain > _CLEAR_GAIN

        def no_shorter_than(shortest: float) -> Maximum:
            low = np.append(np.clip(shortest, self._low, self._high)[:-2], self._low[-2:])
            start = np.append(np.zeros(self._lengths), [best.parameters[-2] - 1, 0.0])
            return ascend(likelihood, start, low, self._high, tolerance)

        is_chance = self._settings.free[-2:].all() and gain < _CHANCE_GAIN + self._lengths / 2
        if is_chance and (best.parameters[:-2] < self._smooth).any():
            maxima = [no_shorter_than(self._smooth)]
        elif gain < _STRONG_GAIN and self._penalised(best).value < best.value:
            maxima += [no_shorter_than(self._smooth), no_shorter_than(self._smooth - 1)]
            maxima = [self._penalised(maximum) for maximum in maxima]
        self._starts = _leading_maxima(maxima)

    def _penalised(self, maximum: Maximum) -> Maximum:
        roughness = np.maximum(self._smooth - maximum.parameters[:-2], 0).sum()
        penalty = min(_ROUGHNESS_COST * roughness, _MAX_PENALTY) if roughness > 1 else 0.0
        return Maximum(maximum.value - penalty, maximum.parameters)

    def _first_starts(self) -> list[Array]:
        starts = [np.log([length] * self._lengths + [*rest]) for length, *rest in _STARTS]
        random = np.random.default_rng(0)
        for _ in range(min(self._lengths - 1, _RANDOM_STARTS)):
            starts.append(starts[0] + np.append(random.normal(0.3, 1.2, self._lengths), [0, 0]))
        return starts


def _leading_maxima(maxima: list[Maximum]) -> list[Array]:
    """The distinct maxima that could still win on more rows, best first."""
    best, *others = sorted(maxima, key=lambda maximum: maximum.value, reverse=True)
    kept = [best]
    for maximum in others:
        if best.value - _STILL_LEADING < maximum.value < kept[-1].value - _DISTINCT:
            kept.append(maximum)
    return [maximum.parameters for maximum in kept]
