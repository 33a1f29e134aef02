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

from gpcert._base.values import Array
from gpcert.learning.inference.innovations import as_measured
from gpcert.learning.transitions import Transitions
from gpcert.learning.validation.glitches import GLITCH_SIGMAS, glitched_steps
from gpcert.model.dynamics import Model
from gpcert.model.gp.posterior import Posterior

BAND_SIGMAS = 2.576  # holds 99% of a normal distribution
_TAIL_SIGMAS = 3.0

# A long log is tested in blocks of steps, since the cost grows as the cube of their length.
_BLOCK, _MAX_BLOCKS = 1000, 20
# The noise may be this much larger than stated, besides three standard errors of its estimate.
_NOISE_ALLOWANCE = 0.1
# No fit is exact, and a long log would show it. So the mean may be off by about this many noise
# standard deviations, in its offset and across each variable's spread, besides its standard error.
_TREND_ALLOWANCE = 0.1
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
    tail_p: float
    excused: int  # of the `glitches`, those that were put down to the sensor and not tested


class _PValues(NamedTuple):
    size_p: float
    trend_p: float
    strongest: int  # the regressor with the strongest trend: 0 for the offset, then the variables
    tail_p: float


def fit_of_states(
    model: Model, rows: Array, successors: Array, ranges: Array, *, fixed_plant: bool
) -> dict[str, StateFit]:
    """Test each state. Unless `fixed_plant`, it may also fit the GP drawn afresh at each step."""
    filtered, noises = as_measured(model, Transitions(model.states, model.inputs, rows, successors))
    means, stds = model.moments(filtered)
    noises = np.where(noises > 0, noises, _EXACT_NOISE * ranges + 1e-150)
    # Where the model is not even defined, the step is as wrong as can be.
    errors = np.nan_to_num(successors - means, nan=1e100).clip(-1e100, 1e100)
    stds = np.sqrt(np.maximum(stds**2 - model.noise_std**2, 0.0) + noises**2)
    large = np.abs(errors) > GLITCH_SIGMAS * stds
    kept = ~glitched_steps(model, rows, successors, stds, large.any(axis=1))
    fits = {}
    for state, name in enumerate(model.states):
        noise, own = noises[kept, state], errors[:, state]
        sizes = np.minimum(np.abs(own) / stds[:, state], 1e100)
        test = _test_blocks(model, state, noise, filtered[kept], own[kept], fixed_plant)
        fits[name] = StateFit(
            within_band=float(np.mean(sizes <= BAND_SIGMAS)),
            rms=math.sqrt(np.mean(sizes**2)),
            glitches=int(np.count_nonzero(sizes > GLITCH_SIGMAS)),
            size_p=test.size_p,
            trend_p=test.trend_p,
            trend_with=(None, *model.variables)[test.strongest],
            tail_p=test.tail_p,
            excused=int(np.count_nonzero(large[~kept, state])),
        )
    return fits


def _test_blocks(
    model: Model, state: int, noise: Array, rows: Array, errors: Array, fixed_plant: bool
) -> _PValues:
    """The least p-values of any block, with one function or fresh draws, whichever fits better."""
    blocks = np.array_split(np.arange(len(rows)), math.ceil(len(rows) / _BLOCK))
    blocks = blocks[:: math.ceil(len(blocks) / _MAX_BLOCKS)]
    posterior = model.posteriors[state]
    estimated = 0.0 if posterior is None else 3 / math.sqrt(2 * len(model.logged_rows))
    shared, afresh = [], []
    for block in blocks:
        function = _function_covariance(posterior, rows[block])
        rest = np.eye(len(block)) + _trend_covariance(model, posterior, rows[block])
        rest *= np.outer(noise[block], noise[block])
        data = rows[block], errors[block], 1 + _NOISE_ALLOWANCE + estimated
        shared.append(_test(function + rest, *data))
        if not fixed_plant:
            afresh.append(_test(np.diag(np.diag(function)) + rest, *data))
    readings = [_combined(tests) for tests in (shared, afresh) if tests]
    return max(readings, key=lambda test: min(test.size_p, test.trend_p, test.tail_p))


def _combined(tests: list[_PValues]) -> _PValues:
    """The p-values of all blocks together, by Bonferroni's inequality."""
    size_p, trend_p, _, tail_p = np.minimum(len(tests) * np.min(tests, axis=0), 1.0).tolist()
    return _PValues(size_p, trend_p, min(tests, key=lambda test: test.trend_p).strongest, tail_p)


def _test(covariance: Array, rows: Array, errors: Array, allowance: float) -> _PValues:
    """Test errors that should have this covariance, or be at most `allowance` times as large."""
    # Only the test of the tails sees outliers in full, so that they do not pass for a trend.
    limits = 2 * GLITCH_SIGMAS * np.sqrt(np.diag(covariance))
    columns = np.column_stack([errors.clip(-limits, limits), _regressors(rows, rows), errors])
    whitened = scipy.linalg.solve_triangular(np.linalg.cholesky(covariance), columns, lower=True)
    scores, design = whitened[:, 0].clip(-GLITCH_SIGMAS, GLITCH_SIGMAS), whitened[:, 1:-1]
    size_p = float(scipy.special.chdtrc(len(scores), scores @ scores / allowance**2))
    strengths = np.abs(scores @ design) / (np.linalg.norm(design, axis=0) + 1e-300)
    tail_p = _tail_p(np.abs(whitened[:, -1]) / allowance)
    return _PValues(size_p, _trend_p(scores, design), int(strengths.argmax()), tail_p)


def _tail_p(sizes: Array) -> float:
    """Whether the largest error, or the 2nd, 4th, … largest, is too large for normal noise."""
    ranks = 2 ** np.arange(min(len(sizes).bit_length(), 6))
    ranked = np.sort(sizes)[-ranks]
    chances = scipy.special.bdtrc(ranks - 1, len(sizes), 2 * scipy.special.ndtr(-ranked))
    return float(min(1.0, len(ranks) * chances[ranked > _TAIL_SIGMAS].min(initial=1.0)))


def _trend_p(scores: Array, design: Array) -> float:
    """A trend must stand out both from the stated noise (χ²) and from the log's own (F)."""
    slopes, _, rank, _ = np.linalg.lstsq(design, scores, rcond=1e-6)
    trend, freedom = design @ slopes, len(scores) - rank
    if not freedom:
        return 1.0
    explained, scatter = trend @ trend, np.sum((scores - trend) ** 2) / freedom + 1e-300
    by_stated = scipy.special.chdtrc(rank, explained / (1 + _NOISE_ALLOWANCE) ** 2)
    return float(max(by_stated, scipy.special.fdtrc(rank, freedom, explained / rank / scatter)))


def _regressors(rows: Array, reference: Array) -> Array:
    """An offset, and each variable in the standard deviations of `reference`."""
    spreads = reference.std(axis=0)
    varies = spreads > 1e-12 * np.abs(reference).max(axis=0)
    standardised = (rows - reference.mean(axis=0)) / np.where(varies, spreads, np.inf)
    return np.column_stack([np.ones(len(rows)), standardised])


def _trend_covariance(model: Model, posterior: Posterior | None, rows: Array) -> Array | float:
    """The covariance of the error in a fitted mean's linear part, over the noise's variance."""
    if posterior is None:
        return 0.0
    # Far beyond the data the allowance stops growing, or it would excuse anything.
    regressors = _regressors(rows, model.logged_rows).clip(-GLITCH_SIGMAS, GLITCH_SIGMAS)
    return (_TREND_ALLOWANCE**2 + 1 / len(model.logged_rows)) * regressors @ regressors.T


def _function_covariance(posterior: Posterior | None, rows: Array) -> Array:
    """The GP's posterior covariance at these rows, with enough jitter to cover rounding."""
    if posterior is None:
        return np.zeros((len(rows), len(rows)))
    kernel = posterior.kernel
    cross = kernel(posterior.rows, rows)
    whitened = scipy.linalg.solve_triangular(posterior.cholesky, cross, lower=True)
    covariance = kernel(rows, rows) - whitened.T @ whitened
    least = scipy.linalg.eigvalsh(covariance, subset_by_index=(0, 0))[0]
    cover = 1e-12 * kernel.variance(rows).max() - 2 * min(least, 0)
    return covariance + cover * np.eye(len(rows))
