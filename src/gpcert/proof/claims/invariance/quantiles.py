"""A global set that withstands noise within `needed_radius` has about the risk that was asked."""

import numpy as np

from gpcert.proof.arithmetic.tails import chi_radius, chi_tail_moment
from gpcert.proof.enclosure.global_bounds import GlobalBound

# Aiming this far below the allowed risk allows for other machines' rounding.
RISK_MARGIN = 1 - 1e-6


def needed_radius(bound: GlobalBound, risk: float, horizon: int | None) -> float:
    """The `noise_radius` that keeps a global set's `risk_upper` just below `risk`."""
    if horizon is None:
        return accumulated_radius(len(bound.matrix), risk * RISK_MARGIN)
    return chi_radius(bound.noisy_states, -np.expm1(np.log1p(-risk * RISK_MARGIN) / horizon))


def accumulated_radius(freedom: int, risk: float) -> float:
    """The radius at which `accumulated_risk_upper` is `risk`: the mean of χ beyond its quantile."""
    return chi_tail_moment(freedom, chi_radius(freedom, risk)) / risk
