"""The feed-forward that brings the loop's equilibrium within tolerance of the target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.search.equilibrium import Equilibrium, find_equilibrium
from gpcert.search.trim import feedforward_at

_DIGITS = (2, 3, 4, 6, 9, 15)
# Rounding may move the equilibrium by this share of the tolerance.
_ROUNDING_COST = 0.02


class Mended(NamedTuple):
    feedforward: Array
    equilibrium: Equilibrium


def mending_feedforward(
    problem: Problem, rest: Array, target: Array, tolerance: Array
) -> Mended | None:
    """A feed-forward of few digits for the plant's `rest`, if it is seen to meet the tolerance."""
    controller, loop, domain = problem.controller, problem.loop, problem.domain
    assert controller is not None
    exact, plant = feedforward_at(loop, domain, rest, target), len(loop.model.states)
    if not np.isfinite(exact).all():
        return None
    enclosure, best = Enclosure(loop, domain), None
    for digits in _DIGITS:
        feedforward = np.array([float(f"{value:.{digits}g}") for value in exact])
        mended = enclosure.with_controller(replace(controller, feedforward=feedforward))
        found = find_equilibrium(mended, target, tolerance)
        if found is None or not domain.contains(found.point):
            continue
        if (np.abs(found.point - target) <= tolerance).all():
            best = Mended(feedforward, found)
            if (
                np.abs(found.point[:plant] - rest[:plant]) <= _ROUNDING_COST * tolerance[:plant]
            ).all():
                break
    return best
