"""The mean, standard deviation and probability of escape at each step, or the errors in them."""

import numpy as np

from gpcert._base.values import Array, frozen, require_shape
from gpcert.estimate.propagation.distributions import THIN
from gpcert.model.sets.box import Box

# Where a smaller share of the runs survives, the moments rest on far tails. Their errors are then
# left out of the largest.
_FEW_SURVIVORS = 1e-4


@frozen
class Moments:
    """`mean` and `std`, (steps, states), are NaN where no run is left."""

    mean: Array
    std: Array
    escaped: Array

    def __post_init__(self) -> None:
        require_shape("escaped", self.escaped, (None,))
        require_shape("mean", self.mean, (len(self.escaped), None))
        require_shape("std", self.std, self.mean.shape)

    @staticmethod
    def all_escaped(steps: int, states: int) -> "Moments":
        unknown = np.full((steps, states), np.nan)
        return Moments(unknown, unknown.copy(), np.ones(steps))

    def distance_to(self, other: "Moments") -> "Moments":
        return Moments(
            np.abs(self.mean - other.mean),
            np.abs(self.std - other.std),
            np.abs(self.escaped - other.escaped),
        )

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.mean + other.mean, self.std + other.std, self.escaped + other.escaped)

    def largest_errors(self, error: "Moments", domain: Box) -> Array:
        """The worst at any step: of `mean` and `std`, in standard deviations, and of `escaped`."""
        judged = self.escaped <= 1 - _FEW_SURVIVORS
        scale = np.maximum(self.std[judged], 1000 * THIN * domain.widths)
        relative = [(part[judged] / scale).max(initial=0.0) for part in (error.mean, error.std)]
        return np.nan_to_num([*relative, error.escaped.max()], nan=np.inf, posinf=np.inf)
