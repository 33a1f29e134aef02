import itertools
import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import linear_problem, scalar_gp_problem

import gpcert
from gpcert.app.cli.process import run_command
from gpcert.app.demos.plants import PLANTS
from gpcert.estimate.simulation.draws import FunctionBasis
from gpcert.learning.validation.steps import fit_of_states
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.questions.reach import ReachQuestion

COLUMNS = ["angle", "velocity", "torque", "angle_next", "velocity_next"]


def table(plant, seed):
    return dict(zip(COLUMNS, plant.log(seed).T, strict=True))


def weakened(plant):
    return replace(plant, dynamics=lambda states, inputs: plant.dynamics(states, 0.7 * inputs))


def closed_loop_log(plant, problem, starts, steps):
    random, states, rows = np.random.default_rng(0), starts, []
    for _ in range(steps + 1):
        rows.append(problem.loop.rows(states))
        states = plant.step(states, rows[-1][:, 2:], random)
    columns = np.swapaxes(rows, 0, 1).reshape(-1, 3).T
    episodes = np.repeat(np.arange(len(starts)), steps + 1)
    return dict(zip(COLUMNS, columns, strict=False)) | {"episode": episodes}


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_fresh_log_is_accepted_and_a_weaker_motor_is_not(seed):
    plant = PLANTS["pendulum"]
    model = plant.problem().model
    fresh = gpcert.validate(model, table(plant, seed))
    assert not fresh.contradicted
    assert all(fit.within_band > 0.95 for fit in fresh.fits.values())
    weak = gpcert.validate(model, table(weakened(plant), seed))
    assert weak.exit_status == 1
    assert weak.fits["velocity"].trend_with == "torque"


def test_plants_drawn_from_the_posterior_are_rarely_rejected():
    """The log is long and narrow, so its errors are far from independent."""
    model, random = scalar_gp_problem().model, np.random.default_rng(0)
    rows = random.uniform(1.5, 3, (200, 1))
    basis = FunctionBasis(model.posteriors[0], rows)
    plants = random.normal(basis.posterior.mean(rows) + basis.errors(100, rows, random), 0.02)
    fits = [
        fit_of_states(model, rows, after[:, None], np.ones(1), fixed_plant=True)["x"]
        for after in plants
    ]
    assert max(fit.rms for fit in fits) > 1.5
    assert np.mean([min(fit.size_p, fit.trend_p) < 0.025 for fit in fits]) <= 0.05


def test_errors_drawn_afresh_fit_only_that_reading():
    model, random = scalar_gp_problem().model, np.random.default_rng(0)
    rows = random.uniform(2, 4, (200, 1))
    after = random.normal(*model.predict(rows))
    afresh, fixed = (
        fit_of_states(model, rows, after, np.ones(1), fixed_plant=fixed)["x"]
        for fixed in (False, True)
    )
    assert min(afresh.size_p, afresh.trend_p) > 0.1
    assert fixed.size_p < 1e-6


def linear_log(rows, seed, gain=0.5, feedback=0.0):
    """A run of x⁺ = 0.8·x + gain·u + noise, with feedback or with random inputs."""
    random, x, u = np.random.default_rng(seed), np.zeros(rows + 1), np.zeros(rows)
    for step in range(rows):
        setpoint = 3 * (-1) ** (step // 50)
        u[step] = feedback * (x[step] - setpoint) if feedback else random.normal()
        x[step + 1] = random.normal(0.8 * x[step] + gain * u[step], 0.1)
    return {"x": x[:-1], "u": u}


@pytest.mark.parametrize("feedback", [0.0, -1.0])
@pytest.mark.parametrize("seed", range(4))
def test_a_long_log_does_not_reject_the_error_of_a_short_fit(seed, feedback):
    fitted = gpcert.fit({"data": linear_log(80, seed), "states": ["x"], "inputs": ["u"]})
    for rows in (20, 1000):
        assert not gpcert.validate(fitted, linear_log(rows, 9, feedback=feedback)).contradicted
    assert gpcert.validate(fitted, linear_log(200, 9, 0.25, feedback)).contradicted


def test_time_spent_in_the_target_does_not_hide_failures_to_reach_it():
    question = ReachQuestion(2, 0.9, target=gpcert.Box([-0.3], [0.3]), when="within")
    result = gpcert.reach(linear_problem([[0.5]], 0.05, reach=question))
    runs = gpcert.validate(result, {"x1": np.r_[np.zeros(500), np.full(21, 0.5)]}).runs
    assert (runs.obeyed, runs.broke, runs.p < 1e-6) == (0, 10, True)


def test_a_glitch_is_counted_but_more_noise_is_rejected(rig, reached):
    log = table(rig, 1)
    log["angle_next"][7] += 1
    glitched = gpcert.validate(reached, log)
    assert glitched.fits["angle"].glitches == 1
    assert not glitched.contradicted
    noisy = gpcert.validate(reached, table(replace(rig, noise_std=(0.0005, 0.004)), 1))
    assert "velocity" in noisy.reason


def test_runs_under_the_controller_are_judged(rig, fixed, reached, basin):
    starts = np.column_stack([np.linspace(-0.1, 0.1, 5), np.zeros(5)])
    log = closed_loop_log(rig, fixed, starts, 130)
    found = gpcert.validate(reached, log)
    assert (found.controlled_steps, found.contradicted) == (650, False)
    assert found.runs[1:4] == (5, 0, 5)
    assert gpcert.validate(basin, log).runs[1:] == (5, 0, 0, None)
    fallen = gpcert.validate(reached, closed_loop_log(weakened(rig), fixed, starts, 130))
    assert fallen.runs.broke >= 4
    assert fallen.runs.p < 1e-3
    assert gpcert.validate(reached, table(rig, 1)).runs.obeyed == 0


def test_an_invariant_set_is_judged_step_by_step():
    result = gpcert.invariant(linear_problem([[0.5]], 0.01, invariant=InvariantQuestion(0.9)))
    noise = 0.01 * np.random.default_rng(0).standard_normal(500)
    states = np.convolve(noise, 0.5 ** np.arange(40))[:500]
    assert gpcert.validate(result, {"x1": states}).runs.p > 0.1
    assert gpcert.validate(result, {"x1": 3 * states}).runs.p < 1e-6


def test_a_saved_result_reads_a_log_as_its_own_was_read(tmp_path, capsys):
    def write(name, seed, pole, header="level_in_cm"):
        noise = np.random.default_rng(seed).standard_normal(300)
        levels = np.convolve(noise, pole ** np.arange(60))[:300]
        np.savetxt(tmp_path / name, levels, header=header, comments="")
        return str(tmp_path / name)

    def run(*arguments):
        return run_command([*map(str, arguments)]), capsys.readouterr()

    text = '[model]\ndata = "log.csv"\nstates = ["x"]\ncolumns = {{ x = "{}/100" }}\n[stability]\n'
    write("log.csv", 0, 0.8)
    (tmp_path / "problem.toml").write_text(text.format("level_in_cm"))
    (tmp_path / "other.toml").write_text(text.format("h"))
    saved = tmp_path / "result.gpcert"
    run("stability", tmp_path / "problem.toml", "-o", saved)
    status, output = run("validate", saved, write("same.csv", 1, 0.8), "--json")
    assert (status, json.loads(output.out)["verdict"]) == (0, "consistent")
    assert run("validate", saved, write("changed.csv", 1, 0.0))[0] == 1
    renamed = write("renamed.csv", 1, 0.8, "h")
    status, output = run("validate", saved, renamed)
    assert status == 2
    assert "level_in_cm" in output.err
    assert run("validate", saved, renamed, "--problem", tmp_path / "other.toml")[0] == 0


def test_a_log_in_other_units_is_bad_input(rig, reached):
    log = {name: column + 100 for name, column in table(rig, 1).items()}
    with pytest.raises(gpcert.InputError, match="domain"):
        gpcert.validate(reached, log)


@pytest.mark.parametrize("seed", range(1, 4))
def test_kicks_are_rejected_and_glitches_of_the_same_size_are_reported(seed):
    fitted = gpcert.fit({"data": linear_log(200, 0), "states": ["x"], "inputs": ["u"]})
    log, pulses = linear_log(400, seed), 1.5 * (np.arange(400) % 40 == 20)
    kicks = np.convolve(pulses, 0.8 ** np.arange(400))[:400]
    assert gpcert.validate(fitted, log | {"x": log["x"] + kicks}).p_value < 1e-9
    glitched = gpcert.validate(fitted, log | {"x": log["x"] + pulses})
    assert (glitched.contradicted, glitched.fits["x"].excused) == (False, 20)


def labelled_log(seed, header, scale=1):
    log = linear_log(60, seed)
    return {header: scale * log["x"], "u": log["u"]}


@pytest.mark.parametrize("columns", [{}, {"x": "2*x"}])
def test_a_log_that_states_other_units_is_refused(tmp_path, capsys, columns):
    data = [labelled_log(0, "x"), labelled_log(1, "x (V)")]
    keys = {"data": data, "states": ["x"], "inputs": ["u"], "columns": columns}
    gpcert.fit(keys).model.save(saved := tmp_path / "model.gpcert")
    for header, status in {"x [volts]": 0, "x": 0, "x (mV)": 2}.items():
        pd.DataFrame(labelled_log(2, header)).to_csv(tmp_path / "new.csv", index=False)
        assert run_command(["validate", str(saved), str(tmp_path / "new.csv")]) == status
    assert "has 'x (mV)', but the model was fitted to 'x (V)'" in capsys.readouterr().err


def test_other_units_may_be_converted_but_not_only_renamed():
    fitted = gpcert.fit({"data": labelled_log(0, "x (V)"), "states": ["x"], "inputs": ["u"]})
    converted = {"columns": {"x": "x/1000"}}
    assert not gpcert.validate(fitted, labelled_log(2, "x (mV)", 1000), converted).contradicted
    with pytest.raises(gpcert.InputError, match=r"'level \(mV\)'.*'x \(V\)'"):
        gpcert.validate(fitted, labelled_log(2, "level (mV)", 1000), {"columns": {"x": "level"}})


@pytest.mark.parametrize(
    ("own", "new", "words"),
    [
        (("time", 20), ("time", 50), "is 50 (in no known unit), but the model's is 20 (in no"),
        (("time (ms)", 20), ("time", 50), "is 50 (in no known unit), but the model's is 0.02 s"),
        (("time", 20), ("time (ms)", 50), "is 0.05 s, but the model's is 20 (in no known unit)"),
        (("time (ms)", 20), ("time (s)", 20), "is 20 s, but the model's is 0.02 s"),
    ],
)
def test_another_step_is_given_in_seconds_only_if_its_unit_is_known(own, new, words):
    def timed(seed, header, step):
        return linear_log(60, seed) | {header: step * np.arange(60.0)}

    fitted = gpcert.fit({"data": timed(0, *own), "states": ["x"], "inputs": ["u"]})
    with pytest.raises(gpcert.InputError, match=re.escape(words)):
        gpcert.validate(fitted, timed(2, *new))
    for header in ("time", "time (ms)"):
        assert not gpcert.validate(fitted, timed(2, header, 20)).contradicted


def test_the_training_steps_test_nothing():
    log = linear_log(200, 0)
    keys = {"data": log, "states": ["x"], "inputs": ["u"]}
    with pytest.raises(gpcert.InputError, match="fitted to"):
        gpcert.validate(gpcert.fit(keys), log | {"x2": linear_log(200, 1)["x"]})
    found = gpcert.validate(gpcert.fit(keys | {"rows": 120}), log)
    assert (found.reused, found.steps) == (120, 79)


@pytest.mark.parametrize("columns", [{}, {"x": "x*pi/180"}])
@pytest.mark.parametrize(("own", "new"), [(".3f", ".2f"), (".2f", ".6f"), (".17g", ".3g")])
def test_nor_do_they_at_another_precision(own, new, columns):
    def saved(seed, form, count=200):
        log = linear_log(count, seed)
        return {name: [float(format(value, form)) for value in log[name]] for name in log}

    keys = {"data": saved(0, own), "states": ["x"], "inputs": ["u"], "columns": columns}
    fitted = gpcert.fit(keys)
    with pytest.raises(gpcert.InputError, match="fitted to"):
        gpcert.validate(fitted, saved(0, new))
    for form, count in itertools.product([new, ".1f"], [20, 200, 2000]):
        assert gpcert.validate(fitted, saved(1, form, count)).reused == 0


@pytest.mark.parametrize("name", ["pendulum", "bistable", "mountain-car"])
def test_logs_of_the_true_plant_are_accepted(name):
    plant = PLANTS[name]
    model = plant.problem().model
    columns = [*model.variables, *(f"{state}_next" for state in model.states)]
    logs = (dict(zip(columns, plant.log(seed).T, strict=True)) for seed in range(1, 21))
    assert not any(gpcert.validate(model, log).contradicted for log in logs)
