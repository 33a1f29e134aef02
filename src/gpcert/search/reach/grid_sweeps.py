"""Sweeping one grid: choosing its tolerances, and stopping when more sweeps would change little."""

import math
from collections.abc import Callable

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.threads import in_threads
from gpcert.estimate.grid import estimate_on_grid
from gpcert.model.problem import Problem
from gpcert.proof.claims.grid.blur import MAX_PRECISION, MIN_PRECISION
from gpcert.proof.claims.grid.bounds import GridBounds
from gpcert.proof.claims.grid.mesh import Mesh
from gpcert.proof.claims.grid.moments import GridLoop, planar, tile_cells
from gpcert.proof.claims.grid.step import GridSettings, batches
from gpcert.proof.claims.grid.sweeps import (
    GridRecursion,
    NodeValues,
    SweepReport,
    Watcher,
    sweep_limit,
)
from gpcert.proof.claims.reach.events import question_of
from gpcert.proof.enclosure.arguments import controller_enclosure
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.search.uncertainty.lattices import affordable_nodes

# The remainders allowed in the Taylor expansions of a GP's mean and σ, as shares of the noise.
_MEAN_PRECISION, _STD_PRECISION = 2e-4, 5e-3
# The multiplications, for each cell and monomial, that σ may take at that precision.
_STD_EFFORT = 1e3
_TILES_PER_BATCH = 128
# With no horizon, errors are budgeted as if runs were this long.
_ENDLESS_STEPS = 300
_LONG_HORIZON = 200
_PREPARING_SHARE = 0.16  # roughly the share of the time spent before the first sweep


def grid_settings(problem: Problem, mesh: Mesh) -> GridSettings:
    """The tolerances for sweeping this mesh.

    Files of format version 1 store none and were proved with these, so a change could break them.
    """
    horizon, plane, size = question_of(problem).horizon, planar(mesh), len(problem.states)
    step_error = _error_scale(problem) / (
        _ENDLESS_STEPS if horizon == math.inf else max(horizon, 20)
    )
    # A nearly flat tile gets a constant bound. Switching in and out of that keeps its values from
    # settling, so long horizons get a stricter test of flatness.
    lower_share, upper_share = (0.01, 0.01) if _LONG_HORIZON < horizon < math.inf else (0.03, 0.1)
    # The process noise may be far below the cells' size, if the GP's variance is not.
    cells = [0.5 * plane.cell_widths(axis).max() for axis in range(size)]
    scales = np.maximum(problem.loop.noise_std, cells)
    return GridSettings(
        precision=min(max(step_error / 5000, MIN_PRECISION), MAX_PRECISION),
        lower_flat=lower_share * step_error,
        upper_flat=upper_share * step_error,
        mean_tolerance=float(_MEAN_PRECISION * (scales / problem.domain.widths).min()),
        std_tolerances=_std_tolerances(problem, plane, _STD_PRECISION * scales),
    )


class GridSweeper:
    """`monitor` is called with the fraction of the work that is done. It may raise, to give up."""

    def __init__(self, loop: GridLoop, mesh: Mesh, monitor: Callable[[float], None]) -> None:
        self._problem, self._plan, self._monitor = loop.problem, loop.step.plan, monitor
        self._limit, self._settings = sweep_limit(loop.problem), grid_settings(loop.problem, mesh)
        self.recursion = GridRecursion(
            loop, mesh, self._settings, lambda done: monitor(_PREPARING_SHARE * done)
        )

    def lower(self) -> NodeValues:
        return self.recursion.lower(self._limit, self._watcher(0, self._settings.lower_flat))

    def upper(self) -> NodeValues:
        return self.recursion.upper(self._limit, self._watcher(1, self._settings.upper_flat))

    def estimate(self) -> NodeValues:
        watch = self._watcher(2, self._settings.upper_flat)
        return estimate_on_grid(self.recursion, self._limit, watch)

    def bounds(self, lower: NodeValues, upper: NodeValues, estimate: NodeValues) -> GridBounds:
        """With a margin for single precision, and for another machine's rounding in a check."""
        margin = max(0.002 * _error_scale(self._problem), 3e-7)
        values = lower.values - margin, estimate.values, upper.values + margin
        below, middle, above = (array.astype(np.float32) for array in values)
        sweeps = lower.sweeps, upper.sweeps
        mesh = self.recursion.mesh
        return GridBounds(mesh, below, middle, above, *sweeps, self._settings, self._plan)

    def _watcher(self, stage: int, flat: float) -> Watcher:
        endless = question_of(self._problem).horizon == math.inf
        # Tiles that switch in and out of a constant bound move the values by a few times this.
        jitter = self.recursion.rules(0.0, flat).flat

        def watch(sweep: SweepReport) -> bool:
            left = _ENDLESS_STEPS if endless else self._limit - sweep.done
            fraction = min(max(sweep.done / (sweep.done + left), sweep.spent), 1.0)
            self._monitor(_PREPARING_SHARE + (1 - _PREPARING_SHARE) * (stage + fraction) / 3)
            allowed = 2.5 * jitter * left if endless else 0.03 * _error_scale(self._problem)
            return sweep.done > 1 and (sweep.change * left <= allowed or sweep.spent > 1)

        return watch


def _error_scale(problem: Problem) -> float:
    """The probability against which the grid's tolerances are set.

    It is smaller with one state, where accuracy is cheap.
    """
    wanted = question_of(problem).probability
    scale = min(wanted, 1 - wanted, 0.05) * (0.01 if len(problem.states) == 1 else 1.0)
    return max(scale, 1e-6)


def _std_tolerances(problem: Problem, plane: Mesh, finest: Array) -> Array:
    """For each batch of tiles and each GP. `finest` has an entry for each state."""
    tiles, size = math.prod(plane.tiles), len(problem.states)
    # Equal batches, so that a GPU takes all of them or none, and an even number for the cores.
    parts = batches(plane, min(2 * math.ceil(tiles / _TILES_PER_BATCH / 2), tiles))
    if not problem.model.learned or problem.is_about_fixed_plant:
        return np.zeros((len(parts), 0))
    controller = controller_enclosure(problem.loop, problem.domain)
    deviations = {state: Deviation(posterior) for state, posterior in problem.model.learned}

    @np.errstate(all="ignore")
    def of_batch(batch: range) -> list[float]:
        _, center, radius = tile_cells(plane, batch)
        centers, radii = (part[:size].reshape(size, -1).T for part in (center, radius))
        found = controller.over_boxes(centers, radii)
        points = 0.5 * (found.low + found.high)
        return [_affordable(each, points, finest[state]) for state, each in deviations.items()]

    return np.array(in_threads(of_batch, parts))


def _affordable(deviation: Deviation, points: Array, tolerance: float) -> float:
    """The tolerance, doubled until σ needs few enough expansions.

    Each doubling also allows twice as many, so that neither the accuracy nor the time takes all of
    the cost of many rows or a rough kernel.
    """
    most = affordable_nodes(deviation.posterior, 1, _STD_EFFORT * len(points))
    while len(deviation.lattice(tolerance).nearest(points)[0]) > most:
        tolerance, most = 2 * tolerance, 2 * most
    return tolerance
