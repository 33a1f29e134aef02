"""The Gaussian noise on the readings that a controller sees."""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.model.dynamics import Model


class SensorNoise(NamedTuple):
    """The readings are off by v_t = Σ_j taps[j]·ε_{t−j}, with independent standard normal ε.

    `taps` is (ages, states, states). A lag or a rate shares its source's sensor, which gives it
    taps at later ages. With no noise there are no ages.
    """

    taps: Array

    @classmethod
    def of(cls, model: Model, is_read: BoolArray, *, upper: bool = False) -> "SensorNoise":
        """On the readings that are read. With `upper`, at a fit's upper confidence limits."""
        record, stds = model.record, np.asarray(model.sensor_std)
        if record is None:
            taps = np.diag(stds)[None]
        else:
            taps = record.sensor_responses * (record.sensor_upper if upper else stds)
        taps = taps * is_read[:, None]
        return cls(taps[: 1 + np.flatnonzero(taps.any(axis=(1, 2))).max(initial=-1)])

    @property
    def is_present(self) -> bool:
        return len(self.taps) > 0

    @property
    def lag(self) -> int:
        """Errors that are more than this many steps apart are independent."""
        return max(len(self.taps) - 1, 0)

    @property
    def stds(self) -> Array:
        """The standard deviation of each reading's error."""
        return np.sqrt(np.sum(self.taps**2, axis=(0, 2)))

    def samples(self, count: int) -> Array:
        """Stratified errors at one step, (count, states), with the exact mean and covariance."""
        import scipy.special

        factor = np.hstack(list(self.taps))
        factor = factor[:, factor.any(axis=0)]
        half, random = max(count // 2, 2 * factor.shape[1]), np.random.default_rng(0)
        levels = scipy.special.ndtri((np.arange(half) + 0.5) / (2 * half))
        normals = random.permuted(np.tile(levels, (factor.shape[1], 1)), axis=1)
        normals *= random.choice([-1.0, 1.0], normals.shape)
        normals = np.linalg.solve(np.linalg.cholesky(normals @ normals.T / half), normals)
        return (factor @ np.hstack([normals, -normals])).T
