"""Runs whose tubes meet these demands settle in time, or withstand a disturbance.

Derivation: docs/proofs/stability.md, under "Settling and disturbances".
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array
from gpcert._jit.compiled import compiled_inline
from gpcert.model.questions.stability import Settle
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import DOWN, UP
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.margins import end_half_widths, settling_radius
from gpcert.proof.claims.stability.trap import Trap

_NO_DEADLINE = 2**62


class Demands(NamedTuple):
    """What is asked of a tube, besides staying in the domain until it lands.

    Step t adds up to row t of `disturbance`, or its last row. The tube may land only once that last
    row applies. From the `deadline` on it must lie within the second box of `walls`, as every run
    from the core does. The first box is the domain.
    """

    disturbance: Array
    deadline: int
    walls: Array  # (2, 2, states)

    @property
    def are_plain(self) -> bool:
        return self.deadline == _NO_DEADLINE and not self.disturbance.any()


def plain_demands(domain: Box) -> Demands:
    walls = np.array([[domain.low, domain.high]] * 2)
    return Demands(np.zeros((1, domain.dimension)), _NO_DEADLINE, walls)


def disturbance_demands(domain: Box, core: Core | Trap, bounds: Array) -> Demands:
    """Raises ProofError unless the core is proved under the last row of `bounds`."""
    if not (bounds[-1] <= (core.disturbance if isinstance(core, Trap) else 0.0)).all():
        raise ProofError("the core is not proved under the disturbance")
    # With no row below the last, a cell's claim also covers a run that arrives in it later.
    rows = np.maximum(bounds, bounds[-1])
    count = 1 + np.flatnonzero((rows != rows[-1]).any(axis=1)).max(initial=-1)
    return plain_demands(domain)._replace(disturbance=rows[: count + 1].copy())


def settling_demands(domain: Box, core: Core | Trap, settle: Settle) -> Demands:
    """Raises ProofError unless runs from the core keep within `settle.within`."""
    if not (settle.steps > 0 and holds_settled_runs(core, settle)):
        raise ProofError("runs from the core are not proved to settle")
    # Where runs converge, the equilibrium is itself known only to within the floor.
    reach = (settle.within - (end_half_widths(core) * UP if core.inner else 0.0)) * DOWN
    center = core.frame.center
    low, high = np.nextafter(center - reach, np.inf), np.nextafter(center + reach, -np.inf)
    late = np.maximum(low, domain.low), np.minimum(high, domain.high)
    walls = np.array([(domain.low, domain.high), late])
    return plain_demands(domain)._replace(deadline=settle.steps, walls=walls)


def holds_settled_runs(core: Core | Trap, settle: Settle) -> bool:
    """Whether runs from the core keep within `settle.within` at every step."""
    if isinstance(core, Trap):
        return core.radius <= core.low and bool((end_half_widths(core) <= settle.within).all())
    return settling_radius(core, Settle(settle.within, 0)) >= core.radius


@compiled_inline
def row_at(demands: Demands, time: int) -> int:
    """The row of `disturbance` for the step from this time."""
    return min(time, len(demands.disturbance) - 1)


@compiled_inline
def phase_at(demands: Demands, time: int) -> int:
    """Which of `walls` hold at this time."""
    return 1 if time >= demands.deadline else 0


@compiled_inline
def may_land(demands: Demands, time: int) -> bool:
    return time >= len(demands.disturbance) - 1


@compiled_inline
def rank_limit(demands: Demands, rank: int) -> int:
    """With a deadline only the core will do: a run that arrives in a cell has less time left."""
    return rank if demands.deadline == _NO_DEADLINE else 0
