"""At every state, the GPs' means and random parts lie in stated sets.

Derivation: docs/proofs/invariance.md, under "Bounds on all of ℝⁿ". These are Lemmas 2 to 4 of
Griffioen et al.
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, require
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.rounding import UP, length_upper
from gpcert.proof.arithmetic.tails import chi_radius
from gpcert.proof.enclosure.global_bounds import latent_std_upper, mean_upper


class LevelSets(NamedTuple):
    """Each array has an entry for each of the loop's states.

    The GPs' means lie in the box ±`mean`, and so in the ball of `mean_radius`. With the stated
    probability, the GPs' random parts lie in the ellipsoid with the semi-axes `chi_square`, and so
    in the larger one with the semi-axes `chebyshev`.
    """

    mean: Array
    mean_radius: float
    chi_square: Array
    chebyshev: Array


def level_sets(problem: Problem, probability: float) -> LevelSets:
    """Bound the GPs' means and random parts at every state at once, in the states' units.

    The random parts lie within their bounds with `probability`, which is strictly between 0 and 1.
    Raises ModelError unless the kernels are stationary.

    >>> gpcert.level_sets(problem, 0.95).chi_square
    """
    require(0 < probability < 1, "probability must lie strictly between 0 and 1")
    size, risk = len(problem.states), 1 - probability
    std, mean = latent_std_upper(problem.loop), np.zeros(size)
    for state, posterior in problem.model.learned:
        mean[state] = mean_upper(posterior)
    chi_square, chebyshev = chi_radius(size, risk / UP), np.sqrt(size / risk)
    return LevelSets(mean, float(length_upper(mean)), std * chi_square * UP, std * chebyshev * UP)
