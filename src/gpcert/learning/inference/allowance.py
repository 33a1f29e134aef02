"""The allowance for fitted hyperparameters: the most nonlinear prior that the log permits.

On a nearly linear log the likelihood is highest with no signal at all, or with endless length
scales. That prior would claim to know the plant everywhere. So the length scales are shortened, and
then the signal is raised, until the likelihood has fallen by a set amount.
"""

from dataclasses import replace

import numpy as np

from gpcert._base.values import Array
from gpcert.learning.hyperparameters import NOISE_OVER_SIGNAL
from gpcert.learning.inference.features import Features
from gpcert.learning.settings import GpSettings
from gpcert.learning.subset import evenly, representative
from gpcert.learning.transitions import Transitions
from gpcert.model.gp.kernels import Factor, LinearTerm
from gpcert.model.gp.whitening import pivoted_cholesky

_ROWS = 500
# A signal below so many times the noise is judged again, on so many rows, with so many features.
_WEAK, _MORE_ROWS, _MORE_RANK = 3.0, 50_000, 200
# The fall in log likelihood that each of the two steps may cause: two standard errors.
_FALL = 2.0
# No length scale is shortened below this many standard deviations of its variable.
_SHORTEST = 2.5
_STRETCHES = 2.0 ** np.arange(7)  # The multiples of that bound which are tried.
_RATIOS = np.geomspace(1e-3, 1 / NOISE_OVER_SIGNAL, 400)  # of signal_std to noise_std
_MAX_SIGNAL = 300.0  # over the targets' root mean square, as in the search


def with_allowance(
    found: GpSettings,
    given: GpSettings,
    data: Transitions,
    targets: Array,
    plane: LinearTerm | None,
) -> GpSettings:
    """`found` is the search's best. What the user has `given` stays as it is."""
    used = representative(data.standardised, _ROWS)
    if not given.free[-2] or not found.noise_std or len(used) <= len(data.variables) + 3:
        return found
    rows, basis = data.rows[used], _plane_basis(plane, data.rows[used])
    # Among more variables the rows lie further apart, so the same smoothness needs longer scales.
    bound = _SHORTEST * data.scales * np.sqrt(max(given.free[:-2].sum() / 3, 1))
    bound[~given.free[:-2]] = np.inf

    def profile(lengthscales: Array) -> tuple[Array, Array]:
        correlations = Factor(found.family, lengthscales, found.shape)(rows, rows)
        factor, _ = pivoted_cholesky(correlations, 0.0)
        return _profile(factor, targets[used], basis, given.noise_std)

    lengthscales = found.lengthscales
    values, signals = profile(lengthscales)
    least, low, high = values.max() - _FALL, 0, len(_STRETCHES)
    # Raising the signal would magnify a short length scale that only chance favours.
    smooth = np.where(given.free[:-2], bound, found.lengthscales)
    if (tried := profile(smooth))[0].max() >= least - given.free[:-2].sum() / 2:
        high, lengthscales, (values, signals) = 0, smooth, tried
    while low < high:
        middle = (low + high) // 2
        shorter = np.minimum(found.lengthscales, _STRETCHES[middle] * bound)
        if (shorter == found.lengthscales).all():
            high = middle
        elif (tried := profile(shorter))[0].max() >= least:
            high, lengthscales, (values, signals) = middle, shorter, tried
        else:
            low = middle + 1
    signal = min(_largest_signal(values, signals), _MAX_SIGNAL * _rms(targets))
    if lengthscales is found.lengthscales:
        signal = max(signal, found.signal_std)
    wider = replace(found, lengthscales=lengthscales, signal_std=float(signal))
    if len(data) < 2 * _ROWS or not 0 < signal < _WEAK * found.noise_std:
        return wider
    signal = _signal_on_more_rows(wider, data, targets, plane, given.noise_std)
    return replace(wider, signal_std=signal)


def _plane_basis(plane: LinearTerm | None, rows: Array) -> Array:
    """Orthonormal columns that span the plane's values at the rows."""
    if plane is None:
        return np.zeros((len(rows), 0))
    basis, singular, _ = np.linalg.svd(plane.features(rows), full_matrices=False)
    return basis[:, singular > 1e-8 * singular[0]]


def _signal_on_more_rows(
    settings: GpSettings, data: Transitions, targets: Array, plane: LinearTerm | None, noise: float
) -> float:
    """A long log rules out a weak signal that a few hundred of its rows would permit."""
    used, ratio = evenly(len(data), _MORE_ROWS), settings.signal_std / settings.noise_std
    rows, unit = data.rows[used], replace(settings, signal_std=1.0).kernel()
    candidates = data.rows[representative(data.standardised, _ROWS)]
    factor, _ = Features(unit, candidates, 1 / (ratio**2 * len(used)), _MORE_RANK).at(rows)
    return _largest_signal(*_profile(factor, targets[used], _plane_basis(plane, rows), noise))


def _largest_signal(values: Array, signals: Array) -> float:
    return float(signals[values >= values.max() - _FALL].max())


def _profile(factor: Array, targets: Array, plane: Array, noise_std: float) -> tuple[Array, Array]:
    """For each of `_RATIOS`: the log likelihood, with the plane integrated out, and the signal_std.

    The rows' correlations are factor·factorᵀ. A `noise_std` of NaN is fitted for each ratio.
    """
    factor = factor - plane @ (plane.T @ factor)
    targets, freedom = targets - plane @ (plane.T @ targets), len(targets) - plane.shape[1]
    eigenvalues, directions = np.linalg.eigh(factor.T @ factor)
    variances = 1 + np.outer(_RATIOS**2, np.maximum(eigenvalues, 0.0))
    explained = _RATIOS**2 * ((targets @ factor @ directions) ** 2 / variances).sum(axis=1)
    squares = np.maximum(targets @ targets - explained, 1e-14 * targets @ targets) + 1e-300
    noise = squares / freedom if np.isnan(noise_std) else np.full(len(squares), noise_std**2)
    values = squares / noise + freedom * np.log(noise) + np.log(variances).sum(axis=1)
    return -0.5 * values, _RATIOS * np.sqrt(noise)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
