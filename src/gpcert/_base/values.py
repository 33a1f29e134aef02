"""Frozen values, and the checks that they make when they are built.

Compiled code does not check its indices, and saved files can be edited, so every value that
reaches compiled code validates its own arrays in `__post_init__`.
"""

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar, dataclass_transform, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from gpcert._base.errors import InputError, suggestion

Array = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
Shape = tuple[int | None, ...]

T = TypeVar("T")

# The range of sizes that gpcert accepts. A product of six such numbers neither overflows nor
# underflows, and no system of units comes near them.
SMALLEST, LARGEST = 1e-50, 1e50


@dataclass_transform(frozen_default=True, eq_default=False)
def frozen(cls: type[T]) -> type[T]:
    """An immutable dataclass. It compares by identity, since its fields may be arrays."""
    return dataclass(frozen=True, eq=False, repr=cls.__repr__ is object.__repr__)(cls)


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_known(word: object, known: Collection[str], kind: str) -> None:
    if not isinstance(word, str) or word not in known:
        raise InputError(f"unknown {kind} {word!r:.80}; {suggestion(str(word)[:80], known)}")


def require_name(name: object) -> None:
    """Names are printed as they are, so none may begin a line or steer a terminal."""
    is_name = isinstance(name, str) and re.fullmatch(r"[^\0-\x1f\x7f-\x9f]{1,200}", name)
    require(is_name, f"{name!r:.80} is no name: one has 1 to 200 characters, on one line")


def require_choices(owner: Any) -> None:
    """Each field that is annotated with a choice of words must hold one of them."""
    for name, hint in field_types(owner.__class__).items():
        word, options = getattr(owner, name), (hint, *get_args(hint))
        choices = [get_args(option) for option in options if get_origin(option) is Literal]
        if choices and not (word is None and type(None) in options):
            require_known(word, choices[0], name)


@functools.cache
def field_types(cls: Any) -> dict[str, Any]:
    """The annotation of each field of a frozen value."""
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in fields(cls)}


def require_moderate(name: str, *arrays: Any) -> None:
    """Finite entries must be small enough to compute with."""
    sizes = np.abs(np.concatenate([np.ravel(array) for array in arrays]))
    largest = sizes[np.isfinite(sizes)].max(initial=0)
    require(largest < LARGEST, f"{name} holds {largest:g}; numbers must be below {LARGEST:g}")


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
