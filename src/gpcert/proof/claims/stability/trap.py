"""Runs from a trap stay in the domain, come back to it for ever, and end in a smaller set.

Derivation: docs/proofs/stability.md, under "The trap".

One step need not shrink any ellipsoid by as much as the errors add to it. Over many steps the loop
turns each error into directions in which it dies away, and a tube sees that.
"""

import math

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, BoolArray, frozen, require, set_array
from gpcert._jit.compiled import entry_point
from gpcert._jit.threads import own_thread
from gpcert.proof.arithmetic.cross_section import CrossSection, level_upper, new_cross_section
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.contraction import padded_sides
from gpcert.proof.claims.tube import MAX_MEMORY, advance, disturb, start_in_ellipsoid, wall_margin
from gpcert.proof.enclosure.band.tight_step import StepWorkspace
from gpcert.proof.enclosure.step import PackedStep, Step

MAX_PERIOD = 2**14


@frozen
class Trap:
    """The set V ≤ 1 of `frame`, which lies in the domain. Every step may add up to `disturbance`.

    A run from it stays in the domain, and is in it again after `period` steps. From then on the run
    stays in V ≤ floor. With a disturbance of up to `withstood`, it still stays in the domain and
    comes back. The tubes that prove this keep the errors of `memory` steps apart.
    """

    saved_as = "trap"
    frame: Frame
    period: int
    floor: float
    disturbance: Array
    withstood: Array
    memory: int

    def __post_init__(self) -> None:
        require(1 <= self.period <= MAX_PERIOD, f"a trap's period must be 1 to {MAX_PERIOD} steps")
        require(0 < self.floor < 1, "a trap's floor must lie between 0 and 1")
        require(1 <= self.memory <= MAX_MEMORY, f"memory must be 1 to {MAX_MEMORY} steps")
        for name in ("disturbance", "withstood"):
            set_array(self, name, (self.frame.dimension,))
            require((getattr(self, name) >= 0).all(), f"{name} must not be negative")

    @property
    def radius(self) -> float:
        return 1.0

    @property
    def inner(self) -> float:
        """As for a `Core` with bounded errors, there is no ball in which runs converge."""
        return 0.0

    @property
    def volume_lower(self) -> float:
        return self.frame.volume_lower(1.0)

    def contains(self, points: Array) -> BoolArray:
        return self.frame.level_upper(points) <= 1


def verify_trap(step: Step, trap: Trap) -> None:
    """Prove all that `Trap` says, or raise ProofError."""
    frame, period = trap.frame, trap.period
    if frame.dimension != step.loop.dimension:
        raise ProofError("the core does not span the loop's states")
    if not frame.radius_within(step.domain) >= 1:
        raise ProofError("the core leaves the domain")
    levels, _ = tube_levels(step, frame, 2 * period, trap.disturbance, trap.memory)
    if not (levels[period:] <= trap.floor).all():
        raise ProofError("runs from the core are not proved to end in the stated set")
    if not tube_levels(step, frame, period + 1, trap.withstood, trap.memory)[0][-1] <= 1:
        raise ProofError("the core does not withstand the stated disturbance")


def tube_levels(
    step: Step, frame: Frame, count: int, disturbance: Array, memory: int
) -> tuple[Array, CrossSection]:
    """Bounds on V at so many steps from 0 on, for runs from V ≤ 1; and the last cross-section.

    A bound is infinite once the runs may have left the domain.
    """
    start = padded_sides(frame, np.ones((1, frame.dimension)))[0].T.copy()
    tube = new_cross_section(step.columns, frame.metric, memory, has_bands=step.has_band)
    given = step.noise_free, step.workspace(own_thread()), tube, frame.center, start
    while True:
        levels = np.full(count, np.inf)
        _follow(*given, np.array(disturbance), levels)
        if not step.fill():
            return levels, tube


@entry_point
def _follow(
    step: PackedStep,
    work: StepWorkspace,
    tube: CrossSection,
    center: Array,
    start: Array,
    disturbance: Array,
    levels: Array,
) -> None:
    start_in_ellipsoid(tube, center, start)
    levels[0] = 1.0
    for time in range(1, len(levels)):
        if not (advance(step, None, work, tube, 0.0) and disturb(tube, disturbance)):
            return
        for face in range(2 * len(tube.axes)):
            if not wall_margin(tube, step.loop.walls, face) >= 0:
                return
        levels[time] = level_upper(tube, center, tube.metric, math.inf)
