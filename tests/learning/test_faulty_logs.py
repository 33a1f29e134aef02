"""Logs that would give a wrong model must stop, and the advice that is printed must mend them."""

import re
import tomllib

import numpy as np
import pytest
from simulated_logs import findings, fit, simulate, steps, upright

import gpcert

RECORDING = ("held_reading", "angle_seam", "input_shift")


def fitted(log, **keys):
    # Without a GP the fit is quick, and these plants are linear.
    keys = {"states": ["x"], "inputs": ["u"], "signal_std": [0]} | keys
    return gpcert.fit({"data": log} | keys).model


def advice(model, check):
    """The key that the check's message says to set."""
    found = findings(model)[check]
    assert found.stops
    return tomllib.loads(re.search(r"Set (.*?) in \[model\]", found.message)[1])


def lag_plant(policy, count=400, pole=0.9, **options):
    rows, _ = simulate(lambda x, u: pole * x + 0.1 * u, policy, [0], 0.002, count, **options)
    return rows.T


def feedback(dither, gain=-4):
    return lambda time, x: gain * x + steps(1, -dither, dither)(time, x)


@pytest.mark.parametrize("policy", [steps(1, -1, 1), steps(5, -1, 1), feedback(1)])
@pytest.mark.parametrize("shift", [-3, -1, 1, 2])
def test_the_advice_mends_a_shifted_input(policy, shift):
    x, u = lag_plant(policy)
    log = {"x": x[3:-3], "u": np.roll(u, shift)[3:-3]}
    model = fitted(log)
    assert (f"delay = {-shift}" in findings(model)["input_shift"].message) == (shift < 0)
    mended = fitted(log, **advice(model, "input_shift"))
    mended.require_fit()
    assert mended.prior.matrix[0] == pytest.approx([0.9, 0.1], abs=0.005)


@pytest.mark.parametrize("dither", [0, 0.005, 0.02, 1])
@pytest.mark.parametrize("level", [1e-9, 0.005])
def test_feedback_and_quantising_are_no_faults_of_recording(dither, level):
    x, u = lag_plant(feedback(dither))
    found = findings(fitted({"x": level * np.round(x / level), "u": u}))
    assert all(found[check].passed for check in (*RECORDING, "disturbances"))


def held_log(period, phase):
    x, u = lag_plant(steps(8, -1, 1), count=900, pole=0.97)
    updated = np.ceil(np.arange(len(x)) // period * period).astype(int)
    return {"x": x[updated][phase:], "u": u[phase:]}


@pytest.mark.parametrize(("period", "phase"), [(2, 1), (4, 0), (4, 1), (4, 3)])
def test_the_advice_mends_a_held_reading(period, phase):
    log = held_log(period, phase)
    keys = advice(fitted(log), "held_reading")
    assert keys == {"every": period}
    mended = fitted(log, **keys)
    mended.require_fit()
    truth = [0.97**period, 0.1 * (1 - 0.97**period) / 0.03]
    assert mended.prior.matrix[0] == pytest.approx(truth, abs=0.003)


def test_a_reading_that_is_held_for_no_whole_number_of_rows_stops():
    assert "about every 3.3 rows" in findings(fitted(held_log(3.3, 0)))["held_reading"].message


@pytest.mark.parametrize("has_runs", [True, False])
@pytest.mark.parametrize(("turn", "low"), [(2 * np.pi, -np.pi), (2 * np.pi, 0), (360, -180)])
def test_the_advice_mends_an_angles_seam(turn, low, has_runs):
    gain = turn / 20
    rows, successors = simulate(lambda x, u: x + gain * u, steps(3, -0.5, 1), [0], gain / 50)
    x, x_next = (low + (angles[:, 0] - low) % turn for angles in (rows, successors))
    log, keys = {"x": x, "u": rows[:, 1], "x_next": x_next}, {}
    if not has_runs:
        log, keys = {name: log[name][::-1] for name in log}, {"next_states": ["x_next"]}
    model = fitted(log, **keys)
    assert "`angles` are not modelled" in findings(model)["angle_seam"].message
    mended = fitted(log, **keys, **advice(model, "angle_seam"))
    mended.require_fit()
    assert mended.prior.matrix[0] == pytest.approx([1, gain], rel=0.01)
    assert mended.extent.center[0] == pytest.approx(low + turn / 2, abs=gain)


def kicked_log(seed, share, size):
    random = np.random.default_rng(seed)

    def plant(x, u):
        return 0.5 * (x + u) + size * (random.random() < share) * random.choice([-1, 1])

    return simulate(plant, steps(1, -1, 1), [0], 0.01, 300)


@pytest.mark.parametrize(("share", "size"), [(0.03, 0.3), (0.03, 0.1), (0.08, 0.3), (0.01, 3)])
@pytest.mark.parametrize("order", [1, -1], ids=["a run", "no runs"])
def test_kicks_stop_the_fit_and_count_as_noise(share, size, order):
    rows, successors = kicked_log(3, share, size)
    model = fit(rows[::order], successors[::order])
    assert findings(model)["disturbances"].stops
    errors = successors[:, 0] - 0.5 * rows.sum(axis=1)
    assert model.noise_std[0] == pytest.approx(errors.std(), rel=0.15)


@pytest.mark.parametrize("seed", range(2))
def test_saturation_is_no_disturbance(seed):
    random = np.random.default_rng(seed)
    rows = random.uniform(-1, 1, (250, 2))
    successors = np.clip(random.normal(rows @ [[1], [0.15]], 0.001), -1, 1)
    assert findings(fit(rows, successors))["disturbances"].passed


def test_noise_that_is_given_as_large_as_the_kicks_stands_for_them():
    assert findings(fit(*kicked_log(0, 0.03, 0.1), noise_std=[0.1]))["disturbances"].passed


@pytest.mark.parametrize("length", [1, 3])
def test_glitches_of_the_size_of_kicks_are_left_out(length):
    rows, successors = kicked_log(0, 0, 0)
    for first in (40, 130, 220):
        successors[first : first + length] += 0.3
    rows[1:, :1] = successors[:-1]
    model = fit(rows, successors)
    model.require_fit()
    assert model.noise_std[0] == pytest.approx(0.01, rel=0.15)


def test_a_glitch_is_left_out_with_the_rate_that_is_made_from_it():
    def policy(time, x):
        return x @ [-6, -1.5] + steps(1, -1, 1)(time, x)

    rows, _ = simulate(upright, policy, [0, 0], [0, 0.02])
    rows[100, 0] += 0.1
    keys = {"states": ["x", "rate"], "columns": {"rate": "diff(x)"}, "signal_std": [0, 0]}
    found = findings(fitted({"x": rows[:, 0], "u": np.roll(rows[:, 2], 1)}, **keys))
    assert not found["spikes"].passed
    assert found["disturbances"].passed
