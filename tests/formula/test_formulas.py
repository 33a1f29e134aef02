import math

import numpy as np
import pytest

from gpcert._base.errors import InputError
from gpcert.model.formula.graph import Graph
from gpcert.model.formula.lowering import add_formula


def value(text, x=0.7, y=-1.3):
    graph = Graph(2)
    node = add_formula(graph, text, {"x": 0, "lambda": 1})
    return graph.evaluate(np.array([[x, y]]), [node])[0, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x**2", -0.49),
        ("2**-x**2", 2**-0.49),
        ("2**3**2", 512),
        ("1 - x - lambda", 1.6),
        ("6/x/2*3", 9 / 0.7),
        ("+.5e1*pi", 5 * math.pi),
        ("min(x, lambda, 0) + max(1, x) + abs(lambda)", 1.0),
        ("tan(x) + sqrt(x) + log(x)", math.tan(0.7) + 0.7**0.5 + math.log(0.7)),
        (" + ".join(["x"] * 2000), 1400),
    ],
    ids=lambda item: str(item)[:20],
)
def test_values(text, expected):
    assert value(text) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x^2", "write powers as"),
        ("2 x", "character 3"),
        ("sinn(x)", "did you mean 'sin'"),
        ("lamda", "did you mean 'lambda'"),
        ("__import__('os')", "character 12"),
        ("x.real", "character 2"),
        ("x/0", "not a number"),
        ("9**9**9", "not a number"),
        ("sin(x, x)", "one argument"),
        ("", "found the end"),
        ("(" * 60 + "x" + ")" * 60, "nested more than 50"),
    ],
    ids=lambda item: item[:20],
)
def test_refusals(text, words):
    with pytest.raises(InputError, match=words):
        value(text)
