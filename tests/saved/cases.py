"""A small result of every kind, between them holding every class that a saved file can."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import scipy.signal

import gpcert
from gpcert._base.budget import Budget
from gpcert.model.gp.kernels import Factor, Kernel, LinearTerm, Term
from gpcert.model.gp.posterior import condition
from gpcert.model.priors import LinearPrior
from gpcert.search.reach.growth import grow_region
from gpcert.search.reach.planning import bounds_with_terminal
from gpcert.search.reach.prover import TubeProver
from gpcert.search.uncertainty import planned_step

NOISE = 0.03
LAYERS = [
    {"weight": [[1.0], [-1.0]], "activation": "relu", "leak": 0.1},
    {"weight": [[1.0, -1.0]], "activation": "tanh"},
    {"weight": [[1.0]], "activation": "sigmoid"},
    {"weight": [[-2.0]], "bias": [1.0], "activation": "identity"},
]
LINEAR = {"type": "linear", "gain": [[-0.5]], "limits": [[-0.4, 0.4]]}
NETWORK = {"type": "network", "network": {"layers": LAYERS}}
FORMULA = {"type": "formula", "formula": "-0.5*tanh(x)"}
RBF = {"type": "rbf", "centers": [[-1], [1]], "lengthscales": 1, "weights": [0.4, -0.4]}
PID = {"type": "pid", "kp": -0.4, "ki": -0.1, "limits": [[-1, 1]]}
TARGET = {"box": [[-0.4, 0.4]]}
REACH = {"target": TARGET, "horizon": 4, "probability": 0.9}
START = {"mean": [1.0], "std": [0.1], "horizon": 3}


def log(count: int = 30) -> dict[str, np.ndarray]:
    """Steps of x⁺ = 0.7x + 0.1·sin(2x) + u + noise."""
    random = np.random.default_rng(0)
    x, u = random.uniform(-2, 2, count), random.uniform(-1, 1, count)
    return {"x": x, "u": u, "x_next": random.normal(0.7 * x + 0.1 * np.sin(2 * x) + u, NOISE)}


def learned(kernel="squared_exponential", **keys) -> dict:
    names = {"states": ["x"], "inputs": ["u"], "next_states": ["x_next"]}
    given = {"lengthscales": [[1.2, np.inf]], "signal_std": [0.1], "noise_std": [NOISE]}
    prior = {"A": [[0.7]], "B": [[1]]}
    return {"data": log(), "kernel": kernel, "prior_mean": prior, "dt": 0.1} | names | given | keys


def answer(section: str, keys: dict, controller=LINEAR, model=None, box=((-2, 2),)):
    sections = {"model": model or learned(), "controller": controller, "domain": {"box": box}}
    return getattr(gpcert, section)(gpcert.make_problem(sections | {section: keys}))


def fitted_model():
    keys = {"data": log(60), "states": ["x"], "inputs": ["u"], "next_states": ["x_next"]}
    return gpcert.fit(keys).model


def run_log(count: int = 200) -> dict[str, np.ndarray]:
    """One run of x⁺ = 0.7x + u, with a noisy sensor."""
    random = np.random.default_rng(0)
    u = random.uniform(-1, 1, count)
    return {"x": random.normal(scipy.signal.lfilter([0, 1], [1, -0.7], u), NOISE), "u": u}


def built_model():
    keys = {"outputs": ["x"], "inputs": ["u"], "order": 1, "input_delay": 0}
    return gpcert.fit({"data": run_log(), "saturate": {"x": [-9, 9]}} | keys).model


RIG = {"data": run_log(), "states": ["x"], "inputs": ["u"], "prior_mean": ["a*x + u"]}
RIG |= {"parameters": {"a": 0.5}}


def composed_model():
    """A sum, a product and a linear part, as an imported model may have."""
    data = log()
    factors = Factor("squared_exponential", [1.0, np.inf]), Factor("matern", [2.0, 3.0], 3.2)
    terms = Term(0.1, factors), Term(0.01, (Factor("squared_exponential", [np.inf, np.inf]),))
    kernel = Kernel(terms, LinearTerm([0.5, 1.0], [0.1, 0.0]))
    gp = condition(kernel, np.column_stack([data["x"], data["u"]]), data["x_next"], NOISE**2)
    return gpcert.Model(("x",), ("u",), LinearPrior([[0, 0]], [0]), (gp,), [NOISE])


def tubes_that_end_in_a_core():
    """A search chooses a core as the terminal set only with three or more states."""
    result, core = answer("reach", REACH | {"method": "tubes"}), answer("stability", {}).basin.core
    plan = bounds_with_terminal(planned_step(result.problem, for_tubes=True), core).plan
    return replace(result, tubes=grow_region(TubeProver(result.problem, plan=plan), Budget()))


def slanted_cells_in_pieces():
    """A search slants cells only with three or more states, and takes pieces only if it must."""
    result = answer("reach", REACH | {"method": "tubes"}, box=((-0.5, 0.5),))
    prover = TubeProver(result.problem)
    prover.pieces = 2
    with mock.patch("gpcert.search.reach.growth.cell_shear", return_value=np.eye(1)):
        return replace(result, tubes=grow_region(prover, Budget()))


KNOWN = {"states": ["x"], "inputs": ["u"], "prior_mean": ["x + 0.2*x**3 + u"], "noise_std": [NOISE]}
OPTIONS = {"settle": {"within": [0.05], "steps": 5}, "disturbance": [[0.02], [0.01]]}
BALL = {"center": [0], "shape": [[6.25]]}
STARTS = {"start": [{"box": [[0.2, 0.6]]}], "avoid": [{"box": [[1.5, 1.7]]}]}

CASES: dict[str, Callable] = {
    "model-fitted": fitted_model,
    "model-composed": composed_model,
    "model-built": built_model,
    "stability-rig": partial(answer, "stability", {}, model=RIG),
    "stability-proved": partial(answer, "stability", OPTIONS, model=learned("matern52")),
    "stability-pid": partial(answer, "stability", {}, PID, KNOWN, [[-0.7, 0.7]]),
    "stability-errors": partial(answer, "stability", {}, LINEAR | {"sensor_error": [0.01]}),
    "stability-fixed": partial(answer, "stability", OPTIONS, model=learned(uncertainty="fixed")),
    "stability-refuted": partial(answer, "stability", {}, LINEAR | {"feedforward": [0.3]}),
    "stability-rough": partial(answer, "stability", {}, model=learned("exponential")),
    "stability-unknown": partial(
        answer, "stability", {}, LINEAR | {"feedforward": [0.3]}, learned(uncertainty="fixed")
    ),
    "reach-grid": partial(answer, "reach", REACH | STARTS | {"method": "grid"}, RBF),
    "reach-refuted": partial(answer, "reach", REACH | STARTS | {"horizon": 0}),
    "reach-tubes": partial(
        answer, "reach", REACH | STARTS | {"method": "tubes", "target": BALL}, NETWORK
    ),
    "reach-fixed-grid": partial(answer, "reach", REACH, model=learned(uncertainty="fixed")),
    "reach-fixed": partial(
        answer, "reach", REACH | {"method": "tubes"}, model=learned(uncertainty="fixed")
    ),
    "reach-sensors": partial(
        answer, "reach", REACH | {"method": "tubes"}, model=KNOWN | {"sensor_std": [0.02]}
    ),
    "reach-fixed-rough": partial(
        answer, "reach", REACH | {"method": "tubes"}, model=learned("matern52", uncertainty="fixed")
    ),
    "reach-pieces": slanted_cells_in_pieces,
    "reach-core": tubes_that_end_in_a_core,
    "reach-estimate": partial(
        answer, "reach", REACH | {"method": "quadrature"}, FORMULA, learned("matern32")
    ),
    "invariant-global": partial(
        answer,
        "invariant",
        {"probability": 0.9, "method": "global"},
        model=learned({"type": "gamma_exponential", "gamma": 1.5}),
    ),
    "invariant-nested": partial(answer, "invariant", {"probability": 0.9, "method": "nested"}),
    "invariant-horizon": partial(
        answer,
        "invariant",
        {"probability": 0.9, "horizon": 20},
        {"type": "lqr"},
        learned({"type": "rational_quadratic", "alpha": 2}),
    ),
    "invariant-fixed": partial(
        answer, "invariant", {"probability": 0.9}, model=learned(uncertainty="fixed")
    ),
    "invariant-sensors": partial(
        answer,
        "invariant",
        {"probability": 0.9, "horizon": 5},
        model=KNOWN | {"sensor_std": [0.02]},
    ),
    "invariant-refuted": partial(
        answer, "invariant", {"probability": 0.9, "set": BALL | {"shape": [[1e4]]}}
    ),
    "propagate-quadrature": partial(answer, "propagate", START, model=learned("constant")),
    "propagate-simulated": partial(
        answer, "propagate", START | {"method": "monte_carlo", "runs": 500}, LINEAR | {"delay": 1}
    ),
    "stationary-quadrature": partial(answer, "stationary", {}),
    "stationary-simulated": partial(answer, "stationary", {"method": "monte_carlo", "runs": 500}),
}
