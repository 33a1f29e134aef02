"""Delimited text: finding the delimiter, the header and the first row of numbers."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gpcert._base.errors import InputError
from gpcert._base.values import require
from gpcert.io.logs.cells import is_cut_short, is_number, is_text, may_be_thousands
from gpcert.io.logs.headers import TOTAL, Header, find_header, first_rows, runs_sideways
from gpcert.io.logs.table import LogTable, require_size

MAX_LINE_LENGTH = 1_000_000
MAX_CELLS = 200_000_000

_DELIMITERS = (";", "\t", ",", "|", " ")
_COMMENT = re.compile(r"\s*(#(?!N/A|DIV/0!|NUM!|VALUE!)|%|//)")
_ANNOTATION = re.compile("#(group|datatype|default),")  # InfluxDB writes these above a header.
_TOTAL = re.compile(rf'"?{TOTAL}"?[,;\t|]')
_SPACE_BEFORE_UNIT = re.compile(r" (?=\([^() ]*\)|\[[^\[\] ]*\])")
_BLANK = '""'
_FILLER = "".join(_DELIMITERS) + '"'
_HUNDREDS = re.compile(r"[-+−]?[1-9][0-9]{2}")
_WHOLE = re.compile(r"[-+−]?([0-9]+)")
_ROWS_SHOWING_FORMAT = 200


def read_text_table(text: str, wanted: Sequence[str]) -> LogTable:
    lines = lines_of(text)
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    numbers = list(itertools.dropwhile(lambda n: _ANNOTATION.match(lines[n - 1]), numbers))
    require(numbers, "the file is empty")
    sample = first_rows(
        (_uncommented(lines[number - 1]) for number in numbers), lambda line: len(line) // 4
    )
    for mark in _DELIMITERS:
        is_wide = any(line.count(mark) > len(sample) for line in sample)
        if is_wide and runs_sideways([_split(line, mark) for line in sample]):
            return _sideways([_uncommented(lines[number - 1]) for number in numbers], mark)
    delimiter, header = _layout(sample, wanted)
    names = _split(sample[header.row], delimiter, is_header=True)
    require(
        header.wanted_found or any(map(is_text, names)),
        "no header: the first line must name the columns",
    )
    require_size(columns=len(names))

    header_line = lines[numbers[header.row] - 1]
    numbers = [n for n in numbers[header.first_data_row :] if not _COMMENT.match(lines[n - 1])]

    def is_blank(line: str) -> bool:
        """A total ends a run, and a header that comes again begins one, so both count as blank."""
        return line == header_line or not line.strip(_FILLER) or bool(_TOTAL.match(line))

    while numbers and is_blank(lines[numbers[-1] - 1]):
        numbers.pop()
    body = [lines[n - 1] for n in numbers]
    if '"' in text:
        body, numbers = _rejoined(body, numbers, delimiter)
    blank = [at for at, line in enumerate(body) if is_blank(line)]
    for at in blank:
        body[at] = _BLANK
    may_be_cut = numbers[-1:] == [len(lines)]
    columns, decimal = read_rows(body, numbers, len(names), delimiter, may_be_cut=may_be_cut)
    units = [_split(line, delimiter) for line in sample[header.row + 1 : header.first_data_row]]
    return LogTable(zip(names, columns, strict=True), numbers, decimal, blank, units)


def read_rows(
    body: list[str], numbers: list[int], width: int, delimiter: str, *, may_be_cut: bool
) -> tuple[list[np.ndarray], str]:
    """The columns of rows that stand on the lines `numbers`, and their decimal mark."""
    # Short rows are filled up, so a small file could otherwise ask for a huge table.
    require(len(body) * width <= MAX_CELLS, f"a table has at most {MAX_CELLS:,} cells")
    if may_be_cut:
        body[-1] = _last_line(body, width, delimiter)
    decimal = _decimal_mark(body, _ROWS_SHOWING_FORMAT, delimiter)
    return _parsed(body, numbers, width, delimiter, decimal), decimal


def _sideways(lines: list[str], delimiter: str) -> LogTable:
    require_size(columns=len(lines))
    rows = [_split(line.rstrip(delimiter), delimiter) for line in lines]
    signals = [(row[0], row[1:]) for row in rows if row[1:] and not re.fullmatch(TOTAL, row[0])]
    return LogTable(signals, decimal=_decimal_mark(lines, len(lines), delimiter))


def lines_of(text: str) -> list[str]:
    require("\0" not in text, "holds NUL bytes, so it is damaged or UTF-16; save it as UTF-8 text")
    # Files that were joined end to end each bring a byte-order mark.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")
    require_size(rows=text.count("\n") - 1)
    lines = text.split("\n")
    longest = max(map(len, lines))
    require(longest <= MAX_LINE_LENGTH, f"a line has at most {MAX_LINE_LENGTH:,} characters")
    return lines


def _layout(sample: list[str], wanted: Sequence[str]) -> tuple[str, Header]:
    """The delimiter that shows the most wanted names, then the most numbers, then columns."""
    marks = [mark for mark in _DELIMITERS if any(mark in line for line in sample)] or [","]
    if not any(all(mark in line for line in sample) for mark in marks):
        marks.append(";")  # It may be one column, with decimal commas or spaces in its name.
    headers = {mark: find_header([_split(line, mark) for line in sample], wanted) for mark in marks}

    def merit(mark: str) -> tuple[int, float, int]:
        found, share_of_numbers, row, _ = headers[mark]
        widths = [len(_split(line, mark)) for line in sample[row:]]
        return found, share_of_numbers, min(widths[0], max(widths[1:], default=widths[0]))

    delimiter = max(marks, key=merit)
    return delimiter, headers[delimiter]


def _rejoined(body: list[str], numbers: list[int], delimiter: str) -> tuple[list[str], list[int]]:
    """Join the lines that a quoted cell runs over, so that each row is one line."""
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


def _split(line: str, delimiter: str, *, is_header: bool = False) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split())
        line = _SPACE_BEFORE_UNIT.sub("", line) if is_header else line
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # A cell has over 128 kB, so this is the wrong delimiter.
        return [line]


def _last_line(body: list[str], width: int, delimiter: str) -> str:
    """The last line may be cut short if no line break ends it. Drop any part that is unfinished."""
    line, cells = body[-1], _split(body[-1], delimiter)
    above = [_split(row, delimiter) for row in body[-_ROWS_SHOWING_FORMAT:-1] if row != _BLANK]
    if len(cells) < min([width, *map(len, above)]):
        return _BLANK
    column = [row[len(cells) - 1] for row in above if len(row) >= len(cells)]
    if line.endswith(cells[-1]) and is_cut_short(cells[-1], column):
        return line.removesuffix(cells[-1]) + "nan"
    return line


def _decimal_mark(body: list[str], sampled: int, delimiter: str) -> str:
    """A comma if the numbers show that it is, or may be, their decimal mark. Otherwise nothing."""

    def marked(mark: str, lines: list[str]) -> Iterable[str]:
        cells = (cell for line in lines if mark in line for cell in _split(line, delimiter))
        return (cell for cell in cells if mark in cell and is_number(cell))

    # The comma in 1,000 could be either, so it takes a number such as 0,125 or 1,5 to decide.
    looks_further = delimiter != "," and not any(marked(".", body[:sampled]))
    if any(marked(",", body if looks_further else body[:sampled])):
        if not all(map(may_be_thousands, marked(",", body))):
            return ","
        return "," if not any(marked(".", body)) and _has_no_thousands(body, delimiter) else ""
    # A column with both 999 and 1.000 may use points for thousands, and so commas for decimals.
    if delimiter in ";\t" and all(map(may_be_thousands, marked(".", body))):
        pointed = (_split(line, delimiter) for line in body if "." in line)
        columns = {at for row in pointed for at, cell in enumerate(row) if may_be_thousands(cell)}
        rows = (_split(line, delimiter) for line in body) if columns else ()
        if any(_HUNDREDS.fullmatch(row[at]) for row in rows for at in columns if at < len(row)):
            return ","
    return ""


def _has_no_thousands(body: list[str], delimiter: str) -> bool:
    """Whether commas that all have three digits after them are evidently decimal marks."""
    with_commas, small, ungrouped = set[int](), set[int](), set[int]()
    for line in body:
        for at, cell in enumerate(map(str.strip, _split(line, delimiter))):
            if may_be_thousands(cell):
                with_commas.add(at)
            elif whole := _WHOLE.fullmatch(cell):
                (ungrouped if len(whole[1]) > 3 else small).add(at)
    # A column with 1250 groups no digits. One with only 999 and 1,000 may, whatever the others do.
    if not (doubtful := with_commas - ungrouped) or doubtful & small:
        return not doubtful
    # Semicolons are used where the comma is taken. Quotes are what a grouped number would get.
    return (delimiter == ";" and ";" in body[0]) or (delimiter != "," and bool(ungrouped))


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

    for line, number in zip(body, numbers, strict=True):
        if delimiter == " " and line != _BLANK and len(line.split()) < width:
            raise InputError(
                f"line {number} has fewer cells than the header's {width}, and with spaces between "
                "them it is unclear which are missing; write NaN for those, and no space in a name"
            )

    import pandas as pd

    # The columns get numbers for names, since the real ones may repeat or be empty.
    header = delimiter.join(map(str, range(width)))
    body = [line.rstrip(f"{delimiter} ") for line in body]
    # pandas would take the extra cells of a first row for an index.
    if len(_split(body[0], delimiter)) > width:
        raise _too_wide(numbers[0], width)
    # Before version 3.1, pandas rounds the last digits of a number unless it is told not to.
    is_old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    exactly: dict[str, Any] = {"float_precision": "round_trip"} if is_old else {}
    try:
        frame = pd.read_csv(
            io.BytesIO("\n".join([header, *body]).encode()),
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
    return [frame[column].to_numpy() for column in frame]


def _too_wide(line: int, width: int) -> InputError:
    return InputError(
        f"line {line} has more cells than the header's {width}; if its numbers have decimal "
        "commas, separate the cells with semicolons"
    )
