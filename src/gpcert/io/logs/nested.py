"""A table from a file that nests its signals, as MAT and TDMS files do."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpcert.io.logs.table import Clock, LogTable, Sampling, require_size


class Variable(NamedTuple):
    """`path` leads to it through the file's structs or groups. `label` is a second name."""

    path: tuple[str, ...]
    values: Any
    clock: Clock | None = None
    unit: str = ""
    label: str = ""


def nested_table(variables: Sequence[Variable], remark: str = "") -> LogTable:
    """Each header is the shortest end of a path that is unique. Any longer end finds it too."""
    require_size(columns=len(variables))
    endings = [
        [".".join(variable.path[start:]) for start in reversed(range(len(variable.path)))]
        for variable in variables
    ]
    uses = Counter(name for names in endings for name in names)
    headers = [next((name for name in names if uses[name] == 1), names[-1]) for names in endings]
    named = list(zip(headers, variables, strict=True))
    return LogTable(
        [(header, variable.values) for header, variable in named],
        units=[[variable.unit for variable in variables]],
        sampling={header.strip(): Sampling(item.clock) for header, item in named if item.clock},
        aliases=[
            (name, at)
            for at, variable in enumerate(variables)
            for name in filter(None, [*endings[at], variable.label])
        ],
        remark=remark,
    )
