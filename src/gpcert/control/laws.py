"""Control laws: the function f in u = clip(f(x − setpoint) + feedforward, limits)."""

from abc import ABC, abstractmethod
from typing import Literal, get_args

import numpy as np

from gpcert.errors import located
from gpcert.formula.graph import TANH, Graph
from gpcert.values import Array, frozen, require, require_shape, set_array

Activation = Literal["relu", "tanh", "sigmoid", "identity"]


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


@frozen
class LinearLaw(Law):
    """f(e) = gain·e, with no minus sign. A zero gain makes a constant controller."""

    gain: Array

    def __post_init__(self) -> None:
        set_array(self, "gain", (None, None))

    def require_sizes(self, states: int, inputs: int) -> None:
        require_shape("gain (a row per input, a column per state)", self.gain, (inputs, states))

    def outputs(self, graph: Graph, errors: list[int], memory: list[int]) -> list[int]:
        return graph.affine(errors, self.gain, np.zeros(len(self.gain)))


@frozen
class Layer:
    weight: Array
    bias: Array
    activation: Activation

    def __post_init__(self) -> None:
        set_array(self, "weight", (None, None))
        set_array(self, "bias", (len(self.weight),))
        require(self.activation in get_args(Activation), f"unknown activation {self.activation!r}")


@frozen
class NetworkLaw(Law):
    """Dense layers, one after another."""

    layers: tuple[Layer, ...]

    def require_sizes(self, states: int, inputs: int) -> None:
        require(self.layers, "a network needs at least one layer")
        width = states
        for number, layer in enumerate(self.layers, 1):
            height = inputs if number == len(self.layers) else None
            with located(f"layer {number}"):
                require_shape("weight", layer.weight, (height, width))
            width = len(layer.weight)

    def outputs(self, graph: Graph, errors: list[int], memory: list[int]) -> list[int]:
        activations = {
            "relu": graph.relu,
            "tanh": lambda node: graph.apply(TANH, node),
            "sigmoid": graph.sigmoid,
            "identity": lambda node: node,
        }
        nodes = errors
        for layer in self.layers:
            sums = graph.affine(nodes, layer.weight, layer.bias)
            nodes = list(map(activations[layer.activation], sums))
        return nodes
