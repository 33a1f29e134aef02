"""What the question's sets do to the nodes of a grid after each step."""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import BoolArray
from gpcert.model.problem import Problem
from gpcert.proof.claims.grid.mesh import Mesh, around_nodes
from gpcert.proof.claims.grid.motion import planar
from gpcert.proof.claims.grid.tiles import CAPPED, FREE, RAISED
from gpcert.proof.claims.reach.events import Events, events, question_of


class Roles(NamedTuple):
    """A role for each node of the planar grid, for each of the three recursions."""

    lower: np.ndarray
    upper: np.ndarray  # for the negative of the probability
    estimate: np.ndarray


def node_roles(problem: Problem, mesh: Mesh, *, last: bool) -> Roles:
    """At the last step, or at the others. The noise gives the cells' faces no probability."""
    judged, axes = question_of(problem).success.fails_outside, range(len(mesh.edges))
    cells = events(problem, *mesh.cell_boxes(), judged=judged, last=last, faces=False)
    joins = (np.logical_and, np.logical_or) * 2
    near = Events(*(around_nodes(x, join, axes) for x, join in zip(cells, joins, strict=True)))
    # Where a set's boundary crosses the cells, the estimate goes by the node itself.
    nodes = mesh.points().reshape(*mesh.shape, -1)
    own = events(problem, nodes, nodes, judged=judged, last=last)
    won = near.all_win | (near.may_win & own.all_win)
    failed = near.all_fail | (near.may_fail & own.all_fail)

    def packed(raised: BoolArray, capped: BoolArray) -> np.ndarray:
        roles = np.where(raised, RAISED, np.where(capped, CAPPED, FREE)).astype(np.int8)
        return np.broadcast_to(roles.reshape(len(roles), -1), planar(mesh).shape).copy()

    return Roles(
        packed(near.all_win, near.may_fail),
        packed(near.all_fail, near.may_win),
        packed(won, failed),
    )
