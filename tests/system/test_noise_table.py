import loops
import numpy as np
import pytest

from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.table import look_up
from gpcert.proof.enclosure.uncertainty import Uncertainty
from gpcert.search.uncertainty import plan_uncertainty

DOMAIN = Box([-0.8, -0.8], [0.8, 0.8])
ARGUMENTS = Box([-0.8, -0.8, -0.4], [0.8, 0.8, 0.4])


def table_of(kernel):
    loop = loops.random_loop(np.random.default_rng(0), kernel)
    given = Problem(loop.model, loop.controller, DOMAIN), Enclosure(loop, DOMAIN)
    return loop.model, Uncertainty(*given, plan_uncertainty(*given, for_tubes=True))


def bounds(table, low, high):
    latent = np.zeros(2)
    while not look_up(table.table, low, high, np.zeros((3, 3), np.int64), latent):
        table.fill()
    return latent


def true_largest(model, low, high, random):
    shares = np.clip(random.uniform(-0.5, 1.5, (200, 3)), 0, 1)
    rows = low + (high - low) * shares
    return np.sqrt([posterior.predict(rows)[1].max() for posterior in model.posteriors])


@pytest.mark.parametrize("kernel", loops.KERNELS)
def test_bounds_hold_on_boxes_of_any_shape(kernel):
    (model, table), random = table_of(kernel), np.random.default_rng(1)
    for middle in ARGUMENTS.sample(8, random):
        radii = 10 ** random.uniform(-3, -0.5, 3)
        low, high = np.clip([middle - radii, middle + radii], ARGUMENTS.low, ARGUMENTS.high)
        assert (true_largest(model, low, high, random) <= bounds(table, low, high)).all()


@pytest.mark.parametrize("kernel", ["squared_exponential", "matern52", "sum"])
def test_a_long_thin_box_is_bounded_closely(kernel):
    model, table = table_of(kernel)
    low, high = np.array([0.1, -0.2, -0.4]), np.array([0.11, -0.19, 0.4])
    largest = true_largest(model, low, high, np.random.default_rng(1))
    assert (bounds(table, low, high) <= 2 * largest).all()


def test_a_box_off_the_grid_gets_the_bound_for_the_whole_domain():
    _, table = table_of("squared_exponential")
    for side in (np.inf, np.nan):
        assert (bounds(table, np.full(3, -side), np.full(3, side)) == table.table.ceilings).all()


def test_bounds_do_not_depend_on_the_order_of_look_ups():
    points = ARGUMENTS.sample(20, np.random.default_rng(2))
    first, second = (table_of("matern52")[1] for _ in range(2))
    forward = [bounds(first, point, point) for point in points]
    bounds(second, np.full(3, -0.2), np.full(3, 0.2))
    assert np.array_equal(forward[::-1], [bounds(second, point, point) for point in points[::-1]])
