"""Random closed loops, with no question yet."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from campaign.controllers import random_controller
from campaign.gps import random_posterior
from campaign.oracle import Oracle, jacobians, spectral_radius
from campaign.units import Units, joined, pick, random_units, weighted_sum
from gpcert.model.dynamics import Model
from gpcert.model.priors import FormulaPrior, LinearPrior
from gpcert.model.problem import Problem

# Cubes give second equilibria and, with a rotation, limit cycles.
_BOUNDED_BENDS = ["sin(3*{0})", "cos(2*{0})", "tanh(4*{0})/2", "exp(-{0}**2)", "sin({0})*tanh({1})"]
_BENDS = [
    *_BOUNDED_BENDS,
    *["{0}**3", "{0}**3", "{0}**3", "{0}*{1}", "{0}*{1}**2", "{0}**2", "exp({0})", "tan(0.8*{0})"],
    *[
        "abs({0} - 0.3)",
        "min({0}, {1} + 0.2)",
        "sqrt(0.1 + {0}**2)",
        "log(1.6 + {0})",
        "1/(2 + {0})",
    ],
]


class Layout(NamedTuple):
    """How many states the plant has, how many inputs, and how many states the controller has."""

    plant: int
    inputs: int
    memory: int


class Drawn(NamedTuple):
    """`units` are those of the loop's states. `jacobian` and `noise` are plain, and at rest."""

    problem: Problem
    units: Units
    jacobian: np.ndarray
    noise: np.ndarray


def random_loop(random, layout, noise, radius, *, tame, smooth):
    """With that plain process noise. It is tuned to the spectral `radius`, if there is one.

    A `tame` plant is a stable linear map plus bounded terms. `smooth` is about its GPs.
    """
    names = tuple(f"x{number}" for number in range(layout.plant))
    inputs = tuple(f"u{number}" for number in range(layout.inputs))
    units, matrix = random_units(random, len(names + inputs)), _matrix(random, layout, tame)
    states = Units(units.origin[: layout.plant], units.scale[: layout.plant])
    controller, loop_units = None, states
    if inputs:
        controller, own = random_controller(random, matrix, names, inputs, units, layout.memory)
        loop_units = joined(states, own)
    learned = random.random(layout.plant) < pick(random, [0, 0.5, 1, 1, 1])
    posteriors = [
        random_posterior(random, units, scale, level, smooth=smooth) if has_gp else None
        for scale, level, has_gp in zip(states.scale, noise, learned, strict=True)
    ]
    bends = _bends(random, layout, units.texts(names + inputs), _BOUNDED_BENDS if tame else _BENDS)
    domain = loop_units.box(*_walls(random, layout))

    def build(shift, offset):
        prior = _prior(matrix + shift * np.eye(*matrix.shape), offset, bends, units, names + inputs)
        model = Model(names, inputs, prior, posteriors, noise * states.scale)
        return Problem(model, controller, domain, trim=loop_units.origin[layout.plant :])

    oracle, rest = Oracle(build(0, np.zeros(layout.plant))), loop_units.origin[None]
    (mean,), (std,) = oracle.predict(rest)
    offset = ((rest[0] - mean) / loop_units.scale)[: layout.plant]
    jacobian = jacobians(oracle.mean, rest, loop_units.scale).mean(axis=0)[0]
    plant = np.diag(np.arange(domain.dimension) < layout.plant)
    shift = 0 if radius is None else _shift_for(jacobian, plant, radius)
    if radius is None:
        offset += pick(random, [0, 0, 1e-3, 1e-2]) * random.standard_normal(layout.plant)
    return Drawn(build(shift, offset), loop_units, jacobian + shift * plant, std / loop_units.scale)


def _matrix(random, layout, tame):
    """[A B]. A may be unstable if there are inputs, and may rotate or be far from normal."""
    size = layout.plant
    if size > 1 and random.random() < 0.4:
        turn = random.standard_normal((size, size))
        a = scipy.linalg.expm(0.4 * (turn - turn.T))
    else:
        a = pick(random, [0, 1]) * np.eye(size) + 0.4 * random.standard_normal((size, size))
        a /= max(spectral_radius(a), 0.3 * np.abs(a).max())
    a *= random.uniform(0.5, 1.3) if layout.inputs and not tame else random.uniform(0.2, 0.9)
    shape = size, layout.inputs
    return np.hstack([a, random.uniform(0.3, 1, shape) * random.choice([-1, 1], shape)])


def _bends(random, layout, texts, forms):
    """A formula to add to each state, or None if the prior mean is linear."""
    if random.random() < 0.45:
        return None
    size, bends = pick(random, [0.05, 0.2, 0.5]), []
    for state in range(layout.plant):
        bend = pick(random, forms).format(texts[pick(random, [state, 0])], pick(random, texts))
        bends.append(f"({size * random.uniform(-1, 1)})*({bend})")
    return bends


def _walls(random, layout):
    """Now and then, a wall is next to the equilibrium or on it."""
    low, high = random.uniform(0.6, 1.5, (2, layout.plant + layout.memory))
    if random.random() < 0.12:
        low[0] = pick(random, [0.1, 0.1, 0.01, 1e-4, 0])
    return -low, high


def _prior(matrix, offset, bends, units, variables):
    origin, scale = (part[: len(matrix)] for part in units)
    if bends is None:
        scaled = scale[:, None] * matrix / units.scale
        return LinearPrior(scaled, origin + scale * offset - scaled @ units.origin)
    sums = [weighted_sum(row, units.texts(variables)) for row in matrix]
    return FormulaPrior(
        tuple(map("({}) + {}*({} + {} + ({}))".format, origin, scale, sums, bends, offset))
    )


def _shift_for(jacobian, plant, radius):
    """The multiple of `plant` to add for that spectral radius, or 0 if it is above it already."""
    low, high = 0.0, 4.0
    for _ in range(30):
        middle = (low + high) / 2
        is_below = spectral_radius(jacobian + middle * plant) < radius
        low, high = (middle, high) if is_below else (low, middle)
    return low
