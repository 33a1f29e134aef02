"""Finding outliers, and telling the glitches of a sensor from disturbances of the plant."""

import numpy as np
import scipy.linalg
import scipy.spatial

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert.learning.subset import evenly
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model
from gpcert.model.gp.posterior import Posterior

_TYPICAL_ROWS, _SUSPECT_ROWS = 3000, 2000
_NEIGHBOURS, _AROUND = 8, 30
# An outlier's error exceeds all three: in the model's standard deviations, in robust ones, and in
# the median errors of its neighbours. The last tells it from a region that the kernel fits badly.
_MODEL_SIGMAS, _ROBUST_SIGMAS, _NEIGHBOUR_RATIO = 2.5, 6.0, 5.0
# Disturbances pass as the tail of the noise unless one is this many standard deviations, or
# together they add this share to the variance.
_GROSS_SIGMAS, _HARMFUL_VARIANCE = 15.0, 0.3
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
    is_resolved = np.abs(targets) > max(2.5 * level, 1e-3 * data.change_scales[state])
    threshold = max(_MODEL_SIGMAS, _ROBUST_SIGMAS * float(_robust_std(errors[typical])))
    suspects = np.flatnonzero(is_resolved & (errors > threshold))
    suspects = suspects[np.argsort(errors[suspects])[-_SUSPECT_ROWS:]]
    points, local = data.standardised[typical], np.empty(len(suspects))
    for place, suspect in enumerate(suspects):
        distances = np.square(points - data.standardised[suspect]).sum(axis=1)
        local[place] = np.median(errors[typical[np.argsort(distances)[: _NEIGHBOURS + 1]]])
    return suspects[errors[suspects] > _NEIGHBOUR_RATIO * local]


def _robust_std(sizes: Array) -> Array:
    """The standard deviation of errors with these absolute values, whatever the largest 15% are."""
    return np.quantile(sizes, 0.85, axis=-1) / 1.44


def disturbances(model: Model, data: Transitions, outliers: IntArray) -> Array:
    """The errors of the outliers that the model's noise cannot stand for, and zeros elsewhere.

    The model must be fitted without them, since a GP can bend to pass through a few.
    """
    points = data.standardised
    around = scipy.spatial.KDTree(points).query(points[outliers], min(_AROUND, len(data)))[1]
    tested = data[np.append(outliers, around)]
    with np.errstate(all="ignore"):
        means, stds = model.moments(tested.rows)
    errors = np.nan_to_num(tested.successors - means)
    sizes, nearby = np.split(np.abs(errors) / np.where(stds > 0, stds, np.inf), [len(outliers)])
    # A rig is often noisier in one corner, so each is compared with the rows around it too.
    nearby = nearby.reshape(*around.shape, -1).swapaxes(1, 2)
    sizes /= np.maximum(_robust_std(nearby), 1.0)
    # Beside a limit at which a state saturates, a smooth GP misses with no disturbance at all.
    limits = data.successors.min(axis=0), data.successors.max(axis=0)
    at_limits = np.array([data.successors == limit for limit in limits])
    saturates = (at_limits & (at_limits.sum(axis=1, keepdims=True) > 2)).any(axis=0)
    sizes *= (sizes > _ROBUST_SIGMAS) & ~saturates[around[:, : _NEIGHBOURS + 1]].any(axis=1)
    is_harmful = np.sum(sizes**2, axis=0) > _HARMFUL_VARIANCE * len(data)
    is_harmful |= sizes.max(axis=0) > _GROSS_SIGMAS
    jumps = np.zeros_like(data.successors)
    jumps[outliers] = errors[: len(outliers)] * (sizes > 0) * is_harmful
    return jumps


def glitches(model: Model, data: Transitions, is_outlier: BoolArray) -> BoolArray:
    """The transitions that touch a reading which the readings after it do not inherit.

    The model is run past the outlying readings without them. They were false if that predicts the
    next reading much better than the last of them does. After a real disturbance it is the other
    way round. Where neither shows, as at the end of a run, the transition is not a glitch.
    """
    weights, last = 1 / np.where(model.noise_std > 0, model.noise_std, np.inf), len(data) - 1
    # A false reading may stand out only in the transition that starts from it.
    firsts = np.flatnonzero(is_outlier | np.roll(is_outlier, -1))
    is_glitch, is_open = np.zeros(len(data), dtype=bool), np.ones(len(firsts), dtype=bool)
    predicted = model.mean(data.rows[firsts])
    for step in range(1, _GLITCH_READINGS + 1):
        is_open &= data.continued[np.minimum(firsts + step - 1, last)]
        now = data[np.minimum(firsts + step, last)]
        with np.errstate(all="ignore"):
            predicted = model.mean(np.hstack([predicted, now.rows[:, len(data.states) :]]))
            errors = (np.array([model.mean(now.rows), predicted]) - now.successors) * weights
            trusting, skipping = np.square(errors).sum(axis=2)
            # Twice as far off, and by three standard deviations; or where the prior is undefined.
            is_false = is_open & np.isfinite(skipping) & ~(trusting < 4 * skipping + 9)
        is_glitch[firsts[is_false, None] + np.arange(step + 1)] = True
        is_open &= ~is_false & is_outlier[firsts]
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
