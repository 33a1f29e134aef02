"""Proving an invariant result again, from its evidence alone."""

import numpy as np

from gpcert._base.budget import Progress
from gpcert._base.errors import ModelError, ProofError
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.theorems import solves
from gpcert.proof.claims.invariance.witness import staying_upper
from gpcert.proof.enclosure.global_bounds import global_bound
from gpcert.results.invariant import InvariantResult, question_of


def verify(result: InvariantResult, progress: Progress | None = None) -> None:
    """Raise ProofError unless the verdict follows. An unknown result claims nothing."""
    if result.verdict == "unknown":
        return
    question, local = question_of(result.problem), LocalBounds(result.problem, result.plan)
    if progress is not None:
        progress("Checking the ellipsoid", 0.0)
    if result.witness is not None and question.set is not None:
        staying = staying_upper(local.step, question.set, result.witness[None])[0]
        if not staying < question.probability:
            raise ProofError("the witness does not refute the given set")
    elif result.evidence is not None:
        given, proved = question.set, result.evidence.ellipsoid
        if given is not None and not (
            np.array_equal(given.center, proved.center)
            and np.array_equal(given.shape, proved.shape)
        ):
            raise ProofError("the evidence is not about the given set")
        try:
            risk = result.evidence.risk_upper(local, question.horizon)
            _require_method(result)
        except ModelError as error:
            raise ProofError(str(error)) from None
        if not risk <= question.risk:
            raise ProofError(f"the evidence proves a probability of only {max(1 - risk, 0):.6g}")
        result.volumes()


def _require_method(result: InvariantResult) -> None:
    if result.method not in ("theorem1", "theorem2"):
        return
    assert result.evidence is not None
    outer, bound = result.evidence.outer, global_bound(result.problem.loop)
    if outer is None or not solves(result.method, bound, outer, question_of(result.problem).risk):
        raise ProofError(f"the set does not solve the inequality of {result.method}")
