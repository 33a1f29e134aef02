"""The errors that gpcert raises on purpose, and the exit status of each."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

FAULT = 3
INTERRUPTED = 130


class GpcertError(Exception):
    """The base of the errors that gpcert raises on purpose. Its message is meant for the user.

    `exit_status` is the status with which a command ends on it.

    >>> try:
    ...     region = gpcert.stability(gpcert.load_problem("problem.toml"))
    ... except gpcert.GpcertError as error:
    ...     print(error, error.exit_status)
    """

    exit_status = 1


class InputError(GpcertError, ValueError):
    """Bad input, such as an unknown key in a problem file, or points of the wrong shape.

    The message names the place and the cause. It is also a ValueError.
    """

    exit_status = 2


class ModelError(GpcertError):
    """The input is well formed, but the model is unfit for what was asked.

    For example, `gpcert.stability` raises it if the model failed a blocking check.
    """


class ProofError(GpcertError):
    """A certificate could not be proved again.

    For example, `gpcert.check` raises it if a saved region was enlarged by editing the file.
    """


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
    nearest = [name for name in names if name.lower() == word.lower()]
    nearest += difflib.get_close_matches(word, names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(names) or 'none'}"


def first_few(items: Iterable[object], most: int) -> str:
    """A list for a message, such as `3, 5, 8, …`."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (", …" if len(texts) > most else "")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def is_from_interrupt(error: BaseException) -> bool:
    """Whether it began as Ctrl-C, which libraries turn into errors of their own."""
    return any(isinstance(cause, KeyboardInterrupt) for cause in causes(error))


def explained(error: BaseException) -> tuple[str, int]:
    """The message and the exit status for any error."""
    if is_from_interrupt(error):
        return "interrupted", INTERRUPTED
    if isinstance(error, GpcertError):
        return str(error), error.exit_status
    if isinstance(error, MemoryError):
        return "out of memory", FAULT
    if os.environ.get("GPCERT_TRACEBACK"):
        raise error
    cause = f"{type(error).__name__}: {error}"
    return f"a fault in gpcert itself ({cause}); GPCERT_TRACEBACK=1 shows where", FAULT
