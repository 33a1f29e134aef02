"""Where the model has little data. This is an estimate, and no proof rests on it."""

import numpy as np

from gpcert._base.values import Array
from gpcert.model.gp.posterior import Posterior, condition
from gpcert.model.loop import Loop

_MAX_POINTS, _MAX_ROWS = 1000, 600


def thin_data_share(loop: Loop, points: Array) -> float:
    """The share of these points at which some GP's own doubt is over twice the noise in its data.

    Where the data has next to no noise, the line is 1% of the GP's prior standard deviation.
    """
    rows = loop.rows(points[:_MAX_POINTS])
    thin = np.zeros(len(rows), bool)
    for _, posterior in loop.model.learned:
        noise = np.median(posterior.noise_variance)
        allowed = np.maximum(4 * noise, 1e-4 * posterior.kernel.variance(rows))
        thin |= _thinned(posterior).predict(rows)[1] > allowed
    return float(thin.mean()) if len(rows) else 0.0


def _thinned(posterior: Posterior) -> Posterior:
    """A sample of a long log, with less noise in proportion, leaves about the same doubt."""
    count = len(posterior.rows)
    if count <= _MAX_ROWS:
        return posterior
    kept = np.random.default_rng(0).choice(count, _MAX_ROWS, replace=False)
    noise = posterior.noise_variance[kept] * _MAX_ROWS / count
    return condition(posterior.kernel, posterior.rows[kept], posterior.targets[kept], noise)


def thin_data_sentence(share: float) -> str:
    # A few hundred samples tell a middling share only to the nearest tenth.
    shown = round(share, 1) if 0.1 < share < 0.9 else share
    return f"About {shown:.0%} of the region lies where the model has little data" + (
        "; log runs there before relying on it." if share >= 0.05 else "."
    )
