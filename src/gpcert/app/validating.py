"""Reading a new log as the model's own was read, and testing a result against it."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.values import Array, require
from gpcert.io.logs.reading import LogKeys, read_transitions
from gpcert.io.logs.table_files import read_table
from gpcert.io.problems.schema import as_list
from gpcert.learning.validation.reuse import training_steps
from gpcert.learning.validation.runs import controlled_runs, tally
from gpcert.learning.validation.steps import fit_of_states
from gpcert.model.dynamics import Model
from gpcert.model.sets.box import Box
from gpcert.results.base import Certificate, Result
from gpcert.results.fit import FitResult
from gpcert.results.validation import Validation


@np.errstate(all="ignore")
def validate(
    result: Result | FitResult | Model, log: Any, settings: Mapping[str, Any] | None = None
) -> Validation:
    """Test a result, or a model alone, against a new log of the rig.

    `log` is what `data` may be in `[model]`. It is read with the settings of the model's own log,
    unless `settings` gives others: keys of `[model]`, such as `columns` and `next_states`.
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
    if not isinstance(result, Certificate):
        return found
    runs = controlled_runs(problem, rows, successors)
    return replace(found, controlled_steps=runs.steps, runs=tally(result, runs))


def _read(model: Model, log: Any, settings: Mapping[str, Any] | None) -> tuple[Array, Array, int]:
    """The rows and successors that are new to the model, and the number that are not."""
    given = _stored_settings(model) if settings is None else settings
    keys = {key: value for key, value in given.items() if key in LogKeys.model_fields}
    keys |= {"states": model.states, "inputs": model.inputs}
    if settings is None and keys.get("every", 1) == 1 and not keys.get("columns"):
        # A model learned from single steps is usually tested on whole runs, and the reverse.
        names = keys.get("next_states") or [f"{name}_next" for name in model.states]
        keys["next_states"] = names if _has_columns(log, names) else None
    found = read_transitions(log, LogKeys.parse(keys))
    if found.dt and model.dt and not 0.9 < found.dt / model.dt < 1.1:
        raise InputError(f"the log's step is {found.dt:g} s, but the model's is {model.dt:g} s")
    new = ~training_steps(model, found.rows, found.successors)
    require(
        new.any(),
        "the log holds the steps that the model was fitted to, which cannot test it. Give a new "
        "log or, if other columns hold the new experiment, name them with --problem",
    )
    return found.rows[new], found.successors[new], int((~new).sum())


def _stored_settings(model: Model) -> dict[str, Any]:
    try:
        settings = json.loads(model.log_settings)
    except (ValueError, RecursionError):
        settings = None
    require(isinstance(settings, dict), "the model's settings for reading logs are damaged")
    return dict(settings)


def _has_columns(log: Any, names: list[str]) -> bool:
    """Whether the log's first table has them all."""
    if not (sources := as_list(log)):
        return False
    with located(sources[0] if isinstance(sources[0], str | os.PathLike) else "log"):
        table = read_table(sources[0], names)
    return all(name in table for name in names)
