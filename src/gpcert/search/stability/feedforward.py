"""The feed-forward that brings the loop's equilibrium within tolerance of the target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.search.equilibrium import Equilibrium, find_equilibrium
from gpcert.search.trim import loop_rest

# The user will type the number, so it is rounded to the fewest of these digits that will do.
_DIGITS = (2, 3, 4, 6, 9, 15)
# Rounding may move the equilibrium by this share of the tolerance.
_ROUNDING_COST = 0.02


class CorrectedFeedforward(NamedTuple):
    feedforward: Array
    equilibrium: Equilibrium


def corrected_feedforward(
    problem: Problem, rest: Array, target: Array, tolerance: Array
) -> CorrectedFeedforward | None:
    """A feed-forward that holds the plant at `rest`, if its equilibrium meets the tolerance."""
    controller, loop, domain = problem.controller, problem.loop, problem.domain
    assert controller is not None
    plant = len(loop.model.states)
    # Let the controller's own states settle with the plant held at rest. The feed-forward must make
    # up the difference between the inputs of `rest` and those that the controller then gives.
    with np.errstate(all="ignore"):
        point = loop_rest(loop, np.append(rest[:plant], target[plant:]), domain.widths, held=plant)
        given = loop.without_limits().rows(point[None])[0, plant:]
        exact = controller.feedforward + rest[plant:] - given
    if not np.isfinite(exact).all():
        return None
    enclosure, best = Enclosure(loop, domain), None
    for digits in _DIGITS:
        feedforward = np.array([float(f"{value:.{digits}g}") for value in exact])
        corrected = enclosure.with_controller(replace(controller, feedforward=feedforward))
        found = find_equilibrium(corrected, target, tolerance)
        if found is None or not domain.contains(found.point):
            continue
        if (np.abs(found.point - target) <= tolerance).all():
            best = CorrectedFeedforward(feedforward, found)
            shifts = np.abs(found.point[:plant] - rest[:plant])
            if (shifts <= _ROUNDING_COST * tolerance[:plant]).all():
                break
    return best
