"""A hub made of a contracting core, for loops that bend too much for the hub's own tubes."""

import numpy as np

from gpcert._base.values import Array
from gpcert.model.questions.reach import ReachQuestion
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import DOWN, UP, gamma, length_lower
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.drift import Drift, noise_in_metric
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.bounds import Deviation

# As shares of the core's radius: the levels that runs start from, and those they must not pass.
_LEVELS = 0.92 ** np.arange(40)
_WALLS = 0.8 ** np.arange(8)
_PIECES = 20_000


def core_curves(
    enclosure: Enclosure, core: Core, question: ReachQuestion, horizon: int
) -> tuple[Array, Array]:
    """Falling levels, and from each the risk up to each step plus that of missing the target then.

    A smaller core has less noise, so several are tried, and each bound is the best of them.
    """
    frame = core.frame
    radius = min([core.radius, *map(frame.radius_clear_of, question.avoid)])
    inside = np.inf if question.target is None else frame.radius_within(question.target)
    if not (radius > 0 and inside > 0):
        return np.zeros(0), np.ones((0, horizon + 1))
    levels, curves = radius * _LEVELS, np.ones((len(_LEVELS), horizon + 1))
    nearest, stds = _noise_on_pieces(enclosure, frame, radius)
    for wall in radius * _WALLS:
        largest, total = noise_in_metric(frame.metric, stds[nearest <= wall].max(axis=0))
        scale = UP / wall
        drift = Drift(core.rate, core.offset * scale, largest * scale**2, total * scale**2)
        for number in np.flatnonzero(levels < wall):
            start = levels[number] * scale
            missed = drift.exceedance(start, inside / wall * DOWN, horizon) * (inside < wall)
            missed = np.cumsum(missed) if question.success.fails_outside else missed
            curve = (drift.exit_risk(start, horizon) + missed) * UP
            curves[number] = np.minimum(curves[number], curve)
    return levels, curves


def _noise_on_pieces(enclosure: Enclosure, frame: Frame, radius: float) -> tuple[Array, Array]:
    """For cubes that cover V ≤ radius: the least level of each, and a bound on its noise."""
    size, loop = frame.dimension, enclosure.loop
    count = min(int(_PIECES ** (1 / size)), 64)
    places = 2.0 * np.indices((count,) * size).reshape(size, -1).T + 1 - count
    half = radius / count
    nearest = length_lower(np.maximum(np.abs(places) - 1, 0.0)) * half * DOWN
    places, nearest = places[nearest <= radius], nearest[nearest <= radius]
    rounding = gamma(size + 4) * (np.abs(frame.center) + radius * np.abs(frame.basis).sum(axis=1))
    slack = np.diag(rounding + radius * frame.basis_error.sum(axis=1) * UP)
    generators = np.vstack([half * UP * frame.basis.T, slack])
    pieces = enclosure.over(frame.points(half * places), generators, 2 * size, 1e-3)
    variances = np.tile(loop.noise_std**2, (len(places), 1))
    for state, posterior in loop.model.learned:
        deviation, tolerance = Deviation(posterior), 0.05 * loop.noise_std[state]
        lattice = deviation.lattice(tolerance) if tolerance else None
        _, latent = deviation.bounds(pieces.low, pieces.high, lattice)
        variances[:, state] += latent**2
    return nearest, np.sqrt(variances) * UP
