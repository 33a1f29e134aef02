"""Sampled starts that converge. They steer the search and judge its progress, and prove nothing."""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.tube import lattice_tolerance
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.search.effort import step_cost

SAMPLES = 4096
MAX_STEPS = 20_000
# After so many rough nanoseconds of work, only a few runs go on, to find how long they take.
_MAX_EFFORT, _FEW = 3e9, 64


class Witnesses(NamedTuple):
    points: Array
    max_steps: int  # well above the time that the slowest took to reach the core


def find_witnesses(enclosure: Enclosure, core: Core, spectral_radius: float) -> Witnesses:
    """Simulate from points spread over the domain, until none has arrived for a long while."""
    domain, tolerance = enclosure.domain, min(lattice_tolerance(enclosure, core), 1e-4)
    points = starts = domain.sample(SAMPLES, np.random.default_rng(0))
    running, arrived = np.arange(SAMPLES), np.zeros(SAMPLES, bool)
    step, max_steps = 0, int(min(40 + 2 / (1 - spectral_radius), MAX_STEPS))
    patience, steps_left = max_steps, _MAX_EFFORT / step_cost(enclosure)
    while len(running) and step < max_steps:
        landed = core.contains(points)
        if landed.any():
            arrived[running[landed]], max_steps = True, min(step + step // 2 + patience, MAX_STEPS)
        successors = enclosure.at(points[~landed], tolerance)
        stays = np.isfinite(successors.error[:, 0]) & domain.contains(successors.value)
        points, running, step = successors.value[stays], running[~landed][stays], step + 1
        if (steps_left := steps_left - len(running)) < 0:
            points, running = points[:_FEW], running[:_FEW]
    return Witnesses(starts[arrived], max_steps)
