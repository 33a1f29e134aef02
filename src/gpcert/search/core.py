"""The search for a large contracting core. Samples propose its shape, and cells prove it."""

from typing import NamedTuple

import numpy as np

from gpcert._base.errors import InputError
from gpcert._base.values import Array
from gpcert.model.sets.ellipsoid import sample_ball
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.core import Core, is_lipschitz, offset_upper
from gpcert.proof.enclosure.step import Step
from gpcert.search.covers import covered_core
from gpcert.search.equilibrium import Equilibrium
from gpcert.search.metrics import largest_contracting

# How far past the inputs' limits a candidate may reach, as a multiple of the distance to them.
_LIMIT_MULTIPLES = (1.0, 1.5, 2.5)
_SAMPLES = 1500
# With bounded errors, a core's offset is set to this multiple of the errors' effect at its centre,
# since that effect varies over the core.
_ERROR_ALLOWANCE = 1.25
# An ellipsoid that spans less than `_SMALL` of every state's range may be limited by a nearby kink,
# such as a saturation. The loop is then also linearised `_FURTHER` times further out, on the kink's
# other side.
_SMALL, _FURTHER = 0.02, 10
_MAX_JACOBIANS = 8


class _Candidate(NamedTuple):
    frame: Frame
    rate: float
    volume: float


def largest_core(step: Step, equilibrium: Equilibrium, share: float = 0.25) -> Core | None:
    """A large proved core, or None.

    It claims this `share` of the linearised loop's contraction, so its rate is about
    1 − share·(1 − spectral radius). A smaller share gives a larger core.
    """
    candidates = sorted(_candidates(step, equilibrium, share), key=lambda c: -c.volume)
    best, tried = None, np.inf
    for frame, rate, volume in candidates:
        if best is not None and best.volume_lower > 0.5 * volume:
            break
        # Walls that do not bind give the same ellipsoid again.
        if best is not None and volume > 0.999 * tried:
            continue
        core, tried = core_in_frame(step, frame, rate), volume
        if core is not None and (best is None or core.volume_lower > best.volume_lower):
            best = core
    return best


def core_in_frame(step: Step, frame: Frame, rate: float) -> Core | None:
    """The largest core up to V = 1 that is proved at this rate, or None."""
    offset, inner = offset_upper(step, frame), 0.0
    radius = min(1.0, frame.radius_within(step.domain))
    if step.is_uncertain:
        offset *= _ERROR_ALLOWANCE
    else:
        # Twice the offset allows for another machine's rounding when this is checked.
        offset, inner = 2 * offset, 1.0
        while not is_lipschitz(step, frame, inner, rate):
            inner /= 4
            if not inner * (1 - rate) > offset:
                return None
    if not offset < 0.99 * (1 - rate) * min(radius, inner or 1.0):
        return None
    core = Core(frame, radius, rate, offset, inner)
    cells = min(4000 * 2 ** max(frame.dimension - 2, 0), 32_000)
    return covered_core(step, core, cells)


def _candidates(step: Step, equilibrium: Equilibrium, share: float) -> list[_Candidate]:
    """The largest ellipsoids in which the linearised loop contracts, each cut back by samples."""
    center, domain = equilibrium.point, step.domain
    is_inside = ((domain.low < center) & (center < domain.high)).all()
    if equilibrium.spectral_radius >= 1 or not is_inside:
        return []
    directions = np.random.default_rng(0).standard_normal((32, len(center)))
    jacobians = _distinct_jacobians(step, center + 1e-9 * domain.widths * directions)
    candidates = _ellipsoids(step, center, jacobians, share)
    frame = max(candidates, key=lambda c: c.volume).frame if candidates else None
    if frame is not None and (2 * frame.half_widths_upper < _SMALL * domain.widths).all():
        points = np.vstack([center, frame.points(_FURTHER * directions)])
        jacobians = _distinct_jacobians(step, points[domain.contains(points)])
        if len(jacobians) > 1 and np.abs(np.linalg.eigvals(jacobians)).max() < 1:
            candidates += _ellipsoids(step, center, jacobians, share)
    return candidates


def _ellipsoids(step: Step, center: Array, jacobians: Array, share: float) -> list[_Candidate]:
    """Candidates that all of these Jacobians contract, one for each set of walls.

    A wall is a row a, and keeps a candidate within |a·(x − center)| ≤ 1 in units of the widths.
    """
    widths = step.domain.widths
    distances = np.minimum(step.domain.high - center, center - step.domain.low)
    slowest = min(np.abs(np.linalg.eigvals(jacobians)).max(), 1 - 1e-9)
    # The linear part must contract faster than is claimed, to allow for what is not linear.
    linear_rate = 1 - min(2 * share, 0.5 + 0.5 * share) * (1 - slowest)
    limits, domain_walls = _input_walls(step, center) * widths, np.diag(widths / distances)
    wall_sets = [
        np.vstack([domain_walls, limits / factor]) for factor in _LIMIT_MULTIPLES if len(limits)
    ]
    candidates = []
    for walls in [*wall_sets, domain_walls]:
        try:
            basis, reached = largest_contracting(jacobians, linear_rate, walls)
            frame = Frame(center, np.linalg.inv(basis) / widths)
        except (np.linalg.LinAlgError, InputError):
            continue
        rate = 1 - share * (1 - slowest)
        if reached > linear_rate:
            # No ellipsoid contracts as fast as was asked, so at most half of the best is claimed.
            rate = max(rate, 0.5 + 0.5 * reached)
        if rate < 1:
            radius = _sampled_radius(step, frame, rate)
            frame = Frame(center, frame.metric / radius)
            candidates.append(_Candidate(frame, float(rate), frame.volume_lower(1.0)))
    return candidates


def _distinct_jacobians(step: Step, points: Array) -> Array:
    """The first point's Jacobian and those that differ most, in units of the domain's widths.

    So each side of a kink among the points has one.
    """
    widths = step.domain.widths
    jacobians = step.at(points).slope * widths / widths[:, None]
    chosen, gaps = [0], np.full(len(points), np.inf)
    while len(chosen) < _MAX_JACOBIANS:
        gaps = np.minimum(gaps, np.abs(jacobians - jacobians[chosen[-1]]).max(axis=(1, 2)))
        if not gaps.max() > 1e-3:
            break
        chosen.append(int(gaps.argmax()))
    return jacobians[chosen]


def _input_walls(step: Step, center: Array) -> Array:
    """Rows a such that, to first order, no input is clipped while |a·(x − center)| ≤ 1."""
    loop, increments = step.loop, 1e-6 * step.domain.widths
    if loop.controller is None:
        return np.zeros((0, len(center)))
    plant = len(loop.model.states)
    inputs = loop.rows(np.vstack([center, center + np.diag(increments)]))[:, plant:]
    distances = np.abs(loop.controller.limits - inputs[0][:, None]).min(axis=1)
    limited = np.isfinite(distances) & (distances > 0)
    return ((inputs[1:] - inputs[0]) / increments[:, None]).T[limited] / distances[limited, None]


def _sampled_radius(step: Step, frame: Frame, rate: float) -> float:
    """A level just below the nearest sample that fails to contract."""
    random, radius = np.random.default_rng(0), 1.0
    offset = _ERROR_ALLOWANCE * offset_upper(step, frame)
    scale = 0.02 * (1 - rate) / frame.box_level_upper(step.domain.widths)
    for _ in range(12):
        samples = radius * sample_ball(_SAMPLES, frame.dimension, random)
        levels = np.linalg.norm(samples, axis=1)
        found = step.at(frame.points(samples), scale * radius)
        passed = np.isfinite(found.error).all(axis=1)
        passed &= frame.level_upper(found.value) <= rate * levels + offset
        previous, radius = radius, min(radius, 0.98 * levels[~passed].min(initial=np.inf))
        if radius > 0.9 * previous:
            break
    return radius
