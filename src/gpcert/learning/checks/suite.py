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
from gpcert.learning.checks.recording import RECORDING_CHECKS, recording_findings
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Finding, Model

_ROWS_PER_COEFFICIENT = 4
_LISTED = 8


def checked(
    model: Model, data: Transitions, *, fits_prior: bool, log: Transitions | None = None
) -> Model:
    """`model` with its findings and its scores on held-out parts of `data`.

    `log` is the data with its large disturbances, if those were taken out.
    """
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
        *recording_findings(log or data),
        *input_findings(validation),
        *error_findings(validation, scores),
    )
    return replace(model, findings=findings, scores=scores)


def spike_finding(data: Transitions, spikes: IntArray) -> Finding:
    if not spikes.size:
        return finding("spikes", [], "No spikes.")
    fault = Fault(f"Left out of the fit as faults of a sensor: {_listed(data, spikes)}")
    return finding("spikes", [fault], "")


def disturbance_finding(model: Model, data: Transitions, jumps: Array) -> Finding:
    """`jumps` holds each disturbance of each state that Gaussian noise cannot stand for."""
    if not jumps.any():
        return finding("disturbances", [], "No disturbance is far beyond the noise.")
    largest = zip(data.states, np.abs(jumps).max(axis=0), strict=True)
    advice = (
        "Mend the recording first, which may be the cause."
        if any(found.stops and found.name in RECORDING_CHECKS for found in model.findings)
        else "No later reading shows that the sensor was at fault. If it was, empty those cells of "
        "the log. If not, log the cause as an input, or give a noise_std as large as the jumps."
    )
    fault = Fault(
        ", ".join(f"{name} jumps by up to {size:.3g}" for name, size in largest if size)
        + ", too far beyond the usual noise for a Gaussian to stand for, in "
        f"{_listed(data, np.flatnonzero(jumps.any(axis=1)))} {advice}",
        True,
    )
    return finding("disturbances", [fault], "")


def _listed(data: Transitions, chosen: IntArray) -> str:
    return (
        f"{len(chosen)} of {len(data)} transitions, numbers {first_few(chosen + 1, _LISTED)}. The "
        f"first goes from {named(data.variables, data.rows[chosen[0]])} to "
        f"{named(data.states, data.successors[chosen[0]])}."
    )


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
