"""Proving a certificate again, from what it stores, by the proof steps alone."""

from collections.abc import Collection

import numpy as np

from gpcert._base.budget import Progress
from gpcert._base.errors import InputError, ProofError, first_few
from gpcert.analyses.sections import verifier
from gpcert.model.dynamics import Model
from gpcert.model.gp.posterior import Posterior
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.rounding import gamma
from gpcert.results.base import Certificate, Result
from gpcert.results.comparison import differences

_OPENINGS = {
    "proved": "The certificate holds.",
    "refuted": "The refutation holds.",
    "unknown": "The verdict is unknown.",
}


@np.errstate(all="ignore")
def check(
    result: Result | Model,
    problem: Problem | None = None,
    *,
    fitted: Collection[str] = (),
    progress: Progress | None = None,
) -> None:
    """Raise ProofError unless all that the certificate claims can be proved again.

    With `problem`, it must also be about that problem. `fitted` names the hyperparameters that
    the problem left to a fit, which may then differ.
    """
    if not isinstance(result, Certificate):
        kind = "an estimate" if isinstance(result, Result) else "a model"
        raise InputError(f"this is {kind}, not a certificate, so there is no proof to check")
    model = result.problem.model
    for state, posterior in model.learned:
        if not _weights_solve_data(posterior):
            raise ProofError(f"the weights of {model.states[state]!r} do not follow from its data")
    if problem is not None and (
        places := differences(result.problem, problem, result.section, fitted)
    ):
        raise ProofError(f"it is about another problem; they differ in {first_few(places, 4)}")
    try:
        verifier(result.section)(result, progress)
    except (ArithmeticError, np.linalg.LinAlgError) as error:
        raise ProofError(f"its numbers defeat the proof's arithmetic ({error})") from None


def checked_account(
    result: Certificate, problem_name: object = None, fitted: Collection[str] = ()
) -> str:
    """What `check` has proved, once it has passed. The file's own words follow, as quotations."""
    lines, quoted = [_OPENINGS[result.verdict]], result.findings()
    if problem_name is not None:
        free = f" It leaves {', '.join(sorted(fitted))} to a fit, so those were not compared."
        lines.append(f"It is about {problem_name}.{free if fitted else ''}")
    claim = "Nothing is claimed." if result.verdict == "unknown" else result.claim()
    lines.append(f"{result.section}: {result.verdict}. {claim}")
    said = [*result.warnings(), result.reading(), *result.conditions(), *result.proved_details()]
    lines += [f"  {line}" for line in said]
    if result.reason != claim:
        quoted.insert(0, result.reason)
    if quoted:
        lines += ["The file also says this, which is not checked:", *(f"  {q!r}" for q in quoted)]
    if result.problem.model.learned:
        lines.append("The model checks are not repeated; gpcert fit makes them.")
    return "\n".join(lines)


def _weights_solve_data(posterior: Posterior) -> bool:
    """Whether (K + noise)·weights = targets, to the backward error of a Cholesky solve."""
    rows, weights, noise = posterior.rows, posterior.weights, posterior.noise_variance
    scales = np.sqrt(posterior.kernel.variance(rows) + noise)
    residuals = posterior.mean(rows) + noise * weights - posterior.targets
    allowed = gamma(4 * len(rows) + 200) * scales * (scales @ np.abs(weights))
    return bool(np.isfinite(allowed).all() and (np.abs(residuals) <= allowed).all())
