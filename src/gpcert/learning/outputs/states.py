"""From the measured outputs to the whole state of a model."""

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.learning.inference.innovations import as_measured
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model
from gpcert.model.structure import Structure

_REFINEMENTS = 5


def built_steps(measured: Transitions, structure: Structure) -> tuple[Transitions, BoolArray]:
    """The steps of the built state, and which are whole.

    The first steps of a run are not: they take the plant to have rested before it.
    """
    count, steps = len(measured.states), np.arange(len(measured))
    firsts = np.searchsorted(measured.runs, measured.runs)

    def earlier(age: int) -> Array:
        return measured.rows[np.maximum(steps - age, firsts)]

    # Each holds the values after the step, before it, and so on back.
    outputs = [measured.successors, *(earlier(age)[:, :count] for age in range(structure.order))]
    inputs = [earlier(age)[:, count:] for age in range(structure.past_inputs + 1)]
    levels = [np.diff(outputs[::-1], level, axis=0) for level in range(structure.order)]
    before = np.hstack([*(level[-2] for level in levels), *inputs[1:], inputs[0]])
    after = np.hstack([*(level[-1] for level in levels), *inputs[:-1]])
    names = structure.names(measured.states, measured.inputs)
    is_whole = steps - firsts >= max(structure.order - 1, structure.past_inputs)
    return Transitions(names, measured.inputs, before, after), is_whole


def with_hidden(measured: Transitions, model: Model, states: Array) -> Transitions:
    """The steps of a model with hidden states, which take their values from `states`."""
    rows = np.hstack([states, measured.rows[:, len(measured.states) :]])
    rows[:, model.measured] = measured.starts
    # Where a run ends, the filter needs only some value to measure its error from.
    following = np.where(measured.continued[:, None], np.roll(states, -1, axis=0), states)
    following[:, model.measured] = measured.successors
    return Transitions(model.states, model.inputs, rows, following)


def refined(measured: Transitions, model: Model, data: Transitions) -> Transitions:
    """`data`, with its hidden states replaced by the filter's estimates."""
    return with_hidden(measured, model, as_measured(model, data)[0][:, : len(model.states)])


def whole_steps(model: Model, measured: Transitions) -> tuple[Transitions, BoolArray]:
    """A log's steps in all of the model's states, and which of them are whole."""
    if model.structure is not None:
        return built_steps(measured, model.structure)
    data, is_whole = measured, np.ones(len(measured), bool)
    if model.outputs is not None:
        middle = np.median(model.logged_rows[:, : len(model.states)], axis=0)
        data = with_hidden(measured, model, np.tile(middle, (len(measured), 1)))
        # Each pass linearises the plant about the last one's estimates.
        for _ in range(_REFINEMENTS):
            data = refined(measured, model, data)
    return data, is_whole
