"""Drafts a first problem file for a log. Its comments tell the user which parts are guesses."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg

from gpcert._base.errors import InputError, located
from gpcert._base.files import PathLike
from gpcert._base.values import Array, require
from gpcert.io.logs.headers import without_unit
from gpcert.io.logs.reading import TIME_NAMES, Log, LogKeys, table_transitions
from gpcert.io.logs.table import LogTable
from gpcert.io.logs.table_files import read_table
from gpcert.io.logs.times import read_clock, time_headers
from gpcert.model.dynamics import MAX_INPUTS, MAX_STATES

_EPISODE_NAMES = ("episode", "run", "trial", "trajectory", "rollout", "experiment")
_INPUT_NAME = re.compile(
    r"(^|_)(u|input|action|control|cmd|command|force|torque|tau|thrust|throttle|steer|steering"
    r"|pump|valve|heater|pwm|duty)\d*(_|$)"
)
_NEXT_NAME = re.compile(r"^next_|_next$")
_MAX_CHANNELS = 100


@np.errstate(all="ignore")
def draft_problem(log: PathLike, folder: PathLike = ".") -> str:
    """The text of a commented problem file that guesses a log's states, inputs and time.

    Args:
        log: A log of the plant. The draft's numbers are in the units of its columns.
        folder: Where the text will be saved. It names the log by a path from there.

    >>> Path("rig.toml").write_text(gpcert.draft_problem("rig.csv"), encoding="utf-8")
    """
    with located(log):
        table = read_table(log)
        keys, unused = _model_keys(table)
        transitions = table_transitions(table, LogKeys.parse(keys))
    sections = [
        _model_section(_path_from(folder, log), keys, unused, len(transitions.rows)),
        *_loop_sections(keys["states"], transitions),
    ]
    return "\n\n".join(sections) + "\n"


def _path_from(folder: PathLike, log: PathLike) -> str:
    path = Path(log).resolve()
    with suppress(ValueError):  # On Windows, no relative path leads to another drive.
        path = Path(os.path.relpath(path, Path(folder).resolve()))
    return path.as_posix()


def _model_keys(table: LogTable) -> tuple[dict[str, Any], list[str]]:
    """The keys that read the log, and the headers that they leave unused."""
    keys: dict[str, Any] = {}
    if episodes := [name for name in _EPISODE_NAMES if name in table]:
        keys["episode"] = table.header(episodes[0])
    candidates = time_headers(table, (*TIME_NAMES, "t", "datetime"))
    if times := [header for header in candidates if _advances(table, header)]:
        keys["time"] = times[0]
    sources, values = _signals(table, skipped=list(keys.values()))
    successors = {_NEXT_NAME.sub("", name): name for name in values if _NEXT_NAME.search(name)}
    states = [name for name in values if name in successors]
    if states:
        paired = {*successors, *successors.values()}
        inputs = [name for name in values if name not in paired]
        keys["next_states"] = [successors[name] for name in states[:MAX_STATES]]
    else:
        inputs = [name for name in values if _INPUT_NAME.search(name.lower())]
        inputs = inputs or [name for name in values if _looks_like_input(values[name])]
        inputs = inputs if len(inputs) < len(values) else []
        taken = set(inputs)
        states = [name for name in values if name not in taken]
    keys |= {"states": states[:MAX_STATES], "inputs": inputs[:MAX_INPUTS]}
    used = keys["states"] + keys["inputs"] + keys.get("next_states", [])
    keys["columns"] = {name: sources[name] for name in used if sources[name] != name}
    if "time" in keys:
        try:
            table_transitions(table, LogKeys.parse(keys))
        except InputError:  # The time may be too irregular to use.
            del keys["time"]
    mentioned = {keys.get("time"), keys.get("episode")}
    mentioned |= {part for name in used for part in (sources[name], sources[name].split("[")[0])}
    return keys, [header for header in table.headers if header and header not in mentioned]


def _signals(table: LogTable, skipped: list[str]) -> tuple[dict[str, str], dict[str, Array]]:
    """The header and the values of each numeric column that varies, by a name fit for formulas."""
    found = {}
    for header in filter(None, table.headers):
        with suppress(InputError):
            column = table.numbers(header)
            if column.ndim == 1 and header not in skipped:
                found[header] = column
            elif column.ndim == 2 and header.isidentifier():
                channels = enumerate(column.T[:_MAX_CHANNELS])
                found |= {f"{header}[{number}]": channel for number, channel in channels}
    length = max(map(len, found.values()), default=0)
    sources, values, headers = {}, {}, set(table.headers)
    for source, column in found.items():
        finite = column[np.isfinite(column)]
        counts_rows = len(finite) > 2 and (np.diff(finite) == 1).all()
        is_full = len(column) == length and 2 * len(finite) > length
        if is_full and np.ptp(finite) and not counts_rows:
            name = _identifier(source)
            while name in values or (name != source and name in headers):
                name += "_"
            sources[name], values[name] = source, finite
    require(values, "no column holds numbers that vary")
    return sources, values


def _identifier(header: str) -> str:
    if header.isidentifier():
        return header
    indexed = re.sub(r"\[(\d+)\]$", r"\1", header)
    name = re.sub(r"\W+", "_", without_unit(indexed)).strip("_").lower()
    return name if name.isidentifier() else f"x{name}"


def _advances(table: LogTable, name: str) -> bool:
    """Whether there is such a column and it runs like a clock, unlike a temperature called T."""
    with suppress(InputError):
        spans = np.diff(read_clock(table, name).times)
        return bool((spans > 0).sum() > 5 * (spans < 0).sum())
    return False


def _looks_like_input(values: Array) -> bool:
    """Whether it moves in large jumps, as a commanded input does. A state changes gradually."""
    moves = np.abs(np.diff(values))
    return bool(np.median(moves[moves > 0]) > 0.5 * values.std())


def _model_section(data: str, keys: dict[str, Any], unused: list[str], steps: int) -> str:
    lines = [
        f"# Drafted from a log of {steps} steps. Check each guess, then:",
        "#   gpcert fit FILE              is the model good enough?",
        "#   gpcert run FILE --out out    what can be proved?",
        "",
        "[model]",
        f"data = {_toml(data)}",
        *(f"{key} = {_toml(keys[key])}" for key in ("columns", "time", "episode") if keys.get(key)),
        "# A guess. States are what the plant carries from step to step; inputs are what you set.",
        *(
            f"{key} = {_toml(keys[key])}"
            for key in ("states", "inputs", "next_states")
            if key in keys
        ),
    ]
    if unused:
        lines.append(f"# Not used: {_toml(unused[:20])}")
    if "next_states" not in keys:
        lines += [
            "# If the log is faster than the controller, or a step is mostly noise:",
            "# every = 5",
            '# In columns, "diff(x)/0.01" makes a speed, "lag(u)" a delay, "wrap(x, 0)" an angle.',
        ]
    return "\n".join(lines)


def _loop_sections(states: list[str], log: Log) -> list[str]:
    count, low, high = len(states), log.rows.min(axis=0), log.rows.max(axis=0)
    rest, settable = _linear_rest(log)
    rest, widths = np.clip(rest, low, high), high - low

    def rounded(*ends: Array) -> list[list[float]]:
        """A row for each variable, rounded to about a thousandth of its range."""
        digits = 3 - np.floor(np.log10(np.clip(widths, 1e-300, 1e300))).astype(int)
        rows = zip(np.column_stack(ends).tolist(), digits.tolist(), strict=True)
        return [[round(value, places) + 0.0 for value in row] for row, places in rows]

    ranges, point = rounded(low, high), [row[0] for row in rounded(rest)][:count]
    near = rounded(rest - 0.1 * widths, rest + 0.1 * widths)[:count]
    controller = [
        "[controller]",
        "# A stand-in, designed from the model. For your own, use linear, pid, network, formula...",
        'type = "lqr"',
        f"setpoint = {_toml({states[at]: point[at] for at in settable})}",
        f"limits = {_toml(ranges[count:])}  # the range of each input in the log",
    ]
    has_inputs = len(ranges) > count
    sections = [
        controller if has_inputs else [],
        [
            "# A run that leaves the domain has failed. By default it is the extent of the log.",
            "# [domain]",
            f"# box = {_toml(ranges[:count])}",
        ],
        [
            "[stability]  # from which starts does the loop converge?",
            *([] if has_inputs else [f"target = {_toml(point)}  # where the log seems to settle"]),
        ],
        [
            "# [reach]  # from which starts is it likely to end in the target, noise included?",
            f"# target = {_toml({'box': near})}",
            "# horizon = 100",
            "# probability = 0.95",
        ],
    ]
    return ["\n".join(lines) for lines in sections if lines]


def _linear_rest(log: Log) -> tuple[Array, list[int]]:
    """Guess a set point from a linear fit to the log.

    Returns the fit's equilibrium that is nearest to the log's mean and, for each input, a state
    whose resting value the inputs can best choose.
    """
    count, mean, spread = log.successors.shape[1], log.rows.mean(axis=0), log.rows.std(axis=0)
    spread = np.where(spread > 0, spread, 1.0)
    scaled = np.nan_to_num((log.rows - mean) / spread)
    moves = np.nan_to_num((log.successors - log.rows[:, :count]) / spread[:count])
    slopes = np.linalg.lstsq(scaled, moves - moves.mean(axis=0), rcond=None)[0].T
    rest = mean + spread * np.linalg.lstsq(slopes, -moves.mean(axis=0), rcond=None)[0]
    resting_directions = np.linalg.svd(slopes)[2][count:, :count]
    order = scipy.linalg.qr(resting_directions, pivoting=True)[2] if len(resting_directions) else []
    return rest, sorted(order[: len(resting_directions)])


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (
            f"{key if key.isascii() else _toml(key)} = {_toml(item)}" for key, item in value.items()
        )
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
