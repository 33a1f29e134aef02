"""SIMD arithmetic, through a graph of each operation, against NumPy's."""

import numpy as np
import pytest

from gpcert._jit.compiled import entry_point
from gpcert._jit.simd import new_block, simd_width
from gpcert.estimate.simulation.stepping import evaluate_simd
from gpcert.model.formula.graph import COS, EXP, LOG, SIN, TANH, Graph

SIZES = np.concatenate([np.geomspace(1e-300, 1e300, 400), np.linspace(0, 40, 1500), [700, 720]])
NUMBERS = np.concatenate([SIZES, -SIZES, np.linspace(0.99, 1.01, 99), [np.inf, -np.inf, np.nan]])
OPERATIONS = {
    "sin": lambda graph: graph.apply(SIN, 0),
    "cos": lambda graph: graph.apply(COS, 0),
    "tanh": lambda graph: graph.apply(TANH, 0),
    "exp": lambda graph: graph.apply(EXP, 0),
    "log": lambda graph: graph.apply(LOG, 0),
    "clip": lambda graph: graph.clip(0, -1, 2),
    "product": lambda graph: graph.product(0, graph.linear([0], [3.0], 100.0)),
    **{f"power {a}": lambda graph, a=a: graph.power(0, a) for a in (2, 7, -1, -2, 0.5, 0.3, -1.5)},
}


@entry_point
def _evaluate(nodes, edges, values):
    evaluate_simd(nodes, edges, values)


def by_simd(graph, numbers):
    values, found = new_block(len(graph.nodes), simd_width(1)), []
    for vector in np.resize(numbers, (len(numbers) // values.shape[1] + 1, values.shape[1])):
        values[0] = vector
        _evaluate(*graph.packed(), values)
        found.extend(values[-1])
    return np.array(found[: len(numbers)])


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_is_numpys_even_at_the_extremes(name):
    graph = Graph(1)
    node = OPERATIONS[name](graph)
    # NumPy gives a fractional power of −∞ a value.
    numbers = NUMBERS[~np.isneginf(NUMBERS)] if name.startswith("power") else NUMBERS
    wanted = graph.evaluate(numbers[:, None], [node])[:, 0]
    floor = 1e-15 if name == "tanh" else 1e-306
    np.testing.assert_allclose(by_simd(graph, numbers), wanted, rtol=2e-13, atol=floor)


@pytest.mark.parametrize(("op", "function"), [(EXP, np.exp), (LOG, np.log)])
def test_moderate_numbers_lose_only_their_last_bits(op, function):
    graph, numbers = Graph(1), np.linspace(0.01, 5, 2000)
    graph.apply(op, 0)
    np.testing.assert_allclose(by_simd(graph, numbers), function(numbers), rtol=1e-15)
