"""Choosing grids. Any grid gives valid bounds, so nothing here needs to be trusted."""

import math
from typing import Literal, NamedTuple

import numpy as np

from gpcert._base.budget import Budget
from gpcert._base.values import Array
from gpcert.estimate.grid import survey_grid
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import MAX_HORIZON
from gpcert.model.sets.box import Box
from gpcert.proof.claims.grid.blur import MAX_BLUR, MAX_CELL
from gpcert.proof.claims.grid.bounds import GridBounds
from gpcert.proof.claims.grid.mesh import CELLS, MAX_TILES, MAX_TILES_ALONG, MIN_CELL, Mesh
from gpcert.proof.claims.grid.moments import GridLoop, has_moves
from gpcert.proof.claims.grid.sweeps import NodeValues, TooFineError
from gpcert.proof.claims.reach.events import question_of
from gpcert.proof.enclosure.band.zones import band_support
from gpcert.search.reach.grid_sweeps import GridSweeper
from gpcert.search.reach.witness import worst_start
from gpcert.search.uncertainty import planned_step

# The accuracy at which the search stops: the part of the estimated region that may stay unproved,
# and the average distance between the bounds.
_MISSING_SHARE, _MEAN_GAP = 0.035, 0.017
# The side of a cell, in standard deviations of a step: the first choice, and the most that works.
_USUAL_CELL, _WIDEST_CELL = 0.58, 0.94 * MAX_BLUR * MAX_CELL
_FEWEST_TILES = {1: 24, 2: 14}  # along an axis, by the number of axes
_MANY_TILES = 4000
_MAX_CUTS = 24
_LEAST_REFINEMENT, _REFINEMENT_WITH_MOVES, _MOST_REFINEMENT = 1.2, 1.5, 2.0
# The unit of work is one backward step on one tile.
_PLANNING_WORK, _QUICK_WORK, _SLOW_WORK, _MAX_WORK = 30.0, 1e4, 7e5, 2e6
_MAX_PROBABILITY = 1 - 2e-6
# In a near miss, the least proved risk is between these multiples of the one that is allowed.
_NEAR_MISS, _NEAR_MISS_WORK = (0.7, 2.0), 3e5
# The share of the risk that is spent on confining the sensors' noise.
_SENSOR_SHARE = 0.02
# Tiles end this share of the domain inside the band's support, which enclosures overshoot.
_SUPPORT_MARGIN = 1e-6
# A lower bound below this share of the wanted probability, at every node, is useless. While it is,
# the grid gets only a share of `seconds`, and tubes get the rest.
_USELESS_LOWER, _USELESS_TIME = 0.1, 0.25

Stop = Literal["accuracy", "work", "noise", "time", "band"]


class GridOutcome(NamedTuple):
    bounds: GridBounds | None
    stop: Stop


class _OutOfTimeError(Exception):
    pass


def search_grid(problem: Problem, budget: Budget) -> GridOutcome:
    """The bounds of the last grid that was finished, and why there was no finer one."""
    bounds, spent, excess, moves = None, 0.0, math.inf, has_moves(problem)
    is_useless = False

    def outcome(otherwise: Stop) -> GridOutcome:
        if moves and bounds is not None and excess > 1 and not budget.interrupted:
            return GridOutcome(bounds, "band")
        return GridOutcome(bounds, "accuracy" if excess <= 1 else otherwise)

    def monitor(fraction: float) -> None:
        budget.report(stage, fraction)
        if budget.stops(satisfied=False) or (is_useless and budget.fraction(0.0) > _USELESS_TIME):
            raise _OutOfTimeError

    try:
        mesh = _first_mesh(problem, hurried=budget.seconds is not None)
        if mesh is None:
            return GridOutcome(None, "noise")
        loop = planned_loop(problem)
        while True:
            stage = f"Sweeping a grid of {' × '.join(map(str, mesh.cell_counts))} cells"
            sweeper = GridSweeper(loop, mesh, monitor)
            recursion, lower = sweeper.recursion, sweeper.lower()
            if bounds is None:  # in case of an interrupt
                bounds = sweeper.bounds(lower, NodeValues(np.ones(mesh.shape), 0), lower)
                # Without moves the upper bound is often close, and may yet refute the claim.
                is_useless = moves and _is_useless(problem, bounds)
            upper = sweeper.upper()
            bounds = sweeper.bounds(lower, upper, lower if moves else sweeper.estimate())
            excess, is_useless = _excess(problem, bounds), _is_useless(problem, bounds)
            work = recursion.work + recursion.wide_work + _PLANNING_WORK * math.prod(mesh.tiles)
            spent += work
            # More accuracy than is needed is taken while it costs next to nothing.
            shortfall = excess * (10 if spent < _QUICK_WORK else 1)
            # Moves keep the bounds apart on any grid, so only a near miss is worth a costly one.
            is_enough = moves and spent > (
                _NEAR_MISS_WORK if _is_near_miss(problem, bounds) else _QUICK_WORK
            )
            if budget.stops(satisfied=shortfall <= 1 or is_enough):
                break

            affordable = max(_MAX_WORK - spent, 0) / work if budget.seconds is None else math.inf
            # The error goes as the square of the cells' size.
            most = _REFINEMENT_WITH_MOVES if moves and spent > _QUICK_WORK else _MOST_REFINEMENT
            wanted = np.clip(1.15 * math.sqrt(shortfall), 1.3, most)
            # Work goes as the number of tiles, and that of wide steps as its square.
            power = len(mesh.edges) * (1 + recursion.wide_work / work)
            mesh = _refined(problem, mesh, min(wanted, affordable ** (1 / power)))
            if mesh is None or not _refining_helps(problem):
                return outcome("work")
    except TooFineError:
        return outcome("work")
    except KeyboardInterrupt:
        budget.interrupted = True
    except _OutOfTimeError:
        if budget.cause is None:
            return outcome("work")
    return outcome("time")


def planned_loop(problem: Problem) -> GridLoop:
    question = question_of(problem)
    steps = max(min(question.horizon, MAX_HORIZON), 1)
    sensor_risk = _SENSOR_SHARE * (1 - question.probability) / steps
    return GridLoop(problem, planned_step(problem, sensor_risk=sensor_risk))


def is_slow(problem: Problem) -> bool:
    """Whether the first grid would take more than some seconds."""
    mesh, steps = _first_mesh(problem, hurried=False), min(question_of(problem).horizon, 100)
    return mesh is not None and math.prod(mesh.tiles) * (steps + _PLANNING_WORK) > _SLOW_WORK


def _refining_helps(problem: Problem) -> bool:
    """False if the gap between the bounds comes from bounded errors or from numerical error."""
    has_errors = problem.controller is not None and problem.controller.has_errors
    return not has_errors and question_of(problem).probability <= _MAX_PROBABILITY


def _is_useless(problem: Problem, bounds: GridBounds) -> bool:
    """Whether the bounds are so far apart that tubes, if they are allowed, are the better bet."""
    question = question_of(problem)
    is_open = bounds.lower.max() / _USELESS_LOWER < question.probability <= bounds.upper.max()
    return bool(is_open) and question.method != "grid"


def _is_near_miss(problem: Problem, bounds: GridBounds) -> bool:
    question = question_of(problem)
    lowers = (bounds.lower_over(problem, start) for start in question.start)
    risk, allowed = 1 - min(lowers, default=float(bounds.lower.max())), 1 - question.probability
    return _NEAR_MISS[0] * allowed < risk < _NEAR_MISS[1] * allowed


def _excess(problem: Problem, bounds: GridBounds) -> float:
    """The grid's error over the search's target for it. At most 1 means accurate enough."""
    question, survey = question_of(problem), survey_grid(problem, bounds)
    wanted = question.probability
    # On a coarse grid the estimate itself can miss a region that the upper bound allows.
    likely = survey.possible if has_moves(problem) else survey.likely or survey.possible
    missing = 1 - survey.proved / likely if likely else 0.0
    excess = max(missing / _MISSING_SHARE, survey.mean_gap / _MEAN_GAP)
    start_lower = min((bounds.lower_over(problem, x) for x in question.start), default=1.0)
    undecided = start_lower < wanted and worst_start(problem, bounds) is None
    return float(max(excess, _MOST_REFINEMENT**2) if undecided else excess)


def _first_mesh(problem: Problem, *, hurried: bool) -> Mesh | None:
    """A grid that is usually fine enough, or a quick one. None if the noise is too small."""
    domain = problem.domain
    points = domain.sample(1024, np.random.default_rng(0))
    stds = problem.noise_lower[None]
    if not problem.is_about_rig:
        with np.errstate(all="ignore"):
            stds = np.fmax(Simulator(problem.loop, domain).moments(points)[1], stds)
    widest = _WIDEST_CELL * stds.min(axis=0)
    typical = np.maximum(np.median(stds, axis=0), problem.noise_upper)
    usual = np.minimum(_USUAL_CELL * typical, widest)
    usual = np.minimum(usual, domain.widths / (CELLS * _FEWEST_TILES[domain.dimension]))
    # The smaller the noise, the less of a region lies near its edge, where accuracy is lost.
    crowding = np.prod(domain.widths / (CELLS * usual)) / _MANY_TILES
    for growth in np.geomspace(1.5 if hurried else np.clip(crowding**0.5, 1, 1.4), 2.5, 8):
        if mesh := _mesh(problem, np.minimum(growth * usual, widest)):
            return mesh
    return None


def _refined(problem: Problem, mesh: Mesh, factor: float) -> Mesh | None:
    """Finer by that factor, or as near to it as fits. None if that would gain too little."""
    cells = np.array([mesh.cell_widths(axis).max() for axis in range(len(mesh.edges))])
    while factor >= _LEAST_REFINEMENT:
        if finer := _mesh(problem, cells / factor):
            return finer
        factor /= 1.05
    return None


def _mesh(problem: Problem, cells: Array) -> Mesh | None:
    """With cells up to that wide, and tiles that end at the boxes' sides. None if too large."""
    cuts = [_cuts(problem, axis) for axis in range(len(cells))]
    counts = [np.ceil(np.diff(at) / (CELLS * cell)) for at, cell in zip(cuts, cells, strict=True)]
    totals = [count.sum() for count in counts]
    if math.prod(totals) > MAX_TILES or max(totals) > MAX_TILES_ALONG:
        return None
    if (cells < 4 * MIN_CELL * _magnitudes(problem)).any():
        return None
    edges = []
    for at, count in zip(cuts, counts, strict=True):
        ends = np.concatenate([[0], np.cumsum(count)])
        edges.append(np.interp(np.arange(ends[-1] + 1), ends, at))
    return Mesh(tuple(edges))


def _cuts(problem: Problem, axis: int) -> Array:
    """The walls, and the sides of the target, the band's support and a few boxes to avoid."""
    question, low, high = question_of(problem), problem.domain.low[axis], problem.domain.high[axis]
    boxes = [region for region in (question.target, *question.avoid) if isinstance(region, Box)]
    cuts, apart = [low, high], 2 * CELLS * MIN_CELL * _magnitudes(problem)[axis]
    sides = [side for box in boxes for side in (box.low[axis], box.high[axis])]
    if problem.is_about_fixed_plant:
        support, margin = band_support(problem.model), _SUPPORT_MARGIN * (high - low)
        sides[2:2] = support.low[axis] + margin, support.high[axis] - margin
    for side in sides:
        if len(cuts) < _MAX_CUTS and low < side < high and min(abs(side - cuts)) > apart:
            cuts.append(side)
    return np.sort(cuts)


def _magnitudes(problem: Problem) -> Array:
    return np.maximum(np.abs(problem.domain.low), np.abs(problem.domain.high))
