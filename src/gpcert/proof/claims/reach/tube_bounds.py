"""Every risk that `TubeBounds` returns is proved, whichever plan and settings it was given.

Derivation: docs/proofs/tubes.md.
"""

import math
from functools import cached_property

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, frozen, require, set_array
from gpcert._jit.ranges import PerThread, for_ranges
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import MAX_HORIZON
from gpcert.proof.arithmetic.cross_section import new_cross_section
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import DOWN, UP, product_bounds
from gpcert.proof.claims.reach.core_risks import MAX_LEVELS, TerminalCore
from gpcert.proof.claims.reach.events import question_of
from gpcert.proof.claims.reach.following import (
    PackedQuestion,
    Starts,
    StoppingRule,
    TerminalRisks,
    TubeOutcomes,
    box_starts,
    follow_tubes,
)
from gpcert.proof.claims.reach.risks import pack_sets
from gpcert.proof.claims.tube import MAX_MEMORY
from gpcert.proof.enclosure.pieces import MAX_PIECES
from gpcert.proof.enclosure.step import Step
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan

_MAX_SETTINGS = 8
_STEPS_PER_CHUNK = 2**14


@frozen
class TubeSettings:
    """The noise is confined to `radius` standard deviations, and cuts keep `clearance` of them
    from the walls. The errors of the last `memory` steps keep generators of their own. With
    `pieces` above 1, each step's error is bounded on that many pieces along each of three axes."""

    radius: float
    clearance: float
    memory: int
    pieces: int = 1

    def __post_init__(self) -> None:
        require(1 <= self.radius <= 40, "radius must lie between 1 and 40")
        require(0 <= self.clearance <= 40, "clearance must lie between 0 and 40")
        require(1 <= self.memory <= MAX_MEMORY, f"memory must be 1 to {MAX_MEMORY} steps")
        require(1 <= self.pieces <= MAX_PIECES, f"pieces must be 1 to {MAX_PIECES}")


@frozen
class TerminalTubes:
    """Nested ellipsoids. A tube is followed from each with each setting, and the best counts."""

    saved_as = "tubes"
    frame: Frame
    levels: Array
    settings: tuple[TubeSettings, ...]

    def __post_init__(self) -> None:
        set_array(self, "levels", (None,))
        require(len(self.levels) <= MAX_LEVELS, f"there are more than {MAX_LEVELS} levels")
        require(len(self.settings) <= _MAX_SETTINGS, f"there are over {_MAX_SETTINGS} settings")


@frozen
class TubePlan:
    """The choices that all of a problem's tubes share.

    A tube may end early in the `terminal` set, from which the risks are worked out once. For an
    endless horizon, success within `steps` is the lower bound. `tolerance` is that of `enclose`.
    """

    uncertainty: UncertaintyPlan
    terminal: TerminalTubes | TerminalCore | None
    tolerance: float
    steps: int

    def __post_init__(self) -> None:
        require(0 < self.tolerance <= 1, "tolerance must be above 0 and at most 1")
        require(0 <= self.steps <= MAX_HORIZON, f"steps must lie between 0 and {MAX_HORIZON}")


def success_lower(risks: Array) -> Array:
    """1 − risks, rounded down."""
    return np.where(risks == 0, 1.0, np.maximum(np.nextafter(1 - risks, 0), 0.0))


class TubeBounds:
    """A problem, prepared for following tubes. A search may pass a `step` that it already has."""

    def __init__(self, problem: Problem, plan: TubePlan, step: Step | None = None) -> None:
        self.problem, self.question, self.plan = problem, question_of(problem), plan
        if self.question.horizon not in (plan.steps, math.inf):
            raise ProofError("the tubes are for another horizon")
        domain, terminal = problem.domain, plan.terminal
        frame = terminal.frame if terminal else Frame(domain.center, np.diag(1 / domain.widths))
        require(frame.dimension == domain.dimension, "the terminal set must span the states")
        self.step = step or Step(problem, plan.uncertainty)
        self._sets = pack_sets(domain, self.question)
        self._no_terminal = TerminalRisks(frame.center, frame.metric, np.zeros(0), np.zeros((0, 0)))

    def follow(self, starts: Starts, settings: TubeSettings, rule: StoppingRule) -> TubeOutcomes:
        return self._follow(starts, settings, rule, self.terminal_risks, recorded=0)

    @cached_property
    def terminal_risks(self) -> TerminalRisks:
        terminal, success = self.plan.terminal, self.question.success
        if terminal is None:
            return self._no_terminal
        if isinstance(terminal, TerminalCore):
            levels, risks = terminal.risks(self.step, self.question, self.plan.steps)
        else:
            levels, risks = self._risks_by_tubes(terminal)
        if success.per_step:
            risks = np.maximum.accumulate(risks, axis=1)
        if success.wins_on_arrival:
            risks = np.minimum.accumulate(risks, axis=1)
        # A level lies inside those before it, so their bounds hold for it too.
        levels, risks = np.minimum.accumulate(levels), np.minimum.accumulate(risks, axis=0)
        return self._no_terminal._replace(levels=levels, risks=risks)

    def _risks_by_tubes(self, terminal: TerminalTubes) -> tuple[Array, Array]:
        levels, generators = _covering_ellipsoids(terminal.frame, terminal.levels)
        centers = np.tile(terminal.frame.center, (len(levels), 1))
        starts = box_starts(centers, centers)._replace(ellipsoids=generators)
        risks = np.ones((len(levels), self.plan.steps + 1))
        for settings in terminal.settings:
            given = starts, settings, StoppingRule(0.0), self._no_terminal, risks.shape[1]
            risks = np.minimum(risks, self._follow(*given).curves)
        return levels, risks

    def _follow(
        self,
        starts: Starts,
        settings: TubeSettings,
        rule: StoppingRule,
        terminal: TerminalRisks,
        recorded: int,
    ) -> TubeOutcomes:
        (count, size), step, plan = starts.lows.shape, self.step, self.plan
        question = PackedQuestion(
            success=self.question.success,
            horizon=int(plan.steps),
            sets=self._sets,
            leak=step.leak(settings.radius),
            clearance=float(settings.clearance),
            tolerance=float(plan.tolerance),
            stopping=StoppingRule(*map(float, rule)),
        )
        out = TubeOutcomes(
            risks=np.ones(count),
            complete=np.zeros(count, bool),
            steps=np.zeros(count, np.int64),
            growth=np.zeros((count, size)),
            curves=np.ones((count, recorded)),
        )
        shape = step.columns, terminal.metric, settings.memory, settings.radius
        tube = PerThread(
            lambda _: new_cross_section(*shape, has_bands=step.has_band, pieces=settings.pieces)
        )
        work, chunk = (
            PerThread(step.workspace),
            1 + _STEPS_PER_CHUNK // ((plan.steps + 1) * settings.pieces**3),
        )
        while len(chosen := np.flatnonzero(~out.complete)):
            out.curves[chosen] = 1.0
            given = step.noisy, step.tight_band(), question, terminal, work, tube, starts, out
            constant = step.noisy.loop, terminal
            for_ranges(follow_tubes, (*given, chosen), len(chosen), chunk, constant)
            if not out.complete.all():
                step.fill()
        return out


def _covering_ellipsoids(frame: Frame, wanted: Array) -> tuple[Array, Array]:
    """Levels just below those wanted, and the generators of an ellipsoid that holds each."""
    sizes = wanted[:, None, None]
    columns = sizes * frame.basis
    # metric·columns is nearly a multiple of the identity, which bounds its least singular value.
    product, error = product_bounds(frame.metric, columns)
    excess = (np.abs(product - sizes * np.eye(frame.dimension)) + error).sum(axis=(1, 2)) * UP
    return (wanted - excess) * DOWN, np.ascontiguousarray(columns.swapaxes(1, 2))
