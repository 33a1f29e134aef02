"""All the checks of a model."""

from dataclasses import replace

import numpy as np

from gpcert._base.errors import first_few
from gpcert._base.values import Array, IntArray
from gpcert._base.wording import named
from gpcert.learning.checks.cross_validation import CrossValidation
from gpcert.learning.checks.errors import error_findings
from gpcert.learning.checks.faults import Fault, finding
from gpcert.learning.checks.inputs import input_findings
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Finding, Model

_ROWS_PER_COEFFICIENT = 4
_LISTED_SPIKES = 8


def checked(model: Model, data: Transitions, *, fits_prior: bool) -> Model:
    """`model` with its findings and its scores on held-out parts of `data`."""
    needed = _ROWS_PER_COEFFICIENT * (len(data.variables) + 1)
    if not data.has_distinct_rows(needed):
        fault = Fault(
            f"The data has fewer than {needed} distinct transitions, too few to learn or test a "
            "model. Log a few hundred, over the whole range of the states and inputs.",
            True,
        )
        return replace(model, findings=(finding("data_size", [fault], ""),))
    validation = CrossValidation(model, data, fits_prior=fits_prior)
    scores = validation.scores()
    findings = (
        finding("data_size", [], f"{len(data)} transitions."),
        *input_findings(validation),
        *error_findings(validation, scores),
    )
    return replace(model, findings=findings, scores=scores)


def spike_finding(data: Transitions, spikes: IntArray) -> Finding:
    if not spikes.size:
        return finding("spikes", [], "No spikes.")
    listed = first_few(spikes + 1, _LISTED_SPIKES)
    fault = Fault(
        f"Left out of the fit as spikes: {len(spikes)} of {len(data)} transitions, numbers "
        f"{listed}. The first goes from {named(data.variables, data.rows[spikes[0]])} to "
        f"{named(data.states, data.successors[spikes[0]])}. If these are real events and not "
        "faults of a sensor, no result covers them."
    )
    return finding("spikes", [fault], "")


def noise_floor_finding(model: Model, floors: Array) -> Finding:
    """`floors` holds the least noise_std that the fit allowed each state, or 0."""
    faults = [
        Fault(
            f"{model.states[state]} has little noise beside what its GP must explain, so its "
            "noise_std rests on the noise floor "
            f"of {floors[state]:.3g}, which keeps the arithmetic sound."
        )
        for state in np.flatnonzero((floors > 0) & (model.noise_std < 1.5 * floors))
    ]
    message = f"The noise is above its floor: {named(model.states, floors)}."
    return finding("noise_floor", faults, message)
