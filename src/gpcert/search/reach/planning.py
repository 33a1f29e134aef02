"""Choosing what a problem's tubes share: their tolerance, their settings and a terminal set."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import scipy.linalg

from gpcert._base.errors import InputError
from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import ReachQuestion
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.tails import confinement_risk
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.reach.core_risks import TerminalCore
from gpcert.proof.claims.reach.events import question_of
from gpcert.proof.claims.reach.tube_bounds import TerminalTubes, TubeBounds, TubePlan, TubeSettings
from gpcert.proof.claims.tube import MAX_MEMORY
from gpcert.proof.enclosure.band.zones import BoxZone
from gpcert.proof.enclosure.step import Step
from gpcert.search.core import largest_core
from gpcert.search.equilibrium import Equilibrium, find_equilibrium, likely_rest
from gpcert.search.uncertainty import planned_step

# With an endless horizon, success within this many steps is the lower bound.
_ENDLESS_STEPS = 5000
# The radii to which noise may be confined, in standard deviations.
_RADII = np.arange(1.5, 12.0, 0.0625)
# The share of the allowed risk that is spent on confining the sensors' noise.
_SENSOR_SHARE = 0.01
# A cut leaves this share of that radius between the tube and the wall.
_CLEARANCE = 0.7
# The terminal set's levels, as shares of the largest, and the lowest that is kept, in standard
# deviations of the settled noise.
_LEVELS, _LOWEST_LEVEL = 0.82 ** np.arange(24), 4.0
_FINER_LEVELS = np.array([1.16, 1.1, 1.05])  # as multiples of the largest that is of use
# Its tubes spend these shares of the allowed risk on noise that is not confined.
_TERMINAL_LEAK_SHARES = (0.1, 0.003, 1e-6)
# Where whole steps do not serve, their errors are bounded on this many pieces along each axis.
PIECES = 4
# With fewer states than this, a grid does better than a terminal core.
_CORE_STATES = 3
_CONTRACTION_SHARES = (0.4, 0.6, 0.8)
# As shares of a terminal core's radius: the levels that runs start from, and must stay within.
_CORE_STARTS, _CORE_LIMITS = 0.92 ** np.arange(40.0), 0.8 ** np.arange(8.0)
# The cells on which a core's noise is bounded, and the tolerances of the mean and of σ on them.
_CORE_CELLS, _CORE_CELLS_ACROSS, _CORE_TOLERANCES = 20_000, 64, (1e-3, 0.05)


def planned_bounds(problem: Problem) -> TubeBounds:
    """Choose the plan for a problem's tubes, and prepare their bounds.

    The terminal set lies about a stable equilibrium, if there is one. Its risks come from tubes or,
    where those do poorly, from a contracting core, or from tubes whose steps are cut into pieces.
    """
    domain, question = problem.domain, question_of(problem)
    sensor_risk = _SENSOR_SHARE * (1 - question.probability) / (_steps(question) + 1)
    step = planned_step(problem, for_tubes=True, sensor_risk=sensor_risk, dense=True)
    guess = likely_rest(problem) if question.target is None else question.aim(domain)
    found = find_equilibrium(step.mean, guess)
    if found is None or found.spectral_radius > 1 - 1e-6 or not domain.contains(found.point):
        return bounds_with_terminal(step, None)
    frame = _whitening_frame(problem, found)
    options = [bounds_with_terminal(step, frame)]
    if not (step.has_band or domain.dimension < _CORE_STATES or _useful_volume(options[0])):
        cores = [largest_core(step, found, share) for share in _CONTRACTION_SHARES]
        options += [bounds_with_terminal(step, core) for core in cores if core is not None]
    if suits_pieces(options[0]) and not any(map(_useful_volume, options)):
        options.append(bounds_with_terminal(step, frame, PIECES))
    best = max(options, key=_useful_volume)
    return _with_finer_levels(best) if step.has_band else best


def plan_with_zones(problem: Problem, zones: tuple[BoxZone, ...]) -> TubePlan:
    """A plan for tubes that rest on the same band as a stored grid."""
    plan = planned_bounds(problem).plan
    return replace(plan, uncertainty=replace(plan.uncertainty, zones=zones))


def suits_pieces(bounds: TubeBounds) -> bool:
    """Series bound the curvature well already, and very long tubes would take too long."""
    return bounds.step.plan.series is None and bounds.plan.steps <= _ENDLESS_STEPS


def bounds_with_terminal(step: Step, shape: Frame | Core | None, pieces: int = 1) -> TubeBounds:
    problem, steps = step.problem, _steps(question_of(step.problem))
    terminal: TerminalTubes | TerminalCore | None = None
    if isinstance(shape, Core):
        across = min(int(_CORE_CELLS ** (1 / shape.frame.dimension)), _CORE_CELLS_ACROSS)
        terminal = TerminalCore(shape, _CORE_STARTS, _CORE_LIMITS, across, *_CORE_TOLERANCES)
    elif shape is not None:
        levels = 0.9 * shape.radius_within(problem.domain) * _LEVELS
        shares, memory = np.divide(_TERMINAL_LEAK_SHARES, steps + 1), long_memory(step, steps)
        settings = tuple(settings_for(problem, share, memory, pieces) for share in shares)
        terminal = TerminalTubes(shape, levels[levels >= _LOWEST_LEVEL], settings)
    # The mean's lattice then errs by far less than the noise.
    noise = problem.loop.noise_std / problem.domain.widths
    tolerance = max(0.02 * float(np.min(noise[noise > 0], initial=1e-2)), 1e-7)
    return TubeBounds(problem, TubePlan(step.plan, terminal, tolerance, steps), step)


def settings_for(problem: Problem, leak_share: float, memory: int, pieces: int = 1) -> TubeSettings:
    """Settings with the least radius of noise whose leak is `leak_share` of the allowed risk.

    The leak is the risk, at one step, that the noise lies outside that radius.
    """
    leak = leak_share * (1 - question_of(problem).probability)
    too_tight = int(np.sum(_leaks(problem.domain.dimension) > leak))
    radius = float(_RADII[min(too_tight, len(_RADII) - 1)])
    return TubeSettings(radius, _CLEARANCE * radius, memory, pieces)


def long_memory(step: Step, steps: int) -> int:
    """How many steps' errors keep their own generators, in a tube that must be tight.

    Long tubes get fewer, to save time. So do tubes by series, whose errors are mostly ellipsoids.
    """
    return min(max(20_000 // (steps + 1), 4), 16 if step.plan.series else MAX_MEMORY)


def _steps(question: ReachQuestion) -> int:
    return _ENDLESS_STEPS if question.horizon == math.inf else int(question.horizon)


@cache
def _leaks(dimension: int) -> Array:
    return np.array([confinement_risk(radius, dimension) for radius in _RADII])


def _useful_level(bounds: TubeBounds) -> float:
    """The terminal set's largest level that uses at most half the allowed risk."""
    known = bounds.terminal_risks
    is_useful = known.risks[:, -1:] <= 0.5 * (1 - bounds.question.probability)
    return float(known.levels[is_useful.ravel()].max(initial=0.0))


def _useful_volume(bounds: TubeBounds) -> float:
    terminal = bounds.plan.terminal
    return terminal.frame.volume_lower(_useful_level(bounds)) if terminal else 0.0


def _with_finer_levels(bounds: TubeBounds) -> TubeBounds:
    """A band keeps tubes wide, so they enter a slightly larger terminal set much sooner."""
    terminal, level = bounds.plan.terminal, _useful_level(bounds)
    if not (isinstance(terminal, TerminalTubes) and level):
        return bounds
    levels = np.append(level * _FINER_LEVELS, terminal.levels[terminal.levels < 1.01 * level])
    plan = replace(bounds.plan, terminal=replace(terminal, levels=levels))
    return TubeBounds(bounds.problem, plan, bounds.step)


def _whitening_frame(problem: Problem, found: Equilibrium) -> Frame | None:
    """Coordinates in which the settled noise is about the same in all directions."""
    domain = problem.domain
    noise = problem.loop.predict_through_sensors(found.point[None])[1][0] / domain.widths
    # A floor keeps the shape full where states have no noise.
    noise = np.maximum(noise, max(0.05 * noise.max(), 1e-5))
    jacobian = found.jacobian * domain.widths / domain.widths[:, None]
    if problem.is_about_fixed_plant:
        # A band's errors add up, so its tubes are longer than the noise along the slow modes.
        jacobian = jacobian / max(found.spectral_radius, 0.1) ** 0.25
    variances, axes = np.linalg.eigh(
        scipy.linalg.solve_discrete_lyapunov(jacobian, np.diag(noise**2))
    )
    try:
        with np.errstate(all="ignore"):
            return Frame(found.point, (axes / np.sqrt(variances)).T / domain.widths)
    except InputError:
        return None
