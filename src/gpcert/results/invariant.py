"""The answer to `[invariant]`."""

import math
from typing import Any

from gpcert._base.values import frozen, set_field
from gpcert._base.wording import named, rounded_up
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.proof.claims.invariance.certificate import InvariantCertificate
from gpcert.results.base import CertifiedResult

_METHODS = {
    "theorem1": "Theorem 1 of Griffioen et al., with a valid bound on the mean",
    "theorem2": "Theorem 2 of Griffioen et al., with a valid bound on the mean",
    "global": "bounds that hold at every state, and so gain little from the data",
    "nested": "bounds on nested ellipsoids, from the outermost inward",
    "local": "bounds on the ellipsoid itself",
}


@frozen
class InvariantResult(InvariantCertificate, CertifiedResult):
    """An ellipsoid that holds the state with a given probability, or the test of a given one.

    `InvariantCertificate` has the proved figures.
    """

    saved_as = "invariant"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.verdict != "unknown":
            # The claim is worded here, so a saved file cannot state another.
            claim = _claim(self.question, self.valid_steps)
            set_field(self, "reason", claim if self.evidence else _refutation(self.question))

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
        is_stepwise = self.question.horizon is None
        if is_stepwise:
            lines.append(
                "The claim is about each single step, not the whole run: noise may take a long "
                "run outside now and then. For whole runs, set horizon."
            )
        if self.valid_steps is not None:
            lines.append(
                "Nothing is known of the rig far from its log, and noise takes a run there in the "
                "end, so no claim about the rig can hold for all time."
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
        question, ellipsoid = self.question, self.ellipsoid
        return {
            "center": ellipsoid and ellipsoid.center,
            "shape": ellipsoid and ellipsoid.shape,
            "volume": self.volume,
            "half_widths": self.half_widths,
            "probability": question.probability,
            "horizon": question.horizon,
            "valid_steps": self.valid_steps,
            "method": self.method,
            "volumes": self.volumes() or None,
            "witness": self.witness,
        }


def _span(center: float, half: float) -> str:
    """A short `center ± half` that holds the exact one, however far it lies from zero."""
    shown = round(float(center), 2 - math.floor(math.log10(half))) + 0.0
    return f"{shown:.15g} ± {rounded_up(half + abs(shown - center), 3)}"


def _claim(question: InvariantQuestion, valid_steps: int | None) -> str:
    """The reason of a proved result."""
    limit = "" if valid_steps is None else f", up to step {valid_steps:,},"
    event = (
        f"the state at each single step{limit} lies in it"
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
