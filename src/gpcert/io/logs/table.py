"""Named columns, whatever file they came from, and their cells as numbers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.errors import InputError, suggestion
from gpcert._base.values import Array, require
from gpcert.io.logs.cells import MISSING, as_number, is_number, may_be_thousands
from gpcert.model.labels import Names

MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000


def require_size(rows: int = 0, columns: int = 0) -> None:
    require(rows <= MAX_ROWS, f"a table has at most {MAX_ROWS:,} rows")
    require(columns <= MAX_COLUMNS, f"a table has at most {MAX_COLUMNS:,} columns")


class Clock(NamedTuple):
    """The time of each row. Unless `in_seconds`, its unit is not known.

    A simulation's times are exact, so uneven steps are real and not a logger's jitter.
    """

    name: str
    times: Array
    in_seconds: bool
    is_exact: bool = False


class Sampling(NamedTuple):
    """When the samples of one column were taken, and the run and the line of each, if known."""

    clock: Clock
    runs: np.ndarray | None = None
    lines: Any = None


class LogTable:
    """Named columns. One is parsed only when it is asked for, so unused ones may hold anything.

    A column may be a matrix of several channels, or one number. `lines` gives each row's line in
    the file, for messages. `decimal` is the decimal mark, where it is known. `blank_rows` are the
    indices of the empty rows, and `units` are the rows between the header and the data.

    `sampling` holds, by header, the times of the columns that bring their own. `aliases` pairs
    further names with columns' positions. `remark` says what in the file could not be read.
    """

    def __init__(
        self,
        columns: Iterable[tuple[Any, Any]],
        lines: Sequence[int] | None = None,
        decimal: str = "",
        blank_rows: Sequence[int] = (),
        units: Sequence[Sequence[str]] = (),
        *,
        sampling: Mapping[str, Sampling] | None = None,
        aliases: Sequence[tuple[str, int]] = (),
        remark: str = "",
    ) -> None:
        pairs = list(columns)
        require_size(columns=len(pairs))
        self.headers = [str(header).strip() for header, _ in pairs]
        self.blank_rows = list(blank_rows)
        self._columns, self._names = [cells for _, cells in pairs], Names(self.headers)
        self.lines, self.decimal, self._units = lines, decimal, units
        self.sampling, self.remark = dict(sampling or {}), remark
        self._aliases, self._alias_names = aliases, Names(name for name, _ in aliases)

    def __contains__(self, name: str) -> bool:
        return bool(self._positions(name))

    def place(self, row: int, name: str) -> str:
        own = self.sampling.get(self.header(name))
        lines = self.lines if own is None or own.lines is None else own.lines
        line = f"row {row + 1}" if lines is None else f"line {lines[row]}"
        return f"{line}, column {name!r}"

    def header(self, name: str) -> str:
        return self.headers[self._position(name)]

    def units(self, name: str) -> list[str]:
        """What stands under the header, in the rows of units."""
        at = self._position(name)
        return [row[at] for row in self._units if at < len(row)]

    def only(self, position: int) -> "LogTable":
        """A table of one column, by which a header that repeats can be read."""
        column = self.headers[position], self._columns[position]
        units = [row[position : position + 1] for row in self._units]
        return LogTable([column], self.lines, self.decimal, self.blank_rows, units)

    def with_columns(self, columns: Mapping[str, Any]) -> "LogTable":
        """A table of new values for some headers, which keep their units and their aliases."""
        places = {self._position(header): at for at, header in enumerate(columns)}
        units = [["".join(row[at : at + 1]) for at in places] for row in self._units]
        aliases = [(name, places[at]) for name, at in self._aliases if at in places]
        return LogTable(columns.items(), units=units, aliases=aliases)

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

    def _positions(self, name: str) -> list[int]:
        aliased = (self._aliases[at][1] for at in self._alias_names.find(name))
        return self._names.find(name) or sorted(set(aliased))

    def _position(self, name: str) -> int:
        found = self._positions(name)
        if not found:
            raise InputError(f"no column {name!r:.80}; {self.suggestion(name)}")
        same = ", ".join(repr(self.headers[at]) for at in found[:5])
        require(len(found) == 1, f"more than one column could be {name!r}: {same}")
        return found[0]

    def suggestion(self, name: str) -> str:
        """The end of a message about a name that matches no header."""
        if not name.isascii() and any("\ufffd" in header for header in self.headers):
            return "the header is not UTF-8 text, so save the file as UTF-8"
        near = suggestion(name[:80], [header[:40] for header in self.headers[:200] if header])
        return f"{near} ({self.remark})" if self.remark else near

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
        if self.decimal == ",":
            ambiguous = points
        elif points or self.decimal == "." or all(may_be_thousands(words[row]) for row in commas):
            ambiguous = commas
        else:
            return
        if not ambiguous:
            return
        word, mark = words[ambiguous[0]], "." if self.decimal == "," else ","
        cause = f"{self.place(ambiguous[0], name)}: {word[:40]!r} may hold a decimal mark or a "
        cause += "thousands separator"
        if (commas and points) or not all(may_be_thousands(words[row]) for row in ambiguous):
            raise InputError(f"{cause}, since both marks are in use; save the table with only one")
        raise InputError(
            f"{cause}, since three digits follow every {mark!r} in this column. If it is the "
            "decimal mark, save the table with four decimals or, for a log, add "
            f'decimal = "{mark}" to [model]. If not, save the table without thousands separators'
        )
