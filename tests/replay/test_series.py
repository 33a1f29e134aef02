"""The Taylor series of a GP's mean and variance, and a fixed plant's step by them."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.polynomial.polynomial import polyfromroots, polyval
from replay import truth
from replay.rigorous import at_most, exact, largest, length, rotation, sqrt, trials, within

from gpcert.model.gp.posterior import condition
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.polynomials import monomials
from gpcert.proof.enclosure.affine import SLOPES
from gpcert.proof.enclosure.band import series_step
from gpcert.proof.enclosure.band.series import NODE, Series
from gpcert.proof.enclosure.band.series_nodes import PlantSeries, SeriesPlan

GP = condition(truth.kernel_of("squared_exponential", [1.0]), [[0.0]], [1.0], 1.0)
ONE = np.ones(1)


def value_of(coefficients, t):
    return polyval(t, exact(coefficients))


def allowed_by(record, constant, norm, t):
    """What `Series` states at t: the mean, how far it may be off, and the deviation."""
    mean, slack, variance = np.split(record[NODE + 1 :], [5, 10])
    rest = abs(t) ** 5 * constant
    std = sqrt(largest([value_of(variance, t), 0])) + value_of(slack, abs(t)) + rest
    return value_of(mean, t), rest * norm + largest([abs(t), 1]) ** 4 * record[0], std


@pytest.mark.parametrize(("gap", "noise"), [(1.0, 0.01), (1e-6, 1e-13)])
def test_a_series_holds_the_mean_and_the_deviation(gap, noise):
    for random in trials(6):
        gp = condition(GP.kernel, [[0.0], [gap]], random.standard_normal(2), noise)
        series, node = Series(gp, ONE), gap * random.uniform(0, 1, 1)
        loop, record = truth.problem_of("0", gp=gp).loop, series.record(node)
        for t in exact([0, -0.3, 0.3]):
            mean, error, std = allowed_by(record, series.constant, series.norm, t)
            assert within(truth.mean(loop, [t + node[0]]), mean, error)
            assert at_most(truth.latent_stds(gp, [[t + node[0]]]), std)


# Each leaves one term of the step alone. Polynomials about 9 cancel when they are moved there.
CASES = {
    "plane": {"mean": [0.3, 0.1], "at": 1e6, "node": 1e6, "radius": 0},
    "bends": {"mean": [0, 0, 1, 1, 1]},
    "hollow": {"mean": [0, 0, 1]},
    "cancelling mean": {"mean": polyfromroots([9.1] * 4), "at": 9.1, "radius": 0},
    "cancelling variance": {"variance": polyfromroots([9.1] * 8), "at": 9.1, "radius": 0},
    "variance": {"variance": [0, 0, 1, 0, 1]},
    "high variance": {"variance": [0] * 8 + [1]},
    "lattice": {"variance": [0, 0, 1], "step": 0.5},
    "mean's error": {"error": 0.1, "at": 2},
    "mean's remainder": {"constant": 1, "norm": 1, "factor": 0},
    "deviation's remainder": {"constant": 1, "step": 0.5},
    "slack": {"slack": [0.1, 0.1]},
    "misfit": {"variance": [1], "misfit": 1},
    "extras": {"extras": 0.1},
}
PLAIN = dict.fromkeys(["at", "node", "step", "error", "constant", "norm", "misfit", "extras"], 0.0)
PLAIN |= {"mean": [0], "slack": [0], "variance": [0], "radius": 0.3, "factor": 2.0}


def series_with(case):
    """One node, with any polynomials at all."""
    mean, slack, variance = (
        np.pad(np.array(getattr(case, name), float), (0, 9))[:size]
        for name, size in (("mean", 5), ("slack", 5), ("variance", 9))
    )
    masses = [case.error, np.abs(mean).sum(), np.abs(variance).sum()]
    zone, figures = Box([-1e7], [1e7]), ([[case.step]], [case.factor], [[case.extras]])
    lattices = zone.low[None], zone.high[None], *map(np.array, figures)
    loop = truth.problem_of("x", gp=GP).loop
    band = SimpleNamespace(loop=loop, zones=[zone], lattices=lattices, misfits=[case.misfit])
    series = PlantSeries(band, SeriesPlan([[1]], [1e9]))
    gps = series.packed.gps
    gps["constant"], gps["norm"], series.packed.ceilings[:] = case.constant, case.norm, np.inf
    records = np.concatenate([masses, [case.node], mean, slack, variance])[None]
    packed = series.packed._replace(units=ONE, slots=np.zeros(1, np.int64), records=records)
    return packed, series.new_buffers()


@pytest.mark.parametrize("name", CASES)
def test_a_step_holds_every_plant_that_its_series_allows(name):
    case, enclosure = SimpleNamespace(**PLAIN | CASES[name]), truth.enclosure_of("x")
    series, buffers = series_with(case)
    for random in trials(4):
        center, states = case.at + random.uniform(0, 1e-3, 1), np.array([[case.radius]], float)
        enclosure.over(center[None], states, 0)
        work, band = enclosure.workspace(0), np.zeros((1, 1))
        given = series, enclosure.packed, work, buffers, np.eye(1), states, band, False
        assert series_step.add_gps(*given) == series_step.BOUNDED
        for offset in exact([-case.radius, 0, case.radius]):
            t, record = (
                offset + center[0] - case.node,
                (series.records[0], case.constant, case.norm),
            )
            mean, error, std = allowed_by(*record, t)
            # The band is about the vertices of the lattice's cell, with the state in its middle.
            ends = [allowed_by(*record, t + side * case.step)[2] for side in (-0.5, 0.5)]
            error += length(ends) / sqrt(2) * case.factor + std * case.misfit + case.extras
            gap = mean + offset + center[0] - offset * work.slope[0, 0] - work.value[0]
            assert at_most(abs(gap) + error, exact(work.error[0]) + band[0, 0])


def test_a_gp_that_is_not_expanded_takes_its_priors_deviation():
    case, enclosure = SimpleNamespace(**PLAIN), truth.enclosure_of("x")
    (series, buffers), (states, band) = series_with(case), np.zeros((2, 1, 1))
    series.gps["nodes"], series.ceilings[:] = 0, 0.1
    enclosure.over(states, states, 0)
    given = (
        series,
        enclosure.packed,
        enclosure.workspace(0),
        buffers,
        np.eye(1),
        states,
        band,
        False,
    )
    series_step.add_gps(*given)
    assert at_most(exact(0.1) * case.factor, band)


@pytest.mark.parametrize("spread", [0.0, 0.1])
def test_the_ellipsoid_of_arguments_holds_an_input_that_cancels(spread):
    # A controller's memory can make more states than the GPs have arguments.
    loop = SimpleNamespace(rows=(0,), states=(0, 0), graph=SimpleNamespace(columns=(0, 0, 0)))
    for random in trials(10):
        slopes, across = rotation(random) * random.uniform(1, 2, (2, 1))
        work = SimpleNamespace(forms=np.array([[*[0] * SLOPES, *slopes, spread]]))
        states, found = np.array([[0, 0], 1e9 * across]), np.zeros((1, 1))
        series_step._find_ellipsoid(SimpleNamespace(units=ONE), loop, work, states, ONE, found)
        assert at_most(abs(exact(slopes) @ states[1]) + spread, found)


def test_the_largest_value_of_a_quadratic_form():
    table, polynomial = monomials(2, 8, series_step.SHEARED), np.zeros((45, 1))
    for random in trials(20):
        # Nearly equal eigenvalues make their spread cancel.
        polynomial[[3, 5], 0] = random.uniform(1, 2) + random.choice([1e-8, 1]) * random.random(2)
        assert at_most(polynomial, series_step._largest(table, 2, polynomial, 0))
