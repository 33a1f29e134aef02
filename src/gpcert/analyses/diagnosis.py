"""When nothing is proved: what stands in the way, and what to change."""

import numpy as np

from gpcert._base.values import Array
from gpcert._base.wording import named
from gpcert.model.control.laws import LinearLaw
from gpcert.model.problem import Problem
from gpcert.model.questions.stability import StabilityQuestion
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.certificate import tolerance_of
from gpcert.proof.claims.stability.trap import Trap
from gpcert.proof.enclosure.step import Step
from gpcert.results.stability import REFUTATION
from gpcert.search.equilibrium import Equilibrium
from gpcert.search.stability.feedforward import corrected_feedforward
from gpcert.search.trim import rest_within


def off_target(
    problem: Problem, question: StabilityQuestion, found: Equilibrium | None, *, refuted: bool
) -> tuple[str, Array | None]:
    """Why no stable equilibrium serves the target, and any feed-forward that would mend it."""
    opening = REFUTATION
    if not refuted:
        opening = (
            "No stable equilibrium was found within tolerance of the target, though one is not "
            "ruled out."
        )
    place = "The loop has no equilibrium that could be found."
    if found is not None and found.spectral_radius >= 1:
        kind = "unstable" if found.spectral_radius > 1 + 1e-9 else "not attracting"
        place = f"The nearest is {kind}."
    elif found is not None:
        place = f"The loop settles at {named(problem.states, found.point)}."
    advice, feedforward = _advice(problem, question, found)
    return f"{opening} {place} {advice}".strip(), feedforward


def _advice(
    problem: Problem, question: StabilityQuestion, found: Equilibrium | None
) -> tuple[str, Array | None]:
    """What to change. A feed-forward is advised only if, as printed, it was seen to work."""
    is_unstable = found is not None and found.spectral_radius >= 1
    move = "move the target, or widen its tolerance."
    if problem.controller is None:
        return "" if is_unstable else f"If that is right, {move}", None
    target, tolerance = question.target, tolerance_of(problem, question)
    rest = rest_within(problem.loop, problem.domain, target, tolerance)
    mended = None if rest is None else corrected_feedforward(problem, rest, target, tolerance)
    if mended is not None and mended.equilibrium.spectral_radius < 1:
        numbers = ", ".join(f"{value:.15g}" for value in mended.feedforward)
        return (
            f"With feedforward = [{numbers}], the model's equilibrium is stable and within "
            "tolerance.",
            mended.feedforward,
        )
    gain = "Check the sign and size of the gain: u = gain·(x − setpoint) has no minus sign."
    if isinstance(law := problem.controller.law, LinearLaw) and not law.gain.any():
        gain = 'The controller gives no feedback; type = "lqr" finds a gain from the model.'
    if is_unstable:
        return gain, None
    if mended is not None:
        return f"An input holds the target, but the loop is not stable there. {gain}", None
    if rest is not None:
        return (
            "An input holds the target, but no feed-forward was found that settles the loop there. "
            "Check the setpoint, to which an integrator returns.",
            None,
        )
    return f"No input within the limits was found that holds the target: {move}", None


def why_no_core(enclosure: Step, found: Equilibrium, core: Core | Trap | None) -> str:
    """Why a stable equilibrium near the target got no proof."""
    domain, means = enclosure.domain, enclosure.mean.packed.means
    if core is not None:
        return (
            "The equilibrium is too near the edge of the tolerance to be proved within it; widen "
            "`tolerance`."
        )
    to_walls = np.minimum(domain.high - found.point, found.point - domain.low) / domain.widths
    if to_walls.min() < 1e-6:
        name = enclosure.loop.states[to_walls.argmin()]
        return (
            "The equilibrium is not strictly inside the domain, so no core fits; widen the range "
            f"of {name!r}."
        )
    if enclosure.has_band:
        return (
            "No ellipsoid was found in which the loop's contraction outweighs the band of the "
            "model's error; log more steps near the equilibrium, or speed up the loop."
        )
    if enclosure.is_uncertain:
        return (
            "No ellipsoid was found in which the loop's contraction outweighs its bounded errors; "
            "reduce the errors, speed up the loop, or widen the inputs' limits."
        )
    if found.spectral_radius > 1 - 1e-4:
        return (
            "The loop is too near to instability for a contraction to be proved; add damping, or "
            "take longer steps."
        )
    if len(means.terms) and means.levels["order"][:, -1].min() <= 1:
        return (
            "The kernel is too rough to bound the model's slope at the equilibrium; try matern52 "
            "or a smoother one."
        )
    if (enclosure.at(found.point[None]).error / domain.widths).max() > 1e-7:
        return "The GP's weights are so large that rounding hides the contraction; raise noise_std."
    return (
        "No ellipsoid was found in which the loop contracts. It is probably not smooth at the "
        "equilibrium: an input at its limit, or a kink in a formula or network. Move the set "
        "point off it."
    )
