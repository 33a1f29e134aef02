"""Finds the coefficients of a library's scaler or mean function by calling it.

This works for any affine function, a user's own among them, without knowing its class.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from gpcert._base.errors import InputError
from gpcert._base.values import Array, frozen, require

# A function from an array of n points to n rows of values.
Map = Callable[[Array], ArrayLike]

# A function is tested at this many points, up to this many times the data's range from its centre.
_TESTS, _REACH = 32, 4.0


@frozen
class Scaling:
    """The map values·scale + shift, with a scale and a shift for each variable."""

    scale: Array
    shift: Array

    @classmethod
    def none(cls, count: int) -> "Scaling":
        return cls(np.ones(count), np.zeros(count))

    def __call__(self, values: Array) -> Array:
        return values * self.scale + self.shift

    def __getitem__(self, column: int) -> "Scaling":
        return Scaling(self.scale[[column]], self.shift[[column]])

    def undo(self, values: Array) -> Array:
        return (values - self.shift) / self.scale

    def then(self, other: "Scaling") -> "Scaling":
        return Scaling(self.scale * other.scale, other(self.shift))


def affine_form(name: str, function: Map, rows: Array) -> tuple[Array, Array]:
    """`matrix` and `offset` with function(x) = x·matrix + offset, on and well beyond `rows`."""
    center = rows.mean(axis=0)
    steps = np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0), 1.0)
    matrix, offset = _secants(name, function, center, steps)
    moves = steps * np.random.default_rng(0).uniform(-_REACH, _REACH, (_TESTS, len(steps)))
    values = _values(name, function, center + moves)
    misfit = np.abs(values - (center + moves) @ matrix - offset).max(axis=0)
    # The tolerance allows for a function that computes in single precision.
    require((misfit <= 1e-5 * np.abs(values).max(axis=0)).all(), _not_affine(name))
    return matrix, offset


def scaling_of(name: str, function: Map, rows: Array) -> Scaling:
    """The scaling that `function` applies to values like `rows`."""
    return _as_scaling(name, *affine_form(name, function, rows))


def scaling_into(name: str, function: Map, images: Array) -> Scaling:
    """The scaling that `function` applies, when only its results `images` are known."""
    count = images.shape[1]
    rough = _as_scaling(name, *_secants(name, function, np.zeros(count), np.ones(count)))
    return scaling_of(name, function, rough.undo(images))


def _as_scaling(name: str, matrix: Array, offset: Array) -> Scaling:
    require(
        np.array_equal(matrix != 0, np.eye(len(matrix), dtype=bool)),
        f"{name} cannot be matched: it does more than scale and shift each variable",
    )
    return Scaling(matrix.diagonal(), offset)


def _secants(name: str, function: Map, center: Array, steps: Array) -> tuple[Array, Array]:
    values = _values(name, function, np.vstack([center, center + np.diag(steps)]))
    matrix = (values[1:] - values[0]) / steps[:, None]
    return matrix, values[0] - center @ matrix


def _values(name: str, function: Map, points: Array) -> Array:
    try:
        with np.errstate(all="ignore"):
            values = np.asarray(function(points), dtype=float).reshape(len(points), -1)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{name} cannot be matched: {error}") from None
    require(np.isfinite(values).all(), _not_affine(name))
    return values


def _not_affine(name: str) -> str:
    return f"{name} cannot be matched: it is not an affine function"
