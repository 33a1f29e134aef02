"""Drafts a first problem file for a log. Its comments tell the user which parts are guesses."""

import json
import os
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg

from gpcert._base.errors import located
from gpcert._base.files import PathLike
from gpcert._base.values import Array
from gpcert.io.logs.reading import Log
from gpcert.io.logs.table_files import read_table
from gpcert.io.problems.drafts.log_keys import Guess, guess_keys

QUESTION = "# CHECK: "


@np.errstate(all="ignore")
def draft_problem(log: PathLike, folder: PathLike = ".") -> str:
    """The text of a commented problem file that guesses a log's states, inputs and time.

    Where the log leaves something open, a comment that begins `# CHECK:` asks about it.

    Args:
        log: A log of the plant. The draft's numbers are in the units of its columns.
        folder: Where the text will be saved. It names the log by a path from there.

    >>> Path("rig.toml").write_text(gpcert.draft_problem("rig.csv"), encoding="utf-8")
    """
    with located(log):
        guess, transitions = guess_keys(read_table(log))
    sections = [
        _model_section(_path_from(folder, log), guess, transitions),
        *_loop_sections(guess.keys["states"], len(guess.lags), transitions),
    ]
    return "\n\n".join(sections) + "\n"


def _path_from(folder: PathLike, log: PathLike) -> str:
    path = Path(log).resolve()
    with suppress(ValueError):  # On Windows, no relative path leads to another drive.
        path = Path(os.path.relpath(path, Path(folder).resolve()))
    return path.as_posix()


def _model_section(data: str, guess: Guess, log: Log) -> str:
    keys = guess.keys

    def entry(key: str) -> list[str]:
        """The questions about a key, and then its line."""
        asked = [line for text in guess.questions.get(key, []) for line in _comment(text, QUESTION)]
        is_given = keys.get(key) or key == "inputs"
        example = (
            [f"# dt = {(log.dt or 0.01) / keys.get('every', 1):.4g}"]
            if key == "dt" and asked
            else []
        )
        return asked + ([f"{key} = {_toml(keys[key])}"] if is_given else example)

    lines = [
        f"# Drafted from a log of {len(log.rows)} steps. Check each guess, then:",
        "#   gpcert fit FILE              is the model good enough?",
        "#   gpcert run FILE --out out    what can be proved?",
        "",
        "[model]",
        f"data = {_toml(data)}",
        *entry("columns"),
    ]
    for other in guess.other_experiments[:5]:
        lines.append(
            "# The log holds another experiment. To validate on it, copy this file and use:"
        )
        swapped = {name: other.get(name, text) for name, text in keys["columns"].items()}
        lines.append(f"# columns = {_toml(swapped)}")
    lines += [line for note in log.notes for line in _comment(note)]
    lines += [line for key in ("time", "dt", "every", "align", "episode") for line in entry(key)]
    lines.append("# States are what the plant carries from step to step; inputs are what you set.")
    if guess.lags:
        lines += _comment(
            "Past values predict the log much better, so it lacks part of the plant's state, or "
            f"an input acts late. These stand in for that: {', '.join(guess.lags)}."
        )
    lines += [
        line for key in ("states", "inputs", "next_states", "gp_inputs") for line in entry(key)
    ]
    if guess.unused:
        lines.append(f"# Not used: {_toml(guess.unused[:20])}")
    if "next_states" not in keys:
        if "every" not in keys:
            lines.append("# If the log is faster than the controller, or a step is mostly noise:")
            lines.append("# every = 5")
        lines.append(
            '# In columns, "diff(x)/0.01" makes a speed, "lag(u)" a delay, "wrap(x, 0)" an angle.'
        )
    return "\n".join(lines)


def _comment(text: str, start: str = "# ") -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    indent = "#".ljust(len(start))
    return textwrap.wrap(printable, 100, initial_indent=start, subsequent_indent=indent)


def _loop_sections(states: list[str], lags: int, log: Log) -> list[str]:
    count, low, high = len(states), log.rows.min(axis=0), log.rows.max(axis=0)
    rest, settable = _linear_rest(log, count - lags)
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


def _linear_rest(log: Log, logged: int) -> tuple[Array, list[int]]:
    """Guess a set point from a linear fit to the log.

    Returns the fit's equilibrium that is nearest to the log's mean and, for each input, a state
    whose resting value the inputs can best choose, among the first `logged`.
    """
    count, mean, spread = log.successors.shape[1], log.rows.mean(axis=0), log.rows.std(axis=0)
    spread = np.where(spread > 0, spread, 1.0)
    scaled = np.nan_to_num((log.rows - mean) / spread)
    moves = np.nan_to_num((log.successors - log.rows[:, :count]) / spread[:count])
    slopes = np.linalg.lstsq(scaled, moves - moves.mean(axis=0), rcond=None)[0].T
    rest = mean + spread * np.linalg.lstsq(slopes, -moves.mean(axis=0), rcond=None)[0]
    resting_directions = np.linalg.svd(slopes)[2][count:, :logged]
    order = scipy.linalg.qr(resting_directions, pivoting=True)[2] if len(resting_directions) else []
    return rest, sorted(order[: len(resting_directions)])


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (
            f"{key if key.isascii() else _toml(key)} = {_toml(item)}" for key, item in value.items()
        )
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
