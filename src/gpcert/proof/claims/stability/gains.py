"""Proved gain margins. Proofs: docs/proofs/band.md.

With the factor k on an input, the plant gets u* + k·(u − u*), where u* is that input's value at the
equilibrium. So the equilibrium stays where it is, and the Jacobian there is affine in k.
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen
from gpcert.model.control.controller import Controller
from gpcert.model.formula.graph import Graph
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma, is_positive_definite
from gpcert.proof.claims.core import Core
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.jacobian import jacobian_bounds

MAX_FACTOR = 100.0
_STEPS = 0.5 ** np.arange(14)
_MAX_PIECES = 60
_DOUBLINGS = 24


@frozen
class _Scaled(Controller):
    """Input `which` becomes rest + factor·(u − rest) ± blur."""

    which: int = 0
    rest: float = 0.0
    factor: float = 1.0
    blur: float = 0.0

    def add_to(
        self, graph: Graph, states: list[int], memory: list[int]
    ) -> tuple[list[int], list[int]]:
        inputs, memory = super().add_to(graph, states, memory)
        nodes = [inputs[self.which], graph.uncertain(self.blur)]
        bias = (1 - self.factor) * self.rest
        inputs[self.which] = graph.linear(nodes, [self.factor, 1.0], bias)
        return inputs, memory


class _Jacobians(NamedTuple):
    """At the factors 0 and 1, in scaled units: each is within `errors` of `middles`."""

    middles: Array
    errors: Array

    def at(self, factors: Array) -> tuple[Array, Array]:
        """The matrices, and a bound on the norm of each one's error."""
        weights = np.column_stack([1 - factors, factors])
        errors = np.tensordot(np.abs(weights), self.errors + gamma(4) * np.abs(self.middles), 1)
        return np.tensordot(weights, self.middles, 1), np.linalg.norm(errors, axis=(1, 2)) * UP


def gain_margins(enclosure: Enclosure, core: Core) -> Array:
    """For each input, a [low, high] of factors with which the core's equilibrium still has a
    contracting core, though perhaps a smaller one. `core` must be proved, with `inner` positive."""
    margins = []
    for which in range(len(enclosure.loop.model.inputs)):
        with np.errstate(all="ignore"):
            jacobians = _jacobians(enclosure, core, which)
            margins.append([_furthest(jacobians, limit) for limit in (0.0, MAX_FACTOR)])
    return np.reshape(margins, (-1, 2))


def _jacobians(enclosure: Enclosure, core: Core, which: int) -> _Jacobians:
    """On a box with the equilibrium in its interior, for every value that the input has there."""
    center, size, controller = core.frame.center, core.frame.dimension, enclosure.loop.controller
    assert controller is not None
    radii = 2 * core.floor * core.frame.half_widths_upper + gamma(4) * np.abs(center) + TINY
    found = enclosure.over_boxes(center[None], radii)
    variable = len(enclosure.loop.model.states) + which
    low, high = float(found.low[0, variable]), float(found.high[0, variable])
    blur = 2 * (high - low) + gamma(8) * abs(low) + TINY
    scales = np.exp2(np.round(np.log2(core.frame.half_widths_upper)))
    fields = {name: getattr(controller, name) for name in Controller.__dataclass_fields__}
    middles, errors = [], []
    for factor in (0.0, 1.0):
        scaled = enclosure.with_controller(
            _Scaled(**fields, which=which, rest=low, factor=factor, blur=blur)
        )
        middle, error = jacobian_bounds(scaled, center, np.diag(radii), size, np.diag(scales))
        middles.append(middle[0] / scales[:, None])
        errors.append((np.abs(middle - middle[0]) + error).max(axis=0) / scales[:, None] * UP)
    return _Jacobians(np.array(middles), np.array(errors))


def _furthest(jacobians: _Jacobians, limit: float) -> float:
    """How far from 1 towards `limit` the factors are covered by pieces that each contract."""
    reached = 1.0
    for _ in range(_MAX_PIECES):
        steps = _STEPS * (max(reached, 1.0) if limit > 1 else -1.0)
        ends = np.clip(reached + steps, 0.0, MAX_FACTOR)
        passed = _contract(jacobians, reached, ends)
        if not passed.any():
            break
        reached, previous = float(ends[passed.argmax()]), reached
        if reached == limit or abs(reached - previous) < 5e-4 * previous:
            break
    return reached


def _contract(jacobians: _Jacobians, start: float, ends: Array) -> BoolArray:
    """For each end, whether one norm shrinks with every factor from `start` to it."""
    shapes = _lyapunov_shapes(jacobians.at(0.5 * (start + ends))[0])
    size, passed = shapes.shape[1], is_positive_definite(shapes)
    largest = np.linalg.norm(shapes, axis=(1, 2)) * UP
    # The norm is convex in the matrix, so the two ends decide.
    for factors in (np.full(len(ends), start), ends):
        matrices, errors = jacobians.at(factors)
        norms = np.linalg.norm(matrices, axis=(1, 2)) * UP
        decrease = shapes - matrices.swapaxes(1, 2) @ shapes @ matrices
        slack = largest * (errors * (2 * norms + errors) + gamma(2 * size + 8) * (1 + norms**2))
        passed &= is_positive_definite(decrease - 2 * slack[:, None, None] * np.eye(size))
    return passed


def _lyapunov_shapes(matrices: Array) -> Array:
    """Symmetric P with P − AᵀPA near I, for each stable A. Any P would be as sound."""
    shapes = np.broadcast_to(np.eye(matrices.shape[1]), matrices.shape)
    for _ in range(_DOUBLINGS):
        shapes, matrices = shapes + matrices.swapaxes(1, 2) @ shapes @ matrices, matrices @ matrices
    return 0.5 * (shapes + shapes.swapaxes(1, 2))
