"""Feed-forward networks from JSON, ONNX and `torch.nn.Sequential`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.files import read_text
from gpcert._base.values import as_array, require
from gpcert.io.networks.layers import MAX_NETWORK_BYTES
from gpcert.io.networks.onnx_networks import read_onnx
from gpcert.io.networks.torch_networks import read_torch
from gpcert.io.schema import Keys, Numbers
from gpcert.model.control.laws import Layer, NetworkLaw, require_small
from gpcert.model.sets.box import Box


class LayerKeys(Keys):
    weight: Numbers
    bias: Numbers = None
    activation: str = "identity"
    leak: float = 0.0


class NetworkFileKeys(Keys):
    layers: list[Any]


def read_network(source: Any, folder: Path, errors: Box) -> NetworkLaw:
    """`source` is a path relative to `folder`, a JSON file's content, or a Sequential.

    `errors` is the range of the network's inputs: the domain, less the set point.
    """
    if isinstance(source, Mapping):
        return _from_keys(source)
    if not isinstance(source, str | os.PathLike):
        return read_torch(source, errors)
    with located(source):
        if Path(source).suffix.lower() == ".onnx":
            return read_onnx(folder / source, errors)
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
