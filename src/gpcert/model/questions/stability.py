"""The `[stability]` question: from which starts do the mean dynamics converge?"""

import numpy as np

from gpcert._base.values import Array, frozen, require, require_shape, set_array
from gpcert.model.questions.reach import MAX_HORIZON
from gpcert.model.sets.box import Box

DEFAULT_TOLERANCE = 0.05  # of the domain's width


def default_tolerance(domain: Box, plant: int) -> Array:
    """Only the plant's states have one: nobody asks where an integrator settles."""
    return np.where(np.arange(domain.dimension) < plant, DEFAULT_TOLERANCE * domain.widths, np.inf)


@frozen
class Settle:
    """Be within `within` of the equilibrium, per state, from step `steps` on."""

    within: Array
    steps: int

    def __post_init__(self) -> None:
        set_array(self, "within", (None,), infinite=True)
        require((self.within > 0).all(), "within must be positive")
        require(0 <= self.steps <= 10**9, "steps must lie between 0 and a billion")


@frozen
class StabilityQuestion:
    """`tolerance` is how far from `target` runs may end.

    Without one, the equilibrium must lie within 5% of the domain's width of the target, and the
    set in which bounded errors leave runs may have any size.

    Row t of `disturbance` bounds what is added to each state at step t. Its last row holds for
    all later steps.
    """

    target: Array
    tolerance: Array | None = None
    settle: Settle | None = None
    disturbance: Array | None = None

    def __post_init__(self) -> None:
        set_array(self, "target", (None,))
        if self.tolerance is not None:
            set_array(self, "tolerance", self.target.shape, infinite=True)
            require((self.tolerance >= 0).all(), "tolerance must not be negative")
        if self.settle is not None:
            require_shape("within", self.settle.within, self.target.shape)
        if self.disturbance is not None:
            set_array(self, "disturbance", (None, len(self.target)))
            require(
                1 <= len(self.disturbance) <= MAX_HORIZON,
                f"disturbance needs 1 to {MAX_HORIZON} rows of bounds",
            )
            require((self.disturbance >= 0).all(), "disturbance bounds must not be negative")

    def require_fits(self, domain: Box) -> None:
        require_shape("target", self.target, (domain.dimension,))
        require(domain.contains(self.target), "target lies outside the domain")
