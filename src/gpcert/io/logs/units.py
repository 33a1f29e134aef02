"""The unit that a column states, in its header or under it."""

import re
import unicodedata
from typing import NamedTuple

from gpcert.io.logs.cells import is_text
from gpcert.io.logs.headers import without_unit
from gpcert.io.logs.table import LogTable

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_SPELLINGS = {
    "ns": "nsec nsecs nanos nanosec nanosecs nanosecond nanoseconds",
    "us": "μs usec usecs μsec μsecs micros microsec microsecs microsecond microseconds",
    "ms": "msec msecs millis millisec millisecs millisecond milliseconds",
    "s": "sec secs second seconds",
    "min": "mins minute minutes",
    "h": "hr hrs hour hours",
    "d": "day days",
    "v": "volt volts",
    "mv": "millivolt millivolts",
    "a": "amp amps ampere amperes",
    "m": "meter meters metre metres",
    "rad": "radian radians",
    "deg": "° degree degrees",
    "c": "°c degc celsius",
    "%": "percent pct",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
_BETWEEN_WORDS = re.compile(r"[\s_/,.:-]+|(?<=[a-z])(?=[A-Z])")


class Label(NamedTuple):
    """A column as a message names it, and the units that it states."""

    text: str
    units: frozenset[str]

    def contradicts(self, other: "Label") -> bool:
        """Whether each states a unit that the other lacks. Stating none contradicts nothing."""
        return not (self.units <= other.units or other.units <= self.units)


def label_of(table: LogTable, name: str) -> Label:
    under = "".join(f" in {cell.strip():.40}" for cell in table.units(name) if is_text(cell))
    return Label(
        f"{table.header(name)!r:.80}{under}", frozenset(map(_symbol, _stated(table, name)))
    )


def seconds_in_unit(table: LogTable, name: str) -> float | None:
    """The length of a time column's unit, or None if it states none that is understood."""
    stated = _stated(table, name) or [split_time_unit(table.header(name))[1]]
    return next(filter(None, map(seconds_in, stated)), None)


def seconds_in(unit: str) -> float | None:
    return _SECONDS.get(_symbol(unit.casefold()))


def split_time_unit(header: str) -> tuple[str, str]:
    """The name in lower case, and any unit of time that ends it, as in TimeUS or t_milli_sec."""
    words = [word.casefold() for word in _BETWEEN_WORDS.split(without_unit(header)) if word]
    for count in (2, 1):
        name, unit = "".join(words[:-count]), "".join(words[-count:])
        # In t_10_ms the unit is not a millisecond, and a header that is just "h" or "s" is a name.
        is_plain = not name[-1].isdigit() if name else len(unit) > 1
        if is_plain and _symbol(unit) in _SECONDS:
            return name, unit
    return "".join(words), ""


def _stated(table: LogTable, name: str) -> list[str]:
    header = table.header(name)
    cells = (header.removeprefix(without_unit(header)), *table.units(name))
    plain = (unicodedata.normalize("NFKC", cell).strip(" ()[]") for cell in cells)
    return [unit.removeprefix("in ") for unit in plain if is_text(unit)]


def _symbol(unit: str) -> str:
    """One spelling for each unit. Case matters only where it tells milli from mega."""
    plain = "".join(unit.split())
    folded = plain.casefold()
    return _SYMBOLS.get(folded, "M" + folded[1:] if plain.startswith("M") else folded)
