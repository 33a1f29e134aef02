"""The unit that a column states, in its header or under it."""

import re

from gpcert.io.logs.cells import is_text
from gpcert.io.logs.table import LogTable
from gpcert.model.labels import Label, stated_units, without_unit
from gpcert.model.units import unit_symbol

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_BETWEEN_WORDS = re.compile(r"[\s_/,.:-]+|(?<=[a-z])(?=[A-Z])")


def label_of(table: LogTable, name: str) -> Label:
    return Label.of(table.header(name), filter(is_text, table.units(name)))


def seconds_in_unit(table: LogTable, name: str) -> float | None:
    """The length of a time column's unit, or None if it states none that is understood."""
    header = table.header(name)
    stated = stated_units(header, filter(is_text, table.units(name))) or [
        split_time_unit(header)[1]
    ]
    return next(filter(None, map(seconds_in, stated)), None)


def seconds_in(unit: str) -> float | None:
    return _SECONDS.get(unit_symbol(unit.casefold()))


def split_time_unit(header: str) -> tuple[str, str]:
    """The name in lower case, and any unit of time that ends it, as in TimeUS or t_milli_sec."""
    words = [word.casefold() for word in _BETWEEN_WORDS.split(without_unit(header)) if word]
    for count in (2, 1):
        name, unit = "".join(words[:-count]), "".join(words[-count:])
        # In t_10_ms the unit is not a millisecond, and a header that is just "h" or "s" is a name.
        is_plain = not name[-1].isdigit() if name else len(unit) > 1
        if is_plain and unit_symbol(unit) in _SECONDS:
            return name, unit
    return "".join(words), ""
