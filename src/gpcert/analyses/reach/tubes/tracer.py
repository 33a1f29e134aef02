"""A problem, prepared for following tubes. Every risk that comes out of here is proved."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpcert.analyses.reach.events import question_of
from gpcert.analyses.reach.tubes.core_risks import core_curves
from gpcert.analyses.reach.tubes.following import (
    WHEN,
    Hub,
    Outcomes,
    Plant,
    Starts,
    Task,
    follow_rows,
)
from gpcert.analyses.reach.tubes.risks import confinement_risk, pack_sets
from gpcert.analyses.reach.tubes.tube import new_tube
from gpcert.analyses.reach.tubes.walls import Cuts, no_cuts
from gpcert.cores.band import local_model, plant_band
from gpcert.cores.contraction import Core, verify_core
from gpcert.errors import ProofError
from gpcert.numerics.ranges import PerThread, for_ranges
from gpcert.numerics.rounding import DOWN, TINY, UP, gamma, product_bounds
from gpcert.problem.problem import Problem
from gpcert.sets.frame import Frame
from gpcert.system.enclosure import Enclosure
from gpcert.system.noise_table import NoiseTable
from gpcert.values import Array, frozen, require

# Success within so many steps is a lower bound on success at any time.
ENDLESS_STEPS = 5000
MAX_MEMORY = 64

_RADII = np.arange(1.5, 12.0, 0.0625)
_HUB_LEVELS = 0.7 ** np.arange(14)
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
    """Tubes may end early in a hub: nested parallelotopes in a frame, or the levels of a core."""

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
        self._table = plant_band(problem, self.enclosure) or NoiseTable(self.enclosure, 0.1)
        self._metric = np.diag(1 / problem.domain.widths) if frame is None else frame.metric
        # The ring need not be long where it would be slow.
        self.long_memory = min(max(20_000 // (self.horizon + 1), 4), MAX_MEMORY)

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
            deviations=self._table.packed,
            noise_std=loop.noise_std,
            is_fixed=self.problem.is_about_fixed_plant,
            local=local_model(self.problem, self.enclosure),
        )

    def _follow(
        self, starts: Starts, style: Style, goal: Goal, hub: Hub, recorded: int
    ) -> Outcomes:
        (count, size), model = starts.lows.shape, self.problem.model
        noisy = self._plant.noise_std.any() or (model.learned and not self._plant.is_fixed)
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

        loop, is_fixed = self._plant.loop, self._plant.is_fixed
        tube = PerThread(lambda _: new_tube(loop, self._metric, memory, round_errors=is_fixed))
        given = self._plant, task, hub, PerThread(self.enclosure.workspace), tube, starts, out
        chunk = 1 + _STEPS_PER_CHUNK // (self.horizon + 1)
        while len(rows := np.flatnonzero(~out.complete)):
            out.curves[rows] = 1.0
            for_ranges(follow_rows, (*given, rows), len(rows), chunk, constant=(loop, hub))
            if not out.complete.all():
                self._table.fill()
        return out

    @cached_property
    def known_risks(self) -> Hub:
        """The risks from the hub's levels."""
        size = len(self._metric)
        center = np.zeros(size) if self.frame is None else self.frame.center
        none = Hub(center, self._metric, np.zeros(0), np.zeros((0, 0)), False)
        if self.hub is None:
            return none
        if isinstance(self.hub, Core):
            if self.problem.is_about_fixed_plant:
                raise ProofError("a contracting core says nothing about one fixed plant")
            verify_core(self.enclosure, self.hub)
            levels, risks = core_curves(self.enclosure, self.hub, self.question, self.horizon)
        else:
            starts, levels = _parallelotopes(self.hub, self.problem)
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
        return none._replace(levels=levels, risks=risks, is_round=isinstance(self.hub, Core))


def _parallelotopes(frame: Frame, problem: Problem) -> tuple[Starts, Array]:
    """Falling levels, and for each a set of starts that holds ‖metric·(x − center)‖∞ ≤ level."""
    room = np.minimum(problem.domain.high - frame.center, frame.center - problem.domain.low)
    sizes = 0.9 * (room / np.abs(frame.basis).sum(axis=1)).min() * _HUB_LEVELS
    columns = sizes[sizes >= _LOWEST_HUB_LEVEL, None, None] * frame.basis
    # metric·columns is diagonally dominant, and its margin bounds its inverse's norm.
    product, error = product_bounds(frame.metric, columns)
    diagonal = np.abs(np.diagonal(product, axis1=1, axis2=2))
    levels = (2 * diagonal - (np.abs(product) + error).sum(axis=2) * UP).min(axis=1) * DOWN
    levels = np.minimum.accumulate(levels)
    reach = np.abs(columns).sum(axis=2) * UP + gamma(2) * np.abs(frame.center) + TINY
    generators = np.ascontiguousarray(columns.swapaxes(1, 2))
    starts = box_starts(frame.center - reach, frame.center + reach)
    return starts._replace(generators=generators), levels
