"""Propagation by simulation, with confidence intervals.

When half of the runs have escaped, the rest are copied and their weights divided. So the moments of
the survivors stay accurate however few survive, and the escaped probability stays unbiased.
"""

from collections.abc import Iterator

import numpy as np

from gpcert._base.values import Array
from gpcert.estimate.propagation.distributions import Mixture, Samples, Survivors
from gpcert.estimate.simulation.simulator import Simulator

CONFIDENCE = 0.99
_Z = 2.576  # the standard normal's quantile for that confidence, on both sides


def draw_starts(start: Mixture, runs: int, seed: int) -> Array:
    """Draw from the whole start distribution, including any part outside the domain."""
    random = np.random.default_rng(seed)
    chosen = random.choice(len(start.weights), runs, p=start.weights)
    means, stds = start.means[chosen], start.stds[chosen]
    return means + stds * random.standard_normal(means.shape)


def population_steps(
    simulator: Simulator, starts: Array, horizon: int, seed: int
) -> Iterator[Survivors]:
    """Steps 0 to `horizon`, or to the first with no survivor."""
    states, ancestors, weight = np.asfortranarray(starts), np.arange(len(starts)), 1 / len(starts)
    packed = simulator.prepare(starts, horizon)
    for step in range(horizon + 1):
        if not (inside := simulator.domain.contains(states)).all():
            ancestors, states = ancestors[inside], states.T.compress(inside, axis=1).T
        if not len(states):
            return
        yield Survivors(weight * len(states), Samples(simulator.domain, states, ancestors))
        if step == horizon:
            return
        if (copies := len(starts) // len(states)) > 1:
            states, ancestors = states.T.repeat(copies, axis=1).T, ancestors.repeat(copies)
            weight /= copies
        states = simulator.step(states, step, ancestors, packed, seed)


def half_widths(step: Survivors, runs: int) -> tuple[Array, Array, float]:
    """The half-widths of the confidence intervals for the mean, the deviation and the survival.

    Copies of one run are not independent, so each ancestor's terms are summed before squaring.
    """
    samples = step.distribution
    if not isinstance(samples, Samples):
        return np.array(np.nan), np.array(np.nan), _Z**2 / runs
    count, (mean, std) = len(samples.points), samples.moments

    def error(terms: Array) -> float:
        return _Z * float(np.linalg.norm(np.bincount(samples.ancestors, terms))) / count

    offsets = (samples.points - mean).T
    of_mean = np.array([error(offset) for offset in offsets])
    of_variance = np.array(
        [error(offset**2 - s**2) for offset, s in zip(offsets, std, strict=True)]
    )
    variance = step.survival**2 * max((error(np.ones(count)) / _Z) ** 2 - 1 / runs, 0.0)
    # Wilson's correction keeps the interval open when no run, or every run, has escaped.
    slack = _Z / (2 * runs)
    of_survival = _Z * (slack + (variance + slack**2) ** 0.5)
    return of_mean, of_variance / np.maximum(2 * std, 1e-300), of_survival
