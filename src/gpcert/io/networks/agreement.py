"""Checks that what two sources say of one loop agrees: its step, and the order of its signals."""

import re
from collections.abc import Sequence

from gpcert._base.values import require
from gpcert.io.logs.headers import Names

# A step that is measured from a log's time stamps is only about the nominal one.
_STEP_TOLERANCE = 0.02


def require_same_step(
    name: str, step: float | None, other_name: str, other: float | None, remedy: str
) -> None:
    """A step that is not known agrees with any."""
    if step is not None and other is not None:
        require(
            abs(step - other) <= _STEP_TOLERANCE * other,
            f"{name} steps by {step:g} s, but {other_name} by {other:g} s. {remedy}",
        )


def require_order(
    subject: str, labels: Sequence[str], names: Sequence[str], known: Sequence[str] = ()
) -> None:
    """Refuse `labels` that put one of `names` in another place, or hold another of `known`.

    A label may add a unit or other words to a name. Labels unlike any name go by position.
    """
    headers = Names(labels)
    for name in (*names, *known):
        places = headers.find(name)
        if not places and name in names:
            places = [at for at, label in enumerate(labels) if _words(name) <= _words(label)]
        require(
            not places or (name in names and names.index(name) in places),
            f"{subject} {list(labels)}, where {name!r} is out of place; they must stand for "
            f"{list(names)}, in the order given",
        )


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold())) or {text}
