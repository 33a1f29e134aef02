"""What the text of a cell is: a number, a missing value, or words."""

import re

MISSING = {"", "-", "--", "---", "—", "–", ".", "?", "na", "n/a", "nan", "nat", "null", "none"}
MISSING |= {"<na>", "#n/a", "#div/0!", "#num!", "#value!"}
_NUMBER = re.compile(
    r"[-+−]?(([0-9]++[.,]?[0-9]*+|[.,][0-9]++)([ed][-+−]?[0-9]++)?|inf|infinity)", re.I | re.A
)
_PLAIN = str.maketrans({",": ".", "−": "-", "d": "e", "D": "e"})


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_text(cell: str) -> bool:
    return not is_number(cell) and cell.strip().lower() not in MISSING


def as_number(cell: str) -> float:
    """A cell for which `is_number` holds."""
    return float(cell.translate(_PLAIN))
