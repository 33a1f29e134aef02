"""Bounds the risks of a run from each level of a contracting core.

Derivation: docs/proofs/tubes.md. It is the terminal set of loops that are too nonlinear for tubes.
"""

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, frozen, require, set_array
from gpcert.model.questions.reach import ReachQuestion
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import DOWN, UP
from gpcert.proof.claims.contraction import Cells, enclose_cells
from gpcert.proof.claims.core import Core, verify_core
from gpcert.proof.claims.drift import Drift, noise_in_metric
from gpcert.proof.enclosure.step import Step

MAX_LEVELS = 64
_MAX_CELLS = 2**17


@frozen
class TerminalCore:
    """Runs start from the levels `starts`, and count as failed once they pass one of `limits`.

    Both are shares of the core's radius. A smaller limit has less noise, and the best one counts.
    The noise is bounded on a grid with `across` cells along each axis: the GPs' arguments to
    `tolerance`, as in `Enclosure.over`, and σ to `precision`, as in `Uncertainty.std_bounds`.
    """

    saved_as = "core"
    core: Core
    starts: Array
    limits: Array
    across: int
    tolerance: float
    precision: float

    def __post_init__(self) -> None:
        for name in ("starts", "limits"):
            set_array(self, name, (None,))
            shares = getattr(self, name)
            is_valid = len(shares) <= MAX_LEVELS and ((shares > 0) & (shares <= 1)).all()
            require(is_valid, f"{name} must be at most {MAX_LEVELS} shares, above 0 and up to 1")
        is_small = self.across >= 1 and self.across**self.frame.dimension <= _MAX_CELLS
        require(is_small, f"across must give 1 to {_MAX_CELLS} cells")
        is_valid = 0 < self.tolerance <= 1 and 0 < self.precision <= 1
        require(is_valid, "tolerance and precision must be above 0 and up to 1")

    @property
    def frame(self) -> Frame:
        return self.core.frame

    def risks(self, step: Step, question: ReachQuestion, horizon: int) -> tuple[Array, Array]:
        """The levels, and from each the risk at each step if that step were the horizon."""
        if step.has_band:
            raise ProofError("a contracting core says nothing about one fixed plant")
        core, frame = self.core, self.frame
        verify_core(step, core)
        radius = min([core.radius, *map(frame.radius_clear_of, question.avoid)])
        inside = np.inf if question.target is None else frame.radius_within(question.target)
        if not (radius > 0 and inside > 0):
            return np.zeros(0), np.ones((0, horizon + 1))
        levels, curves = radius * self.starts, np.ones((len(self.starts), horizon + 1))
        nearest, stds = self._noise_on_cells(step, radius)
        unconfined = step.sensor_risk * np.arange(horizon + 1)
        for limit in radius * self.limits:
            noise = noise_in_metric(frame.metric, stds[nearest <= limit].max(axis=0))
            drift = Drift(core.rate, core.offset, *noise, frame.dimension).enlarged(limit)
            for number in np.flatnonzero(levels < limit):
                start = levels[number] / limit * UP
                missed = drift.exceedance(start, inside / limit * DOWN, horizon) * (inside < limit)
                missed = np.cumsum(missed) if question.success.fails_outside else missed
                curve = (drift.exit_risk(start, horizon) + missed + unconfined) * UP
                curves[number] = np.minimum(curves[number], curve)
        return levels, curves

    def _noise_on_cells(self, step: Step, radius: float) -> tuple[Array, Array]:
        """For cubes that cover V ≤ radius: the least level of each, and a bound on its noise."""
        size, edges = self.frame.dimension, np.linspace(-radius, radius, self.across + 1)
        corners = np.indices((self.across,) * size).reshape(size, -1).T
        cells = Cells.of_boxes(edges[corners], edges[corners + 1])
        cells = cells.where(cells.meet(0.0, radius))
        found = enclose_cells(step.mean, self.frame, cells, self.tolerance)[2]
        return cells.nearest, step.uncertainty.std_bounds(found.low, found.high, self.precision)[1]
