"""Two problems with no listed difference ask the same question about the same loop.

Numbers that the user gave must be equal. Least squares, gain design and the search for a trim
round differently from one machine to the next, so each entry of theirs has an allowance. It is
in that entry's own units, so no choice of units changes the answer.
"""

import dataclasses
import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from gpcert._base.values import Array, require_known
from gpcert.model.control.laws import LinearLaw
from gpcert.model.priors import LinearPrior
from gpcert.model.problem import SECTIONS, Problem
from gpcert.model.questions.stability import default_tolerance
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.claims.fit_comparison import FITTED_FIELDS, fit_differences

# For each key of [model] that may be left out to be fitted, the fields that hold it.
_FITTED_FIELDS = {
    "lengthscales": {"lengthscales"},
    "signal_std": {"signal_std"},
    "noise_std": {"noise_std", "noise_variance"},
}
# The weights are checked against the data, and no claim rests on the model checks.
_DERIVED_FIELDS = {"weights", "findings", "scores", "log_settings"}
# A computed entry may differ by these shares of its scale, and of its own size.
_OF_SCALE, _OF_SIZE = 1e-9, 1e-14
# A slope's scale is its own size, or for one near zero this share of the ratio of the ranges.
_NEAR_ZERO = 0.01
# However wide the domain, a centre's scale is at most this many times its set's own size.
_SET_SIZES = 1e3


@np.errstate(all="ignore")
def differences(
    stored: Problem, given: Problem, section: str, fitted: Collection[str] = ()
) -> list[str]:
    """Where they differ, other than in other sections and in the `fitted` hyperparameters."""
    for key in fitted:
        require_known(key, _FITTED_FIELDS, "hyperparameter")
    free = _DERIVED_FIELDS.union(*(_FITTED_FIELDS[key] for key in fitted))
    if stored.model.dt is None:
        # Its claims are then in steps alone. Format 1 often left `dt` out though the log gave it.
        free |= {"dt", "dt_in_seconds"}
    scales = _model_scales(given) | _loop_scales(given)
    places: list[str] = []
    if (record := given.model.record) is not None:
        free |= FITTED_FIELDS | ({"prior", "plane_taken_as_exact"} if any(record.planes) else set())
        free |= {"sensor_std"} - set(given.typed)
        places += dict.fromkeys(fit_differences(stored.model, given.model, record))
    for place, one, other in _leaves(stored, given, ""):
        part, name = place.split(".")[0], place.split(".")[-1]
        if place.startswith("typed") or (part in SECTIONS and part != section):
            continue
        if place == "stability.tolerance" and one is not None and other is None:
            # Format 1 spelled the default out if the controller has states. It claims no less.
            other = default_tolerance(given.domain, len(given.model.states))
        if part == "model" and free & set(re.findall(r"\w+", place)):
            if name != "lengthscales":
                continue
            # No fit chooses which variables a GP sees.
            one, other = np.isinf(one), np.isinf(other)
        if not _same(one, other, scales.get(place)):
            places.append(place)
    return places


def are_identical(one: object, other: object) -> bool:
    """Whether two frozen values hold exactly the same numbers."""
    return all(
        np.array_equal(left, right, equal_nan=isinstance(left, np.ndarray) and left.dtype == float)
        for _, left, right in _leaves(one, other, "")
    )


def _leaves(stored: Any, given: Any, place: str) -> Iterator[tuple[str, Any, Any]]:
    if dataclasses.is_dataclass(given) and type(stored) is type(given):
        for name in (field.name for field in dataclasses.fields(given)):
            inner = f"{place}.{name}" if place else name
            yield from _leaves(getattr(stored, name), getattr(given, name), inner)
    elif isinstance(given, tuple) and isinstance(stored, tuple) and len(stored) == len(given):
        for number, (one, other) in enumerate(zip(stored, given, strict=True)):
            yield from _leaves(one, other, f"{place}[{number}]")
    else:
        yield place, stored, given


def _same(stored: Any, given: Any, scale: Array | float | None) -> bool:
    """An entry with no scale, or a scale of zero, was not computed."""
    if not (isinstance(stored, np.ndarray) and isinstance(given, np.ndarray)):
        return np.array_equal(stored, given)
    if scale is None or stored.shape != given.shape:
        return np.array_equal(stored, given)
    allowed = (_OF_SCALE * scale + _OF_SIZE * np.abs(given)) * (scale > 0)
    is_close = np.isfinite(allowed) & (np.abs(stored - given) <= allowed)
    return bool((is_close | (stored == given)).all())


def _model_scales(problem: Problem) -> dict[str, Any]:
    """Of what is computed from a log, by the ranges in that log."""
    model = problem.model
    if model.extent is None or model.record is not None:
        return {}
    ranges = model.extent.widths
    scales = {f"model.posteriors[{state}].targets": ranges[state] for state, _ in model.learned}
    if isinstance(prior := model.prior, LinearPrior) and "prior_mean" not in problem.typed:
        if model.learned:
            inputs = np.ptp(model.learned[0][1].rows[:, len(ranges) :], axis=0)
        else:  # The log is not stored, so take what moves some state across its range.
            inputs = np.fmin.reduce(ranges[:, None] / np.abs(prior.matrix[:, len(ranges) :]))
        scales["model.prior.matrix"] = _slopes(prior.matrix, ranges, np.append(ranges, inputs))
        scales["model.prior.offset"] = ranges
    return scales


def _loop_scales(problem: Problem) -> dict[str, Any]:
    """Of an LQR design, the point of rest, and what defaults to that point, by the domain."""
    if problem.controller is None:
        return {}
    widths, plant = problem.domain.widths, len(problem.model.states)
    at_rest = widths * [f"setpoint.{name}" not in problem.typed for name in problem.states]
    memory = widths * (np.arange(len(widths)) >= plant)
    scales = {"domain.low": memory, "domain.high": memory, "trim": widths[plant:]}
    scales |= {"controller.setpoint": at_rest[:plant]} | _question_scales(problem, at_rest, memory)
    if isinstance(law := problem.controller.law, LinearLaw) and "gain" not in problem.typed:
        swings = np.abs(law.gain) @ widths[:plant]
        scales["controller.law.gain"] = _slopes(law.gain, swings, widths[:plant])
        scales["controller.feedforward"] = swings
    return scales


def _question_scales(problem: Problem, at_rest: Array, memory: Array) -> dict[str, Array]:
    """Of the questions' centres, and of starts at trim. `memory` is zero for the plant's states."""
    scales: dict[str, Array] = {}
    sets: dict[str, object] = {}
    if (stability := problem.stability) is not None:
        tolerance = np.inf if stability.tolerance is None else stability.tolerance
        scales["stability.target"] = np.minimum(at_rest, _SET_SIZES * tolerance)
    if problem.invariant is not None:
        sets["invariant.set"] = problem.invariant.set
    if (reach := problem.reach) is not None:
        sets["reach.target"] = reach.target
        sets |= {f"reach.avoid[{number}]": region for number, region in enumerate(reach.avoid)}
        sets |= {f"reach.start[{number}]": region for number, region in enumerate(reach.start)}
    for place, region in sets.items():
        # Along the controller's states, a start at trim is a point, or a very thin ellipsoid.
        at_trim = memory * place.startswith("reach.start")
        scales[f"{place}.low"] = scales[f"{place}.high"] = at_trim
        if isinstance(region, Ellipsoid):
            diagonal = np.diag(region.shape)
            sizes = np.minimum(at_rest, _SET_SIZES / np.sqrt(diagonal))
            scales[f"{place}.center"] = np.maximum(sizes, at_trim)
            scales[f"{place}.shape"] = np.diag(diagonal * (at_trim > 0))
    return scales


def _slopes(matrix: Array, outputs: Array, inputs: Array) -> Array:
    """The scale of each entry, given the ranges of the matrix's outputs and inputs."""
    ratios = np.nan_to_num(outputs[:, None] / inputs, posinf=0.0)
    return np.abs(matrix) + _NEAR_ZERO * ratios
