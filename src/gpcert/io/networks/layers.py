"""Builds dense layers from a framework's operations, and checks them against its own output."""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from gpcert._base.errors import InputError
from gpcert._base.values import Array, require
from gpcert.model.control.laws import Activation, Layer, NetworkLaw, require_small
from gpcert.model.sets.box import Box

MAX_NETWORK_BYTES = 2**25
_PROBES = 16


class NetworkBuilder:
    """Collects operations into layers. Weights are not multiplied, since that would round."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self._weights = 0

    @property
    def _lacks_activation(self) -> bool:
        return bool(self.layers) and self.layers[-1].activation == "identity"

    def multiply(self, weight: Array) -> None:
        self._weights += weight.size
        require_small(len(self.layers), self._weights)
        self.layers.append(Layer(weight, np.zeros(len(weight)), "identity"))

    def scale(self, factors: Array) -> None:
        require_small(len(factors), len(factors) ** 2)
        self.multiply(np.diag(factors))

    def add(self, bias: Array) -> None:
        if not self._lacks_activation or self.layers[-1].bias.any():
            self.scale(np.ones(len(bias)))
        self.layers[-1] = dataclasses.replace(self.layers[-1], bias=bias)

    def activate(self, activation: Activation, width: int, leak: float = 0.0) -> None:
        if not self._lacks_activation:
            self.scale(np.ones(width))
        self.layers[-1] = dataclasses.replace(self.layers[-1], activation=activation, leak=leak)


def require_outputs(
    law: NetworkLaw, errors: Box, source: Callable[[Array], ArrayLike], eps: float
) -> None:
    """Require that `law` gives the same outputs as `source`, the network that it was read from.

    They are compared at corners of `errors`, the range of the inputs, inside it, and near zero.
    `eps` is the relative precision in which the source computes.
    """
    require(law.layers, "a network needs at least one layer")
    shares = np.random.default_rng(0).random((_PROBES, errors.dimension))
    corners, inside = (errors.low + errors.widths * part for part in (shares.round(), shares))
    points = np.vstack([corners, inside, inside * np.geomspace(0.3, 1e-4, _PROBES)[:, None]])
    for point, ours, slack in zip(points, *_outputs(law, points, eps), strict=True):
        try:
            theirs = np.ravel(source(point))
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise InputError(f"the network cannot be run on one state: {error!s:.200}") from None
        if theirs.shape != ours.shape or not (np.abs(theirs - ours) <= slack).all():
            raise InputError(
                f"the import does not reproduce the network: at the input {point}, the network "
                f"gives {theirs}, but its layers give {ours}"
            )


def _outputs(law: NetworkLaw, values: Array, eps: float) -> tuple[Array, Array]:
    """The law's outputs, and how far rounding may move them."""
    slack = eps * np.abs(values)
    for layer in law.layers:
        sizes = np.abs(layer.weight.T)
        rounding = (len(sizes) + 4) * eps * (np.abs(values) @ sizes + np.abs(layer.bias) + 1)
        slack = (slack @ sizes + rounding) * max(1, abs(layer.leak))
        values = values @ layer.weight.T + layer.bias
        if layer.activation == "relu":
            values = np.where(values > 0, values, layer.leak * values)
        elif layer.activation != "identity":
            values = (
                np.tanh(values) if layer.activation == "tanh" else (1 + np.tanh(values / 2)) / 2
            )
    return values, slack
