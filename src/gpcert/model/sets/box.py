"""Closed, axis-aligned boxes."""

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen, require, set_array


@frozen
class Box:
    """The points with low ≤ x ≤ high, in the states' own units. A side may be infinite.

    Example: `Box([-1, -np.inf], [1, np.inf])` bounds the first of two states.
    """

    saved_as = "box"
    low: Array
    high: Array

    def __post_init__(self) -> None:
        set_array(self, "low", (None,), infinite=True)
        set_array(self, "high", self.low.shape, infinite=True)
        for axis, (low, high) in enumerate(zip(self.low, self.high, strict=True), 1):
            require(low <= high, f"range {axis} is reversed: {low:g} is above {high:g}")

    @classmethod
    def everywhere(cls, dimension: int) -> "Box":
        return cls(np.full(dimension, -np.inf), np.full(dimension, np.inf))

    @property
    def dimension(self) -> int:
        return len(self.low)

    @property
    def center(self) -> Array:
        return 0.5 * (self.low + self.high)

    @property
    def widths(self) -> Array:
        return self.high - self.low

    @property
    def volume(self) -> float:
        return float(np.prod(self.widths))

    def contains(self, points: Array) -> BoolArray:
        """Whether each point is in the box or on its boundary: (n, states) → (n,).

        Example: `Box([0], [1]).contains(np.array([[0.5], [2.0]]))` is [True, False].
        """
        return np.all((points >= self.low) & (points <= self.high), axis=-1)

    def sample(self, count: int, random: np.random.Generator) -> Array:
        """Draw `count` points uniformly from a finite box: (count, states).

        Example: `box.sample(100, np.random.default_rng(0))`.
        """
        return self.low + self.widths * random.random((count, self.dimension))
