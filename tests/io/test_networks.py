import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from gpcert._base.errors import InputError
from gpcert.io.networks.reading import read_network
from gpcert.model.formula.graph import Graph
from gpcert.model.sets.box import Box

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(40, 2))
FIRST, BIAS, SECOND = RANDOM.normal(size=(5, 2)), RANDOM.normal(size=5), RANDOM.normal(size=(1, 5))


def evaluated(source, folder=None) -> np.ndarray:
    law, graph = read_network(source, folder, Box([-3, -3], [3, 3])), Graph(2)
    law.require_sizes(2, 1)
    return graph.evaluate(POINTS, law.outputs(graph, [0, 1], []))


def onnx_chain(*steps) -> onnx.ModelProto:
    """Each step is an operator, its operands with "x" for the signal, and its attributes."""
    nodes, signal = [], "in"
    for number, (op, operands, options) in enumerate(steps):
        names = [signal if name == "x" else name for name in operands]
        nodes.append(helper.make_node(op, names, [signal := f"out{number}"], **options))
    constants = {"w1": FIRST, "b1": BIAS, "w2": SECOND.T, "mean": [0.3, -1.0], "two": 2.0}
    ends = [
        [helper.make_tensor_value_info(n, onnx.TensorProto.DOUBLE, None)] for n in ("in", signal)
    ]
    tensors = [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()]
    return helper.make_model(helper.make_graph(nodes, "policy", *ends, tensors))


@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "Tanh", "Sigmoid"])
@pytest.mark.parametrize("external", [False, True])
def test_onnx_agrees_with_the_reference_evaluator(tmp_path, activation, external):
    model = onnx_chain(
        ("Sub", ["x", "mean"], {}),
        ("Div", ["x", "two"], {}),
        ("Gemm", ["x", "w1", "b1"], {"transB": 1, "alpha": 0.5, "beta": 2.0}),
        (activation, ["x"], {}),
        ("MatMul", ["x", "w2"], {}),
        ("Add", ["two", "x"], {}),
        ("Tanh", ["x"], {}),
        ("Sub", ["two", "x"], {}),
        ("Mul", ["x", "two"], {}),
    )
    expected = ReferenceEvaluator(model).run(None, {"in": POINTS})[0]
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=external, size_threshold=0)
    np.testing.assert_allclose(evaluated("net.onnx", tmp_path), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("step", "message"),
    [(("Softmax", ["x"], {}), "cannot match Softmax"), (("Add", ["x", "in"], {}), "one chain")],
)
def test_onnx_refuses_what_it_cannot_match(tmp_path, step, message):
    onnx.save(onnx_chain(("Tanh", ["x"], {}), step), tmp_path / "net.onnx")
    with pytest.raises(InputError, match=message):
        evaluated("net.onnx", tmp_path)


def test_onnx_is_held_against_its_own_output(tmp_path):
    # A column plus a row broadcasts to a matrix, which no dense layer gives.
    model = onnx_chain(("Flatten", ["x"], {"axis": 2}), ("Add", ["x", "mean"], {}))
    onnx.save(model, tmp_path / "net.onnx")
    with pytest.raises(InputError, match="Add does not leave the signal a row"):
        evaluated("net.onnx", tmp_path)


def test_onnx_in_whole_numbers_is_refused(tmp_path):
    model = onnx_chain(("Div", ["x", "two"], {}))
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    onnx.save(model, tmp_path / "net.onnx")
    with pytest.raises(InputError, match="must be float32 or float64"):
        evaluated("net.onnx", tmp_path)


def test_another_librarys_sequential_is_refused():
    with pytest.raises(InputError, match=r"torch\.nn\.Sequential, not a"):
        evaluated(type("Sequential", (list,), {})())


def test_json(tmp_path):
    layers = [
        {"weight": FIRST.tolist(), "bias": BIAS.tolist(), "activation": "sigmoid"},
        {"weight": SECOND.tolist()},
    ]
    (tmp_path / "net.json").write_text(json.dumps({"layers": layers}), encoding="utf-8-sig")
    expected = (1 / (1 + np.exp(-POINTS @ FIRST.T - BIAS))) @ SECOND.T
    np.testing.assert_allclose(evaluated("net.json", tmp_path), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"layers": [{"weight": [[1, 2]], "activation": "rellu"}]}', "layer 1.*'relu'"),
        ('{"layers": [{"weights": [[1, 2]]}]}', "did you mean 'weight'"),
        ('{"layers": [{"weight": [[1, NaN]]}]}', "NaN"),
        ('{"layers": [{"weight": [[1, 2, 3]]}]}', "1 × 2"),
        ('{"layers": [', "net.json: not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(6),
)
def test_bad_json_names_the_cause(tmp_path, text, message):
    (tmp_path / "net.json").write_text(text)
    with pytest.raises(InputError, match=message):
        evaluated("net.json", tmp_path)
