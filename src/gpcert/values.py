"""Frozen values, and the checks that they make when they are built.

Compiled code does not check its indices, and saved files can be edited, so every value that
reaches compiled code validates its own arrays in `__post_init__`.
"""

from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from gpcert.errors import InputError

Array = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
Shape = tuple[int | None, ...]

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False)
def frozen(cls: type[T]) -> type[T]:
    """An immutable dataclass. It compares by identity, since its fields may be arrays."""
    return dataclass(frozen=True, eq=False, repr=cls.__repr__ is object.__repr__)(cls)


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_shape(name: str, array: NDArray[Any], shape: Shape) -> None:
    """`None` in `shape` stands for any length."""
    if array.ndim != len(shape) or any(
        wanted not in (None, actual) for wanted, actual in zip(shape, array.shape, strict=True)
    ):
        wanted = " × ".join("n" if length is None else str(length) for length in shape)
        actual = " × ".join(map(str, array.shape)) or "a single number"
        raise InputError(f"{name} must have shape {wanted}, not {actual}")


def as_array(name: str, value: object, shape: Shape, *, infinite: bool = False) -> Array:
    """A contiguous float copy of `value`, with the given shape and no NaN."""
    try:
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must hold numbers, in rows of equal length") from None
    require_shape(name, array, shape)
    require(not np.isnan(array).any(), f"{name} must not hold NaN")
    require(infinite or np.isfinite(array).all(), f"{name} must be finite")
    return array


def set_field(owner: object, name: str, value: object) -> None:
    """Normalise a field of a frozen value, from its `__post_init__`."""
    object.__setattr__(owner, name, value)


def set_array(owner: object, name: str, shape: Shape, *, infinite: bool = False) -> None:
    """Replace a field of a frozen value by its checked array."""
    set_field(owner, name, as_array(name, getattr(owner, name), shape, infinite=infinite))
