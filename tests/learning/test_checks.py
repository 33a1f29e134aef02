import json

import numpy as np
import pytest
from simulated_logs import findings, fit, simulate, steps, tank_log, upright
from support import shared

import gpcert
from gpcert._base.errors import InputError, ModelError
from gpcert.app.demos.plants import PLANTS
from gpcert.io.problems.problem_file import load_model
from gpcert.model.priors import LinearPrior
from gpcert.results.fit import FitResult


def stopped_by(model):
    return {finding.name for finding in model.findings if finding.stops}


def feedback_log(dither):
    random = np.random.default_rng(1)
    return simulate(
        upright, lambda _, x: random.normal(x @ [-6, -1.5], dither), [0.2, 0], [0.004, 0.03]
    )


@pytest.mark.parametrize("name", PLANTS)
def test_healthy_logs_are_not_stopped(name):
    log, count = PLANTS[name].log(seed=3), len(PLANTS[name].noise_std)
    assert not stopped_by(fit(log[:, :-count], log[:, -count:]))


def test_an_unstable_plant_logged_with_dither_passes():
    assert all(finding.passed for finding in fit(*feedback_log(dither=0.5)).findings)


def test_an_input_with_a_dead_zone_passes():
    log = simulate(lambda x, u: 0.9 * x + u - np.clip(u, -0.5, 0.5), steps(3, -1, 1), [0], 0.02)
    assert not stopped_by(fit(*log))


def test_pure_feedback_stops_and_says_what_to_log():
    with pytest.raises(ModelError, match=r"u0 is nearly a function of the states.*random steps"):
        fit(*feedback_log(dither=0)).require_fit()


def test_pure_feedback_is_enough_when_the_prior_gives_the_effect():
    prior = LinearPrior([[1, 0.05, 0], [0, 1, 0.2]], [0, 0])
    assert not stopped_by(fit(*feedback_log(dither=0), prior_mean=prior, gp_inputs=["x0", "x1"]))


@pytest.mark.parametrize(
    ("policy", "gains", "check", "words"),
    [
        (lambda *_: 1.0, [0.3], "excitation", "u0 never changes"),
        (steps(80, -1, 1), [0.03], "excitation", "independent moves"),
        (steps(4, -1, 1, inputs=2), [0.3, 0], "ignored_inputs", "ignores u1"),
    ],
)
def test_an_input_whose_effect_is_not_shown_stops(policy, gains, check, words):
    model = fit(*simulate(lambda x, u: 0.9 * x + u @ gains, policy, [0], 0.05))
    assert check in stopped_by(model)
    assert words in findings(model)[check].message


def test_an_effect_that_reverses_during_the_log_stops():
    halves = [
        simulate(lambda x, u, gain=gain: 0.8 * x + gain * u, steps(2, -1, 1), [0], 0.02, count)
        for gain, count in [(0.3, 140), (-0.5, 110)]
    ]
    assert "input_signs" in stopped_by(fit(*map(np.vstack, zip(*halves, strict=True))))


def test_a_missing_state_stops():
    def hanging(x, u):
        return x + 0.05 * np.array([x[1], 4 * u[0] - 10 * np.sin(x[0]) - x[1]])

    rows, successors = simulate(hanging, steps(8, -1, 1), [0, 0], 0.002)
    assert "residual_correlation" in stopped_by(fit(rows[:, [0, 2]], successors[:, :1]))


def test_a_model_worse_than_a_linear_one_stops():
    assert "one_step" in stopped_by(fit(*tank_log(), prior_mean="zero", gp_inputs=["x0"]))


def test_a_model_that_drifts_stops():
    prior = LinearPrior([[1.02, 0.1]], [0])
    log = simulate(lambda x, u: 0.9 * x + 0.1 * u, steps(40, -1, 1), [0], 0.002, count=600)
    model = fit(*log, prior_mean=prior, signal_std=[0])
    assert "free_run" in stopped_by(model)


def test_a_log_within_a_few_steps_of_its_sensor_stops():
    rows, successors = simulate(lambda x, u: 0.5 * (x + u), steps(1, -1, 1), [0], 0.6)
    model = fit(np.column_stack([rows[:, 0].round(), rows[:, 1]]), successors.round())
    assert "shows its sensor's noise" in findings(model)["excitation"].message


def test_brief_excitation_before_a_long_rest_passes():
    def policy(time, x):
        return steps(5, -1, 1)(time, x) * (time < 70)

    assert not stopped_by(fit(*simulate(lambda x, u: 0.9 * x + 0.2 * u, policy, [0], 0.01, 800)))


def test_too_few_rows_stop():
    assert stopped_by(fit(*tank_log(count=9))) == {"data_size"}


def test_sensor_noise_and_heavy_tails_are_noted_without_stopping():
    rows, successors = tank_log(sensor_std=0.02)
    assert "sensor noise" in findings(fit(rows, successors))["residual_correlation"].message
    rows, successors = tank_log()
    successors[[50, 120, 200], 0] += 0.028
    model = fit(rows, successors)
    assert not findings(model)["tails"].passed
    assert not stopped_by(model)


def test_findings_about_a_fixed_model_never_stop():
    fixed = {"lengthscales": np.full((2, 3), 50), "signal_std": [1, 1], "noise_std": [1e-3, 1e-3]}
    model = fit(*tank_log(), **fixed)
    assert not findings(model)["coverage"].passed
    assert FitResult(model).exit_status == 0


def test_a_saved_model_keeps_its_verdict_until_it_is_accepted(tmp_path):
    result = FitResult(fit(*feedback_log(dither=0)))
    assert result.exit_status == 1
    assert "[STOP] excitation" in result.describe()
    result.save(tmp_path / "model.gpcert")
    model = gpcert.load(tmp_path / "model.gpcert")
    assert FitResult(model).summary() == result.summary()
    accepted = model.accepting(sorted(stopped_by(model)))
    accepted.require_fit()
    assert not findings(accepted)["excitation"].passed
    with pytest.raises(InputError, match="did you mean 'excitation'"):
        model.accepting(["exitation"])


def test_the_summary_is_json_that_rebuilds_the_model():
    rows, successors = tank_log()
    model = fit(rows, successors)
    summary = json.loads(json.dumps(FitResult(model).summary(), allow_nan=False))
    again = fit(
        rows, successors, **{k: summary[k] for k in ("lengthscales", "signal_std", "noise_std")}
    )
    np.testing.assert_allclose(again.predict(rows), model.predict(rows), rtol=0.02)
    assert np.abs(again.mean(rows) - model.mean(rows)).max() < 0.1 * model.noise_std.min()
    assert summary["free_run_rmse"] < summary["linear_free_run_rmse"]
    assert set(summary["checks"]["coverage"]) == {"passed", "blocking", "message"}


def test_the_real_log_of_two_heaters_stops():
    assert "excitation" in stopped_by(load_model(shared("logs/heaters-raw.toml")))
