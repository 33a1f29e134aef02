"""Which code answers each section of a problem. It is imported only when it is asked for."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from gpcert._base.budget import Progress
from gpcert._base.errors import explained
from gpcert._jit.gpu.devices import using_device
from gpcert.model.problem import Problem
from gpcert.results.base import Failure, Outcome

if TYPE_CHECKING:
    from gpcert.results.propagation import Propagation
    from gpcert.results.reach import ReachResult
    from gpcert.results.reach_estimate import ReachEstimate
    from gpcert.results.stability import StabilityResult
    from gpcert.results.stationary import Stationary


class Section(NamedTuple):
    """Each entry is `module:name`, within `gpcert`."""

    analysis: str
    results: tuple[str, ...]
    verifier: str | None = None
    takes_executor: bool = False


SECTIONS = {
    "stability": Section(
        "analyses.stability:stability",
        ("results.stability:StabilityResult",),
        "proof.claims.stability.certificate:verify",
        takes_executor=True,
    ),
    "reach": Section(
        "analyses.reach:reach",
        ("results.reach:ReachResult", "results.reach_estimate:ReachEstimate"),
        "proof.claims.reach.certificate:verify",
        takes_executor=True,
    ),
    "invariant": Section(
        "analyses.invariant:invariant",
        ("results.invariant:InvariantResult",),
        "proof.claims.invariance.certificate:verify",
    ),
    "propagate": Section("analyses.distributions:propagate", ("results.propagation:Propagation",)),
    "stationary": Section("analyses.distributions:stationary", ("results.stationary:Stationary",)),
}


def analysis(
    section: str, problem: Problem, executor: Executor | None = None, device: str | None = None
) -> Callable[..., Any]:
    """The function that answers that section of this problem, on the executor if it can."""
    if section == "reach" and problem.reach is not None and problem.reach.method == "quadrature":
        function = _imported("analyses.distributions:reach_by_quadrature")
    else:
        function = _imported(SECTIONS[section].analysis)
        if SECTIONS[section].takes_executor:
            function = partial(function, executor=executor)
    return using_device(device)(function)


def answer_section(
    section: str,
    problem: Problem,
    seconds: float | None,
    progress: Progress | None = None,
    executor: Executor | None = None,
    device: str | None = None,
) -> Outcome:
    """One section's result, or the failure that stands in for it."""

    def named_progress(stage: str, fraction: float) -> None:
        if progress is not None:
            progress(f"{section}: {stage}", fraction)

    try:
        named_progress("starting", 0)
        answer = analysis(section, problem, executor, device)
        return answer(problem, seconds=seconds, progress=named_progress)
    except (Exception, KeyboardInterrupt) as error:
        return Failure(section, *explained(error))


def stability(
    problem: Problem,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
    device: str | None = None,
) -> "StabilityResult":
    """The starts from which the mean dynamics provably converge without leaving the domain."""
    answer = analysis("stability", problem, executor, device)
    return answer(problem, seconds=seconds, progress=progress)


def reach(
    problem: Problem,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
    device: str | None = None,
) -> "ReachResult | ReachEstimate":
    """The starts whose probability of success is provably high enough.

    With `method = "quadrature"` the answer is an estimate instead, and proves nothing.
    """
    return analysis("reach", problem, executor, device)(problem, seconds=seconds, progress=progress)


def propagate(
    problem: Problem,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
    device: str | None = None,
) -> "Propagation":
    """Estimate the state's distribution at each step, from the start in `problem.propagate`."""
    answer = analysis("propagate", problem, device=device)
    return answer(problem, seconds=seconds, progress=progress)


def stationary(
    problem: Problem,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
    device: str | None = None,
) -> "Stationary":
    """Estimate the distribution in which the runs that stay in the domain end."""
    answer = analysis("stationary", problem, device=device)
    return answer(problem, seconds=seconds, progress=progress)


def verifier(section: str) -> Callable[..., None]:
    return _imported(str(SECTIONS[section].verifier))


def _imported(entry: str) -> Any:
    return resolve_name(f"gpcert.{entry}")
