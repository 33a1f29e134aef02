"""Testing a result against a new log."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpcert._base.values import Array, require
from gpcert.app.simulating import simulate
from gpcert.io.logs.reading import read_transitions
from gpcert.io.logs.reuse import keys_for, require_like_fitted
from gpcert.io.schema import as_list
from gpcert.learning.outputs.states import whole_steps
from gpcert.learning.transitions import Transitions
from gpcert.learning.validation.reuse import training_steps
from gpcert.learning.validation.runs import controlled_runs, tally
from gpcert.learning.validation.steps import fit_of_states
from gpcert.model.dynamics import Model
from gpcert.model.sets.box import Box
from gpcert.results.base import CertifiedResult, Result
from gpcert.results.fit import FitResult
from gpcert.results.validation import Validation

# A free run has diverged if its error is this many times the output's logged range.
_DIVERGED = 3.0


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
        free_run = _free_run(result, log, settings, successors)
        return Validation("The model alone.", len(rows), 0, fits, reused=reused, free_run=free_run)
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
    found = replace(found, free_run=_free_run(problem.model, log, settings, successors))
    if not isinstance(result, CertifiedResult):
        return found
    runs = controlled_runs(problem, rows, successors)
    return replace(found, controlled_steps=runs.steps, runs=tally(result, runs))


def _read(model: Model, log: Any, settings: Mapping[str, Any] | None) -> tuple[Array, Array, int]:
    """The rows and successors that are new to the model, and the number that are not."""
    keys = keys_for(model, log, settings)
    found = read_transitions(log, keys)
    require_like_fitted(model, keys, found)
    data, is_whole = whole_steps(model, Transitions(keys.states, keys.inputs, *found[:2]))
    reused = training_steps(model, data.rows, data.successors)
    new = is_whole & ~reused
    require(
        new.any(),
        "the log holds the steps that the model was fitted to, which cannot test it. Give a new "
        "log or, if other columns hold the new experiment, name them with --problem",
    )
    return data.rows[new], data.successors[new], int(reused.sum())


def _free_run(
    model: Model, log: Any, settings: Mapping[str, Any] | None, logged: Array
) -> dict[str, float]:
    """Each output's error, if the log has runs. It is infinite if the run diverges."""
    runs = [simulate(model, table, settings=settings) for table in as_list(log)]
    runs = [run for run in runs if run.steps and not np.isnan(run.errors).any()]
    if not runs:
        return {}
    squares = np.average([run.errors**2 for run in runs], 0, [run.steps for run in runs])
    # A new log may hardly move, so the range of the model's own log counts too.
    ranges = np.maximum(np.ptp(logged, axis=0), model.extent.widths if model.extent else 0.0)
    limits = _DIVERGED * ranges[model.measured]
    errors = np.where(np.sqrt(squares) <= limits, np.sqrt(squares), np.inf)
    return dict(zip(runs[0].names, errors.tolist(), strict=True))
