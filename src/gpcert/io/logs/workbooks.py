"""The table on one sheet of an Excel workbook."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpcert._base.errors import InputError
from gpcert._base.values import require, require_known
from gpcert.io.logs.cells import is_number
from gpcert.io.logs.headers import TOTAL, Header, find_header, first_rows, runs_sideways
from gpcert.io.logs.table import LogTable, require_size
from gpcert.model.labels import Names

MAX_CELLS = 20_000_000


class _Worksheet(NamedTuple):
    cells: Any
    sample: list[list[str]]
    header: Header


def read_workbook(file: BinaryIO, wanted: Sequence[str], title: str | None) -> LogTable:
    """The sheet of that title, or else the one that has the most of the wanted columns."""
    import openpyxl

    with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        if title is not None:
            require_known(title, book.sheetnames, "sheet")
        sheets = []
        for cells in book.worksheets if title is None else [book[title]]:
            rows = first_rows((row for _, row in _filled_rows(cells)), len)
            if sample := [_words(row) for row in rows]:
                sheets.append(_Worksheet(cells, sample, find_header(sample, wanted)))
        require(sheets, "the workbook is empty" if title is None else "the sheet is empty")
        return _table(_chosen(sheets, wanted))


def _chosen(sheets: list[_Worksheet], wanted: Sequence[str]) -> _Worksheet:
    merits = [_numeric_columns(sheet, wanted) for sheet in sheets]
    best = [sheet for sheet, merit in zip(sheets, merits, strict=True) if merit == max(merits)]
    if wanted and max(merits) and len(best) > 1:
        titles = [sheet.cells.title for sheet in best[:5]]
        raise InputError(
            f"the sheets {', '.join(map(repr, titles))} all have the columns; name one after "
            f'the file, as in "book.xlsx#{titles[0]}", or list each in data'
        )
    return max(best, key=lambda sheet: (sheet.header.wanted_found, len(sheet.sample)))


def _numeric_columns(sheet: _Worksheet, wanted: Sequence[str]) -> int:
    """How many of the wanted columns, or else of all, hold numbers. A sheet of notes has none."""
    headers, rows = sheet.sample[sheet.header.row], sheet.sample[sheet.header.first_data_row :]
    numeric = {at for row in rows for at, cell in enumerate(row) if is_number(cell)}
    names = Names(headers)
    return sum(not numeric.isdisjoint(names.find(name)) for name in wanted or headers)


def _filled_rows(sheet: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    # One cell or format far from the data makes the size that the sheet declares enormous.
    sheet.reset_dimensions()
    cells = 0
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        cells += len(row) or 1
        require(cells <= MAX_CELLS, f"a sheet has at most {MAX_CELLS:,} cells")
        if row.count(None) + row.count("") < len(row):
            yield line, row


def _words(row: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in row]


def _table(sheet: _Worksheet) -> LogTable:
    header, sample = sheet.header, sheet.sample
    if runs_sideways(sample):
        rows = (row for _, row in _filled_rows(sheet.cells))
        return LogTable((row[0], _column(np.array(row[1:], object))) for row in rows)
    names = sample[header.row]
    require_size(columns=len(names))
    lines, body = _body(sheet)
    require(len(body) * len(names) <= MAX_CELLS, f"a sheet has at most {MAX_CELLS:,} cells")
    cells = np.full((len(body), len(names)), None)
    blank = []
    for at, row in enumerate(body):
        # A header that comes again begins another run, so it stays, as a blank row.
        if not row or _words(row) == names:
            blank.append(at)
        else:
            cells[at, : len(row)] = row
    units = sample[header.row + 1 : header.first_data_row]
    return LogTable(zip(names, map(_column, cells.T), strict=True), lines, "", blank, units)


def _body(sheet: _Worksheet) -> tuple[list[int], list[Sequence[Any]]]:
    """The rows of data and their places, with one empty row wherever the data is interrupted."""
    below = itertools.islice(_filled_rows(sheet.cells), sheet.header.first_data_row, None)
    rows = {line: row for line, row in below if not re.fullmatch(TOTAL, str(row[0]))}
    # In a sheet that is double-spaced throughout, one empty row separates nothing.
    spacing = 1 if any(line + 1 in rows for line in rows) else 2
    rows |= {line + 1: () for line, after in itertools.pairwise(rows) if after - line > spacing}
    lines = sorted(rows)
    return lines, [rows[line] for line in lines]


def _column(cells: np.ndarray) -> np.ndarray:
    is_numeric = all(cell is None or isinstance(cell, int | float) for cell in cells)
    return cells.astype(np.float64) if is_numeric else cells
