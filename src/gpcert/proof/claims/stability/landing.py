"""A tube has landed only if it lies in the core, or in whole cells that were proved before its own.

Derivation: docs/proofs/stability.md.
"""

from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled_inline
from gpcert.proof.arithmetic.cross_section import CrossSection, level_upper
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.trap import Trap

# The rank of a node that is not wholly proved.
NEVER = np.iinfo(np.int16).max
# A box that straddles more splits of the tree than this is taken not to have landed.
MAX_FORKS = 64


class LandingSet(NamedTuple):
    """The core, and the tree of cells. A parent's rank is the larger of its children's."""

    center: Array
    metric: Array
    radius: float
    nodes: Any


def landing_set(core: Core | Trap, nodes: Any) -> LandingSet:
    return LandingSet(core.frame.center, core.frame.metric, float(core.radius), nodes)


def new_stack() -> IntArray:
    """Scratch space for `in_nodes`."""
    return np.zeros(MAX_FORKS + 1, np.int64)


@compiled_inline
def has_landed(landing: LandingSet, tube: CrossSection, rank: int, stack: IntArray) -> bool:
    """Whether the tube's part in the domain lies in the core, or in nodes of rank below `rank`."""
    in_core = level_upper(tube, landing.center, landing.metric, landing.radius) <= landing.radius
    return in_core or in_nodes(landing.nodes, tube, 0, rank, stack)


@compiled_inline
def in_nodes(nodes: Any, tube: CrossSection, least: int, stop: int, stack: IntArray) -> bool:
    """Whether the tube's box meets only nodes with least ≤ rank < stop."""
    number = top = forks = 0
    while True:
        node = nodes[number]
        if least <= node["rank"] < stop:
            if top == 0:
                return True
            top -= 1
            number = stack[top]
        elif node["child"] == 0 or forks == MAX_FORKS:
            return False
        else:
            axis, split = node["axis"], node["split"]
            # The side of the centre comes first, since a tube that fails usually fails there.
            upper = np.int64(tube.center[axis] > split)
            number = node["child"] + upper
            if tube.low[axis] < split if upper else tube.high[axis] > split:
                stack[top] = node["child"] + 1 - upper
                top, forks = top + 1, forks + 1
