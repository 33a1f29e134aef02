"""The features' weights and the noise variances, estimated together by Gauss–Newton steps.

The likelihood is that of the filter's innovations. Its curvature gives the weights' posterior,
which so includes the doubt about how the noise divides between process and sensors.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from gpcert._base.values import Array, IntArray
from gpcert._jit.threads import in_threads
from gpcert.learning.ascent import best_step
from gpcert.learning.inference.features import Features
from gpcert.learning.inference.innovations import linearised
from gpcert.learning.inference.sensors import Sensors
from gpcert.learning.likelihood import Evaluation
from gpcert.learning.transitions import Transitions

_ENTRIES_PER_CHUNK, _LEAST_CHUNK, _MAX_SUMS = 2**21, 512, 8
_DRAWS = 24  # of the weights, which show how much of the noise the fit absorbs
_DIFFERENCE = 1e-7
_TOLERANCE = 0.3  # in nats
_MAX_SHRINK = 5.0  # of a process noise's variance, in one step


class Variances(NamedTuple):
    """Those of each equation's process noise, then those of each state's sensor noise.

    The ones with a positive `scale`, which is their likely size, are fitted, down to `least`.
    """

    values: Array
    least: Array
    scales: Array


class JointFit:
    """For some `equations`, which are states' next values: `prior` plus the `features`' sum."""

    def __init__(
        self,
        prior: Callable[[Array], Array],
        equations: IntArray,
        features: Sequence[Features | None],
        sensors: Sensors,
        variances: Variances,
        scales: Array,
    ) -> None:
        self._prior, self.equations, self.features = prior, equations, features
        self._sensors, (self.variances, self._least, self.units) = sensors, variances
        self._free = np.flatnonzero(self.units)
        self._scales = scales if self._split(self.units + self.variances)[1].any() else None
        ends = np.cumsum([0, *(each.rank if each else 0 for each in features)])
        self.blocks, self._size = [*map(slice, ends, ends[1:])], int(ends[-1])
        self.weights, self.draws = np.zeros(self._size), np.zeros((self._size, 0))
        self._curvature = np.eye(self._size + len(self._free))

    def converge(self, data: Transitions, max_steps: int) -> None:
        previous, damping, last_gain, stride = np.zeros(len(self._free)), 1.0, np.inf, 1.0
        for _ in range(max_steps):
            gain, step = self._step(data, damping, stride)
            if gain < _TOLERANCE:
                return
            # Turning back, or promising more than before, shows that the last step overshot.
            last_gain, stride = gain, stride / 2 if gain > last_gain else min(1.5 * stride, 1.0)
            previous, damping = step, damping / 2 if step @ previous < 0 else damping

    def slowed(self, data: Transitions, factor: float) -> "JointFit":
        """A fit from these weights, with fixed variances in which the process counts for less."""
        process, sensor = self._split(self.variances)
        loadings = self._sensors.loading[self.equations] ** 2
        typical = np.max(np.where(loadings > 0, process[:, None] / (loadings + 1e-300), 0), axis=0)
        values = np.append(process / factor, np.maximum(sensor, typical / 10))
        variances = Variances(values, 0 * values, 0 * values)
        fit = JointFit(
            self._prior, self.equations, self.features, self._sensors, variances, data.scales
        )
        fit.weights = self.weights
        fit.variances = values * np.mean(fit.innovations(data) ** 2)
        return fit

    def covariances(self) -> tuple[Array, Array]:
        """The posterior covariance of the weights, and that of the variances."""
        whole = scipy.linalg.cho_solve(_factor(self._curvature), np.eye(len(self._curvature)))
        size, units = self._size, self.units[self._free]
        of_variances = np.zeros((len(self.variances),) * 2)
        of_variances[np.ix_(self._free, self._free)] = whole[size:, size:] * np.outer(units, units)
        return whole[:size, :size], of_variances

    def innovations(self, data: Transitions) -> Array:
        """(steps, equations). Under the model they are independent standard normals."""
        variances = process, sensor = self._split(self.variances)
        whiten, rows, residuals = linearised(
            self.mean(), self.equations, data, self._sensors, variances, self._scales
        )
        missed = self.at(rows)[1]
        return whiten(residuals[:, :, None], process + missed, sensor).whitened[:, :, 0]

    def at(self, rows: Array, spare: int = 0) -> tuple[Array, Array]:
        """The features (n, equations, weights + spare), and the variances that they miss."""
        columns = np.zeros((len(rows), len(self.features), self._size + spare))
        missed = np.zeros(columns.shape[:2])
        for number, (features, block) in enumerate(zip(self.features, self.blocks, strict=True)):
            if features is not None:
                columns[:, number, block], missed[:, number] = features.at(rows)
        return columns, missed

    def _step(self, data: Transitions, damping: float, stride: float) -> tuple[float, Array]:
        """Take one step. Return the gain in log likelihood that it promised, and the variances'."""
        curvature, gradient = self._sums(data)
        size, free = self._size, self._free
        # The weights' prior is standard normal, and a variance is hardly larger than its scale.
        self._curvature = curvature = curvature + np.eye(len(curvature))
        gradient[:size] -= self.weights
        if not np.isfinite(curvature).all():
            raise np.linalg.LinAlgError("the fit diverged")
        factor, across = _factor(curvature[:size, :size]), curvature[:size, size:]
        solved = scipy.linalg.cho_solve(factor, np.column_stack([gradient[:size], across]))
        reduced = Evaluation(
            0.0,
            gradient[size:] - across.T @ solved[:, 0],
            curvature[size:, size:] - across.T @ solved[:, 1:],
        )
        now, units = self.variances[free], self.units[free]
        lowest = np.maximum(self._least[free], now / _MAX_SHRINK * (self._least[free] > 0))
        step = np.zeros(len(free))
        if len(free):
            step = damping * best_step(reduced, (lowest - now) / units, 1 + now / units)
        self.variances[free] = np.maximum(now + step * units, self._least[free])
        self.weights = self.weights + stride * (solved[:, 0] - solved[:, 1:] @ step)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (size, _DRAWS))
        self.draws = scipy.linalg.solve_triangular(factor[0], signs) / np.sqrt(_DRAWS)
        return 0.5 * float(gradient[:size] @ solved[:, 0] + reduced.gradient @ step), step

    def _sums(self, data: Transitions) -> tuple[Array, Array]:
        """The likelihood's curvature and gradient, by the weights and then the free variances."""
        size, mean = len(self._curvature), self.mean()
        length = max(_ENTRIES_PER_CHUNK // (len(self.equations) * (size + 1)), _LEAST_CHUNK)
        starts = range(0, len(data), length)
        # The number of partial sums is fixed, so that the number of threads changes no bit.
        count = min(len(starts), _MAX_SUMS, 2 + 2**24 // (size + 1) ** 2)

        def partial_sum(first: int) -> Array:
            total = np.zeros((size + 1, size + 1))
            for start in starts[first::count]:
                total += self._chunk_sums(mean, data[start : start + length])
            return total

        total = np.sum(in_threads(partial_sum, range(count)), axis=0)
        return total[:-1, :-1], total[-1, :-1]

    def _chunk_sums(self, mean: Callable[[Array], Array], data: Transitions) -> Array:
        """The curvature, with the gradient as a last row."""
        size, variances = self._size, self._split(self.variances)
        whiten, rows, residuals = linearised(
            mean, self.equations, data, self._sensors, variances, self._scales
        )
        columns, missed = self.at(rows, len(self._free) + 1)
        columns[:, :, -1] = residuals
        few = np.dstack([residuals, columns[:, :, :size] @ self.draws])
        whitened = whiten(columns, variances[0] + missed, variances[1]).whitened
        base = whiten(few, variances[0] + missed, variances[1])
        logs, absorbed = np.zeros((len(self._free), residuals.size)), np.zeros(len(self._free))
        for number, free in enumerate(self._free):
            step = _DIFFERENCE * self.units * (np.arange(len(self.units)) == free)
            process, sensor = self._split(self.variances + step)
            moved = whiten(few, process + missed, sensor)
            change = (moved.whitened - base.whitened) / _DIFFERENCE
            whitened[:, :, size + number] = -change[:, :, 0]
            logs[number] = np.log(moved.stds / base.stds).ravel() / _DIFFERENCE
            # Integrating the weights out adds −½·log det of their curvature to the likelihood.
            absorbed[number] = np.sum(change[:, :, 1:] * base.whitened[:, :, 1:])
        flat = whitened.reshape(residuals.size, -1)
        total = flat.T @ flat
        total[size:-1, size:-1] += logs @ logs.T
        total[-1, size:-1] -= logs.sum(axis=1) + absorbed
        return total

    def mean(self) -> Callable[[Array], Array]:
        pairs = enumerate(zip(self.features, self.blocks, strict=True))
        learned = [(at, each.mean(self.weights[block])) for at, (each, block) in pairs if each]

        def mean(rows: Array) -> Array:
            values = self._prior(rows)[:, self.equations]
            for number, function in learned:
                values[:, number] += function(rows)
            return values

        return mean

    def _split(self, variances: Array) -> tuple[Array, Array]:
        return variances[: len(self.equations)], variances[len(self.equations) :]


def _factor(curvature: Array) -> tuple[Array, bool]:
    """The upper Cholesky factor. The jitter covers the rounding of a long log's sums."""
    jitter = np.diag(1e-13 * curvature.diagonal())
    return scipy.linalg.cholesky(curvature + jitter, check_finite=False), False
