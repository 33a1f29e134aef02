"""Encloses one step's mean and variance on each cell, and bounds what interpolation loses.

A loop with one state gets a second, idle one, which is drawn afresh from N(0, 1) at each step, so
that all later code works in the plane. See docs/proofs/grid.md.
"""

import threading
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UNIT, UP
from gpcert.proof.claims.grid.mesh import CELLS, NODES, Mesh, around_nodes
from gpcert.proof.enclosure.closed_loop import Linearisation
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.step import Step
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan

IDLE_EDGES = np.array([-11.0, 11.0])
_CORNERS = [(slice(i, i + CELLS), slice(j, j + CELLS)) for i in (0, 1) for j in (0, 1)]
_CELLS_AROUND = np.outer(*[np.pad(np.full(NODES - 2, 2), 1, constant_values=1)] * 2)
# The radii of six boxes that together hold the unit disc. Their corners reach √(7/6).
_DISC_BOXES = np.sqrt([[(6 - k) / 6, (k + 1) / 6] for k in range(6)]) * UP


class TileMoments(NamedTuple):
    """One step from some tiles. Each array is (states, tiles, along axis 0, along axis 1)."""

    mean: Array  # at the nodes; only near the true mean
    variance: Array  # at the nodes; above the true variance on the cells around
    error: Array  # on the cells: how far the true mean can be from the interpolated one
    least: Array  # on the cells: a lower bound on the variance
    excess: Array  # on the cells: about how far the nodes' variances exceed the true one
    shift: Array  # on the cells: error² over the least by which the nodes' variances exceed theirs
    # (boxes, states, tiles): the mean is also moved by any point of the boxes with these radii.
    moves: Array


def has_moves(problem: Problem) -> bool:
    """A band, or confined sensor noise, rivals the process noise: too much for a cell's error."""
    return problem.is_about_rig or problem.sensor_upper.is_present


class GridLoop:
    """A loop with one or two states, prepared for enclosing both moments over cells.

    If it `has_moves`, the `boxes` of those hold its band and its bounded errors.
    """

    def __init__(self, problem: Problem, step: Step | None = None) -> None:
        self.problem, self.step = problem, step or Step(problem, UncertaintyPlan())
        self.sensor_risk, self._enclosure = self.step.sensor_risk, self.step.mean
        redrawn = () if self.step.has_band else problem.model.learned
        self.deviations = {state: Deviation(gp) for state, gp in redrawn}
        is_round = self.step.has_band and len(problem.model.learned) == 2
        self.boxes = _DISC_BOXES if is_round else np.ones((int(has_moves(problem)), 2))
        self._table_lock = threading.Lock()

    def moments(
        self, plane: Mesh, tiles: range, mean_tolerance: float, std_tolerances: Array
    ) -> TileMoments:
        """For these tiles of the planar grid. Each GP that is redrawn has a tolerance for σ."""
        nodes, center, radius = tile_cells(plane, tiles)
        value, slope, error, least, most, moves = self._enclose(
            center, radius, mean_tolerance, std_tolerances
        )

        # Each node takes the average of what the planes of the cells around it say.
        planes = [value + (slope * (nodes[..., i, j] - center)).sum(axis=1) for i, j in _CORNERS]
        mean = np.zeros_like(nodes)
        for (i, j), image in zip(_CORNERS, planes, strict=True):
            mean[..., i, j] += image
        mean /= _CELLS_AROUND
        misfit = [abs(mean[..., i, j] - at) for (i, j), at in zip(_CORNERS, planes, strict=True)]
        rounding = 8 * UNIT * (np.abs(value) + (np.abs(slope) * radius).sum(axis=1))
        error = (error + np.max(misfit, axis=0) + rounding) * UP + TINY

        # A slightly wider Gaussian dominates one whose mean is off by the error.
        width = np.maximum(error, 0.5 * np.sqrt(least))
        variance = around_nodes((most + error * width) * UP, np.maximum, (2, 3))
        excess = np.mean([variance[..., i, j] for i, j in _CORNERS], axis=0) - 0.5 * (least + most)
        shift = error / width
        return TileMoments(mean, variance, error, least, excess, shift, moves.max(axis=(3, 4)))

    def _enclose(
        self, center: Array, radius: Array, mean_tolerance: float, std_tolerances: Array
    ) -> list[Array]:
        """A plane's value, slope and error, the variance's range, and the moves. Cells are last."""
        problem, shape = self.problem, center.shape[1:]
        count = len(problem.states)
        centers, radii = (part[:count].reshape(count, -1).T for part in (center, radius))
        found = self._enclosure.over_boxes(centers, radii, mean_tolerance)

        value, error = np.zeros((2, 2, len(centers)))
        slope, spread = np.zeros((2, 2, len(centers))), np.ones((2, 2, len(centers)))
        value[:count], slope[:count, :count] = found.value.T, np.moveaxis(found.slope, 0, -1)
        bounded, moves = np.abs(found.spread).sum(axis=2), np.zeros((len(self.boxes), *value.shape))
        if len(self.boxes):
            moves[:, :count] = (self.boxes[:, :count, None] * self._band(found).T + bounded.T) * UP
        error[:count] = (found.error if len(self.boxes) else found.error + bounded).T
        spread[:, :count] = np.square([problem.noise_lower, problem.noise_upper])[..., None]
        for (state, deviation), tolerance in zip(
            self.deviations.items(), std_tolerances, strict=True
        ):
            bounds = deviation.bounds(found.low, found.high, deviation.lattice(tolerance))
            spread[:, state] += np.square(bounds)
        parts = value, slope, error, spread[0] * DOWN, spread[1] * UP + TINY, moves
        return [part.reshape(*part.shape[:-1], *shape) for part in parts]

    def _band(self, found: Linearisation) -> Array:
        with self._table_lock:  # A look-up fills the cells that it misses.
            return self.step.uncertainty.band_widths(found.low, found.high)


def tile_cells(plane: Mesh, tiles: range) -> tuple[Array, Array, Array]:
    """The nodes of some tiles, numbered row by row, and their cells' centres and radii."""
    rows, columns = np.unravel_index(tiles, plane.tiles)
    down, across = (line.reshape(-1, NODES) for line in plane.nodes)
    nodes = np.array(np.broadcast_arrays(down[rows, :, None], across[columns, None, :]))
    low, high = nodes[..., :-1, :-1], nodes[..., 1:, 1:]
    center = 0.5 * (low + high)
    return nodes, center, np.maximum(high - center, center - low) * UP


def planar(mesh: Mesh) -> Mesh:
    return Mesh((*mesh.edges, IDLE_EDGES)[:2])


def loss_coefficients(moments: TileMoments, blur: Array, spacing: float) -> Array:
    """For each tile, the 13 numbers that turn the derivatives of a blurred function into a loss.

    `blur` (states, tiles) is the standard deviation of that blur, and the derivatives' unit. Its
    lattice has this `spacing`. The order is that in which `tiles._subtract_loss` reads them.
    """
    unit = blur[..., None, None]
    middles, radii = [], []
    for axis in (2, 3):
        edges = np.diff(moments.mean, axis=axis) / unit
        low, high = edges.min(axis=(2, 3)), edges.max(axis=(2, 3))
        middles.append(0.5 * (low + high))
        radii.append(0.5 * (high - low) + 8 * UNIT * (np.abs(low) + np.abs(high)))
    middle, radius = np.array(middles), np.array(radii)  # (edge's axis, state, tile)

    # The density after a step from inside a cell is at most `domination` times that of the
    # mixture of the steps from its corners.
    widest = np.max([moments.variance[..., i, j] for i, j in _CORNERS], axis=0) / unit**2 * UP
    least = moments.least / unit**2 * DOWN
    # A move is interpolated between whole steps of the lattice, which are two more edges.
    between = spacing**2 * moments.moves.any(axis=0)
    stretch = (np.square(np.abs(middle) + radius).sum(axis=0) + between)[..., None, None]
    logs = 0.5 * np.log((widest - 1) / (least - 1)) + stretch / (8 * (least - 1))
    domination = np.exp(logs.sum(axis=0))
    largest = domination.max(axis=(1, 2))

    # The losses from interpolating between corners (`curvature` ± `leeway`), from raising the
    # variance (`heat`, by the heat equation), and from the error of the mean (`drift`).
    curvature = _products(middle, middle) * largest / 6
    leeway = _products(radius, 2 * np.abs(middle) + radius).sum(axis=0) * largest / 6
    # A rig's variance has a wide range, so it pays to average the domination along the way.
    averaged = 0.5 + 0.5 * np.sqrt((widest - 1) / (least - 1)).prod(axis=0)
    heat = 0.5 * (widest - least) * (averaged if len(moments.moves) else domination)
    heat = heat.max(axis=(2, 3)) + between * largest / 6
    drift = moments.error / unit * domination * np.exp(0.5 * moments.shift.sum(axis=0))
    return np.vstack([*curvature, leeway, heat, drift.max(axis=(2, 3))]).T * UP


def _products(left: Array, right: Array) -> Array:
    """The coefficients of H₀₀, H₀₁ and H₁₁ in leftᵀ·H·right. Vectors lie along axis 1."""
    mixed = left[:, 0] * right[:, 1] + left[:, 1] * right[:, 0]
    return np.stack([left[:, 0] * right[:, 0], mixed, left[:, 1] * right[:, 1]], axis=1)
