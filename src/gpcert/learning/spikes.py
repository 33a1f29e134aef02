"""Finding the transitions that a glitch of a sensor has spoilt."""

import numpy as np
import scipy.linalg

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert.learning.subset import evenly
from gpcert.learning.transitions import Transitions
from gpcert.model.gp.posterior import Posterior

_TYPICAL_ROWS, _SUSPECT_ROWS = 3000, 2000
_NEIGHBOURS = 8
# A spike's error exceeds all three: in the model's standard deviations, in robust ones, and in
# the median errors of its neighbours. The last tells it from a region that the kernel fits badly.
_MODEL_SIGMAS, _ROBUST_SIGMAS, _NEIGHBOUR_RATIO = 3.5, 8.0, 5.0
# Milder ones count as the tail of the noise, unless together they add half to its variance.
_GROSS_SIGMAS, _HARMFUL_VARIANCE = 15.0, 0.5
_WILD_SHARE, _WILD_VALUES, _WILD_GAP = 0.03, 3, 20.0  # the gap is in ranges of the other values


def wild_rows(data: Transitions) -> BoolArray:
    """The transitions with a value, such as a logger's −999, that a wide gap parts from the rest.

    Such a value decides a least-squares fit, and so would hide from `find_spikes`.
    """
    few, is_wild = int(_WILD_SHARE * len(data)), np.zeros(len(data), dtype=bool)
    for column in (*data.rows.T, *data.successors.T):
        for values in (column, -column):
            ordered = np.sort(values)
            spans, gaps = ordered[:-1] - ordered[few], np.diff(ordered)
            edges = (spans > 0) & (gaps > _WILD_GAP * spans)
            edges[: len(edges) - few] = False
            beyond = values > ordered[:-1][edges].min(initial=np.inf)
            # Many different values out there are a brief excursion from a long rest.
            is_wild |= beyond & (len(np.unique(values[beyond])) <= _WILD_VALUES)
    return is_wild


def find_spikes(data: Transitions, targets: Array, draft: Posterior, used: IntArray) -> IntArray:
    """The rows whose target lies far from what `draft`, a GP on the rows `used`, expects."""
    typical = evenly(len(data), _TYPICAL_ROWS)
    tested = np.union1d(typical, np.argsort(np.abs(targets - np.median(targets)))[-_SUSPECT_ROWS:])
    others = np.setdiff1d(tested, used)
    errors = np.zeros(len(data))
    means, variances = draft.predict(data.rows[others])
    errors[others] = np.abs(targets[others] - means) / np.sqrt(variances + draft.noise_variance[0])
    errors[used] = np.abs(left_out_errors(draft, np.arange(len(used))))
    robust_sigma = np.quantile(errors[typical], 0.85) / 1.44
    suspects = np.flatnonzero(errors > max(_MODEL_SIGMAS, _ROBUST_SIGMAS * robust_sigma))
    points, local = data.standardised[typical], np.empty(len(suspects))
    for place, suspect in enumerate(suspects):
        distances = np.square(points - data.standardised[suspect]).sum(axis=1)
        local[place] = np.median(errors[typical[np.argsort(distances)[: _NEIGHBOURS + 1]]])
    spikes = suspects[errors[suspects] > _NEIGHBOUR_RATIO * local]
    if np.sum(errors[spikes] ** 2) > _HARMFUL_VARIANCE * len(data) * robust_sigma**2:
        return spikes
    return spikes[errors[spikes] > _GROSS_SIGMAS * robust_sigma]


def left_out_errors(gp: Posterior, rows: IntArray) -> Array:
    """The errors of these rows, in standard deviations, when each is predicted from the others.

    That is weights_i/√(G⁻¹)_ii, by Rasmussen and Williams's equation 5.12.
    """
    columns = np.equal.outer(np.arange(len(gp.rows)), rows).astype(float)
    whitened = scipy.linalg.solve_triangular(gp.cholesky, columns, lower=True)
    return gp.weights[rows] / np.linalg.norm(whitened, axis=0)
