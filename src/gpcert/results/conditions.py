"""Sentences that several kinds of result share, mostly on what they take for granted."""

import re

import numpy as np

from gpcert._base.values import Array
from gpcert.model.dynamics import Model
from gpcert.model.labels import parsed_settings
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box

SAMPLED_INSTANTS = "Only the sampled instants are covered, not what happens between them."
INTERRUPTED_SEARCH = "The search was interrupted."
_NOISE_LIMITS = (
    "Each fitted noise is taken to be within its limits, which have a small risk of their own."
)
_OTHER_STARTS = "If the rig starts them elsewhere, give their values."


def model_conditions(model: Model) -> list[str]:
    lines = []
    if hidden := [name for name in model.states if name not in (model.outputs or model.states)]:
        lines.append(
            f"The states {', '.join(hidden)} are not measured. A start that leaves them out is one "
            "at rest."
        )
    if model.saturation is not None:
        lines.append("A run that would pass a limit of saturate counts as leaving the domain.")
    return lines


def controller_conditions(problem: Problem) -> list[str]:
    """How the controller's numbers were read, where a user could have meant something else."""
    return [*_assumed_step(problem), *_law_remarks(problem)]


def _assumed_step(problem: Problem) -> list[str]:
    """A controller's `dt`, which `typed` holds as dt=0.05, may have nothing to be checked by."""
    model = problem.model
    stated = re.search(r"\bdt=(\d+\.?\d*(e[-+]\d+)?)", " ".join(problem.typed))
    if stated is None or model.step_seconds is not None:
        return []
    seconds = float(stated[1])
    if model.extent is None:
        return [f"A step of the model is taken to last {seconds:g} s, the controller's dt."]
    every = parsed_settings(model.log_settings).get("every")
    spacing = seconds / every if isinstance(every, int) and 1 < every < 1e9 else seconds
    return [
        f"The log's rows are taken to be {spacing:g} s apart, to match the controller's dt. "
        "Nothing confirms that, and at any other spacing this result does not apply."
    ]


def _law_remarks(problem: Problem) -> list[str]:
    model, controller = problem.model, problem.controller
    return controller.law.remarks(model.states, model.step_seconds) if controller else []


def noise_limit_conditions(problem: Problem) -> list[str]:
    """For a proof about noisy runs. `confidence` is spent on the band alone."""
    is_doubted = (problem.noise_upper > problem.loop.noise_std).any() or (
        problem.sensor_upper.stds.sum() > problem.loop.sensor_noise.stds.sum()
    )
    return [_NOISE_LIMITS] if is_doubted else []


def sensor_conditions(problem: Problem, *, is_proof: bool) -> list[str]:
    """For an answer about noisy runs under the controller."""
    noise = problem.sensor_upper if is_proof else problem.loop.sensor_noise
    if not noise.is_present:
        return []
    stds = zip(problem.model.states, noise.stds, strict=True)
    values = ", ".join(f"{name} {std:.3g}" for name, std in stds if std)
    is_limit = is_proof and problem.is_about_rig and problem.model.record is not None
    size = "of up to" if is_limit else "of"
    return [f"Sensor noise is included, with standard deviations {size} {values}."]


def trim_conditions(problem: Problem) -> list[str]:
    """For an answer that is a set of starts, which spans the controller's states too."""
    if not problem.trims:
        return []
    values = ", ".join(
        f"{name} = {_value(problem, name, at)}" for name, at in problem.trims.items()
    )
    return [
        "A start includes the controller's states. Where a point leaves them out, they start at "
        f"trim: {values}. {_OTHER_STARTS}"
    ]


def memory_at_start(problem: Problem) -> str:
    """Such as `u_integral = 1`, over the starts that `[reach]` gives. It may be empty."""
    assert problem.reach is not None
    texts = []
    for start in problem.reach.start:
        if isinstance(start, Box):
            texts.append(_ranges(problem, start.low, start.high))
        else:
            axes, reach = start.bounded_axes, np.full(start.dimension, np.inf)
            reach[axes] = np.sqrt(np.diag(np.linalg.inv(start.shape[np.ix_(axes, axes)])))
            texts.append(_ranges(problem, start.center - reach, start.center + reach))
    return " or ".join(dict.fromkeys(texts))


def memory_conditions_of_propagation(problem: Problem) -> list[str]:
    question = problem.propagate
    if not problem.trims or question is None or question.inputs is not None:
        return []
    means = np.atleast_2d(question.mean)
    values = _ranges(problem, means.min(axis=0), means.max(axis=0))
    average = " on average" if question.std[..., len(problem.model.states) :].any() else ""
    return [
        f"The controller's states start at {values}{average}. Those that the start leaves out "
        f"are at trim. {_OTHER_STARTS}"
    ]


def _ranges(problem: Problem, low: Array, high: Array) -> str:
    texts = []
    for name in problem.trims:
        at = problem.states.index(name)
        ends = dict.fromkeys(_value(problem, name, end[at]) for end in (low, high))
        texts.append(f"{name} = {' to '.join(ends)}")
    return ", ".join(texts)


def _value(problem: Problem, name: str, value: float) -> str:
    """A trim that is zero but for rounding is shown as zero."""
    width = problem.domain.widths[problem.states.index(name)]
    return f"{value:.6g}" if abs(value) > 1e-8 * width else "0"
