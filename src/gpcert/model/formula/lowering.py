"""From the text of a formula to nodes of a graph.

Numbers, and parts of a formula that hold no name, stand for the nearest double.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping

from gpcert._base.errors import InputError, located
from gpcert._base.values import require, require_known
from gpcert.model.formula.graph import COS, EXP, LOG, SIN, TANH, Graph
from gpcert.model.formula.syntax import FUNCTIONS, OF_ONE_ARGUMENT, Call, Chain, Expression, parse

# An int is a node's number. A float is a constant, which gets a node only if it needs one.
Operand = int | float

_ON_CONSTANTS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": math.pow,
    "neg": operator.neg,
    "min": min,
    "max": max,
    "abs": abs,
    "sign": lambda value: (value > 0) - (value < 0),
    **{name: getattr(math, name) for name in OF_ONE_ARGUMENT if hasattr(math, name)},
}
_SIGN_SLOPE = 2.0**100
_ELEMENTARY = {"sin": SIN, "cos": COS, "tanh": TANH, "exp": EXP, "log": LOG}


def add_formula(graph: Graph, text: str, names: Mapping[str, int]) -> int:
    """Add the formula to `graph`, with `names` giving the node of each name in it."""
    with located(f"formula {text[:80]!r}"):
        return _node(graph, _lower(graph, parse(text), names))


def _node(graph: Graph, operand: Operand) -> int:
    return operand if isinstance(operand, int) else graph.constant(operand)


def _lower(graph: Graph, tree: Expression, names: Mapping[str, int]) -> Operand:
    if isinstance(tree, Chain):
        result = _lower(graph, tree.first, names)
        for symbol, operand in tree.rest:
            result = _binary(graph, symbol, result, _lower(graph, operand, names))
        return result
    if isinstance(tree, Call):
        return _call(graph, tree.function, [_lower(graph, item, names) for item in tree.arguments])
    if isinstance(tree, float):
        require(math.isfinite(tree), "a number is too large")
        return tree
    if tree == "pi" and tree not in names:
        return math.pi
    require_known(tree, names, "name")
    return int(names[tree])


def _call(graph: Graph, name: str, arguments: list[Operand]) -> Operand:
    require(name != "[]", "only a formula in columns can have an index")
    if name not in ("**", "neg"):
        require_known(name, FUNCTIONS, "function")
    if name in ("min", "max", "**"):
        require(len(arguments) >= 2, f"{name} takes two or more arguments")
        return functools.reduce(functools.partial(_binary, graph, name), arguments)
    if name == "clip":
        require(len(arguments) == 3, "clip takes a value, a low limit and a high one")
        return _binary(graph, "min", _binary(graph, "max", *arguments[:2]), arguments[2])
    require(len(arguments) == 1, f"{name} takes one argument")
    source = arguments[0]
    if isinstance(source, float):
        return _fold(name, source)
    if name == "neg":
        return graph.linear([source], [-1.0])
    if name == "sqrt":
        return graph.power(source, 0.5)
    if name == "abs":
        # The outer clip changes no value, but tells enclosures that the result is not negative.
        return graph.relu(graph.linear([graph.relu(source), source], [2.0, -1.0]))
    if name == "sign":
        # The clip has no slope away from zero. The tanh changes no ±1 that follows from it, but
        # keeps an enclosure across zero within [−1, 1].
        steep = graph.clip(graph.linear([source], [_SIGN_SLOPE]), -1.0, 1.0)
        return graph.apply(TANH, graph.linear([steep], [2.0**10]))
    if name == "tan":
        return _binary(graph, "/", graph.apply(SIN, source), graph.apply(COS, source))
    return graph.apply(_ELEMENTARY[name], source)


def _binary(graph: Graph, symbol: str, left: Operand, right: Operand) -> Operand:
    if isinstance(left, float) and isinstance(right, float):
        return _fold(symbol, left, right)
    if symbol in ("*", "min", "max") and isinstance(left, float):
        left, right = right, left
    source = _node(graph, left)
    if isinstance(right, float):
        return _with_constant(graph, symbol, source, right)
    if symbol in ("+", "-"):
        return graph.linear([source, right], [1.0, 1.0 if symbol == "+" else -1.0])
    if symbol == "*":
        return graph.power(source, 2.0) if source == right else graph.product(source, right)
    if symbol == "/":
        return graph.product(source, graph.power(right, -1.0))
    if symbol == "**":
        return graph.apply(EXP, graph.product(graph.apply(LOG, source), right))
    # min(a, b) = a − relu(a − b), and max(a, b) = b + relu(a − b).
    excess = graph.relu(graph.linear([source, right], [1.0, -1.0]))
    if symbol == "min":
        return graph.linear([source, excess], [1.0, -1.0])
    return graph.linear([right, excess], [1.0, 1.0])


def _with_constant(graph: Graph, symbol: str, source: int, constant: float) -> int:
    if symbol in ("+", "-"):
        return graph.linear([source], [1.0], constant if symbol == "+" else -constant)
    if symbol in ("*", "/"):
        # The enclosure of a linear node allows for one rounding of each weight.
        return graph.linear([source], [_fold(symbol, 1.0, constant)])
    if symbol == "**":
        return graph.power(source, constant)
    if symbol == "min":
        return graph.clip(source, -math.inf, constant)
    return graph.clip(source, constant, math.inf)


def _fold(name: str, *constants: float) -> float:
    """Apply an operator or a function to constants."""
    try:
        result = float(_ON_CONSTANTS[name](*constants))
    except (ArithmeticError, ValueError):
        result = math.nan
    if not math.isfinite(result):
        raise InputError(f"{name} of {' and '.join(f'{c:g}' for c in constants)} is not a number")
    return result
