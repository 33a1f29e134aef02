import numba
import numpy as np
import pytest
from simulated_logs import findings, fit, simulate, steps, tank_log, tanks

from gpcert._base.errors import InputError
from gpcert.learning import training
from gpcert.learning.fitting import fit_model
from gpcert.learning.subset import representative
from gpcert.model.priors import FormulaPrior

ROWS, SUCCESSORS = tank_log()
TRUTH = np.array([tanks(row[:2], row[2:]) for row in ROWS])
FIXED = {"lengthscales": [[1, 2, np.inf], [3, 2, 5]], "signal_std": [0.1, 0.2]}


def error_of(model):
    return np.sqrt(np.mean((model.mean(ROWS) - TRUTH) ** 2))


def lengthscales(model):
    return np.array([gp.kernel.terms[0].factors[0].lengthscales for _, gp in model.learned])


def test_the_default_fit_finds_the_dynamics_and_the_noise():
    model = fit(ROWS, SUCCESSORS)
    assert error_of(model) < 0.5 * 0.005
    assert model.noise_std == pytest.approx([0.005, 0.005], rel=0.15)
    assert (model.scores.free_run < 0.8 * model.scores.linear_free_run).all()
    assert model.extent.contains(SUCCESSORS).all()


def test_units_and_origins_do_not_change_the_model():
    scale, shift = np.array([1e3, 1e-3, 7.0]), np.array([273.15, 0, -40])
    model = fit(ROWS, SUCCESSORS)
    other = fit(ROWS * scale + shift, SUCCESSORS * scale[:2] + shift[:2])
    points = 1.1 * ROWS
    (means, stds), (other_means, other_stds) = (
        model.predict(points),
        other.predict(points * scale + shift),
    )
    np.testing.assert_allclose(((other_means - shift[:2]) / scale[:2] - means) / stds, 0, atol=1e-4)
    np.testing.assert_allclose(other_stds / scale[:2], stds, rtol=1e-4)
    np.testing.assert_allclose(lengthscales(other) / scale, lengthscales(model), rtol=1e-3)


def test_the_number_of_threads_does_not_change_the_model(monkeypatch):
    weights = []
    for threads in (1, 2):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        weights.append(np.hstack([gp.weights for gp in fit(ROWS, SUCCESSORS).posteriors]))
    np.testing.assert_array_equal(*weights)


@pytest.mark.parametrize("noise_std", [[0.01, 0.02], None])
def test_given_hyperparameters_are_used_exactly_on_all_rows(noise_std, monkeypatch):
    monkeypatch.setattr(training, "_FINAL_ROWS", 100)
    model = fit(ROWS, SUCCESSORS, **FIXED, noise_std=noise_std)
    assert lengthscales(model).tolist() == FIXED["lengthscales"]
    assert [gp.kernel.terms[0].signal_std for gp in model.posteriors] == FIXED["signal_std"]
    assert model.noise_std == pytest.approx(
        noise_std or [0.005, 0.005], rel=0 if noise_std else 0.3
    )
    assert model.record.steps == len(ROWS)


def test_each_state_has_its_own_kernel_over_the_gp_inputs():
    kernels = [{"type": "rational_quadratic", "alpha": 2}, "constant"]
    model = fit(ROWS, SUCCESSORS, kernel=kernels, gp_inputs=["x0", "x1"])
    assert model.posteriors[0].kernel.terms[0].factors[0].shape == 2
    assert np.isfinite(lengthscales(model)).tolist() == [[True, True, False], [False] * 3]


@pytest.mark.parametrize("size", [0.25, 1e4])
def test_a_spike_is_reported_and_does_not_wreck_the_fit(size):
    rows, successors = ROWS.copy(), SUCCESSORS.copy()
    successors[99, 1] = rows[100, 1] = rows[100, 1] + size
    model = fit(rows, successors)
    assert "100" in findings(model)["spikes"].message
    assert model.record.steps in (len(rows) - 2, len(rows) - 3)
    assert error_of(model) < 0.5 * 0.005
    assert model.extent.high[1] < SUCCESSORS[:, 1].max() + 1e-9


def test_codes_for_a_failed_reading_are_left_out():
    rows, successors = ROWS.copy(), SUCCESSORS.copy()
    rows[77, 2] = 9999
    rows[100:105, 0] = successors[99:104, 0] = -999
    model = fit(rows, successors)
    assert "7 of 250 transitions" in findings(model)["spikes"].message
    assert error_of(model) < 0.5 * 0.005
    model.require_fit()


def test_a_kink_is_not_taken_for_spikes():
    rows = np.random.default_rng(0).uniform(-1, 1, (150, 1))
    assert findings(fit(rows, np.abs(rows - 0.2)))["spikes"].passed


@pytest.mark.parametrize("prior", ["linear", "identity", FormulaPrior(("x0", "0"))])
def test_a_lag_is_exact(prior):
    def delayed(x, u):
        return np.array([0.9 * x[0] + 0.3 * x[1], u[0]])

    rows, successors = simulate(delayed, steps(3, -1, 1), [0, 0], [0.02, 0])
    model = fit(rows, successors, prior_mean=prior)
    assert (model.posteriors[1], model.noise_std[1]) == (None, 0)
    np.testing.assert_array_equal(model.mean(rows)[:, 1], rows[:, 2])
    model.require_fit()


def test_a_state_that_follows_its_formula_is_exact():
    rows, successors = simulate(tanks, steps(8, 0.5, 2), [1, 1], [0, 0.005])
    prior = FormulaPrior(("x0 + 0.2*(sqrt(x1) - sqrt(x0))", "x1"))
    model = fit(rows.round(7), successors.round(7), prior_mean=prior)
    assert [state for state, _ in model.learned] == [1]
    assert model.noise_std[0] == 0


def test_noise_on_a_linear_plant_does_not_make_a_rough_model():
    model = fit(*simulate(lambda x, u: 0.9 * x + 0.1 * u, steps(1, -1, 1), [0], 0.05))
    assert (lengthscales(model) > 2 * model.logged_rows.std(axis=0)).all()
    points = np.column_stack([np.linspace(-0.3, 0.3, 61), np.zeros(61)])
    assert np.diff(model.mean(points)[:, 0]) / 0.01 == pytest.approx(0.9, abs=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_noise_among_many_variables_is_not_taken_for_signal(seed):
    random = np.random.default_rng(seed)
    rows = random.uniform(-1, 1, (100, 8))
    successors = random.normal(0.9 * rows[:, :6], 0.01)
    model = fit_model(rows, successors, states=list("abcdef"), inputs=["u", "v"])
    assert model.noise_std.min() > 0.006


def test_a_weak_pattern_in_one_of_nine_variables_is_found():
    random = np.random.default_rng(0)
    rows = random.uniform(-1, 1, (300, 9))
    successors = random.normal(0.04 * np.sin(2 * rows[:, [7]]), 0.01)
    model = fit_model(rows, successors, states=["x"], inputs=list("abcdefgh"))
    assert lengthscales(model).argmin() == 7


def test_repeated_rows_without_noise():
    rows = np.append(np.linspace(-1, 1, 16), np.zeros(30))[:, None]
    successors = 0.5 * np.sin(rows)
    model = fit(rows, successors)
    assert "rests on the noise floor" in findings(model)["noise_floor"].message
    assert model.mean(np.array([[0.3]])) == pytest.approx(0.5 * np.sin(0.3), abs=1e-5)
    model.require_fit()
    with pytest.raises(InputError, match=r"repeated rows \(17, 18"):
        fit(rows, successors, noise_std=[0])


def test_a_brief_excursion_survives_a_long_rest(monkeypatch):
    monkeypatch.setattr(training, "_FINAL_ROWS", 500)
    random = np.random.default_rng(0)
    rows = random.normal(0, 0.01, (50_000, 1))
    rows[30_000:30_050, 0] = np.linspace(-2, 2, 50)
    model = fit(rows, random.normal(np.sin(2 * rows), 0.01))
    assert model.record.steps == 50_000
    assert model.mean(np.array([[1.5]])) == pytest.approx(np.sin(3), abs=0.02)


def test_a_subset_has_the_asked_size_even_among_repeats():
    chosen = representative(np.repeat(np.eye(3), 100, axis=0), 50)
    assert len(np.unique(chosen)) == 50
    assert set(chosen // 100) == {0, 1, 2}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kernel": "matern5"}, "did you mean 'matern52'"),
        ({"kernel": "matern"}, "matern needs nu"),
        ({"kernel": {"type": "matern", "nu": -1}}, "nu must lie between"),
        ({"kernel": {"type": "matern32", "nu": 1}}, "has no key 'nu'"),
        ({"kernel": ["matern32"]}, "each of 2 states"),
        ({"gp_inputs": ["x9"]}, "unknown variable 'x9'"),
        ({"lengthscales": [[1, 1], [1, 1]]}, "needs 3 entries"),
        ({"lengthscales": [[1, 1, 0], [1, 1, 1]]}, "must be positive"),
        ({"noise_std": [0.1, -0.1]}, "noise_std must lie between"),
        ({"signal_std": [1]}, "signal_std must have shape 2"),
        ({"prior_mean": "lineer"}, "did you mean 'linear'"),
        ({"prior_mean": FormulaPrior(("x0",))}, "one entry for each state"),
        ({"prior_mean": FormulaPrior(("log(x0 - 9)", "x1"))}, "not finite at transition 1"),
    ],
)
def test_bad_settings_are_named(options, words):
    with pytest.raises(InputError, match=words):
        fit(ROWS, SUCCESSORS, **options)
