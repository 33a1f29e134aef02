"""The search for gain margins: a chain of ranges of factors, each with a norm of its own."""

import numpy as np

from gpcert._base.values import Array
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.gains import (
    MAX_FACTOR,
    GainJacobians,
    GainRanges,
    gain_jacobians,
)
from gpcert.proof.claims.stability.trap import Trap
from gpcert.proof.enclosure.closed_loop import Enclosure

# The lengths that are tried for the next range, as shares of the longest.
_STEPS = 0.5 ** np.arange(14)
_MAX_RANGES_EACH_WAY = 60
_DOUBLINGS = 24
# Ranges must pass with this much more error, so that they also do with another machine's rounding.
_MARGIN = 1e-9
_INWARD = 2e-3


def find_gain_ranges(enclosure: Enclosure, core: Core | Trap) -> tuple[GainRanges, ...]:
    """One for each input, given a proved core; none unless its runs converge to a point."""
    found, size = [], core.frame.dimension
    for which in range(len(enclosure.loop.model.inputs) if core.inner else 0):
        middles, errors = gain_jacobians(enclosure, core, which)
        jacobians = GainJacobians(middles, errors + _MARGIN)
        lower, higher = _chain(jacobians, 0.0)[::-1], _chain(jacobians, MAX_FACTOR)
        factors = np.sort([1.0, *(end for end, _ in lower + higher)])
        shapes = np.reshape([shape for _, shape in lower + higher], (-1, size, size))
        found.append(GainRanges(factors, shapes))
    return tuple(found)


def stated_margins(ranges: tuple[GainRanges, ...]) -> Array:
    """For each input, a [low, high] of factors a little inside those that are proved."""
    proved = np.array([own.factors[[0, -1]] for own in ranges])
    inward = np.clip(proved * [1 + _INWARD, 1 - _INWARD], [0.0, 1.0], [1.0, np.inf])
    return np.where(proved == MAX_FACTOR, proved, inward)


@np.errstate(all="ignore")
def _chain(jacobians: GainJacobians, limit: float) -> list[tuple[float, Array]]:
    """Consecutive ranges of gain factors, from 1 towards `limit`.

    Each is given by its far end, and by the matrix P of a norm in which the loop contracts on it.
    """
    chain, reached = [], 1.0
    for _ in range(_MAX_RANGES_EACH_WAY):
        ends = np.clip(reached + _STEPS * (reached if limit > 1 else -1.0), 0.0, MAX_FACTOR)
        shapes = _lyapunov_shapes(jacobians.at(0.5 * (reached + ends))[0])
        passed = jacobians.contract(np.full(len(ends), reached), ends, shapes)
        if not passed.any():
            break
        reached, previous = float(ends[passed.argmax()]), reached
        chain.append((reached, shapes[passed.argmax()]))
        if reached == limit or abs(reached - previous) < 5e-4 * previous:
            break
    return chain


def _lyapunov_shapes(matrices: Array) -> Array:
    """P with P − AᵀPA near I, for each stable A in a stack, by doubling the series Σ AᵏᵀAᵏ."""
    shapes = np.broadcast_to(np.eye(matrices.shape[1]), matrices.shape)
    for _ in range(_DOUBLINGS):
        shapes, matrices = shapes + matrices.swapaxes(1, 2) @ shapes @ matrices, matrices @ matrices
    return shapes
