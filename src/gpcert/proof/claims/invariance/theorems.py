"""A set is credited to Theorem 1 or 2 of Griffioen et al. only if it solves that inequality.

Derivation: docs/proofs/invariance.md, under "Theorems 1 and 2".
"""

import numpy as np

from gpcert._base.errors import ModelError
from gpcert._base.values import Array
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import length_upper, norm_upper
from gpcert.proof.arithmetic.tails import accumulated_risk_upper, chi_radius
from gpcert.proof.claims.invariance.global_proof import GlobalSet, generators
from gpcert.proof.enclosure.global_bounds import GlobalBound


def disturbance(method: str, bound: GlobalBound, center: Array, risk: float) -> Array:
    """The diagonal D in the theorem's S ⪰ A·S·Aᵀ/(1 − α) + D/α, for its set at this risk.

    Raises ModelError where Theorem 1 is not proved.
    """
    size, ball = len(center), ball_parts(bound, center).sum()
    if method == "theorem2":
        return 3 * (ball**2 + size * bound.std**2) / risk
    quantile = chi_radius(size, risk) ** 2
    if not accumulated_risk_upper(size, np.sqrt(2 * quantile)) <= risk:
        raise ModelError(
            f"Theorem 1 is not proved for so low a probability with {size} "
            f"state{'s' * (size > 1)}; it is from 0.77 up, and the other methods always are"
        )
    return 3 * (ball**2 + quantile * bound.latent_std**2 + size / risk * bound.noise_std**2)


def ball_parts(bound: GlobalBound, center: Array) -> Array:
    """Each generator's part of the radius of a ball that holds the mean's bounded terms."""
    lengths, size = length_upper(generators(bound, center).T), len(center)
    return np.append(lengths[:-size], lengths[-size:] ** 2 / np.linalg.norm(lengths[-size:]))


def solves(method: str, bound: GlobalBound, found: GlobalSet, risk: float) -> bool:
    """As computed. The set's probability does not rest on this, only its name."""
    frame, kept = Frame.around(found.ellipsoid), found.multipliers[0]
    disturbances = np.diag(np.sqrt(disturbance(method, bound, frame.center, risk)))
    if not kept < 1:
        return False
    columns = np.hstack(
        [bound.matrix @ frame.hull / np.sqrt(kept), disturbances / np.sqrt(1 - kept)]
    )
    return bool(norm_upper(frame.metric @ columns) <= 1)
