"""Runs that enter a core stay in it and approach its centre (Vinogradska et al., Algorithm 1).

Derivation: docs/proofs/stability.md.
"""

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, BoolArray, frozen, require
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import DOWN, UP, gamma, length_upper, norm_upper
from gpcert.proof.claims.contraction import Cover, cell_images, padded_sides
from gpcert.proof.enclosure.jacobian import jacobian_bounds
from gpcert.proof.enclosure.step import Step


@frozen
class Core:
    """On V ≤ radius, which lies in the domain, V(f(x)) ≤ rate·V(x) + offset.

    So runs stay in the core and approach the level `floor`. If `inner` is positive, f is also
    `rate`-Lipschitz on V ≤ inner, and every run converges to one fixed point within `floor`.
    Beyond `inner`, the inequality is proved on the cells of `cover`.
    """

    frame: Frame
    radius: float
    rate: float
    offset: float
    inner: float
    cover: Cover | None = None

    def __post_init__(self) -> None:
        require(0 < self.radius <= 1, "a core's radius must be above 0 and at most 1")
        require(0 < self.rate < 1, "a core's rate must lie between 0 and 1")
        require(0 <= self.offset < np.inf, "a core's offset must be finite and not negative")
        require(0 <= self.inner <= 1, "a core's inner radius must lie between 0 and 1")
        spans = self.cover is None or self.cover.dimension == self.frame.dimension
        require(spans, "a core's cells must span its states")

    @property
    def floor(self) -> float:
        return self.offset / (1 - self.rate) * UP

    @property
    def cells_start(self) -> float:
        """The radius, in the coordinates of cells, of a ball that lies in V ≤ inner."""
        return self.inner / self.frame.own_reach * DOWN

    @property
    def volume_lower(self) -> float:
        return self.frame.volume_lower(self.radius)

    def contains(self, points: Array) -> BoolArray:
        return self.frame.level_upper(points) <= self.radius


def verify_in_domain(step: Step, frame: Frame, radius: float) -> None:
    """Prove that V ≤ radius is a set of the loop's states in its domain, or raise ProofError."""
    if frame.dimension != step.loop.dimension:
        raise ProofError("the core does not span the loop's states")
    if not radius <= frame.radius_within(step.domain):
        raise ProofError("the core leaves the domain")


def verify_core(step: Step, core: Core) -> None:
    """Prove all that `Core` says, or raise ProofError."""
    frame = core.frame
    verify_in_domain(step, frame, core.radius)
    if not core.floor < min(core.radius, core.inner or 1.0):
        raise ProofError("the core does not hold the set in which its runs end")
    if core.inner and not offset_upper(step, frame) <= core.offset:
        raise ProofError("the core's centre moves further than stated")
    if core.inner and not is_lipschitz(step, frame, core.inner, core.rate):
        raise ProofError("the loop does not contract at the stated rate near the equilibrium")
    if core.radius <= core.inner:
        return
    if core.cover is None:
        raise ProofError("the core has no cells")
    for cells in core.cover.batches(core.cells_start, core.radius):
        images = cell_images(step, frame, cells, frame, tolerance=core.cover.tolerance)
        if not (images.excess_upper(core.rate, core.offset) <= core.offset).all():
            raise ProofError("the loop does not contract at the stated rate throughout the core")


def offset_upper(step: Step, frame: Frame) -> float:
    """An upper bound on the level of the centre's successor."""
    found = step.at(frame.center[None])
    columns = found.spread[0].T
    rounding = gamma(frame.dimension) * np.abs(columns).sum(axis=0)
    with np.errstate(invalid="ignore"):
        level = frame.level_upper(found.value[0]) + length_upper(columns @ frame.metric.T).sum()
        level += frame.box_level_upper(found.error[0])
        level += length_upper(np.abs(frame.metric) @ rounding)
    return float(level * UP) if level < np.inf else np.inf


def is_lipschitz(step: Step, frame: Frame, radius: float, rate: float) -> bool:
    """Whether ‖metric·(f(x) − f(x′))‖ ≤ rate·‖metric·(x − x′)‖ is proved on V ≤ radius."""
    size, metric = frame.dimension, frame.metric
    ball = padded_sides(frame, np.full((1, size), radius))[0].T
    middle, error = jacobian_bounds(step.mean, frame.center, ball, 0, frame.hull)
    with np.errstate(invalid="ignore"):
        error = np.abs(metric) @ (error + gamma(size + 1) * np.abs(middle))
    # The bounds are for J·hull, and x − x′ = hull·z for some z no longer than metric·(x − x′).
    return bool(((norm_upper(metric @ middle) + norm_upper(error) * UP) * UP <= rate).all())
