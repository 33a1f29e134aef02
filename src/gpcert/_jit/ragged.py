"""Lists of named tuples of arrays, in a form whose type does not depend on the list's length."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import IntArray
from gpcert._jit.compiled import compiled_inline


class Ragged(NamedTuple):
    """Arrays end to end."""

    values: Any
    starts: IntArray


def joined(items: Sequence[Any]) -> Any:
    """A tuple like each of the items, with a `Ragged` in the place of each array."""
    if isinstance(items[0], tuple):
        return type(items[0])(*map(joined, zip(*items, strict=True)))
    return Ragged(np.concatenate(items), np.cumsum([0, *map(len, items)]))


@compiled_inline
def span(ragged: Ragged, index: int) -> slice:
    """Where one of the arrays is in `values`. Compiled code cannot return a view."""
    return slice(ragged.starts[index], ragged.starts[index + 1])
