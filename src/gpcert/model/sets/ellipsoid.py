"""Closed ellipsoids, as users write them."""

import math

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen, require, set_array, set_field


def ball_volume(dimension: int) -> float:
    return math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1)


def sample_ball(count: int, dimension: int, random: np.random.Generator) -> Array:
    """Points spread evenly through the unit ball."""
    directions = random.standard_normal((count, dimension))
    lengths = random.random((count, 1)) ** (1 / dimension)
    return directions * lengths / np.linalg.norm(directions, axis=1, keepdims=True)


@frozen
class Ellipsoid:
    """The points with (x − center)ᵀ shape (x − center) ≤ 1.

    A row and column of zeros leaves that coordinate free. The rest must be positive definite.
    `center` is in the states' own units, and shape[i, j] is per unit of state i and of state j.

    Example: `Ellipsoid([0, 0], np.diag([1 / 2**2, 1 / 0.5**2]))` has the semi-axes 2 and 0.5.
    """

    saved_as = "ellipsoid"
    center: Array
    shape: Array

    def __post_init__(self) -> None:
        set_array(self, "center", (None,))
        set_array(self, "shape", (self.dimension, self.dimension))
        set_field(self, "shape", 0.5 * (self.shape + self.shape.T))
        require(self.bounded_axes.any(), "shape must be positive definite")
        block = self.shape[np.ix_(self.bounded_axes, self.bounded_axes)]
        require((np.diag(block) > 0).all(), "shape must be positive definite")
        scales = np.sqrt(np.diag(block))
        smallest = np.linalg.eigvalsh(block / np.outer(scales, scales))[0]
        require(smallest > 0, "shape must be positive definite")

    @property
    def dimension(self) -> int:
        return len(self.center)

    @property
    def bounded_axes(self) -> BoolArray:
        """For each state, whether the ellipsoid bounds it."""
        return np.any(self.shape != 0, axis=0)

    @property
    def volume(self) -> float:
        return ball_volume(self.dimension) * math.exp(-0.5 * np.linalg.slogdet(self.shape)[1])

    def contains(self, points: Array) -> BoolArray:
        """Whether each point is in the ellipsoid or on its boundary: (n, states) → (n,).

        Example: `Ellipsoid([0], [[4]]).contains(np.array([[0.4], [0.6]]))` is [True, False].
        """
        offsets = points - self.center
        return np.sum((offsets @ self.shape) * offsets, axis=-1) <= 1
