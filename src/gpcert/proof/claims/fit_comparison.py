"""A stored model with no listed difference is, but for its fit's accuracy, the one given.

A fit's choices differ between machines and versions, so two fitted models are compared by the log
that they keep, and by what they predict.
"""

from collections.abc import Iterator

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.model.dynamics import Model
from gpcert.model.record import LogRecord

# The fields of a model that a fit chooses, besides the hyperparameters and the plane.
FITTED_FIELDS = {"record", "rows", "targets", "noise_variance", "noise_factor", "linear"}
# The lesser of the two models' doubts is at least this share of the other: in GPs, and in noise.
# Too much doubt counts too, since a refutation could rest on it.
_LEAST_STD, _LEAST_NOISE = 0.7, 0.9
_ROUNDING = 1e-9  # of a state's logged range


def fit_differences(stored: Model, given: Model, record: LogRecord) -> Iterator[str]:
    """`record` is the given model's."""
    if stored.variables != given.variables:
        return
    allowed = _ROUNDING * np.ptp(record.successors, axis=0) + 1e-14 * np.abs(record.successors)
    if (kept := stored.record) is None:
        # Format 1 kept the log in its GPs, and made no allowance for the fit.
        for state, gp in stored.learned:
            if gp.targets is None or not np.array_equal(gp.rows, record.rows):
                yield "the log"
                return
            successors = gp.targets + stored.prior_mean(gp.rows)[:, state]
            if not (np.abs(successors - record.successors[:, state]) <= allowed[:, state]).all():
                yield "the log"
        # It took sensor noise for process noise, so its mean may be off by about that much.
        gaps = np.abs(stored.mean(record.rows) - given.mean(record.rows)).mean(axis=0)
        if (gaps > stored.noise_std + allowed.max(axis=0)).any():
            yield "the fitted dynamics"
        if (stored.noise_std < _LEAST_STD * given.noise_std - allowed.max(axis=0)).any():
            yield "the fitted noise"
        return
    pairs = (kept.rows, record.rows), (kept.successors, record.successors)
    if kept.steps != record.steps or not all(np.array_equal(*pair) for pair in pairs):
        yield "the log"
        return
    margins = _ROUNDING * record.support.widths
    if (record.support.low - kept.support.low > margins).any() or (
        kept.support.high - record.support.high > margins
    ).any():
        yield "the log's range"
    if not _predict_alike(stored, given, record.rows, allowed.max(axis=0)):
        yield "the fitted dynamics"
    own = np.array([kept.noise_upper, kept.sensor_upper, stored.noise_std])
    wanted = np.array([record.noise_upper, record.sensor_upper, given.noise_std])
    # A sensor's estimate may be about zero, so it is judged against its upper limit.
    gaps = np.abs(np.asarray(stored.sensor_std) - np.asarray(given.sensor_std))
    if not (
        _are_alike(own, wanted, _LEAST_NOISE).all()
        and (gaps <= (1 - _LEAST_NOISE) * record.sensor_upper).all()
    ):
        yield "the fitted noise"
    if not np.allclose(kept.sensor_responses, record.sensor_responses, rtol=_ROUNDING, atol=0):
        yield "the sensors"


def _are_alike(one: Array, other: Array, share: float, rounding: Array | float = 0.0) -> BoolArray:
    return np.minimum(one, other) >= share * np.maximum(one, other) - rounding


def _predict_alike(stored: Model, given: Model, rows: Array, rounding: Array) -> bool:
    """Within one latent standard deviation, at the logged rows and at mixtures of them."""
    shifts = len(rows) // rows.shape[1] * np.arange(rows.shape[1])
    mixed = np.column_stack([*map(np.roll, rows.T, shifts)])
    points = np.vstack([rows, mixed])
    (means, stds), (wanted_means, wanted_stds) = (_latent(each, points) for each in (stored, given))
    is_near = np.abs(means - wanted_means) <= wanted_stds + rounding
    is_alike = is_near & _are_alike(stds, wanted_stds, _LEAST_STD, rounding)
    return bool((is_alike | ~np.isfinite(wanted_means)).all())


def _latent(model: Model, rows: Array) -> tuple[Array, Array]:
    means, stds = model.moments(rows)
    return means, np.sqrt(np.maximum(stds**2 - model.noise_std**2, 0.0))
