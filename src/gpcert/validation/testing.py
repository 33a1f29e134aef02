"""Reading a new log as the model's own was read, and testing a result against it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpcert.errors import InputError, located
from gpcert.io.logs import LogKeys, Transitions, read_transitions
from gpcert.io.schema import as_list
from gpcert.io.tables import read_table
from gpcert.results import Certificate, Result
from gpcert.sets.box import Box
from gpcert.system.model import Model
from gpcert.validation.result import Validation
from gpcert.validation.runs import controlled_runs, tally
from gpcert.validation.steps import fit_of_states
from gpcert.values import require


@np.errstate(all="ignore")
def validate(
    result: Result | Model, log: Any, settings: Mapping[str, Any] | None = None
) -> Validation:
    """Test a result, or a model alone, against a new log of the rig.

    `log` is what `data` may be in `[model]`. It is read with the settings of the model's own log,
    unless `settings` gives others: keys of `[model]`, such as `columns` and `next_states`.
    """
    require(isinstance(result, Result | Model), "validate needs a result or a model")
    model = result if isinstance(result, Model) else result.problem.model
    rows, successors, *_ = _read(model, log, settings)
    if isinstance(result, Model):
        inside, ranges = np.isfinite(rows[:, 0]), np.ptp(successors, axis=0)
    else:
        domain, plant = result.problem.domain, slice(len(model.states))
        states, ranges = rows[:, plant], domain.widths[plant]
        inside = Box(domain.low[plant], domain.high[plant]).contains(states)
        require(inside.any(), "no step of the log begins in the domain; are its units the same?")
    fits = fit_of_states(model, rows[inside], successors[inside], ranges)
    runs = None
    if isinstance(result, Certificate):
        runs = controlled_runs(result.problem, rows, successors)
    return Validation(
        reading="The model alone." if isinstance(result, Model) else result.reading(),
        steps=int(inside.sum()),
        left_out=int((~inside).sum()),
        fits=dict(zip(model.states, fits, strict=True)),
        controlled_steps=runs.steps if runs else 0,
        runs=tally(result, runs) if runs and isinstance(result, Certificate) else None,
    )


def _read(model: Model, log: Any, settings: Mapping[str, Any] | None) -> Transitions:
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
    return found


def _stored_settings(model: Model) -> dict[str, Any]:
    try:
        settings = json.loads(model.log_settings)
    except (ValueError, RecursionError):
        settings = None
    require(isinstance(settings, dict), "the model's settings for reading logs are damaged")
    return dict(settings)


def _has_columns(log: Any, names: list[str]) -> bool:
    for source in as_list(log)[:1]:
        is_file = isinstance(source, str | os.PathLike)
        with located(source if is_file else "log"):
            table = read_table(Path(source) if is_file else source, names)
        return all(name in table for name in names)
    return False
