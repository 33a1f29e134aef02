"""Each controller against a plain version of its definition."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import support

from gpcert._base.errors import InputError, ModelError
from gpcert.io.problems.problem_file import make_problem
from gpcert.model.problem import Problem
from gpcert.proof.enclosure.closed_loop import Enclosure

A, B = np.array([[0.95, 0.05], [0.0, 0.9]]), np.array([[0.0], [0.2]])
TANKS = {
    "states": ["lower", "upper"],
    "inputs": ["pump"],
    "prior_mean": {"A": A, "B": B},
    "noise_std": [0.01, 0.01],
}
TANK = {"states": ["x"], "inputs": ["u"], "prior_mean": ["0.9*x + 0.1*u"], "noise_std": [0]}
POINTS = np.random.default_rng(0).uniform(0, 6, (50, 2))


def tanks(controller: dict, **sections) -> Problem:
    domain = {"box": [[0, 6], [0, 6]]}
    return make_problem({"model": TANKS, "controller": controller, "domain": domain} | sections)


def tank(controller: dict, **sections) -> Problem:
    domain = {"box": [[0, 5]]}
    return make_problem({"model": TANK, "controller": controller, "domain": domain} | sections)


def pump(problem: Problem) -> np.ndarray:
    return problem.loop.rows(problem.as_points(POINTS))[:, 2]


def test_pid_follows_its_definition_through_saturation():
    keys = {"kp": -1, "ki": -0.05, "kd": -4, "dt": 2, "filter": 0.25, "anti_windup": 0.5}
    problem = tanks({"type": "pid", "state": "lower", "setpoint": 3, "limits": [0, 2], **keys})
    assert problem.states == ("lower", "upper", "pump_integral", "lower_last_error")
    x, integral, last = np.array([0.2, 0.1]), 0.0, 0.0
    point = np.array([[*x, integral, last]])
    for _ in range(60):
        error = x[0] - 3
        wanted = -error + integral - 2 * 0.75 * (error - last)
        applied = np.clip(wanted, 0, 2)
        integral += -0.1 * error - 0.5 * (wanted - applied)
        x, last = A @ x + B[:, 0] * applied, 0.25 * last + 0.75 * error
        point = problem.loop.mean(point)
        np.testing.assert_allclose(point[0], [*x, integral, last], atol=1e-12)


def test_what_a_file_leaves_out_is_at_trim():
    controller = {"type": "pid", "state": "lower", "setpoint": 3, "kp": -1, "ki": -0.05}
    reach = {"horizon": 5, "probability": 0.9, "target": {"box": {"lower": [2, 4]}}}
    reach["start"] = [{"box": [[1, 2], [1, 2]]}, {"center": [1, 1], "shape": np.eye(2)}]
    problem = tanks(controller, stability={}, reach=reach)
    np.testing.assert_allclose(problem.stability.target, [3, 3, 1.5])
    np.testing.assert_allclose(problem.as_points([[1, 1]]), [[1, 1, 1.5]])
    assert problem.reach.target.contains(np.array([3, 100, -100]))
    for start in problem.reach.start:
        assert start.contains(problem.as_points([[1.5, 1.5]])[0])
        assert not start.contains(np.array([1.5, 1.5, 1.51]))


@pytest.mark.parametrize("anti_windup", [True, 0.2])
def test_the_default_range_holds_a_saturating_integrator(anti_windup):
    keys = {"kp": -2, "ki": -0.3, "setpoint": 3, "limits": [0, 4], "anti_windup": anti_windup}
    problem = tank({"type": "pid", **keys})
    points = problem.domain.sample(2000, np.random.default_rng(0))
    assert problem.domain.contains(problem.loop.mean(points)).all()
    assert problem.domain.widths[1] < 35


def test_integral_limits_clamp_the_integrator():
    keys = {"ki": -1, "setpoint": 3, "anti_windup": False, "integral_limits": [0, 4]}
    assert tank({"type": "pid", **keys}).predict([[0, 3.5]])[0][0, 1] == 4


def test_a_delayed_input_arrives_late():
    problem = tank(
        {"type": "linear", "gain": [[-2]], "setpoint": [3], "feedforward": 3, "delay": 2}
    )
    assert problem.states == ("x", "u_lag1", "u_lag2")
    np.testing.assert_allclose(problem.trim, [3, 3])
    np.testing.assert_allclose(problem.predict([[1, 5, 6]])[0], [[0.9 + 0.6, 7, 5]])


def test_bounded_errors_are_drawn_in_simulation_and_covered_by_enclosures():
    problem = tank({"type": "linear", "gain": -2, "sensor_error": 0.1, "input_error": 0.5})
    drawn = problem.loop.mean(np.ones((100, 1)), np.random.default_rng(0))
    np.testing.assert_allclose([drawn.min(), drawn.max()], [0.63, 0.77])
    found = Enclosure(problem.loop, problem.domain).over_boxes(np.ones((1, 1)), np.zeros((1, 1)), 0)
    assert 0.07 <= found.error[0, 0] + np.abs(found.spread).sum() < 0.0701


RBF = {"centers": [[0, 0], [1, -1]], "lengthscales": [2, 3], "weights": [1.5, -2]}


def test_rbf():
    offsets = (POINTS[:, None] - 3 - np.array(RBF["centers"])) / [2, 3]
    expected = np.exp(-0.5 * (offsets**2).sum(axis=2)) @ [1.5, -2]
    np.testing.assert_allclose(pump(tanks({"type": "rbf", "setpoint": [3, 3], **RBF})), expected)


def test_a_formula_sees_the_state_less_its_set_point():
    problem = tanks({"type": "formula", "formula": "-tanh(lower) - upper**3", "setpoint": [3, 2]})
    np.testing.assert_allclose(pump(problem), -np.tanh(POINTS[:, 0] - 3) - (POINTS[:, 1] - 2) ** 3)


@pytest.mark.parametrize(
    "controller",
    [
        {"type": "rbf", **RBF},
        {"type": "formula", "formula": "-tanh(x)*abs(x)"},
        {"type": "pid", "kp": -2, "ki": -0.3},
        {"type": "linear", "gain": -2, "delay": 1, "sensor_error": 0.01},
    ],
    ids=lambda controller: controller["type"],
)
def test_each_controller_is_enclosed_and_saved(controller, tmp_path):
    build = tanks if controller["type"] == "rbf" else tank
    problem = build(controller | {"limits": [0, 4], "feedforward": 3})
    loop = support.saved_and_opened(problem, tmp_path).loop
    random = np.random.default_rng(0)
    centers = problem.domain.sample(500, random)
    radii = np.tile(0.01 * problem.domain.widths, (500, 1))
    found = Enclosure(loop, problem.domain).over_boxes(centers, radii, 0)
    offsets = radii * random.uniform(-1, 1, radii.shape)
    linear = found.value + np.einsum("nij,nj->ni", found.slope, offsets)
    slack = found.error + np.abs(found.spread).sum(axis=2)
    assert (np.abs(problem.loop.mean(centers + offsets, random) - linear) <= slack + 1e-12).all()
    assert (slack < 0.02 * problem.domain.widths).all()


def test_a_state_space_system_is_read_by_its_attributes():
    system = SimpleNamespace(A=[[0.5]], B=[[1.0]], C=[[-0.3]], D=[[-2.0]], dt=True)
    keys = {"type": "state_space", "system": system, "state": "lower", "setpoint": 3}
    mean = tanks(keys).predict([[4, 1, 2]])[0]
    np.testing.assert_allclose(mean, [[3.85, 0.9 + 0.2 * -2.6, 2]])
    system.dt = 0
    with pytest.raises(InputError, match="discrete time"):
        tanks(keys)


STEPPED = [
    {"type": "pid", "kp": -2, "ki": -0.5, "dt": 0.1},
    {"type": "linear", "gain": -2, "dt": 0.1},
    {"type": "state_space", "A": [[0.5]], "B": [[1]], "C": [[-1]], "dt": 0.1},
    {"type": "state_space", "system": SimpleNamespace(A=[[0]], B=[[1]], C=[[1]], D=[[0]], dt=0.1)},
]


@pytest.mark.parametrize("controller", STEPPED)
def test_a_controllers_step_must_be_the_models(controller):
    tank(controller)
    tank(controller, model=TANK | {"dt": 0.1001})
    with pytest.raises(InputError, match=r"steps by 0\.1 s, but the model by 0\.01 s"):
        tank(controller, model=TANK | {"dt": 0.01})


def test_a_step_in_no_known_unit_must_be_the_controllers_in_some_unit():
    model, controller = replace(tank(STEPPED[0]).model, dt=100.0, dt_in_seconds=False), STEPPED[0]
    assert tank(controller, model=model).model.step_seconds is None
    assert tank(controller, model={"file": model, "dt": 0.1}).model.step_seconds == 0.1
    with pytest.raises(InputError, match=r"by 100 \(in no known unit"):
        tank(controller | {"dt": 0.2}, model=model)


@pytest.mark.parametrize(
    ("keys", "gains"),
    [({}, "ki = -0.5 on x, kd = -3 on x"), ({"dt": 0.1}, "ki = -0.05 on x, kd = -30 on x")],
)
def test_pid_gains_are_stated_per_step(keys, gains):
    controller = {"type": "pid", "ki": -0.5, "kd": -3, "filter": 0.5, **keys}
    [remark] = tank(controller).controller.law.remarks(("x",), 0.1)
    assert f"per step of 0.1 s, are {gains}." in remark


def labelled(inputs, outputs=("y[0]",)):
    gains = np.arange(1.0, 1 + len(inputs) * len(outputs)).reshape(len(outputs), -1)
    matrices = {"A": [[0.5]], "B": gains[:1], "C": gains[:, :1], "D": gains}
    system = SimpleNamespace(**matrices, dt=True, input_labels=inputs, output_labels=outputs)
    return {"type": "state_space", "system": system}


@pytest.mark.parametrize(
    ("labels", "gains"),
    [
        (["upper", "lower"], [2, 1]),
        (["upper"], [0, 1]),
        (["u[0]", "u[1]"], [1, 2]),
        (["e_lower", "e_upper"], [1, 2]),
    ],
)
def test_a_systems_inputs_go_by_their_labels(labels, gains):
    law = tanks(labelled(labels)).controller.law
    np.testing.assert_array_equal([law.B[0], law.D[0]], [gains, gains])


def test_a_systems_outputs_go_by_their_labels():
    model = TANK | {"inputs": ["u", "v"]}
    law = tank(labelled(["x"], ["v", "u"]), model=model).controller.law
    np.testing.assert_array_equal([law.C, law.D], [[[2], [1]]] * 2)
    with pytest.raises(InputError, match=r"output_labels .* out of place"):
        tank(labelled(["x"], ["v", "other"]), model=model)


@pytest.mark.parametrize(
    ("labels", "state"),
    [(["upper", "e"], None), (["upper"], "lower"), (["upper", "lower"], ["lower", "upper"])],
)
def test_labels_that_contradict_the_states_are_refused(labels, state):
    with pytest.raises(InputError, match=r"input_labels .* out of place"):
        tanks(labelled(labels) | {"state": state})


def test_a_negated_python_control_system_closes_the_loop_as_its_feedback_does():
    pytest.importorskip("control.statesp")  # This folder is also called control.
    import control

    designed = control.ss(0.5, [[1, 2]], 0.3, [[3, 4]], 0.1, inputs=["upper", "lower"])
    plant = control.ss(A, B, np.eye(2)[::-1], 0, 0.1)
    negated = control.ss(-designed, inputs=designed.input_labels, outputs=designed.output_labels)
    loop = tanks({"type": "state_space", "system": negated}).loop
    np.testing.assert_allclose(loop.mean(np.eye(3)).T, control.feedback(plant, designed).A)


def test_lqr_solves_the_trim_and_the_riccati_equation():
    keys = {"setpoint": {"lower": 3}, "limits": [0, 2.4], "Q": [2, 1], "R": 0.5}
    controller = tanks({"type": "lqr", **keys}).controller
    cost = np.eye(2)
    for _ in range(1000):
        gain = -np.linalg.solve(0.5 + B.T @ cost @ B, B.T @ cost @ A)
        cost = np.diag([2, 1]) + A.T @ cost @ (A + B @ gain)
    np.testing.assert_allclose(controller.law.gain, gain, rtol=1e-6)
    np.testing.assert_allclose([*controller.setpoint, *controller.feedforward], [3, 3, 1.5])


def test_lqr_does_not_depend_on_units():
    def designed(unit: float) -> np.ndarray:
        model = TANK | {"prior_mean": [f"1.1*x + {0.1 / unit}*u"]}
        controller = tank({"type": "lqr", "setpoint": 3}, model=model).controller
        return np.array([*controller.law.gain[0], *controller.feedforward]) / unit

    np.testing.assert_allclose(designed(1), designed(1e4), rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"setpoint": {"lower": 5}, "limits": [0, 2.4]}, "would take pump = 2.5"),
        ({"setpoint": [3, 5]}, "it can rest at"),
    ],
)
def test_lqr_stops_without_a_trim(keys, message):
    with pytest.raises(ModelError, match=message):
        tanks({"type": "lqr", **keys})


def test_lqr_takes_a_set_point_that_is_nearly_a_trim():
    problem = tanks({"type": "lqr", "setpoint": [3, 3.05]})
    point = POINTS[:1]
    for _ in range(500):
        point = problem.loop.mean(point)
    np.testing.assert_allclose(point[0], [3.025, 3.025], atol=0.026)


def test_lqr_stops_if_nothing_stabilises():
    with pytest.raises(ModelError, match="no LQR gain"):
        tank({"type": "lqr"}, model=TANK | {"prior_mean": ["1.1*x"]})
