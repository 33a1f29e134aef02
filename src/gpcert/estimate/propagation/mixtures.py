"""Propagation by quadrature: at each step, one Gaussian for each node that holds mass."""

from collections.abc import Iterator

import numpy as np

from gpcert._base.values import Array
from gpcert.estimate.propagation.distributions import THIN, Mixture, Survivors, gaussians_in
from gpcert.estimate.propagation.refinement import require_affordable
from gpcert.estimate.propagation.rules import Resolution, adapted_rule, widest_stds
from gpcert.estimate.propagation.transition import Transition
from gpcert.estimate.quadrature import Rule
from gpcert.estimate.simulation.simulator import Simulator

_MAX_GAUSSIANS = 2**21
# The cost of one node's prediction and bookkeeping, in multiplications.
_NODE_WORK = 300
_MAX_SEPARATE_STARTS = 1000


def mixture_steps(
    simulator: Simulator, start: Mixture, horizon: int, resolution: Resolution, step_work: float
) -> Iterator[Survivors]:
    """Steps 0 to `horizon`, or to the first with no mass. Each may take `step_work` products."""
    mixture, survival = start, start.mass
    for step in range(horizon + 1):
        yield Survivors(survival, mixture if survival > 0 else None)
        if step == horizon or survival == 0:
            return
        discretise = _start_nodes if step == 0 else _nodes
        widest = widest_stds(simulator, mixture, step)
        nodes, masses, rule = discretise(mixture, resolution, widest, step_work)
        require_affordable(len(nodes), min(_MAX_GAUSSIANS, step_work / _NODE_WORK), "Gaussians")
        if not len(nodes):
            return
        means, stds = simulator.moments(nodes, step)
        mixture = gaussians_in(start.domain, masses / masses.sum(), means, stds, rule)
        survival *= min(mixture.mass, 1.0)


def _nodes(
    mixture: Mixture, resolution: Resolution, widest: Array, step_work: float
) -> tuple[Array, Array, Rule | None]:
    """The nodes that hold mass, their masses, and the rule."""
    kept = mixture.shares >= min(resolution.cut, mixture.shares.max())
    masses = mixture.shares[kept]
    means, stds = (array.T.compress(kept, axis=1).T for array in (mixture.means, mixture.stds))
    rule = adapted_rule(Mixture(mixture.domain, masses, means, stds), resolution, widest)
    transition = Transition(rule, means, stds, resolution.reach)
    require_affordable(transition.work + rule.size, step_work, "operations a step")
    at_nodes = transition.spread(masses)
    holding = np.flatnonzero(at_nodes > resolution.cut)
    return rule.nodes(holding), at_nodes[holding], rule


def _start_nodes(
    start: Mixture, resolution: Resolution, widest: Array, step_work: float
) -> tuple[Array, Array, Rule | None]:
    """The start's Gaussians may be degenerate or far apart, so each gets a rule of its own."""
    domain, alive = start.domain, start.shares > 0
    if not start.stds.any():
        return start.means[alive], start.shares[alive], None
    require_affordable(alive.sum(), _MAX_SEPARATE_STARTS, "rules for the start")
    all_nodes, all_masses, rule = [], [], None
    stds = np.maximum(start.stds, THIN * domain.widths)
    for number in np.flatnonzero(alive):
        single = Mixture(domain, np.ones(1), start.means[[number]], stds[[number]])
        nodes, masses, rule = _nodes(single, resolution, widest, step_work / alive.sum())
        all_nodes.append(nodes)
        all_masses.append(start.shares[number] * masses)
    return np.vstack(all_nodes), np.concatenate(all_masses), rule if alive.sum() == 1 else None
