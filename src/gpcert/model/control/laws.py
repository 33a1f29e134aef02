"""Control laws: the function f in u = clip(f(x − setpoint) + feedforward, limits)."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from gpcert._base.errors import located
from gpcert._base.values import Array, frozen, require, require_choices, require_shape, set_array
from gpcert.model.formula.graph import EXP, TANH, Graph
from gpcert.model.formula.lowering import add_formula
from gpcert.model.sets.box import Box

Activation = Literal["relu", "tanh", "sigmoid", "identity"]

MAX_UNITS = 10_000
MAX_WEIGHTS = 1_000_000


@frozen
class Law(ABC):
    """A subclass's fields are saved with the problem."""

    @property
    def memory(self) -> tuple[str, ...]:
        """The names of the law's own states."""
        return ()

    @abstractmethod
    def require_sizes(self, states: int, inputs: int) -> None:
        """Raise InputError unless the law suits a plant with so many states and inputs."""

    @abstractmethod
    def outputs(self, graph: Graph, errors: list[int], memory: list[int]) -> list[int]:
        """Add f to the graph, given the nodes of x − setpoint and of the law's own states."""

    def next_memory(
        self, graph: Graph, errors: list[int], memory: list[int], clipped_off: list[int]
    ) -> list[int]:
        """The law's own states after the step. `clipped_off` is wanted less applied input."""
        return []

    def remarks(self, states: tuple[str, ...], seconds: float | None) -> list[str]:
        """Sentences on what the law's numbers mean, given the plant's states and its step."""
        return []

    def memory_swing(self, errors: Box, applied: Box) -> Box:
        """About how far the law's own states move from trim while the errors and the applied
        inputs move so far from theirs. It sets a default domain, and enters no proof."""
        return Box(np.zeros(0), np.zeros(0))


@frozen
class LinearLaw(Law):
    """f(e) = gain·e, with no minus sign. A zero gain makes a constant controller."""

    saved_as = "linear"
    gain: Array

    def __post_init__(self) -> None:
        set_array(self, "gain", (None, None))

    def require_sizes(self, states: int, inputs: int) -> None:
        require_shape("gain (a row per input, a column per state)", self.gain, (inputs, states))

    def outputs(self, graph: Graph, errors: list[int], memory: list[int]) -> list[int]:
        return graph.affine(errors, self.gain, np.zeros(len(self.gain)))


@frozen
class Layer:
    """activation(weight·x + bias). `leak` is the slope of a ReLU below zero."""

    weight: Array
    bias: Array
    activation: Activation
    leak: float = 0.0

    def __post_init__(self) -> None:
        set_array(self, "weight", (None, None))
        set_array(self, "bias", (len(self.weight),))
        require(self.weight.size, "a layer needs at least one unit")
        require_choices(self)
        require(abs(self.leak) < np.inf, "leak must be finite")

    def activated(self, graph: Graph, node: int) -> int:
        if self.activation == "relu":
            return graph.linear([graph.relu(node), node], [1 - self.leak, self.leak])
        if self.activation == "tanh":
            return graph.apply(TANH, node)
        return graph.sigmoid(node) if self.activation == "sigmoid" else node


@frozen
class NetworkLaw(Law):
    """Dense layers, one after another."""

    saved_as = "network"
    layers: tuple[Layer, ...]

    def require_sizes(self, states: int, inputs: int) -> None:
        require(self.layers, "a network needs at least one layer")
        require_small(
            sum(len(layer.bias) for layer in self.layers),
            sum(layer.weight.size for layer in self.layers),
        )
        width = states
        for number, layer in enumerate(self.layers, 1):
            height = inputs if number == len(self.layers) else None
            with located(f"layer {number}"):
                require_shape("weight", layer.weight, (height, width))
            width = len(layer.weight)

    def outputs(self, graph: Graph, errors: list[int], memory: list[int]) -> list[int]:
        nodes = errors
        for layer in self.layers:
            sums = graph.affine(nodes, layer.weight, layer.bias)
            nodes = [layer.activated(graph, node) for node in sums]
        return nodes


@frozen
class RbfLaw(Law):
    """f(e) = Σ_j weights[:, j]·exp(−½‖(e − centers[j])/lengthscales[j]‖²)."""

    saved_as = "rbf"
    centers: Array
    lengthscales: Array
    weights: Array

    def __post_init__(self) -> None:
        set_array(self, "centers", (None, None))
        set_array(self, "lengthscales", self.centers.shape, infinite=True)
        set_array(self, "weights", (None, None))
        require((self.lengthscales > 1e-100).all(), "lengthscales must be positive")

    def require_sizes(self, states: int, inputs: int) -> None:
        require_shape("centers (a column per state)", self.centers, (None, states))
        name = "weights (a row per input, a column per centre)"
        require_shape(name, self.weights, (inputs, len(self.centers)))
        require_small(self.centers.size, self.weights.size)

    def outputs(self, graph: Graph, errors: list[int], memory: list[int]) -> list[int]:
        bumps = []
        for center, scales in zip(self.centers, self.lengthscales, strict=True):
            offsets = graph.affine(errors, np.eye(len(errors)), -center)
            squares = [graph.power(offset, 2.0) for offset in offsets]
            bumps.append(graph.apply(EXP, graph.linear(squares, -0.5 * scales**-2.0)))
        return graph.affine(bumps, self.weights, np.zeros(len(self.weights)))


@frozen
class FormulaLaw(Law):
    """A formula for each input. Each of `names` stands for that state less its set point."""

    saved_as = "formula"
    formulas: tuple[str, ...]
    names: tuple[str, ...]

    def require_sizes(self, states: int, inputs: int) -> None:
        require(len(self.formulas) == inputs, f"needs {inputs} formulas, one for each input")
        require(len(self.names) == states, "the formulas need a name for each state")
        self.outputs(Graph(states), list(range(states)), [])

    def outputs(self, graph: Graph, errors: list[int], memory: list[int]) -> list[int]:
        nodes = dict(zip(self.names, errors, strict=True))
        return [add_formula(graph, text, nodes) for text in self.formulas]


def require_small(units: int, weights: int) -> None:
    require(
        units <= MAX_UNITS and weights <= MAX_WEIGHTS,
        f"a controller has at most {MAX_UNITS} units and {MAX_WEIGHTS} weights",
    )
