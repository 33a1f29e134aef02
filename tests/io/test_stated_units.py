"""The units of points, and the step of a controller, are held against the model's log."""

import numpy as np
import pandas as pd
import pytest

import gpcert
from gpcert.app.cli.process import run_command
from gpcert.io.logs.table_files import read_points
from gpcert.model.dynamics import CHECKS
from gpcert.results.conditions import controller_conditions


def problem(time=None, controller=None, **keys):
    random = np.random.default_rng(0)
    u, x = random.uniform(-1, 1, 80), [0.0]
    for push in u[:-1]:
        x.append(0.5 * x[-1] + push + random.normal(0, 0.01))
    data = {"Speed [rad/s]": x, "u (A)": u} | (time or {})
    model = {"data": data, "states": ["speed"], "inputs": ["u"], "uncertainty": "redrawn"}
    model |= {"prior_mean": {"A": [[0.5]], "B": [[1]]}, "signal_std": [0], "noise_std": [0.01]}
    model |= {"accept": list(CHECKS)}
    control = {"type": "linear", "gain": [[-0.1]]} | (controller or {})
    return gpcert.make_problem({"model": model | keys, "controller": control, "stability": {}})


@pytest.fixture(scope="module")
def region():
    return gpcert.stability(problem(controller={"dt": 20}))


@pytest.mark.parametrize("header", ["speed", "Speed [rad/s]", "SPEED (rad/sec)", "Speed"])
def test_points_in_the_logs_unit_are_read(region, header):
    table = pd.DataFrame({header: [0.1, 50]})
    for points in (table, table[header], table.to_dict("records")):
        assert region.contains(points).tolist() == [True, False]


def test_points_in_another_unit_are_refused(region, tmp_path, capsys):
    for call in (region.contains, region.query, region.problem.predict):
        with pytest.raises(gpcert.InputError, match=r"rev/s.*fitted to 'Speed \[rad/s"):
            call({"Speed [rev/s]": [0.1]})
    with pytest.raises(gpcert.InputError, match=r"mA.*fitted to 'u \(A"):
        region.problem.model.predict({"speed": 0.1, "u (mA)": 0.1})
    region.save(saved := tmp_path / "region.gpcert")
    for text, status in {"Speed [rev/s]": 2, "speed\nrev/s": 2, "Speed (rad/s)": 0}.items():
        (points := tmp_path / "points.csv").write_text(f"{text}\n0.1\n0.2\n")
        assert run_command(["query", str(saved), str(points)]) == status
        assert ("fitted to" in capsys.readouterr().err) == bool(status)


@pytest.mark.parametrize("formula", ["Speed [rad/s]", "lag(speed)", "speed/(2*pi)"])
def test_a_state_has_its_columns_unit_unless_a_formula_may_convert_it(tmp_path, formula):
    renamed = problem(states=["w"], columns={"w": formula})
    (points := tmp_path / "points.csv").write_text("w (rev/s)\n0.1\n")
    if "pi" in formula:
        assert read_points(points, renamed).tolist() == [[0.1]]
    else:
        with pytest.raises(gpcert.InputError, match="fitted to"):
            read_points(points, renamed)


def test_a_controller_must_keep_the_step_of_a_time_that_was_found():
    with pytest.raises(gpcert.InputError, match="20 s, but the model by 5 s"):
        problem({"t (s)": 5.0 * np.arange(80)}, {"dt": 20})


def test_a_step_that_nothing_confirms_is_a_condition(region, tmp_path):
    region.save(tmp_path / "region.gpcert")
    assert "rows are taken to be 20 s apart" in gpcert.load(tmp_path / "region.gpcert").describe()
    assert "10 s apart" in controller_conditions(problem(controller={"dt": 20}, every=2))[0]
    assert controller_conditions(problem(controller={"dt": 20}, dt=20)) == []
    assert controller_conditions(problem()) == []
