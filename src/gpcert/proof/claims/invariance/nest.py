"""The evidence for an invariant ellipsoid, and the risk that it proves."""

import itertools

from gpcert._base.errors import ProofError
from gpcert._base.values import IntArray, frozen, require
from gpcert.model.questions.reach import MAX_HORIZON
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.gauge import Gauge
from gpcert.proof.claims.invariance.cells import leaves, require_splits
from gpcert.proof.claims.invariance.drift import MAX_TILT, TiltedDrift, noise_bounds, stretch_for
from gpcert.proof.claims.invariance.global_proof import GlobalSet
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.enclosure.global_bounds import global_bound

MAX_LEVELS = 40


@frozen
class Level:
    """An ellipsoid, and the cells on which a drift in its gauge is proved.

    The cells cover a region: the level before, or for a claim about whole runs the ellipsoid
    itself. `steps` is how long a run is followed after it was anywhere in the level before.
    """

    ellipsoid: Ellipsoid
    rate: float
    tilt: float
    steps: int
    mean_splits: IntArray
    noise_splits: IntArray

    def __post_init__(self) -> None:
        require(0 <= self.rate <= 1, "a level's rate must lie between 0 and 1")
        require(0 <= self.tilt <= MAX_TILT, f"a level's tilt must lie between 0 and {MAX_TILT}")
        require(1 <= self.steps <= MAX_HORIZON, f"a level takes 1 to {MAX_HORIZON} steps")
        require_splits("mean_splits", self.mean_splits)
        require_splits("noise_splits", self.noise_splits)

    def drift(self, local: LocalBounds, region: Gauge) -> TiltedDrift:
        """What is proved at every state of the region, in this level's gauge."""
        gauge, size = Gauge(self.ellipsoid), self.ellipsoid.dimension
        std = local.std_upper(region, leaves(self.noise_splits, size)).max(axis=0)
        stretch = stretch_for(gauge, std, self.tilt)
        images = local.images(region, leaves(self.mean_splits, size), gauge, stretch)
        offset, noise = images.offset_upper(self.rate), noise_bounds(gauge, std)
        return TiltedDrift(self.rate, offset, *noise, self.tilt, local.noisy_states)


@frozen
class Nest:
    """A global set, then levels that each rest on bounds over the one before. The last is claimed.

    A claim about whole runs has the global set alone, or one level alone.
    """

    outer: GlobalSet | None
    levels: tuple[Level, ...]

    def __post_init__(self) -> None:
        require(self.parts, "the evidence is empty")
        require(len(self.levels) <= MAX_LEVELS, f"there are more than {MAX_LEVELS} levels")
        sizes = {part.ellipsoid.dimension for part in self.parts}
        require(len(sizes) == 1, "the ellipsoids differ in dimension")

    @property
    def parts(self) -> list[GlobalSet | Level]:
        return [part for part in (self.outer, *self.levels) if part is not None]

    @property
    def ellipsoid(self) -> Ellipsoid:
        return self.parts[-1].ellipsoid

    def with_level(self, level: Level) -> "Nest":
        return Nest(self.outer, (*self.levels, level))

    def risk_upper(self, local: LocalBounds, horizon: int | None) -> float:
        """From any start in the ellipsoid: of being outside at one step, or within the horizon."""
        if self.outer is None and horizon is not None and len(self.levels) == 1:
            gauge = Gauge(self.ellipsoid)
            return self.levels[0].drift(local, gauge).run_risk(gauge.own_reach, horizon)
        if self.outer is None or (self.levels and horizon is not None):
            raise ProofError("the evidence is for another kind of claim")
        if local.problem.is_about_fixed_plant:
            raise ProofError("global bounds say nothing about one fixed plant")
        risk = self.outer.risk_upper(global_bound(local.loop), horizon)
        gauges = [Gauge(part.ellipsoid) for part in self.parts]
        for level, (region, gauge) in zip(self.levels, itertools.pairwise(gauges), strict=True):
            if not (risk < 1 and region.reach_upper(gauges[-1]) <= 1):
                return 1.0
            start, reach = gauge.reach_upper(gauges[-1]), gauge.reach_upper(region)
            risk = level.drift(local, region).nested_risks(start, reach, risk, level.steps)[-1]
        return float(risk)
