"""The `[propagate]` and `[stationary]` questions: where does a distribution of states go?"""

from typing import Literal

from gpcert.problem.reach import MAX_HORIZON
from gpcert.sets.box import Box
from gpcert.values import Array, frozen, require, require_shape, set_array

Method = Literal["auto", "quadrature", "moment_matching", "linearisation", "monte_carlo"]


@frozen
class PropagateQuestion:
    mean: Array
    std: Array
    horizon: int
    method: Method = "auto"

    def __post_init__(self) -> None:
        set_array(self, "mean", (None,))
        set_array(self, "std", self.mean.shape)
        require((self.std >= 0).all(), "std must not be negative")
        require(0 <= self.horizon <= MAX_HORIZON, f"horizon must be 0 to {MAX_HORIZON} steps")

    def require_fits(self, domain: Box) -> None:
        require_shape("mean", self.mean, (domain.dimension,))


@frozen
class StationaryQuestion:
    def require_fits(self, domain: Box) -> None:
        """Any domain will do."""
