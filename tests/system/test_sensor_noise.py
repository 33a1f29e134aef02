"""The controller sees the sensors' noise in every analysis. Linear loops give the exact truth."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

import gpcert
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.record import LogRecord
from gpcert.model.sets.box import Box
from gpcert.proof.claims.reach.following import StoppingRule, box_starts
from gpcert.proof.claims.reach.tube_bounds import TubeBounds, TubePlan, TubeSettings
from gpcert.proof.enclosure.sensors import confine_sensors
from gpcert.search.uncertainty import planned_step

PROCESS, SENSOR = 0.01, 0.05
# x⁺ = 0.9x + u + w, with u = −0.6(x + v).
STEP_STD = np.hypot(PROCESS, 0.6 * SENSOR)
SETTLED_STD = STEP_STD / np.sqrt(1 - 0.3**2)


def scalar(controller=None, **sections):
    model = {"states": ["x"], "inputs": ["u"], "prior_mean": {"A": [[0.9]], "B": [[1]]}}
    model |= {"noise_std": [PROCESS], "sensor_std": [SENSOR]}
    controller = {"type": "linear", "gain": [[-0.6]]} | (controller or {})
    parts = {"model": model, "controller": controller, "domain": {"box": [[-1, 1]]}}
    return gpcert.make_problem(parts | sections)


def reaching(half_width, **keys):
    target = {"box": [[-half_width, half_width]]}
    return {"target": target, "horizon": 10, "probability": 0.9} | keys


def with_rate(uncertainty="redrawn", **sections):
    """The speed's reading is the change in the position's. Limits are twice the estimates."""
    prior = {"A": [[1, 1], [0, 1]], "B": [[1], [1]]}
    model = {
        "states": ["x", "speed"],
        "inputs": ["u"],
        "prior_mean": prior,
        "noise_std": [1e-3] * 2,
    }
    controller = {"type": "linear", "gain": [[-0.2, -0.6]]}
    parts = {"model": model, "controller": controller, "domain": {"box": [[-1, 1]] * 2}}
    problem, stds = gpcert.make_problem(parts | sections), 0.01 * np.sqrt([1, 2])
    log = np.zeros((1, 3)), np.zeros((1, 2)), np.ones(1), Box([-1] * 3, [1] * 3)
    shared = [[0, 0], [-1, 0]], [[1, 0], [1, 0]]
    record = LogRecord(*log, [2e-3] * 2, 2 * stds, *shared, (None, None))
    model = replace(problem.model, sensor_std=stds, record=record)
    return replace(problem, model=model, uncertainty=uncertainty)


def rate_stds(steps):
    """Of (x, speed), by carrying the last step's sensor noise as a third state."""
    matrix = np.array([[0.8, 0.4, 0.6], [-0.2, 0.4, 0.6], [0, 0, 0]])
    fresh = 0.01 * np.array([-0.8, -0.8, 1])
    covariance = np.diag([0, 0, 0.01**2])
    for _ in range(steps):
        covariance = matrix @ covariance @ matrix.T + np.outer(fresh, fresh)
        covariance += np.diag([1e-6, 1e-6, 0])
    return np.sqrt(np.diag(covariance)[:2])


def tube_risk(problem):
    step = planned_step(problem, for_tubes=True, sensor_risk=1e-7)
    plan = TubePlan(step.plan, None, 1e-4, int(problem.reach.horizon))
    start = np.zeros((1, len(problem.states)))
    given = box_starts(start, start), TubeSettings(6.0, 4.0, 4), StoppingRule(0.0)
    return TubeBounds(problem, plan, step).follow(*given).risks[0]


def test_a_prediction_includes_it():
    mean, std = scalar().predict([[0.5]])
    assert (mean[0, 0], std[0, 0]) == pytest.approx((0.15, STEP_STD))

    readings = np.random.default_rng(0).normal(0.5, SENSOR, 100_000)
    inputs = np.clip(-0.6 * readings, -0.3, 0.3)
    mean, std = scalar({"limits": [[-0.3, 0.3]]}).predict([[0.5]])
    assert mean[0, 0] == pytest.approx(0.45 + inputs.mean(), abs=0.02 * STEP_STD)
    assert std[0, 0] == pytest.approx(np.hypot(inputs.std(), PROCESS), rel=0.02)


def test_distributions_are_simulated_with_it():
    problem = scalar(propagate={"mean": [0], "std": [1e-6], "horizon": 8}, stationary={})
    spread = gpcert.propagate(problem)
    assert spread.std[-1, 0] == pytest.approx(SETTLED_STD, rel=0.03)
    assert "Sensor noise is included" in spread.describe()
    assert gpcert.stationary(problem).std[0] == pytest.approx(SETTLED_STD, rel=0.03)


@pytest.mark.parametrize("method", ["quadrature", "moment_matching", "linearisation"])
def test_methods_that_would_drop_it_refuse(method):
    problem = scalar(propagate={"mean": [0], "std": [0.1], "horizon": 2, "method": method})
    with pytest.raises(gpcert.InputError, match="sensor noise"):
        gpcert.propagate(problem)


def test_a_reading_that_is_not_used_adds_nothing():
    assert not scalar({"gain": [[0]]}).sensor_upper.is_present


def test_a_rate_is_simulated_with_its_sources_noise():
    problem = with_rate(propagate={"mean": [0, 0], "std": [1e-6] * 2, "horizon": 12})
    runs = Simulator(problem.loop, problem.domain).trajectories(np.zeros((20_000, 2)), 12)
    for stds in (runs.std(axis=1), gpcert.propagate(problem).std):
        assert stds[[1, 12]] == pytest.approx(np.array([rate_stds(1), rate_stds(12)]), rel=0.03)


def test_independent_noise_dominates_a_rates():
    problem = with_rate()
    confined = confine_sensors(problem, 3.0)
    assert confined.bounds == pytest.approx(3 * problem.model.sensor_std)
    assert confined.risk == pytest.approx(4 * scipy.stats.norm.sf(3))
    # The errors of 20 steps, as a map of the sensor's own.
    now, before = np.eye(20, 21, 1), np.eye(20, 21)
    errors = 0.01 * np.vstack([now, now - before])
    scaled = errors / np.repeat(confined.bounds * confined.scales, 20)[:, None]
    assert 0.99 < np.linalg.norm(scaled, 2) <= 1


def test_a_tube_is_tight_and_sound_with_sensor_noise():
    truth = 2 * scipy.stats.norm.sf(3)
    # A tube doubles each tail, since a GP's variance may depend on the state.
    assert truth <= tube_risk(scalar(reach=reaching(3 * SETTLED_STD))) <= 2.02 * truth


@pytest.mark.parametrize("steps", [1, 12])
def test_a_tube_covers_a_rates_noise(steps):
    def risk(stds, uncertainty="redrawn"):
        target = {"box": {"x": [-stds * rate_stds(steps)[0], stds * rate_stds(steps)[0]]}}
        question = {"target": target, "horizon": steps, "probability": 0.9}
        return tube_risk(with_rate(uncertainty, reach=question))

    assert risk(2) >= 2 * scipy.stats.norm.sf(2)
    assert risk(12) < 0.01 < risk(12, "fixed")


def test_reach_takes_tubes_and_its_evidence_cannot_leave_it_out():
    result = gpcert.reach(scalar(reach=reaching(3 * SETTLED_STD)))
    assert result.verdict == "proved" and "Sensor noise is included" in result.describe()
    result.verify()
    assert not gpcert.reach(scalar(reach=reaching(1.5 * SETTLED_STD))).volume

    plan = result.tubes.plan
    plan = replace(plan, uncertainty=replace(plan.uncertainty, sensor_radius=0.0))
    with pytest.raises(gpcert.ProofError, match="leaves out the sensors' noise"):
        replace(result, tubes=replace(result.tubes, plan=plan)).verify()


@pytest.mark.parametrize("horizon", [None, 20])
def test_an_invariant_set_holds_it(horizon):
    question = {"probability": 0.9} | ({"horizon": horizon} if horizon else {})
    result = gpcert.invariant(scalar({"limits": [[-0.5, 0.5]]}, invariant=question))
    assert 1.65 * SETTLED_STD < result.half_widths[0] < 0.5
    result.verify()
    if horizon:
        with pytest.raises(gpcert.ProofError, match="leaves out the sensors' noise"):
            replace(result, plan=replace(result.plan, sensor_radius=0.0)).verify()


def test_stability_stays_free_of_it():
    result = gpcert.stability(scalar(stability={"target": [0]}))
    assert result.verdict == "proved" and "Sensor noise is included" not in result.describe()
