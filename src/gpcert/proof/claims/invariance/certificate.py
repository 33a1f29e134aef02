"""From any start in the proved ellipsoid, the state stays in it with the stated probability."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from gpcert._base.errors import ModelError, ProofError
from gpcert._base.progress import Progress
from gpcert._base.values import Array, BoolArray, frozen, require, set_array
from gpcert.model.points import Points
from gpcert.model.problem import asked
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.certificate import Certificate
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import Nest
from gpcert.proof.claims.invariance.quantiles import needed_radius
from gpcert.proof.claims.invariance.theorems import solves
from gpcert.proof.claims.invariance.witness import staying_upper
from gpcert.proof.enclosure.global_bounds import global_bound
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan

_LISTED_PROBABILITIES = (0.5, 0.8, 0.9, 0.95, 0.99, 0.999)


@frozen
class InvariantCertificate(Certificate):
    """A proved one has `evidence`. A refuted one has a `witness`: a start in the given set.

    For one fixed plant, both rest on the band that `plan` describes.
    """

    section: ClassVar[str] = "invariant"
    evidence: Nest | None = None
    witness: Array | None = None
    plan: UncertaintyPlan = UncertaintyPlan()

    def __post_init__(self) -> None:
        question, size = self.question, len(self.problem.states)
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

    @property
    def question(self) -> InvariantQuestion:
        """What `[invariant]` asks."""
        return asked(self.problem.invariant, "invariant")

    @property
    def ellipsoid(self) -> Ellipsoid | None:
        """The proved set, or None if none is proved."""
        return self.evidence.ellipsoid if self.evidence else None

    @property
    def volume(self) -> float | None:
        """The volume of the proved set, in the states' units."""
        return self.ellipsoid.volume if self.ellipsoid else None

    @property
    def half_widths(self) -> Array | None:
        """Upper bounds on how far the set reaches from its centre, for each state."""
        return Frame.around(self.ellipsoid).half_widths_upper if self.ellipsoid else None

    @property
    def method(self) -> str | None:
        """What gave the set: "global", "nested", "local", "theorem1" or "theorem2"."""
        question = self.question
        if self.evidence is None:
            return None
        if self.evidence.levels:
            return "nested" if len(self.evidence.parts) > 1 else "local"
        return question.method if question.is_theorem and question.set is None else "global"

    @property
    def valid_steps(self) -> int | None:
        """A claim about each step of a rig holds for so many steps. None for any other claim."""
        return self.evidence.valid_steps if self.evidence else None

    def contains(self, points: Points) -> BoolArray:
        checked = self.problem.as_points(points)
        if self.ellipsoid is None:
            return np.zeros(len(checked), bool)
        with np.errstate(invalid="ignore", over="ignore"):
            return self.ellipsoid.contains(checked)

    def ellipsoid_at(self, probability: float) -> Ellipsoid:
        """Theorem 2's set for another probability, rescaled and proved again with no search.

        >>> result.ellipsoid_at(0.99).volume
        """
        outer = self.evidence.outer if self.evidence and self.method == "theorem2" else None
        require(outer is not None, 'only a set proved with method = "theorem2" can be rescaled')
        assert outer is not None
        bound, question = global_bound(self.problem.loop), self.question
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
        return {
            str(probability): self.ellipsoid_at(probability).volume
            for probability in _LISTED_PROBABILITIES
        }

    def verify(self, progress: Progress | None = None) -> None:
        """Raise ProofError unless the verdict follows. An unknown verdict claims nothing."""
        if self.verdict == "unknown":
            return
        question, local = self.question, LocalBounds(self.problem, self.plan)
        if progress is not None:
            progress("Checking the ellipsoid", 0.0)
        if self.witness is not None and question.set is not None:
            staying = staying_upper(local.step, question.set, self.witness[None])[0]
            if not (staying < question.probability and local.is_unsaturated(question.set)):
                raise ProofError("the witness does not refute the given set")
        elif self.evidence is not None:
            given, proved = question.set, self.evidence.ellipsoid
            if given is not None and not (
                np.array_equal(given.center, proved.center)
                and np.array_equal(given.shape, proved.shape)
            ):
                raise ProofError("the evidence is not about the given set")
            try:
                risk = self.evidence.risk_upper(local, question.horizon)
                self._require_method()
            except ModelError as error:
                raise ProofError(str(error)) from None
            if not risk <= question.risk:
                raise ProofError(
                    f"the evidence proves a probability of only {max(1 - risk, 0):.6g}"
                )
            self.volumes()

    def _require_method(self) -> None:
        if self.method not in ("theorem1", "theorem2"):
            return
        assert self.evidence is not None
        outer, bound = self.evidence.outer, global_bound(self.problem.loop)
        if outer is None or not solves(self.method, bound, outer, self.question.risk):
            raise ProofError(f"the set does not solve the inequality of {self.method}")
