"""Checks that what two sources say of one loop agrees: its step, and the order of its signals."""

import re
from collections.abc import Sequence

from gpcert._base.values import require
from gpcert.io.logs.headers import Names
from gpcert.model.dynamics import Model, step_in_words

# A step that is measured from a log's time stamps is only about the nominal one.
STEP_TOLERANCE = 0.02


def require_same_step(subject: str, seconds: float | None, model: Model, remedy: str) -> None:
    """A step that is not known agrees with any."""
    if seconds is None or model.dt is None:
        return
    is_close = abs(seconds - model.dt) <= STEP_TOLERANCE * model.dt
    require(
        is_close if model.dt_in_seconds else model.may_step_by(seconds),
        f"{subject} steps by {seconds:g} s, but the model by "
        f"{step_in_words(model.dt, in_seconds=model.dt_in_seconds)}. {remedy}",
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
