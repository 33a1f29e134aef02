"""Prior means: the known part of the dynamics, as a function of the states and inputs."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from gpcert._base.values import Array, frozen, require_shape, set_array
from gpcert.model.formula.graph import Graph
from gpcert.model.formula.lowering import add_formula

_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")


@frozen
class LinearPrior:
    """matrix·(x, u) + offset, so that matrix is [A B]."""

    saved_as = "linear"
    matrix: Array
    offset: Array

    def __post_init__(self) -> None:
        set_array(self, "matrix", (None, None))
        set_array(self, "offset", (len(self.matrix),))

    def add_to(self, graph: Graph, variables: dict[str, int]) -> list[int]:
        require_shape("[A B]", self.matrix, (None, len(variables)))
        return graph.affine(list(variables.values()), self.matrix, self.offset)


@frozen
class FormulaPrior:
    """One formula for each state."""

    saved_as = "formula"
    formulas: tuple[str, ...]

    def add_to(self, graph: Graph, variables: dict[str, int]) -> list[int]:
        return [add_formula(graph, text, variables) for text in self.formulas]

    def with_values(self, values: Mapping[str, float]) -> "FormulaPrior":
        """With each of these names replaced by its number."""

        def replaced(match: re.Match[str]) -> str:
            return f"({values[match[0]]!r})" if match[0] in values else match[0]

        return FormulaPrior(tuple(_NAME.sub(replaced, text) for text in self.formulas))


Prior = LinearPrior | FormulaPrior


def identity_prior(states: int, inputs: int) -> LinearPrior:
    return LinearPrior(np.eye(states, states + inputs), np.zeros(states))


def zero_prior(states: int, inputs: int) -> LinearPrior:
    return LinearPrior(np.zeros((states, states + inputs)), np.zeros(states))


NAMED_PRIORS = {"identity": identity_prior, "zero": zero_prior}


def prior_graph(prior: Prior, names: Sequence[str]) -> tuple[Graph, list[int]]:
    """A graph over the named variables, and the node of each state's prior mean."""
    graph = Graph(len(names))
    return graph, prior.add_to(graph, {name: node for node, name in enumerate(names)})


def evaluate_prior(prior: Prior, names: Sequence[str], rows: Array) -> Array:
    graph, outputs = prior_graph(prior, names)
    return graph.evaluate(rows, outputs)
