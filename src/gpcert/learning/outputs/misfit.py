"""Whether a model with hidden states lacks some of the rig's dynamics.

A true model's innovations are independent of all that came before, even under feedback.
"""

from dataclasses import replace

import numpy as np

from gpcert._base.values import Array
from gpcert.learning.checks.faults import Fault, finding
from gpcert.learning.inference.innovations import as_measured
from gpcert.learning.outputs.states import whole_steps
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model

MISFIT = "missing_dynamics"
_MATERIAL = 0.03  # of the innovations' variance
_LAGS, _MAX_STEPS = 12, 20_000
_LIMIT = 5.0  # standard deviations, beyond which one error counts for no more


def with_misfit(model: Model, measured: Transitions) -> Model:
    """The model with this check's finding, and with its constants' errors widened by any misfit."""
    share = float(_input_shares(model, measured).max())
    fault = Fault(
        f"Recent inputs explain {share:.0%} of the model's errors, so the rig has dynamics that "
        "the model lacks, such as an actuator's lag, or motion within a step. Nothing is proved "
        "about the rig, and fitted constants may be biased. Add them to the equations, or leave "
        "states out to have them built, with a higher order if need be."
    )
    found = finding(MISFIT, [fault] * (share > _MATERIAL), "No error follows from past inputs.")
    # Birge's ratio: the misfit's χ² for each degree of freedom.
    ratio = max(share * min(len(measured), _MAX_STEPS) / (_LAGS + 1), 1.0)
    parameters = tuple(replace(each, std=each.std * ratio**0.5) for each in model.parameters)
    return replace(model, findings=(*model.findings, found), parameters=parameters)


def _input_shares(model: Model, measured: Transitions) -> Array:
    """For each output, the share of its innovations' variance that recent inputs explain.

    What chance would explain, with three standard errors to spare, is taken off.
    """
    measured = measured[:_MAX_STEPS]
    data, is_whole = whole_steps(model, measured)
    rows, noise = as_measured(model, data)
    errors = ((data.successors - model.mean(rows)) / (noise + 1e-300))[:, model.measured]
    lags = min(_LAGS, int(np.median(np.bincount(measured.runs))) // 3)
    steps = np.arange(len(data))
    steps = steps[is_whole & (steps - np.searchsorted(measured.runs, measured.runs) >= lags)]
    inputs = measured.standardised[:, len(measured.states) :]
    terms = np.hstack([np.ones((len(steps), 1)), *(inputs[steps - lag] for lag in range(lags + 1))])
    errors = np.clip(np.nan_to_num(errors[steps]), -_LIMIT, _LIMIT)
    if len(steps) <= 2 * terms.shape[1]:
        return np.zeros(errors.shape[1])
    explained = terms @ np.linalg.lstsq(terms, errors, rcond=1e-8)[0]
    chance = (terms.shape[1] + 3 * np.sqrt(2 * terms.shape[1])) / len(steps)
    return np.maximum(
        np.mean(explained**2, axis=0) / (np.mean(errors**2, axis=0) + 1e-300) - chance, 0
    )
