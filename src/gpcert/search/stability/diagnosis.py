"""When nothing is proved: what stands in the way, and what to change."""

from dataclasses import replace

import numpy as np

from gpcert._base.values import Array
from gpcert._base.wording import named
from gpcert.model.loop import Loop
from gpcert.model.problem import Problem
from gpcert.model.questions.stability import StabilityQuestion
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.certificate import tolerance_of
from gpcert.proof.enclosure.band.banded import BandedEnclosure
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.results.stability import REFUTATION
from gpcert.search.equilibrium import Equilibrium, find_equilibrium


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
    if found is not None and found.spectral_radius >= 1:
        kind = "unstable" if found.spectral_radius > 1 + 1e-9 else "not attracting"
        advice = "Check the sign and size of the gain: u = gain·(x − setpoint) has no minus sign."
        return (
            f"{opening} The nearest is {kind}. {advice if problem.controller else ''}".strip(),
            None,
        )
    place = "The loop has no equilibrium that could be found."
    if found is not None:
        place = f"The loop settles at {named(problem.states, found.point)}."
    feedforward = _mending_feedforward(problem, question)
    if feedforward is None:
        advice = (
            "No input within the limits holds the target: "
            if problem.controller
            else "If that is right, "
        )
        return f"{opening} {place} {advice}move the target, or widen its tolerance.", None
    numbers = ", ".join(f"{value:.6g}" for value in feedforward)
    return (
        f"{opening} {place} With feedforward = [{numbers}], its equilibrium would be at the "
        "target.",
        feedforward,
    )


def why_no_core(enclosure: Enclosure, found: Equilibrium, core: Core | None) -> str:
    """Why a stable equilibrium near the target got no proof."""
    domain, means = enclosure.domain, enclosure.packed.means
    if core is not None:
        return (
            "The equilibrium is too near the edge of the tolerance to be proved within it; widen "
            "`tolerance`."
        )
    room = np.minimum(domain.high - found.point, found.point - domain.low) / domain.widths
    if room.min() < 1e-6:
        name = enclosure.loop.states[room.argmin()]
        return (
            "The equilibrium is not strictly inside the domain, so no core fits; widen the range "
            f"of {name!r}."
        )
    if isinstance(enclosure, BandedEnclosure):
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


def _mending_feedforward(problem: Problem, question: StabilityQuestion) -> Array | None:
    """The feed-forward with which the target is nearly an equilibrium, by Gauss–Newton steps."""
    if (controller := problem.controller) is None:
        return None
    model, widths = problem.model, problem.domain.widths[: len(problem.model.states)]
    target, tolerance = question.target, tolerance_of(problem, question)
    state = target[: len(widths)]
    wanted = problem.loop.without_limits().rows(target[None])[0, len(state) :]
    inputs = np.clip(wanted, *controller.limits.T)
    for _ in range(20):
        steps = 1e-5 * np.maximum(np.abs(inputs), 1e-2)
        trials = np.vstack([inputs, inputs + np.diag(steps)])
        gaps = (model.mean(np.hstack([np.tile(state, (len(trials), 1)), trials])) - state) / widths
        if not np.isfinite(gaps).all():
            return None
        move = np.linalg.lstsq(((gaps[1:] - gaps[0]) / steps[:, None]).T, gaps[0], rcond=None)[0]
        inputs = np.clip(inputs - move, *controller.limits.T)
    feedforward = controller.feedforward + inputs - wanted
    mended = Enclosure(Loop(model, replace(controller, feedforward=feedforward)), problem.domain)
    found = find_equilibrium(mended, target, tolerance)
    is_mended = found is not None and (np.abs(found.point - target) <= tolerance).all()
    return feedforward if is_mended else None
