"""The keys of `[model]` for a state that is not all measured, and for constants to be fitted."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpcert._base.budget import Progress
from gpcert._base.errors import located
from gpcert._base.values import Array, as_array, require, require_name
from gpcert.io.logs.reading import Log
from gpcert.io.problems.drafts.evidence import rows_above_noise
from gpcert.learning.outputs.fitting import fit_outputs, fit_physics
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model
from gpcert.model.formula.syntax import names_in, parse
from gpcert.model.priors import FormulaPrior, Prior, identity_prior

if TYPE_CHECKING:
    from gpcert.io.problems.model_section import ModelKeys

MAX_PARAMETERS = 50
_OF_THE_GPS = ("lengthscales", "signal_std", "noise_std")
# A longer step is taken unless its free runs are this much worse.
_AS_GOOD = 1.1


def built_model(
    keys: "ModelKeys",
    log: Log,
    thinned: Callable[[int], Log] | None,
    progress: Progress | None,
) -> tuple[Model, Log]:
    """With `thinned`, which reads every so many rows, the step may be chosen too."""
    assert keys.outputs is not None
    outputs = keys.outputs
    for key in (*_OF_THE_GPS, "prior_mean", "gp_inputs", "parameters", "next_states"):
        require(key not in keys.model_fields_set, f"{key} needs states, which gpcert builds here")

    def fitted(log: Log) -> Model:
        return fit_outputs(
            Transitions(outputs, keys.inputs, log.rows, log.successors),
            order=keys.order,
            input_delay=keys.input_delay,
            kernel=keys.kernel,
            limits=keys.saturation(outputs),
            sensor_std=_sensor_std(keys, outputs),
            progress=progress,
        )

    model, every = fitted(log), rows_above_noise(log.rows[:, : len(outputs)].T)
    if thinned is None or every == 1:
        return model, log
    other = fitted(longer := thinned(every))
    assert model.scores and other.scores
    ratios = (other.scores.free_run / model.scores.free_run)[: len(outputs)]
    return (other, longer) if (ratios <= _AS_GOOD).all() else (model, log)


def physical_model(
    keys: "ModelKeys", log: Log, prior: Prior | str, settings: Mapping[str, Any]
) -> Model:
    """From a prior mean with `parameters`, or over states of which some are hidden."""
    states, outputs, guesses = keys.states, keys.measured, _guesses(keys)
    hidden = [name for name in states if name not in outputs]
    require(set(outputs) <= set(states), "outputs must be among the states; or leave states out")
    require(
        not isinstance(prior, str),
        f"prior_mean must give the equations of {', '.join(hidden or guesses)}"
        + ("; or leave states out, and gpcert builds them" if hidden else ""),
    )
    assert not isinstance(prior, str)
    formulas = prior.formulas if isinstance(prior, FormulaPrior) else ()
    with located("prior_mean"):
        used = set().union(*(names_in(parse(text)) for text in formulas))
    for name in guesses:
        require(name in used, f"parameters: {name!r} is in no formula of prior_mean")
    for key in _OF_THE_GPS if hidden else ():
        require(getattr(keys, key) is None, f"{key} is always fitted if a state is hidden")
    count = len(states)
    template = Model(
        states,
        keys.inputs,
        identity_prior(count, len(keys.inputs)),
        (None,) * count,
        np.zeros(count),
    )
    template = replace(
        template, outputs=outputs if hidden else None, saturation=keys.saturation(states)
    )
    measured = Transitions(outputs, keys.inputs, log.rows, log.successors)
    return fit_physics(measured, template, prior, guesses, _sensor_std(keys, outputs), settings)


def _guesses(keys: "ModelKeys") -> dict[str, float]:
    with located("parameters"):
        require(len(keys.parameters) <= MAX_PARAMETERS, f"there may be at most {MAX_PARAMETERS}")
        for name in keys.parameters:
            require_name(name)
            require(name not in (*keys.states, *keys.inputs), f"{name!r} is a state or an input")
        return {name: as_array(name, guess, ()).item() for name, guess in keys.parameters.items()}


def _sensor_std(keys: "ModelKeys", outputs: tuple[str, ...]) -> Array:
    given = keys.given_sensor_std(outputs)
    return np.full(len(outputs), np.nan) if given is None else given
