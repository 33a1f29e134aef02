"""Edits that know the structure of an input, and a record of the faults that they cause.

`GPCERT_FUZZ=50 pytest -k fuzz` tries fifty times as many edits as a usual run does.
"""

import copy
import itertools
import os
import random
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from gpcert._base.errors import GpcertError

SCALE = int(os.environ.get("GPCERT_FUZZ", "1"))
# Far above what any of the small inputs needs, even when it has to compile.
HANG_CPU_SECONDS = int(os.environ.get("GPCERT_FUZZ_HANG", "120"))

DROPPED = "(dropped)"
NUMBERS = [0, -1, 2, 0.999999, 1e-320, 1e-40, 1e-12, 300, 10**9, 1e40, 1e308, -1e308, 10**400]
NUMBERS += [np.inf, -np.inf, np.nan]
WORDS = ["", "x", "1/0", "log(x)", "\0", "\ud800", "é\n", "proved", "refuted", "unknown", "fixed"]
WORDS += ["within", "each", "always", "theorem1", "theorem2", "Box", "Core", "Frame", "Model"]
OTHER_TYPES = [DROPPED, None, True, 1, 0.5, "x", [], [[1.0]], {}]

Place = tuple[str | int, ...]


def edits(value, place: Place = ()) -> Iterator[tuple[Place, object]]:
    """Each place inside nested lists and tables, with each of many things to put there."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        for new in (*OTHER_TYPES, *_of_its_own_type(item)):
            yield (*place, key), new
        if isinstance(item, dict | list):
            yield from edits(item, (*place, key))


def _of_its_own_type(item) -> list:
    if isinstance(item, list):
        return [item * 2, item[::-1], [item]]
    if isinstance(item, dict):
        return [item | {"other": 1}]
    return WORDS if isinstance(item, str) else NUMBERS


def edited(value, place: Place, new):
    container = result = copy.deepcopy(value)
    for key in place[:-1]:
        container = container[key]
    if new is DROPPED:
        del container[place[-1]]
    else:
        container[place[-1]] = new
    return result


def damaged(whole: bytes, count: int) -> Iterator[tuple[object, bytes]]:
    """Some copies that are cut short, or have a few bytes overwritten."""
    patches = (None, b"\0", b"\x08", b"\x0c", b"\x0e", b"\xff", b"\xff\xff\xff\x7f")
    for at, patch in some(itertools.product(range(len(whole)), patches), count):
        yield (at, patch), whole[:at] + (patch + whole[at + len(patch) :] if patch else b"")


def some(items: Iterable, count: int) -> list:
    """A seeded sample, which grows with GPCERT_FUZZ until it holds them all."""
    every = list(items)
    return random.Random(SCALE).sample(every, min(count * SCALE, len(every)))


class Faults:
    """Collects each error that is not gpcert's own, once for each line that raised one."""

    def __init__(self) -> None:
        self._found: dict[str, str] = {}

    @contextmanager
    def watching(self, case: object) -> Iterator[None]:
        signal.signal(signal.SIGVTALRM, _give_up)
        signal.setitimer(signal.ITIMER_VIRTUAL, HANG_CPU_SECONDS)
        try:
            yield
        except GpcertError:
            pass
        except (Exception, HangError) as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if "gpcert" in frame.filename or frame is frames[1]][
                -1
            ]
            where = f"{'/'.join(Path(last.filename).parts[-2:])}:{last.lineno}"
            if where not in self._found:
                self._found[where] = f"{where}: {error!r:.120} from {case!r:.200}"
                print(f"\n{self._found[where]}", file=sys.__stderr__, flush=True)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def try_each(self, case: object, uses: Sequence[Callable[[], object]]) -> None:
        for use in uses:
            with self.watching(case):
                use()

    def assert_none(self) -> None:
        if self._found:
            pytest.fail("\n".join(self._found.values()), pytrace=False)


class HangError(BaseException):
    """Not an Exception, so that no reader takes it for a damaged file."""


def _give_up(*_: object) -> None:
    raise HangError
