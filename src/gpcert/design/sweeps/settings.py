"""The keys that a sweep varies, and the problem's sections at each combination of their values."""

import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.values import as_array, require

MAX_SETTINGS = 1000

_RANGE = re.compile(r"([-+.\deE]+):([-+.\deE]+):(\d{1,9})(:log)?")
_WORDS = re.compile(r"[\w./ ,-]*")


class SweepAxis(NamedTuple):
    """One varied key. If it `scales`, its values multiply the problem's, and do not replace it."""

    key: str
    values: tuple[Any, ...]
    scales: bool

    @property
    def name(self) -> str:
        return f"{self.key} factor" if self.scales else self.key

    @property
    def path(self) -> list[str]:
        return re.findall(r"[^.\[\]]+", self.key)

    def shown(self, place: int) -> float | str:
        """A value as a finite number or as text. A DataFrame or the like shows its position."""
        value = self.values[place]
        if isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
            return value
        try:
            return json.dumps(value)
        except TypeError:
            return f"value {place + 1}"


def make_axes(
    vary: Mapping[str, Iterable[Any]], scale: Mapping[str, Iterable[Any]]
) -> list[SweepAxis]:
    axes = [_axis(key, values, scales=False) for key, values in vary.items()]
    axes += [_axis(key, values, scales=True) for key, values in scale.items()]
    require(axes, "a sweep needs a key to vary or to scale")
    count = math.prod(len(axis.values) for axis in axes)
    require(count <= MAX_SETTINGS, f"{count} settings are more than the limit of {MAX_SETTINGS}")
    return axes


def _axis(key: str, given: Iterable[Any], *, scales: bool) -> SweepAxis:
    with located(key):
        is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
        require(is_list, "the values must be a list")
        values = [
            value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            for value in itertools.islice(given, MAX_SETTINGS + 1)
        ]
        require(0 < len(values) <= MAX_SETTINGS, f"needs 1 to {MAX_SETTINGS} values")
        if scales:
            as_array("the factors", values, (None,))
        axis = SweepAxis(key, tuple(values), scales)
        require(len(axis.path) >= 2, "name a section and its key, such as controller.gain")
        return axis


def combinations(axes: Sequence[SweepAxis]) -> list[tuple[int, ...]]:
    """For each setting, which value of each axis it takes. The last axis changes fastest."""
    return list(itertools.product(*(range(len(axis.values)) for axis in axes)))


def applied(sections: Mapping[str, Any], axes: Sequence[SweepAxis], choice: Sequence[int]) -> Any:
    """The sections at one setting. The given ones are left as they are."""
    for axis, place in zip(axes, choice, strict=True):
        with located(axis.key):
            sections = _with(sections, axis.path, axis.values[place], axis.scales)
    return sections


def _with(held: Any, path: Sequence[str], value: Any, scales: bool) -> Any:
    """A copy of the tables and lists in `held`, with the entry at `path` replaced or scaled."""
    if not path:
        return _scaled(held, value) if scales else value
    step, rest = path[0], path[1:]
    if isinstance(held, Mapping) or (held is None and not step.isdecimal()):
        table = dict(held or {})
        return table | {step: _with(table.get(step), rest, value, scales)}
    require(held is not None, "to change one entry, the problem must give the whole list")
    require(isinstance(held, list | tuple | np.ndarray), f"{held!r:.40} has no part {step!r}")
    entries = list(held)
    places = [str(place) for place in range(len(entries))]
    require(step in places, f"the list's entries are 0 to {len(entries) - 1}, not {step!r}")
    entries[int(step)] = _with(entries[int(step)], rest, value, scales)
    return entries


def _scaled(held: Any, factor: float) -> Any:
    require(held is not None, "the problem gives no value to scale")
    if isinstance(held, Mapping):
        return {name: _scaled(entry, factor) for name, entry in held.items()}
    if isinstance(held, list | tuple):
        return [_scaled(entry, factor) for entry in held]
    require(isinstance(held, int | float | np.number | np.ndarray), "only numbers can be scaled")
    return held * factor


def parse_assignments(texts: Sequence[str]) -> dict[str, list[Any]]:
    """The values of each key, from the command line's `KEY=VALUES`."""
    values: dict[str, list[Any]] = {}
    for text in texts:
        key, equals, rest = (part.strip() for part in text.partition("="))
        with located(key):
            require(equals, "write KEY=VALUES, such as model.rows=50,100,200")
            require(key not in values, "is given twice")
            values[key] = _parse_values(rest)
    return values


def _parse_values(text: str) -> list[Any]:
    if spaced := _RANGE.fullmatch(text):
        return _spaced(as_array("the ends", spaced.group(1, 2), (2,)), int(spaced[3]), spaced[4])
    try:
        return tomllib.loads(f"values = [{text}]")["values"]
    except (ValueError, RecursionError):
        if not _WORDS.fullmatch(text):
            raise InputError("write FIRST:LAST:COUNT, or TOML values between commas") from None
    return [_number_or_word(word.strip()) for word in text.split(",")]


def _number_or_word(word: str) -> float | str:
    # TOML refuses some usual numbers, such as .5
    try:
        return float(word)
    except ValueError:
        return word


def _spaced(ends: np.ndarray, count: int, logarithmic: object) -> list[float]:
    require(2 <= count <= MAX_SETTINGS, f"a range needs 2 to {MAX_SETTINGS} values")
    require(not logarithmic or np.sign(ends).prod() > 0, "a log range must keep clear of zero")
    if logarithmic:
        values = np.geomspace(ends[0], ends[1], count)
    else:
        values = np.linspace(ends[0], ends[1], count)
        values[np.abs(values) < 1e-14 * np.abs(ends).max()] = 0
    # Twelve digits turn 0.30000000000000004 back into what was meant.
    rounded = [float(f"{value:.12g}") for value in values]
    is_whole = all(value.is_integer() and abs(value) < 1e12 for value in rounded)
    return [int(value) for value in rounded] if is_whole else rounded
