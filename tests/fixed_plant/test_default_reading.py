"""Claims about a fitted model are about the rig, and come with the best-fit model's answer."""

from dataclasses import replace

import numpy as np
import pytest
from learning.test_inference import scalar_log
from saved import make

import gpcert
from gpcert._base.budget import Budget
from gpcert.estimate.propagation import forward
from gpcert.model.dynamics import Finding
from gpcert.search.reach.grid import _OutOfTimeError, search_grid
from gpcert.search.reach.grid_sweeps import GridSweeper


def keys(seed=0, count=600, **plant):
    rows, successors = scalar_log(seed, count, **plant)
    data = {"x": np.append(rows[:, 0], successors[-1]), "u": np.append(rows[:, 1], 0)}
    return {"data": data, "states": ["x"], "inputs": ["u"]}


@pytest.fixture(scope="module")
def model():
    return gpcert.fit(keys(dither=0.3)).model


def problem(model, gain=-0.8, **sections):
    given = {"model": model, "controller": {"type": "linear", "gain": [[gain]]}}
    return gpcert.make_problem(given | (sections or {"stability": {}}))


def test_the_default_reading_follows_who_made_the_model(model, tmp_path):
    model.save(tmp_path / "model.gpcert")
    numbers = {"lengthscales": [[1, 1]], "signal_std": [0.1], "noise_std": [0.05]}
    for given, reading in [
        (model, "fixed"),
        ({"file": tmp_path / "model.gpcert"}, "fixed"),
        ({"file": model, "uncertainty": "redrawn"}, "redrawn"),
        (keys(count=60) | numbers, "fixed"),
        (keys(count=60) | numbers | {"prior_mean": "identity"}, "redrawn"),
        ({"file": make.HOME / "v1" / "model-fitted.gpcert"}, "redrawn"),
    ]:
        assert problem(given).uncertainty == reading


def test_an_old_fit_says_that_its_plane_was_taken_as_exact():
    result = gpcert.stability(problem({"file": make.HOME / "v1" / "model-fitted.gpcert"}, -0.5))
    assert "plane was taken as exact" in result.describe()
    assert "taken as exact" not in gpcert.load(make.HOME / "v1/stability-proved.gpcert").describe()


def test_a_result_holds_the_best_fits_answer(model, tmp_path):
    gpcert.stability(problem(model)).save(tmp_path / "result.gpcert")
    result = gpcert.load(tmp_path / "result.gpcert")
    alone = gpcert.stability(problem({"file": model, "uncertainty": "redrawn"}))
    assert (result.verdict, result.nominal.verdict, alone.nominal) == ("proved", "proved", None)
    assert result.summary()["nominal"]["volume"] == alone.volume >= result.volume
    assert "proved for the best fit alone" in result._repr_html_()
    gpcert.check(result, problem(model))
    other = gpcert.stability(problem({"file": model, "uncertainty": "redrawn"}, -0.9))
    with pytest.raises(gpcert.ProofError, match="another question"):
        gpcert.check(replace(result, nominal=other))


def test_check_compares_fitted_models(model):
    result = gpcert.stability(problem(model))
    with pytest.raises(gpcert.ProofError, match="the log"):
        gpcert.check(result, problem(keys(seed=1, dither=0.3)))
    gp = model.posteriors[0]
    shifted = replace(model, prior=replace(model.prior, offset=model.prior.offset + 0.01))
    surer = replace(gp, noise_variance=gp.noise_variance / 9, noise_factor=gp.noise_factor / 3)
    for forged in (shifted, replace(model, posteriors=(surer,))):
        with pytest.raises(gpcert.ProofError, match="fitted dynamics"):
            gpcert.check(gpcert.stability(problem(forged)), problem(model))


def test_nothing_is_proved_far_beyond_the_log():
    x = np.random.default_rng(0).uniform(-0.002, 0.002, 100)
    model = {"data": {"x": x, "y": 0.5 * x + x**3}, "states": ["x"], "next_states": ["y"]}
    sections = {"model": model, "domain": {"box": [[-2, 2]]}, "stability": {"target": [0]}}
    result = gpcert.stability(gpcert.make_problem(sections))
    assert not result.contains([[0.003], [-0.8], [1.5]]).any()
    assert result.summary()["unlogged_share"] > 0.99
    assert "where the model has no data" in result.describe()


REACH = {"target": {"box": [[-0.2, 0.2]]}, "horizon": 20, "probability": 0.9}


@pytest.mark.parametrize(
    ("gain", "sections", "cause"),
    [
        (0.0, {}, "controller"),
        (-0.23, {}, "log"),
        (-0.8, {"reach": REACH | {"target": {"box": [[-0.02, 0.02]]}}}, "controller"),
        (
            -0.8,
            {"reach": REACH | {"start": [{"box": [[5, 6]]}]}, "domain": {"box": [[-9, 9]]}},
            "log",
        ),
    ],
)
def test_an_unknown_result_says_what_is_short(model, gain, sections, cause):
    if "reach" in sections:
        sections["reach"] |= {"method": "tubes"}
    result = (gpcert.reach if sections else gpcert.stability)(problem(model, gain, **sections))
    assert (result.verdict, result.summary()["shortfall"]["cause"]) == ("unknown", cause)
    assert result.shortfall.explanation in result.describe()


def test_naming_a_method_that_cannot_follow_the_rig_asks_about_the_best_fit():
    model = gpcert.fit(keys(count=200, dither=0.3, sensor=0)).model
    start = {"mean": [0.1], "std": [0.01], "horizon": 3}
    for method in ("quadrature", "moment_matching"):
        result = gpcert.propagate(problem(model, propagate=start | {"method": method}))
        assert "afresh" in result.reading()
    assert "fixed" in gpcert.propagate(problem(model, propagate=start)).reading()


def test_validation_allows_for_the_sensor(model):
    assert not gpcert.validate(model, keys(5, 2000, dither=0.3)["data"]).contradicted
    assert gpcert.validate(model, keys(5, 2000, dither=0.3, sensor=0.06)["data"]).contradicted
    assert gpcert.validate(model, keys(5, 2000, dither=0.3, a=1.0)["data"]).contradicted


def test_a_loop_that_circles_an_unstable_equilibrium_is_not_proved():
    """The slope is −1.005 at rest and gentler further out, so runs do stay near."""
    random = np.random.default_rng(3)
    x = random.normal(0, 0.6, 400)
    data = {"x": x, "y": random.normal(-0.85 * x - 0.155 * np.tanh(x), 0.05)}
    sections = {"model": {"data": data, "states": ["x"], "next_states": ["y"]}, "stability": {}}
    assert gpcert.stability(gpcert.make_problem(sections)).verdict == "unknown"


def test_a_grid_that_was_cut_short_before_its_upper_bound_checks(model, monkeypatch):
    def stop(_):
        raise _OutOfTimeError

    monkeypatch.setattr(GridSweeper, "upper", stop)
    result = gpcert.reach(problem(model, reach=REACH | {"method": "grid"}))
    assert model.sensor_std.all() and result.grid.upper_sweeps == 0
    gpcert.check(result)
    dented = result.grid.upper.copy()
    dented[len(dented) // 2] = 0.99
    with pytest.raises(gpcert.ProofError, match="upper bound"):
        gpcert.check(replace(result, grid=replace(result.grid, upper=dented)))


def test_a_search_that_ran_out_of_time_says_so(model):
    result = gpcert.reach(problem(model, reach=REACH), seconds=1e-6)
    assert (result.verdict, result.shortfall.cause) == ("unknown", "proof")
    assert "Time ran out" in result.describe() and "lost to the noise" not in result.describe()


def test_a_useless_grid_leaves_time_for_tubes(model, monkeypatch):
    monkeypatch.setattr(Budget, "elapsed", 0.5)
    narrow = REACH | {"target": {"box": [[-0.02, 0.02]]}}
    bounds, stop = search_grid(problem(model, reach=narrow), Budget(1.0))
    assert (stop, bounds.upper_sweeps) == ("band", 0)


def test_drawn_plants_get_fewer_runs_and_a_wider_error(model, monkeypatch):
    monkeypatch.setattr(forward, "_DRAWN_WORK", 2**14)
    asked = problem(model, propagate={"mean": [0.1], "std": [0.01], "horizon": 3})
    ((forecast, is_accurate),) = forward.by_simulation(asked, lambda _: None)
    assert (forecast.history.plan.runs, is_accurate) == (2**12, False)
    assert forecast.error.mean == pytest.approx(2.576 * forecast.moments.std / 2**6, rel=0.01)


def test_nothing_is_estimated_far_beyond_the_log(model):
    wide = {"domain": {"box": [[-9, 9]]}}
    asked = problem(model, reach=REACH | {"method": "tubes"}, **wide)
    found = gpcert.reach(asked, seconds=1e-9).query([[0.0], [8.0], [10.0]])
    assert found["estimate"] == pytest.approx([1, np.nan, 0], abs=0.1, nan_ok=True)
    result = gpcert.stability(problem(model, stability={}, **wide), seconds=1e-9)
    assert "mean's basin within the range of the log" in result.describe()


def test_a_free_run_that_diverges_has_no_error(model):
    """The plant is unstable without its controller."""
    validation = gpcert.validate(model, keys(5, 600, dither=0.3)["data"])
    assert validation.summary()["free_run_rmse"] == {"x": None}
    assert "diverges in x" in validation.describe() and "off by" not in validation.describe()


def test_results_leave_out_a_note_that_is_only_about_covered_sensor_noise(model):
    result = gpcert.stability(problem(model, 0.0))
    note = "Consecutive errors of x have correlation -0.45. Probably sensor noise."
    other = " The errors of x and y have correlation 0.70."
    for text, sensor, count in [
        (note, model.sensor_std, 0),
        (note + other, model.sensor_std, 1),
        (note, None, 1),
    ]:
        findings = (Finding("residual_correlation", False, False, text),)
        noted = replace(model, findings=findings, sensor_std=sensor)
        assert len(replace(result, problem=problem(noted, 0.0)).findings()) == count
