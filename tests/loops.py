"""Random closed loops with two states and one input, for every kernel and kind of controller."""

import numpy as np

from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import Layer, LinearLaw, NetworkLaw
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import Factor, Kernel, LinearTerm, Term, simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.loop import Loop
from gpcert.model.priors import LinearPrior


def _family(name, shape=0):
    return lambda scales: simple_kernel(name, scales, 0.1, shape)


def _sum(scales):
    terms = _family("squared_exponential")(scales).terms + _family("matern", 2.5)(2 * scales).terms
    return Kernel(terms, LinearTerm([0.05, 0.02, 0.01], [0.3, 0, -0.2]))


def _product(scales):
    factors = Factor("squared_exponential", scales[::-1]), Factor("matern", scales, 2.5)
    return Kernel((Term(0.1, factors),))


KERNELS = {
    "squared_exponential": _family("squared_exponential"),
    "rational_quadratic": _family("rational_quadratic", 0.7),
    "matern52": _family("matern", 2.5),
    "matern32": _family("matern", 1.5),
    "exponential": _family("matern", 0.5),
    "matern_0.8": _family("matern", 0.8),
    "matern_2": _family("matern", 2.0),
    "matern_3.2": _family("matern", 3.2),
    "matern_6": _family("matern", 6.0),
    "gamma_1.5": _family("gamma_exponential", 1.5),
    "gamma_2": _family("gamma_exponential", 2.0),
    "constant": lambda scales: simple_kernel("squared_exponential", scales * np.inf, 0.1),
    "some_ignored": lambda scales: simple_kernel("matern", scales * [1, np.inf, 1], 0.1, 2.5),
    "sum": _sum,
    "product": _product,
}

GAIN = np.array([[-2.0, -1.5]])


def _network(activation):
    def build(random):
        mixing = random.uniform(0.3, 1.0, (4, 1))
        weight = mixing * GAIN + 0.1 * random.standard_normal((4, 2))
        sides = Layer(
            np.vstack([weight, -weight]), np.tile(random.uniform(0, 0.2, 4), 2), activation
        )
        scale = {"relu": 0.5, "tanh": 0.5, "sigmoid": 2.0}[activation] / mixing.sum()
        return NetworkLaw((sides, Layer([np.repeat([scale, -scale], 4)], [0.0], "identity")))

    return build


LAWS = {
    "linear": lambda random: LinearLaw(GAIN),
    **{name: _network(name) for name in ("relu", "tanh", "sigmoid")},
}


def random_loop(random, kernel="squared_exponential", law="linear"):
    """An unstable plant with a learned bend, held near the origin by a clipped controller."""
    prior = LinearPrior([[1.0, 0.2, 0.0], [0.2, 1.0, 0.4]], np.zeros(2))
    rows = random.uniform(-1, 1, (40, 3))
    posteriors = []
    for _ in range(2):
        targets = 0.03 * np.sin(rows @ random.uniform(-2, 2, 3)) + 0.003 * random.standard_normal(
            40
        )
        posteriors.append(
            condition(KERNELS[kernel](random.uniform(0.8, 3, 3)), rows, targets, 0.003**2)
        )
    model = Model(("x", "v"), ("u",), prior, posteriors, [0.003, 0.003])
    return Loop(model, Controller(LAWS[law](random), [0, 0], [0], [[-0.4, 0.4]]))
