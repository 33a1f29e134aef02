"""The `[model]` section: a saved model, known dynamics, or a model fitted to logs."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gpcert._base.budget import Progress
from gpcert._base.errors import InputError, located
from gpcert._base.values import Array, as_array, require, require_known
from gpcert.io.logs.reading import Log, LogKeys, StoredLogKeys, read_transitions
from gpcert.io.saved import load
from gpcert.io.schema import Keys, Numbers, per_name
from gpcert.model.dynamics import Finding, Model, require_names, step_in_words
from gpcert.model.priors import NAMED_PRIORS, FormulaPrior, LinearPrior, Prior

_WITH_FILE = {"file", "uncertainty", "confidence", "accept", "dt"}
_WITHOUT_DATA = _WITH_FILE | {"states", "inputs", "prior_mean", "noise_std", "sensor_std"}
# The check on gaps fails if more than this share of the steps was left out.
_NOTABLE_LOSS = 0.05
# Steps may differ by this share, since one that is measured from time stamps is not exact.
STEP_TOLERANCE = 0.02


class LinearPriorKeys(Keys):
    A: Numbers
    B: Numbers = None
    offset: Numbers = None


class ModelKeys(LogKeys):
    data: Any = None
    rows: int | None = None
    prior_mean: Any = "linear"
    kernel: Any = "squared_exponential"
    gp_inputs: tuple[str, ...] | None = None
    lengthscales: Numbers = None
    signal_std: Numbers = None
    noise_std: Numbers = None
    sensor_std: Numbers = None
    file: Any = None
    uncertainty: Any = None
    confidence: float = 0.99
    accept: tuple[str, ...] = ()

    def model(self, folder: Path, progress: Progress | None) -> Model:
        if self.file is not None:
            self._allow_only(_WITH_FILE, "the saved model in file already holds it")
            model = self._timed(self._saved(folder))
        else:
            require_names(self.states, self.inputs)
            if self.data is None:
                self._allow_only(_WITHOUT_DATA, "without data there is no log and no GP")
            model = self._known() if self.data is None else self._fitted(folder, progress)
        return model.accepting(self.accept) if self.accept else model

    def reading(self, model: Model) -> Any:
        """`uncertainty`. By default, claims are about the rig if gpcert fitted the model."""
        if self.uncertainty is not None:
            return self.uncertainty
        return "redrawn" if model.record is None else "fixed"

    def _allow_only(self, allowed: set[str], reason: str) -> None:
        for key in sorted(self.model_fields_set - allowed):
            require(getattr(self, key) is None, f"{key} has no use here: {reason}")

    def _saved(self, folder: Path) -> Model:
        if isinstance(self.file, Model):
            return self.file
        require(isinstance(self.file, str | os.PathLike), "file must be the name of a saved model")
        saved = load(path := folder / self.file)
        require(
            isinstance(saved, Model),
            f"{path}: holds a result, not a model; save one with gpcert fit -o",
        )
        return saved

    def _timed(self, model: Model) -> Model:
        step = self.step_seconds
        require_same_step("dt says that the plant", step, model, "Leave dt out")
        if step is None or model.step_seconds is not None:
            return model
        return dataclasses.replace(model, dt=step, dt_in_seconds=True)

    def _known(self) -> Model:
        prior, count = self._prior(), len(self.states)
        if isinstance(prior, str):
            raise InputError("give data to learn from, or the dynamics as prior_mean")
        noise = per_name("noise_std", self.noise_std, self.states, np.zeros(count))
        require(self.noise_std is not None, "without data, noise_std must be given; it may be zero")
        model = Model(self.states, self.inputs, prior, (None,) * count, noise, dt=self.step_seconds)
        return dataclasses.replace(model, sensor_std=self._sensor_std())

    def _sensor_std(self) -> Array:
        zeros = np.zeros(len(self.states))
        if isinstance(self.sensor_std, int | float) and self.sensor_std == 0:
            return zeros
        return per_name("sensor_std", self.sensor_std, self.states, zeros)

    def _fitted(self, folder: Path, progress: Progress | None) -> Model:
        from gpcert.learning.fitting import fit_model

        prior = self._prior()
        log = read_transitions(self.data, self, folder)
        available = len(log.rows)
        require(
            self.rows is None or 1 <= self.rows <= available,
            f"rows must be 1 to {available}, the number of usable steps in the data",
        )
        model = fit_model(
            log.rows[: self.rows],
            log.successors[: self.rows],
            states=self.states,
            inputs=self.inputs,
            prior_mean=prior,
            kernel=self.kernel,
            gp_inputs=self.gp_inputs,
            lengthscales=self.lengthscales,
            signal_std=self.signal_std,
            noise_std=self.noise_std,
            sensor_std=None if self.sensor_std is None else self._sensor_std(),
            dt=log.dt,
            progress=progress,
        )
        settings = StoredLogKeys.to_json(self, log)
        model = dataclasses.replace(model, log_settings=settings, dt_in_seconds=log.dt_in_seconds)
        notes = [_losses(log)] if log.dropped else []
        notes += [Finding("alignment", False, False, " ".join(log.notes))] if log.notes else []
        return dataclasses.replace(model, findings=(*model.findings, *notes))

    def _prior(self) -> Prior | Literal["linear"]:
        """The prior mean, or "linear" for one that is to be fitted."""
        given, states, inputs = self.prior_mean, len(self.states), len(self.inputs)
        with located("prior_mean"):
            if isinstance(given, LinearPrior | FormulaPrior):
                return given
            if isinstance(given, Mapping):
                return self._linear_prior(LinearPriorKeys.parse(given))
            if isinstance(given, str):
                require_known(given, ["linear", *NAMED_PRIORS], "name (formulas go in a list)")
                return "linear" if given == "linear" else NAMED_PRIORS[given](states, inputs)
            require(
                isinstance(given, list | tuple) and all(isinstance(text, str) for text in given),
                "must be a name, { A, B, offset }, or a list of formulas in quotes",
            )
            require(len(given) == states, f"needs {states} formulas, one for each state")
            return FormulaPrior(tuple(given))

    def _linear_prior(self, keys: LinearPriorKeys) -> LinearPrior:
        states, inputs = len(self.states), len(self.inputs)
        on_inputs = np.zeros((states, inputs)) if keys.B is None else keys.B
        blocks = as_array("A", keys.A, (states, states)), as_array("B", on_inputs, (states, inputs))
        offset = per_name("offset", keys.offset, self.states, np.zeros(states))
        return LinearPrior(np.hstack(blocks), offset)


def require_same_step(subject: str, seconds: float | None, model: Model, remedy: str) -> None:
    """Refuse a step of `seconds` that contradicts the model's. Either may be unknown."""
    if seconds is None or model.dt is None:
        return
    is_close = abs(seconds - model.dt) <= STEP_TOLERANCE * model.dt
    require(
        is_close if model.dt_in_seconds else model.may_step_by(seconds),
        f"{subject} steps by {seconds:g} s, but the model by "
        f"{step_in_words(model.dt, in_seconds=model.dt_in_seconds)}. {remedy}",
    )


def _losses(log: Log) -> Finding:
    total = log.dropped + len(log.rows)
    message = f"{log.dropped} of {total} steps were left out for gaps, missing values or lags."
    return Finding("gaps", log.dropped <= _NOTABLE_LOSS * total, False, message)
