"""Finding the steps that a model was fitted to, which cannot test it."""

import numpy as np
import scipy.spatial

from gpcert._base.values import Array, BoolArray
from gpcert.model.dynamics import Model

_TOLERANCE = 1e-5  # of each column's spread, for a log that was saved again with fewer digits
_COARSEST = 0.25  # of each column's spread: wider steps are a signal's levels, and not rounding


def _resolutions(table: Array) -> Array:
    """For each column, the step to which it was rounded, or zero. It may have been scaled since."""
    steps = np.zeros(table.shape[1])
    for at, column in enumerate(table.T):
        values = np.unique(column)
        # With a fixed number of significant digits, the largest values are the coarsest.
        largest = values[np.argsort(-np.abs(values))[: max(12, len(values) // 4)]]
        gaps = np.diff(np.sort(largest))
        gaps = gaps[gaps > 1e-12 * np.abs(values).max(initial=0)]
        if len(gaps):
            candidates = gaps.min() / np.arange(1, 201)
            counts = np.sort(gaps)[:50, None] / candidates
            steps[at] = candidates[(np.abs(counts - np.round(counts)) < 1e-3).all(0)].max(initial=0)
    return steps


def training_steps(model: Model, rows: Array, successors: Array) -> BoolArray:
    """The stretch of the log that repeats the model's own data, if there is one."""
    reused = np.zeros(len(rows), bool)
    exact = [(state, gp.rows, gp.targets) for state, gp in model.learned if gp.targets is not None]
    if model.record is not None:
        # Hidden states that the user named are estimates, which differ a little each time.
        count = len(model.states)
        known = np.arange(count) if model.structure else np.array(model.measured)
        columns = [*known, *range(count, rows.shape[1]), *(rows.shape[1] + known)]
        old = np.hstack([model.record.rows, model.record.successors])[:, columns]
        new = np.hstack([rows, successors])[:, columns]
    elif exact:
        state, kept, targets = exact[0]
        old = np.column_stack([kept, targets + model.prior_mean(kept)[:, state]])
        new = np.column_stack([rows, successors[:, state]])
    else:
        return reused
    scales = old.std(axis=0) + 1e-6 * np.abs(old).max(axis=0) + 1e-100
    # Either log may be the other one rounded, and so up to half of its last digit off.
    digits = np.minimum(np.maximum(_resolutions(old), _resolutions(new)), _COARSEST * scales)
    cells = np.unique(np.round(old / (digits + 1e-9 * scales)), axis=0)
    scales += 0.51 * digits / _TOLERANCE
    distinct = np.unique(old, axis=0)
    distances, nearest = scipy.spatial.KDTree(np.nan_to_num(distinct / scales)).query(
        np.nan_to_num(new / scales), p=np.inf, distance_upper_bound=_TOLERANCE
    )
    places = np.flatnonzero(np.isfinite(distances))
    if not len(places):
        return reused
    # Coarse readings repeat by chance, about as often as they do within one log.
    repeats = max(1 - len(cells) / len(old), 1 - len(np.unique(new, axis=0)) / len(new))
    found = len(np.unique(nearest[places]))
    beyond_chance = found > 2 * (repeats + 3 / len(old)) * len(new) + 2
    is_whole = found >= 0.99 * len(distinct) and len(distinct) > 0.5 * len(old)
    if beyond_chance or is_whole or np.array_equal(model.logged_rows, rows):
        # A model keeps only some rows of a long log, so those between and just beyond count too.
        gap = 2 * (int(np.diff(places).max(initial=1)) - 1)
        reused[max(places[0] - gap, 0) : places[-1] + gap + 1] = True
    return reused
