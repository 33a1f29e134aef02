"""The band round one fixed plant, its table, and the local model."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special
from replay import truth
from replay.rigorous import (
    at_most,
    between,
    chi_square_above,
    exact,
    log,
    rotation,
    sqrt,
    trials,
    within,
)
from replay.truth import Plane

from gpcert.model.gp.posterior import Posterior
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.enclosure.band import local_model
from gpcert.proof.enclosure.band import zones as plant_band
from gpcert.proof.enclosure.band.banded import BandedEnclosure
from gpcert.proof.enclosure.band.quantile import narrowest_band
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.search import band as zones

KERNEL = truth.kernel_of("squared_exponential", [1.0])
# Its weight should be ½.
MISFIT = Posterior(KERNEL, [[0.0]], [1.0], [1.0], [0.4])


def band_of_two():
    return narrowest_band([KERNEL] * 2, np.eye(1), np.ones(1), 0.01, np.full(2, 0.1))


def test_the_vertices_and_the_corrections_keep_to_their_shares_of_the_risk():
    band = band_of_two()
    vertices, side = exact(band.counts[0]) + 1, 1 / exact(band.counts[0])
    assert at_most(vertices * chi_square_above(2, exact(band.factor) ** 2), 0.95 * exact(0.01))
    std, needed = sqrt(3) / 2 * (side / 2) ** 2, 0
    for k in range(1, 30):
        needed += std / 4 ** (k - 1) * sqrt(2 * log(vertices * 2 ** (2 * k) / (0.05 * 0.01 / 2)))
    assert between(needed, band.extras, 1.01 * needed)


def test_a_factor_that_is_slightly_too_low_is_refused(monkeypatch):
    quantile = scipy.special.chdtri
    monkeypatch.setattr(
        scipy.special, "chdtri", lambda n, risk: quantile(n, risk / 0.999 * 1.0000005)
    )
    assert band_of_two().factor == np.inf


@pytest.mark.parametrize("count", [1, 2])
def test_a_cells_width_holds_the_ellipsoid_the_extras_and_the_weights_error(count):
    zone = plant_band._Zone([Deviation(MISFIT)] * count, Box([-1], [1]), 32, 0.01)
    zone.band, std = zone.band._replace(extras=np.full(count, 0.5)), np.float64(0.7)
    zone._ratio = 0.5
    width = zone._scaled(0, std, None, None)
    semi_axis, radius = exact(std) * zone.band.factor, exact(std) * 0.2 + 0.5
    ratio = exact(zone._ratio)
    squares = (1 + ratio) * (semi_axis**2 + radius**2 * count / ratio)
    assert at_most(semi_axis + radius if count == 1 else sqrt(squares), width)


def test_a_zones_cells_cover_it():
    for random in trials(10):
        low = random.choice([-1, 1e9]) * random.uniform(0, 0.1, 1)
        box = Box(low, low.clip(0) + random.uniform(1, 2))
        zone = plant_band._Zone([Deviation(MISFIT)], box, 4, 0.01)
        assert at_most(box.high, exact(zone.steps) * 4 + low)
        lows, highs = zone.boxes(np.arange(4))
        for end in (0, 1):
            assert between(lows.T, exact(np.arange(4) + end) * zone.steps + low, highs.T)


def test_a_banded_enclosure_adds_the_band_to_its_error():
    problem = truth.problem_of("x*x")
    band = SimpleNamespace(widths=lambda *_: 1e-20)
    errors = [
        enclosure.over_boxes(np.zeros((1, 1)), np.ones(1)).error
        for enclosure in (
            truth.enclosure_of("x*x"),
            BandedEnclosure(problem.loop, problem.domain, band),
        )
    ]
    assert at_most(exact(errors[0]) + 1e-20, errors[1])
    band.widths = lambda *_: 0.3
    assert at_most(
        0.3,
        BandedEnclosure(problem.loop, problem.domain, band).at(np.zeros((1, 1))).error,
    )


def test_the_risk_is_rounded_down():
    assert at_most(zones._risk(SimpleNamespace(confidence=1e-20)), 1 - exact(1e-20))


def cells_of(frame):
    return local_model._Cells(frame, frame.metric, local_model.Zone(1.0, 4, 0.01))


def test_the_local_models_cells_cover_their_zone_or_are_refused():
    cells = cells_of(Frame([0.1], [[1.3]]))
    edges = exact(np.linspace(-1, 1, 5))
    assert cells.are_accurate
    for ends in (edges[:-1], edges[1:]):
        assert within(ends / 1.3 + 0.1, (cells.center + cells.offsets)[:, 0], cells.sides[0])
        assert at_most(cells.least_levels, abs(ends))
    assert not cells_of(Frame([1e12], [[1.3]])).are_accurate
    poor = Frame([0], [[1]])
    poor.__dict__["_inverse"] = np.array([[0.9]]), np.array([[0.2]])
    assert not cells_of(poor).are_accurate


@pytest.mark.parametrize("part", ["value", "slope", "spread", "error"])
def test_the_local_models_distance_from_the_mean(part):
    for random in trials(8):
        cells, slope = (
            cells_of(Frame(random.uniform(1, 2, 1), [[1.3]])),
            random.uniform(1, 2, (1, 1)),
        )
        plane = Plane(1)
        plane.value, plane.slope = cells.center - slope @ cells.center, slope
        setattr(plane, part, getattr(plane, part) + random.choice([0, 0.1]))
        found = local_model._residuals(plane, cells, slope, np.ones((1, 1)))[0]
        for side in exact([-cells.sides[0], cells.sides[0]]):
            state = side + plane.centers[0]
            assert within(
                plane.at_worst(state), slope @ (state - cells.center) + cells.center, found
            )


@pytest.mark.parametrize(("origin", "slack", "slant"), [(1e9, 0, 0), (0, 0.1, 0), (0, 0, 1e9)])
def test_the_local_models_band_is_bounded_on_all_of_each_cell(origin, slack, slant, monkeypatch):
    deviation, boxes = Deviation(MISFIT), []
    monkeypatch.setattr(deviation, "bounds", lambda *box: boxes.append(box) or (0, np.full(1, 0.7)))
    for random in trials(5):
        gain, across = rotation(random)
        side = (gain + slant * across)[None]
        cells = SimpleNamespace(edges=4 * side, sides=side, offsets=side, across=2)
        arguments = np.array([origin]), gain[None], np.array([slack])
        monkeypatch.setattr(local_model, "_affine_arguments", lambda *_, given=arguments: given)
        monkeypatch.setattr(
            local_model, "narrowest_band", lambda *_: SimpleNamespace(factor=3, extras=[0.5])
        )
        _, radii = local_model._bands(None, {0: deviation}, cells, 0.01)
        ends = exact([-slack, 2 * exact(side[0]) @ gain + slack]) + origin
        assert between(boxes[-1][0], ends, boxes[-1][1])
        # An accurate zone's edges may be too long by 1e-7 of themselves.
        assert at_most(exact(0.2) * 0.7 + 0.5 * (1 + 1e-7) ** 2, radii[0, 0])
