"""Which states have a sensor of their own, and which are lags or rates of other readings."""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.learning.prior_fit import copied_variables
from gpcert.learning.transitions import Transitions

# A rate may differ from its source's change by this share of its noise, for a logger's rounding.
_RATE_MISFIT = 0.02


class Rate(NamedTuple):
    """The log has state⁺ = factor·(source⁺ − source), so the two have one equation between them."""

    state: int
    source: int
    factor: float


class Sensors(NamedTuple):
    """The readings' errors follow v⁺ = memory·v + loading·ε, where ε is the sensors' fresh noise.

    A state with a sensor of its own has v⁺ = ε. Other states' columns of `loading` are zero.
    A hidden state counts as having one whose readings are mere guesses, and tell nothing. Its
    variance is only that of the guess at the start of a run.
    """

    memory: Array
    loading: Array
    is_hidden: BoolArray

    @property
    def is_own(self) -> BoolArray:
        return np.diag(self.loading) != 0

    def covariance(self, variances: Array) -> Array:
        """Of v, given the variances of ε. A lag or a rate forgets each error in a few steps."""
        fresh = total = self.loading * variances @ self.loading.T
        for _ in range(len(variances)):
            total = fresh + self.memory @ total @ self.memory.T
        return total

    def stds(self, variances: Array) -> Array:
        return np.sqrt(np.diag(self.covariance(variances)))


def find_rates(data: Transitions, noise_std: Array, eligible: BoolArray) -> list[Rate]:
    """The rates among the `eligible` states. A rate of a rate comes after its source."""
    changes, found = data.successors - data.starts, {}
    squares = np.sum(changes**2, axis=0)
    for state in np.flatnonzero(eligible).tolist():
        for source in np.flatnonzero(eligible & (squares > 0)).tolist():
            factor = data.successors[:, state] @ changes[:, source] / squares[source]
            misfit = np.sqrt(
                np.mean((data.successors[:, state] - factor * changes[:, source]) ** 2)
            )
            if source != state and factor and misfit < _RATE_MISFIT * noise_std[state]:
                found[state] = Rate(state, source, float(factor))
    ordered: list[Rate] = []
    for _ in found:
        for rate in found.values():
            is_ready = rate.source not in found or found[rate.source] in ordered
            if is_ready and rate.source not in [other.source for other in ordered]:
                ordered.append(rate)
    return ordered


def find_sensors(data: Transitions, rates: list[Rate], is_exact: BoolArray) -> Sensors:
    """An exact state is a lag, or follows the user's formula, which a noisy reading could not."""
    count = len(data.states)
    memory, loading = np.zeros((count, count)), np.diag(np.where(is_exact, 0.0, 1.0))
    for state, source in copied_variables(data).items():
        if is_exact[state] and source < count and source != state:
            memory[state, source] = 1.0
    for state, source, factor in rates:
        memory[state] = factor * (memory[source] - np.eye(count)[source])
        loading[state] = factor * loading[source]
    return Sensors(memory, loading, np.zeros(count, bool))
