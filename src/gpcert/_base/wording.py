"""Numbers as results print them: in sentences, and in JSON."""

import decimal
from typing import Any

import numpy as np

from gpcert._base.values import Array


def plain(value: Any) -> Any:
    """`value` with lists for arrays and None for numbers that JSON lacks."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def rounded_down(value: float, digits: int = 4) -> str:
    """A lower bound as text that is still a lower bound."""
    return _rounded(value, digits, decimal.ROUND_FLOOR)


def rounded_up(value: float, digits: int = 4) -> str:
    return _rounded(value, digits, decimal.ROUND_CEILING)


def _rounded(value: float, digits: int, direction: str) -> str:
    shortened = decimal.Context(prec=digits, rounding=direction).create_decimal(repr(float(value)))
    return f"{float(shortened):.{digits}g}"


def named(names: tuple[str, ...], values: Array) -> str:
    """Such as `angle = 0.1, velocity = -2`."""
    return ", ".join(f"{name} = {value:.5g}" for name, value in zip(names, values, strict=True))
