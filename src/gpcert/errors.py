"""The errors that gpcert raises on purpose, and the exit status of each."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class GpcertError(Exception):
    """An error whose message is meant for the user."""

    exit_status = 1


class InputError(GpcertError, ValueError):
    """Bad input. The message names the place and the cause."""

    exit_status = 2


class ModelError(GpcertError):
    """The input is well formed, but the model is unfit for what was asked."""


class ProofError(GpcertError):
    """A certificate could not be proved again."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` before the message of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(word, names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(names) or 'none'}"
