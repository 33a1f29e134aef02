"""Feed-forward networks from JSON, ONNX and `torch.nn.Sequential`."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.files import read_text
from gpcert._base.values import as_array, require
from gpcert.io.networks.layers import MAX_NETWORK_BYTES, Layers
from gpcert.io.networks.onnx_networks import read_onnx
from gpcert.io.problems.schema import Keys, Numbers
from gpcert.model.control.laws import Layer, NetworkLaw, require_small


class LayerKeys(Keys):
    weight: Numbers
    bias: Numbers = None
    activation: str = "identity"
    leak: float = 0.0


class NetworkFileKeys(Keys):
    layers: list[Any]


def read_network(source: Any, folder: Path, states: int) -> NetworkLaw:
    """`source` is a path relative to `folder`, a JSON file's content, or a Sequential."""
    if isinstance(source, Mapping):
        return _from_keys(source)
    if not isinstance(source, str | os.PathLike):
        return _from_torch(source, states)
    with located(source):
        if Path(source).suffix.lower() == ".onnx":
            return read_onnx(folder / source, states)
        require(
            Path(source).suffix.lower() not in (".pt", ".pth", ".pkl"),
            "pickled files can run code, so they are not read; export the network as ONNX",
        )
        text = read_text(folder / source, MAX_NETWORK_BYTES)
        try:
            return _from_keys(json.loads(text))
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"not valid JSON: {error}") from None


def _from_keys(content: object) -> NetworkLaw:
    tables, layers = NetworkFileKeys.parse(content).layers, []
    require_small(len(tables), 0)
    for number, table in enumerate(tables, 1):
        with located(f"layer {number}"):
            keys = LayerKeys.parse(table)
            activation: Any = keys.activation.strip().lower()
            require(not keys.leak or activation == "relu", "only a relu has a leak")
            weight = as_array("weight", keys.weight, (None, None))
            bias = np.zeros(len(weight)) if keys.bias is None else keys.bias
            layers.append(Layer(weight, bias, activation, keys.leak))
    return NetworkLaw(tuple(layers))


def _from_torch(network: Any, width: int) -> NetworkLaw:
    require(
        type(network).__name__ == "Sequential",
        f"a network is a file name or a torch.nn.Sequential, not a {type(network).__name__}",
    )
    built = Layers()
    for module in _flattened(network):
        # By exact class, since a subclass may compute anything.
        kind = type(module).__name__
        if kind == "Linear":
            built.multiply(as_array("weight", module.weight.tolist(), (None, width)))
            width = len(built.layers[-1].bias)
            if module.bias is not None:
                built.add(module.bias.tolist())
        elif kind in ("ReLU", "LeakyReLU"):
            built.activate("relu", width, getattr(module, "negative_slope", 0.0))
        elif kind in ("Tanh", "Sigmoid"):
            built.activate("tanh" if kind == "Tanh" else "sigmoid", width)
        elif kind == "Dropout":
            require(not module.training, "Dropout is random while training; call network.eval()")
        else:
            require(
                kind in ("Identity", "Flatten"),
                f"cannot match the module {kind}; known: Linear, ReLU, LeakyReLU, Tanh, Sigmoid",
            )
    return NetworkLaw(tuple(built.layers))


def _flattened(module: Any) -> Iterator[Any]:
    if type(module).__name__ != "Sequential":
        yield module
        return
    for child in module:
        yield from _flattened(child)
