"""What `gpcert fit` reports."""

from typing import Any, ClassVar

import numpy as np

from gpcert._base.files import PathLike
from gpcert._base.values import Array, frozen
from gpcert._base.wording import named, plain
from gpcert.model.dynamics import Finding, Model
from gpcert.model.gp.posterior import Posterior
from gpcert.model.priors import LinearPrior


@frozen
class FitResult:
    """A model, with its hyperparameters and the outcome of its checks."""

    section: ClassVar[str] = "fit"
    model: Model

    @property
    def exit_status(self) -> int:
        return int(any(finding.stops for finding in self.model.findings))

    def headline(self) -> str:
        findings = self.model.findings
        if stopping := [finding.name for finding in findings if finding.stops]:
            return f"the model is unfit for analysis: it failed {', '.join(stopping)}."
        if failed := [finding.name for finding in findings if not finding.passed]:
            return f"the model is usable, but note: {', '.join(failed)}."
        return "the model passed its checks." if findings else "there is no log to check against."

    def details(self) -> list[str]:
        states = [self._state_line(state) for state in range(len(self.model.states))]
        return states + [f"{_label(f)} {f.name}: {f.message}" for f in self.model.findings]

    def describe(self) -> str:
        return "\n  ".join([f"{self.section}: {self.headline()}", *self.details()])

    def summary(self) -> dict[str, Any]:
        """Plain JSON data. An infinite length scale, or a score that is lacking, is None."""
        model, count = self.model, len(self.model.states)
        prior = model.with_planes(exact=True).prior
        kernels = [_hyperparameters(gp, len(model.variables)) for gp in model.posteriors]
        if isinstance(prior, LinearPrior):
            a, b = np.hsplit(prior.matrix, [count])
            stated: Any = {"A": a, "B": b, "offset": prior.offset}
        else:
            stated = prior.formulas
        figures = {
            "states": model.states,
            "inputs": model.inputs,
            "rows": [0 if gp is None else model.steps_behind(gp) for gp in model.posteriors],
            "prior_mean": stated,
            "lengthscales": [lengthscales for lengthscales, _ in kernels],
            "signal_std": [signal_std for _, signal_std in kernels],
            "noise_std": model.noise_std,
            "sensor_std": model.sensor_std,
            "checks": {
                f.name: {"passed": f.passed, "blocking": f.blocking, "message": f.message}
                for f in model.findings
            },
        }
        return plain(figures | self._scores())

    def save(self, path: PathLike) -> None:
        """Write the model, for `[model] file`."""
        self.model.save(path)

    def __repr__(self) -> str:
        return f"<FitResult: {self.headline()}>"

    def _scores(self) -> dict[str, Any]:
        scores = self.model.scores
        figures: dict[str, Any] = {"free_run_steps": scores and scores.free_run_steps}
        for name in ("one_step", "linear_one_step", "free_run", "linear_free_run"):
            errors: Any = getattr(scores, name, None)
            figures[f"{name}_rmse"] = scores and np.sqrt(np.mean(np.square(errors)))
            figures[f"{name}_rmse_by_state"] = errors
        return figures

    def _state_line(self, state: int) -> str:
        model = self.model
        name, gp, noise = model.states[state], model.posteriors[state], model.noise_std[state]
        sensor = np.asarray(model.sensor_std)[state]
        reading = f", sensor_std {sensor:.4g}" if sensor else ""
        if gp is None:
            return f"{name}: no GP; {f'noise_std {noise:.4g}' if noise else 'exact'}{reading}."
        lengthscales, signal_std = _hyperparameters(gp, len(model.variables))
        return (
            f"{name}: a GP on {model.steps_behind(gp)} rows; signal_std {signal_std:.4g}, "
            f"noise_std {noise:.4g}{reading}; length scales {named(model.variables, lengthscales)}."
        )


def _label(finding: Finding) -> str:
    return "[ok]" if finding.passed else "[STOP]" if finding.blocking else "[note]"


def _hyperparameters(gp: Posterior | None, variables: int) -> tuple[Array, float]:
    """For an imported kernel of several parts: the shortest length scales, and the total signal."""
    terms = () if gp is None else gp.kernel.terms
    scales = [factor.lengthscales for term in terms for factor in term.factors]
    shortest = np.min([np.full(variables, np.inf), *scales], axis=0)
    return shortest, float(np.linalg.norm([term.signal_std for term in terms]))
