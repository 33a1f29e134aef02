"""The state's distribution at one step, among the runs that are still in the domain."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from gpcert._base.values import Array, IntArray, as_array, frozen, require, set_array
from gpcert.estimate.quadrature import Rule
from gpcert.model.questions.reach import Region
from gpcert.model.sets.box import Box

_ENTRIES_PER_BATCH = 80_000
# A face of the domain this many standard deviations away cuts off nothing that a float can show.
_FAR = 8.5
# A point mass is given this share of the domain's width as its standard deviation.
THIN = 1e-9
_PROBABILITY_SAMPLES = 2**18
_QUANTILES = 32


@frozen
class Distribution(ABC):
    """Points are arrays in the states' own units. An axis is the position of a state."""

    domain: Box

    @property
    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation."""

    @abstractmethod
    def _density(self, axes: Sequence[int], points: Array) -> Array:
        """The marginal density over these axes, at (n, axes) points."""

    @abstractmethod
    def _sample(self, count: int, random: np.random.Generator) -> Array: ...

    def sample(self, count: int, random: np.random.Generator | int = 0) -> Array:
        """Draw (count, states) points, with a generator or a seed as `random`."""
        require(count >= 0, "the number of samples must not be negative")
        return self._sample(count, np.random.default_rng(random))

    def density(self, points: ArrayLike) -> Array:
        """The joint density at each point: (n, states) → (n,)."""
        dimension = self.domain.dimension
        return self._density(range(dimension), as_array("points", points, (None, dimension)))

    def marginal(self, axis: int, values: ArrayLike) -> Array:
        """The density of one state, at each of its `values`."""
        return self._density([axis], as_array("values", values, (None,))[:, None])

    def joint(self, axes: Sequence[int], first: Array, second: Array) -> Array:
        """The marginal density of two states, at every pair of their values."""
        pairs = np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1)
        return self._density(axes, pairs.reshape(-1, 2)).reshape(pairs.shape[:2])

    def probability(self, region: Region) -> float:
        """The probability of a `Box` or an `Ellipsoid`, by sampling where there is no formula."""
        return float(region.contains(self.sample(_PROBABILITY_SAMPLES)).mean())


class Survivors(NamedTuple):
    """The probability of being in the domain so far, and the distribution given that, if any."""

    survival: float
    distribution: Distribution | None


@frozen
class Mixture(Distribution):
    """Gaussians with independent coordinates, truncated to the domain.

    `weights` are those before truncation. `rule` is the rule whose nodes the Gaussians came from.
    """

    saved_as = "mixture"
    weights: Array
    means: Array
    stds: Array
    rule: Rule | None = None

    def __post_init__(self) -> None:
        shape = (len(self.weights), self.domain.dimension)
        require(self.means.shape == self.stds.shape == shape, "a mixture's arrays differ in shape")

    @cached_property
    def _truncated(self) -> tuple[Array, Array, Array]:
        """Each Gaussian's mass, mean and variance inside the domain, each as (axes, Gaussians)."""
        means, stds = np.array(self.means.T, order="C"), np.ascontiguousarray(self.stds.T)
        masses, variances = np.ones_like(means), stds**2
        for axis, (low, high) in enumerate(zip(self.domain.low, self.domain.high, strict=True)):
            clearance = np.minimum(means[axis] - low, high - means[axis])
            near = np.flatnonzero(clearance < _FAR * stds[axis])
            if len(near):
                mean, std = means[axis, near], stds[axis, near]
                masses[axis, near], shift, shrink = truncated_moments(
                    *_standard(low, high, mean, std)
                )
                means[axis, near] += shift * std
                variances[axis, near] *= shrink
        return masses, means, variances

    @cached_property
    def inside(self) -> Array:
        """Each Gaussian's own probability of lying in the domain."""
        return self._truncated[0].prod(axis=0)

    @cached_property
    def mass(self) -> float:
        """The weight that lies in the domain."""
        return float(self.weights @ self.inside)

    @cached_property
    def shares(self) -> Array:
        """Each Gaussian's part of the distribution."""
        return self.weights * self.inside / self.mass

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        _, means, variances = self._truncated
        mean = means @ self.shares
        return mean, np.sqrt((variances + (means - mean[:, None]) ** 2) @ self.shares)

    def probability(self, region: Region) -> float:
        if not isinstance(region, Box):
            return super().probability(region)
        low = np.maximum(region.low, self.domain.low)
        high = np.minimum(region.high, self.domain.high)
        if (low > high).any():
            return 0.0
        masses = mass_between(*_standard(low, high, self.means, self.stds)).prod(axis=1)
        return min(float(self.weights @ masses) / self.mass, 1.0)

    def joint(self, axes: Sequence[int], first: Array, second: Array) -> Array:
        weights, total = self._weights_over(axes), np.zeros((len(first), len(second)))
        for part in _batches(len(weights), max(len(first), len(second), 1)):
            left = self._factors(axes[0], np.asarray(first), part) * weights[part]
            total += left @ self._factors(axes[1], np.asarray(second), part).T
        return total

    def _density(self, axes: Sequence[int], points: Array) -> Array:
        weights, total = self._weights_over(axes), np.zeros(len(points))
        for rows in _batches(len(points), 256):
            for part in _batches(len(weights), len(total[rows])):
                columns = zip(axes, points[rows].T, strict=True)
                factors = [self._factors(axis, values, part) for axis, values in columns]
                total[rows] += math.prod(factors) @ weights[part]
        return total

    def _weights_over(self, axes: Sequence[int]) -> Array:
        """The weights once all other axes are integrated out."""
        return (
            self.weights
            * np.delete(self._truncated[0], list(axes), axis=0).prod(axis=0)
            / self.mass
        )

    def _factors(self, axis: int, values: Array, part: slice) -> Array:
        """The densities on one axis, with a row for each value and a column for each Gaussian."""
        stds = np.maximum(self.stds[part, axis], THIN * self.domain.widths[axis])
        within = (values >= self.domain.low[axis]) & (values <= self.domain.high[axis])
        return normal_density((values[:, None] - self.means[part, axis]) / stds) * (
            within[:, None] / stds
        )

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        chosen = random.choice(len(self.weights), count, p=self.shares)
        means, stds = self.means[chosen], self.stds[chosen]
        low, high = _standard(self.domain.low, self.domain.high, means, stds)
        # Invert the truncated distribution function, reflecting upper tails to keep them accurate.
        side = np.where(low > 0, -1.0, 1.0)
        masses = mass_between(low, high) * random.random(means.shape)
        z = side * ndtri(ndtr(side * low) + side * masses)
        return np.clip(means + stds * np.nan_to_num(z), self.domain.low, self.domain.high)


def _standard(low: Array, high: Array, means: Array, stds: Array) -> tuple[Array, Array]:
    """The bounds, in standard deviations from the mean. A point mass on a bound is inside."""
    with np.errstate(divide="ignore", invalid="ignore"):
        below, above = (low - means) / stds, (high - means) / stds
    return np.where(np.isnan(below), -np.inf, below), np.where(np.isnan(above), np.inf, above)


def gaussians_in(
    domain: Box, weights: Array, means: Array, stds: Array, rule: Rule | None = None
) -> Mixture:
    """A mixture in which any Gaussian that is not finite counts as having left the domain."""
    if not np.isfinite(means.sum() + stds.sum()):
        defined = np.isfinite((means + stds).sum(axis=1, keepdims=True))
        means = np.where(defined, means, domain.high + 100 * domain.widths)
        stds = np.where(defined, stds, domain.widths)
    return Mixture(domain, weights, means, stds, rule)


@frozen
class Samples(Distribution):
    """Simulated states. Those with the same entry of `ancestors` share the early part of their run.

    Densities are kernel estimates, with Scott's bandwidth for the sharpest mode.
    """

    saved_as = "samples"
    points: Array
    ancestors: IntArray

    def __post_init__(self) -> None:
        shape = (len(self.ancestors), self.domain.dimension)
        require(self.points.shape == shape and shape[0], "samples need a row for each run")

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        return self.points.mean(axis=0), self.points.std(axis=0)

    def probability(self, region: Region) -> float:
        return float(region.contains(self.points).mean())

    def joint(self, axes: Sequence[int], first: Array, second: Array) -> Array:
        return self._smoothed(axes).joint(axes, first, second)

    def _density(self, axes: Sequence[int], points: Array) -> Array:
        return self._smoothed(axes)._density(axes, points)

    def _smoothed(self, axes: Sequence[int]) -> Mixture:
        count, stds = len(self.points), np.zeros(self.domain.dimension)
        for axis in axes:
            stds[axis] = _peak_width(self.points[:, axis]) * count ** (-1 / (len(axes) + 4))
        stds = np.broadcast_to(stds, self.points.shape)
        return Mixture(self.domain, np.full(count, 1 / count), self.points, stds)

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        return random.choice(self.points, count, replace=count > len(self.points))


def _peak_width(values: Array) -> float:
    """Roughly the standard deviation of a sample's sharpest mode, if it has several.

    It comes from the mean fourth power of the density, as estimated from the gaps of quantiles.
    """
    gaps = np.diff(np.quantile(values, np.linspace(0, 1, _QUANTILES + 1)))
    if not (least := gaps.min()):
        return 0.0
    sharpness = (math.sqrt(5) * np.mean((least / gaps) ** 4)) ** 0.25
    return float(_QUANTILES * least / sharpness / math.sqrt(2 * math.pi))


@frozen
class Gaussian(Distribution):
    """One Gaussian that stands for the whole distribution. Its tails may leave the domain."""

    saved_as = "gaussian"
    mean: Array
    covariance: Array

    def __post_init__(self) -> None:
        set_array(self, "mean", (self.domain.dimension,))
        set_array(self, "covariance", (self.domain.dimension,) * 2)

    @property
    def moments(self) -> tuple[Array, Array]:
        return self.mean, np.sqrt(np.maximum(self.covariance.diagonal(), 0.0))

    @cached_property
    def root(self) -> Array:
        """R with RRᵀ = covariance, which may be singular."""
        widths = self.domain.widths
        eigenvalues, vectors = np.linalg.eigh(self.covariance / np.outer(widths, widths))
        return widths[:, None] * vectors * np.sqrt(np.maximum(eigenvalues, 0.0))

    def _density(self, axes: Sequence[int], points: Array) -> Array:
        kept = list(axes)
        padded = np.hstack([self.root, np.diag(THIN * self.domain.widths)])[kept]
        upper = np.linalg.qr(padded.T)[1]
        z = np.linalg.solve(upper.T, (points - self.mean[kept]).T)
        return normal_density(z).prod(axis=0) / np.abs(upper.diagonal()).prod()

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        return self.mean + random.standard_normal((count, len(self.mean))) @ self.root.T


def _batches(count: int, width: int) -> list[slice]:
    """Slices of `count` items, short enough that `width` numbers an item fit in the CPU's cache."""
    size = 128 * max(1, round(_ENTRIES_PER_BATCH / width / 128))
    return [slice(start, start + size) for start in range(0, count, size)]


def normal_density(z: Array) -> Array:
    """The standard normal density. The cap on the exponent avoids slow subnormal numbers."""
    return np.exp(-0.5 * np.minimum(z * z, 600.0)) / math.sqrt(2 * math.pi)


def mass_between(low: Array, high: Array) -> Array:
    """A standard normal's mass. Reflecting the upper tail keeps small masses accurate."""
    return np.abs(ndtr(np.where(low > 0, -low, low)) - ndtr(np.where(low > 0, -high, high)))


def truncated_moments(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The mass of a standard normal between two bounds, and its mean and variance there."""
    low, high = np.clip(low, -24.0, 24.0), np.clip(high, -24.0, 24.0)
    mass = mass_between(low, high)
    inverse = 1 / np.maximum(mass, 1e-200)
    mean = (normal_density(low) - normal_density(high)) * inverse
    return (
        mass,
        mean,
        np.clip(
            1 + (low * normal_density(low) - high * normal_density(high)) * inverse - mean**2, 0, 1
        ),
    )
