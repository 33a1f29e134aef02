"""Reading a new log as the model's own was read, and testing a result against it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpcert._base.errors import located
from gpcert._base.values import Array, require
from gpcert.io.logs.columns import names_used
from gpcert.io.logs.reading import Log, LogKeys, StoredLogKeys, read_transitions
from gpcert.io.logs.table_files import read_table
from gpcert.io.schema import as_list
from gpcert.learning.validation.reuse import training_steps
from gpcert.learning.validation.runs import controlled_runs, tally
from gpcert.learning.validation.steps import fit_of_states
from gpcert.model.dynamics import Model, step_in_words, steps_agree
from gpcert.model.sets.box import Box
from gpcert.results.base import CertifiedResult, Result
from gpcert.results.fit import FitResult
from gpcert.results.validation import Validation


@np.errstate(all="ignore")
def validate(
    result: Result | FitResult | Model, log: Any, settings: Mapping[str, Any] | None = None
) -> Validation:
    """Test a result, or a model alone, against a new log of the rig.

    Args:
        result: Any result, or a model.
        log: A path, a DataFrame or a mapping of arrays, or a list of them. It must have the step
            and the units of the log that the model was fitted to.
        settings: Keys of `[model]` that say how to read it, such as `columns` and `next_states`.
            By default it is read as the model's own log was.

    >>> gpcert.validate(region, "monday.csv").contradicted
    False
    """
    if isinstance(result, FitResult):
        result = result.model
    require(isinstance(result, Result | Model), "validate needs a result or a model")
    if isinstance(result, Model):
        rows, successors, reused = _read(result, log, settings)
        fits = fit_of_states(
            result, rows, successors, np.ptp(successors, axis=0), fixed_plant=False
        )
        return Validation("The model alone.", len(rows), 0, fits, reused=reused)
    problem, plant = result.problem, slice(len(result.problem.model.states))
    rows, successors, reused = _read(problem.model, log, settings)
    domain = Box(problem.domain.low[plant], problem.domain.high[plant])
    inside = domain.contains(rows[:, plant])
    require(inside.any(), "no step of the log begins in the domain; are its units the same?")
    fits = fit_of_states(
        problem.model,
        rows[inside],
        successors[inside],
        domain.widths,
        fixed_plant=problem.is_about_fixed_plant,
    )
    found = Validation(
        result.reading(), int(inside.sum()), int((~inside).sum()), fits, reused=reused
    )
    if not isinstance(result, CertifiedResult):
        return found
    runs = controlled_runs(problem, rows, successors)
    return replace(found, controlled_steps=runs.steps, runs=tally(result, runs))


def _read(model: Model, log: Any, settings: Mapping[str, Any] | None) -> tuple[Array, Array, int]:
    """The rows and successors that are new to the model, and the number that are not."""
    stored = StoredLogKeys.from_json(model.log_settings)
    given = dict(stored) if settings is None else settings
    keys = {key: value for key, value in given.items() if key in LogKeys.model_fields}
    keys |= {"states": model.states, "inputs": model.inputs}
    if settings is None and stored.every == 1 and not stored.columns:
        # A model learned from single steps is usually tested on whole runs, and the reverse.
        names = stored.next_states or [f"{name}_next" for name in model.states]
        keys["next_states"] = names if _has_columns(log, names) else None
    parsed = LogKeys.parse(keys)
    found = read_transitions(log, parsed)
    _require_same_step(model, found)
    _require_same_units(stored, parsed, found)
    new = ~training_steps(model, found.rows, found.successors)
    require(
        new.any(),
        "the log holds the steps that the model was fitted to, which cannot test it. Give a new "
        "log or, if other columns hold the new experiment, name them with --problem",
    )
    return found.rows[new], found.successors[new], int((~new).sum())


def _require_same_step(model: Model, log: Log) -> None:
    """A step whose unit is not known agrees with one in seconds if it does in any usual unit."""
    if not log.dt or not model.dt:
        return
    agrees = 0.9 < log.dt / model.dt < 1.1
    if log.dt_in_seconds != model.dt_in_seconds:
        seconds, unknown = (log.dt, model.dt) if log.dt_in_seconds else (model.dt, log.dt)
        agrees = agrees or steps_agree(seconds, unknown, in_seconds=False)
    require(
        agrees,
        f"the log's step is {step_in_words(log.dt, in_seconds=log.dt_in_seconds)}, but the "
        f"model's is {step_in_words(model.dt, in_seconds=model.dt_in_seconds)}",
    )


def _require_same_units(stored: StoredLogKeys, keys: LogKeys, log: Log) -> None:
    """Compare the columns behind each state and input with those of the model's own log."""
    for name in keys.states + keys.inputs:
        old, new = stored.columns.get(name, name), keys.columns.get(name, name)
        used = names_used([name], keys.columns if keys.columns == stored.columns else {name: new})
        # A changed formula may convert the unit, so it is compared only if it just names a column.
        for before, now in zip(used, used, strict=True) if old == new else [(old, new)]:
            if label := log.labels.get(now):
                label.require_unit_of(stored.labels.get(before), "the log has")


def _has_columns(log: Any, names: Sequence[str]) -> bool:
    """Whether the log's first table has them all."""
    if not (sources := as_list(log)):
        return False
    with located(sources[0] if isinstance(sources[0], str | os.PathLike) else "log"):
        table = read_table(sources[0], names)
    return all(name in table for name in names)
