"""Finds the header row of a sheet or a text, and the header that a user's name refers to."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple, TypeVar

from gpcert._base.values import require
from gpcert.io.logs.cells import is_number, is_text
from gpcert.model.labels import Names, without_unit

TOTAL = "(?i:total|sum|average)"  # The first cell of a row that sums up the others.

_SAMPLED_ROWS, _LEAST_SAMPLED_ROWS, _SAMPLED_CELLS = 150, 6, 60_000
_LEAST_SAMPLES = 8
_KINDS = (is_text, is_number, str.strip)
_WORD_EDGE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\D)(?=\d)")
_SCOPE_SETTING = re.compile(r"(?i)\s*(start$|increment$|t0\s*=|tinc\s*=)")
_OF_SCOPES = {"second", "seconds", "sequence", "volt", "volts", "ampere", "watt"}

Row = TypeVar("Row")


def require_order(
    subject: str, labels: Sequence[str], names: Sequence[str], known: Sequence[str] = ()
) -> None:
    """Refuse `labels` that put one of `names` in another place, or hold another of `known`.

    A label may add a unit or other words to a name, or shorten it. One that resembles no name is
    accepted, and is then taken by its position.
    """
    headers = Names(labels)
    for name in (*names, *known):
        places = headers.find(name)
        if not places and name in names:
            places = [at for at, label in enumerate(labels) if _mentions(label, name)]
        require(
            not places or (name in names and names.index(name) in places),
            f"{subject} {list(labels)}, where {name!r} is out of place; they must stand for "
            f"{list(names)}, in the order given",
        )


def words_in(header: str) -> list[str]:
    """In lower case, without a unit. Capitals and digits begin words too, as in uEst or pump1."""
    spaced = _WORD_EDGE.sub(" ", without_unit(header))
    return re.findall(r"[^\W_]+", spaced.casefold())


def _mentions(label: str, name: str) -> bool:
    """Whether each word of the name is in the label, as temp is in OvenTemp and in temperature."""

    def are_alike(word: str, other: str) -> bool:
        short, long = sorted((word, other), key=len)
        is_part = long.startswith(short) or (len(word) > 3 and other.endswith(word))
        return word == other or (len(short) > 2 and is_part)

    others = words_in(label)
    return all(any(are_alike(word, other) for other in others) for word in words_in(name) or [name])


class Header(NamedTuple):
    """A candidate for the header row, with the figures by which candidates are compared."""

    wanted_found: int
    share_of_numbers: float
    row: int
    first_data_row: int


def first_rows(rows: Iterable[Row], cells_in: Callable[[Row], int]) -> list[Row]:
    """The rows among which to look for the header. A very wide table gives fewer."""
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
    exact, last_rows = set(wanted), rows[max(len(rows) // 2, len(rows) - 10) :]
    texts, numeric, used = (_cells_by_column(last_rows, test) for test in _KINDS)
    # In a log with a row for each sample, the wanted names stand all the way down a column.
    labels = {at for at, count in texts.items() if count > max(1, len(last_rows) / 2)}
    # Such a row has a name that also stands beside numbers, even if its own value is a word.
    numbered = (row for row in rows if any(map(is_number, row)))
    tags = Counter((at, cell) for row in numbered for at, cell in enumerate(row) if at in labels)

    def is_sample(row: Sequence[str]) -> bool:
        return any(tags[at, cell] > 1 and is_text(cell) for at, cell in enumerate(row))

    def first_data_row(at: int) -> int:
        first = at + 1
        while first < min(len(rows) - 1, at + 3) and _holds_units(rows[first], used):
            if is_sample(rows[first]):
                break
            first += 1
        return first

    def merit(at: int) -> tuple[int, int, bool]:
        row = rows[at]
        words = {on: cell for on, cell in enumerate(row) if is_text(cell) or cell.strip() in exact}
        if not words or is_sample(row):
            return 0, 0, False
        names = Names(cell for on, cell in words.items() if on not in labels)
        found = sum(bool(names.find(name)) for name in wanted)
        is_units = at > 0 and all(cell.strip().lower() in _OF_SCOPES for cell in words.values())
        # Of an instrument's settings and the header below them, only the header leads to numbers.
        below = itertools.chain(*rows[first_data_row(at) :][:1])
        leads = not any(on in numeric and is_text(cell) for on, cell in enumerate(below))
        length = len(row) - sum(bool(_SCOPE_SETTING.match(cell)) for cell in row)
        return found, len(words) if length <= width + 1 and not is_units else 0, leads

    merits = [merit(at) for at in range(len(rows))]
    at = merits.index(max(merits))
    first = first_data_row(at)
    filled = sum(bool(cell.strip()) for row in rows[first:] for cell in row)
    numbers = sum(is_number(cell) for row in rows[first:] for cell in row[: len(rows[at])])
    return Header(merits[at][0], numbers / (filled + 1), at, first)


def _cells_by_column(rows: Sequence[Sequence[str]], test: Callable[[str], object]) -> Counter[int]:
    return Counter(at for row in rows for at, cell in enumerate(row) if test(cell))


def _holds_units(row: Sequence[str], used: Container[int]) -> bool:
    """An oscilloscope adds its settings to this row, beyond the columns that the data use."""
    cells = [cell for at, cell in enumerate(row) if at in used]
    # A quantity without a dimension has the unit 1.
    numbers = [cell.strip() for cell in cells if is_number(cell)]
    if not numbers:
        has_settings = any(map(is_number, row))
        is_worded = all(map(is_text, cells)) and cells if has_settings else any(map(is_text, row))
        return bool(is_worded) or not "".join(row).strip("-–—:= ")
    return sum(map(is_text, row)) > len(numbers) and set(numbers) == {"1"}


def runs_sideways(rows: Sequence[Sequence[str]]) -> bool:
    """Whether time runs along the rows, each of which is a signal's name and then its values."""
    signals = [row for row in rows if sum(map(is_number, row)) > max(len(rows), _LEAST_SAMPLES)]
    # A long line of settings above an ordinary table is not a signal.
    numbered = [row for row in rows if re.search(r"\d", "".join(row))]
    is_last = any(row in signals for row in numbered[-1:])
    unstamped = ([cell for cell in row if not re.search(r"\d:\d\d", cell)] for row in rows)
    has_header = any(sum(map(is_text, row)) > _LEAST_SAMPLES for row in unstamped)
    is_named = all(is_text(row[0]) for row in signals)
    return is_last and is_named and not has_header
