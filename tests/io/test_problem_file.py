"""Problem files, tables of points, and drafted files."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest
import support

from gpcert._base.errors import InputError, ModelError
from gpcert.io.logs.table_files import read_points
from gpcert.io.problems.drafting import draft_problem
from gpcert.io.problems.problem_file import load_model, load_problem, make_model, make_problem
from gpcert.model.dynamics import Finding

KNOWN = {
    "model": {"states": ["x"], "inputs": ["u"], "prior_mean": ["0.9*x + 0.1*u"], "noise_std": [0]},
    "controller": {"type": "linear", "gain": [[-2]], "setpoint": [3]},
    "domain": {"box": [[0, 5]]},
    "stability": {},
    "reach": {"horizon": 5, "probability": 0.9},
}


def changed(section: str, **keys) -> dict:
    sections = copy.deepcopy(KNOWN)
    merged = sections.get(section, {}) | keys
    return sections | {section: {key: value for key, value in merged.items() if value is not None}}


def tank_log(count: int = 120) -> pd.DataFrame:
    random = np.random.default_rng(0)
    pump, level = np.repeat(random.uniform(0, 2, count // 2), 2), np.ones(count)
    for step in range(count - 1):
        level[step + 1] = 0.8 * level[step] + 0.3 * pump[step] + random.normal(0, 0.01)
    return pd.DataFrame({"Time (s)": 0.5 * np.arange(count), "Level [m]": level, "Pump 1": pump})


@pytest.mark.parametrize("folder", ["problems", "peers"])
def test_the_example_problems_load(folder):
    paths = list(support.shared(folder).glob("*.toml"))
    assert paths
    for path in paths:
        problem = load_problem(path)
        assert problem.sections
        assert np.isfinite(problem.predict([problem.domain.center])).all()


def test_defaults_and_both_forms_of_disturbance():
    assert make_problem(KNOWN).stability.target.tolist() == [3]
    for given, rows in (([0.1], [[0.1]]), ([[0.2], [0.1]], [[0.2], [0.1]])):
        problem = make_problem(changed("stability", disturbance=given))
        assert problem.stability.disturbance.tolist() == rows


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (changed("stabilty"), "unknown section 'stabilty'; did you mean 'stability'"),
        (changed("model", noise_sd=[1]), r"\[model\]: unknown key 'noise_sd'.*'noise_std'"),
        (changed("model", kernel="matern52"), "kernel has no use here"),
        (changed("model", prior_mean=None), "give data"),
        (changed("model", prior_mean=["x +"]), "character 4"),
        (changed("model", prior_mean={"A": [[1, 2]]}), "prior_mean: A must have shape 1 × 1"),
        (changed("model", noise_std=[-1]), "must not be negative"),
        (changed("model", uncertainty="fix"), "did you mean 'fixed'"),
        (changed("controller", setpoint=[7]), r"\[stability\]: needs a target"),
        (changed("model", states="x"), "states: must be a list"),
        (changed("controller", type="LINEAR"), "did you mean 'linear'"),
        (changed("controller", gain=None), r"\[controller\]: the key 'gain' is missing"),
        (changed("controller", gain=[[True]]), "true or false"),
        (changed("controller", limits=[[1, -1]]), "reversed"),
        (changed("controller", setpoint={"y": 1}), "setpoint: unknown name 'y'"),
        (changed("controller", setpoint=[float("nan")]), "NaN"),
        (changed("domain", box=None), r"\[domain\]: box needs"),
        (changed("domain", box=[[0, 5], [0, 5]]), "shape 1 × 2"),
        (changed("domain", box=[[0, float("inf")]]), "finite"),
        (changed("stability", target=[6]), r"\[stability\]: target lies outside the domain"),
        (changed("stability", settle={"within": [1]}), "settle: the key 'steps' is missing"),
        (changed("reach", when="allways"), "did you mean 'always'"),
        (changed("reach", horizon=2.5), "whole number"),
        (changed("reach", target={"center": [1]}), "target: a set has box, or center and shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named_with_its_place(sections, message):
    with pytest.raises(InputError, match=message):
        make_problem(sections)


def test_messages_name_the_file(tmp_path):
    with pytest.raises(InputError, match=r"p\.toml: cannot read"):
        load_problem(tmp_path / "p.toml")
    (tmp_path / "p.toml").write_text("[model]\nstates = [")
    with pytest.raises(InputError, match=r"p\.toml: not valid TOML"):
        load_problem(tmp_path / "p.toml")


@pytest.mark.parametrize(
    "text", ["a = " + "[" * 30 + "]" * 30, "a = " + "[" * 9999, "a." * 99999], ids=len
)
def test_deep_nesting_is_refused(tmp_path, text):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(InputError, match="nested more than 20 deep"):
        load_problem(tmp_path / "p.toml")


def test_a_lag_is_exact_and_the_domain_is_the_extent_of_the_data():
    log, columns = tank_log(), {"last": "lag(pump_1)"}
    model = {"data": log, "states": ["level", "last"], "inputs": ["pump_1"], "columns": columns}
    problem = make_problem(
        {"model": model, "controller": {"type": "constant", "feedforward": 1.25}}
    )
    mean, std = problem.predict([[1, 0.5]])
    assert (problem.model.posteriors[1], mean[0, 1], std[0, 1]) == (None, 1.25, 0)
    assert problem.domain.high[0] == log["Level [m]"].max()


def test_a_saved_model_keeps_blocking_until_its_check_is_accepted(tmp_path):
    finding = Finding("free_run", passed=False, blocking=True, message="It drifts.")
    dataclasses.replace(make_model(KNOWN["model"]), findings=(finding,)).save(tmp_path / "m")
    sections = KNOWN | {"model": {"file": "m"}, "controller": {"type": "lqr", "setpoint": 3}}
    with pytest.raises(ModelError, match="It drifts"):
        make_problem(sections, folder=tmp_path)
    sections["model"]["accept"] = ["free_run"]
    assert make_problem(sections, folder=tmp_path).controller.feedforward == pytest.approx(3)
    with pytest.raises(InputError, match="states has no use here"):
        make_model({"file": "m", "states": ["x"]}, folder=tmp_path)


def test_points_are_read_by_name_and_exactly(tmp_path):
    problem = make_problem(changed("controller", type="pid", gain=None, ki=-0.1))
    path, third = tmp_path / "points.csv", 1 / 3
    path.write_text(f"label,X\na,{third!r}\n,\nb,2\n")
    np.testing.assert_array_equal(read_points(path, problem), problem.as_points([[third], [2]]))
    path.write_text("u_integral;x\n0,5;1\n")
    assert read_points(path, problem).tolist() == [[1, 0.5]]
    path.write_text("x\n0,5\n1,25\n")
    assert read_points(path, problem)[:, 0].tolist() == [0.5, 1.25]
    path.write_text("x\n")
    assert read_points(path, problem).shape == (0, 2)


@pytest.mark.parametrize("text", ["x\n1\nnan\n", "x,y\nnan,nan\n1,1\n", "x\nabc\n", "y\n1\n"])
def test_no_point_is_dropped_in_silence(tmp_path, text):
    (tmp_path / "points.csv").write_text(text)
    with pytest.raises(InputError, match=r"points\.csv: .*column 'x'"):
        read_points(tmp_path / "points.csv", make_problem(KNOWN))


def test_a_drafted_file_loads(tmp_path):
    tank_log().assign(T=20.0, **{'say "\\hi"': "ok"}).to_csv(tmp_path / "my log.csv")
    path = tmp_path / "problems" / "p.toml"
    path.parent.mkdir()
    text = draft_problem(tmp_path / "my log.csv", path.parent)
    path.write_text(text)
    model = load_model(path)
    assert (model.states, model.inputs, model.dt) == (("level",), ("pump_1",), 0.5)
    for start in ("[domain]", "box", "[reach]", "target", "horizon", "probability"):
        text = text.replace(f"\n# {start}", f"\n{start}")
    path.write_text(text)
    problem = load_problem(path)
    assert problem.sections == ["stability", "reach"]
    assert problem.stability.target == pytest.approx(1.5 * problem.controller.feedforward, rel=0.02)
