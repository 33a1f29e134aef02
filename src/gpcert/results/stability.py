"""The answer to `[stability]`."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen, require, set_array, set_field
from gpcert._base.wording import named, rounded_down, rounded_up
from gpcert.estimate.coverage import has_log, rows_near, thin_data_sentence
from gpcert.model.points import Points
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.stability import StabilityQuestion
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.basin import Basin
from gpcert.proof.claims.stability.gains import GainRanges
from gpcert.proof.claims.stability.margins import (
    INWARD,
    OUTWARD,
    disturbed_radii,
    end_distance_upper,
    ends_within_tolerance,
    largest_disturbance,
    largest_multiple,
    settling_radius,
)
from gpcert.proof.claims.stability.refutation import Refutation
from gpcert.results.base import Certificate
from gpcert.search.trim import limit_sentences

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
    "interrupt": "The search was interrupted.",
}


@frozen
class Coverage:
    """Estimates about a region, from samples. They are no part of the claim.

    `share_of_basin` is None if the samples cannot tell it. It is within `share_error` at about 95%
    confidence; files of format 1 do not say how far off it may be.
    """

    share_of_basin: float | None
    thin_data_share: float
    limit: Limit
    share_error: float | None = None

    def sentence(self, basin: str) -> str:
        share, error = self.share_of_basin, self.share_error
        if share is None:
            return (
                f"Samples cannot tell what share of the {basin} basin that is: the domain is too "
                "large beside the region, or runs in it are too slow."
            )
        if error is None:
            return f"The search guessed that to be {share:.0%} of the {basin} basin."
        # The error is rounded up to one digit, and the share gets no finer one.
        error = float(rounded_up(min(max(error, 1e-3), 1.0), 1))
        places = int(error < 0.01)
        return f"That is an estimated {share:.{places}%} ± {error:.{places}%} of the {basin} basin."


@frozen
class StabilityResult(Certificate):
    """The starts whose mean runs provably stay in the domain and converge.

    `settle_core` and `disturbance_core` are cores with the faster rates that suit those options.
    `feedforward` would move the equilibrium to the target. `gain_margins` has a [low, high] for
    each input: the factors on its deviation from rest with which a contracting core remains.
    """

    saved_as = "stability"
    section: ClassVar[str] = "stability"
    equilibrium: Array | None = None
    spectral_radius: float | None = None
    basin: Basin | None = None
    coverage: Coverage | None = None
    settle_core: Core | None = None
    disturbance_core: Core | None = None
    feedforward: Array | None = None
    gain_margins: Array | None = None
    gain_ranges: tuple[GainRanges, ...] = ()
    refutation: Refutation | None = None

    def __post_init__(self) -> None:
        asked(self.problem.stability, "stability")
        size = len(self.problem.states)
        if self.equilibrium is not None:
            set_array(self, "equilibrium", (size,))
        if self.feedforward is not None:
            set_array(self, "feedforward", (len(self.problem.model.inputs),))
        if self.gain_margins is not None:
            set_array(self, "gain_margins", (len(self.problem.model.inputs), 2))
            require(self.basin, "only a proved result has gain margins")
            require(self.equilibrium is not None, "gain margins need an equilibrium")
        require(
            (self.equilibrium is None) == (self.spectral_radius is None),
            "the equilibrium needs its spectral radius",
        )
        for core in self.cores:
            require(core.frame.dimension == size, "a core must span the loop's states")
        if self.basin is not None:
            # The claim is worded from the proof, so a saved file cannot state another.
            set_field(self, "reason", _claim(self.problem, self.basin.core))
            if not ends_within_tolerance(self.basin.core, self.question):
                # Files of format 1 held only the equilibrium to the tolerance.
                set_field(self, "verdict", "unknown")
                set_field(self, "reason", beyond_tolerance(self.problem, self.basin.core))

    @property
    def question(self) -> StabilityQuestion:
        return asked(self.problem.stability, "stability")

    @property
    def cores(self) -> list[Core]:
        cores = (self.basin.core if self.basin else None, self.settle_core, self.disturbance_core)
        return [core for core in cores if core is not None]

    @property
    def volume(self) -> float:
        """A lower bound on the volume of the proved region, in the states' units."""
        return self.basin.volume_lower if self.basin else 0.0

    @property
    def offset(self) -> Array | None:
        return None if self.equilibrium is None else self.equilibrium - self.question.target

    @property
    def core(self) -> Ellipsoid | None:
        """An ellipsoid that runs never leave, and in which they approach their end."""
        return _ellipsoid(self.basin.core, self.basin.core.radius * INWARD) if self.basin else None

    @property
    def end(self) -> Ellipsoid | None:
        """For a loop with bounded errors: the set that every run enters, and then stays in."""
        if self.basin is None or self.basin.core.inner:
            return None
        return _around(self.basin.core, self.basin.core.floor)

    @property
    def end_within(self) -> Array | None:
        """For each state, how far from the target `end` reaches."""
        if self.basin is None or self.basin.core.inner:
            return None
        return end_distance_upper(self.basin.core, self.question.target)

    @property
    def settling(self) -> Ellipsoid | None:
        """The starts that are proved to meet `settle`."""
        core, settle = self.settle_core, self.question.settle
        return _ellipsoid(core, settling_radius(core, settle) * INWARD) if core and settle else None

    @property
    def disturbed(self) -> tuple[Ellipsoid | None, Ellipsoid | None]:
        """Under `disturbance`: the starts whose runs stay in a core, and where they end."""
        core, bounds = self.disturbance_core, self.question.disturbance
        if core is None or bounds is None or (radii := disturbed_radii(core, bounds)) is None:
            return None, None
        return _ellipsoid(core, radii[0] * INWARD), _around(core, max(radii[1], 1e-12))

    def contains(self, points: Points) -> BoolArray:
        checked = self.problem.as_points(points)
        return self.basin.contains(checked) if self.basin else np.zeros(len(checked), bool)

    def claim(self) -> str:
        return self.reason if self.basin else REFUTATION

    def proved_details(self) -> list[str]:
        return replace(self, coverage=None).details() if self.basin else []

    def reading(self) -> str:
        if self.problem.model.learned and self.problem.uncertainty == "redrawn":
            return (
                "About the GP model's mean, with no noise and no model error; not about the rig "
                "itself."
            )
        return f"{super().reading()} Process noise is left out."

    def figures(self) -> dict[str, Any]:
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
            figures["core"] = _described(self.core) | {"rate": self.basin.core.rate}
            figures["largest_disturbance"] = largest_disturbance(self.basin.core)
        if self.gain_margins is not None:
            figures["gain_margins"] = dict(
                zip(self.problem.model.inputs, self.gain_margins, strict=True)
            )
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
                "largest_multiple": self._multiple(),
            }
        return figures

    def details(self) -> list[str]:
        lines = []
        if self.equilibrium is not None:
            place = named(self.problem.states, self.equilibrium)
            lines.append(f"Equilibrium: {place}, with spectral radius {self.spectral_radius:.4g}.")
            if (near := rows_near(self.problem.loop, self.equilibrium)) is not None:
                lines[-1] += f" Logged rows of the model near it: {near}."
        if self.basin is not None:
            lines += [
                *limit_sentences(
                    self.problem.loop, self.problem.domain, self.basin.core.frame.center
                ),
                *self._region_lines(self.basin.core),
                *self._gain_lines(),
                *self._option_lines(),
            ]
        return lines

    def _region_lines(self, core: Core) -> list[str]:
        share = rounded_down(100 * self.volume / self.problem.domain.volume)
        lines = [
            f"The region's volume is at least {rounded_down(self.volume)}, {share}% of the domain."
        ]
        if not core.inner:
            lines.append(
                f"Runs end within {self._reach(core, core.floor * OUTWARD)} of the equilibrium."
            )
            if self.question.tolerance is None:
                lines[-1] += " No tolerance was given, so the verdict puts no limit on that."
        if self.coverage is not None:
            basin = "mean's" if self.problem.is_about_fixed_plant else "true"
            lines[0] += f" {self.coverage.sentence(basin)} {_LIMITS[self.coverage.limit]}"
            if has_log(self.problem.model):
                lines.append(thin_data_sentence(self.coverage.thin_data_share))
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

    def _gain_lines(self) -> list[str]:
        if self.gain_margins is None:
            return []
        margins = zip(self.problem.model.inputs, self.gain_margins, strict=True)
        ranges = ", ".join(
            f"{name} ×{rounded_up(low, 3)} to ×{rounded_down(high, 3)}"
            for name, (low, high) in margins
        )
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
                f"Starts in an ellipsoid of volume {rounded_down(self.settling.volume)} are within "
                f"{named(self.problem.states, settle.within)} of the equilibrium from {when} on."
            )
        core, bounds = self.disturbance_core, self.question.disturbance
        if core is not None and bounds is not None:
            radii = disturbed_radii(core, bounds)
            outcome = "No start is proved to withstand the disturbance."
            if radii is not None and start is not None:
                outcome = (
                    "Under the disturbance, runs from an ellipsoid of volume "
                    f"{rounded_down(start.volume)} "
                    f"stay in a core, and end within {self._reach(core, radii[1] * OUTWARD)} of "
                    "the equilibrium."
                )
            multiple = rounded_down(min(self._multiple(), 1e12), 3)
            lines.append(
                f"{outcome} That core withstands {multiple} times its largest bounds, held "
                "constant."
            )
        return lines

    def _multiple(self) -> float:
        core, bounds = self.disturbance_core, self.question.disturbance
        return 0.0 if core is None or bounds is None else largest_multiple(core, bounds.max(axis=0))

    def _reach(self, core: Core, level: float) -> str:
        return _within(self.problem, level * core.frame.half_widths_upper)


def _claim(problem: Problem, core: Core) -> str:
    ending = "converges to the equilibrium"
    if not core.inner:
        distances = end_distance_upper(core, asked(problem.stability, "stability").target)
        ending = f"comes within {_within(problem, distances)} of the target for good"
    return f"Every run from the region stays in the domain and {ending}."


def beyond_tolerance(problem: Problem, core: Core) -> str:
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


def _ellipsoid(core: Core, radius: float) -> Ellipsoid | None:
    return core.frame.ellipsoid(radius) if radius > 1e-100 else None


def _around(core: Core, radius: float) -> Ellipsoid | None:
    return _ellipsoid(core, radius * core.frame.ellipsoid_slack * OUTWARD)


def _described(ellipsoid: Ellipsoid | None) -> dict[str, Any]:
    if ellipsoid is None:
        return {"center": None, "shape": None, "volume": 0.0}
    return {"center": ellipsoid.center, "shape": ellipsoid.shape, "volume": ellipsoid.volume}
