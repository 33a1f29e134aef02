"""Whatever the input, the outcome is a result or one of gpcert's own errors, with no warning."""

import copy
import io
import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st

from gpcert import archive
from gpcert.errors import InputError, ModelError
from gpcert.formula.graph import Graph
from gpcert.formula.lowering import add_formula
from gpcert.io.drafting import draft_problem
from gpcert.io.logs import LogKeys, read_transitions
from gpcert.io.problem_file import make_problem
from gpcert.problem.problem import Problem

pytestmark = pytest.mark.filterwarnings("error")
EXAMPLES = settings(max_examples=200)

NUMBERS = st.sampled_from(
    [0, 1, -1, 2, 0.5, 1e-320, 1e308, -1e308, np.inf, -np.inf, np.nan, 10**400]
)
WORDS = st.sampled_from(
    ["", "x", "y", "u", "box", "zero", "pid", "relu", "within", "\0", "x[", "é"]
)
VALUES = st.recursive(
    NUMBERS | WORDS | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)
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
    {"prior_mean": {"A": [[0.9, 0.1], [0, 0.8]], "B": [[0], [1]], "offset": [0, 0]}, "dt": 0.1},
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


def places(value):
    """Each container inside `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damage(value, data) -> None:
    found = list(places(value))
    container, key = found[data.draw(st.integers(0, 10**6)) % len(found)]
    new = data.draw(NUMBERS | VALUES | st.none())
    if new is None:
        del container[key]
    else:
        container[key] = new


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.parametrize("controller", CONTROLLERS, ids=lambda keys: keys["type"])
def test_the_undamaged_problems_load(controller):
    for model in MODELS[:2] if controller["type"] == "lqr" else MODELS:
        assert len(make_problem(problem_sections(model, controller)).sections) == 4


@EXAMPLES
@given(st.sampled_from(MODELS), st.sampled_from(CONTROLLERS), st.data())
def test_problems_and_networks(model, controller, data):
    sections = problem_sections(model, controller)
    damage(sections, data)
    with suppress(InputError, ModelError):
        problem = make_problem(sections)
        assert np.isfinite(problem.domain.widths).all()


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


@pytest.fixture(scope="module")
def saved(folder) -> list[bytes]:
    """A saved problem for each type of controller."""
    contents = []
    for number, controller in enumerate(CONTROLLERS):
        archive.write(
            folder / "saved", make_problem(problem_sections(MODELS[number % 3], controller))
        )
        contents.append((folder / "saved").read_bytes())
    return contents


def read_and_use(path) -> None:
    with suppress(InputError):
        problem = archive.read(path, lambda name: Problem)
        with np.errstate(all="ignore"):
            assert problem.predict([problem.domain.low])[0].shape == (1, len(problem.states))


@EXAMPLES
@given(st.data())
def test_saved_files_with_edited_content(folder, saved, data):
    with zipfile.ZipFile(io.BytesIO(saved[data.draw(st.integers(0, len(saved) - 1))])) as original:
        members = {name: original.read(name) for name in original.namelist()}
    if data.draw(st.booleans()):
        manifest = json.loads(members["manifest.json"])
        damage(manifest, data)
        members["manifest.json"] = json.dumps(manifest).encode()
    else:
        shape = data.draw(st.lists(st.integers(0, 3), max_size=3))
        np.save(
            array := io.BytesIO(), np.full(shape, data.draw(NUMBERS.filter(lambda n: n != 10**400)))
        )
        members[f"{data.draw(st.integers(0, len(members) - 2))}.npy"] = array.getvalue()
    with zipfile.ZipFile(folder / "edited", "w") as edited:
        for name, content in members.items():
            edited.writestr(name, content)
    read_and_use(folder / "edited")


@EXAMPLES
@given(st.integers(0, 10**6), st.binary(max_size=4), st.booleans())
def test_saved_files_with_damaged_bytes(folder, saved, at, patch, cut):
    at %= len(saved[2])
    rest = b"" if cut else saved[2][at + len(patch) :]
    (folder / "damaged").write_bytes(saved[2][:at] + patch + rest)
    read_and_use(folder / "damaged")


def test_saved_files_that_are_too_new_or_too_large(folder, monkeypatch):
    problem = support.linear_problem([[0.5]], 0.1)
    with monkeypatch.context() as later:
        later.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        archive.write(folder / "new", problem)
    with pytest.raises(InputError, match="needs a newer gpcert"):
        archive.read(folder / "new", lambda name: Problem)
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to more"):
        archive.read(folder / "new", lambda name: Problem)
