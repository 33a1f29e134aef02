"""The answer to `[invariant]`."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, BoolArray, frozen, require, set_array, set_field
from gpcert._base.wording import named, rounded_up
from gpcert.model.points import Points
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.invariance.nest import Nest
from gpcert.proof.enclosure.global_bounds import global_bound
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan
from gpcert.results.base import Certificate
from gpcert.search.invariance.quantiles import needed_radius

_CURVE = (0.5, 0.8, 0.9, 0.95, 0.99, 0.999)
_METHODS = {
    "theorem1": "Theorem 1 of Griffioen et al., with a valid bound on the mean",
    "theorem2": "Theorem 2 of Griffioen et al., with a valid bound on the mean",
    "global": "bounds that hold at every state, and so gain little from the data",
    "nested": "bounds on nested ellipsoids, from a global one inward",
    "local": "bounds on the ellipsoid itself",
}


@frozen
class InvariantResult(Certificate):
    """A proved result has `evidence`. A refuted one has a `witness`: a start in the given set.

    For one fixed plant, both rest on the band that `plan` describes.
    """

    saved_as = "invariant"
    section: ClassVar[str] = "invariant"
    evidence: Nest | None = None
    witness: Array | None = None
    plan: UncertaintyPlan = UncertaintyPlan()

    def __post_init__(self) -> None:
        question, size = question_of(self.problem), len(self.problem.states)
        require(
            (self.evidence is not None) == (self.verdict == "proved"), "only a proof has evidence"
        )
        require(
            (self.witness is not None) == (self.verdict == "refuted"),
            "only a refutation has a witness",
        )
        require(
            self.ellipsoid is None or self.ellipsoid.dimension == size, "set must span the states"
        )
        if self.witness is not None:
            set_array(self, "witness", (size,))
            require(question.set is not None, "only a given set can be refuted")
        if self.verdict != "unknown":
            # The claim is worded here, so a saved file cannot state another.
            set_field(self, "reason", (_claim if self.evidence else _refutation)(question))

    @property
    def ellipsoid(self) -> Ellipsoid | None:
        """The proved set."""
        return self.evidence.ellipsoid if self.evidence else None

    @property
    def volume(self) -> float | None:
        return self.ellipsoid.volume if self.ellipsoid else None

    @property
    def half_widths(self) -> Array | None:
        """Upper bounds on how far the set reaches from its centre, for each state."""
        return Frame.around(self.ellipsoid).half_widths_upper if self.ellipsoid else None

    @property
    def method(self) -> str | None:
        """The construction that gave the set."""
        question = question_of(self.problem)
        if self.evidence is None:
            return None
        if self.evidence.levels:
            return "nested" if self.evidence.outer else "local"
        return question.method if question.is_theorem and question.set is None else "global"

    def contains(self, points: Points) -> BoolArray:
        checked = self.problem.as_points(points)
        if self.ellipsoid is None:
            return np.zeros(len(checked), bool)
        with np.errstate(invalid="ignore", over="ignore"):
            return self.ellipsoid.contains(checked)

    def ellipsoid_at(self, probability: float) -> Ellipsoid:
        """Theorem 2's set for another probability, proved anew but not solved anew."""
        outer = self.evidence.outer if self.evidence and self.method == "theorem2" else None
        require(outer is not None, 'only a set proved with method = "theorem2" can be rescaled')
        assert outer is not None
        bound, question = global_bound(self.problem.loop), question_of(self.problem)
        risk = replace(question, probability=probability).risk
        scaled = outer.enlarged(float(np.sqrt(question.risk / risk)))
        scaled = replace(scaled, noise_radius=needed_radius(bound, risk, None))
        if not scaled.risk_upper(bound, None) <= risk:
            raise ProofError(f"the set does not rescale to the probability {probability}")
        return scaled.ellipsoid

    def volumes(self) -> dict[str, float]:
        """Corollary 1: the volume of Theorem 2's set at some usual probabilities."""
        if self.method != "theorem2":
            return {}
        return {str(probability): self.ellipsoid_at(probability).volume for probability in _CURVE}

    def details(self) -> list[str]:
        if self.witness is not None:
            return [f"One such start is {named(self.problem.states, self.witness)}."]
        if self.ellipsoid is None or self.half_widths is None:
            return []
        center, halves, domain = self.ellipsoid.center, self.half_widths, self.problem.domain
        spans = zip(self.problem.states, center, halves, strict=True)
        lines = [
            f"The set has a volume of {self.volume:.4g}, and spans "
            + ", ".join(f"{name} = {_span(at, half)}" for name, at, half in spans)
            + ".",
            f"It was proved by {_METHODS[str(self.method)]}.",
        ]
        is_stepwise = question_of(self.problem).horizon is None
        if is_stepwise:
            lines.append(
                "The claim is about each single step, not the whole run: noise may take a long "
                "run outside now and then. For whole runs, set horizon."
            )
        if not (domain.contains(center - halves) and domain.contains(center + halves)):
            lines.append(
                "The set reaches beyond the domain, which plays no part in this claim. Unless the "
                "noise is that large, it says more about missing data than about the loop."
                + (" A set for whole runs may be far smaller." if is_stepwise else "")
            )
        if volumes := self.volumes():
            listed = ", ".join(f"{volume:.4g} at {level}" for level, volume in volumes.items())
            lines.append(f"By probability, the volume is {listed}.")
        return lines

    def proved_details(self) -> list[str]:
        return self.details()

    def figures(self) -> dict[str, Any]:
        question, ellipsoid = question_of(self.problem), self.ellipsoid
        return {
            "center": ellipsoid and ellipsoid.center,
            "shape": ellipsoid and ellipsoid.shape,
            "volume": self.volume,
            "half_widths": self.half_widths,
            "probability": question.probability,
            "horizon": question.horizon,
            "method": self.method,
            "volumes": self.volumes() or None,
            "witness": self.witness,
        }


def _span(center: float, half: float) -> str:
    """A short `center ± half` that holds the exact one, however far it lies from zero."""
    shown = round(float(center), 2 - math.floor(math.log10(half))) + 0.0
    return f"{shown:.15g} ± {rounded_up(half + abs(shown - center), 3)}"


def question_of(problem: Problem) -> InvariantQuestion:
    return asked(problem.invariant, "invariant")


def _claim(question: InvariantQuestion) -> str:
    """The reason of a proved result."""
    event = (
        "the state at each single step lies in it"
        if question.horizon is None
        else f"the whole run of {question.horizon} step{'s' * (question.horizon > 1)} stays in it"
    )
    return (
        f"From any start in the {'ellipsoid' if question.set is None else 'given set'}, {event} "
        f"with probability at least {question.probability}."
    )


def _refutation(question: InvariantQuestion) -> str:
    """The reason of a refuted result."""
    return (
        "From some starts in the given set, the very next state lies in it with probability below "
        f"{question.probability}."
    )
