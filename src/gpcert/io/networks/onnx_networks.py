"""Networks from ONNX files: one chain of dense layers, with constants applied along the way."""

import math
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.files import reading
from gpcert._base.values import Array, as_array, require
from gpcert.io.networks.layers import MAX_NETWORK_BYTES, NetworkBuilder, require_outputs
from gpcert.model.control.laws import NetworkLaw, require_small
from gpcert.model.sets.box import Box

_RESHAPING = ("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze")
_ACTIVATIONS: dict[str, Any] = {
    "Relu": "relu",
    "LeakyRelu": "relu",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
}
_KNOWN = ("Gemm", "MatMul", "Add", "Sub", "Mul", "Div", "Cast", *_ACTIVATIONS, *_RESHAPING)
_FLOAT_TYPES = (1, 11)  # ONNX's codes for float32 and float64
_PRECISION = 1e-14


def read_onnx(path: Path, errors: Box) -> NetworkLaw:
    try:
        import onnx.reference
    except ImportError:
        raise InputError("ONNX files need onnx: pip install 'gpcert[onnx]'") from None
    with reading(path, MAX_NETWORK_BYTES) as file:
        content = file.read(MAX_NETWORK_BYTES)
    try:
        return _network(onnx, onnx.load_model_from_string(content), path.parent, errors)
    except InputError:
        raise
    except Exception as error:  # protobuf and onnx raise almost anything on a damaged file
        raise InputError(f"not an ONNX file, or a damaged one ({error!s:.200})") from None


def _network(onnx: Any, model: Any, folder: Path, errors: Box) -> NetworkLaw:
    graph, width = model.graph, errors.dimension

    def values(tensor: Any) -> Array:
        require_small(0, math.prod(tensor.dims))
        return np.asarray(onnx.numpy_helper.to_array(tensor, str(folder)), dtype=np.float64)

    require_small(len(graph.node), sum(math.prod(t.dims) for t in graph.initializer) // 2)
    constants = {tensor.name: values(tensor) for tensor in graph.initializer}
    sources = [given.name for given in graph.input if given.name not in constants]
    require(len(sources) == len(graph.output) == 1, "needs one input tensor and one output tensor")
    [declared] = (given.type.tensor_type for given in graph.input if given.name == sources[0])
    require(declared.elem_type in _FLOAT_TYPES, "the input must be float32 or float64")
    # `signal` names the tensor that depends on the input. `steps` repeat the nodes, as a check.
    signal, built, steps = sources[0], NetworkBuilder(), []
    for node in graph.node:
        options = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        operands = [name for name in node.input if name]
        with located(f"node {node.name or node.op_type!r}"):
            require(node.domain in ("", "ai.onnx"), f"cannot match the domain {node.domain!r}")
            if node.op_type == "Constant" and "value" in options:
                constants[node.output[0]] = values(options["value"])
            elif node.op_type == "Identity" and operands[0] in constants:
                constants[node.output[0]] = constants[operands[0]]
            else:
                require(
                    node.op_type in _KNOWN,
                    f"cannot match {node.op_type}; known: {', '.join(_KNOWN)}",
                )
                varying = [name for name in operands if name not in constants]
                require(varying == [signal], "the network must be one chain, with no branches")
                others = [constants[name] for name in operands if name != signal]
                _apply(built, node.op_type, operands[0] == signal, others, options, width)
                width = len(built.layers[-1].bias) if built.layers else width
                if node.op_type != "Cast":
                    steps.append(_reference(onnx, model, node, signal, constants, width))
                signal = node.output[0]
    require(signal == graph.output[0].name, "the network's output must be that of its last node")
    law, shape = NetworkLaw(tuple(built.layers)), [max(d.dim_value, 1) for d in declared.shape.dim]
    if not shape or math.prod(shape) != errors.dimension:
        shape = [1] * max(len(shape) - 1, 1) + [errors.dimension]

    def output(point: Array) -> Array:
        return reduce(lambda value, step: step(value), steps, point.reshape(shape))

    require_outputs(law, errors, output, _PRECISION)
    return law


def _reference(
    onnx: Any, model: Any, node: Any, signal: str, constants: dict[str, Array], width: int
) -> Callable[[Array], Array]:
    """One node, as ONNX's own evaluator computes it in double precision."""
    node.domain = ""
    version = max(item.version for item in model.opset_import if item.domain in ("", "ai.onnx"))
    graph = onnx.helper.make_graph([node], "node", [], [])
    evaluator = onnx.reference.ReferenceEvaluator(graph, opsets={"": version})
    kind = np.int64 if node.op_type in _RESHAPING else np.float64
    given = {name: constants[name].astype(kind) for name in node.input if name in constants}

    def step(value: Array) -> Array:
        result: Array = evaluator.run([node.output[0]], given | {signal: value})[0]
        require(result.size == width, f"{node.op_type} does not leave the signal a row of {width}")
        return result

    return step


def _apply(
    built: NetworkBuilder,
    op: str,
    leads: bool,
    constants: list[Array],
    options: dict[str, Any],
    width: int,
) -> None:
    """Add one node to the layers. `leads` says that its first operand is the varying signal."""
    if op in _ACTIVATIONS:
        leak = options.get("alpha", float(np.float32(0.01))) if op == "LeakyRelu" else 0.0
        built.activate(_ACTIVATIONS[op], width, leak)
    elif op in ("Gemm", "MatMul"):
        require(leads and not options.get("transA"), "the signal must be the left factor, as a row")
        weight = constants[0] if options.get("transB") else constants[0].T
        built.multiply(as_array("weight", options.get("alpha", 1.0) * weight, (None, width)))
        if len(constants) > 1:
            built.add(options.get("beta", 1.0) * _per_unit(constants[1], len(weight)))
    elif op == "Add" or (op == "Sub" and leads):
        built.add(_per_unit(constants[0], width) * (1.0 if op == "Add" else -1.0))
    elif op == "Sub":
        built.scale(-np.ones(width))
        built.add(_per_unit(constants[0], width))
    elif op in ("Mul", "Div"):
        require(op == "Mul" or leads, "cannot divide by the signal")
        built.scale(_per_unit(constants[0], width) ** (1.0 if op == "Mul" else -1.0))
    elif op == "Cast":
        require(options["to"] in _FLOAT_TYPES, "can only cast to float32 or float64")
    elif op == "Reshape":
        require(
            (constants[0][:-1] <= 1).all() and constants[0][-1] in (-1, 0, width),
            "the signal must stay a row",
        )


def _per_unit(constant: Array, width: int) -> Array:
    require(
        constant.size == 1 or constant.size == constant.shape[-1] == width,
        f"a constant must be one number, or a row of {width}",
    )
    return np.broadcast_to(constant.ravel(), width)
