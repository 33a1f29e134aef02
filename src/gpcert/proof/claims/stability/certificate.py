"""Proving a saved stability result again."""

from dataclasses import replace

import numpy as np

from gpcert._base.budget import Progress
from gpcert._base.errors import ProofError
from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.model.questions.stability import StabilityQuestion, default_tolerance
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.claims.core import Core, verify_core
from gpcert.proof.claims.stability.gains import verify_gain_margins
from gpcert.proof.claims.stability.margins import ends_within_tolerance
from gpcert.proof.claims.stability.refutation import verify_refutation
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.step import Step
from gpcert.results.stability import StabilityResult
from gpcert.search.equilibrium import spectral_radius


def tolerance_of(problem: Problem, question: StabilityQuestion) -> Array:
    if question.tolerance is None:
        return default_tolerance(problem.domain, len(problem.model.states))
    return question.tolerance


def is_on_target(problem: Problem, question: StabilityQuestion, core: Core) -> bool:
    """Whether the core's equilibrium is certainly within tolerance of the target."""
    doubt = core.floor * core.frame.half_widths_upper if core.inner else 0.0
    distance = (np.abs(core.frame.center - question.target) + doubt) * UP
    return bool((distance <= tolerance_of(problem, question)).all())


def tolerance_box(problem: Problem, question: StabilityQuestion) -> Box:
    """A box that holds every state of the domain within tolerance of the target."""
    tolerance, domain = tolerance_of(problem, question), problem.domain
    low = np.maximum(np.nextafter(question.target - tolerance, -np.inf), domain.low)
    high = np.minimum(np.nextafter(question.target + tolerance, np.inf), domain.high)
    return Box(low, high)


def verify(result: StabilityResult, progress: Progress | None = None) -> None:
    problem, basin = result.problem, result.basin
    is_proved = basin is not None and ends_within_tolerance(basin.core, result.question)
    if (result.verdict == "proved") != is_proved or (basin is None and result.cores):
        raise ProofError("the verdict does not match what is stored")
    if result.verdict == "unknown" and basin is None:
        return
    enclosure = Enclosure(problem.loop, problem.domain)
    _verify_equilibrium(enclosure, result)
    if basin is None:
        # One fixed plant may have an equilibrium that the mean lacks.
        if result.refutation is None or problem.is_about_fixed_plant:
            raise ProofError("a stable equilibrium near the target could not be ruled out")
        verify_refutation(enclosure, tolerance_box(problem, result.question), result.refutation)
        return
    step = Step(problem, basin.uncertainty, enclosure)
    for core in result.cores:
        if not np.all(core.frame.center == result.equilibrium):
            raise ProofError("a core is not centred on the stated equilibrium")
        if bool(core.inner) == step.is_uncertain:
            raise ProofError("a core does not prove the kind of convergence that is claimed")
    if not is_on_target(problem, result.question, basin.core):
        raise ProofError("the equilibrium is not within tolerance of the target")
    for core in result.cores[1:]:
        verify_core(step, core)
        end = basin.core.frame.box_level_upper(core.floor * core.frame.half_widths_upper * UP)
        if core.inner and not end <= basin.core.radius:
            raise ProofError("two cores may hold different equilibria")
    basin.verify(step, progress)
    if result.gain_margins is not None:
        verify_gain_margins(enclosure, basin.core, result.gain_margins, result.gain_ranges)


def _verify_equilibrium(enclosure: Enclosure, result: StabilityResult) -> None:
    """The equilibrium and its spectral radius are computed figures, so they are only compared."""
    if result.equilibrium is None or result.spectral_radius is None:
        return
    step, widths = enclosure.at(result.equilibrium[None]), enclosure.domain.widths
    # Only rounding is allowed for: bounded errors would excuse any point that they can hold still.
    rounding, controller = step.error[0], result.problem.controller
    if controller is not None and controller.has_errors:
        exact = enclosure.with_controller(replace(controller, sensor_error=None, input_error=None))
        rounding = exact.at(result.equilibrium[None]).error[0]
    residual, allowed = step.value[0] - result.equilibrium, 1e-6 * widths + rounding
    if not (np.isfinite(allowed) & (np.abs(residual) <= allowed)).all():
        raise ProofError("the stated equilibrium is not one")
    if result.basin is not None and not result.basin.core.inner:
        # A slow loop barely moves even far from its equilibrium. Newton's step says how far.
        slopes = np.eye(len(widths)) - step.slope[0] * widths / widths[:, None]
        if not (np.abs(np.linalg.solve(slopes, residual / widths)) <= 1e-3).all():
            raise ProofError("the stated equilibrium is not one")
    if not np.isclose(spectral_radius(step.slope[0], widths), result.spectral_radius, atol=1e-3):
        raise ProofError("the stated spectral radius is not the equilibrium's")
