"""Guesses the keys of `[model]` that read a log."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpcert._base.errors import InputError, first_few
from gpcert._base.values import Array, require
from gpcert.io.logs.alignment import AlignmentQuestion
from gpcert.io.logs.cells import is_number, is_text
from gpcert.io.logs.headers import words_in
from gpcert.io.logs.layouts import own_sampling, pivoted
from gpcert.io.logs.long_tables import long_layout
from gpcert.io.logs.reading import Log, LogKeys, table_transitions
from gpcert.io.logs.steps import usual_spans
from gpcert.io.logs.table import LogTable
from gpcert.io.logs.times import is_called_time, likely_clocks, runs_like_a_clock
from gpcert.io.logs.units import seconds_in_unit
from gpcert.io.problems.drafts.evidence import (
    Influences,
    Windows,
    faint_inputs,
    missing_lags,
    rows_above_noise,
)
from gpcert.io.problems.drafts.names import experiments
from gpcert.io.problems.drafts.roles import assign_roles, likely_inputs, without_references
from gpcert.learning.checks.recording import hold_period
from gpcert.model.dynamics import MAX_INPUTS, MAX_STATES
from gpcert.model.labels import without_unit

_EPISODE_NAMES = ("episode", "run", "trial", "trajectory", "rollout", "experiment")
_STEP_NAMES = ("ts", "dt", "sampletime", "samplingtime", "sampleperiod", "samplingperiod")
_RATE_NAMES = ("fs", "samplerate", "samplingrate", "samplingfrequency")
_NEXT_NAME = re.compile(r"^next_|_next$")
_MAX_CHANNELS, _MAX_SIGNALS = 100, MAX_STATES + MAX_INPUTS


@dataclass
class Guess:
    """The keys, and what the draft says beside them.

    `questions` are by key. `other_experiments` gives the `columns` that would read each.
    """

    keys: dict[str, Any] = field(default_factory=lambda: {"columns": {}})
    questions: dict[str, list[str]] = field(default_factory=dict)
    other_experiments: list[dict[str, str]] = field(default_factory=list)
    lags: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)

    def ask(self, key: str, *questions: str) -> None:
        self.questions.setdefault(key, []).extend(questions)

    def read(self, table: LogTable, **changes: Any) -> Log:
        keys = {key: self.keys[key] for key in self.keys if key in LogKeys.model_fields} | changes
        return table_transitions(table, LogKeys.parse(keys))


def guess_keys(table: LogTable) -> tuple[Guess, Log]:
    """The guess, and the steps that it reads."""
    guess = Guess()
    keys = guess.keys
    if episodes := [name for name in _EPISODE_NAMES if name in table]:
        keys["episode"] = table.header(episodes[0])
    layout = None if table.sampling else long_layout(table)
    wide = pivoted(table, layout, LogKeys.parse(keys)) if layout else table
    found = _numeric_columns(wide, guess)
    clocks = _find_time(wide, found, guess)
    values, sources = _signals(wide, {h: found[h] for h in found if h not in clocks}, guess)
    keys["columns"] |= {name: source for name, source in sources.items() if source != name}

    successors = {_NEXT_NAME.sub("", name): name for name in values if _NEXT_NAME.search(name)}
    if states := [name for name in values if name in successors][:MAX_STATES]:
        paired = {*successors, *successors.values()}
        inputs = [name for name in values if name not in paired][:MAX_INPUTS]
        keys |= {"states": states, "inputs": inputs}
        keys["next_states"] = [successors[name] for name in states]
    else:
        _find_roles(table, values, guess)
    used = {*keys["states"], *keys["inputs"], *keys.get("next_states", []), keys.get("time")}
    keys["columns"] = {name: text for name, text in keys["columns"].items() if name in used}
    log = _readable(table, guess)
    if "next_states" not in keys:
        log = _find_step(table, wide, log, guess)
        log = _complete_state(table, log, guess)

    texts = [*used, *keys["columns"].values(), keys.get("episode"), *clocks]
    texts += [text for other in guess.other_experiments for text in other.values()]
    mentioned = {part for text in filter(None, texts) for part in (text, text.split("[")[0])}
    guess.unused = [header for header in wide.headers if header and header not in mentioned]
    return guess, log


def _numeric_columns(table: LogTable, guess: Guess) -> dict[str, Array]:
    """Each numeric column, or channel of a matrix, by the text that reads it."""
    found, faults = {}, []
    for header in filter(None, table.headers):
        try:
            column = table.numbers(header)
        except InputError as error:
            faults += [str(error)] if _is_mostly_numbers(table, header) else []
            continue
        if column.ndim == 1 and header != guess.keys.get("episode"):
            found[header] = column
        elif column.ndim == 2:
            channels = enumerate(column.T[:_MAX_CHANNELS])
            found |= {f"{header}[{number}]": channel for number, channel in channels}
    signals = (c[np.isfinite(c)] for header, c in found.items() if not is_called_time(header))
    if faults and not any(len(c) and np.ptp(c) and not _is_ramp(c) for c in signals):
        raise InputError(faults[0])
    guess.ask(
        "columns", *(f"{fault}. That column was left out. Is it needed?" for fault in faults[:5])
    )
    return found


def _is_mostly_numbers(table: LogTable, header: str) -> bool:
    with suppress(InputError):
        cells = [str(cell) for cell in np.ravel(table.cells(header))[:200]]
        return 4 * sum(map(is_number, cells)) > sum(map(is_text, cells))
    return False


def _find_time(table: LogTable, columns: dict[str, Array], guess: Guess) -> list[str]:
    """Set the key `time`. Returns all the columns that are clocks or count the rows."""
    named = [clock for clock in likely_clocks(table) if runs_like_a_clock(clock)]
    ramps = [header for header, column in columns.items() if _is_ramp(column[np.isfinite(column)])]
    # Simulink's arrays begin with the time, whose steps a solver may vary.
    ramps += [name for name in columns if name.endswith("[0]") and _is_solver_time(columns[name])]
    names = [clock.name for clock in named]
    # The headers of several clocks may be the same, and then none of them can be looked up.
    names += [name for name in table.headers if is_called_time(name) and name not in columns]
    if sampling := own_sampling(table):
        if named and {own.clock.name for own in sampling.values()} == {named[0].name}:
            guess.keys["time"] = named[0].name
    elif named:
        guess.keys["time"] = named[0].name
    elif timed := [name for name in ramps if np.nanmedian(np.diff(columns[name])) != 1]:
        is_header = timed[0] in table.headers
        guess.keys["time"] = timed[0] if is_header else "time"
        guess.keys["columns"] |= {} if is_header else {"time": timed[0]}
        guess.ask("time", f"{timed[0]} rises steadily, so it was taken for the time. Is it?")
        if not _is_ramp(columns[timed[0]][np.isfinite(columns[timed[0]])]):
            guess.ask("time", "Its steps vary, and a model has one. Can you log with a fixed step?")
    return list(dict.fromkeys(names + ramps))


def _is_solver_time(values: Array) -> bool:
    spans = np.diff(values)
    is_rising = len(spans) > 2 and values[0] == 0 and (spans >= 0).all()
    return bool(is_rising and spans[0] < 1e-3 * np.median(spans[len(spans) // 2 :]))


def _is_ramp(values: Array) -> bool:
    """Whether it rises by the same amount on nearly every row, to within its rounding."""
    return len(values) > 2 and usual_spans(values, is_exact=True).mean() >= 0.9


def _signals(
    table: LogTable, columns: dict[str, Array], guess: Guess
) -> tuple[dict[str, Array], dict[str, str]]:
    """The values and the source of each column that varies, by a name fit for formulas."""
    finite = {source: column[np.isfinite(column)] for source, column in columns.items()}
    varying = [source for source, column in finite.items() if len(column) and np.ptp(column)]
    require(
        varying, "no column holds numbers that vary" + f" ({table.remark})" * bool(table.remark)
    )
    first, *guess.other_experiments = experiments(varying) or [{}]
    names = {source: name for name, source in first.items()}
    others = {source for other in guess.other_experiments for source in other.values()}
    varying = [source for source in varying if source not in others]
    if not own_sampling(table):
        length = max(len(columns[source]) for source in first.values() or varying)
        varying = [source for source in varying if len(columns[source]) == length]
    values, sources, headers = {}, {}, set(table.headers)
    for source in varying:
        name = _identifier(names.get(source, source))
        while name in values or (name != source and name in headers):
            name += "_"
        values[name], sources[name] = finite[source], source
    # A measurement that is seldom logged would make every step as long as its own.
    most, inputs = max(map(len, values.values())), likely_inputs(values)
    rare = [name for name in values if 20 * len(values[name]) < most and name not in inputs]
    if rare:
        guess.ask("states", f"{first_few(rare, 8)}: seldom logged, and left out. Is any a state?")
    return {name: column for name, column in values.items() if name not in rare}, sources


def _identifier(header: str) -> str:
    if header.isidentifier():
        return header
    indexed = re.sub(r"\[(\d+)\]$", r"\1", header)
    name = re.sub(r"\W+", "_", without_unit(indexed)).strip("_").lower()
    return name if name.isidentifier() else f"x{name}"


def _find_roles(table: LogTable, values: dict[str, Array], guess: Guess) -> None:
    keys = guess.keys
    if len(values) > _MAX_SIGNALS:
        guess.ask(
            "states", f"Of {len(values)} signals, only the first were considered. Which matter?"
        )
        first = [*likely_inputs(values)[:MAX_INPUTS], *values]
        values = {name: values[name] for name in list(dict.fromkeys(first))[:_MAX_SIGNALS]}
    kept, questions = without_references(values)
    inputs = likely_inputs({name: values[name] for name in kept})
    states = [name for name in kept if name not in inputs]
    # This first reading only puts the signals on common rows, so its questions are not kept.
    columns = {name: text for name, text in keys["columns"].items() if name in (*kept, "time")}
    trial = Guess(keys | {"states": states, "inputs": inputs, "columns": columns})
    log = _readable(table, trial)
    names, follows = states + inputs, (log.successors[:-1] == log.rows[1:, : len(states)]).all(1)
    order = [names.index(name) for name in kept]
    rows = log.rows[:, order]
    windows = Windows.of(log._replace(rows=rows[:-1][follows], successors=rows[1:][follows]))
    roles = assign_roles(
        {name: values[name] for name in kept}, Influences(windows) if windows else None
    )
    keys |= {"states": roles.states[:MAX_STATES], "inputs": roles.inputs[:MAX_INPUTS]}
    guess.ask("states", *questions, *roles.questions)


def _readable(table: LogTable, guess: Guess) -> Log:
    """Read the log. If its times stand in the way, choose how to go on, and ask about that."""
    try:
        return guess.read(table)
    except AlignmentQuestion as question:
        guess.keys["align"] = "nearest"
        guess.ask("align", f"{question}.")
    except InputError as error:
        if "time" not in guess.keys:
            raise
        name = guess.keys.pop("time")
        guess.ask(
            "time", f"{name} was not used as the time, so rows count as evenly spaced: {error}."
        )
    return guess.read(table)


def _find_step(table: LogTable, wide: LogTable, log: Log, guess: Guess) -> Log:
    """Set `dt` from a constant in the log, and `every` if not each row is worth a step."""
    keys = guess.keys
    if log.dt is None and (stated := _stated_step(wide)):
        keys["dt"] = stated[1]
        guess.ask("dt", f"The step is from {stated[0]}. Is it in seconds?")
    elif log.dt is None:
        guess.ask("dt", "The log has no time. How many seconds lie between its rows?")
    elif not log.dt_in_seconds:
        guess.ask(
            "dt", f"The time steps by {log.dt:.4g}, in no stated unit. How many seconds is that?"
        )
    states = log.rows[:, : len(keys["states"])].T
    runs = np.cumsum(np.append(True, (log.successors[:-1] != states.T[1:]).any(axis=1)))
    held = math.lcm(*(hold_period(np.flatnonzero(np.diff(state)), runs) for state in states))
    every = held if held > 1 else rows_above_noise(states)
    with suppress(InputError):
        if every > 1:
            log = guess.read(table, every=every)
            keys["every"] = every
            cause = (
                f"A reading changes only every {held} rows" if held > 1 else "A row is mostly noise"
            )
            guess.ask(
                "every", f"{cause}, so a step spans {every}. Does your controller act that often?"
            )
    return log


def _stated_step(table: LogTable) -> tuple[str, float] | None:
    """A header such as Ts or fs whose column holds one number, and the step that it gives."""
    for header in table.headers:
        name = "".join(words_in(header))
        if name not in _STEP_NAMES + _RATE_NAMES:
            continue
        with suppress(InputError):
            numbers = np.unique(table.numbers(header))
            if len(given := [float(n) for n in numbers if 1e-50 < n < 1e50]) == 1:
                unit = seconds_in_unit(table, header) or 1.0
                return header, 1 / given[0] if name in _RATE_NAMES else given[0] * unit
    return None


def _complete_state(table: LogTable, log: Log, guess: Guess) -> Log:
    """Add past values to the state if they predict it much better."""
    keys, lags = guess.keys, {}
    names = keys["states"] + keys["inputs"]
    for signal, depth in sorted(missing_lags(log).items()):
        for lag in range(1, depth + 1):
            # The loop calls the inputs that it delays u_lag1 and so on.
            name = f"{names[signal]}_past{lag}"
            lags[name] = f"lag({names[signal]}{f', {lag}' * (lag > 1)})"
    changes = {"states": keys["states"] + list(lags), "columns": keys["columns"] | lags}
    if not lags or len(changes["states"]) > MAX_STATES or not lags.keys().isdisjoint(names):
        return log
    keys |= changes
    guess.lags = list(lags)
    log = guess.read(table)
    if faint := [keys["inputs"][at] for at in faint_inputs(log)]:
        keys["gp_inputs"] = [name for name in keys["states"] + keys["inputs"] if name not in faint]
        guess.ask(
            "gp_inputs",
            f"Within one step, {first_few(faint, 8)} moves the plant too little to learn more than "
            "one gain, so this assumes a linear effect. Is that true of your actuator? If not, "
            "remove the line, and log what it drives directly.",
        )
    return log
