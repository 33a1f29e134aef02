"""Which row of a sheet or a text is its header, and which header a name means."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from gpcert.io.logs.cells import is_number, is_text

TOTAL = "(?i:total|sum|average)"  # how a row that sums up the others begins

_SAMPLED_ROWS, _LEAST_SAMPLED_ROWS, _SAMPLED_CELLS = 150, 6, 60_000
_LONGEST_NAME = 200
_UNIT = re.compile(
    r"\s*(\([^()]*\)|\[[^\[\]]*\]|\uff08[^\uff08\uff09]*\uff09)\s*$"
)  # also full-width

Row = TypeVar("Row")


class Names:
    """Finds the headers that mean a name: exactly, or else but for case, spacing and a unit."""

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


class Header(NamedTuple):
    wanted_found: int
    share_of_numbers: float
    row: int
    first_data_row: int


def first_rows(rows: Iterable[Row], cells_in: Callable[[Row], int]) -> list[Row]:
    """Those among which the header is sought: fewer, if the table is very wide."""
    sample, cells = [], 0
    for row in rows:
        sample.append(row)
        cells += cells_in(row)
        if len(sample) >= (_SAMPLED_ROWS if cells < _SAMPLED_CELLS else _LEAST_SAMPLED_ROWS):
            break
    return sample


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> Header:
    """The row that has the most of the wanted names or, failing that, the most words.

    Titles may lie above it, and up to two rows of units below it.
    """
    width = Counter(len(row) for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
    exact = set(wanted)

    def merit(row: Sequence[str]) -> tuple[int, int]:
        words = [cell for cell in row if is_text(cell) or cell.strip() in exact]
        names = Names(words)
        found = sum(bool(names.find(name)) for name in wanted) if words else 0
        return found, len(words) if len(row) <= width + 1 else 0

    merits = [merit(row) for row in rows]
    at = merits.index(max(merits))
    first = at + 1
    while first < min(len(rows) - 1, at + 3) and _holds_units(rows[first]):
        first += 1
    filled = sum(bool(cell.strip()) for row in rows[first:] for cell in row)
    numbers = sum(is_number(cell) for row in rows[first:] for cell in row[: len(rows[at])])
    return Header(merits[at][0], numbers / (filled + 1), at, first)


def _holds_units(row: Sequence[str]) -> bool:
    # A quantity without a dimension has the unit 1.
    numbers = [cell.strip() for cell in row if is_number(cell)]
    if not numbers:
        return any(map(is_text, row)) or not "".join(row).strip("-–—:= ")
    return sum(map(is_text, row)) > len(numbers) and set(numbers) == {"1"}
