"""Checks on the errors that the model makes on held-out data."""

from collections.abc import Iterator

import numpy as np

from gpcert._base.values import Array
from gpcert._base.wording import named
from gpcert.learning.checks.cross_validation import CrossValidation
from gpcert.learning.checks.faults import Fault, finding
from gpcert.model.dynamics import Finding, Scores

# Errors below this share of a state's usual change in a step never make a model unfit.
_MATERIAL = 0.1
_NOISELESS = 1e-3
_WORSE, _MUCH_WORSE = 1.25, 2.0
_COVERAGE_LOW, _COVERAGE_UNFIT = 0.9, 0.7
_TAIL_SIGMAS = 4.0
_CORRELATED, _STATE_MISSING = 0.3, 0.8


def error_findings(validation: CrossValidation, scores: Scores) -> list[Finding]:
    errors, states = _Errors(validation, scores), validation.model.states
    runs = [
        finding(
            "free_run",
            errors.free_run_faults(),
            f"Held-out error over {scores.free_run_steps} steps: {named(states, scores.free_run)} "
            f"(linear model: {named(states, scores.linear_free_run)}).",
        )
    ]
    return [
        finding(
            "one_step",
            errors.one_step_faults(),
            f"Held-out error: {named(states, scores.one_step)} "
            f"(linear model: {named(states, scores.linear_one_step)}).",
        ),
        *(runs if scores.free_run_steps > 1 else []),
        finding(
            "coverage",
            errors.coverage_faults(),
            f"The 95% band holds at least {errors.coverage.min():.0%} of held-out points.",
        ),
        finding("tails", errors.tail_faults(), "Large errors are as rare as the model says."),
        finding(
            "residual_correlation",
            [*errors.serial_faults(), *errors.cross_faults()],
            "Errors are not strongly correlated, in time or between states.",
        ),
    ]


class _Errors:
    """The held-out errors of the states that are not exact."""

    def __init__(self, validation: CrossValidation, scores: Scores) -> None:
        self.validation, self.scores, self.data = validation, scores, validation.data
        is_random = validation.deviations > 0
        self.sigmas = validation.errors * is_random / np.where(is_random, validation.deviations, 1)
        self.states = [(i, self.data.states[i]) for i in np.flatnonzero(is_random.any(axis=0))]
        self.is_material = scores.one_step > _MATERIAL * self.data.change_scales
        # Without noise, errors are a smooth misfit, and bound to be correlated.
        is_noisy = validation.model.noise_std > _NOISELESS * self.data.change_scales
        self.noisy_states = [(state, name) for state, name in self.states if is_noisy[state]]
        self.coverage = np.mean(np.abs(self.sigmas) <= 1.96, axis=0)

    def one_step_faults(self) -> Iterator[Fault]:
        for state, name in self.states:
            own, linear = self.scores.one_step[state], self.scores.linear_one_step[state]
            if own > _WORSE * linear and self.is_material[state]:
                yield Fault(
                    f"{name} is predicted worse than by a linear model: {own:.3g} against "
                    f'{linear:.3g} on held-out data. Use prior_mean = "linear", or log more runs '
                    "over the whole range of the states.",
                    own > _MUCH_WORSE * linear,
                )

    def free_run_faults(self) -> Iterator[Fault]:
        own, linear, expected = self.validation.free_runs
        for state, name in self.states:
            spread = self.data.scales[state]
            # An unstable plant loses even a true model, so compare only while one could follow.
            unavoidable = np.maximum(linear[:, state], _MUCH_WORSE * expected[:, state])
            follows = np.maximum.accumulate(unavoidable) < 0.5 * spread
            last = int(follows.sum()) - 1
            error, linear_error = own[last, state], linear[last, state]
            if last > 0 and error > max(_WORSE * linear_error, _MATERIAL * spread):
                yield Fault(
                    f"Run freely for {last + 1} steps, {name} drifts by {error:.3g}, against "
                    f"{linear_error:.3g} for a linear model. Log more runs over the whole range of "
                    "the states, or raise `every`.",
                    error > max(_MUCH_WORSE * linear_error, 0.5 * spread),
                )

    def coverage_faults(self) -> Iterator[Fault]:
        chance = 2 * np.sqrt(0.05 / len(self.sigmas))
        for state, name in self.states:
            if self.coverage[state] < _COVERAGE_LOW - chance:
                yield Fault(
                    f"The 95% band of {name} holds only {self.coverage[state]:.0%} of held-out "
                    "points, so probabilities will be too hopeful. Log several separate runs, and "
                    "any quantity that drifts between them.",
                    self.coverage[state] < _COVERAGE_UNFIT - chance and self.is_material[state],
                )

    def tail_faults(self) -> Iterator[Fault]:
        for state, name in self.states:
            sizes = np.abs(self.sigmas[:, state])
            count = int(np.sum(sizes > _TAIL_SIGMAS))
            if count > 1 + len(sizes) / 1000 or sizes.max() > 1.5 * _TAIL_SIGMAS:
                worst = self.data.rows[self.validation.tested[sizes.argmax()]]
                yield Fault(
                    f"{count} of {len(sizes)} held-out errors of {name} exceed {_TAIL_SIGMAS:g} "
                    f"standard deviations; the largest, {sizes.max():.3g}, is at "
                    f"{named(self.data.variables, worst)}. Rare events are likelier than the "
                    "model says."
                )

    def serial_faults(self) -> Iterator[Fault]:
        """Held-out errors share the misfit of their stretch, and the whole model can absorb a
        true correlation, so only what shows in both counts."""
        model, tested = self.validation.model, self.validation.tested
        pairs = np.flatnonzero((np.diff(tested) == 1) & self.data.continued[tested[:-1]])
        residuals = self.data.successors[tested] - model.mean(self.data.rows[tested])
        for state, name in self.noisy_states:
            held_out, fitted = (
                _correlation(sigmas[pairs], sigmas[pairs + 1])
                for sigmas in (self.sigmas[:, state], residuals[:, state] / model.noise_std[state])
            )
            if held_out * fitted > 0 and min(abs(held_out), abs(fitted)) > _CORRELATED:
                cause = (
                    "a state is missing: log it, or add a rate (diff) or an earlier value (lag)"
                    if held_out > 0
                    else "sensor noise, which sensor_std covers unless it is given as 0"
                )
                is_large = self.scores.one_step[state] > 0.5 * self.data.change_scales[state]
                yield Fault(
                    f"Consecutive errors of {name} have correlation {held_out:.2f}. "
                    f"Probably {cause}.",
                    held_out > _STATE_MISSING and is_large,
                )

    def cross_faults(self) -> Iterator[Fault]:
        for place, (state, name) in enumerate(self.noisy_states):
            for other, other_name in self.noisy_states[:place]:
                value = _correlation(self.sigmas[:, state], self.sigmas[:, other])
                if abs(value) > 2 * _CORRELATED:
                    yield Fault(
                        f"The errors of {other_name} and {name} have correlation {value:.2f}, but "
                        "the model takes them as independent. Claims about the rig allow for it."
                    )


def _correlation(left: Array, right: Array) -> float:
    """Of errors in standard deviations, about zero. Zero unless beyond three standard errors."""
    left, right = np.clip([left, right], -_TAIL_SIGMAS, _TAIL_SIGMAS)
    value = float(left @ right / (np.linalg.norm(left) * np.linalg.norm(right) or 1.0))
    return value if value**2 * len(left) > 9 else 0.0
