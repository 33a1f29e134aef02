"""Series bound the mean and the band on an ellipsoid, and closely."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from loops import random_loop

from gpcert._base.budget import Budget
from gpcert.app.demos.plants import PLANTS
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.gp.kernels import LinearTerm, simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic import polynomials
from gpcert.proof.enclosure.band.series import DEGREE, NODE, Series
from gpcert.proof.enclosure.band.series_step import BOUNDED, MISSING, TOO_WIDE, add_gps
from gpcert.proof.enclosure.closed_loop import Enclosure, enclose
from gpcert.proof.enclosure.uncertainty import Uncertainty
from gpcert.search.reach.growth import grow_region
from gpcert.search.reach.prover import TubeProver
from gpcert.search.uncertainty import plan_uncertainty

SMOOTH = ["squared_exponential", "rational_quadratic", "gamma_2"]
LANES = (0, 0)
PLANE = LinearTerm([0.5] * 3, [0.1, 0.0, -0.1], 0.5)


def values(degree, coefficients, points):
    return np.prod(points[:, None] ** polynomials.exponents(3, degree), axis=2) @ coefficients


def on_ball(random, count, size):
    points = random.standard_normal((count, size))
    lengths = np.minimum(random.uniform(0, 2, (count, 1)), 1)
    return points / np.linalg.norm(points, axis=1, keepdims=True) * lengths


def test_substitutions_keep_a_polynomials_values():
    random, table = np.random.default_rng(0), polynomials.monomials(3, 4, 4)
    before, offsets = random.standard_normal((35, 2)), random.standard_normal((3, 2))
    generators, points = np.triu(random.uniform(0.2, 1, (3, 3))), on_ball(random, 50, 3)
    after, scales = before.copy(), np.zeros(35)
    polynomials.evaluate_monomials(table, np.diag(generators), scales)
    polynomials.shift(LANES, table, offsets, after)
    polynomials.to_ball(LANES, table, generators, scales, after)
    for lane in range(2):
        wanted = values(4, before[:, lane], offsets[:, lane] + points @ generators)
        assert values(4, after[:, lane] / table.weights, points) == pytest.approx(wanted)
    squares = values(4, np.eye(35), points) ** 2 / table.weights**2
    for order in range(5):
        part = squares[:, table.stops[order] : table.stops[order + 1]].sum(axis=1)
        assert part == pytest.approx(np.linalg.norm(points, axis=1) ** (2 * order))


def test_the_weights_cover_interpolation_and_the_highest_orders():
    table, every = polynomials.monomials(3, 4, 3), polynomials.exponents(3, 4)
    radii, steps, weights = np.array([0.5, 1, 2]), np.array([0.1, 0.3, 0.2]), np.zeros(35)
    polynomials.weigh_on_box(table, table.stops[4], radii, steps, np.zeros(35), weights)
    corners = radii - steps * np.array(list(itertools.product([0, 1], repeat=3)))
    errors = values(4, np.eye(35), corners).mean(axis=0) - np.prod((radii - steps / 2) ** every, 1)
    errors += (every.sum(axis=1) == 4) * np.prod(radii**every, axis=1)
    assert (errors <= weights + 1e-14).all()
    assert (weights <= 1.5 * errors + 1e-14).all()


@pytest.mark.parametrize("kernel", SMOOTH)
def test_a_series_is_within_its_remainder_of_the_posterior(kernel):
    random, units = np.random.default_rng(0), np.array([1, 0.5, 2])
    posterior = random_loop(random, kernel).model.posteriors[0]
    series, node = Series(posterior, units), np.array([0.2, -0.1, 0.3])
    mean, _, variance = np.split(series.record(node)[NODE + 3 :], [35, 70])
    offsets = 0.3 * on_ball(random, 300, 3)
    rest = series.constant * np.linalg.norm(offsets * series.scales, axis=1) ** (DEGREE + 1) + 1e-10
    means, variances = posterior.predict(node + offsets * units)
    assert (np.abs(values(4, mean, offsets) - means) <= series.norm * rest).all()
    assert (np.abs(np.sqrt(values(8, variance, offsets)) - np.sqrt(variances)) <= rest).all()


class Stepper:
    def __init__(self, kernel, law="linear", first="as it is"):
        loop = random_loop(np.random.default_rng(1), kernel, law)
        gps = list(loop.model.posteriors)
        if first == "weak":
            rough = simple_kernel("matern", [0.2] * 3, 0.001, 1.5)
            gps[0] = condition(rough, gps[0].rows, 0.1 * gps[0].targets, 0.003**2)
        elif first == "weak beside a plane":
            rough = simple_kernel("matern", [0.5] * 3, 0.001, 2.5)
            rough = replace(rough, linear=PLANE)
            gps[0] = condition(rough, gps[0].rows, 0.1 * gps[0].targets, 0.003**2)
        elif first == "sparse beside a plane":
            smooth = replace(gps[0].kernel, linear=PLANE)
            gps[0] = replace(condition(smooth, gps[0].rows, gps[0].targets, 0.003**2), targets=None)
        elif first is None:
            gps[0] = None
        model = replace(loop.model, posteriors=gps)
        problem = Problem(model, loop.controller, Box([-1, -1], [1, 1]), uncertainty="fixed")
        self.loop, enclosure = problem.loop, Enclosure(problem.loop, problem.domain)
        found = Uncertainty(
            problem, enclosure, plan_uncertainty(problem, enclosure, for_tubes=True)
        )
        self.band, self.work = found.band, enclosure.workspace(0)
        self.series, self.ellipsoid = found.series, np.zeros((2, 2))
        if self.series:
            self.bare = enclosure.confined_without(self.series.expanded)
            self.buffers = self.series.new_buffers()

    def step(self, center, generators):
        with np.errstate(over="ignore"):  # the cache hashes its keys
            enclose(self.bare, self.work, center, generators, 0, 2, 0.0)
        given = self.bare, self.work, self.buffers, np.eye(2), generators, self.ellipsoid, False
        if (answer := add_gps(self.series.packed, *given)) != MISSING:
            return answer
        self.series.fill()
        return self.step(center, generators)


@pytest.mark.parametrize(
    "case",
    [
        *zip(SMOOTH),
        (SMOOTH[0], "relu", None),
        *(
            (SMOOTH[0], "linear", first)
            for first in ("weak", "weak beside a plane", "sparse beside a plane")
        ),
    ],
)
def test_a_step_holds_every_plant_in_the_band(case):
    stepper, random, tightness = Stepper(*case), np.random.default_rng(0), []
    directions, work = on_ball(random, 40, 2), stepper.work
    for center in random.uniform(-0.8, 0.8, (20, 2)) * np.geomspace(0.01, 1, 20)[:, None]:
        generators = random.uniform(0.002, 0.04) * random.standard_normal((2, 2))
        if stepper.step(center, generators) == TOO_WIDE:
            continue
        offsets = on_ball(random, 200, 2) @ generators
        means, stds = stepper.loop.predict(center + offsets)
        latent = np.sqrt(np.maximum(stds**2 - stepper.loop.noise_std**2, 0))
        holding = (zone.contains(np.array([work.low, work.high])) for zone in stepper.band.zones)
        factor = stepper.band.factors[[each.all() for each in holding].index(True)]
        reached = (means - work.value - offsets @ work.slope[:, :2].T) @ directions.T
        reached += factor * np.sqrt(latent**2 @ directions.T**2)
        bound = np.linalg.norm(directions @ stepper.ellipsoid.T, axis=1)
        bound += np.abs(directions) @ work.error + np.abs(directions @ work.slope[:, 2])
        assert (reached <= bound).all()
        tightness.append(np.median(reached.max(axis=0) / bound))
    assert len(tightness) >= 10
    assert np.median(tightness) > (0.85 if len(case) == 1 else 0.6)


def test_a_failed_step_leaves_no_trace():
    stepper, small = Stepper(SMOOTH[0], first=None), 0.01 * np.eye(2)
    stepper.buffers.means[:] = stepper.buffers.variances[:] = np.nan
    assert stepper.step(np.zeros(2), small) == BOUNDED
    assert np.isfinite(stepper.ellipsoid).all()
    assert stepper.step(np.zeros(2), 1.5 * np.eye(2)) == TOO_WIDE


@pytest.mark.parametrize("kernel", ["matern52", "matern_6", "product", "sum"])
def test_other_kernels_have_no_series(kernel):
    assert Stepper(kernel).series is None


def test_most_of_a_cart_poles_basin_is_proved_and_its_rig_agrees():
    rig, random = replace(PLANTS["cart-pole"], rows=1000), np.random.default_rng(0)
    problem = replace(rig.problem(), uncertainty="fixed")
    starts, question = problem.domain.sample(200, random), problem.reach
    good = Simulator(problem.loop, problem.domain, "mean").arrivals(starts, 100, question.target)
    prover = TubeProver(problem)
    proved = prover.lower_bounds(starts) >= question.probability
    assert (proved & good).sum() >= 0.7 * good.sum()
    assert grow_region(prover, Budget(seconds=1e-9)).volume > 0
    states, alive = np.repeat(starts[proved], 5, axis=0), True
    for _ in range(int(question.horizon)):
        states = rig.step(states, problem.loop.rows(states)[:, 4:], random)
        alive &= problem.domain.contains(states)
    assert np.mean(alive & question.target.contains(states)) >= 0.99
