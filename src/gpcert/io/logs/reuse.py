"""Reading a new log as a model's own was read."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from gpcert._base.errors import located
from gpcert._base.values import require
from gpcert.io.logs.columns import names_used
from gpcert.io.logs.reading import Log, LogKeys, StoredLogKeys
from gpcert.io.logs.table_files import read_table
from gpcert.io.schema import as_list
from gpcert.model.dynamics import Model, step_in_words, steps_agree


def keys_for(model: Model, log: Any, settings: Mapping[str, Any] | None) -> LogKeys:
    """The keys that read the model's outputs and inputs: its own, or else `settings`."""
    stored, outputs = StoredLogKeys.from_json(model.log_settings), model.outputs or model.states
    given = dict(stored) if settings is None else settings
    keys = {key: value for key, value in given.items() if key in LogKeys.model_fields}
    keys |= {"states": outputs, "inputs": model.inputs}
    if settings is None and stored.every == 1 and not stored.columns:
        # A model learned from single steps is usually tested on whole runs, and the reverse.
        names = stored.next_states or [f"{name}_next" for name in outputs]
        keys["next_states"] = names if _has_columns(log, names) else None
    return LogKeys.parse(keys)


def require_like_fitted(model: Model, keys: LogKeys, log: Log) -> None:
    """The log must have the step and the units of the model's own."""
    _require_same_step(model, log)
    _require_same_units(StoredLogKeys.from_json(model.log_settings), keys, log)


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
