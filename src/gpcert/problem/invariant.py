"""The `[invariant]` question: how tightly does the loop hold its set point?"""

from typing import Literal

from gpcert.problem.reach import MAX_HORIZON
from gpcert.sets.box import Box
from gpcert.sets.ellipsoid import Ellipsoid
from gpcert.values import frozen, require


@frozen
class InvariantQuestion:
    """With `horizon`, the claim is about the whole run. With `set`, that ellipsoid is tested."""

    probability: float
    horizon: int | None = None
    method: Literal["auto", "theorem1", "theorem2", "global", "nested"] = "auto"
    set: Ellipsoid | None = None

    def __post_init__(self) -> None:
        require(0 < self.probability < 1, "probability must lie strictly between 0 and 1")
        if self.horizon is not None:
            require(1 <= self.horizon <= MAX_HORIZON, f"horizon must be 1 to {MAX_HORIZON} steps")

    def require_fits(self, domain: Box) -> None:
        require(
            self.set is None or self.set.dimension == domain.dimension, "set must span the states"
        )
