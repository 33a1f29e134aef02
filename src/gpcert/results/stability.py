"""The answer to `[stability]`.

Searches and estimates are imported where they are used, so that `check` loads none of them.
"""

from typing import Any, Literal

import numpy as np

from gpcert._base.values import Array, frozen, set_array, set_field
from gpcert._base.wording import named, rounded_down, rounded_up
from gpcert.model.problem import Problem, asked
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.certificate import StabilityCertificate
from gpcert.proof.claims.stability.margins import Ending, end_distance_upper, largest_disturbance
from gpcert.proof.claims.stability.starts import StartSet
from gpcert.proof.claims.stability.trap import Trap
from gpcert.results.base import CertifiedResult
from gpcert.results.conditions import INTERRUPTED_SEARCH

Limit = Literal["accuracy", "work", "memory", "time", "interrupt"]

REFUTATION = "No stable equilibrium in the domain lies within tolerance of the target."
_LIMITS = {
    "accuracy": "The search met its target for accuracy; --seconds searches further.",
    "work": (
        "The search reached its cap on work; --seconds searches further, and a smaller domain "
        "needs less."
    ),
    "memory": "The search reached its cap on cells; a smaller domain needs fewer.",
    "time": "The search used the time that it was given.",
    "interrupt": INTERRUPTED_SEARCH,
}


@frozen
class Coverage:
    """Estimates about a region, from samples. They are no part of the claim.

    `share_of_basin` is None if the samples cannot tell it. It is within `share_error` at about 95%
    confidence; files of format 1 do not say how far off it may be. `thin_data_share` is the share
    of the region with no logged row near, and `limit` says what stopped the search.
    """

    share_of_basin: float | None
    thin_data_share: float
    limit: Limit
    share_error: float | None = None

    def limit_sentence(self) -> str:
        """What stopped the search. It claims no accuracy that the samples could not confirm."""
        if self.limit == "accuracy" and self.share_of_basin is None:
            return "The search stopped by its own rule; --seconds searches further."
        return _LIMITS[self.limit]

    def sentence(self, basin: str) -> str:
        """The share in words. `basin` names what it is a share of."""
        share, error = self.share_of_basin, self.share_error
        if share is None:
            return (
                f"Samples cannot tell what share of the {basin} that is: the domain is too "
                "large beside the region, or runs in it are too slow."
            )
        if error is None:
            return f"The search guessed that to be {share:.0%} of the {basin}."
        # The error is rounded up to one digit, and the share gets no finer one.
        error = float(rounded_up(min(max(error, 1e-3), 1.0), 1))
        places = int(error < 0.01)
        return f"That is an estimated {share:.{places}%} ± {error:.{places}%} of the {basin}."


@frozen
class StabilityResult(StabilityCertificate, CertifiedResult):
    """The starts whose mean runs provably stay in the domain and converge.

    `StabilityCertificate` has the proved figures. `coverage` has estimates about the region, and
    `feedforward` is one that would move the equilibrium to the target, if it is not there.
    """

    saved_as = "stability"
    coverage: Coverage | None = None
    feedforward: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.feedforward is not None:
            set_array(self, "feedforward", (len(self.problem.model.inputs),))
        if self.basin is not None:
            # The claim is worded from the proof, so a saved file cannot state another.
            set_field(self, "reason", _claim(self))

    def claim(self) -> str:
        return self.reason if self.basin else REFUTATION

    def proved_details(self) -> list[str]:
        return self._lines([], []) if self.basin else []

    def reading(self) -> str:
        if self.problem.model.learned and self.problem.uncertainty == "redrawn":
            return (
                "About the GP model's mean, with no noise and no model error; not about the rig "
                "itself."
            )
        return f"{super().reading()} Process noise is left out."

    def figures(self) -> dict[str, Any]:
        from gpcert.estimate.coverage import rows_near

        figures: dict[str, Any] = {
            "equilibrium": self.equilibrium,
            "offset": self.offset,
            "spectral_radius": self.spectral_radius,
            "volume": self.volume,
        }
        if self.equilibrium is not None:
            figures["rows_near_equilibrium"] = rows_near(self.problem.loop, self.equilibrium)
        if self.feedforward is not None:
            figures["feedforward"] = self.feedforward
        if self.basin is not None:
            figures["core"] = _described(self.core) | {
                "rate": getattr(self.basin.core, "rate", None)
            }
            figures["converges"] = self.converges
            figures["largest_disturbance"] = self.largest_disturbance
        if margins := self._margins_by_input():
            figures["gain_margins"] = margins
            figures["gain_margins_about"] = self._inputs_at_rest()
        if self.end is not None:
            figures["end"] = _described(self.end)
            figures["end_within"] = self.end_within
        if self.coverage is not None:
            figures["estimated_share_of_basin"] = self.coverage.share_of_basin
            figures["share_error"] = self.coverage.share_error
            figures["thin_data_share"] = self.coverage.thin_data_share
            figures["limited_by"] = self.coverage.limit
        if self.question.settle is not None:
            figures["settle"] = _described(self.settling)
        if self.question.disturbance is not None:
            start, end = map(_described, self.disturbed)
            figures["disturbance"] = {
                "start": start,
                "end": end,
                "largest_multiple": self.largest_multiple,
            }
        return figures

    def details(self) -> list[str]:
        from gpcert.estimate.coverage import has_log, rows_near, thin_data_sentence
        from gpcert.search.trim import limit_sentences

        problem, remarks, estimates = self.problem, [], []
        if self.basin is not None:
            remarks = limit_sentences(problem.loop, problem.domain, self.basin.core.frame.center)
        if (coverage := self.coverage) is not None:
            basin = "mean's basin" if problem.is_about_fixed_plant else "true basin"
            if problem.is_about_fixed_plant and problem.model.record is not None:
                basin += " within the range of the log"
            estimates.append(f"{coverage.sentence(basin)} {coverage.limit_sentence()}")
            if has_log(problem.model):
                estimates.append(thin_data_sentence(coverage.thin_data_share))
        lines = self._lines(remarks, estimates)
        near = None if self.equilibrium is None else rows_near(problem.loop, self.equilibrium)
        if near is not None:
            lines[0] += f" Logged rows of the model near it: {near}."
        return lines

    def _lines(self, remarks: list[str], estimates: list[str]) -> list[str]:
        """The proved details, with remarks on the equilibrium and estimates about the region."""
        lines = []
        if self.equilibrium is not None:
            place = named(self.problem.states, self.equilibrium)
            lines.append(f"Equilibrium: {place}, with spectral radius {self.spectral_radius:.4g}.")
        if self.basin is not None:
            lines += [*remarks, *self._region_lines(self.basin.core, estimates)]
            lines += [*self._gain_lines(), *self._option_lines()]
        return lines

    def _region_lines(self, core: Core | Trap, estimates: list[str]) -> list[str]:
        share = rounded_down(100 * self.volume / self.problem.domain.volume)
        size = (
            f"The region's volume is at least {rounded_down(self.volume)}, {share}% of the domain."
        )
        lines = [" ".join([size, *estimates[:1]])]
        if (ends := self.end_half_widths) is not None:
            lines.append(f"Runs end within {_within(self.problem, ends)} of the equilibrium.")
            if self.question.tolerance is None:
                lines[-1] += " No tolerance was given, so the verdict puts no limit on that."
        if self.problem.is_about_fixed_plant and not self.converges:
            lines[-1] += " They are not proved to come to rest there."
        lines += estimates[1:]
        if isinstance(core, Trap):
            return lines
        bounds = zip(self.problem.states, largest_disturbance(core), strict=True)
        pushes = ", ".join(f"{name} ±{rounded_down(bound, 3)}" for name, bound in bounds)
        volume = rounded_down(core.volume_lower)
        if core.inner:
            opening = (
                f"In a core of volume {volume}, each step leaves at most "
                f"{rounded_up(core.rate, 6)} of the distance to go, as the core's shape measures "
                "it. Runs from it"
            )
        else:
            opening = f"Runs from a core of volume {volume}"
        lines.append(f"{opening} stay in it even if every step adds {pushes}.")
        return lines

    def _margins_by_input(self) -> dict[str, Array]:
        """Without the inputs for which none is proved: "×1 to ×1" would read as having none."""
        if self.gain_margins is None:
            return {}
        margins = zip(self.problem.model.inputs, self.gain_margins, strict=True)
        return {
            name: ends
            for name, ends in margins
            if rounded_up(ends[0], 3) != rounded_down(ends[1], 3)
        }

    def _gain_lines(self) -> list[str]:
        if not (margins := self._margins_by_input()):
            return []
        ranges = ", ".join(
            f"{name} ×{rounded_up(low, 3)} to ×{rounded_down(high, 3)}"
            for name, (low, high) in margins.items()
        )
        if self.convergence is not None:
            return [
                f"Gain margins, one input at a time: {ranges}. With them each plant's own resting "
                "point still attracts the runs near it. They multiply only the input's deviation "
                "from its value there, which is not the same as scaling the controller's gain."
            ]
        rest = ", ".join(f"{name} = {value:.5g}" for name, value in self._inputs_at_rest().items())
        return [
            f"Gain margins, one input at a time: {ranges}. They multiply only the input's "
            f"deviation from its value at the equilibrium ({rest}), and the core may shrink within "
            "them. They do not cover scaling the controller's gain, which under a load moves the "
            "equilibrium and may leave none."
        ]

    def _inputs_at_rest(self) -> dict[str, float]:
        assert self.equilibrium is not None
        model, rows = self.problem.model, self.problem.loop.rows(self.equilibrium[None])
        return dict(zip(model.inputs, rows[0, len(model.states) :].tolist(), strict=True))

    def _option_lines(self) -> list[str]:
        lines, settle, (start, _) = [], self.question.settle, self.disturbed
        if settle is not None and self.settling is None:
            lines.append("No start is proved to settle: `within` is below what the errors allow.")
        elif settle is not None and self.settling is not None:
            dt = self.problem.model.step_seconds
            when = f"step {settle.steps}" + (f" ({settle.steps * dt:g} s)" if dt else "")
            lines.append(
                f"Starts of volume at least {rounded_down(self.settling.volume)} are within "
                f"{named(self.problem.states, settle.within)} of the equilibrium from {when} on."
            )
        if self.question.disturbance is not None:
            outcome = "No start is proved to withstand the disturbance."
            if (ends := self.disturbed_half_widths) is not None and start is not None:
                outcome = (
                    f"Under the disturbance, runs from starts of volume at least "
                    f"{rounded_down(start.volume)} stay in the domain, and end within "
                    f"{_within(self.problem, ends)} of the equilibrium."
                )
            if self.disturbance_core is not None:
                multiple = rounded_down(min(self.largest_multiple, 1e12), 3)
                outcome += f" A core withstands {multiple} times its largest bounds, held constant."
            lines.append(outcome)
        return lines


def _claim(result: StabilityCertificate) -> str:
    ending = "converges to the equilibrium"
    if (distances := result.end_within) is not None:
        near = f"within {_within(result.problem, distances)} of the target"
        ending = f"comes {near} for good"
        if result.converges:
            ending = f"converges to the plant's own resting point, which is {near}"
    return f"Every run from the region stays in the domain and {ending}."


def beyond_tolerance(problem: Problem, core: Core | Ending) -> str:
    """Why a core's runs are not proved to end within tolerance, and the tolerance that would do."""
    question = asked(problem.stability, "stability")
    distances = end_distance_upper(core, question.target)
    causes, remedies = [], []
    if problem.controller is not None and problem.controller.has_errors:
        causes.append("the bounded errors")
        remedies.append("reduce the errors")
    if problem.is_about_fixed_plant:
        causes.append("the band of the model's error")
        remedies.append("log more steps near the equilibrium")
    enough = ", ".join(
        rounded_up(distance, 3) if distance > given else repr(float(given))
        for distance, given in zip(distances, np.asarray(question.tolerance), strict=True)
    )
    return (
        f"Runs are not proved to end within tolerance of the target: with {' and '.join(causes)}, "
        f"the proof reaches only {_within(problem, distances)}. tolerance = [{enough}] would do; "
        f"or {', or '.join(remedies)}."
    )


def _within(problem: Problem, distances: Array) -> str:
    pairs = zip(problem.states, distances, strict=True)
    return ", ".join(f"{name} ±{rounded_up(distance, 3)}" for name, distance in pairs)


def _described(ellipsoid: Ellipsoid | StartSet | None) -> dict[str, Any]:
    if ellipsoid is None:
        return {"center": None, "shape": None, "volume": 0.0}
    return {"center": ellipsoid.center, "shape": ellipsoid.shape, "volume": ellipsoid.volume}
