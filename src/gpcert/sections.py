"""Which code answers each section of a problem. It is imported only when it is asked for."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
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
    takes_executor: bool = False


SECTIONS = {
    "stability": Section(
        "stability.analysis:stability",
        ("stability.result:StabilityResult",),
        "stability.proof:verify",
        takes_executor=True,
    ),
    "reach": Section(
        "reach.analysis:reach",
        ("reach.result:ReachResult", "propagation.reach_estimate:ReachEstimate"),
        "reach.proof:verify",
        takes_executor=True,
    ),
    "invariant": Section(
        "invariance.analysis:invariant",
        ("invariance.result:InvariantResult",),
        "invariance.proof:verify",
    ),
    "propagate": Section("propagation.analysis:propagate", ("propagation.result:Propagation",)),
    "stationary": Section("propagation.analysis:stationary", ("propagation.result:Stationary",)),
}


def analysis(
    section: str, problem: Problem, executor: Executor | None = None
) -> Callable[..., Any]:
    """The function that answers that section of this problem, on the executor if it can."""
    if section == "reach" and problem.reach is not None and problem.reach.method == "quadrature":
        return _imported("propagation.analysis:reach_by_quadrature")
    function = _imported(SECTIONS[section].analysis)
    return partial(function, executor=executor) if SECTIONS[section].takes_executor else function


def reach(
    problem: Problem,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
) -> "ReachResult | ReachEstimate":
    """The starts whose probability of success is provably high enough.

    With `method = "quadrature"` the answer is an estimate instead, and proves nothing.
    """
    return analysis("reach", problem, executor)(problem, seconds=seconds, progress=progress)


def verifier(section: str) -> Callable[..., None]:
    return _imported(str(SECTIONS[section].verifier))


def result_class(name: str) -> type[Result] | None:
    entries = (entry for section in SECTIONS.values() for entry in section.results)
    return next((_imported(entry) for entry in entries if entry.endswith(f":{name}")), None)


def _imported(entry: str) -> Any:
    return resolve_name(f"gpcert.analyses.{entry}")
