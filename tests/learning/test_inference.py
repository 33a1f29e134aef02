"""The fitted posterior: it uses every row, tells the two noises apart, and knows its own doubt."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from simulated_logs import fit, simulate

import gpcert
from gpcert.learning.inference.features import Features
from gpcert.learning.inference.kalman import ErrorFilter
from gpcert.learning.inference.noise import inflation
from gpcert.learning.inference.sensors import Sensors
from gpcert.model.gp.kernels import LinearTerm, simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.proof.enclosure.deviation.bounds import Deviation


def scalar_log(seed, count, a=1.1, gain=-0.5, process=0.02, sensor=0.03, dither=0.05):
    """x⁺ = a·x + u/2, logged under feedback of the noisy reading."""
    random, x, rows = np.random.default_rng(seed), 0.0, []
    for v, d, w in random.standard_normal((count + 1, 3)):
        rows.append([x + sensor * v, gain * (x + sensor * v) + dither * d])
        x = a * x + 0.5 * rows[-1][1] + process * w
    return np.array(rows[:-1]), np.array(rows)[1:, :1]


def slope_at_rest(model, step=0.01):
    """The posterior mean and standard deviation of ∂x⁺/∂x."""
    points, weights = np.array([[step, 0], [-step, 0]]), np.array([0.5, -0.5]) / step
    gp = model.posteriors[0]
    cross = gp.kernel(gp.rows, points) @ weights
    variance = weights @ gp.kernel(points, points) @ weights
    variance -= cross @ np.linalg.solve(gp.gram(), cross)
    return weights @ model.mean(points)[:, 0], np.sqrt(variance)


def latent_std(model, rows):
    return np.sqrt(model.predict(rows)[1] ** 2 - model.noise_std**2)


def test_sensor_noise_is_told_from_process_noise_under_feedback():
    rows, successors = scalar_log(0, 3000)
    model = fit(rows, successors)
    assert model.noise_std == pytest.approx([0.02], rel=0.15)
    assert model.sensor_std == pytest.approx([0.03], rel=0.1)
    assert slope_at_rest(model)[0] == pytest.approx(1.1, abs=0.05)
    ignoring = fit(rows, successors, sensor_std=[0])
    assert slope_at_rest(ignoring)[0] < 0.97


@pytest.mark.parametrize("sensor", [0.0, 0.03])
def test_the_slopes_doubt_is_honest_and_not_excessive(sensor):
    models = [fit(*scalar_log(seed, 150, sensor=sensor)) for seed in range(25)]
    slopes, stds = np.transpose([slope_at_rest(model) for model in models])
    scores = (slopes - 1.1) / stds
    assert np.abs(scores).max() < 3.2
    assert 0.4 < np.sqrt(np.mean(scores**2)) < 1.3
    assert sum(model.record.noise_upper[0] < 0.02 for model in models) <= 1
    assert sensor or not any(model.sensor_std.any() for model in models)


def test_a_given_noise_is_kept_and_the_other_is_fitted():
    rows, successors = scalar_log(1, 1000)
    model = fit(rows, successors, sensor_std=[0.03])
    assert model.sensor_std[0] == pytest.approx(0.03, rel=1e-12)
    assert model.noise_std == pytest.approx([0.02], rel=0.2)
    rows, successors = scalar_log(1, 1000, a=0.8, gain=0, process=0.0, dither=0.3)
    model = fit(rows, successors, noise_std=[0], sensor_std=[0.03])
    assert model.noise_std[0] == 0
    assert slope_at_rest(model)[0] == pytest.approx(0.8, abs=0.02)


def test_a_rate_shares_its_sources_sensor():
    random, dt, count = np.random.default_rng(0), 0.1, 1500
    u, x, speed = random.uniform(-1, 1, count), np.zeros(count), 0.0
    for t in range(count - 1):
        speed = 0.8 * speed - 0.5 * x[t] + 0.5 * u[t] + random.normal(0, 0.02)
        x[t + 1] = x[t] + dt * speed
    data = {"x": random.normal(x, 0.004), "u": u}
    keys = {"states": ["x", "speed"], "inputs": ["u"], "columns": {"speed": "diff(x)/0.1"}}
    model = gpcert.fit({"data": data, **keys}).model
    assert model.sensor_std == pytest.approx([0.004, 0.004 * np.sqrt(2) / dt], rel=0.1)
    assert model.noise_std == pytest.approx([0.002, 0.02], rel=0.2)
    after = model.mean(np.array([[0.0, 0.0, 0.0], [0.0, 0.5, 0.0]]))
    assert after[1, 1] - after[0, 1] == pytest.approx(0.4, abs=0.015)
    assert after[:, 0] == pytest.approx(dt * after[:, 1], abs=1e-9)


def test_a_long_log_is_used_in_full():
    def errors(count):
        random = np.random.default_rng(count)
        rows = random.uniform(-2, 2, (count + 500, 2))
        truth = np.sin(2 * rows[:, :1]) + rows[:, 1:] * np.cos(rows[:, :1])
        model = fit(rows[500:], random.normal(truth[500:], 0.05))
        assert model.record.steps == count
        error = model.mean(rows[:500]) - truth[:500]
        assert 0.5 < np.sqrt(np.mean((error / latent_std(model, rows[:500])) ** 2)) < 1.5
        return np.sqrt(np.mean(error**2))

    assert errors(30_000) < 0.2 * errors(300)


def test_a_linear_log_leaves_doubt_about_curvature():
    rows, successors = scalar_log(2, 200, a=0.5, gain=0, sensor=0, dither=1.0)
    model, edge = fit(rows, successors), np.abs(rows).max(axis=0)
    assert model.posteriors[0].kernel.signal_std > 0.002
    near, far = latent_std(model, np.array([[0, 0], 1.1 * edge]))[:, 0]
    assert 0.02 / np.sqrt(200) < near < far / 3


def test_the_best_fit_has_the_same_mean_and_can_be_undone():
    rows, successors = scalar_log(3, 200)
    model = fit(rows, successors)
    best = model.with_planes(exact=True)
    assert best.posteriors[0].kernel.linear is None
    assert best.mean(3 * rows) == pytest.approx(model.mean(3 * rows), abs=1e-10)
    assert (latent_std(best, 3 * rows) < latent_std(model, 3 * rows)).all()
    again = best.with_planes(exact=False)
    assert np.allclose(again.predict(3 * rows), model.predict(3 * rows), atol=1e-10)


def sparse_and_exact(rank):
    random = np.random.default_rng(0)
    rows, plane = random.uniform(-1, 1, (400, 2)), LinearTerm([2.0, 1.0], [0.1, 0.0], 3.0)
    kernel = replace(simple_kernel("squared_exponential", [0.7, 1.5], 0.5), linear=plane)
    targets = random.normal(np.sin(2 * rows[:, 0]) + 1, 0.05)
    features = Features(kernel, rows, 1e-8, rank)
    values, missed = features.at(rows)
    information = values.T / (0.05**2 + missed) @ values
    gradient = values.T @ (targets / (0.05**2 + missed))
    weights = np.linalg.solve(information + np.eye(features.rank), gradient)
    return features.posterior(weights, information), condition(kernel, rows, targets, 0.05**2)


def test_the_sparse_posterior_is_the_exact_one():
    sparse, exact = sparse_and_exact(400)
    assert len(sparse.rows) < 100
    for count in (20, 2000):  # Solved directly, and by the compiled predictor.
        points = np.random.default_rng(1).uniform(-1.1, 1.1, (count, 2))
        (mean, variance), (wanted, wanted_variance) = sparse.predict(points), exact.predict(points)
        assert np.abs(mean - wanted).max() < 0.02 * np.sqrt(wanted_variance.min())
        assert variance == pytest.approx(wanted_variance, rel=0.02)


@pytest.mark.parametrize("rank", [8, 400])
def test_the_proofs_bound_a_sparse_posteriors_deviation_tightly(rank):
    sparse, random = sparse_and_exact(rank)[0], np.random.default_rng(2)
    centers = random.uniform(-1.2, 1.2, (50, 2))
    lower, upper = Deviation(sparse).bounds(centers - 0.01, centers + 0.01)
    for _ in range(10):
        stds = np.sqrt(sparse.predict(centers + random.uniform(-0.01, 0.01, (50, 2)))[1])
        assert ((lower <= stds) & (stds <= upper)).all()
    assert np.median(upper / stds) < 1.1


def test_the_filter_whitens_as_a_cholesky_factor_does():
    """For a sensor and its rate, over two runs."""
    random, steps, q, r = np.random.default_rng(0), 12, 0.3, 0.7
    sensors = Sensors(
        np.array([[0.0, 0], [-2, 0]]), np.array([[1.0, 0], [2, 0]]), np.zeros(2, bool)
    )
    jacobians, begins = random.normal(size=(steps, 1, 2)), np.arange(steps) % 6 == 0
    loadings = np.zeros((steps, steps + 4))
    for t, ((on_x, on_rate),) in enumerate(jacobians):
        first = t + 2 * (t // 6)
        loadings[t, first : first + 3] = 2 * on_rate, -2 - on_x - 2 * on_rate, 2
    factor = np.linalg.cholesky(q * np.eye(steps) + r * loadings @ loadings.T)
    columns = random.normal(size=(steps, 1, 3))
    whiten = ErrorFilter(sensors, np.array([1]), jacobians, begins)
    found = whiten(columns, np.full((steps, 1), q), np.array([r, 0]))
    wanted = scipy.linalg.solve_triangular(factor, columns[:, 0], lower=True)
    assert found.whitened[:, 0] == pytest.approx(wanted)
    assert found.stds[:, 0] == pytest.approx(factor.diagonal())


def test_correlated_errors_count_for_less():
    random, continued = np.random.default_rng(0), np.ones(4000, bool)
    white = random.standard_normal((4000, 3))
    assert (np.array(inflation(white, continued)) == 1).all()
    shared = white @ np.linalg.cholesky([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]]).T
    assert inflation(shared, continued).of_noise == pytest.approx([1.8, 1.8, 1], rel=0.05)
    smooth = simulate(lambda x, u: 0.6 * x, lambda *_: [], [0.0], 0.8, 4000)[1]
    assert inflation(smooth, continued).of_noise == pytest.approx([4], rel=0.15)
