"""Points that carry names are read by name, in every call that takes points."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpcert

SAVED = Path(__file__).parents[1] / "saved" / "v1"
TABLE = pd.DataFrame({"note": ["a", "b"], "v": [3.0, 4.0], "x": [1.0, 2.0]})
ROWS = [[1.0, 3.0], [2.0, 4.0]]


def plant(**controller):
    model = {"states": ["x", "v"], "inputs": ["u"], "noise_std": [0, 0]}
    return gpcert.make_problem(
        {
            "model": model | {"prior_mean": ["0.5*x + u - 1", "0.1*v"]},
            "controller": controller or {"type": "constant"},
            "domain": {"box": [[-5, 5], [-5, 5]]},
        }
    )


@pytest.mark.parametrize(
    "points",
    [
        TABLE,
        TABLE.to_dict("list"),
        TABLE.to_dict("records"),
        TABLE.to_records(),
        list(TABLE.itertuples()),
        [TABLE.iloc[0], TABLE.iloc[1]],
        pd.DataFrame(ROWS),
    ],
    ids=range(7),
)
def test_names_decide_and_order_does_not(points):
    np.testing.assert_allclose(plant().predict(points)[0], [[-0.5, 0.3], [0, 0.4]])


@pytest.mark.parametrize("point", [TABLE.iloc[0], {"v": 3, "x": 1}, TABLE.to_records()[0]])
def test_one_named_point(point):
    assert plant().as_points(point).tolist() == ROWS[:1]


def test_a_model_needs_its_inputs_by_name():
    model = plant().model
    np.testing.assert_allclose(model.predict(TABLE.assign(u=1))[0], [[0.5, 0.3], [1, 0.4]])
    with pytest.raises(gpcert.InputError, match=r"lack \['u'\]"):
        model.predict(TABLE)


def test_each_controller_state_that_is_left_out_is_at_trim():
    problem = plant(type="pid", state="x", kp=-0.1, ki=-0.1, delay=1)
    np.testing.assert_allclose(problem.as_points({"u_lag1": 7, "v": 3, "x": 2}), [[2, 3, 1, 7]])


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (TABLE.rename(columns={"x": "xx"}), r"lack \['x'\]; their names are 'note', 'v', 'xx'"),
        (TABLE.set_axis(["x", "v", "x"], axis=1), "more than one column 'x'"),
        (TABLE.assign(x=["a", "b"]), "the column 'x' must hold numbers"),
        ({"x": [1], "v": [1, 2]}, "equally long"),
        (TABLE["x"], r"lack \['v'\]"),
    ],
)
def test_what_cannot_be_read_by_name_is_refused(points, message):
    with pytest.raises(gpcert.InputError, match=message):
        plant().predict(points)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("stability-pid", "contains"),
        ("reach-grid", "query"),
        ("reach-estimate", "probability"),
        ("invariant-global", "contains"),
        ("stationary-quadrature", "density"),
    ],
)
def test_results_read_by_name(name, call):
    answer = getattr(gpcert.load(SAVED / f"{name}.gpcert"), call)
    table = pd.DataFrame({"other": [9.0, 0.0], "x": [0.0, 9.0]})
    for points in (table, table["x"]):
        np.testing.assert_equal(answer(points), answer([[0.0], [9.0]]))


def test_samples_to_propagate_are_read_by_name():
    sections = {"model": plant().model, "domain": {"box": [[-5, 5], [-5, 5]]}}
    sections |= {"controller": {"type": "constant"}, "propagate": {"samples": TABLE, "horizon": 1}}
    assert gpcert.make_problem(sections).propagate.mean.tolist() == ROWS
