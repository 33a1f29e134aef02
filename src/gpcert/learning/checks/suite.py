"""All the checks of a model."""

from dataclasses import replace

import numpy as np
import scipy.spatial

from gpcert._base.errors import first_few
from gpcert._base.values import Array, IntArray
from gpcert._base.wording import named
from gpcert.learning.checks.cross_validation import CrossValidation
from gpcert.learning.checks.errors import error_findings
from gpcert.learning.checks.faults import Fault, finding
from gpcert.learning.checks.inputs import input_findings
from gpcert.learning.spikes import outlier_threshold, robust_std
from gpcert.learning.subset import evenly
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Finding, Model

_ROWS_PER_COEFFICIENT = 4
_LISTED, _TYPICAL_ROWS, _AROUND = 8, 1000, 30
# Disturbances pass as the tail of the noise unless one is this many robust standard deviations, or
# together they add this share to the variance.
_GROSS_SIGMAS, _HARMFUL_VARIANCE = 15.0, 0.3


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
    fault = Fault(f"Left out of the fit as faults of a sensor: {_listed(data, spikes)}")
    return finding("spikes", [fault], "")


def disturbance_finding(model: Model, data: Transitions, outliers: IntArray) -> Finding:
    """`outliers` were kept in the fit, since nothing shows them to be faults of a sensor."""
    passed = finding("disturbances", [], "No disturbance is far beyond the noise.")
    if not outliers.size:
        return passed
    # A rig is often noisier in one corner, so each is compared with the rows around it too.
    points = data.standardised
    around = scipy.spatial.KDTree(points).query(points[outliers], min(_AROUND, len(data)))[1]
    tested = data[np.concatenate([outliers, around.ravel(), evenly(len(data), _TYPICAL_ROWS)])]
    means, stds = model.moments(tested.rows)
    errors = np.nan_to_num(np.abs(tested.successors - means)) / np.where(stds > 0, stds, np.inf)
    for name, column in zip(data.states, errors.T, strict=True):
        sizes, local, typical = np.split(column, [len(outliers), len(outliers) + around.size])
        usual = np.maximum(robust_std(local.reshape(around.shape)), robust_std(typical))
        is_large, jumps = sizes > outlier_threshold(usual), sizes / np.maximum(usual, 1e-9)
        is_harmful = np.sum(jumps[is_large] ** 2) > _HARMFUL_VARIANCE * len(data)
        if is_harmful or (jumps[is_large] > _GROSS_SIGMAS).any():
            fault = Fault(
                f"{name} jumps by up to {jumps[is_large].max():.0f} times its usual "
                "noise, which Gaussian noise cannot stand for. No later reading shows that the "
                "sensor was at fault. If it was, empty those cells of the log. If not, log the "
                "cause as an input, or give a noise_std as large as the jumps. They are in "
                + _listed(data, outliers[is_large]),
                True,
            )
            return finding("disturbances", [fault], "")
    return passed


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
