"""The hidden states of a plant that rests with given outputs."""

import numpy as np

from gpcert._base.values import Array
from gpcert.model.dynamics import Model

_MAX_STEPS, _BATCH = 30, 2**14
# As shares of each variable's logged range.
_DIFFERENCE, _LONGEST_STEP, _CONVERGED = 1e-5, 0.3, 1e-8


def states_at_rest(model: Model, outputs: Array) -> Array:
    """(n, outputs) → (n, states), with the hidden states at which the model moves least.

    The inputs that hold it there are unknowns too.
    """
    distinct, places = np.unique(outputs, axis=0, return_inverse=True)
    batches = np.array_split(distinct, 1 + len(distinct) // _BATCH)
    rows = np.vstack([_solve(model, batch) for batch in batches])
    return rows[places.ravel(), : len(model.states)]


@np.errstate(all="ignore")
def _solve(model: Model, outputs: Array) -> Array:
    """By Gauss–Newton steps, from the middle of the log."""
    logged, count = model.logged_rows, len(model.states)
    scales = np.where(np.ptp(logged, axis=0) > 0, np.ptp(logged, axis=0), 1.0)
    rows = np.tile(np.median(logged, axis=0), (len(outputs), 1))
    rows[:, model.measured] = outputs
    free = np.delete(np.eye(len(scales)) * scales, model.measured, axis=0)

    def motion(rows: Array) -> Array:
        moves = (model.mean(rows) - rows[:, :count]) / scales[:count]
        return np.nan_to_num(moves, posinf=0, neginf=0)

    moving = np.flatnonzero(np.isfinite(outputs).all(axis=1))
    for _ in range(_MAX_STEPS if len(moving) else 0):
        here = motion(rows[moving])
        moved = [motion(rows[moving] + _DIFFERENCE * direction) - here for direction in free]
        steps = -(np.linalg.pinv(np.dstack(moved) / _DIFFERENCE, 1e-7) @ here[:, :, None])[:, :, 0]
        lengths = np.abs(steps).max(axis=1, keepdims=True)
        rows[moving] += steps / np.maximum(lengths / _LONGEST_STEP, 1) @ free
        if not len(moving := moving[lengths[:, 0] > _CONVERGED]):
            break
    return rows
