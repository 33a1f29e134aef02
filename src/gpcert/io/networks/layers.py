"""Dense layers from a sequence of operations, as frameworks store them."""

import dataclasses

import numpy as np

from gpcert._base.values import Array
from gpcert.model.control.laws import Activation, Layer, require_small

MAX_NETWORK_BYTES = 2**25


class Layers:
    """Collects the operations of a network, in order, into layers. No weights are multiplied."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self._weights = 0

    @property
    def _open(self) -> bool:
        return bool(self.layers) and self.layers[-1].activation == "identity"

    def multiply(self, weight: Array) -> None:
        self._weights += weight.size
        require_small(len(self.layers), self._weights)
        self.layers.append(Layer(weight, np.zeros(len(weight)), "identity"))

    def scale(self, factors: Array) -> None:
        require_small(len(factors), len(factors) ** 2)
        self.multiply(np.diag(factors))

    def add(self, bias: Array) -> None:
        if not self._open or self.layers[-1].bias.any():
            self.scale(np.ones(len(bias)))
        self.layers[-1] = dataclasses.replace(self.layers[-1], bias=bias)

    def activate(self, activation: Activation, width: int, leak: float = 0.0) -> None:
        if not self._open:
            self.scale(np.ones(width))
        self.layers[-1] = dataclasses.replace(self.layers[-1], activation=activation, leak=leak)
