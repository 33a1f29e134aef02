"""Checks the keys and types of a table in a problem or network file, with plain messages."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from gpcert._base.errors import InputError, located
from gpcert._base.values import Array, as_array, require, require_known

# A number, nested lists, or a table by name. Its shape is checked where it is used.
Numbers = Any

_PLAIN_WORDS = {"integer": "whole number", "tuple": "list", "dictionary": "table"}


class Keys(BaseModel):
    """A subclass declares the keys of one table. For a quick start, it is built on first use."""

    model_config = ConfigDict(defer_build=True, frozen=True, protected_namespaces=())

    @classmethod
    def parse(cls, table: object) -> Self:
        given = as_table(table)
        require_all_known(given, list(cls.model_fields), "key")
        for key, value in given.items():
            annotation = cls.model_fields[key].annotation
            takes_bool = bool in (annotation, *get_args(annotation))
            require(takes_bool or not _holds_bool(value), f"{key} cannot be true or false")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(_explained(error.errors()[0])) from None


def as_table(table: object) -> dict[Any, Any]:
    if not isinstance(table, Mapping):
        raise InputError("must be a table of keys and values")
    return dict(table)


def require_all_known(words: Iterable[Any], known: Sequence[str], kind: str) -> None:
    for word in words:
        require_known(word, known, kind)


def as_list(value: object) -> list[Any]:
    """A list as it is, and anything else as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def per_name(
    key: str, value: Numbers, names: Sequence[str], default: Numbers, *, infinite: bool = False
) -> Array:
    """An entry for each name, from a list in order or a table by name.

    `default` gives the entries' shape, and those that a table leaves out.
    """
    result = np.array(default, dtype=np.float64)
    if isinstance(value, Mapping):
        with located(key):
            require_all_known(value, names, "name")
            for name, entry in value.items():
                result[names.index(name)] = as_array(
                    name, entry, result.shape[1:], infinite=infinite
                )
        return result
    if value is None:
        return result
    if len(names) == 1 and depth(value) < result.ndim:
        value = [value]
    listed = f"{key} (an entry for each of {', '.join(names) or 'no names'})"
    return as_array(listed, value, result.shape, infinite=infinite)


def depth(value: Numbers) -> int:
    """How many lists deep the first number lies."""
    levels = 0
    while isinstance(value, list | tuple) and value:
        levels, value = levels + 1, value[0]
    return levels + (value.ndim if isinstance(value, np.ndarray) else isinstance(value, list))


def _holds_bool(value: object) -> bool:
    return isinstance(value, bool) or (isinstance(value, list) and any(map(_holds_bool, value)))


def _explained(error: Mapping[str, Any]) -> str:
    key = error["loc"][0]
    if error["type"] == "missing":
        return f"the key {key!r} is missing"
    cause = error["msg"].replace("Input should", "must").replace("a valid ", "a ")
    for jargon, plain in _PLAIN_WORDS.items():
        cause = cause.replace(jargon, plain)
    return f"{key}: {cause}, not {error['input']!r:.60}"
