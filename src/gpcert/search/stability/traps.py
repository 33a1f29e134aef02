"""The search for a trap: its shape, the lowest level to which runs return, and its radius."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcert._base.errors import InputError, ProofError
from gpcert._base.values import Array, BoolArray
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.contraction import Cells, Cover
from gpcert.proof.claims.stability.trap import MAX_STEPS, Trap, peak_levels
from gpcert.proof.enclosure.step import Step
from gpcert.search.covers import CubeTree, widest_cover
from gpcert.search.equilibrium import Equilibrium


class _Attempt(NamedTuple):
    memory: int
    pieces: int
    has_boxes: bool


# A shell's tube is wide and long, but there are few of them. Boxes grow in number with the states.
_BOXES, _SHELLS, _FINE_SHELLS = _Attempt(8, 1, True), _Attempt(32, 1, False), _Attempt(32, 6, False)
_ATTEMPTS = {
    2: (_BOXES, _FINE_SHELLS),
    3: (_SHELLS, _FINE_SHELLS, _BOXES),
    4: (_SHELLS, _FINE_SHELLS),
}
# Just above the lowest `low`, runs barely fall. So while a trap's radius is less than this multiple
# of it, a few higher ones are tried.
_WIDE_ENOUGH, _MOST_FOUND = 1.4, 3
# A tube is followed for at most this many of the loop's time constants, and so many steps more.
_TIME_CONSTANTS, _LEAST_STEPS = 4.0, 12
# The levels that are tried for `low`, as multiples of the set in which the linearised loop ends.
_LOWS = 0.9 * 1.12 ** np.arange(12)
# The outer radii of shells, as multiples of `low`. Further out, runs fall faster.
_RADII = np.concatenate(
    [np.linspace(0.1, 1, 10), 1.1 ** np.arange(1, 12), 3 * 1.5 ** np.arange(90)]
)
_SHELLS_AT_ONCE = 4
# The steps of tubes that finding each `low` may take, and that widening the trap may.
_STEPS_FOR_LOW, _STEPS_FOR_RADIUS = 120_000, 150_000
# Levels must pass by this factor, so that they also do with another machine's rounding.
_MARGIN = 0.998
# The share of the fall in each step that the GPs' lattices may use.
_TOLERANCE_SHARE = 0.005
# So that no ellipsoid is flat, each state is given this share of the largest error.
_LEAST_ERROR = 1e-3
# An ellipsoid is first made small in units of the domain, and then in its own. Few rounds of that
# leave it short, and more leave it thin.
_RESHAPINGS = (1, 4)


def find_trap(step: Step, rest: Equilibrium, disturbance: Array | None = None) -> Trap | None:
    """A trap about a stable equilibrium, or None."""
    disturbance = np.zeros(len(rest.point)) if disturbance is None else disturbance
    steps = int(min(_LEAST_STEPS + _TIME_CONSTANTS / (1 - rest.spectral_radius), MAX_STEPS))
    try:
        with np.errstate(all="ignore"):
            shaped = [_unproved(step, rest, disturbance, steps, each) for each in _RESHAPINGS]
            for attempt in _ATTEMPTS[int(np.clip(len(rest.point), 2, 4))]:
                if found := _lowest(step, shaped, attempt):
                    return found
    except (InputError, ProofError, np.linalg.LinAlgError):
        pass  # The ellipsoid is too thin or too large to compute with.
    return None


def _unproved(
    step: Step, rest: Equilibrium, disturbance: Array, steps: int, reshapings: int
) -> Trap:
    """Its frame fills the domain, and `low` is the set in which the linearised loop ends."""
    shape = _linear_shape(step, rest, disturbance, steps, reshapings)
    metric = np.linalg.inv(np.linalg.cholesky(shape))
    room = Frame(rest.point, metric).radius_within(step.domain) * _MARGIN
    frame, low = Frame(rest.point, metric / room), min(1 / room, 1.0)
    level = frame.box_level_upper(step.domain.widths)
    tolerance = float(_TOLERANCE_SHARE * (1 - rest.spectral_radius) / level)
    cover = Cover(np.ones(1), CubeTree(frame.dimension).cell_tree(), tolerance)
    return Trap(frame, 1.0, low, low, disturbance, cover, steps, memory=1)


def _lowest(step: Step, shaped: list[Trap], attempt: _Attempt) -> Trap | None:
    """A trap with about the lowest `low` that can be proved, in any of these frames."""
    found: list[Trap] = []
    for multiple, trap in itertools.product(_LOWS, shaped):
        if (low := float(multiple * trap.low)) > 1:
            continue
        tried = replace(
            trap, radius=low, low=low, floor=low, memory=attempt.memory, pieces=attempt.pieces
        )
        if least := _covered(step, tried, attempt.has_boxes * _STEPS_FOR_LOW):
            wider = replace(tried, radius=1.0)
            found.append(_covered(step, wider, attempt.has_boxes * _STEPS_FOR_RADIUS) or least)
            if found[-1].radius >= _WIDE_ENOUGH * low or len(found) == _MOST_FOUND:
                break
    if not found:
        return None
    best = max(found, key=lambda trap: trap.radius / trap.low**0.5)
    return with_low(step, best, best.low)


def with_low(step: Step, trap: Trap, low: float) -> Trap:
    """The same trap with a `low` that is no lower, and the floor that goes with it."""
    trap, floor = replace(trap, low=float(low), floor=float(low)), low
    for cells in trap.cover.batches(0.0, low):
        floor = peak_levels(step, trap, cells, _MARGIN).levels.max(initial=floor)
    return replace(trap, floor=float(floor / _MARGIN))


def _covered(step: Step, trap: Trap, most_steps: float) -> Trap | None:
    """With cells that prove it, at the largest radius up to its own; None if below `low`."""
    spent = 0

    def passes(cells: Cells) -> BoolArray:
        nonlocal spent
        passed = np.zeros(len(cells.centers), bool)
        # Only the shells before the first that fails are of use.
        batch = _SHELLS_AT_ONCE if cells.are_shells else len(passed)
        for first in range(0, len(passed), batch):
            peaks = peak_levels(step, trap, cells.where(slice(first, first + batch)), _MARGIN)
            passed[first : first + batch], spent = peaks.levels < np.inf, spent + peaks.steps.sum()
            if not passed[: first + batch].all():
                break
        return passed

    # Without boxes the ball V ≤ low must pass whole, so the shells within it would add nothing.
    shells = trap.low * _RADII[(0 if most_steps else 1) <= _RADII]
    edges = np.concatenate([[0.0], shells[shells < trap.radius], [trap.radius]])
    cover, radius = widest_cover(
        passes, lambda: spent >= most_steps, trap.frame.dimension, edges, trap.radius, trap.low
    )
    cover = replace(cover, tolerance=trap.cover.tolerance)
    return replace(trap, radius=radius, cover=cover) if radius >= trap.low else None


def _linear_shape(
    step: Step, rest: Equilibrium, disturbance: Array, steps: int, reshapings: int
) -> Array:
    """The matrix of an ellipsoid around the linearised loop's responses to all past errors."""
    found, widths = step.at(rest.point[None]), step.domain.widths
    errors = (found.error[0] + disturbance) / widths
    errors = np.column_stack([np.diag(errors), found.spread[0] / widths[:, None]])
    errors = np.hstack([errors, _LEAST_ERROR * np.abs(errors).max() * np.eye(len(widths))])
    responses, power = errors[None], rest.jacobian * widths / widths[:, None]
    while len(responses) < steps:
        responses, power = np.concatenate([responses, power @ responses]), power @ power
    squares, shape = responses @ responses.swapaxes(1, 2), np.eye(len(widths))
    for _ in range(reshapings):
        sizes = np.sqrt(np.abs(np.sum(squares * np.linalg.inv(shape), axis=(1, 2)))) + 1e-150
        shape = sizes.sum() * np.tensordot(1 / sizes, squares, 1)
    return shape * np.outer(widths, widths)
