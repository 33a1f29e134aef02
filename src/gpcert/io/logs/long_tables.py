"""Tables with a row for each sample: a signal's name, a value and a time, as historians export."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.errors import InputError, first_few
from gpcert._base.values import require
from gpcert.io.logs.cells import is_number, is_text
from gpcert.io.logs.headers import words_in
from gpcert.io.logs.table import MAX_COLUMNS, Clock, LogTable, Sampling
from gpcert.io.logs.times import is_called_time
from gpcert.model.labels import Names

# Headers, in lower case and without separators. Earlier ones are preferred.
_TAGS = (
    "tag tagname tagpath varname field entityid signal signalname variable variablename channel "
    "channelname sensor sensorname topic parameter metric point pointname item key name tagid "
    "sensorid signalid channelid"
)
_VALUES = "value varvalue floatvalue tagvalue val reading wert"
_UNITS = "unit units uom engunits unitofmeasurement"
_QUALITIES = "quality validity dataintegrity statuscode status"
_NOT_TAGS = "episode run trial experiment mode phase comment note notes date"
_BAD_QUALITY = re.compile(r"bad|uncertain|questionable|invalid|error|fail|stale", re.I)
# What historians write in place of a value.
_WORDS = dict.fromkeys(("bad", "bad input", "i/o timeout", "no data", "shutdown", "error"), "nan")
_WORDS |= dict.fromkeys(("comm fail", "scan off", "calc failed", "intf shut", "pt created"), "nan")
_WORDS |= {"unavailable": "nan", "unknown": "nan", "true": "1", "false": "0", "on": "1", "off": "0"}


class LongLayout(NamedTuple):
    """The headers of the column that names each row's signal, and of its value.

    `is_named` says that the second is called the value, so that it cannot be a signal itself.
    """

    tag: str
    value: str
    is_named: bool


def long_layout(table: LogTable, wanted: Sequence[str] = ()) -> LongLayout | None:
    """The layout, if a column lists some of the `wanted` names or the headers suggest it."""
    tags, values = _called(table, _TAGS), _called(table, _VALUES)
    if not (tags or values or wanted):
        return None
    with suppress(InputError):
        others = _called(table, f"{_UNITS} {_QUALITIES} {_NOT_TAGS}")
        free = [name for name in table.headers if name and name not in others]
        free = [name for name in free if not is_called_time(name)]
        texts = [name for name in free if name not in values and _holds_labels(table, name)]
        tags = [name for name in tags if name in texts or (values and _holds_codes(table, name))]
        rest = [name for name in free if name not in (*tags, *texts)]
        # Beside other measurements, a column called state or data is just one of them.
        value = rest if len(rest) == 1 else values or _called(table, "state data")[: bool(wanted)]
        listing = [name for name in (*tags, *texts) if _lists(table, name, wanted)]
        likely = tags or (texts if values and len(rest) == 1 else [])
        found = listing or [name for name in likely if _repeats(table, name)]
        if found and value:
            return LongLayout(found[0], value[0], bool(values))
    return None


def by_signal(table: LogTable, layout: LongLayout, clock: Clock, runs: np.ndarray) -> LogTable:
    """A column for each signal, with its own times."""
    import pandas as pd

    tags = _labels(table.cells(layout.tag))
    groups: Any = pd.Series(tags).groupby(tags, sort=False).indices
    signals = {tag: rows for tag, rows in groups.items() if is_text(tag) or is_number(tag)}
    require(len(signals) <= MAX_COLUMNS, f"{layout.tag!r} names at most {MAX_COLUMNS:,} signals")
    values = _values(table, layout.value)
    units = [_labels(table.cells(name)) for name in _called(table, _UNITS)[:1]]
    lines = None if table.lines is None else np.asarray(table.lines)

    def unit(tag: str, rows: np.ndarray) -> str:
        stated = sorted({cell for column in units for cell in set(column[rows]) if is_text(cell)})
        require(len(stated) <= 1, f"{tag!r} has several units: {first_few(stated, 4)}")
        return "".join(stated)

    def sampling(rows: np.ndarray) -> Sampling:
        own = clock._replace(times=clock.times[rows])
        return Sampling(own, runs[rows], None if lines is None else lines[rows])

    return LogTable(
        [(tag, values[rows]) for tag, rows in signals.items()],
        decimal=table.decimal,
        units=[[unit(tag, rows) for tag, rows in signals.items()]],
        sampling={tag: sampling(rows) for tag, rows in signals.items()},
        remark=f"these are the signals that the column {layout.tag!r} names",
    )


def _values(table: LogTable, header: str) -> np.ndarray:
    """The cells, with NaN where the logger says that it has no good value."""
    values = table.cells(header)
    if values.dtype.kind in "OU":
        words = _labels(values)
        values = np.array([_WORDS.get(word.lower(), word) for word in words], object)
    for name in _called(table, _QUALITIES)[:1]:
        codes, kinds, counts = np.unique(
            _labels(table.cells(name)), return_inverse=True, return_counts=True
        )
        # Systems number qualities differently. For OPC, 192 is good; for others, the usual one.
        good = "192" if "192" in codes else codes[counts.argmax()]
        is_bad = [code != good if is_number(code) else _BAD_QUALITY.match(code) for code in codes]
        values = np.where(np.array(list(map(bool, is_bad)))[kinds], np.nan, values)
    return values


def _called(table: LogTable, names: str) -> list[str]:
    plain = {"".join(words_in(header)): header for header in table.headers}
    return [plain[name] for name in names.split() if name in plain]


def _labels(cells: np.ndarray) -> np.ndarray:
    if cells.dtype.kind == "f":
        return np.array([f"{cell:.15g}" for cell in cells.tolist()], object)
    return np.array([str(cell).strip() for cell in cells.tolist()], object)


def _holds_labels(table: LogTable, header: str) -> bool:
    cells = table.cells(header)
    if cells.ndim != 1 or cells.dtype.kind not in "OU":
        return False
    first = _labels(cells[:50])
    return 2 * sum(is_text(cell) and not re.search(r"\d:\d\d", cell) for cell in first) > len(first)


def _holds_codes(table: LogTable, header: str) -> bool:
    """Whether it holds whole numbers that each label many rows, as channel numbers do."""
    cells = np.ravel(table.cells(header))
    is_whole = cells.dtype.kind in "iuf" and not (cells % 1 > 0).any()
    return is_whole and len(np.unique(cells)) ** 2 <= len(cells)


def _lists(table: LogTable, header: str, wanted: Sequence[str]) -> bool:
    names = Names(set(_labels(np.ravel(table.cells(header)))) if wanted else ())
    return any(map(names.find, wanted))


def _repeats(table: LogTable, header: str) -> bool:
    """Whether it has several labels, each on several rows."""
    labels = _labels(np.ravel(table.cells(header)))
    return 2 <= len(set(labels) - {"nan", "None", ""}) <= len(labels) / 2
