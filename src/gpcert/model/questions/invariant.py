"""The `[invariant]` question: how tightly does the loop hold its set point?"""

import math
from typing import Literal

from gpcert._base.values import frozen, require, require_choices
from gpcert.model.questions.reach import MAX_HORIZON
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid

Method = Literal["auto", "theorem1", "theorem2", "global", "nested"]


@frozen
class InvariantQuestion:
    """With `horizon`, the claim is about the whole run. With `set`, that ellipsoid is tested."""

    probability: float
    horizon: int | None = None
    method: Method = "auto"
    set: Ellipsoid | None = None

    def __post_init__(self) -> None:
        require_choices(self)
        require(0 < self.probability < 1, "probability must lie strictly between 0 and 1")
        if self.horizon is not None:
            require(1 <= self.horizon <= MAX_HORIZON, f"horizon must be 1 to {MAX_HORIZON} steps")
        require(
            self.horizon is None or not self.is_theorem,
            f"{self.method} is about each single step, so it takes no horizon",
        )
        require(
            self.set is None or self.set.bounded_axes.all(),
            "set must bound every state, the controller's own too",
        )

    @property
    def is_theorem(self) -> bool:
        return self.method in ("theorem1", "theorem2")

    @property
    def risk(self) -> float:
        """1 − probability, rounded down."""
        return math.nextafter(1 - self.probability, 0.0)

    def require_fits(self, domain: Box) -> None:
        require(
            self.set is None or self.set.dimension == domain.dimension, "set must span the states"
        )
