"""Whatever the input, the outcome is a result or one of gpcert's own errors, with no warning."""

import copy
import io
import json
from contextlib import suppress

import fuzzing
import numpy as np
import pandas as pd
import pytest
import scipy.io
from campaign.running import CAPS
from hypothesis import given, settings
from hypothesis import strategies as st
from saved import cases

from gpcert._base.errors import InputError
from gpcert.app.cli.process import run_command
from gpcert.io.logs.reading import LogKeys, read_transitions
from gpcert.io.logs.table_files import read_points
from gpcert.io.networks.reading import read_network
from gpcert.io.problems.drafting import draft_problem
from gpcert.io.problems.problem_file import make_problem
from gpcert.model.formula.graph import Graph
from gpcert.model.formula.lowering import add_formula

pytestmark = pytest.mark.filterwarnings("error")
EXAMPLES = settings(max_examples=200 * fuzzing.SCALE)

FORMULAS = st.recursive(
    st.sampled_from(["x", "u", "y", "pi", "0", "2", "0.5", "1e308", "1e999", "y[1]", "", "^", ")"]),
    lambda inner: (
        st.builds("({}{}{})".format, inner, st.sampled_from([*"+-*/,", "**"]), inner)
        | st.builds(
            "{}({})".format,
            st.sampled_from(
                ["-", "log", "tan", "abs", "sqrt", "min", "lag", "diff", "wrap", "neg"]
            ),
            st.lists(inner, min_size=1, max_size=2).map(",".join),
        )
        | st.builds("y[{}]".format, inner)
    ),
    max_leaves=6,
)

ROWS = np.linspace(-1, 1, 6)
MODELS = [
    {"prior_mean": {"A": [[0.9, 0.1], [0, 0.8]], "B": [[0], [1]], "offset": [0, 0]}, "dt": 1},
    {"prior_mean": ["x + 0.1*y", "sin(x) + u"], "uncertainty": "fixed", "confidence": 0.9},
    {
        "data": {
            "x": ROWS.tolist(),
            "y": (ROWS**2).tolist(),
            "u": (ROWS**3).tolist(),
            "t": [*range(6)],
        },
        "prior_mean": "identity",
        "kernel": {"type": "matern", "nu": 2.5},
        "gp_inputs": ["x", "y", "u"],
        "lengthscales": [[1, 1, 1], [1, 1, 1]],
        "signal_std": [1, 1],
        "columns": {"u": "2*u"},
        "time": "t",
        "every": 1,
        "accept": ["tails"],
    },
]
CONTROLLERS = [
    {"type": "linear", "gain": [[-1, -1]], "delay": 1, "sensor_error": [0, 0], "input_error": [0]},
    {"type": "pid", "state": "x", "kp": -1, "ki": -0.1, "kd": -1, "dt": 1, "anti_windup": 0.5},
    {
        "type": "state_space",
        "A": [[0.5]],
        "B": [[1, 0]],
        "C": [[-1]],
        "D": [[0, 0]],
        "names": ["z"],
    },
    {"type": "lqr", "Q": [[1, 0], [0, 1]], "R": [1]},
    {"type": "rbf", "centers": [[0, 0]], "lengthscales": [1, 1], "weights": [[1]]},
    {"type": "formula", "formula": ["-x"], "feedforward": [0]},
    {
        "type": "network",
        "network": {"layers": [{"weight": [[1, 1]], "bias": [0], "activation": "relu"}]},
    },
]
BALL = {"center": [0, 0], "shape": [[4, 0], [0, 4]]}
QUESTIONS = {
    "domain": {"box": [[-1, 1], [-1, 1]]},
    "stability": {
        "tolerance": [1, 1],
        "settle": {"within": [1, 1], "steps": 3},
        "disturbance": [[0, 0]],
    },
    "reach": {
        "horizon": 3,
        "probability": 0.9,
        "when": "end",
        "target": BALL,
        "start": [{"box": [[0, 1], [0, 1]]}],
    },
    "invariant": {"probability": 0.9, "horizon": 3},
    "propagate": {"mean": [0, 0], "std": [1, 1], "horizon": 3},
}


def problem_sections(model: dict, controller: dict) -> dict:
    common = {"states": ["x", "y"], "inputs": ["u"], "noise_std": [0.1, 0.1]}
    controller = controller | {"setpoint": {"x": 0}, "limits": [[-1, 1]]}
    return copy.deepcopy({"model": common | model, "controller": controller} | QUESTIONS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.parametrize("controller", CONTROLLERS, ids=lambda keys: keys["type"])
def test_the_undamaged_problems_load(controller):
    for model in MODELS[:2] if controller["type"] == "lqr" else MODELS:
        assert len(make_problem(problem_sections(model, controller)).sections) == 4


def test_problems_through_python():
    every = [problem_sections(MODELS[at % 3], keys) for at, keys in enumerate(CONTROLLERS)]
    faults = fuzzing.Faults()
    edits = ((sections, *edit) for sections in every for edit in fuzzing.edits(sections))
    for sections, place, new in fuzzing.some(edits, 400):
        with faults.watching((place, new)):
            problem = make_problem(fuzzing.edited(sections, place, new))
            assert np.isfinite(problem.domain.widths).all()
    faults.assert_none()


def toml(value) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


ASKED = {
    "fit": {},
    "stability": {"stability": {"target": [0], "tolerance": [0.2]} | cases.OPTIONS},
    "reach": {"reach": cases.REACH | cases.STARTS},
    "invariant": {"invariant": {"probability": 0.9, "horizon": 5, "set": cases.BALL}},
    "propagate": {"propagate": cases.START},
    "stationary": {"stationary": {"method": "quadrature"}},
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("command", ASKED)
def test_problem_files_through_the_analyses(folder, command, capsys, monkeypatch):
    monkeypatch.setenv("GPCERT_TRACEBACK", "1")
    for name, cap in CAPS.items():
        monkeypatch.setattr(f"gpcert.{name}", cap)
    pd.DataFrame(cases.log()).to_csv(folder / "steps.csv", index=False)
    model = cases.learned(data="steps.csv")
    if command == "fit":
        del model["signal_std"]
    sections = {"model": model, "controller": cases.LINEAR, "domain": {"box": [[-2, 2]]}}
    sections, path, faults = sections | ASKED[command], folder / "edited.toml", fuzzing.Faults()
    for place, new in fuzzing.some(fuzzing.edits(sections), 20):
        edited = fuzzing.edited(sections, place, new)
        path.write_text("".join(f"{key} = {toml(item)}\n" for key, item in edited.items()))
        with faults.watching((command, place, new)):
            status, printed = run_command([command, str(path), "--json"]), capsys.readouterr()
            assert status in (0, 1) or (status == 2 and path.name in printed.err), printed.err
    faults.assert_none()


@EXAMPLES
@given(FORMULAS | st.text(max_size=20))
def test_formulas(text):
    with suppress(InputError):
        graph = Graph(2)
        node = add_formula(graph, text, {"x": 0, "u": 1})
        assert graph.evaluate(np.ones((3, 2)), [node]).shape == (3, 1)
    with suppress(InputError):
        table = {"x": ROWS, "u": ROWS, "y": np.array([ROWS, ROWS])}
        log = read_transitions(table, LogKeys.parse({"states": ["z"], "columns": {"z": text}}))
        assert np.isfinite([log.rows, log.successors]).all()


CELLS = st.sampled_from(
    ["1", "2.5", "3,5", "", "x", "time", "nan", "1e999", '"', "#", "10:00:00", "9" * 30]
)
LINES = st.builds(str.join, st.sampled_from([",", ",", ";", " "]), st.lists(CELLS, max_size=4))


@EXAMPLES
@given(st.sampled_from(["", "x\n", "time,x\n", "episode,x,u\n"]), st.lists(LINES, max_size=6))
def test_text_tables(folder, header, lines):
    (folder / "log.csv").write_text(header + "\n".join(lines))
    with suppress(InputError):
        log = read_transitions(folder / "log.csv", LogKeys.parse({"states": ["x"]}))
        assert np.isfinite([log.rows, log.successors]).all()
    with suppress(InputError):
        assert "[model]" in draft_problem(folder / "log.csv")


def onnx_network() -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    constants = {
        "w": np.ones((3, 1)),
        "b": np.ones(3),
        "v": np.ones((3, 1)),
        "s": np.array([-1, 1]),
    }
    nodes = [
        helper.make_node("Reshape", ["x", "s"], ["row"]),
        helper.make_node("Gemm", ["row", "w", "b"], ["sum"], transB=1, alpha=2.0),
        helper.make_node("LeakyRelu", ["sum"], ["hidden"], alpha=0.1),
        helper.make_node("Div", ["hidden", "b"], ["scaled"]),
        helper.make_node("MatMul", ["scaled", "v"], ["u"]),
    ]
    ends = ([helper.make_tensor_value_info(name, TensorProto.DOUBLE, [1, 1])] for name in "xu")
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    return helper.make_model(helper.make_graph(nodes, "net", *ends, tensors)).SerializeToString()


def sample_file(name: str) -> bytes:
    log, file = cases.log(5) | {"time": np.arange(5)}, io.BytesIO()
    nested = {"run": log, "note": "rig 3", "cell": np.array([1.0, "a"], object)}
    writers = {
        "log.csv": lambda: pd.DataFrame(log).to_csv(file),
        "log.xlsx": lambda: pd.DataFrame(log).to_excel(file),
        "log.parquet": lambda: pd.DataFrame(log).to_parquet(file),
        "log.npz": lambda: np.savez(file, **log),
        "log.mat": lambda: scipy.io.savemat(file, nested),
        "packed.mat": lambda: scipy.io.savemat(file, nested, do_compression=True),
        "net.json": lambda: file.write(json.dumps({"layers": cases.LAYERS}).encode()),
        "net.onnx": lambda: file.write(onnx_network()),
    }
    writers[name]()
    return file.getvalue()


FILES = "log.csv log.xlsx log.parquet log.npz log.mat packed.mat net.json net.onnx"


@pytest.mark.parametrize("name", FILES.split())
def test_files_with_damaged_bytes(folder, name):
    path, faults = folder / name, fuzzing.Faults()
    problem = make_problem(
        {"model": cases.KNOWN, "controller": cases.LINEAR, "domain": {"box": [[-1, 1]]}}
    )
    uses = [
        lambda: read_transitions(path, LogKeys(states=("x",), inputs=("u",), time="time")),
        lambda: read_points(path, problem),
        lambda: draft_problem(path),
    ]
    if name.startswith("net"):
        uses = [lambda: read_network(name, folder, problem.domain).require_sizes(1, 1)]
    path.write_bytes(whole := sample_file(name))
    uses[0]()
    for damage, content in fuzzing.damaged(whole, 40):
        path.write_bytes(content)
        faults.try_each(damage, uses)
    faults.assert_none()
