"""The problem of each seed: a random loop, and one question about it."""

import math
from dataclasses import replace

import numpy as np
import scipy.linalg

from campaign.oracle import spectral_radius
from campaign.plants import Layout, random_loop
from campaign.units import log_uniform, pick
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.questions.stability import Settle, StabilityQuestion

# They are few, since code is compiled for each.
_SMALL = [(1, 0, 0), (1, 1, 0), (2, 0, 0), (1, 1, 1), (2, 1, 0)]
_LARGE = [(2, 1, 1), (2, 1, 1), (3, 1, 0), (2, 2, 2), (4, 1, 0)]
_LAYOUTS = [Layout(*sizes) for sizes in 4 * _SMALL + _LARGE]
_WITH_SENSOR_NOISE = [(1, 1, 0), (2, 1, 1), (3, 1, 0)]
# Their number shares no factor with that of the layouts, so seeds go through every pairing.
_KINDS = [
    *["stability", "grid", "tubes", "each step", "whole run", "stability", "fixed stability"],
    *["grid", "tubes", "fixed tubes", "stability", "fixed each step", "fixed whole run"],
    *["fixed grid", "whole run", "fixed stability"],
]
_RADII = [None] * 7 + [0.97, 0.99, 0.998, 1.0, 1.0005, 1.02]
_PROBABILITIES = [0.3, 0.5, 0.8, 0.9, 0.9, 0.95, 0.99, 0.999]


def layout_of(seed):
    return _LAYOUTS[seed % len(_LAYOUTS)]


def kind_of(seed):
    kind, layout = _KINDS[seed % len(_KINDS)], layout_of(seed)
    return kind.replace("grid", "tubes") if layout.memory or layout.plant > 2 else kind


def problem_of(seed):
    random, layout, kind = np.random.default_rng(seed), layout_of(seed), kind_of(seed)
    is_fixed, name = kind.startswith("fixed"), kind.removeprefix("fixed ")
    noise = log_uniform(random, 0.6, 1.6, layout.plant)
    if name == "grid":
        noise *= log_uniform(random, 0.003 if layout.plant == 1 else 0.04, 0.15)
    else:
        noise *= log_uniform(random, 3e-4 if is_fixed else 2e-3, 0.01 if is_fixed else 0.06)
        noise *= random.random(layout.plant) > 0.08
    radius = pick(random, _RADII if kind == "stability" else [None] * 20 + _RADII)
    tame = random.random() < (0.9 if kind == "each step" else 0.2)
    smooth = is_fixed and random.random() < 0.6
    drawn = random_loop(random, layout, noise, radius, tame=tame, smooth=smooth)
    while is_fixed and not drawn.problem.model.learned:
        drawn = random_loop(random, layout, noise, radius, tame=tame, smooth=smooth)
    # Sensor noise changes the compiled code too, so few layouts have it.
    if layout in _WITH_SENSOR_NOISE and name != "grid" and seed % 3:
        model, shares = drawn.problem.model, log_uniform(random.spawn(1)[0], 0.2, 3, layout.plant)
        model = replace(model, sensor_std=shares * model.noise_std)
        drawn = drawn._replace(problem=replace(drawn.problem, model=model))

    if name == "stability":
        asked = {"stability": _stability(random, drawn)}
    elif name in ("grid", "tubes"):
        asked = {"reach": _reach(random, drawn, name, 2.5 if is_fixed else 1)}
    else:
        asked = {"invariant": _invariant(random, drawn, name == "whole run", is_fixed)}
    if is_fixed:
        asked |= {"uncertainty": "fixed", "confidence": pick(random, [0.5, 0.9, 0.99])}
    return replace(drawn.problem, **asked)


def _stability(random, drawn):
    scale, domain = drawn.units.scale, drawn.problem.domain
    target, tolerance, settle, disturbance = drawn.units.origin, None, None, None
    if random.random() < 0.2:  # the equilibrium is about as far off as is allowed
        tolerance = scale * log_uniform(random, 1e-3, 0.2, len(scale))
        miss = random.choice([-1, 1], len(scale)) * pick(random, [0.9, 0.999, 1.001, 1.1])
        target = np.clip(target + miss * tolerance, domain.low, domain.high)
    if random.random() < 0.35:
        within = scale * log_uniform(random, 1e-3, 0.2, len(scale))
        settle = Settle(within, pick(random, [0, 1, 3, 10]))
    if random.random() < 0.35:
        disturbance = scale * log_uniform(random, 1e-3, 0.05, (pick(random, [1, 2, 4]), len(scale)))
        disturbance[-1] *= pick(random, [0, 1, 1])
    return StabilityQuestion(target, tolerance, settle, disturbance)


def _reach(random, drawn, method, room):
    when = pick(random, ["end", "within", "always", "each"])
    horizon = pick(random, [0, *[1, 1, 2, 3, 5, 10] * 3, 20, 60])
    if when == "within" and random.random() < 0.15:
        horizon = math.inf
    size = np.clip(room * log_uniform(random, 2.5, 15) * drawn.noise.max(), 0.01, 0.9)
    target = _region(random, drawn, 0.15 * size, size)
    if when != "within" and random.random() < 0.15:
        target = None
    avoid = [_region(random, drawn, 0.7, 0.2) for _ in range(pick(random, [0, 0, 0, 1, 2]))]
    start = [
        _region(random, drawn, 0.3 * size, size * log_uniform(random, 0.02, 0.6), bounded=True)
        for _ in range(pick(random, [0, 0, 0, 1, 1, 2]))
    ]
    if start and target is not None and random.random() < 0.15:
        start = [target]
    probability, method = pick(random, _PROBABILITIES), pick(random, [method] * 4 + ["auto"])
    if method == "auto" and drawn.noise.min() < 0.03 and len(drawn.noise) == 2:
        method = "tubes"  # a grid would be slow
    return ReachQuestion(horizon, probability, when, target, tuple(avoid), tuple(start), method)


def _region(random, drawn, spread, size, *, bounded=False):
    """A box or an ellipsoid. It may be thin, touch or cross a wall, or leave a state free."""
    units, domain, count = drawn.units, drawn.problem.domain, len(drawn.noise)
    center = spread * random.standard_normal(count)
    halves = size * log_uniform(random, 0.6, 1.6, count)
    free = np.arange(count) == (count - 1 if not bounded and random.random() < 0.25 else -1)
    free &= count > 1
    if random.random() < 0.4:
        axes = np.linalg.qr(random.standard_normal((count, count)))[0] / halves
        return units.ellipsoid(center, axes @ axes.T * np.outer(~free, ~free))
    halves[0] *= pick(random, [1] * 11 + [1e-3])
    halves[free] = np.inf
    box = units.box(center - halves, center + halves)
    if random.random() < 0.2:
        box = replace(box, low=np.append(min(domain.low[0], box.high[0]), box.low[1:]))
    return box


def _invariant(random, drawn, whole_run, is_fixed):
    methods = ["auto", "auto", "nested"] + ["global"] * (not is_fixed)
    methods += ["theorem1", "theorem2"] * (not (whole_run or is_fixed))
    method, given = pick(random, methods), None
    radius = spectral_radius(drawn.jacobian)
    if radius < 0.99 and "theorem" not in method and random.random() < 0.3:
        # Near the size at which such a set starts to hold.
        noise = np.diag(np.maximum(drawn.noise, 0.3 * drawn.noise.max() + 1e-5) ** 2)
        spread = scipy.linalg.solve_discrete_lyapunov(
            drawn.jacobian / np.sqrt(radius + 1e-3), noise
        )
        size = log_uniform(random, 0.7, 12) / np.sqrt(1 - radius)
        given = drawn.units.ellipsoid(0.0, np.linalg.inv(spread) / size**2)
    horizon = pick(random, [1, 1, 2, 5, 20]) if whole_run else None
    return InvariantQuestion(pick(random, _PROBABILITIES), horizon, method, given)
