"""Delimited text: finding the delimiter, the header and the first row of numbers."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gpcert.errors import InputError
from gpcert.io.table import MAX_COLUMNS, MAX_ROWS, Table, is_number, is_text, matches
from gpcert.values import require

SAMPLED_ROWS = 150
TOTAL = "(?i:total|sum|average)"  # how a row that sums up the others begins

_DELIMITERS = (";", "\t", ",", "|", " ")
_MAX_LINE_LENGTH = 100_000
_COMMENT = re.compile(r"\s*(#(?!N/A|DIV/0!|NUM!|VALUE!)|%|//)")
_ASIDE = re.compile(rf'{_COMMENT.pattern}|"?{TOTAL}"?[,;\t|]')
_FILLER = "".join(_DELIMITERS) + '"'
_DECIMAL_COMMA = re.compile(r"\s*[-+−]?[0-9]*,(?P<decimals>[0-9]+)([eE][-+]?[0-9]+)?\s*")


class Header(NamedTuple):
    wanted_found: int
    share_of_numbers: float
    row: int
    first_data_row: int


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> Header:
    """The row that has the most of the wanted names or, failing that, the most words.

    Titles may lie above it, and up to two rows of units below it.
    """
    width = Counter(len(row) for row in rows[len(rows) // 2 :]).most_common(1)[0][0]

    def merit(row: Sequence[str]) -> tuple[int, int]:
        words = [cell for cell in row if is_text(cell) or cell.strip() in wanted]
        found = sum(bool(matches(name, words)) for name in wanted) if words else 0
        return found, len(words) if len(row) <= width + 1 else 0

    merits = [merit(row) for row in rows]
    at = merits.index(max(merits))
    first = at + 1
    while first < min(len(rows) - 1, at + 3) and _holds_units(rows[first]):
        first += 1
    filled = sum(bool(cell.strip()) for row in rows[first:] for cell in row)
    numbers = sum(is_number(cell) for row in rows[first:] for cell in row[: len(rows[at])])
    return Header(merits[at][0], numbers / (filled + 1), at, first)


def read_text_table(text: str, wanted: Sequence[str]) -> Table:
    require("\0" not in text, "holds NUL bytes, so it is damaged or UTF-16; save it as UTF-8 text")
    require(text.count("\n") <= MAX_ROWS, f"a table has at most {MAX_ROWS} rows")
    every_line = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a").split("\n")
    numbers = [number for number, line in enumerate(every_line, 1) if line.strip()]
    require(numbers, "the file is empty")
    sample = [_uncommented(every_line[number - 1]) for number in numbers[:SAMPLED_ROWS]]
    delimiter, header = _layout(sample, wanted)
    names = _split(sample[header.row], delimiter)
    require(
        header.wanted_found or any(map(is_text, names)),
        "no header: the first line must name the columns",
    )
    require(len(names) <= MAX_COLUMNS, f"a table has at most {MAX_COLUMNS} columns")

    header_line = every_line[numbers[header.row] - 1]
    numbers = [n for n in numbers[header.first_data_row :] if not _ASIDE.match(every_line[n - 1])]
    body = [every_line[n - 1] for n in numbers]
    if '"' in text:
        body, numbers = _rejoined(body, numbers, delimiter)
    # A header that comes again begins another run, so it stays, as a blank row.
    blank = [at for at, line in enumerate(body) if line == header_line or not line.strip(_FILLER)]
    unfinished = numbers[-1:] == [len(every_line)] and len(_split(body[-1], delimiter)) < len(names)
    for at in blank + [-1] * unfinished:
        body[at] = '""'
    decimal = _decimal_mark(sample[header.first_data_row :], delimiter)
    columns = _parsed(body, numbers, len(names), delimiter, decimal)
    return Table(zip(names, columns, strict=True), numbers, decimal, blank)


def _layout(sample: list[str], wanted: Sequence[str]) -> tuple[str, Header]:
    """The delimiter that shows the most wanted names, then the most numbers, then columns."""
    marks = [mark for mark in _DELIMITERS if any(mark in line for line in sample)] or [","]
    if not any(all(mark in line for line in sample) for mark in marks):
        marks.append(";")  # perhaps one column, with decimal commas or spaces in its name
    headers = {mark: find_header([_split(line, mark) for line in sample], wanted) for mark in marks}

    def merit(mark: str) -> tuple[int, float, int]:
        found, share_of_numbers, row, _ = headers[mark]
        return found, share_of_numbers, len(_split(sample[row], mark))

    delimiter = max(marks, key=merit)
    return delimiter, headers[delimiter]


def _rejoined(body: list[str], numbers: list[int], delimiter: str) -> tuple[list[str], list[int]]:
    """One line for each row, where a quoted cell runs over several."""
    reader = csv.reader([*body, "end"], delimiter=delimiter, skipinitialspace=True)
    edges = [0]
    with suppress(csv.Error):
        edges.extend(reader.line_num for _ in reader)
    if len(body) not in edges:
        opened = max(edge for edge in edges if edge < len(body))
        raise InputError(f"line {numbers[opened]} opens a quote that is never closed")
    rows = [" ".join(body[start:stop]) for start, stop in itertools.pairwise(edges[:-1])]
    return rows, [numbers[start] for start in edges[:-2]]


def _uncommented(line: str) -> str:
    """NumPy and MATLAB write their headers as comments."""
    marker = _COMMENT.match(line)
    return line[marker.end() :] if marker else line


def _split(line: str, delimiter: str) -> list[str]:
    require(len(line) <= _MAX_LINE_LENGTH, f"a line has at most {_MAX_LINE_LENGTH} characters")
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _holds_units(row: Sequence[str]) -> bool:
    # A quantity without a dimension has the unit 1.
    numbers = [cell.strip() for cell in row if is_number(cell)]
    if not numbers:
        return any(map(is_text, row)) or not "".join(row).strip("-–—:= ")
    return sum(map(is_text, row)) > len(numbers) and set(numbers) == {"1"}


def _decimal_mark(lines: list[str], delimiter: str) -> str:
    cells = [cell for line in lines for cell in _split(line, delimiter)]
    decimals = [found["decimals"] for found in map(_DECIMAL_COMMA.fullmatch, cells) if found]
    shown = any(delimiter == ";" or len(digits) != 3 for digits in decimals)
    return "," if shown else ""


def _parsed(
    body: list[str], numbers: list[int], width: int, delimiter: str, decimal: str
) -> list[np.ndarray]:
    if not body:
        return [np.zeros(0)] * width
    # Most tables hold only numbers, and NumPy reads those before pandas could be imported.
    with suppress(ValueError):
        plain = np.loadtxt(body, delimiter=delimiter.strip(" ") or None, comments=None, ndmin=2)
        if plain.shape == (len(body), width) and not decimal:
            return list(plain.T)

    import pandas as pd

    # This line sets the width, with one spare column for a delimiter that ends each line.
    ruler = delimiter.join(map(str, range(width + 1)))
    if len(_split(body[0], delimiter)) > width + 1:
        raise _too_wide(numbers[0], width)
    # From version 3.1, pandas reads every digit unasked.
    is_old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    exactly: dict[str, Any] = {"float_precision": "round_trip"} if is_old else {}
    try:
        frame = pd.read_csv(
            io.BytesIO("\n".join([ruler, *body]).encode()),
            sep=r"\s+" if delimiter == " " else delimiter,
            decimal=decimal or ".",
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **exactly,
        )
    except (ValueError, OverflowError) as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise _too_wide(numbers[int(found[1]) - 2], width) from None
        raise InputError(f"cannot read the table: {error}") from None
    *columns, spare = (frame[column].to_numpy() for column in frame)
    if not pd.isna(spare).all():
        raise _too_wide(numbers[pd.isna(spare).argmin()], width)
    return columns


def _too_wide(line: int, width: int) -> InputError:
    return InputError(
        f"line {line} has more cells than the header's {width}; if its numbers have decimal "
        "commas, separate the cells with semicolons"
    )
