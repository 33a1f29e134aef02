"""The text of a table's cells: telling numbers from missing values and words, and writing CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

MISSING = {"", "-", "--", "---", "—", "–", ".", "?", "na", "n/a", "nan", "nat", "null", "none"}
MISSING |= {"<na>", "#n/a", "#div/0!", "#num!", "#value!"}
_NUMBER = re.compile(
    r"[-+−]?(([0-9]++[.,]?[0-9]*+|[.,][0-9]++)([ed][-+−]?[0-9]++)?|inf|infinity)", re.I | re.A
)
_THOUSANDS = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_WHOLE_PART = re.compile(r"^[-+−]?[0-9]*")
_UNFINISHED_EXPONENT = re.compile(r"[-+−]?[0-9.,]++[ed][-+−]?", re.I)
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_PLAIN = str.maketrans({",": ".", "−": "-", "d": "e", "D": "e"})


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_text(cell: str) -> bool:
    return not is_number(cell) and cell.strip().lower() not in MISSING


def as_number(cell: str) -> float:
    """The value of a cell for which `is_number` holds."""
    return float(cell.translate(_PLAIN))


def may_be_thousands(cell: str) -> bool:
    """Whether its comma or point could be a thousands separator as well as a decimal mark."""
    return _THOUSANDS.fullmatch(cell.strip()) is not None


def is_cut_short(cell: str, above: Sequence[str]) -> bool:
    """Whether a file's last number lacks decimals or an exponent that all those above it have."""
    numbers = [other.strip() for other in above if is_number(other)]
    if len(numbers) < 2 or not is_number(cell):
        return bool(numbers and _UNFINISHED_EXPONENT.fullmatch(cell))
    length, *lengths = (len(_WHOLE_PART.sub("", number)) for number in (cell, *numbers))
    shortest = min(lengths)
    if shortest < max(lengths):
        return length < shortest - 3  # Numbers written in full differ by a few digits anyway.
    # A few short numbers may be equally long by chance. Many, some ending in 0, show a format.
    is_padded = len(numbers) >= 20 and any(number.endswith("0") for number in numbers)
    return length < shortest and (shortest >= 5 or is_padded)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """The rows as CSV, in which text stays text when a spreadsheet opens it."""

    def inert(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue().removesuffix("\n")
