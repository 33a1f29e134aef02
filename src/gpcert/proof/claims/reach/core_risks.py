"""Bounds the risks of a run from each level of a contracting core.

Derivation: docs/proofs/tubes.md. It is the terminal set of loops that bend too much for tubes.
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
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.step import Step

MAX_LEVELS = 64
_PIECES = 20_000


@frozen
class TerminalCore:
    """Runs start from the levels `starts`, and count as failed once they pass one of `limits`.

    Both are shares of the core's radius. A smaller limit has less noise, and the best one counts.
    """

    saved_as = "core"
    core: Core
    starts: Array
    limits: Array

    def __post_init__(self) -> None:
        for name in ("starts", "limits"):
            set_array(self, name, (None,))
            shares = getattr(self, name)
            is_valid = len(shares) <= MAX_LEVELS and ((shares > 0) & (shares <= 1)).all()
            require(is_valid, f"{name} must be at most {MAX_LEVELS} shares, above 0 and up to 1")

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
        nearest, stds = _noise_on_pieces(step.mean, frame, radius)
        for limit in radius * self.limits:
            noise = noise_in_metric(frame.metric, stds[nearest <= limit].max(axis=0))
            drift = Drift(core.rate, core.offset, *noise, frame.dimension).enlarged(limit)
            for number in np.flatnonzero(levels < limit):
                start = levels[number] / limit * UP
                missed = drift.exceedance(start, inside / limit * DOWN, horizon) * (inside < limit)
                missed = np.cumsum(missed) if question.success.fails_outside else missed
                curve = (drift.exit_risk(start, horizon) + missed) * UP
                curves[number] = np.minimum(curves[number], curve)
        return levels, curves


def _noise_on_pieces(enclosure: Enclosure, frame: Frame, radius: float) -> tuple[Array, Array]:
    """For cubes that cover V ≤ radius: the least level of each, and a bound on its noise."""
    size, loop = frame.dimension, enclosure.loop
    count = min(int(_PIECES ** (1 / size)), 64)
    edges, places = np.linspace(-radius, radius, count + 1), np.indices((count,) * size)
    corners = places.reshape(size, -1).T
    cells = Cells.of_boxes(edges[corners], edges[corners + 1])
    cells = cells.where(cells.meet(0.0, radius))
    pieces = enclose_cells(enclosure, frame, cells, 1e-3)[2]
    variances = np.tile(loop.noise_std**2, (len(cells.centers), 1))
    for state, posterior in loop.model.learned:
        deviation, tolerance = Deviation(posterior), 0.05 * loop.noise_std[state]
        lattice = deviation.lattice(tolerance) if tolerance else None
        _, latent = deviation.bounds(pieces.low, pieces.high, lattice)
        variances[:, state] += latent**2
    return cells.nearest, np.sqrt(variances) * UP
