"""But for a stated risk at each step, every reading's noise lies within stated bounds.

Derivation: docs/proofs/tubes.md, under "Sensor noise".
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.arithmetic.tails import tail_upper

MAX_SENSOR_RADIUS = 8.0


class ConfinedSensors(NamedTuple):
    """At each step, the readings' errors v lie within `bounds` but for the probability `risk`.

    Any weighted sum of v/bounds, over readings and steps, is normal. Its variance is at most what
    it would be if all were independent, with the standard deviations `scales`. Errors that are more
    than `lag` steps apart are independent.
    """

    bounds: Array
    scales: Array
    risk: float
    lag: int


def confine_sensors(problem: Problem, radius: float) -> ConfinedSensors:
    """To `radius` standard deviations. The problem must have sensor noise."""
    noise = problem.sensor_upper
    bounds = radius * noise.stds * UP
    # A sensor's noise is shared among the readings made from it. Any shares are sound, and those
    # readings that it moves most, across their range, get most.
    sums = np.abs(noise.taps).sum(axis=0)
    weights = sums / problem.domain.widths[: len(sums), None]
    variances = (sums * weights.sum(axis=0)).sum(axis=1) * problem.domain.widths[: len(sums)]
    scales = np.sqrt(variances) / np.where(bounds > 0, bounds, 1.0) * UP
    risk = 2 * np.count_nonzero(bounds) * tail_upper(radius) * UP
    return ConfinedSensors(bounds, scales, float(risk), noise.lag)
