"""Columns' headers: the names that they match, and the units that they state."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from gpcert._base.errors import InputError
from gpcert._base.values import require
from gpcert.model.units import unit_symbol

_LONGEST_NAME = 200
# A unit ends a header in round, square or full-width (East Asian) brackets.
_UNIT = re.compile(r"\s*(\([^()]*\)|\[[^\[\]]*\]|\uff08[^\uff08\uff09]*\uff09)\s*$")
_KEEPS_UNIT = re.compile(r"(?:lag|lead|wrap)\(\s*(\w+)\s*(?:,[^()]*)?\)")
_DAMAGED = "the model's settings for reading logs are damaged"


class Names:
    """Finds the headers that match a name: exactly, or else ignoring case, spacing and a unit."""

    def __init__(self, headers: Iterable[str]) -> None:
        self._exact, self._loose, self._bare = (defaultdict[str, list[int]](list) for _ in range(3))
        for at, header in enumerate(headers):
            self._exact[header.strip()].append(at)
            self._loose[_loosely(header)].append(at)
            self._bare[_loosely(without_unit(header))].append(at)

    def find(self, name: str) -> list[int]:
        loose = _loosely(name)
        return self._exact.get(name.strip()) or self._loose.get(loose) or self._bare.get(loose, [])


def without_unit(header: str) -> str:
    return _UNIT.sub("", header[:_LONGEST_NAME])


def _loosely(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name[:_LONGEST_NAME])
    return re.sub(r"[\s_]+", "_", plain.casefold().strip())


def stated_units(header: str, under: Iterable[str] = ()) -> list[str]:
    """What ends a header in brackets, and the cells `under` it. A dash or a number is no unit."""
    cells = (header.removeprefix(without_unit(header)), *under)
    plain = (unicodedata.normalize("NFKC", cell).strip(" ()[]") for cell in cells)
    units = (unit for unit in plain if unit.casefold() not in ("n/a", "none"))
    return [unit.removeprefix("in ") for unit in units if re.search(r"[^\d\s.,?+−–—-]", unit)]


class Label(NamedTuple):
    """A column as a message names it, and the units that it states."""

    text: str
    units: frozenset[str]

    @classmethod
    def of(cls, header: str, under: Iterable[str] = ()) -> "Label":
        cells = list(under)
        text = f"{header!r:.80}" + "".join(f" in {cell.strip():.40}" for cell in cells)
        return cls(text, frozenset(map(unit_symbol, stated_units(header, cells))))

    def contradicts(self, other: "Label") -> bool:
        """Whether each states a unit that the other lacks. Stating none contradicts nothing."""
        return not (self.units <= other.units or other.units <= self.units)

    def require_unit_of(self, fitted: "Label | None", subject: str) -> None:
        """Refuse a unit that is not that of the column which a model was `fitted` to."""
        if fitted is not None:
            # That label comes from a saved file, whose text must not steer the terminal.
            shown = "".join(filter(str.isprintable, fitted.text[:200]))
            require(
                not self.contradicts(fitted),
                f"{subject} {self.text}, but the model was fitted to {shown}; convert it, or "
                "spell the units alike if they are the same",
            )


def fitted_label(log_settings: str, name: str) -> Label | None:
    """The column of a model's log whose unit a state or input has. A formula may have any."""
    settings = parsed_settings(log_settings)
    try:
        labels, formulas = settings.get("labels", {}), dict(settings.get("columns", {}))
        while name in formulas:
            formula = formulas.pop(name)
            kept = _KEEPS_UNIT.fullmatch(formula)
            name = kept[1] if kept else formula
            # In a formula, a header of exactly that name comes before another formula.
            if name in labels and str(labels[name][0]).startswith(repr(name)):
                break
        if name not in labels:
            return None
        text, units = labels[name]
        return Label(str(text), frozenset(units))
    except (LookupError, TypeError, ValueError):
        raise InputError(_DAMAGED) from None


def parsed_settings(log_settings: str) -> dict[str, Any]:
    """A model's `log_settings`."""
    try:
        return dict(json.loads(log_settings))
    except (TypeError, ValueError, RecursionError):
        raise InputError(_DAMAGED) from None
