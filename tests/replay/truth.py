"""Graphs, GPs and loops from their definitions, in intervals."""

import math

import numpy as np
from mpmath import iv
from replay.rigorous import exact, exp, inverse, largest, sqrt

from gpcert.model.dynamics import Model
from gpcert.model.formula import graph as ops
from gpcert.model.gp.kernels import Factor, Kernel, Term
from gpcert.model.gp.posterior import Posterior, condition
from gpcert.model.priors import FormulaPrior
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.proof.claims.reach.following import StoppingRule, box_starts
from gpcert.proof.claims.reach.tube_bounds import TubeSettings
from gpcert.proof.enclosure.closed_loop import Enclosure, Linearisation
from gpcert.search.reach.planning import bounds_with_terminal
from gpcert.search.uncertainty import planned_step

_SMOOTH = {
    ops.SIN: iv.sin,
    ops.COS: iv.cos,
    ops.TANH: lambda t: 1 - 2 / (iv.exp(2 * t) + 1),
    ops.EXP: iv.exp,
    ops.LOG: iv.log,
}


def smooth(op, power, t):
    if op != ops.POWER:
        return _SMOOTH[op](t)
    return t ** (int(power) if power == int(power) else exact(power))


def clip(floor, ceiling, t):
    return -largest([-largest([t, floor]), -ceiling])


def nodes(graph, point, push=1):
    """Every node's value, with each bounded error at `push` times its bound."""
    values = list(exact(point))
    for op, first, stop, a, b in graph.nodes[len(point) :]:
        terms = [values[source] * weight for source, weight in graph.edges[first:stop]]
        if op == ops.LINEAR:
            values.append(sum(terms, exact(a)))
        elif op == ops.PRODUCT:
            values.append(terms[0] * terms[1])
        elif op == ops.UNCERTAIN:
            values.append(exact(a) * push)
        else:
            values.append(clip(a, b, terms[0]) if op == ops.CLIP else smooth(op, a, terms[0]))
    return np.array(values)


def _correlation(factor, offsets):
    squares = (offsets**2 / exact(factor.lengthscales) ** 2).sum(axis=-1)
    shape = exact(factor.shape)
    if factor.family == "squared_exponential":
        return exp(-squares / 2)
    if factor.family == "rational_quadratic":
        return (1 + squares / shape / 2) ** -shape
    a = sqrt(squares * shape * 2)
    return {0.5: 1, 1.5: 1 + a, 2.5: 1 + a + a**2 / 3}[factor.shape] * exp(-a)


def covariances(kernel, point, rows):
    offsets = exact(rows) - exact(point)
    return sum(
        math.prod(_correlation(factor, offsets) for factor in term.factors)
        * exact(term.signal_std) ** 2
        for term in kernel.terms
    )


def gram(kernel, rows):
    return np.array([covariances(kernel, row, rows) for row in rows])


def precision(gp):
    return inverse(gram(gp.kernel, gp.rows) + exact(np.diag(gp.noise_variance)))


def latent_stds(gp, points):
    matrix, prior = precision(gp), sum(exact(term.signal_std) ** 2 for term in gp.kernel.terms)
    crosses = (covariances(gp.kernel, point, gp.rows) for point in points)
    return np.array([sqrt(largest([prior - cross @ matrix @ cross, 0])) for cross in crosses])


def mean(loop, point, push=1):
    graph, rows, outputs = loop.graph
    values = nodes(graph, point, push)
    means = values[outputs]
    for state, gp in loop.model.learned:
        means[state] += covariances(gp.kernel, values[rows], gp.rows) @ exact(gp.weights)
    return means


KERNELS = {
    "squared_exponential": [("squared_exponential", 0)],
    "rational_quadratic": [("rational_quadratic", 0.7)],
    "matern52": [("matern", 2.5)],
    "matern32": [("matern", 1.5)],
    "exponential": [("matern", 0.5)],
    "product": [("squared_exponential", 0), ("matern", 2.5)],
}


def kernel_of(name, lengthscales, signal_std=1.0):
    factors = tuple(Factor(family, lengthscales, shape) for family, shape in KERNELS[name])
    return Kernel((Term(signal_std, factors),))


def weighted(kernel, rows, weights):
    """A GP whose mean has these weights."""
    return Posterior(kernel, rows, np.zeros(len(rows)), np.ones(len(rows)), weights)


def far_gp(kernel, lengthscale, std):
    """Its mean is zero, and its standard deviation is its prior's."""
    return condition(kernel_of(kernel, [lengthscale], std), [[999.0]], [0], 1.0)


def problem_of(*formulas, gp=None, noise_std=0.0, controller=None, domain=None, **questions):
    """The states are x and y, and the input u. Only x has a GP."""
    size, inputs = len(formulas), ("u",) if controller else ()
    gps, noise = (gp, None)[:size], np.full(size, noise_std)
    model = Model(("x", "y")[:size], inputs, FormulaPrior(formulas), gps, noise)
    return Problem(model, controller, domain or Box([-1] * size, [1] * size), **questions)


def enclosure_of(*formulas, **parts):
    problem = problem_of(*formulas, **parts)
    return Enclosure(problem.loop, problem.domain)


def bounds_of(problem, terminal=None):
    return bounds_with_terminal(planned_step(problem, for_tubes=True), terminal)


def risk_from(bounds, low, high, radius):
    """By a tube from an interval, with the noise confined to `radius` standard deviations."""
    starts, settings = box_starts([[low]], [[high]]), TubeSettings(radius, 0.0, 1)
    return bounds.follow(starts, settings, StoppingRule(0.0)).risks[0]


class Plane:
    """Stands for an enclosure with no room to spare, which would hide a later step's errors.

    The loop is whatever the last call of `over` said of its first set.
    """

    def __init__(self, size):
        self.value, self.error = np.zeros((2, size))
        self.slope, self.spread = np.zeros((2, size, size))
        self.domain = Box([-1] * size, [1] * size)

    @classmethod
    def with_only(cls, part, matrix, origin):
        """It maps all states to the origin, but for one part that is taken from the matrix."""
        plane, column = cls(len(matrix)), matrix[:, 0]
        parts = {"value": column, "slope": matrix, "spread": matrix, "error": np.abs(column)}
        setattr(plane, part, parts[part])
        plane.value = plane.value + origin - plane.slope @ origin
        return plane

    def over(self, centers, *sets):
        self.centers, self.sets = centers, sets
        self.values = self.value + centers @ self.slope.T
        shared = (np.array([part] * len(centers)) for part in (self.slope, self.spread, self.error))
        return Linearisation(self.values, *shared, centers, centers)

    over_boxes = at = over

    def at_worst(self, state):
        errors = exact(self.spread).sum(axis=1) + self.error
        return self.slope @ (state - self.centers[0]) + self.values[0] + errors
