"""`[stability]`: find the equilibrium, prove a core around it, and grow that to the basin."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from gpcert._base.budget import Budget, Progress
from gpcert.analyses.diagnosis import off_target, why_no_core
from gpcert.estimate.coverage import thin_data_share
from gpcert.estimate.linearisation import unstable_share
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.stability import StabilityQuestion
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.basin import Basin
from gpcert.proof.claims.stability.certificate import ending_of, is_on_target, tolerance_of
from gpcert.proof.claims.stability.demands import Demands, disturbance_demands, settling_demands
from gpcert.proof.claims.stability.margins import end_distance_upper, ends_within_tolerance
from gpcert.proof.claims.stability.trap import Trap
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.step import Step
from gpcert.results.stability import Coverage, StabilityResult, beyond_tolerance
from gpcert.search.core import largest_core
from gpcert.search.equilibrium import Equilibrium, find_equilibrium
from gpcert.search.stability import convergence, gains, options
from gpcert.search.stability.band import plan_stability_band
from gpcert.search.stability.growth import Growth
from gpcert.search.stability.refutation import find_refutation
from gpcert.search.stability.share import region_points
from gpcert.search.stability.traps import find_trap
from gpcert.search.workers import WorkerPool

# The share of the linearised loop's contraction that a core claims: less makes it larger.
_CONTRACTION_SHARES = (0.25, 0.05)
_FASTER_SHARES = (0.5, 0.75, 0.9)
# A core will do once the set in which its runs end is within this share of its radius.
_FLOOR_SHARE = 0.5
# The share of `seconds` for the cells of `settle`, and for those of `disturbance`.
_OPTION_SHARE = 0.25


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
    asked_for = (question.settle is not None) + (question.disturbance is not None)
    budget = Budget(seconds and (1 - asked_for * _OPTION_SHARE) * seconds, progress, executor)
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

    if problem.is_about_fixed_plant and problem.model.record is not None:
        # Runs that circle an unstable equilibrium also end in a set, but nobody asks for those.
        share = unstable_share(problem, found.point, found.jacobian)
        if share > 1 - problem.confidence:
            reason = f"About {share:.0%} of the plants that fit the log are unstable in this loop."
            return replace(result, reason=reason)

    step = Step(problem, plan_stability_band(problem, enclosure, found), enclosure)
    core = _main_core(step, found)
    if core is None or not is_on_target(problem, question, core):
        return replace(result, reason=why_no_core(step, found, core))
    if not ends_within_tolerance(core, question) and isinstance(core, Core):
        core = _tightest_core(step, found, question, core)
    slopes, converging = convergence.find_convergence(step, core) or (None, None)
    if not ends_within_tolerance(ending := ending_of(core, converging), question):
        return replace(result, reason=beyond_tolerance(problem, ending))
    budget.report("Proving a core", 1.0)
    pool = WorkerPool(executor, step, partial(Step, problem, step.plan))
    growth = Growth(step, core, found.spectral_radius, pool)
    basin = replace(growth.run(budget), uncertainty=replace(step.plan, slopes=slopes))
    thin = thin_data_share(problem.loop, region_points(basin))
    ranges = gains.find_gain_ranges(enclosure, core)
    margins = gains.stated_margins(ranges) if ranges else None
    if converging and converging.ranges:
        margins = convergence.stated_margins(converging.ranges, len(problem.model.inputs))
    result = replace(
        result,
        verdict="proved",
        basin=basin,
        coverage=Coverage(growth.share.value, thin, growth.limit, growth.share.error),
        gain_margins=margins,
        gain_ranges=ranges,
        convergence=converging,
    )

    def grown(core: Core | Trap, demands: Demands) -> Basin:
        own = Budget(seconds and _OPTION_SHARE * seconds, progress, executor)
        own.interrupted = budget.interrupted
        basin = Growth(step, core, found.spectral_radius, pool, demands).run(own)
        budget.interrupted = own.interrupted
        return basin

    return _with_options(result, step, found, core, grown) if asked_for else result


def _main_core(step: Step, found: Equilibrium) -> Core | Trap | None:
    """Against a band, a trap is the tighter. Otherwise a core proves more, and is tried first."""
    if step.has_band:
        return find_trap(step, found) or _one_step_core(step, found)
    return _one_step_core(step, found) or (find_trap(step, found) if step.is_uncertain else None)


def _one_step_core(enclosure: Step, found: Equilibrium) -> Core | None:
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
) -> Core | Trap:
    """The core whose runs end in the smallest multiple of the tolerance."""
    others = (
        largest_core(enclosure, found, share) for share in (*_FASTER_SHARES, *_CONTRACTION_SHARES)
    )
    tolerance = np.maximum(np.asarray(question.tolerance), 1e-12 * enclosure.domain.widths)

    def miss(core: Core | Trap) -> float:
        return float((end_distance_upper(core, question.target) / tolerance).max())

    best = min([first, *filter(None, others)], key=miss)
    return best if miss(best) <= 1 else min(best, find_trap(enclosure, found) or best, key=miss)


def _with_options(
    result: StabilityResult,
    step: Step,
    found: Equilibrium,
    main: Core | Trap,
    grown: Callable[[Core | Trap, Demands], Basin],
) -> StabilityResult:
    """Add the cores that serve `settle` and `disturbance` best, and grow cells for each."""
    settle, bounds, cores = result.question.settle, result.question.disturbance, []
    if isinstance(main, Core):
        cores = [main, *filter(None, (largest_core(step, found, s) for s in _FASTER_SHARES))]
    if settle is not None:
        result = replace(
            result, settle_core=options.soonest_settling(cores, settle) if cores else None
        )
        if core := options.settled_core(step, [*cores] or [main], settle):
            result = replace(
                result, settle_basin=grown(core, settling_demands(step.domain, core, settle))
            )
    if bounds is not None:
        result = replace(
            result, disturbance_core=options.most_robust(cores, bounds) if cores else None
        )
        if core := find_trap(step, found, bounds[-1]) if bounds[-1].any() else main:
            basin = grown(core, disturbance_demands(step.domain, core, bounds))
            result = replace(result, disturbance_basin=basin)
    return result
