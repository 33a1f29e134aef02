"""LabVIEW's measurement files: text in segments (.lvm), and binary (.tdms)."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpcert._base.archive import require_unpacked
from gpcert._base.errors import InputError
from gpcert._base.values import require
from gpcert.io.logs.cells import as_number, is_number
from gpcert.io.logs.nested import Variable, nested_table
from gpcert.io.logs.table import Clock, LogTable, Sampling, require_size
from gpcert.io.logs.text_tables import lines_of, read_rows
from gpcert.io.logs.times import read_clock

MAX_CHANNEL_LISTS = 16

_X = "X_Value"
_SIGNATURE = re.compile(r'^"?LabVIEW Measurement"?[\t,; ]*[\r\n]', re.M)
_HEADING = re.compile(rf'^"?{_X}"?([\t,;])', re.M)
# These tags begin a header, or come first in one that has its optional tags.
_OPENING = {"LabVIEW Measurement", "Channels", "Notes", "Test_Name", "Test_Numbers", "Test_Series"}
_OPENING |= {"UUT_Name", "UUT_M/N", "UUT_S/N"}


class _Segment(NamedTuple):
    """`tags` give a cell for each column. `lines` are the numbers of the lines of data."""

    tags: dict[str, list[str]]
    heading: tuple[str, ...]
    lines: list[int]

    def text(self, tag: str, column: int) -> str:
        return "".join(self.tags.get(tag, [])[column : column + 1])

    def number(self, tag: str, column: int) -> float:
        return as_number(cell) if is_number(cell := self.text(tag, column)) else np.nan


def is_lvm(text: str) -> bool:
    return bool(_SIGNATURE.search(text[:1000]))


def read_lvm(text: str) -> LogTable:
    lines = lines_of(text)
    heading = next(filter(None, map(_HEADING.match, lines)), None)
    if heading is None:
        raise InputError(f"a LabVIEW file needs a line that begins {_X} and names the channels")
    groups: dict[tuple[str, ...], list[_Segment]] = {}
    for segment in _segments(lines, heading[1]):
        if segment.lines:
            groups.setdefault(segment.heading, []).append(segment)
    require(groups, "the table has no rows")
    require(
        len(groups) <= MAX_CHANNEL_LISTS,
        f"the segments have at most {MAX_CHANNEL_LISTS} different lists of channels",
    )
    tables = [_table(segments, lines, heading[1]) for segments in groups.values()]
    if len(tables) == 1:
        return tables[0]
    channels = [(table, name) for table in tables for name in table.headers if name != _X]
    return LogTable(
        [(name, table.cells(name)) for table, name in channels],
        decimal=tables[0].decimal,
        units=[["".join(table.units(name)) for table, name in channels]],
        sampling={name: own for table in tables for name, own in table.sampling.items()},
    )


def _segments(lines: list[str], delimiter: str) -> Iterator[_Segment]:
    segment, tags = _Segment({}, (), []), dict[str, list[str]]()
    in_header = in_special = False
    for number, line in enumerate(lines, 1):
        first = line.partition(delimiter)[0].strip('" ')
        if in_special or first == "***Start_Special***":
            in_special = first != "***End_Special***"
        elif first == _X:
            yield segment
            names = _cells(line.rstrip(f"{delimiter} "), delimiter)
            heading = tuple(names[:-1] if names[-1] == "Comment" else names)
            segment, tags, in_header = _Segment(tags or segment.tags, heading, []), {}, False
        elif in_header or first in _OPENING or not segment.heading:
            in_header, tags[first] = True, _cells(line, delimiter)
        elif line.strip(f'{delimiter}" '):
            segment.lines.append(number)
    yield segment


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip('" ') for cell in line.split(delimiter)]


def _table(segments: list[_Segment], lines: list[str], delimiter: str) -> LogTable:
    """The segments that have one list of channels. Each is a run, unless each is a single row."""
    heading = segments[0].heading
    numbers = [number for segment in segments for number in segment.lines]
    # A comment may hold anything, so it is cut off.
    body = [delimiter.join(lines[n - 1].split(delimiter)[: len(heading)]) for n in numbers]
    may_be_cut = numbers[-1] == len(lines)
    require_size(columns=len(heading))
    parsed, decimal = read_rows(body, numbers, len(heading), delimiter, may_be_cut=may_be_cut)
    runs = np.repeat(np.arange(len(segments)), [len(segment.lines) for segment in segments])
    runs = runs if len(segments) < len(numbers) else np.zeros_like(runs)

    sampling, columns, units, time_column = {}, [], [], 0
    for at, name in enumerate(heading):
        if name == _X:
            time_column = at
            continue
        stated = {segment.text("Y_Unit_Label", at) for segment in segments}
        require(
            len(stated) == 1, f"the unit of {name!r} changes between segments: {sorted(stated)}"
        )
        columns.append((name, parsed[at]))
        units.append(stated.pop())
        stamps = LogTable([(_X, parsed[time_column])], numbers, decimal)
        if own := _sampling(segments, stamps.numbers(_X), runs, at, time_column + 1):
            sampling[name] = own
    if sampling:
        clock = next(iter(sampling.values())).clock
        columns.append((_X, clock.times))
        units.append("s" if clock.in_seconds else "")
    # With a blank row between them, the runs stay apart if another column is named as the time.
    gaps = np.flatnonzero(np.diff(runs)) + 1

    def spaced(column: Any, filler: Any = np.nan) -> np.ndarray:
        return np.insert(np.asarray(column, np.result_type(column, filler)), gaps, filler)

    places = spaced(np.array(numbers), 0).tolist()
    return LogTable(
        [(name, spaced(cells)) for name, cells in columns],
        places,
        decimal,
        (gaps + np.arange(len(gaps))).tolist(),
        [units],
        sampling={
            name: Sampling(clock._replace(times=spaced(clock.times)), spaced(own_runs, 0), places)
            for name, (clock, own_runs, _) in sampling.items()
        },
    )


def _sampling(
    segments: list[_Segment], stamps: np.ndarray, runs: np.ndarray, channel: int, timed: int
) -> Sampling | None:
    """The times of a channel. The column of `stamps` is true only of the channel `timed`."""
    first = segments[0]
    if len(segments) == len(stamps) > 1 and not (np.diff(stamps) > 0).any():
        dates = [f"{each.text('Date', channel)} {each.text('Time', channel)}" for each in segments]
        return Sampling(read_clock(LogTable([(_X, dates)]), _X), runs)

    def tagged(tag: str, column: int) -> np.ndarray:
        values = [segment.number(tag, column) for segment in segments]
        return np.repeat(values, [len(segment.lines) for segment in segments])

    step, start, rows = tagged("Delta_X", channel), tagged("X0", channel), np.arange(len(stamps))
    # With one header only, blocks of `Samples` rows follow each other.
    block = np.nanmax([1, *(first.number("Samples", at) for at in range(len(first.heading)))])
    within = rows - np.searchsorted(runs, runs)
    within = within % int(min(block, len(rows))) if len(segments) == 1 else within
    if np.isnan(stamps).all():
        if block == 1 or np.isnan(step).all():
            return None
        times, runs = np.nan_to_num(start) + step * within, np.cumsum(within == 0)
    else:
        delay = np.nan_to_num(start - tagged("X0", timed))
        has_own_rate = np.abs(step - tagged("Delta_X", timed)) > 0
        times = delay + np.where(has_own_rate, stamps[rows - within] + step * within, stamps)
    # A signal that has no timing is written with a step of 1.
    counts_rows = len(times) > 1 and times[1] - times[0] == 1
    is_time = first.text("X_Dimension", channel) in ("Time", "")
    return Sampling(Clock(_X, times, is_time and not counts_rows), runs)


def read_tdms(file: BinaryIO) -> LogTable:
    try:
        from nptdms import TdmsFile
    except ImportError:
        raise InputError("TDMS files need npTDMS: pip install 'gpcert[labview]'") from None
    with TdmsFile.open(file) as stored:
        channels = [channel for group in stored.groups() for channel in group.channels()]
        require_size(max(map(len, channels), default=0), len(channels))
        require_unpacked(8 * sum(map(len, channels)))
        starts = [channel.properties.get("wf_start_time") for channel in channels]
        origin = min((start for start in starts if start is not None), default=None)
        return nested_table(
            [
                Variable(
                    (channel.group_name, channel.name),
                    channel[:],
                    _waveform_clock(channel, origin),
                    str(channel.properties.get("unit_string", "")),
                )
                for channel in channels
            ]
        )


def _waveform_clock(channel: Any, origin: Any) -> Clock | None:
    tags = channel.properties
    if "wf_increment" not in tags:
        return None
    start = tags.get("wf_start_offset", 0.0)
    if "wf_start_time" in tags:
        start += (tags["wf_start_time"] - origin) / np.timedelta64(1, "s")
    step = tags["wf_increment"]
    return Clock("wf_increment", start + step * np.arange(len(channel)), step != 1)
