"""A problem, prepared for following tubes. Every risk that comes out of here is proved."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, frozen, require
from gpcert._jit.ranges import PerThread, for_ranges
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import DOWN, UP, gamma, length_upper, product_bounds
from gpcert.proof.arithmetic.tails import confinement_risk
from gpcert.proof.claims.core import Core, verify_core
from gpcert.proof.claims.reach.core_risks import core_curves
from gpcert.proof.claims.reach.events import question_of
from gpcert.proof.claims.reach.fixed_step import Plants
from gpcert.proof.claims.reach.following import (
    WHEN,
    Hub,
    Outcomes,
    Plant,
    Starts,
    Task,
    follow_rows,
)
from gpcert.proof.claims.reach.risks import pack_sets
from gpcert.proof.claims.reach.tube import new_tube
from gpcert.proof.claims.reach.walls import Cuts, no_cuts
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.uncertainty import Uncertainty
from gpcert.search.effort import step_cost
from gpcert.search.uncertainty import plan_uncertainty, series_step_cost

# Success within so many steps is a lower bound on success at any time.
ENDLESS_STEPS = 5000
MAX_MEMORY = 64

_RADII = np.arange(1.5, 12.0, 0.0625)
_HUB_LEVELS = 0.82 ** np.arange(24)
_LOWEST_HUB_LEVEL = 4.0
_STEPS_PER_CHUNK = 2**14


@frozen
class Style:
    """How tubes are drawn. Every style is sound.

    The noise is confined to `radius` standard deviations, and the errors of the last `memory`
    steps keep their own generators.
    """

    radius: float
    memory: int

    def __post_init__(self) -> None:
        require(1 <= self.radius <= 40, "radius must lie between 1 and 40")
        require(1 <= self.memory <= MAX_MEMORY, f"memory must be 1 to {MAX_MEMORY} steps")


class Goal(NamedTuple):
    """A tube ends once its bound on the risk is down to `enough`, or is sure to pass `limit`."""

    enough: float
    limit: float = 1.0


def box_starts(
    low: Array, high: Array, cuts: Cuts | None = None, *, in_target: bool = False
) -> Starts:
    low, high = np.array(low, float, order="C"), np.array(high, float, order="C")
    return Starts(low, high, np.zeros((0, 0, 0)), cuts or no_cuts(*low.shape), in_target)


def success_lower(risks: Array) -> Array:
    """1 − risks, rounded down."""
    return np.where(risks == 0, 1.0, np.maximum(np.nextafter(1 - risks, 0), 0.0))


class Tracer:
    """Tubes may end early in a hub: the levels of a frame, or of a core."""

    def __init__(self, problem: Problem, hub: Frame | Core | None) -> None:
        frame = hub.frame if isinstance(hub, Core) else hub
        size = problem.domain.dimension
        require(frame is None or frame.dimension == size, "the hub must span the states")
        self.problem, self.question, self.frame = problem, question_of(problem), frame
        self.hub = hub
        endless = self.question.horizon == math.inf
        self.horizon = ENDLESS_STEPS if endless else int(self.question.horizon)
        self.allowed_risk = 1 - self.question.probability
        self.enclosure = Enclosure(problem.loop, problem.domain)
        self._sets = pack_sets(problem.domain, self.question)
        plan = plan_uncertainty(problem, self.enclosure, for_tubes=True)
        self._uncertainty = Uncertainty(problem, self.enclosure, plan)
        self._series = self._uncertainty.series
        self._metric = np.diag(1 / problem.domain.widths) if frame is None else frame.metric
        # The ring need not be long where it would be slow, or where most errors are ellipsoids.
        self.long_memory = min(
            max(20_000 // (self.horizon + 1), 4), 16 if self._series else MAX_MEMORY
        )

    @cached_property
    def step_cost(self) -> float:
        """Roughly the nanoseconds that one step of one tube takes."""
        return step_cost(self.enclosure) + series_step_cost(self._uncertainty)

    def radius_for(self, leak: float) -> float:
        """About the least radius that the noise passes, at one step, with at most that risk."""
        return float(_RADII[min(int(np.sum(self._leaks > leak)), len(_RADII) - 1)])

    def follow(self, starts: Starts, style: Style, goal: Goal) -> Outcomes:
        return self._follow(starts, style, goal, self.known_risks, recorded=0)

    @cached_property
    def _leaks(self) -> Array:
        return np.array([confinement_risk(radius, len(self._metric)) for radius in _RADII])

    @cached_property
    def _plant(self) -> Plant:
        loop, widths = self.problem.loop, self.problem.domain.widths
        noisy = loop.noise_std > 0
        tolerance = 0.02 * np.min(loop.noise_std[noisy] / widths[noisy], initial=1e-2)
        return Plant(
            loop=self.enclosure.confined,
            tolerance=max(float(tolerance), 1e-7),
            deviations=self._uncertainty.table,
            noise_std=loop.noise_std,
        )

    @cached_property
    def _plants(self) -> Plants | None:
        """But for the series, whose nodes change."""
        problem, enclosure, band = self.problem, self.enclosure, self._uncertainty.table
        if not problem.is_about_fixed_plant:
            return None
        if self._series is None:
            return Plants(band, self._uncertainty.local_model, None, enclosure.confined)
        bare = enclosure.confined_without(self._series.expanded)
        return Plants(band, self._uncertainty.local_model, None, bare)

    def _follow(
        self, starts: Starts, style: Style, goal: Goal, hub: Hub, recorded: int
    ) -> Outcomes:
        (count, size), model = starts.lows.shape, self.problem.model
        is_fixed = self.problem.is_about_fixed_plant
        noisy = self._plant.noise_std.any() or (model.learned and not is_fixed)
        radius, memory = float(style.radius), int(style.memory)
        leak = confinement_risk(radius, size) if noisy else 0.0
        when = WHEN[self.question.when]
        task = Task(when, self.horizon, self._sets, radius, leak, memory, *map(float, goal))
        out = Outcomes(
            risks=np.ones(count),
            complete=np.zeros(count, bool),
            steps=np.zeros(count, np.int64),
            growth=np.zeros((count, size)),
            curves=np.ones((count, recorded)),
        )

        loop, series, work = self._plant.loop, self._series, PerThread(self.enclosure.workspace)
        tube = PerThread(lambda _: new_tube(loop, self._metric, memory, is_fixed))
        room = series and PerThread(lambda _: series.new_room())
        chunk = 1 + _STEPS_PER_CHUNK // (self.horizon + 1)
        while len(rows := np.flatnonzero(~out.complete)):
            out.curves[rows] = 1.0
            plants = self._plants and self._plants._replace(
                series=series.packed if series else None
            )
            given = self._plant, plants, task, hub, work, room, tube, starts, out, rows
            for_ranges(follow_rows, given, len(rows), chunk, constant=(loop, hub))
            if not out.complete.all():
                self._uncertainty.fill()
        return out

    @cached_property
    def known_risks(self) -> Hub:
        """The risks from the hub's levels."""
        size = len(self._metric)
        center = np.zeros(size) if self.frame is None else self.frame.center
        none = Hub(center, self._metric, np.zeros(0), np.zeros((0, 0)))
        if self.hub is None:
            return none
        if isinstance(self.hub, Core):
            if self.problem.is_about_fixed_plant:
                raise ProofError("a contracting core says nothing about one fixed plant")
            verify_core(self.enclosure, self.hub)
            levels, risks = core_curves(self.enclosure, self.hub, self.question, self.horizon)
        else:
            starts, levels = _ellipsoids(self.hub, self.problem)
            risks = np.ones((len(levels), self.horizon + 1))
            for share in (0.1, 0.003, 1e-6):
                radius = self.radius_for(share * self.allowed_risk / (self.horizon + 1))
                style = Style(radius, self.long_memory)
                curves = self._follow(starts, style, Goal(0.0), none, self.horizon + 1).curves
                risks = np.minimum(risks, curves)
        if self.question.when == "each":
            risks = np.maximum.accumulate(risks, axis=1)
        if self.question.when == "within":
            risks = np.minimum.accumulate(risks, axis=1)
        # A level lies inside those before it, so their bounds hold for it too.
        risks = np.minimum.accumulate(risks, axis=0)
        return none._replace(levels=levels, risks=risks)


def _ellipsoids(frame: Frame, problem: Problem) -> tuple[Starts, Array]:
    """Falling levels, and for each a set of starts that holds ‖metric·(x − center)‖₂ ≤ level."""
    sizes = 0.9 * frame.radius_within(problem.domain) * _HUB_LEVELS
    sizes = sizes[sizes >= _LOWEST_HUB_LEVEL, None, None]
    columns = sizes * frame.basis
    # metric·columns is nearly a multiple of the identity, which bounds its least singular value.
    product, error = product_bounds(frame.metric, columns)
    excess = (np.abs(product - sizes * np.eye(frame.dimension)) + error).sum(axis=(1, 2)) * UP
    levels = np.minimum.accumulate((sizes.ravel() - excess) * DOWN)
    reach = length_upper(columns) + gamma(2) * np.abs(frame.center)
    generators = np.ascontiguousarray(columns.swapaxes(1, 2))
    starts = box_starts(frame.center - reach, frame.center + reach)
    return starts._replace(generators=generators), levels
