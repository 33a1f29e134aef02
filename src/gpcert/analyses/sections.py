"""Which code answers each section of a problem. It is imported only when it is asked for."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from gpcert._base.budget import Progress
from gpcert._base.errors import explained
from gpcert._jit.gpu.devices import using_device
from gpcert.model.problem import Problem
from gpcert.results.base import Failure, Outcome

if TYPE_CHECKING:
    from gpcert.results.invariant import InvariantResult
    from gpcert.results.propagation import Propagation
    from gpcert.results.reach import ReachResult
    from gpcert.results.reach_estimate import ReachEstimate
    from gpcert.results.stability import StabilityResult
    from gpcert.results.stationary import Stationary


# For each section, the function that answers it, as `module:name` within `gpcert`.
SECTIONS = {
    "stability": "analyses.stability:stability",
    "reach": "analyses.reach:reach",
    "invariant": "analyses.invariant:invariant",
    "propagate": "analyses.distributions:propagate",
    "stationary": "analyses.distributions:stationary",
}
_USE_EXECUTOR = ("stability", "reach")
_CERTIFIED = (*_USE_EXECUTOR, "invariant")


def analysis(
    section: str, problem: Problem, executor: Executor | None = None, device: str | None = None
) -> Callable[..., Any]:
    """The function that answers that section of this problem, on the executor if it can."""
    if section == "reach" and problem.reach is not None and problem.reach.method == "quadrature":
        function = _imported("analyses.distributions:reach_by_quadrature")
    else:
        function = _imported(SECTIONS[section])
        if section in _USE_EXECUTOR:
            function = partial(function, executor=executor)
        if section in _CERTIFIED and problem.is_about_fixed_plant:
            function = partial(_imported("analyses.rig:with_nominal"), function)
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
    """Prove from which starts the loop, without noise, converges and stays in the domain.

    `problem` must have a `[stability]` section. The region is in the states' own units. The other
    analyses share these options:

    - `seconds` is how long to search, by the clock. Without it, the search stops on its own target
      for accuracy or its cap on work, and gives the same result every time.
    - `progress` is called with the name of a stage and the fraction of it that is done, 0 to 1.
    - `executor` is a `concurrent.futures.Executor` whose workers share the search. Without one,
      this machine's threads do.
    - `device` is "cpu", or "cuda" for an NVIDIA GPU.

    Raises ModelError if the model failed a blocking check.

    >>> region = gpcert.stability(gpcert.load_problem("problem.toml"))
    >>> region.verdict, region.volume, region.contains([[0.1, 0.0]])
    """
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
    """Prove from which starts a run succeeds with the probability that `[reach]` asks.

    `problem` must have that section. Starts are in the states' own units, and the horizon is in
    steps. With `method = "quadrature"` the answer is an estimate instead, and proves nothing.
    `seconds`, `progress`, `executor` and `device` are as for `gpcert.stability`.

    >>> likely = gpcert.reach(problem, seconds=60)
    >>> lower, estimate, upper = likely.bounds([[0.1, 0.0]])
    """
    return analysis("reach", problem, executor, device)(problem, seconds=seconds, progress=progress)


def invariant(
    problem: Problem, *, seconds: float | None = None, progress: Progress | None = None
) -> "InvariantResult":
    """Find an ellipsoid that holds the state, with the probability that `[invariant]` asks.

    `problem` must have that section. From any start in the ellipsoid, the state at each single step
    lies in it with that probability. With `horizon`, the whole run does. With `set`, that ellipsoid
    is tested instead. The answer is in the states' own units. `seconds` and `progress` are as for
    `gpcert.stability`.

    >>> held = gpcert.invariant(problem)
    >>> held.verdict, held.half_widths
    """
    return analysis("invariant", problem)(problem, seconds=seconds, progress=progress)


def propagate(
    problem: Problem,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
    device: str | None = None,
) -> "Propagation":
    """Estimate the state's distribution at each step, from the start that `[propagate]` gives.

    `problem` must have that section. The answer proves nothing. Its moments have a row for each
    step, in the states' own units. `seconds`, `progress` and `device` are as for
    `gpcert.stability`.

    >>> future = gpcert.propagate(problem)
    >>> future.mean[-1], future.std[-1], future.escaped[-1]
    """
    answer = analysis("propagate", problem, device=device)
    return answer(problem, seconds=seconds, progress=progress)


def stationary(
    problem: Problem,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
    device: str | None = None,
) -> "Stationary":
    """Estimate the distribution in which the runs that stay in the domain end.

    `problem` need not have a `[stationary]` section. The moments are in the states' own units, and
    the rates are per step. `seconds`, `progress` and `device` are as for `gpcert.stability`.

    >>> settled = gpcert.stationary(problem)
    >>> settled.mean, settled.std, settled.escape_rate
    """
    answer = analysis("stationary", problem, device=device)
    return answer(problem, seconds=seconds, progress=progress)


def _imported(entry: str) -> Any:
    return resolve_name(f"gpcert.{entry}")
