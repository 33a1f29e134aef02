"""`check`, and the account that it prints."""

from collections.abc import Collection

from gpcert._base.errors import InputError, ProofError
from gpcert._base.progress import Progress
from gpcert.model.dynamics import Model
from gpcert.model.problem import Problem
from gpcert.proof.claims.checking import check_certificate
from gpcert.proof.claims.comparison import are_identical
from gpcert.results.base import CertifiedResult, Result

_OPENINGS = {
    "proved": "The certificate holds.",
    "refuted": "The refutation holds.",
    "unknown": "The verdict is unknown.",
}


def check(
    result: Result | Model,
    problem: Problem | None = None,
    *,
    fitted: Collection[str] = (),
    progress: Progress | None = None,
) -> None:
    """Prove a certificate again from what it stores, with no search.

    Raises ProofError unless all that `result` claims can be proved, and InputError if it is an
    estimate or a model. With `problem`, it must also be about that problem. `fitted` names the
    hyperparameters that the problem left to a fit, such as "lengthscales", which may then differ.
    `progress` is as for `gpcert.stability`.

    >>> gpcert.check(gpcert.load("out/stability.gpcert"))
    """
    if not isinstance(result, CertifiedResult):
        kind = "an estimate" if isinstance(result, Result) else "a model"
        raise InputError(f"this is {kind}, not a certificate, so there is no proof to check")
    check_certificate(result, problem, fitted, progress)
    if (nominal := result.nominal) is not None:
        is_same = type(nominal) is type(result) and nominal.nominal is None
        if not (is_same and are_identical(nominal.problem, result.problem.best_fit)):
            raise ProofError("its nominal result answers another question")
        check_certificate(nominal, None, (), progress)


def checked_account(
    result: CertifiedResult, problem_name: object = None, fitted: Collection[str] = ()
) -> str:
    """What `check` has proved, once it has passed. The file's own words follow, as quotations."""
    lines, quoted = [_OPENINGS[result.verdict]], result.findings()
    if problem_name is not None:
        free = f" It leaves {', '.join(sorted(fitted))} to a fit, so those were not compared."
        if result.problem.model.record is not None:
            free = " The stored model agrees with a new fit to its log."
        lines.append(f"It is about {problem_name}.{free if fitted else ''}")
    claim = "Nothing is claimed." if result.verdict == "unknown" else result.claim()
    lines.append(f"{result.section}: {result.verdict}. {claim}")
    said = [*result.warnings(), result.reading(), *result.conditions(), *result.proved_details()]
    lines += [f"  {line}" for line in said]
    if result.nominal is not None:
        lines.append(f"  For the best-fit model alone, not the rig: {result.nominal.verdict}.")
    if result.reason != claim:
        quoted.insert(0, result.reason)
    if quoted:
        lines += ["The file also says this, which is not checked:", *(f"  {q!r}" for q in quoted)]
    if result.problem.model.learned:
        lines.append("The model checks are not repeated; gpcert fit makes them.")
    return "\n".join(lines)
