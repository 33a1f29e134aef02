"""From a log of outputs, or from equations with unknown constants, to a fitted, checked model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpcert._base.budget import Budget, Progress
from gpcert._base.values import Array, BoolArray
from gpcert._jit.threads import one_blas_thread
from gpcert.learning.checks.faults import Fault, finding
from gpcert.learning.checks.recording import recording_findings
from gpcert.learning.checks.suite import disturbance_finding, spike_finding
from gpcert.learning.fitting import fit_model, rough_fit
from gpcert.learning.outputs.building import Builder
from gpcert.learning.outputs.misfit import with_misfit
from gpcert.learning.outputs.physics import PhysicalFit
from gpcert.learning.outputs.states import built_steps
from gpcert.learning.settings import GpSettings, KernelChoice, read_settings
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Finding, Model
from gpcert.model.priors import Prior
from gpcert.model.sets.box import Box
from gpcert.model.structure import Structure

# Outliers are sought in a state that is large enough for most plants.
_FOR_OUTLIERS = Structure(3, 2, 0)


def fit_outputs(
    measured: Transitions,
    *,
    order: int | None,
    input_delay: int | None,
    kernel: KernelChoice,
    limits: Box | None,
    sensor_std: Array,
    progress: Progress | None,
) -> Model:
    """A model whose state gpcert builds. `measured` has the outputs as its states."""
    with one_blas_thread():
        usable, notes = _screened(measured, limits)
        builder = Builder(measured, usable, _form(measured, kernel), limits, sensor_std)
        model = builder.model(builder.choose(order, input_delay, Budget(progress=progress)))
    model = with_misfit(model, measured[usable & measured.unsaturated(limits)])
    return replace(model, findings=(*model.findings, *notes))


def fit_physics(
    measured: Transitions,
    template: Model,
    prior: Prior,
    guesses: Mapping[str, float],
    sensor_std: Array,
    settings: Mapping[str, Any],
) -> Model:
    """`settings` are keywords of `fit_model`, which takes over if no state is hidden."""
    if (box := template.saturation) is not None:
        limits = Box(box.low[template.measured], box.high[template.measured])
        measured = measured[measured.unsaturated(limits)]
    with one_blas_thread(), np.errstate(all="ignore"):
        fit = PhysicalFit(measured, template, prior, guesses, sensor_std)
        fit.run()
        if template.outputs is None:
            model = fit_model(
                measured.rows,
                measured.successors,
                prior_mean=fit.prior,
                least_signal=3 * fit.doubts(),
                **settings,
            )
        else:
            seen = np.isin(template.variables, settings["gp_inputs"] or template.variables)
            model = fit.model(_form(measured, settings["kernel"]), seen)
            model = replace(model, findings=(*model.findings, *_log_findings(measured)))
    model = replace(model, parameters=fit.parameters, saturation=template.saturation)
    return model if template.outputs is None else with_misfit(model, measured)


def _form(measured: Transitions, kernel: KernelChoice) -> GpSettings:
    return read_settings(measured, kernel, None, None, None, None)[0]


def _screened(measured: Transitions, limits: Box | None) -> tuple[BoolArray, list[Finding]]:
    """The steps with no glitch of a sensor, and what the log's own checks find."""
    inside = np.flatnonzero(measured.unsaturated(limits))
    data, is_whole = built_steps(measured[inside], _FOR_OUTLIERS)
    usable, notes = np.ones(len(measured), bool), _log_findings(measured)
    if is_whole.sum() < 4 * len(data.variables):
        return usable, notes
    data, places = data[is_whole], inside[is_whole]
    given = read_settings(data, "squared_exponential", None, None, None, None)
    training, is_spike, jumps = rough_fit(data, "linear", given)
    usable[places[is_spike]] = False
    in_outputs = np.zeros_like(measured.successors)
    in_outputs[places] = jumps[:, : len(measured.states)]
    checked = replace(training.model(None), findings=tuple(notes))
    notes += [spike_finding(measured, places[is_spike])]
    return usable, [*notes, disturbance_finding(checked, measured, in_outputs)]


def _log_findings(measured: Transitions) -> list[Finding]:
    """An input that acts late is a matter of the state here, so no shift is sought."""
    held, seams, _ = recording_findings(measured)
    names, varies = measured.variables, measured.varies
    constant = [
        Fault(f"{name} never changes, so the log says nothing of it. Log it moving.", True)
        for name, moves in zip(names, varies, strict=True)
        if not moves
    ]
    return [held, seams, finding("excitation", constant, "Every output and input moves.")]
