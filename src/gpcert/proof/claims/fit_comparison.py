"""A stored model with no listed difference is, but for its fit's accuracy, the one given.

A fit's choices differ between machines and versions, so two fitted models are compared by the log
that they keep, and by what they predict.
"""

from collections.abc import Iterator

import numpy as np

from gpcert._base.values import Array
from gpcert.model.dynamics import Model
from gpcert.model.record import LogRecord

# The fields of a model that a fit chooses, besides the hyperparameters and the plane.
FITTED_FIELDS = {"record", "rows", "targets", "noise_variance", "noise_factor", "linear"}
# The stored model may claim this much less doubt, in its GPs and in its noise.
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
    own = np.append(kept.noise_upper, kept.sensor_upper), stored.noise_std
    wanted = np.append(record.noise_upper, record.sensor_upper), given.noise_std
    if any((one < _LEAST_NOISE * other).any() for one, other in zip(own, wanted, strict=True)):
        yield "the fitted noise"


def _predict_alike(stored: Model, given: Model, rows: Array, rounding: Array) -> bool:
    """Within one latent standard deviation, at the logged rows and at mixtures of them."""
    shifts = len(rows) // rows.shape[1] * np.arange(rows.shape[1])
    mixed = np.column_stack([*map(np.roll, rows.T, shifts)])
    points = np.vstack([rows, mixed])
    (means, stds), (wanted_means, wanted_stds) = (_latent(each, points) for each in (stored, given))
    is_near = np.abs(means - wanted_means) <= wanted_stds + rounding
    is_alike = is_near & (stds >= _LEAST_STD * wanted_stds - rounding)
    return bool((is_alike | ~np.isfinite(wanted_means)).all())


def _latent(model: Model, rows: Array) -> tuple[Array, Array]:
    means, stds = model.moments(rows)
    return means, np.sqrt(np.maximum(stds**2 - model.noise_std**2, 0.0))
