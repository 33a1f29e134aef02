"""Running a model on logged inputs alone, from the state that the first readings show."""

from collections.abc import Sequence

import numpy as np

from gpcert._base.values import Array
from gpcert.learning.inference.innovations import as_measured
from gpcert.learning.outputs.states import whole_steps
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model


@np.errstate(all="ignore")
def free_runs(model: Model, runs: Sequence[Array], warm_ups: Sequence[int]) -> list[Array]:
    """The model's outputs along each run, which has a row of outputs and inputs for each step.

    Only the outputs of a run's first `warm_up` rows are read. Those rows get filtered estimates.
    """
    count = len(model.measured)
    filtered = [_filtered(model, run[:rows]) for run, rows in zip(runs, warm_ups, strict=True)]
    inputs = [run[rows - 1 : -1, count:] for run, rows in zip(runs, warm_ups, strict=True)]
    order = np.argsort([-len(each) for each in inputs], kind="stable")
    lengths = np.array([len(inputs[at]) for at in order])
    firsts, joined = np.cumsum(lengths) - lengths, np.vstack([inputs[at] for at in order])
    states, outputs = np.array([filtered[at][-1] for at in order]), np.empty((len(joined), count))
    # All runs take each step together, the longest first.
    for step in range(lengths[0]):
        places = firsts[lengths > step] + step
        states = model.saturated(model.mean(np.hstack([states[: len(places)], joined[places]])))
        outputs[places] = states[:, model.measured]
    parts = dict(zip(order.tolist(), np.split(outputs, firsts[1:]), strict=True))
    return [np.vstack([each[:, model.measured], parts[at]]) for at, each in enumerate(filtered)]


def _filtered(model: Model, rows: Array) -> Array:
    """The state at each row, given the readings up to it."""
    names = tuple(model.states[at] for at in model.measured)
    # The last step needs a successor, on which no estimate depends.
    successors = np.vstack([rows[1:], rows[-1:]])[:, : len(names)]
    data, _ = whole_steps(model, Transitions(names, model.inputs, np.nan_to_num(rows), successors))
    return model.saturated(as_measured(model, data)[0][:, : len(model.states)])
