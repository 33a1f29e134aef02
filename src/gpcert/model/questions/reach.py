"""The `[reach]` question: with what probability does the loop reach, or stay in, a set?"""

import math
from typing import Literal, NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen, require, require_choices
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid

RuleKind = Literal["gauss", "stroud"]  # of quadrature

MAX_HORIZON = 100_000
MAX_SETS = 200

When = Literal["end", "within", "always", "each"]
Region = Box | Ellipsoid


class Success(NamedTuple):
    """The definition of success that every proof, estimate and validation uses.

    A run fails at the first step at which it is outside the domain or in a set to avoid. If it has
    not ended before the horizon, it succeeds there by being in the target. These flags say what the
    target does at the earlier steps, step 0 included.
    """

    wins_on_arrival: bool = False  # A run that is in the target has succeeded, and ends.
    fails_outside: bool = False  # A run that is outside the target has failed.
    per_step: bool = False  # Every step is a horizon of its own, and the least probability counts.

    @property
    def needs_start_in_target(self) -> bool:
        return self.fails_outside or self.per_step


SUCCESS = {
    "end": Success(),
    "within": Success(wins_on_arrival=True),
    "always": Success(fails_outside=True),
    "each": Success(per_step=True),
}


@frozen
class ReachQuestion:
    """`horizon` is a whole number of steps, or infinite. No `target` means the domain."""

    horizon: float
    probability: float
    when: When = "end"
    target: Region | None = None
    avoid: tuple[Region, ...] = ()
    start: tuple[Region, ...] = ()
    method: Literal["auto", "grid", "tubes", "quadrature"] = "auto"
    rule: RuleKind | None = None

    def __post_init__(self) -> None:
        require_choices(self)
        for name in ("avoid", "start"):
            require(len(getattr(self, name)) <= MAX_SETS, f"{name} has at most {MAX_SETS} sets")
        require(0 < self.probability <= 1, "probability must be above 0 and at most 1")
        if self.horizon == math.inf:
            require(self.when == "within", 'horizon may be inf only with when = "within"')
        else:
            whole = 0 <= self.horizon <= MAX_HORIZON and self.horizon == int(self.horizon)
            require(whole, f"horizon must be a whole number of steps, from 0 to {MAX_HORIZON}")
        require(self.target is not None or self.when != "within", 'when = "within" needs a target')

    @property
    def success(self) -> Success:
        return SUCCESS[self.when]

    def standing(self, domain: Box, points: Array) -> tuple[BoolArray, BoolArray]:
        """At which points a run has not failed, and which of those lie in the target."""
        alive, in_target = domain.contains(points), (self.target or domain).contains(points)
        for region in self.avoid:
            alive &= ~region.contains(points)
        return alive & (in_target | (not self.success.fails_outside)), alive & in_target

    def aim(self, domain: Box) -> Array:
        """The middle of the target, as far as the domain bounds it."""
        target = self.target
        if isinstance(target, Box):
            return np.clip([target.low, target.high], domain.low, domain.high).mean(axis=0)
        if isinstance(target, Ellipsoid):
            return np.where(target.bounded_axes, target.center, domain.center)
        return domain.center

    def require_fits(self, domain: Box) -> None:
        targets = () if self.target is None else (self.target,)
        for name, sets in (("target", targets), ("avoid", self.avoid), ("start", self.start)):
            for region in sets:
                require(region.dimension == domain.dimension, f"{name} must span the states")
