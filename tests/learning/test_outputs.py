"""Plants that are known only by their outputs, and equations with constants to fit."""

import numpy as np
import pytest
import scipy.signal
import support

import gpcert
from gpcert.app.cli.process import run_command
from gpcert.learning.outputs.states import built_steps
from gpcert.learning.transitions import Transitions
from gpcert.model.formula.graph import Graph
from gpcert.model.formula.lowering import add_formula
from gpcert.model.structure import Structure

DT, SENSOR = 0.1, 0.003


def spring(seed, count=2000, friction=0.0):
    """A mass of 0.5 on a stiffening spring, of which only the position is read."""
    random = np.random.default_rng(seed)
    force = np.repeat(random.uniform(-2, 2, count // 5), 5)
    position, speed, readings = 0.0, 0.0, []
    for push in force:
        readings.append(random.normal(position, SENSOR))
        pull = 4 * position + 2 * position**3 + 1.2 * speed + friction * np.sign(speed)
        position, speed = position + DT * speed, speed + DT * (push - pull) / 0.5
    return {"time (s)": DT * np.arange(count), "position": np.array(readings), "force": force}


def error_of(model, log, warm_up=30):
    return np.std(model.simulate(log, warm_up)[warm_up:, 0] - log["position"][warm_up:])


@pytest.fixture(scope="module")
def model():
    return gpcert.fit({"data": spring(0), "outputs": ["position"], "inputs": ["force"]}).model


def problem(model, **sections):
    pid = {"type": "pid", "state": "position", "setpoint": 0.2, "kp": -0.1, "ki": -2, "dt": DT}
    return gpcert.make_problem({"model": model, "controller": pid} | sections)


def test_a_built_state_is_differences_and_past_inputs():
    rows = np.column_stack([[0.0, 1, 4, 9, 16], [10.0, 11, 12, 13, 14]])
    measured = Transitions(("y",), ("u",), rows, [[1], [4], [9], [16], [25]])
    data, is_whole = built_steps(measured, Structure(3, 2, 1))
    assert data.states == ("y", "y_diff1", "y_diff2", "u_past1", "u_past2")
    assert is_whole.tolist() == [False, False, True, True, True]
    assert data.rows[3].tolist() == [9, 5, 2, 12, 11, 13]
    assert data.successors[3].tolist() == [16, 7, 2, 13, 12]


def test_the_order_is_found_and_free_runs_reach_the_sensors_noise(model):
    model.require_fit()
    assert model.states[:2] == ("position", "position_diff1")
    assert model.structure.order == 2
    assert model.sensor_std[0] == pytest.approx(SENSOR, rel=0.15)
    assert error_of(model, spring(1, 500)) < 2 * SENSOR


def delayed_log(delay=1):
    random = np.random.default_rng(0)
    u = random.standard_normal(2000)
    return {
        "y": random.normal(scipy.signal.lfilter([0] * delay + [0, 0.3], [1, -0.7], u), 0.02),
        "u": u,
    }


def test_a_delay_is_found():
    summary = gpcert.fit({"data": delayed_log(2), "outputs": ["y"], "inputs": ["u"]}).summary()
    assert (summary["order"], summary["input_delay"]) == (1, 2)


def test_a_free_run_reads_no_output_after_its_warm_up(model):
    log = spring(1, 200)
    blind = log | {"position": np.where(np.arange(200) < 30, log["position"], np.nan)}
    assert model.simulate(log, 30).shape == (200, 1)
    np.testing.assert_array_equal(model.simulate(blind, 30), model.simulate(log, 30))


def test_the_command_and_validate_report_the_error(model, tmp_path, capsys):
    log = spring(1, 300)
    model.save(tmp_path / "model.gpcert")
    table = np.column_stack(list(log.values()))
    np.savetxt(tmp_path / "log.csv", table, delimiter=",", header=",".join(log), comments="")
    assert run_command(["simulate", str(tmp_path / "model.gpcert"), str(tmp_path / "log.csv")]) == 0
    printed = capsys.readouterr()
    assert (printed.out.splitlines()[0], len(printed.out.splitlines())) == ("position", 301)
    assert "250 steps after the warm-up: position = 0.00" in printed.err
    validation = gpcert.validate(model, log)
    assert not validation.contradicted
    assert 0.8 * SENSOR < validation.summary()["free_run_rmse"]["position"] < 2 * SENSOR
    assert gpcert.validate(model, spring(1, 300, friction=0.2)).contradicted
    with pytest.raises(gpcert.InputError, match="fitted to"):
        gpcert.validate(model, spring(0))


def test_points_and_starts_of_outputs_are_at_rest(model):
    starts = {"start": [{"box": [[0.1, 0.3]]}], "target": {"box": [[0.15, 0.25]]}}
    asked = problem(model, reach=starts | {"horizon": 9, "probability": 0.9})
    point = asked.as_points([[0.3]])[0]
    assert point[:3] == pytest.approx([0.3, 0, 4 * 0.3 + 2 * 0.3**3], abs=0.02)
    np.testing.assert_array_equal(asked.as_points({"position": [0.3]})[0], point)
    assert asked.as_points({"position": [0.3], "position_diff1": [0.01]})[0, 1] == 0.01
    [start] = asked.reach.start
    assert [start.low[2], start.high[2]] == pytest.approx([0.402, 1.254], abs=0.02)
    assert np.isinf(asked.reach.target.high[1:]).all()


@pytest.mark.parametrize(
    "controller",
    [
        {"type": "linear", "gain": [[-0.5]]},
        {"type": "formula", "formula": "-0.5*position"},
        {
            "type": "network",
            "network": {"layers": [{"weight": [[-0.5]], "activation": "identity"}]},
        },
        {"type": "state_space", "A": [[0]], "B": [[0]], "C": [[0]], "D": [[-0.5]]},
    ],
)
def test_a_controller_sees_only_the_outputs(model, controller):
    asked = problem(model, controller=controller | {"setpoint": [0.1]})
    points = asked.domain.sample(20, np.random.default_rng(0))
    assert asked.loop.rows(points)[:, -1] == pytest.approx(-0.5 * (points[:, 0] - 0.1))


def test_a_controller_of_a_hidden_state_is_refused(model):
    with pytest.raises(gpcert.InputError, match="position_diff1"):
        problem(model, controller={"type": "formula", "formula": "-position_diff1"})


PHYSICS = {
    "states": ["position", "speed"],
    "outputs": ["position"],
    "inputs": ["force"],
    "prior_mean": [
        "position + Ts*speed",
        "speed + Ts*(force - k*position - 2*position**3 - c*speed - f*sign(speed))/mass",
    ],
    "parameters": {"mass": 1, "k": 2, "c": 2, "f": 0},
}


def test_constants_and_a_hidden_state_are_fitted():
    fitted = gpcert.fit({"data": spring(0, friction=0.1) | {"Ts": DT}} | PHYSICS)
    found = fitted.summary()["parameters"]
    for name, truth in {"mass": 0.5, "k": 4, "c": 1.2, "f": 0.1}.items():
        assert found[name]["value"] == pytest.approx(truth, rel=0.03, abs=0.015)
        assert 0 < found[name]["std"] < 0.03
    assert fitted.model.posteriors[0] is None
    assert error_of(fitted.model, spring(1, 500, friction=0.1)) < 3 * SENSOR


def test_equations_that_leave_out_a_lag_prove_nothing_about_the_rig():
    log = spring(0, 1000) | {"Ts": DT}
    # The log holds the command, which the force follows with a lag.
    log["force"] = scipy.signal.lfilter([2, -1], [1], log["force"])
    model = gpcert.fit({"data": log} | PHYSICS).model
    assert [each.name for each in model.findings if not each.passed] == ["missing_dynamics"]
    sections = {"model": model, "controller": {"type": "linear", "gain": [[-0.1]]}}
    result = gpcert.stability(gpcert.make_problem(sections | {"stability": {}}), seconds=0.1)
    assert (result.verdict, result.shortfall.cause) == ("unknown", "log")
    assert result.nominal is not None


def test_a_result_about_a_built_state_checks():
    result = gpcert.stability(
        gpcert.make_problem(
            {
                "model": {
                    "data": delayed_log(),
                    "outputs": ["y"],
                    "inputs": ["u"],
                    "order": 1,
                    "input_delay": 1,
                },
                "controller": {"type": "linear", "gain": [[-0.3]]},
                "stability": {},
            }
        ),
        seconds=0.3,
    )
    assert (result.verdict, result.contains([[0.1]])[0]) == ("proved", True)
    gpcert.check(result)


def test_constants_are_fitted_with_every_state_measured():
    random = np.random.default_rng(0)
    x, u = random.uniform(-2, 2, (2, 300))
    data = {"x": x, "u": u, "y": random.normal(0.7 * np.sin(x) + 0.2 * u, 0.02)}
    keys = {"data": data, "states": ["x"], "inputs": ["u"], "next_states": ["y"]}
    keys |= {"prior_mean": ["a*sin(x) + b*u"], "parameters": {"a": 1, "b": 1}}
    a, b = (model := gpcert.fit(keys).model).parameters
    assert abs(a.value - 0.7) < 3 * a.std < 0.006
    assert abs(b.value - 0.2) < 3 * b.std < 0.004
    assert model.posteriors[0].kernel.signal_std > 2 * a.std
    with pytest.raises(gpcert.ModelError, match="cannot determine a, b"):
        gpcert.fit(keys | {"prior_mean": ["a*b*sin(x) + 0.2*u"]})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"order": 0}, "order must be"),
        ({"input_delay": -1}, "input_delay must be"),
        ({"noise_std": [0.1]}, "noise_std needs states"),
        ({"saturate": {"speed": [0, 1]}}, "speed"),
        ({"rows": 12}, "needs runs"),
        ({"states": ["position", "speed"]}, "prior_mean must give the equations of speed"),
        (PHYSICS | {"prior_mean": ["position", "k*c*f*mass*speed"]}, "act on any output"),
        (PHYSICS | {"parameters": {"spare": 1}}, "'spare' is in no formula"),
    ],
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(gpcert.InputError, match=message):
        gpcert.fit({"data": spring(0, 200), "outputs": ["position"], "inputs": ["force"]} | keys)


def test_a_clipped_output_does_not_spoil_the_fit():
    def log(seed):
        random = np.random.default_rng(seed)
        u, y = np.repeat(random.uniform(0, 1.3, 100), 20), [0.0]
        for each in u[:-1]:
            y.append(min(0.8 * y[-1] + 0.2 * each, 1.0))
        return {"position": np.minimum(random.normal(y, 0.002 * (np.array(y) < 1)), 1), "u": u}

    keys = {"outputs": ["position"], "inputs": ["u"], "saturate": {"position": [-1, 1]}}
    model = gpcert.fit({"data": log(0), "order": 1} | keys).model
    assert model.simulate(log(1)).max() == 1
    assert error_of(model, log(1)) < 0.004


def test_sign_and_clip():
    graph, points = Graph(1), np.array([[-3.0], [-1e-20], [0.0], [0.4], [1e20]])
    nodes = [add_formula(graph, text, {"x": 0}) for text in ("sign(x)", "clip(x, -1, 0.5)")]
    assert graph.evaluate(points, nodes).T.tolist() == [
        [-1, -1, 0, 1, 1],
        [-1, -1e-20, 0, 0.4, 0.5],
    ]


@pytest.mark.parametrize(("target", "verdict"), [(1.0, "proved"), (0.0, "unknown")])
def test_friction_is_proved_only_away_from_its_jump(target, verdict):
    formula = f"0.5*x - 0.1*sign(x) + {0.6 * target}"
    model = {"states": ["x"], "prior_mean": [formula], "noise_std": [0]}
    sections = {"model": model, "domain": {"box": [[-2, 2]]}, "stability": {"target": [target]}}
    result = gpcert.stability(gpcert.make_problem(sections))
    assert (result.verdict == "proved") == (verdict == "proved")
    assert result.contains([[-1.0]])[0] == (verdict == "proved")


def test_the_positioners_constants():
    fitted = gpcert.fit(support.shared("logs/positioner.toml")).summary()["parameters"]
    for name, known in {"mass": 95.1, "viscous": 205, "coulomb": 20.3}.items():
        assert fitted[name]["value"] == pytest.approx(known, rel=0.05)
