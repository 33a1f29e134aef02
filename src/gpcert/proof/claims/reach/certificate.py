"""Proving a stored result again, with no search."""

from gpcert._base.budget import Progress
from gpcert._base.errors import ProofError
from gpcert.results.reach import ReachResult


def verify(result: ReachResult, progress: Progress | None = None) -> None:
    """Raise ProofError unless every bound of the result, and its verdict, can be proved."""
    for evidence in (result.grid, result.tubes, result.cover):
        if evidence is not None:
            evidence.verify(result.problem, progress)
    if (verdict := result.supported_verdict()) != result.verdict:
        raise ProofError(f"the stored bounds support another verdict: {verdict}")
    if result.witness is not None and not result.is_refuted_at(result.witness):
        raise ProofError("the stored start refutes nothing")
