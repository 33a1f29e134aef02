"""Named columns, whatever file they came from, and their cells as numbers."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpcert._base.errors import InputError, suggestion
from gpcert._base.values import Array, require
from gpcert.io.logs.cells import MISSING, as_number, is_number, may_be_thousands
from gpcert.io.logs.headers import Names

MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000


def require_size(rows: int = 0, columns: int = 0) -> None:
    require(rows <= MAX_ROWS, f"a table has at most {MAX_ROWS:,} rows")
    require(columns <= MAX_COLUMNS, f"a table has at most {MAX_COLUMNS:,} columns")


class LogTable:
    """Named columns. One is parsed only when it is asked for, so unused ones may hold anything.

    A column may be a matrix of several channels, or one number. `lines` gives each row's line in
    the file, for messages. `decimal` is "," if the file uses decimal commas. `blank_rows` are the
    indices of the empty rows, and `units` are the rows between the header and the data.
    """

    def __init__(
        self,
        columns: Iterable[tuple[Any, Any]],
        lines: Sequence[int] | None = None,
        decimal: str = "",
        blank_rows: Sequence[int] = (),
        units: Sequence[Sequence[str]] = (),
    ) -> None:
        pairs = list(columns)
        require_size(columns=len(pairs))
        self.headers = [str(header).strip() for header, _ in pairs]
        self.blank_rows = list(blank_rows)
        self._columns, self._names = [cells for _, cells in pairs], Names(self.headers)
        self._lines, self._decimal, self._units = lines, decimal, units

    def __contains__(self, name: str) -> bool:
        return bool(self._names.find(name))

    def place(self, row: int, name: str) -> str:
        line = f"row {row + 1}" if self._lines is None else f"line {self._lines[row]}"
        return f"{line}, column {name!r}"

    def header(self, name: str) -> str:
        return self.headers[self._position(name)]

    def units(self, name: str) -> list[str]:
        """What stands under the header, in the rows of units."""
        at = self._position(name)
        return [row[at] for row in self._units if at < len(row)]

    def cells(self, name: str) -> np.ndarray:
        """The column as it was read. A matrix has its longer side, which is time, first."""
        column = self._columns[self._position(name)]
        try:
            cells = np.asarray(column)
        except ValueError:
            raise InputError(f"column {name!r} has rows of unequal length") from None
        if cells.ndim > 1:
            cells = np.atleast_1d(cells.squeeze())
        require(cells.ndim <= 2, f"{name!r} has {cells.ndim} dimensions; at most 2 can be read")
        require_size(rows=max(cells.shape, default=0))
        return cells.T if cells.ndim == 2 and cells.shape[0] < cells.shape[1] else cells

    def numbers(self, name: str) -> Array:
        """The column, with NaN where a value is missing. It must not be changed in place."""
        cells = self.cells(name)
        if cells.dtype.kind not in "biuf":
            is_words = cells.dtype.kind in "OU" and cells.ndim == 1
            require(is_words, f"{name!r} must hold real numbers")
            cells = self._parsed(name, [str(cell).strip() for cell in cells.tolist()])
            self._columns[self._position(name)] = cells
        return cells.astype(np.float64, copy=False)

    def _position(self, name: str) -> int:
        found = self._names.find(name)
        if not found:
            raise InputError(f"no column {name!r:.80}; {self.suggestion(name)}")
        same = ", ".join(repr(self.headers[at]) for at in found[:5])
        require(len(found) == 1, f"more than one column could be {name!r}: {same}")
        return found[0]

    def suggestion(self, name: str) -> str:
        """The end of a message about a name that matches no header."""
        if not name.isascii() and any("\ufffd" in header for header in self.headers):
            return "the header is not UTF-8 text, so save the file as UTF-8"
        return suggestion(name[:80], [header[:40] for header in self.headers[:200] if header])

    def _parsed(self, name: str, words: list[str]) -> Array:
        self._require_one_decimal_mark(name, words)
        values = np.full(len(words), np.nan)
        for row, word in enumerate(words):
            if is_number(word):
                values[row] = as_number(word)
            elif word.lower() not in MISSING:
                grouped = is_number(re.sub(r"[\s,.'’]", "", word))
                hint = "; save the table without thousands separators" if grouped else ""
                raise InputError(f"{self.place(row, name)}: {word[:40]!r} is not a number{hint}")
        return values

    def _require_one_decimal_mark(self, name: str, words: list[str]) -> None:
        commas = [row for row, word in enumerate(words) if "," in word and is_number(word)]
        points = [row for row, word in enumerate(words) if "." in word and is_number(word)]
        if self._decimal == ",":
            ambiguous = points
        elif points or all(may_be_thousands(words[row]) for row in commas):
            ambiguous = commas
        else:
            return
        if ambiguous:
            raise InputError(
                f"{self.place(ambiguous[0], name)}: {words[ambiguous[0]][:40]!r} may hold a "
                "decimal mark or a thousands separator; save the table with one decimal mark "
                "throughout and no thousands separators"
            )
