"""Linear loops whose band is the same everywhere, so that the worst plant in it is known."""

from dataclasses import replace

import numpy as np
from support import linear_problem

from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.record import LogRecord
from gpcert.model.sets.box import Box


def banded_problem(matrix, noise_std, latent_std, *, doubt=1.0, support=2.0, **questions):
    """x⁺ = matrix·x on ±1, plus GPs that the log says nothing of, and is known within ±support.

    The noise may be `doubt` times its estimate.
    """
    problem, size = linear_problem(matrix, 0.0, **questions), len(matrix)
    rows, zeros = np.zeros((1, size)), np.zeros((size, size))
    posteriors = [
        condition(simple_kernel("squared_exponential", [20.0] * size, std), rows, [0], 1e6)
        for std in np.broadcast_to(latent_std, size)
    ]
    noise, known = np.broadcast_to(noise_std, size), Box([-support] * size, [support] * size)
    record = LogRecord(
        rows, rows, [1], known, doubt * noise, zeros[0], zeros, zeros, (None,) * size
    )
    model = replace(problem.model, posteriors=tuple(posteriors), noise_std=noise, record=record)
    return replace(problem, model=model, uncertainty="fixed")


def semi_axes(problem, plan):
    """Of the narrowest band that the plan claims to cover."""
    stds = [posterior.kernel.terms[0].signal_std for posterior in problem.model.posteriors]
    return min(zone.band.factor for zone in plan.zones) * np.array(stds)
