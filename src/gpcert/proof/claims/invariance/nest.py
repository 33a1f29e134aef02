"""From any start in the innermost of some nested ellipsoids, the risk of being outside is bounded.

Derivation: docs/proofs/invariance.md, from "Whole runs" on.
"""

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, frozen, require
from gpcert.model.questions.reach import MAX_HORIZON
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.claims.contraction import Cells, Cover, enclose_cells
from gpcert.proof.claims.drift import MAX_TILT, Drift
from gpcert.proof.claims.invariance.disturbances import Disturbances, SplitStep
from gpcert.proof.claims.invariance.global_proof import GlobalSet
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.enclosure.global_bounds import global_bound

MAX_LEVELS = 40
MAX_VALID_STEPS = 10**9


@frozen
class Level:
    """An ellipsoid, and the cells on which a drift towards it is proved.

    The cells cover a region: the level before, or the ellipsoid itself if nothing comes before.
    `steps` is how long a run is followed after it was anywhere in that region.
    """

    ellipsoid: Ellipsoid
    rate: float
    tilt: float
    steps: int
    mean_cover: Cover
    noise_cover: Cover
    disturbances: Disturbances | None = None

    def __post_init__(self) -> None:
        require(0 <= self.rate <= 1, "a level's rate must lie between 0 and 1")
        require(0 <= self.tilt <= MAX_TILT, f"a level's tilt must lie between 0 and {MAX_TILT}")
        require(1 <= self.steps <= MAX_HORIZON, f"a level takes 1 to {MAX_HORIZON} steps")
        sizes = {self.ellipsoid.dimension, self.mean_cover.dimension, self.noise_cover.dimension}
        require(len(sizes) == 1, "a level's cells must span its states")
        if (parts := self.disturbances) is not None:
            require(len(parts.band) in sizes, "a level's disturbances must span its states")
            require(self.tilt + parts.band_tilt <= MAX_TILT * UP, "a level's tilts are too large")

    def drift(self, local: LocalBounds, region: Frame) -> Drift:
        """What is proved at every state of the region, in the frame inside this ellipsoid."""
        frame, std = Frame.inside(self.ellipsoid), std_upper(local, region, self.noise_cover)
        step = SplitStep(local, self.disturbances or Disturbances.none(frame.dimension))
        return drifts(step, region, self.mean_cover, frame, std, self.tilt, [self.rate])[0]


def cell_stds(local: LocalBounds, region: Frame, cells: Cells) -> Array:
    """For each cell, an upper bound on each next state's standard deviation."""
    return local.step.std_bounds(enclose_cells(local, region, cells)[2])[1]


def std_upper(local: LocalBounds, region: Frame, cover: Cover) -> Array:
    """An upper bound on each next state's standard deviation, all over the region."""
    return np.vstack([cell_stds(local, region, cells) for cells in cover.batches()]).max(axis=0)


def drifts(
    step: SplitStep,
    region: Frame,
    cover: Cover,
    frame: Frame,
    std: Array,
    tilt: float,
    rates: list[float],
) -> list[Drift]:
    """The drift in `frame` at each rate, on a region where the noise is at most `std`."""
    stretch, offsets = step.stretch(frame, std, tilt), np.zeros(len(rates))
    for cells in cover.batches():
        needed = step.offsets(region, cells, frame, stretch, rates, cover.tolerance)
        offsets = np.maximum(offsets, needed.max(axis=1))
    pairs = zip(rates, offsets.tolist(), strict=True)
    return [step.drift(frame, std, tilt, rate, offset) for rate, offset in pairs]


@frozen
class Nest:
    """A global set, then levels that each rest on bounds over the one before. The last is claimed.

    A claim about whole runs has the global set alone, or one level alone. Nothing is known of a rig
    on all of ℝⁿ, so its claim about each step begins with a level that runs are unlikely to leave
    within `valid_steps`, and holds for only so many.
    """

    outer: GlobalSet | None
    levels: tuple[Level, ...]
    valid_steps: int | None = None

    def __post_init__(self) -> None:
        require(self.parts, "the evidence is empty")
        require(len(self.levels) <= MAX_LEVELS, f"there are more than {MAX_LEVELS} levels")
        sizes = {part.ellipsoid.dimension for part in self.parts}
        require(len(sizes) == 1, "the ellipsoids differ in dimension")
        if self.valid_steps is not None:
            require(self.outer is None, "a global set holds for all time")
            require(1 <= self.valid_steps <= MAX_VALID_STEPS, "valid_steps is out of range")

    @property
    def parts(self) -> list[GlobalSet | Level]:
        return [part for part in (self.outer, *self.levels) if part is not None]

    @property
    def ellipsoid(self) -> Ellipsoid:
        return self.parts[-1].ellipsoid

    def with_level(self, level: Level) -> "Nest":
        return Nest(self.outer, (*self.levels, level), self.valid_steps)

    def risk_upper(self, local: LocalBounds, horizon: int | None) -> float:
        """From any start in the ellipsoid: of being outside at one step, or within the horizon."""
        claimed = Frame.around(self.ellipsoid)
        if local.problem.model.saturation is not None and self.outer is not None:
            raise ProofError("global bounds say nothing about a plant that saturates")
        if not local.is_unsaturated(self.parts[0].ellipsoid):
            return 1.0
        if self.valid_steps is not None:
            if horizon is not None:
                raise ProofError("the evidence is for another kind of claim")
            leaving = self._leaving_risk(local, self.valid_steps)
            return (leaving + self._inner_risk(local, 0.0)) * UP if leaving < 1 else 1.0
        if self.outer is None and horizon is not None and len(self.levels) == 1:
            reach = Frame.inside(self.ellipsoid).reach_upper(claimed)
            risk = self.levels[0].drift(local, claimed).run_risk(reach, horizon)
            return risk + horizon * local.step.sensor_risk * UP
        if self.outer is None or (self.levels and horizon is not None):
            raise ProofError("the evidence is for another kind of claim")
        if local.problem.is_about_rig:
            raise ProofError("global bounds say nothing about one fixed plant")
        return self._inner_risk(local, self.outer.risk_upper(global_bound(local.loop), horizon))

    def _leaving_risk(self, local: LocalBounds, steps: int) -> float:
        """That within so many steps a run leaves the first level, or its sensors' bounds."""
        first = self.levels[0]
        region, frame = Frame.around(first.ellipsoid), Frame.inside(first.ellipsoid)
        claimed = Frame.around(self.ellipsoid)
        if len(self.levels) > 1 and not frame.reach_upper(claimed) <= 1:
            return 1.0
        start, reach = frame.reach_upper(claimed), frame.reach_upper(region)
        risk = first.drift(local, region).long_run_risk(start, reach, first.steps, steps)
        return risk + steps * local.step.sensor_risk

    def _inner_risk(self, local: LocalBounds, risk: float) -> float:
        """Of being outside the last part at a step, given that of being outside the first."""
        claimed = Frame.around(self.ellipsoid)
        for before, level in zip(self.parts, self.parts[1:], strict=False):
            assert isinstance(level, Level)
            if not (risk < 1 and Frame.inside(before.ellipsoid).reach_upper(claimed) <= 1):
                return 1.0
            region, frame = Frame.around(before.ellipsoid), Frame.inside(level.ellipsoid)
            start, reach = frame.reach_upper(claimed), frame.reach_upper(region)
            # The drift may also fail at a step because the sensors' noise is not confined.
            risk += local.step.sensor_risk
            risk = level.drift(local, region).nested_risks(start, reach, risk, level.steps)[-1]
        return float(risk)
