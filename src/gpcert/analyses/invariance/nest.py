"""The evidence for an invariant ellipsoid, and the risk that it proves."""

import itertools

from gpcert.analyses.invariance.gauge import Gauge
from gpcert.analyses.invariance.global_proof import GlobalSet
from gpcert.analyses.invariance.levels import Level, nested_risks, run_risk
from gpcert.analyses.invariance.local_bounds import LocalBounds
from gpcert.errors import ProofError
from gpcert.sets.ellipsoid import Ellipsoid
from gpcert.system.global_bounds import global_bound
from gpcert.values import frozen, require

MAX_LEVELS = 40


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
            drift = self.levels[0].drift(local, gauge)
            return run_risk(drift, local.noisy_states, gauge.own_reach, horizon)
        if self.outer is None or (self.levels and horizon is not None):
            raise ProofError("the evidence is for another kind of claim")
        if local.is_fixed:
            raise ProofError("global bounds say nothing about one fixed plant")
        risk = self.outer.risk_upper(global_bound(local.loop), horizon)
        gauges = [Gauge(part.ellipsoid) for part in self.parts]
        for level, (region, gauge) in zip(self.levels, itertools.pairwise(gauges), strict=True):
            if not (risk < 1 and region.reach_upper(gauges[-1]) <= 1):
                return 1.0
            start, reach = gauge.reach_upper(gauges[-1]), gauge.reach_upper(region)
            drift = level.drift(local, region)
            risk = nested_risks(drift, local.noisy_states, start, reach, risk, level.steps)[-1]
        return float(risk)
