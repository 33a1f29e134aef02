"""Finding outliers, and telling the glitches of a sensor from disturbances of the plant."""

import numpy as np
import scipy.linalg

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert.learning.subset import evenly
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model
from gpcert.model.gp.posterior import Posterior

_TYPICAL_ROWS, _SUSPECT_ROWS = 3000, 2000
_NEIGHBOURS = 8
# An outlier's error exceeds all three: in the model's standard deviations, in robust ones, and in
# the median errors of its neighbours. The last tells it from a region that the kernel fits badly.
_MODEL_SIGMAS, _ROBUST_SIGMAS, _NEIGHBOUR_RATIO = 2.5, 6.0, 5.0
_GLITCH_READINGS = 4  # the most readings in a row that one glitch may spoil
_WILD_SHARE, _WILD_VALUES, _WILD_GAP = 0.03, 3, 20.0  # the gap is in ranges of the other values


def wild_rows(data: Transitions) -> BoolArray:
    """The transitions with a value, such as a logger's −999, that a wide gap parts from the rest.

    Such a value decides a least-squares fit, and so would hide from `find_outliers`.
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


def find_outliers(
    data: Transitions,
    state: int,
    targets: Array,
    noise_std: float,
    gp: Posterior | None,
    used: IntArray,
) -> IntArray:
    """The rows whose target lies far from what `gp`, which was given the rows `used`, expects."""
    typical = evenly(len(data), _TYPICAL_ROWS)
    errors = np.abs(targets) / noise_std
    if gp is not None:
        largest = np.argsort(np.abs(targets - np.median(targets)))[-_SUSPECT_ROWS:]
        others, errors = np.setdiff1d(np.union1d(typical, largest), used), np.zeros(len(data))
        means, variances = gp.predict(data.rows[others])
        errors[others] = np.abs(targets[others] - means) / np.sqrt(variances + noise_std**2)
        errors[used] = np.abs(left_out_errors(gp, np.arange(len(used))))
    # A quantised reading that mostly rests is not disturbed when it moves by a level or two.
    level = np.diff(np.unique(data.successors[:, state]), append=np.inf).min()
    least = max(2.5 * level, 1e-3 * data.change_scales[state]) / noise_std
    threshold = np.maximum(least, outlier_threshold(robust_std(errors[typical])))
    suspects = np.flatnonzero(errors > threshold)
    suspects = suspects[np.argsort(errors[suspects])[-_SUSPECT_ROWS:]]
    points, local = data.standardised[typical], np.empty(len(suspects))
    for place, suspect in enumerate(suspects):
        distances = np.square(points - data.standardised[suspect]).sum(axis=1)
        local[place] = np.median(errors[typical[np.argsort(distances)[: _NEIGHBOURS + 1]]])
    return suspects[errors[suspects] > _NEIGHBOUR_RATIO * local]


def robust_std(sizes: Array) -> Array:
    """The standard deviation of errors with these absolute values, whatever the largest 15% are."""
    return np.quantile(sizes, 0.85, axis=-1) / 1.44


def outlier_threshold(usual: Array) -> Array:
    """Both it and the robust standard deviation `usual` are in the model's standard deviations."""
    return np.maximum(_MODEL_SIGMAS, _ROBUST_SIGMAS * usual)


def glitches(model: Model, data: Transitions, is_outlier: BoolArray) -> BoolArray:
    """The transitions that touch a reading which the readings after it do not inherit.

    The model is run on from an outlying reading, and also from its own prediction of that reading.
    The reading was false if the second run meets the log and the first does not. After a real
    disturbance it is the other way round. Where neither shows, as at the end of a run, it stays.
    """
    weights = 1 / np.where(model.noise_std > 0, model.noise_std, np.inf)
    # A false reading may stand out only in the transition that starts from it.
    firsts = np.flatnonzero((is_outlier | np.roll(is_outlier, -1)) & data.continued)
    paths = np.array([data.successors[firsts], model.mean(data.rows[firsts])])
    is_glitch, is_open = np.zeros(len(data), dtype=bool), np.ones(len(firsts), dtype=bool)
    for step in range(1, _GLITCH_READINGS + 1):
        now = np.minimum(firsts + step, len(data) - 1)
        is_open &= data.continued[np.minimum(firsts + step - 1, len(data) - 1)]
        inputs = data.rows[now, len(data.states) :]
        with np.errstate(all="ignore"):
            paths = np.array([model.mean(np.hstack([path, inputs])) for path in paths])
            trusting, skipping = np.square((paths - data.successors[now]) * weights).sum(axis=2)
            # A false reading may lie where the prior is undefined, so NaN counts as a miss.
            is_false = is_open & np.isfinite(skipping) & ~(trusting < 4 * skipping + 9)
        is_glitch[firsts[is_false, None] + np.arange(step + 1)] = True
        is_open &= ~is_false
    # A rate or a lag that is made from the reading carries its error a little further.
    for _ in range(_GLITCH_READINGS):
        is_glitch |= is_outlier & np.roll(is_glitch & data.continued, 1)
    return is_glitch


def left_out_errors(gp: Posterior, rows: IntArray) -> Array:
    """The errors of these rows, in standard deviations, when each is predicted from the others.

    That is weights_i/√(G⁻¹)_ii, by Rasmussen and Williams's equation 5.12.
    """
    columns = np.equal.outer(np.arange(len(gp.rows)), rows).astype(float)
    whitened = scipy.linalg.solve_triangular(gp.cholesky, columns, lower=True)
    return gp.weights[rows] / np.linalg.norm(whitened, axis=0)
