"""A core's rate bounds how soon runs settle, and which disturbances they withstand.

Derivation: docs/proofs/stability.md, under "Settling and disturbances".

These are Lemmas 6 and 8 and Theorem 7 of Vinogradska et al., kept within the core. With γ the rate
and e the offset, a disturbance of level R_t gives V_{t+1} ≤ γ·V_t + e + R_t.
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.questions.stability import Settle, StabilityQuestion
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import DOWN, UP
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.trap import Trap

# Sets are moved by this much to the safe side: runs only approach the level at which they end.
INWARD, OUTWARD = 1 - 1e-6, 1 + 1e-6


class Ending(NamedTuple):
    """Runs approach the set V ≤ floor, as they do a core's. `inner` is as for a core."""

    frame: Frame
    floor: float
    inner: float = 0.0


def end_half_widths(core: Core | Trap | Ending) -> Array:
    """For each state, how far from the core's centre the set in which runs end reaches."""
    return core.floor * core.frame.ellipsoid_slack * OUTWARD * core.frame.half_widths_upper


def end_distance_upper(core: Core | Trap | Ending, target: Array) -> Array:
    """The same, from the target."""
    return (np.abs(core.frame.center - target) + end_half_widths(core)) * UP


def ends_within_tolerance(core: Core | Trap | Ending, question: StabilityQuestion) -> bool:
    """Whether a stated tolerance holds the set in which runs end, if they do not converge."""
    if core.inner or question.tolerance is None:
        return True
    return bool((end_distance_upper(core, question.target) <= question.tolerance).all())


def settling_radius(core: Core, settle: Settle) -> float:
    """From V ≤ this, runs are within `settle.within` of the equilibrium from `settle.steps` on.

    V_t ≤ γᵗ·V₀ + floor, and the equilibrium itself is within the floor. Not positive if none is.
    """
    level = (settle.within / core.frame.half_widths_upper).min() * DOWN - 2 * core.floor
    with np.errstate(over="ignore", under="ignore"):
        shrinkage = max(np.float64(core.rate) ** settle.steps * UP, 1e-300)
        return float(min(core.radius, level / shrinkage * DOWN))


def disturbed_radii(core: Core, bounds: Array) -> tuple[float, float] | None:
    """The level from which disturbed runs stay in the core, and the level that they approach.

    Row t of `bounds` is for step t, and its last row for all later steps. None if no start does.
    """
    increments = (core.frame.box_level_upper(bounds) + core.offset) * UP
    end, start = float(increments[-1] / (1 - core.rate) * UP), core.radius
    for increment in increments[-2::-1]:
        start = min(core.radius, float((start - increment) / core.rate * DOWN))
    return (start, end) if start > 0 and end <= core.radius else None


def largest_multiple(core: Core, bound: Array) -> float:
    """How many times `bound`, at every step, still keeps each run from the core within it."""
    margin = (1 - core.rate) * core.radius * DOWN - core.offset
    return float(max(margin, 0.0) / core.frame.box_level_upper(bound) * DOWN)


def largest_disturbance(core: Core) -> Array:
    """A constant bound on all states at once that the core withstands, shared equally."""
    shape = 1 / np.linalg.norm(core.frame.metric, axis=0)
    return largest_multiple(core, shape) * shape * DOWN
