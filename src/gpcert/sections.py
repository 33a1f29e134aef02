"""Which code answers each section of a problem. It is imported only when it is asked for."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from gpcert.problem.problem import Problem
from gpcert.results import Result
from gpcert.search.budget import Progress

if TYPE_CHECKING:
    from gpcert.analyses.propagation.reach_estimate import ReachEstimate
    from gpcert.analyses.reach.result import ReachResult


class Section(NamedTuple):
    """Each entry is `module:name`, within `gpcert.analyses`."""

    analysis: str
    results: tuple[str, ...]
    verifier: str | None = None


SECTIONS = {
    "stability": Section(
        "stability.analysis:stability",
        ("stability.result:StabilityResult",),
        "stability.proof:verify",
    ),
    "reach": Section(
        "reach.analysis:reach",
        ("reach.result:ReachResult", "propagation.reach_estimate:ReachEstimate"),
        "reach.proof:verify",
    ),
    "invariant": Section(
        "invariance.analysis:invariant",
        ("invariance.result:InvariantResult",),
        "invariance.proof:verify",
    ),
    "propagate": Section("propagation.analysis:propagate", ("propagation.result:Propagation",)),
    "stationary": Section("propagation.analysis:stationary", ("propagation.result:Stationary",)),
}


def analysis(section: str, problem: Problem) -> Callable[..., Any]:
    """The function that answers that section of this problem."""
    if section == "reach" and problem.reach is not None and problem.reach.method == "quadrature":
        return _imported("propagation.analysis:reach_by_quadrature")
    return _imported(SECTIONS[section].analysis)


def reach(
    problem: Problem, *, seconds: float | None = None, progress: Progress | None = None
) -> "ReachResult | ReachEstimate":
    """The starts whose probability of success is provably high enough.

    With `method = "quadrature"` the answer is an estimate instead, and proves nothing.
    """
    return analysis("reach", problem)(problem, seconds=seconds, progress=progress)


def verifier(section: str) -> Callable[..., None]:
    return _imported(str(SECTIONS[section].verifier))


def result_class(name: str) -> type[Result] | None:
    entries = (entry for section in SECTIONS.values() for entry in section.results)
    return next((_imported(entry) for entry in entries if entry.endswith(f":{name}")), None)


def _imported(entry: str) -> Any:
    return resolve_name(f"gpcert.analyses.{entry}")
