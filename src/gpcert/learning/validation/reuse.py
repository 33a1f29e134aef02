"""Finding the steps that a model was fitted to, which cannot test it."""

import numpy as np
import scipy.spatial

from gpcert._base.values import Array, BoolArray
from gpcert.model.dynamics import Model

_TOLERANCE = 1e-5  # of each column's spread, for a log that was saved again with fewer digits


def training_steps(model: Model, rows: Array, successors: Array) -> BoolArray:
    """The stretch of the log that repeats the model's own data, if there is one."""
    reused = np.zeros(len(rows), bool)
    exact = [(state, gp) for state, gp in model.learned if gp.targets is not None]
    if model.record is not None:
        old = np.hstack([model.record.rows, model.record.successors])
        new = np.hstack([rows, successors])
    elif exact:
        state, gp = exact[0]
        old = np.column_stack([gp.rows, gp.targets + model.prior_mean(gp.rows)[:, state]])
        new = np.column_stack([rows, successors[:, state]])
    else:
        return reused
    scales = old.std(axis=0) + 1e-6 * np.abs(old).max(axis=0) + 1e-100
    distinct = np.unique(old, axis=0)
    distances, nearest = scipy.spatial.KDTree(np.nan_to_num(distinct / scales)).query(
        np.nan_to_num(new / scales), p=np.inf, distance_upper_bound=_TOLERANCE
    )
    places = np.flatnonzero(np.isfinite(distances))
    if not len(places):
        return reused
    # Coarse readings repeat by chance, about as often as they do within one log.
    repeats = max(1 - len(distinct) / len(old), 1 - len(np.unique(new, axis=0)) / len(new))
    found = len(np.unique(nearest[places]))
    beyond_chance = found > 2 * (repeats + 3 / len(old)) * len(new) + 2
    is_whole = found >= 0.99 * len(distinct) and len(distinct) > 0.5 * len(old)
    if beyond_chance or is_whole or np.array_equal(old[:, : rows.shape[1]], rows):
        # A model keeps only some rows of a long log, so those between and just beyond count too.
        gap = 2 * (int(np.diff(places).max(initial=1)) - 1)
        reused[max(places[0] - gap, 0) : places[-1] + gap + 1] = True
    return reused
