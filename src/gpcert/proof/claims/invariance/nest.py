"""From any start in the innermost of some nested ellipsoids, the risk of being outside is bounded.

Derivation: docs/proofs/invariance.md, under "Whole runs" and "Nesting".
"""

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, frozen, require
from gpcert.model.questions.reach import MAX_HORIZON
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.claims.contraction import Cells, Cover, cell_images, enclose_cells
from gpcert.proof.claims.drift import MAX_TILT, Drift, noise_in_metric, stretch_for
from gpcert.proof.claims.invariance.global_proof import GlobalSet
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.enclosure.global_bounds import global_bound

MAX_LEVELS = 40


@frozen
class Level:
    """An ellipsoid, and the cells on which a drift towards it is proved.

    The cells cover a region: the level before, or for a claim about whole runs the ellipsoid
    itself. `steps` is how long a run is followed after it was anywhere in the level before.
    """

    ellipsoid: Ellipsoid
    rate: float
    tilt: float
    steps: int
    mean_cover: Cover
    noise_cover: Cover

    def __post_init__(self) -> None:
        require(0 <= self.rate <= 1, "a level's rate must lie between 0 and 1")
        require(0 <= self.tilt <= MAX_TILT, f"a level's tilt must lie between 0 and {MAX_TILT}")
        require(1 <= self.steps <= MAX_HORIZON, f"a level takes 1 to {MAX_HORIZON} steps")
        sizes = {self.ellipsoid.dimension, self.mean_cover.dimension, self.noise_cover.dimension}
        require(len(sizes) == 1, "a level's cells must span its states")

    def drift(self, local: LocalBounds, region: Frame) -> Drift:
        """What is proved at every state of the region, in the frame inside this ellipsoid."""
        frame, std = Frame.inside(self.ellipsoid), std_upper(local, region, self.noise_cover)
        return drifts(local, region, self.mean_cover, frame, std, self.tilt, [self.rate])[0]


def cell_stds(local: LocalBounds, region: Frame, cells: Cells) -> Array:
    """For each cell, an upper bound on each next state's standard deviation."""
    return local.step.std_bounds(enclose_cells(local, region, cells)[2])[1]


def std_upper(local: LocalBounds, region: Frame, cover: Cover) -> Array:
    """An upper bound on each next state's standard deviation, all over the region."""
    return np.vstack([cell_stds(local, region, cells) for cells in cover.batches()]).max(axis=0)


def drifts(
    local: LocalBounds,
    region: Frame,
    cover: Cover,
    frame: Frame,
    std: Array,
    tilt: float,
    rates: list[float],
) -> list[Drift]:
    """The drift in `frame` at each rate, on a region where the noise is at most `std`."""
    stretch, offsets = stretch_for(frame.metric, std, tilt), np.zeros(len(rates))
    for cells in cover.batches():
        images = cell_images(
            local, region, cells, frame, stretch=stretch, tolerance=cover.tolerance
        )
        offsets = np.maximum(offsets, [images.excess_upper(rate).max() for rate in rates])
    noise = (*noise_in_metric(frame.metric, std), local.noisy_states, tilt)
    return [Drift(rate, float(offset), *noise) for rate, offset in zip(rates, offsets, strict=True)]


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
        claimed = Frame.around(self.ellipsoid)
        if self.outer is None and horizon is not None and len(self.levels) == 1:
            reach = Frame.inside(self.ellipsoid).reach_upper(claimed)
            risk = self.levels[0].drift(local, claimed).run_risk(reach, horizon)
            return risk + horizon * local.step.sensor_risk * UP
        if self.outer is None or (self.levels and horizon is not None):
            raise ProofError("the evidence is for another kind of claim")
        if local.problem.is_about_rig:
            raise ProofError("global bounds say nothing about one fixed plant")
        risk = self.outer.risk_upper(global_bound(local.loop), horizon)
        for before, level in zip(self.parts, self.levels, strict=False):
            if not (risk < 1 and Frame.inside(before.ellipsoid).reach_upper(claimed) <= 1):
                return 1.0
            region, frame = Frame.around(before.ellipsoid), Frame.inside(level.ellipsoid)
            start, reach = frame.reach_upper(claimed), frame.reach_upper(region)
            # The drift may also fail at a step because the sensors' noise is not confined.
            risk += local.step.sensor_risk
            risk = level.drift(local, region).nested_risks(start, reach, risk, level.steps)[-1]
        return float(risk)
