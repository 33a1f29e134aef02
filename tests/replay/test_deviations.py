"""The bounds on a GP's standard deviation, and the table that holds them."""

from dataclasses import replace

import numpy as np
import pytest
from replay import truth
from replay.rigorous import (
    at_most,
    between,
    exact,
    length,
    scattered,
    sqrt,
    trials,
    within,
)

from gpcert.model.gp.kernels import Kernel, LinearTerm
from gpcert.model.gp.posterior import condition
from gpcert.model.sets.box import Box
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.deviation.lattice import CellGrid, Lattice
from gpcert.proof.enclosure.deviation.table import DeviationTable, TablePart, coarsened, look_up
from gpcert.search.uncertainty import planned_step


def assert_bounds_std(gp, low, high, tolerance=0.0):
    deviation = Deviation(gp)
    lattice = deviation.lattice(tolerance) if tolerance else None
    lower, upper = deviation.bounds(np.array([[low]]), np.array([[high]]), lattice)
    assert between(lower[0], truth.latent_stds(gp, np.linspace([low], [high], 3)), upper[0])


@pytest.mark.parametrize("kernel", truth.KERNELS)
def test_deviations_hold_on_segments(kernel):
    gp = condition(truth.kernel_of(kernel, [1.0]), [[0.0], [0.7]], [0, 0], 1e-4)
    for at, radius in [(0, 0.02), (0.1, 0.01), (0.3, 0.2), (0.35, 0.02), (0.01, 0), (30, 0.01)]:
        assert_bounds_std(gp, at - radius, at + radius, 0.01 * (radius == 0))


@pytest.mark.parametrize("noise", [0.0, 1e-13])
def test_deviations_hold_where_the_variance_cancels(noise):
    for random in trials(10):
        kernel = truth.kernel_of("squared_exponential", [1.0], random.uniform(1, 2))
        gp = condition(kernel, [[0.0], [random.uniform(0.01, 1)]], [0, 0], noise)
        at = scattered(random, -8, -5)
        assert_bounds_std(gp, at, at)


@pytest.mark.parametrize("noise", [0.0, 0.01])
@pytest.mark.parametrize("factor", [0.99, 1.01])
def test_deviations_hold_after_a_poor_solve(noise, factor):
    gp = condition(truth.kernel_of("squared_exponential", [1.0]), [[0.0], [0.7]], [0, 0], noise)
    gp.__dict__["cholesky"] = factor * gp.cholesky
    assert_bounds_std(gp, 1.5, 1.5)


def test_the_deviation_of_a_plane_holds_far_from_the_node():
    """It has no remainder, and is smallest at the origin."""
    for random in trials(10):
        spread, row, noise = random.uniform(1, 2, 3)
        gp = condition(Kernel((), LinearTerm([spread], [0.0])), [[row]], [0], noise)
        slope_std = 1 / sqrt(exact(spread) ** -2 + exact(row) ** 2 / noise)
        low, high = np.sort(scattered(random, -1, 1, 2))[:, None, None]
        for node in (low, low + 1e9):
            lower, upper = Deviation(gp).bounds(low, high, Lattice(node[0], [0.0]))
            assert between(lower[0], abs(exact([low, high])) * slope_std, upper[0])


@pytest.mark.parametrize("size", [1.0, 1e-170])
def test_the_prior_caps_the_deviation(size):
    for random in trials(10):
        signal_stds = size * random.uniform(1, 2, 2)
        terms = [truth.kernel_of("matern52", [1.0], std).terms[0] for std in signal_stds]
        gp = condition(Kernel(tuple(terms)), [[0.0]], [0], 1.0)
        upper = Deviation(gp).bounds(np.array([[-90.0]]), np.array([[90.0]]))[1]
        assert at_most(length(signal_stds), upper)


@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("skew", [0.0, 0.01])
def test_the_stored_mean_is_within_its_error_of_the_exact_one(noise, skew):
    kernel, point = truth.kernel_of("squared_exponential", [1.0]), np.array([[1.0]])
    for random in trials(10):
        rows = np.array([[0.0], [10 ** random.uniform(-5, 0)]])
        gp = condition(kernel, rows, random.standard_normal(2), noise)
        gp = replace(gp, weights=gp.weights * (1 + skew))
        deviation, cross = Deviation(gp), truth.covariances(kernel, point[0], rows)
        std = deviation.bounds(point, point)[1]
        error = deviation.coefficients.weights_error(point, point, std)
        assert within(cross @ truth.precision(gp) @ gp.targets, cross @ gp.weights, error)


def test_a_redrawn_gps_table_holds_its_deviation_on_and_off_its_grid():
    gp = condition(truth.kernel_of("squared_exponential", [1.0]), [[0.1]], [0], 0.01)
    problem, latent = truth.problem_of("0", gp=gp), np.zeros(1)
    step, scratch = planned_step(problem, for_tubes=True), np.zeros((3, 1), np.int64)
    for low, high in np.array([[[0.2], [0.5]], [[-5.0], [1.0]]]):
        while not look_up(step.noisy.table, low, high, scratch, latent):
            step.fill()
        assert at_most(truth.latent_stds(gp, [high]), latent)


def test_a_look_up_takes_every_cell_that_its_box_meets():
    gp = condition(truth.kernel_of("squared_exponential", [1.0]), [[0.1]], [0], 0.01)
    origin, step, bounds = -1.07, 0.13, Deviation(gp).bounds
    cells = CellGrid(Lattice([origin], [step]), [17])
    table = DeviationTable(
        [TablePart(0, cells, np.inf, lambda *box: bounds(*box)[1])], Box.everywhere(1)
    )
    packed, latent, scratch = table.packed, np.zeros(1), np.zeros((3, 1), np.int64)
    for cell in range(1, packed.counts[0, 0]):
        for point in np.nextafter(
            origin + cell * step, [[-np.inf], [origin + cell * step], [np.inf]]
        ):
            packed.bounds[:] = 0.0
            assert not look_up(packed, point, point, scratch, latent)
            first, last = np.flatnonzero(packed.bounds)[[0, -1]].tolist()
            assert between(first, (exact(point) - origin) / step, last + 1)
        table.fill()
        assert look_up(packed, point, point, scratch, latent)
        assert at_most(truth.latent_stds(gp, [point]), latent)


def test_a_tables_cells_are_rounded_outward():
    origin, step, cells = 1e6 - 1.07, 0.13, np.arange(17)
    low, high = CellGrid(Lattice([origin], [step]), [17]).boxes(cells)
    for end in (0, 1):
        assert between(low.T, exact(cells + end) * exact(step) + origin, high.T)
    assert between(0.3, coarsened(np.array(0.3)), 0.301)
