"""`[stability]`: find the equilibrium, prove a core around it, and grow that to the basin."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from gpcert._base.budget import Budget, Progress
from gpcert._base.values import Array
from gpcert.analyses.diagnosis import off_target, why_no_core
from gpcert.estimate.coverage import thin_data_share
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.stability import StabilityQuestion
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.certificate import is_on_target, tolerance_of
from gpcert.proof.claims.stability.margins import (
    disturbed_radii,
    end_distance_upper,
    ends_within_tolerance,
    largest_multiple,
    settling_radius,
)
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.step import Step
from gpcert.results.stability import Coverage, StabilityResult, beyond_tolerance
from gpcert.search.core import largest_core
from gpcert.search.equilibrium import Equilibrium, find_equilibrium
from gpcert.search.stability.gains import find_gain_ranges, stated_margins
from gpcert.search.stability.growth import Growth
from gpcert.search.stability.refutation import find_refutation
from gpcert.search.stability.share import region_points
from gpcert.search.uncertainty import planned_step
from gpcert.search.workers import WorkerPool

# The share of the linearised loop's contraction that a core claims: less makes it larger.
_CONTRACTION_SHARES = (0.25, 0.05)
_FASTER_SHARES = (0.5, 0.75, 0.9)
# A core will do once the set in which its runs end is within this share of its radius.
_FLOOR_SHARE = 0.5


def stability(
    problem: Problem,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
) -> StabilityResult:
    """The starts from which the mean dynamics provably converge without leaving the domain."""
    question = asked(problem.stability, "stability")
    problem.model.require_fit()
    budget = Budget(seconds, progress, executor)
    budget.report("Proving a core", 0.0)
    enclosure, tolerance = Enclosure(problem.loop, problem.domain), tolerance_of(problem, question)
    found = find_equilibrium(enclosure, question.target, tolerance)
    result = StabilityResult(problem, "unknown", "")
    if found is not None:
        result = replace(result, equilibrium=found.point, spectral_radius=found.spectral_radius)
    if (
        found is None
        or found.spectral_radius >= 1
        or (np.abs(found.point - question.target) > tolerance).any()
    ):
        refutation = find_refutation(enclosure, problem)
        refuted = refutation is not None
        reason, feedforward = off_target(problem, question, found, refuted=refuted)
        return replace(
            result,
            verdict="refuted" if refuted else "unknown",
            reason=reason,
            feedforward=feedforward,
            refutation=refutation,
        )

    step = planned_step(problem, enclosure)
    core = _main_core(step, found)
    if core is None or not is_on_target(problem, question, core):
        return replace(result, reason=why_no_core(step, found, core))
    if not ends_within_tolerance(core, question):
        core = _tightest_core(step, found, question, core)
        if not ends_within_tolerance(core, question):
            return replace(result, reason=beyond_tolerance(problem, core))
    result = _with_options(result, step, found, core)
    budget.report("Proving a core", 1.0)
    pool = WorkerPool(executor, step, partial(Step, problem, step.plan))
    growth = Growth(step, core, found.spectral_radius, pool)
    basin = growth.run(budget)
    thin = thin_data_share(problem.loop, region_points(basin))
    ranges = find_gain_ranges(enclosure, core)
    return replace(
        result,
        verdict="proved",
        basin=basin,
        coverage=Coverage(growth.share.value, thin, growth.limit, growth.share.error),
        gain_margins=stated_margins(ranges) if ranges else None,
        gain_ranges=ranges,
    )


def _main_core(enclosure: Step, found: Equilibrium) -> Core | None:
    if not enclosure.is_uncertain:
        cores = (largest_core(enclosure, found, share) for share in _CONTRACTION_SHARES)
        return next((core for core in cores if core is not None), None)
    # A faster rate shrinks the set in which runs end, but also the core, in which tubes must land.
    best = None
    for share in (*_FASTER_SHARES[::-1], *_CONTRACTION_SHARES):
        core = largest_core(enclosure, found, share)
        if core and (best is None or core.floor / core.radius < best.floor / best.radius):
            best = core
        if best and best.floor < _FLOOR_SHARE * best.radius:
            break
    return best


def _tightest_core(
    enclosure: Step, found: Equilibrium, question: StabilityQuestion, first: Core
) -> Core:
    """The core whose runs end in the smallest multiple of the tolerance."""
    others = (
        largest_core(enclosure, found, share) for share in (*_FASTER_SHARES, *_CONTRACTION_SHARES)
    )
    tolerance = np.maximum(np.asarray(question.tolerance), 1e-12 * enclosure.domain.widths)
    return min(
        [first, *(core for core in others if core is not None)],
        key=lambda core: (end_distance_upper(core, question.target) / tolerance).max(),
    )


def _with_options(
    result: StabilityResult, enclosure: Step, found: Equilibrium, largest: Core
) -> StabilityResult:
    """Add the cores that serve `settle` and `disturbance` best."""
    settle, bounds = result.question.settle, result.question.disturbance
    if settle is None and bounds is None:
        return result
    faster = (largest_core(enclosure, found, share) for share in _FASTER_SHARES)
    cores = [largest, *(core for core in faster if core is not None)]
    if settle is not None:
        volumes = [
            core.frame.volume_lower(max(settling_radius(core, settle), 0.0)) for core in cores
        ]
        result = replace(result, settle_core=cores[np.argmax(volumes)])
    if bounds is not None:
        result = replace(
            result, disturbance_core=max(cores, key=lambda core: _robustness(core, bounds))
        )
    return result


def _robustness(core: Core, bounds: Array) -> tuple[float, float]:
    start, _ = disturbed_radii(core, bounds) or (0.0, 0.0)
    return core.frame.volume_lower(start), largest_multiple(core, bounds.max(axis=0))
