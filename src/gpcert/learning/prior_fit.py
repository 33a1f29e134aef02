"""Fitting the prior mean, and finding the states that it gives exactly."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.values import Array, BoolArray, require, require_known
from gpcert.learning.transitions import Transitions
from gpcert.model.priors import (
    NAMED_PRIORS,
    FormulaPrior,
    LinearPrior,
    Prior,
    evaluate_prior,
)

PriorChoice = Literal["linear", "identity", "zero"] | Prior


def least_squares(data: Transitions, seen: BoolArray | bool = True) -> LinearPrior:
    """The best linear model in the `seen` variables. Where the data cannot tell, a state stays."""
    changes = data.successors - data.starts
    drift = changes.mean(axis=0)
    slopes = (
        np.linalg.lstsq(data.standardised * seen, changes - drift, rcond=1e-10)[0].T / data.scales
    )
    return LinearPrior(np.eye(*slopes.shape) + slopes, drift - slopes @ data.rows.mean(axis=0))


def chosen_prior(choice: PriorChoice, data: Transitions) -> Prior:
    if not isinstance(choice, str):
        return choice
    require_known(choice, ["linear", *NAMED_PRIORS], "prior_mean")
    if choice == "linear":
        return least_squares(data)
    return NAMED_PRIORS[choice](len(data.states), len(data.inputs))


def residuals_of(prior: Prior, data: Transitions) -> Array:
    """What the prior leaves for the GPs: (n, states)."""
    with located("prior_mean"):
        means = evaluate_prior(prior, data.variables, data.rows)
        require(means.shape == data.successors.shape, "needs one entry for each state")
        undefined = np.flatnonzero(~(np.abs(means) < 1e100).all(axis=1)) + 1
        if undefined.size:
            raise InputError(f"is not finite at transition {undefined[0]}")
    return data.successors - means


def copied_variables(data: Transitions) -> dict[int, int]:
    """Each state whose successor is a copy of a variable, such as a lag, and that variable."""
    copies = {}
    for state, successors in enumerate(data.successors.T):
        for source in np.flatnonzero(data.varies):
            if np.abs(successors - data.rows[:, source]).max() <= 1e-12 * data.scales[source]:
                copies[state] = int(source)
    return copies


def with_lags(prior: Prior, data: Transitions, eligible: BoolArray) -> Prior:
    """`prior`, but exact for each eligible state whose successor is a copy of a variable."""
    for state, source in copied_variables(data).items():
        if eligible[state]:
            prior = _copying(prior, state, source, data.variables[source])
    return prior


def with_integral(
    prior: Prior, names: Sequence[str], rate: int, source: int, factor: float
) -> Prior:
    """`prior`, but with source⁺ = source + rate⁺/factor."""
    if isinstance(prior, FormulaPrior):
        formulas = list(prior.formulas)
        formulas[source] = f"{names[source]} + ({formulas[rate]})/({factor!r})"
        return FormulaPrior(tuple(formulas))
    matrix, offset = prior.matrix.copy(), prior.offset.copy()
    matrix[source] = (np.arange(matrix.shape[1]) == source) + matrix[rate] / factor
    offset[source] = offset[rate] / factor
    return LinearPrior(matrix, offset)


def resolutions(data: Transitions) -> Array:
    """For each state, an error so small that the digits of a log may not show it."""
    relative = np.minimum(1e-5 * data.successors.std(axis=0), 1e-3 * data.change_scales)
    return relative + 1e-13 * np.abs(data.successors).max(axis=0)


def exact_states(choice: PriorChoice, residuals: Array, data: Transitions) -> BoolArray:
    """Whether each state is a copy of a variable, or follows a prior that the user gave.

    A fitted plane proves nothing by matching the log: any smooth plant is linear on a small range.
    """
    is_exact = np.abs(residuals).max(axis=0) <= resolutions(data)
    if choice == "linear":
        is_exact &= np.isin(np.arange(len(data.states)), list(copied_variables(data)))
    # A few distinct rows could agree by chance.
    return is_exact & data.has_distinct_rows(2 * len(data.variables) + 3)


def _copying(prior: Prior, state: int, source: int, name: str) -> Prior:
    if isinstance(prior, FormulaPrior):
        return FormulaPrior((*prior.formulas[:state], name, *prior.formulas[state + 1 :]))
    matrix, offset = prior.matrix.copy(), prior.offset.copy()
    matrix[state], offset[state] = np.arange(matrix.shape[1]) == source, 0.0
    return LinearPrior(matrix, offset)
