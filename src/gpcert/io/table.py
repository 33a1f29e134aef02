"""Named columns, whatever file they came from, and their cells as numbers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpcert.errors import InputError, suggestion
from gpcert.values import Array, require

MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000

MISSING = {"", "-", "--", "---", "—", "–", ".", "?", "na", "n/a", "nan", "nat", "null", "none"}
MISSING |= {"<na>", "#n/a", "#div/0!", "#num!", "#value!"}
_NUMBER = re.compile(
    r"[-+−]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)([ed][-+−]?[0-9]+)?|inf|infinity)", re.I
)
_THOUSANDS = re.compile(r"[-+−]?[1-9][0-9]{0,2},[0-9]{3}")
_UNIT = re.compile(r"\s*(\([^()]*\)|\[[^\[\]]*\])\s*$")
_PLAIN = str.maketrans({",": ".", "−": "-", "d": "e", "D": "e"})


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_text(cell: str) -> bool:
    return not is_number(cell) and cell.strip().lower() not in MISSING


def matches(name: str, headers: Sequence[str]) -> list[int]:
    """The headers that mean `name`: exactly, or else but for case, spacing and a unit."""
    for spelling in (str.strip, _loosely, lambda header: _loosely(without_unit(header))):
        wanted = name.strip() if spelling is str.strip else _loosely(name)
        if found := [at for at, header in enumerate(headers) if spelling(header) == wanted]:
            return found
    return []


def without_unit(header: str) -> str:
    return _UNIT.sub("", header[:200])


def _loosely(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).casefold().strip())


class Table:
    """Cells stay as they were read until a column is asked for, so unused ones may hold anything.

    A column may be a matrix of several channels, or one number. `lines` are the rows' places in
    the file. `decimal` is the decimal mark, if the file shows it. `blank_rows` hold nothing.
    """

    def __init__(
        self,
        columns: Iterable[tuple[Any, Any]],
        lines: Sequence[int] | None = None,
        decimal: str = "",
        blank_rows: Sequence[int] = (),
    ) -> None:
        pairs = list(columns)
        require(len(pairs) <= MAX_COLUMNS, f"a table has at most {MAX_COLUMNS} columns")
        self.headers = [str(header).strip() for header, _ in pairs]
        self._columns = [cells for _, cells in pairs]
        self._lines, self._decimal = lines, decimal
        self.blank_rows = list(blank_rows)

    def __contains__(self, name: str) -> bool:
        return bool(matches(name, self.headers))

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self._lines is None else f"line {self._lines[row]}"

    def header(self, name: str) -> str:
        return self.headers[self._position(name)]

    def cells(self, name: str) -> np.ndarray:
        """The column as it was read. A matrix has its longer side, which is time, first."""
        try:
            cells = np.asarray(self._columns[self._position(name)])
        except InputError:
            raise
        except ValueError:
            raise InputError(f"column {name!r} has rows of unequal length") from None
        if cells.ndim > 1:
            cells = np.atleast_1d(cells.squeeze())
        require(cells.ndim <= 2, f"{name!r} has {cells.ndim} dimensions; at most 2 can be read")
        require(max(cells.shape, default=0) <= MAX_ROWS, f"a table has at most {MAX_ROWS} rows")
        return cells.T if cells.ndim == 2 and cells.shape[0] < cells.shape[1] else cells

    def numbers(self, name: str) -> Array:
        """The column, with NaN where a value is missing."""
        cells = self.cells(name)
        if cells.dtype.kind in "biuf":
            return cells.astype(np.float64)
        require(cells.dtype.kind in "OU" and cells.ndim == 1, f"{name!r} must hold real numbers")
        words = [str(cell).strip() for cell in cells.tolist()]
        self._require_one_decimal_mark(name, words)
        values = np.full(len(words), np.nan)
        for row, word in enumerate(words):
            if _NUMBER.fullmatch(word):
                values[row] = float(word.translate(_PLAIN))
            elif word.lower() not in MISSING:
                grouped = is_number(re.sub(r"[\s,.'’]", "", word))
                hint = "; save the table without thousands separators" if grouped else ""
                place = f"{self.place(row)}, column {name!r}"
                raise InputError(f"{place}: {word[:40]!r} is not a number{hint}")
        return values

    def _position(self, name: str) -> int:
        found = matches(name, self.headers)
        named = [header[:40] for header in self.headers[:200] if header]
        require(found, f"no column {name!r}; {suggestion(name, named)}")
        same = ", ".join(repr(self.headers[at]) for at in found[:5])
        require(len(found) == 1, f"more than one column could be {name!r}: {same}")
        return found[0]

    def _require_one_decimal_mark(self, name: str, words: list[str]) -> None:
        commas = [row for row, word in enumerate(words) if "," in word and is_number(word)]
        points = [row for row, word in enumerate(words) if "." in word and is_number(word)]
        if self._decimal == ",":
            doubtful = points
        elif points or all(_THOUSANDS.fullmatch(words[row]) for row in commas):
            doubtful = commas
        else:
            return
        if doubtful:
            raise InputError(
                f"{self.place(doubtful[0])}, column {name!r}: {words[doubtful[0]]!r} may hold a "
                "decimal mark or a thousands separator; save the table with one decimal mark "
                "throughout and no thousands separators"
            )
