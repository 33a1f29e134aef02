"""Proving a certificate again, from what it stores, by the proof steps alone."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from gpcert._base.budget import Progress
from gpcert._base.errors import InputError, ProofError, first_few
from gpcert.app.sections import SECTIONS, verifier
from gpcert.model.dynamics import Model
from gpcert.model.gp.posterior import Posterior
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.rounding import gamma
from gpcert.results.base import Certificate, Result

# For each key of [model] that may be left out to be fitted, the fields that hold it.
_FITTED_FIELDS = {
    "lengthscales": {"lengthscales"},
    "signal_std": {"signal_std"},
    "noise_std": {"noise_std", "noise_variance"},
}
# The weights are checked against the data, and no claim rests on the model checks.
_DERIVED_FIELDS = {"weights", "findings", "scores", "log_settings"}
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
    if problem is not None:
        _require_same_problem(result, problem, fitted)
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
    lines += [f"  {line}" for line in (result.reading(), *result.proved_details())]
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


def _require_same_problem(result: Certificate, problem: Problem, fitted: Collection[str]) -> None:
    free = _DERIVED_FIELDS.union(
        set(SECTIONS) - {result.section}, *(_FITTED_FIELDS[key] for key in fitted)
    )
    places = list(_differences(result.problem, problem, free, ""))
    if places:
        raise ProofError(f"it is about another problem; they differ in {first_few(places, 4)}")


def _differences(stored: Any, given: Any, free: set[str], place: str) -> Iterator[str]:
    if dataclasses.is_dataclass(given) and type(stored) is type(given):
        for name in (field.name for field in dataclasses.fields(given) if field.name not in free):
            inner = f"{place}.{name}" if place else name
            # A control law may have weights and length scales too, and no fit chooses those.
            below = set() if name == "controller" else free
            yield from _differences(getattr(stored, name), getattr(given, name), below, inner)
    elif isinstance(given, tuple) and isinstance(stored, tuple) and len(stored) == len(given):
        for number, (one, other) in enumerate(zip(stored, given, strict=True)):
            yield from _differences(one, other, free, f"{place}[{number}]")
    elif not _same(stored, given):
        yield place


def _same(stored: Any, given: Any) -> bool:
    if not (isinstance(stored, np.ndarray) and isinstance(given, np.ndarray)):
        return np.array_equal(stored, given)
    # Least squares and gain design round differently from one machine to the next.
    scale = np.abs(given[np.isfinite(given)]).max(initial=0)
    return stored.shape == given.shape and np.allclose(stored, given, 1e-9, 1e-13 * scale)
