"""What `init` makes of a log: its inputs, its time, its missing state, and its questions."""

import tomllib

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import support

from gpcert.io.problems.drafting import QUESTION, draft_problem
from gpcert.io.problems.problem_file import load_model, load_problem

COUNT = 400
TIME = {"Time (s)": 0.1 * np.arange(COUNT)}


def noise(seed, size=1.0):
    return np.random.default_rng(seed).normal(0, size, COUNT)


def plant(inputs, poles=(0.9,), seed=0):
    return scipy.signal.lfilter([0, 0.1], np.poly(poles), inputs + noise(seed, 0.05))


U = np.repeat(noise(1)[::5], 5)
X = plant(U)


@pytest.fixture
def draft(tmp_path):
    """The keys of [model], and the questions as one text."""

    def drafted(columns):
        pd.DataFrame(columns).to_csv(tmp_path / "log.csv", index=False)
        (tmp_path / "draft.toml").write_text(text := draft_problem(tmp_path / "log.csv", tmp_path))
        questions = text[text.index(QUESTION) :] if QUESTION in text else ""
        return tomllib.loads(text)["model"], " ".join(questions.replace("#", "").split())

    return drafted


@pytest.mark.parametrize(
    ("state", "command"),
    [
        ("a", "b"),
        ("tankLevel", "pumpCmd"),
        ("heater_temp", "heater"),
        ("valve_position", "b"),
        ("force", "u"),
    ],
)
def test_names_and_data_tell_the_input(draft, state, command):
    keys, questions = draft({command: U, state: X} | TIME)
    assert (keys["states"], keys["inputs"], keys["time"]) == ([state], [command], "Time (s)")
    assert bool(questions) == (state == "force")


def test_a_smooth_input_is_found_and_asked_about(draft):
    smooth = plant(noise(2), seed=3)
    keys, questions = draft(TIME | {"a": plant(5 * smooth), "b": smooth})
    assert keys["inputs"] == ["b"]
    assert "Do you set it?" in questions


def test_under_feedback_it_asks(draft):
    x, u, dither, kicks = np.zeros(COUNT + 1), np.zeros(COUNT), noise(4, 0.05), noise(5, 0.05)
    for k in range(COUNT):
        u[k] = dither[k] - 0.4 * x[k]
        x[k + 1] = 1.1 * x[k] + 0.5 * u[k] + kicks[k]
    keys, questions = draft(TIME | {"a": x[:-1], "b": u})
    assert keys["inputs"] == ["b"]
    assert "Neither the names nor the data" in questions


def test_set_points_counters_and_second_clocks_are_not_states(draft):
    extras = {
        "setpoint": np.roll(U, 50),
        "seq": np.arange(COUNT) % 256,
        "wall_time": 9e8 + np.cumsum(1 + noise(6, 0.1)),
    }
    keys, questions = draft(TIME | {"x": X, "u": U} | extras)
    assert (keys["states"], keys["inputs"]) == (["x"], ["u"])
    assert "setpoint: taken for set points" in questions


def test_the_time_is_found_by_its_values_or_asked_for(draft):
    stamps = pd.date_range("2025-01-01", periods=COUNT, freq="2s")
    assert draft({"x": X, "u": U, "when": stamps})[0]["time"] == "when"
    keys, questions = draft({"x": X, "u": U, "c": TIME["Time (s)"]})
    assert (keys["time"], "taken for the time" in questions) == ("c", True)
    keys, questions = draft({"T": 20 + X, "u": U})
    assert (keys["states"], "The log has no time" in questions) == (["T"], True)
    keys, questions = draft({"x": X, "u": U, "time": np.cumsum(noise(7) ** 2)})
    assert ("time" in keys, "too irregular" in questions) == (False, True)


@pytest.mark.parametrize("form", [("{}Val", "{}Est"), ("test_{}", "train_{}"), ("{}v", "{}e")])
def test_experiments_side_by_side(draft, form):
    other = {form[0].format("u"): -U, form[0].format("y"): plant(-U, seed=8)}
    keys, _ = draft(other | {form[1].format("u"): U, form[1].format("y"): X, "Ts": 4})
    assert keys["columns"] == {"u": form[1].format("u"), "y": form[1].format("y")}
    assert (keys["states"], keys["inputs"], keys["dt"]) == (["y"], ["u"], 4)


def test_lags_complete_a_state_and_the_model_passes(draft, tmp_path):
    keys, _ = draft(TIME | {"y": plant(U, (0.9, 0.8)), "u": U})
    assert (keys["states"], keys["columns"]) == (["y", "y_past1"], {"y_past1": "lag(y)"})
    load_model(tmp_path / "draft.toml").require_fit()


def test_a_delay_is_drafted_as_lags_of_the_input(draft):
    white = noise(9)
    keys, _ = draft(TIME | {"y": plant(np.roll(white, 2)), "u": white})
    assert keys["states"] == ["y", "u_past1", "u_past2"]


def test_noise_and_curvature_are_not_taken_for_a_missing_state(draft):
    assert draft(TIME | {"y": X + noise(10, 0.2), "u": U})[0]["states"] == ["y"]
    x = np.zeros(COUNT)
    for k in range(COUNT - 1):
        x[k + 1] = x[k] + 0.1 * (U[k] - np.sin(x[k]) - 0.5 * x[k] ** 3)
    assert draft(TIME | {"y": x, "u": U})[0]["states"] == ["y"]


def test_a_row_for_each_sample_with_a_late_input(draft):
    times = TIME["Time (s)"]
    tags = np.repeat(["tank.level", "tank.pump"], COUNT)
    keys, questions = draft({"tag": tags, "time_s": [*times, *times + 0.04], "value": [*X, *U]})
    assert keys["columns"] == {"tank_level": "tank.level", "tank_pump": "tank.pump"}
    assert (keys["inputs"], keys["align"]) == (["tank_pump"], "nearest")
    assert "stamped 40% of a row after" in questions


@pytest.mark.parametrize(
    ("name", "states", "inputs"),
    [
        ("cascaded-tanks.csv", ["y", "y_past1", "y_past2"], ["u"]),
        ("DATA_EMPS.mat", ["qm", "qm_past1"], ["vir"]),
        ("Tank2.mat", ["y0", "y1"], ["u"]),
        ("dfki_pendulum_sac_data_measured.csv", ["position", "velocity"], ["torque"]),
    ],
)
def test_real_logs(name, states, inputs):
    keys = tomllib.loads(draft_problem(support.shared(f"logs/{name}")))["model"]
    assert (keys["states"], keys["inputs"]) == (states, inputs)


def test_the_cascaded_tanks_draft_passes_its_checks(tmp_path):
    text = draft_problem(support.shared("logs/cascaded-tanks.csv"), tmp_path)
    (tmp_path / "draft.toml").write_text(text)
    assert "assumes a linear effect" in " ".join(text.replace("#", "").split())
    assert load_problem(tmp_path / "draft.toml").model.step_seconds == 4


def test_a_step_is_lengthened_until_it_shows_more_than_noise(draft):
    u = np.repeat(noise(11)[:40], 200)
    y = scipy.signal.lfilter([0, 0.005], [1, -0.995], u)
    keys, questions = draft({"y": y + np.random.default_rng(0).normal(0, 0.01, len(u)), "u": u})
    assert 2 <= keys["every"] <= 10
    assert "mostly noise" in questions


def test_a_column_with_a_bad_cell_is_not_dropped_in_silence(draft):
    _, questions = draft(TIME | {"x": X, "u": U, "flow": [*X[:-1], "0.5 l"]})
    assert "line 401, column 'flow': '0.5 l' is not a number" in questions


def test_a_measurement_called_sensor_does_not_name_signals(draft):
    keys, _ = draft(TIME | {"sensor": (10 * X).round(), "u": U})
    assert (keys["states"], keys["inputs"]) == (["sensor"], ["u"])
