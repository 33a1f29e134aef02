"""Whether a log's steps could have come from the model.

Steps near one another share the error of the one unknown function, so they are not independent.
Each error is therefore taken given the earlier ones, which makes them independent standard normals
under the model, whatever controller chose the inputs.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

from gpcert.gp.posterior import Posterior
from gpcert.system.model import Model
from gpcert.values import Array

BAND_SIGMAS = 2.576  # holds 99% of a normal distribution
# Larger errors count as this large, so that a few glitches do not decide a test.
GLITCH_SIGMAS = 4.0

_BLOCK, _MAX_BLOCKS = 1000, 20
# The noise may be this much larger than stated, besides three standard errors of its estimate.
_NOISE_ALLOWANCE = 0.1
# Of a state's range: what the log's own rounding may add to a state that has no noise.
_EXACT_NOISE = 1e-4


class StateFit(NamedTuple):
    """For one state. Sizes are in the model's standard deviations, and each p is a p-value."""

    within_band: float
    rms: float
    glitches: int
    size_p: float
    trend_p: float
    trend_with: str | None  # the variable that the errors follow most, or None for an offset


def fit_of_states(model: Model, rows: Array, successors: Array, ranges: Array) -> list[StateFit]:
    means, stds = model.moments(rows)
    floors = np.where(model.noise_std > 0, 0.0, _EXACT_NOISE * ranges + 1e-150)
    # Where the model is not even defined, the step is as wrong as can be.
    errors = np.nan_to_num(successors - means, nan=1e100).clip(-1e100, 1e100)
    scores = errors / np.hypot(stds, floors)
    blocks = np.array_split(np.arange(len(rows)), math.ceil(len(rows) / _BLOCK))
    blocks = blocks[:: math.ceil(len(blocks) / _MAX_BLOCKS)]
    fits = []
    for state, posterior in enumerate(model.posteriors):
        noise = model.noise_std[state] + floors[state]
        tests = [_test(posterior, noise, rows[block], errors[block, state]) for block in blocks]
        trend_p, variable = min((trend, variable) for _, trend, variable in tests)
        sizes = np.abs(scores[:, state])
        fits.append(
            StateFit(
                within_band=float(np.mean(sizes <= BAND_SIGMAS)),
                rms=math.sqrt(np.mean(np.minimum(sizes, 1e100) ** 2)),
                glitches=int(np.count_nonzero(sizes > GLITCH_SIGMAS)),
                size_p=min(1.0, len(blocks) * min(size for size, _, _ in tests)),
                trend_p=min(1.0, len(blocks) * trend_p),
                trend_with=(None, *model.variables)[variable],
            )
        )
    return fits


def _test(
    posterior: Posterior | None, noise: float, rows: Array, errors: Array
) -> tuple[float, float, int]:
    """The p-values of the errors' size and linear trend, and the trend's strongest regressor."""
    spreads = rows.std(axis=0)
    regressors = (rows - rows.mean(axis=0)) / np.where(spreads > 0, spreads, np.inf)
    # Capped first, or a glitch would be blamed on the function, and spoil the steps after it.
    covariance = _covariance(posterior, rows) + noise**2 * np.eye(len(rows))
    limits = 2 * GLITCH_SIGMAS * np.sqrt(np.diag(covariance))
    columns = np.column_stack([errors.clip(-limits, limits), np.ones(len(rows)), regressors])
    whitened = scipy.linalg.solve_triangular(np.linalg.cholesky(covariance), columns, lower=True)
    estimated = 0.0 if posterior is None else 3 / math.sqrt(2 * len(posterior.rows))
    scores = whitened[:, 0].clip(-GLITCH_SIGMAS, GLITCH_SIGMAS) / (1 + _NOISE_ALLOWANCE + estimated)
    design = whitened[:, 1:]
    slopes, _, rank, _ = np.linalg.lstsq(design, scores, rcond=1e-6)
    strengths = np.abs(scores @ design) / (np.linalg.norm(design, axis=0) + 1e-300)
    return (
        float(scipy.special.chdtrc(len(scores), scores @ scores)),
        float(scipy.special.chdtrc(rank, np.sum((design @ slopes) ** 2))),
        int(strengths.argmax()),
    )


def _covariance(posterior: Posterior | None, rows: Array) -> Array:
    """Of the unknown function at these rows, with enough on the diagonal to cover rounding."""
    if posterior is None:
        return np.zeros((len(rows), len(rows)))
    kernel = posterior.kernel
    cross = kernel(posterior.rows, rows)
    whitened = scipy.linalg.solve_triangular(posterior.cholesky, cross, lower=True)
    covariance = kernel(rows, rows) - whitened.T @ whitened
    least = scipy.linalg.eigvalsh(covariance, subset_by_index=(0, 0))[0]
    return covariance + (1e-12 * kernel.variance(rows).max() - 2 * min(least, 0)) * np.eye(
        len(rows)
    )
