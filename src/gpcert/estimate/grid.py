"""What a grid suggests but does not prove: the probability itself, and how close its bounds are."""

from typing import NamedTuple

import numpy as np

from gpcert.model.problem import Problem
from gpcert.proof.claims.grid.bounds import GridBounds
from gpcert.proof.claims.grid.mesh import cell_corners
from gpcert.proof.claims.grid.moments import planar
from gpcert.proof.claims.grid.sweeps import GridRecursion, NodeValues, Watcher
from gpcert.proof.claims.reach.events import events, question_of, start_events


class GridSurvey(NamedTuple):
    """The volumes where each of three figures reaches the question's probability, and a gap."""

    proved: float  # the lower bound
    likely: float  # the estimate
    possible: float  # the upper bound
    mean_gap: float  # between the bounds


def survey_grid(problem: Problem, grid: GridBounds) -> GridSurvey:
    """Judged at the middles of the cells."""
    low, high = grid.mesh.cell_boxes()
    middles, sizes = 0.5 * (low + high), (high - low).prod(axis=-1)
    settled, wanted = start_events(problem, middles, middles), question_of(problem).probability
    lower, estimate, upper = (
        settled.lower(cell_corners(values).mean(axis=0, dtype=float))
        for values in (grid.lower, grid.estimate, grid.upper)
    )
    proved, likely, possible = (sizes[x >= wanted].sum() for x in (lower, estimate, upper))
    return GridSurvey(proved, likely, possible, float(np.average(upper - lower, weights=sizes)))


def estimate_on_grid(recursion: GridRecursion, count: int, watch: Watcher) -> NodeValues:
    """The recursion of the lower bound, with its average error cancelled instead of bounded."""
    problem, mesh, plane = recursion.problem, recursion.mesh, planar(recursion.mesh)
    success, nodes = question_of(problem).success, mesh.points().reshape(*mesh.shape, -1)
    roles = []
    for last, near in zip((True, False), recursion.events, strict=True):
        # Where a set's boundary crosses the cells around a node, the node itself decides.
        own = events(problem, nodes, nodes, judged=success.fails_outside, last=last)
        won = near.all_win | (near.may_win & own.all_win)
        roles.append(recursion.roles(won, near.all_fail | (near.may_fail & own.all_fail)))

    # The error is too much variance. Interpolation adds a sixth of the square of a cell's width.
    cells = np.array([[plane.cell_widths(axis).max()] for axis in range(2)])
    halves = (0.5 * (recursion.excess + cells**2 / 6) / recursion.blurs**2).T
    # In the terms of `loss_coefficients`, c·H = 2c·max(H, 0) − c·|H|.
    losses = np.zeros_like(recursion.step.losses)
    losses[:, [6, 8]], losses[:, [9, 10]] = -halves, 2 * halves

    step = recursion.step._replace(losses=losses)
    rules = recursion.rules(0.0, recursion.settings.upper_flat)
    onward, least, done = np.zeros(plane.shape), np.ones(plane.shape), 0
    for done, _ in recursion.sweeps(step, rules, roles[0], roles[1], onward, count, watch):  # noqa: B007
        if success.per_step:
            np.minimum(least, onward, out=least)
    return NodeValues(recursion.on_mesh(np.minimum(least, onward)), done)
