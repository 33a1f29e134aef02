"""The fast forms of a posterior, against plain solves and scikit-learn."""

import numba
import numpy as np
import pytest
from loops import KERNELS
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from gpcert._jit.simd_products import HEIGHT
from gpcert.estimate.simulation.draws import FunctionBasis
from gpcert.estimate.simulation.table import tabulate
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.gp.predictor import Predictor

SCALES = np.array([1.5, 4.0, 2.5])


def learned(kernel, noise=0.003, count=200):
    random = np.random.default_rng(0)
    rows = random.uniform(-1, 1, (count, 3))
    targets = 0.05 * np.sin(rows @ [0.9, 0.3, -0.5]) + noise * random.standard_normal(count)
    return condition(kernel, rows, targets, noise**2)


def points_near_and_far(gp):
    near = np.random.default_rng(1).uniform(-1, 1, (400, 3))
    return np.vstack([gp.rows, near, 4 * near, [[1e9, 0, 0]] if gp.kernel.linear is None else near])


def plain_moments(gp, points):
    cross = gp.kernel(gp.rows, points)
    whitened = np.linalg.solve(gp.cholesky, cross)
    return gp.weights @ cross, gp.kernel.variance(points) - (whitened**2).sum(axis=0)


def largest_error(found, wanted, noise):
    """Of the mean and of the standard deviation, in standard deviations."""
    std = np.sqrt(wanted[1] + noise**2)
    return np.abs(np.array([found[0] - wanted[0], np.sqrt(found[1] + noise**2) - std]) / std).max()


@pytest.mark.parametrize("shape", [(1, 1), (7, 13), (130, 263), (263, 263)])
def test_a_whitener_of_any_shape(shape):
    random, kernel = np.random.default_rng(0), KERNELS["squared_exponential"](SCALES)
    whitener = 1e-2 * np.tril(random.standard_normal(shape), shape[1] - shape[0])
    rows, points = np.split(random.uniform(-1, 1, (shape[1] + 301, 3)), [shape[1]])
    variances = Predictor(kernel, rows, np.zeros(len(rows)), whitener).predict(points)[1]
    explained = np.square(whitener @ kernel(rows, points)).sum(axis=0)
    assert kernel.variance(points) - variances == pytest.approx(explained, rel=1e-6, abs=1e-17)


@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel_predicts_within_its_tolerance(name):
    gp = learned(KERNELS[name](SCALES))
    points = points_near_and_far(gp)
    first_row = Predictor(gp.kernel, gp.rows, np.eye(len(gp.rows))[0], np.zeros((0, len(gp.rows))))
    error = first_row.mean(points) - gp.kernel(gp.rows[:1], points)[0]
    assert np.abs(error).max() < 1e-11 * gp.kernel.variance(gp.rows).max()
    wanted = plain_moments(gp, points)
    assert largest_error(gp.predict(points), wanted, 0.003) < 2e-5
    means = gp.mean(np.vstack([points, points]))[: len(points)]
    assert largest_error((means, wanted[1]), wanted, 0.003) < 1e-6
    assert largest_error(gp.reduced_rank.predict(points), wanted, 0.003) < 0.015


def test_agrees_with_scikit_learn_at_a_condition_number_of_billions():
    gp = learned(simple_kernel("squared_exponential", 3 * SCALES, 2.5), noise=5e-4)
    assert np.linalg.cond(gp.cholesky) ** 2 > 4e9
    reference = GaussianProcessRegressor(
        2.5**2 * kernels.RBF(3 * SCALES), alpha=5e-4**2, optimizer=None
    ).fit(gp.rows, gp.targets)
    points = points_near_and_far(gp)
    mean, std = reference.predict(points, return_std=True)
    assert largest_error(gp.predict(points), (mean, std**2), 5e-4) < 2e-5
    assert HEIGHT * len(gp.predictor.packed.lengths) <= 72
    assert len(gp.reduced_rank.packed.weights) < 70


def test_no_noise_interpolates_the_data():
    gp = learned(simple_kernel("matern", SCALES, 0.1, 1.5), noise=0.0, count=40)
    mean, variance = gp.predict(np.tile(gp.rows, (2, 1)))
    assert mean[:40] == pytest.approx(gp.targets, abs=1e-9)
    assert variance.max() < 1e-12


def test_a_nan_stays_in_its_own_row():
    gp = learned(KERNELS["matern52"](SCALES))
    points = gp.rows.copy()
    points[5, 1] = np.nan
    for values in gp.predict(points):
        assert np.flatnonzero(np.isnan(values)).tolist() == [5]


def test_threads_do_not_change_a_prediction(monkeypatch):
    gp = learned(KERNELS["squared_exponential"](SCALES))
    points, found = np.random.default_rng(0).uniform(-1, 1, (9000, 3)), []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        found.append(gp.predict(points))
    assert np.array_equal(*found)


@pytest.mark.parametrize("name", ["matern52", "some_ignored"])
def test_a_table_is_close_inside_its_box_and_silent_outside(name):
    gp, random = learned(KERNELS[name](SCALES)), np.random.default_rng(2)
    table = tabulate(gp.predictor, 0.003**2, random.uniform(-1, 1, (1000, 3)), 1e7)
    inside = random.uniform(-1, 1, (2000, 3))
    means, stds = table.at(inside).T
    assert 0 < largest_error((means, stds**2 - 0.003**2), gp.predict(inside), 0.003) < 0.015
    assert np.isnan(table.at(inside + 3)).all()


def test_no_table_is_made_where_it_would_not_pay():
    gp = learned(KERNELS["exponential"](SCALES))
    assert tabulate(gp.predictor, 0.003**2, gp.rows, 1e5) is None


@pytest.mark.parametrize("name", ["squared_exponential", "matern52", "constant"])
def test_drawn_functions_have_the_posteriors_covariance(name):
    gp, random = learned(KERNELS[name](SCALES), count=40), np.random.default_rng(3)
    basis = FunctionBasis(gp, random.uniform(-1, 1, (600, 3)))
    points = random.uniform(-0.8, 0.8, (20, 3))
    whitened = np.linalg.solve(gp.cholesky, gp.kernel(gp.rows, points))
    wanted = gp.kernel(points, points) - whitened.T @ whitened
    features = basis.features(points)
    assert np.abs(features.T @ features - wanted).max() < 0.03 * wanted.max()
    draws = basis.errors(4000, points, random)
    assert np.abs(draws.mean(axis=0)).max() < 0.07 * wanted.max() ** 0.5
    assert np.abs(np.cov(draws.T) - wanted).max() < 0.1 * wanted.max()
