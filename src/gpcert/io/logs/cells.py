"""What the text of a cell is: a number, a missing value, or words."""

import re
from collections.abc import Sequence

MISSING = {"", "-", "--", "---", "—", "–", ".", "?", "na", "n/a", "nan", "nat", "null", "none"}
MISSING |= {"<na>", "#n/a", "#div/0!", "#num!", "#value!"}
_NUMBER = re.compile(
    r"[-+−]?(([0-9]++[.,]?[0-9]*+|[.,][0-9]++)([ed][-+−]?[0-9]++)?|inf|infinity)", re.I | re.A
)
_THOUSANDS = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_WHOLE_PART = re.compile(r"^[-+−]?[0-9]*")
_UNFINISHED_EXPONENT = re.compile(r"[-+−]?[0-9.,]++[ed][-+−]?", re.I)
_PLAIN = str.maketrans({",": ".", "−": "-", "d": "e", "D": "e"})


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_text(cell: str) -> bool:
    return not is_number(cell) and cell.strip().lower() not in MISSING


def as_number(cell: str) -> float:
    """A cell for which `is_number` holds."""
    return float(cell.translate(_PLAIN))


def may_be_thousands(cell: str) -> bool:
    """Whether its comma or point could be a thousands separator as well as a decimal mark."""
    return _THOUSANDS.fullmatch(cell.strip()) is not None


def is_cut_short(cell: str, above: Sequence[str]) -> bool:
    """Whether a number stops before the decimals or the exponent that all those above it have."""
    numbers = [other.strip() for other in above if is_number(other)]
    if len(numbers) < 2 or not is_number(cell):
        return bool(numbers and _UNFINISHED_EXPONENT.fullmatch(cell))
    length, *lengths = (len(_WHOLE_PART.sub("", number)) for number in (cell, *numbers))
    shortest = min(lengths)
    if shortest < max(lengths):
        return length < shortest - 3  # Numbers written in full differ by a few digits anyway.
    # A few short numbers may be equally long by chance. Many, padded with zeros, are a format.
    is_padded = len(numbers) >= 20 and any(number.endswith("0") for number in numbers)
    return length < shortest and (shortest >= 5 or is_padded)
