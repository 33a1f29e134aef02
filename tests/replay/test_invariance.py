"""The steps that prove or refute an invariant ellipsoid."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
from mpmath import iv
from replay import truth
from replay.rigorous import (
    CORNERS,
    SIZES,
    at_most,
    between,
    chi_square_above,
    exact,
    exp,
    float_above,
    float_below,
    gamma,
    inverse,
    is_semidefinite,
    largest,
    length,
    log,
    norm,
    normal_tail,
    rotation,
    slanted,
    sqrt,
    trials,
    within,
)
from replay.truth import Plane

from gpcert._base.errors import ProofError
from gpcert.model.gp.posterior import condition
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic import tails
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.gauge import Gauge, exceeds
from gpcert.proof.claims.invariance import drift, local_bounds, witness
from gpcert.proof.claims.invariance.cells import Cells, cells_of
from gpcert.proof.claims.invariance.drift import TiltedDrift
from gpcert.proof.claims.invariance.global_proof import GlobalSet, generators
from gpcert.proof.claims.invariance.level_sets import level_sets
from gpcert.proof.claims.invariance.local_bounds import Images, LocalBounds
from gpcert.proof.claims.invariance.nest import Level, Nest
from gpcert.proof.enclosure.closed_loop import Linearisation
from gpcert.proof.enclosure.global_bounds import GlobalBound
from gpcert.search.invariance.shapes import ellipsoid_of

ZERO, ZEROS = np.zeros(2), np.zeros((2, 2))
NOTHING = GlobalBound(ZEROS, ZEROS, ZERO, np.zeros((2, 0)), ZERO, ZERO, ZERO)


def thin_gauge(random, center=ZERO, decades=9):
    """Thinner than a real one may be, and with no margin between its two forms."""
    frame = Frame(center, slanted(random, decades))
    gauge = Gauge.__new__(Gauge)
    gauge.center, gauge.frame, gauge.hull = frame.center, frame, frame.basis
    gauge.ellipsoid = SimpleNamespace(shape=frame.metric.T @ frame.metric)
    return gauge


def test_tails_of_chi():
    for t in np.linspace(0.5, 6, 8):
        assert at_most(chi_square_above(3, exact(t) ** 2), tails.chi_tail_upper(3, t))
        # With two degrees of freedom, t is the best knee for this radius.
        risk = exp(-(exact(t) ** 2) / 2)
        radius = float_below(sqrt(2 * iv.pi) * normal_tail(t) / risk + t)
        assert at_most(risk, tails.accumulated_risk_upper(2, radius))
        assert at_most(1 - (1 - exact(t / 99)) ** 7, tails.whole_run_risk_upper(t / 99, 7))
        assert at_most(InvariantQuestion(t / 99).risk, 1 - exact(t / 99))
    assert min(tails.chi_tail_upper(2, 50.0), tails.accumulated_risk_upper(2, 50.0)) > 0


def test_a_gauge_and_its_reach():
    for random in trials(20):
        with contextlib.suppress(ProofError):
            gauge = Gauge(ellipsoid_of(ZERO, slanted(random, 6)))
            metric, hull, shape = map(
                exact, (gauge.frame.metric, gauge.hull, gauge.ellipsoid.shape)
            )
            assert is_semidefinite(metric.T @ metric - shape)
            assert is_semidefinite(hull.T @ shape @ hull - np.eye(2))
        gauge = thin_gauge(random, decades=12)
        assert at_most(norm(exact(gauge.frame.metric) @ gauge.hull), gauge.own_reach)


def test_a_product_does_not_exceed_what_is_just_above_it():
    for random in trials(30):
        root = slanted(random, 6)
        outer, inner = np.linalg.inv(root)[:, :1], root.T @ root
        floor = float_above(exact(outer).T @ inner @ outer)
        assert not exceeds(outer, inner, np.array([[floor]]))


def test_the_global_bounds_generators():
    for random in trials(20):
        center, doubt = random.standard_normal(2), random.choice([0, 1e-3])
        bound = NOTHING._replace(matrix=rotation(random), matrix_error=ZEROS + doubt)
        bound = bound._replace(radius=random.choice([0, 1e9]) * random.uniform(1, 2, 2))
        found = generators(bound, center)
        move = (exact(bound.matrix) + doubt * np.sign(center)) @ center - center
        assert at_most(abs(move - found[:, 0]) + bound.radius, found[:, 1:].diagonal())


def local_with(plane):
    local = LocalBounds(truth.problem_of("x", "y"))
    local.__dict__.update(enclosure=plane, _global_bound=None)
    return local


@pytest.mark.parametrize("part", ["value", "slope", "spread", "error"])
def test_the_drift_on_a_cell(part):
    for random in trials(8):
        gauge, rate = thin_gauge(random, decades=random.choice([0, 9])), random.uniform(0, 1)
        turn = gauge.hull @ rotation(random)
        plane = Plane.with_only(part, turn @ gauge.frame.metric if part == "slope" else turn, ZERO)
        cell = Cells(None, random.uniform(0, 1, (1, 2)), np.full((1, 2), random.choice([0, 0.3])))
        images = local_with(plane).images(gauge, cell, gauge, np.eye(2))
        for place in exact(CORNERS) * cell.halves + cell.centers:
            if at_most(length(place), 1):
                state = gauge.hull @ place
                levels = length(np.array([plane.at_worst(state), state]) @ gauge.frame.metric.T)
                assert at_most(levels[0] - levels[1] * rate, images.offset_upper(rate))


def test_the_drift_at_a_point_whose_image_cancels():
    for random in trials(15):
        gauge, plane = thin_gauge(random, decades=12), Plane(2)
        plane.value, local = gauge.hull @ random.standard_normal(2), local_with(None)
        local._enclose = lambda *_, plane=plane: (ZEROS[:1], ZEROS[None], plane.over(ZEROS[:1]))
        offset = local.images(gauge, None, gauge, np.eye(2)).offset_upper(0.5)
        assert at_most(length(exact(gauge.frame.metric) @ plane.value), offset)


def test_the_drift_holds_with_a_poor_inverse_of_the_metric():
    gauge, plane = Gauge(ellipsoid_of(ZERO, np.eye(2))), Plane.with_only("slope", np.eye(2), ZERO)
    gauge.frame.__dict__["_inverse"] = 0.7 * np.eye(2), ZEROS + 0.5
    images = local_with(plane).images(gauge, cells_of(np.array([1]), 2), gauge, np.eye(2))
    assert images.offset_upper(0.8) >= 0.2


def test_each_of_the_three_bounds_on_a_drift():
    for random in trials(12):
        before, after = random.standard_normal((2, 1, 2))
        sides, moved = random.choice([0.01, 1]) * random.standard_normal((2, 1, 2, 2))
        # A gain of zero leaves the whole image to the intercept.
        top, highest = local_bounds._farthest(after, moved), local_bounds._farthest(before, sides)
        images = Images(before, sides, after, moved, np.zeros(1), np.zeros(1), top, highest)
        corners = exact(CORNERS)
        excess = length(corners @ moved[0].T + after) - length(corners @ sides[0].T + before) * 0.9
        assert at_most(excess, images.excess_upper(0.9))
    # Where the squares cancel, their rounding is all that is left.
    same = Images(ZEROS[:1], np.eye(2)[None], ZEROS[:1], np.eye(2)[None], *[None] * 4)
    assert at_most(sqrt(gamma(96) * 4), same._by_squares(1.0, np.zeros(1)))


@pytest.mark.parametrize("size", SIZES)
def test_the_length_of_a_segment(size):
    for random in trials(10):
        side = size * random.standard_normal(2)
        assert at_most(length(side), local_bounds._box_length(side[None, :, None]))


def test_a_cell_that_meets_the_ball_with_a_corner_is_kept():
    assert cells_of(np.array([31]), 2).centers.tolist() == [[0.75, 0.75]]


def test_padded_cells_hold_the_regions_cells():
    for random in trials(10):
        gauge = thin_gauge(random, 1e6 * random.standard_normal(2), 1)
        cell = cells_of(np.array([9]), 2)
        points, sides, _ = local_with(Plane(2))._enclose(gauge, cell)
        for place in exact(CORNERS) * cell.halves + cell.centers:
            assert within(inverse(sides[0]) @ (gauge.hull @ place + gauge.center - points[0]), 0, 1)


@pytest.mark.parametrize("part", ["matrix", "matrix_error", "spread"])
def test_a_global_bound_stands_in_for_an_enclosure(part):
    for random in trials(10):
        local, point = local_with(None), random.uniform(1, 2, 2)
        radius = random.uniform(1, 2, 2) * (part == "spread")
        bound = NOTHING._replace(radius=radius, **{part: random.uniform(1, 2, (2, 2))})
        local.__dict__["_global_bound"] = bound
        none = Plane(2).over(point[None])._replace(error=ZEROS[:1] + np.inf)
        found = local._capped(none, point[None], ZEROS[None])
        mean = (exact(bound.matrix) + bound.matrix_error) @ point + exact(bound.spread).sum(axis=1)
        assert within(mean + radius, found.value, found.error)


def test_a_cells_noise_and_band():
    for random in trials(10):
        signal_std, noise_std = 1e-5, random.uniform(1, 2)
        gp = condition(truth.kernel_of("matern52", [1.0], signal_std), [[0.0]], [0], 1.0)
        problem = truth.problem_of("0", gp=gp, noise_std=noise_std)
        local, point = LocalBounds(problem), np.zeros((1, 1))
        lower, upper = local.std_bounds(Linearisation(point, None, None, None, point, point))
        assert between(lower, length([truth.latent_stds(gp, point)[0], noise_std]), upper)
    sets = level_sets(problem, 0.9)
    assert at_most(
        chi_square_above(1, (exact(sets.chi_square[0]) / signal_std) ** 2), 1 - exact(0.9)
    )
    assert at_most(signal_std / sqrt(1 - exact(0.9)), sets.chebyshev)
    local.__dict__["_band"] = SimpleNamespace(widths=lambda *_: 0.3)
    assert at_most(0.3, local._banded(Plane(1).over(point)).error)


def test_the_stretch_follows_the_exact_noise(monkeypatch):
    rooms = []
    monkeypatch.setattr(drift, "exceeds", lambda *given: rooms.append(given[1]) or exceeds(*given))
    for random in trials(5):
        gauge, std = thin_gauge(random, decades=1), random.uniform(1, 2, 2)
        stretch, factor = exact(drift.stretch_for(gauge, std, 0.9)), exact(gauge.frame.metric) * std
        room = np.eye(2) - factor @ factor.T * 0.9 / drift.noise_bounds(gauge, std)[0]
        assert is_semidefinite(room - rooms[-1])
        assert is_semidefinite(stretch.T @ stretch - inverse(room))


@pytest.mark.parametrize("largest", [0.01, 1e-5])
def test_the_tilted_bound(largest):
    tilted, theta = TiltedDrift(0.97, 0.001, largest, 2 * largest, 0.8, 2), exact(0.4) / largest
    powers = exact([0.97] * 21) ** list(range(21))
    cost = -log(1 - exact(0.8)) * (powers[:20] ** 2).sum() + theta * (powers[20] * 0.9) ** 2
    bound = exp(cost - theta * (1 - powers[:20].sum() * 0.001) ** 2)
    assert at_most(bound, tilted.exceedance(0.9, 1.0, 20)[20])


def test_one_steps_risk_at_the_very_edge():
    for random in trials(10):
        rate, std = random.uniform(0.5, 0.9), 3e-13
        start = (1 - 1e-12) / rate
        risk = TiltedDrift(rate, 0.0, std**2, std**2, 0.0, 1).step_risk(start)
        assert at_most(2 * normal_tail((1 - exact(rate) * start) / sqrt(exact(std**2))), risk)


def test_one_steps_risk_along_and_across_the_mean():
    mean, std = exact(0.8) + 0.1, sqrt(exact(0.002))
    risks = [chi_square_above(8, ((1 - mean) / std) ** 2)]
    for radius in exact(np.geomspace(2, 16, 16)):
        along = (1 - mean**2 - (radius * std) ** 2) / (2 * mean * std)
        risks.append(normal_tail(along) + chi_square_above(8, radius**2))
    found = TiltedDrift(0.8, 0.1, 0.002, 0.016, 0.0, 8).step_risk(1.0)
    assert between(-largest(-np.array(risks)), found, 0.5)


def test_risks_over_runs_and_nests():
    for random in trials(10):
        found, outer = TiltedDrift(0.5, 0.0, 0.02, 0.02, 0.0, 1), random.choice([1e-9, 0.1])
        found = found if outer < 0.1 else TiltedDrift(0.5, 0.0, 1e-4, 1e-4, 0.0, 1)
        outer *= random.uniform(1, 2)
        risks = exact(found._outside_risks(1.0, 1.0, 3))
        assert at_most(risks[0], found.run_risk(1.0, 3))
        nested = found.nested_risks(1.0, 1.0, outer, 3)[-1]
        assert at_most(risks + exact([1, 2, 3]) * outer, nested)


def test_a_nest_pays_for_its_outer_set():
    local, none = LocalBounds(truth.problem_of("0", noise_std=0.1)), np.zeros(0, np.int64)
    outer = GlobalSet(Ellipsoid([0], [[1]]), 3.0, [0.01, 0.01, 0.01, 0.9])
    level = Level(Ellipsoid([0], [[1.1]]), 0.0, 0.0, 1, none, none)
    assert between(2 * normal_tail(3), Nest(outer, (level,)).risk_upper(local, None), 0.01)


@pytest.mark.parametrize("part", ["value", "error", "spread"])
def test_a_face_bounds_the_chance_of_staying(part):
    for random in trials(15):
        plane, turn, std = Plane.with_only(part, 0.1 * np.eye(2), ZERO), rotation(random), ZERO + 1
        # The next mean lies across the set's long axis, whose product with it cancels.
        plane.value, hull = 1.5 * turn[:, 0], turn * [1, 1e10] @ rotation(random)
        gauge = SimpleNamespace(center=ZERO, hull=hull, ellipsoid=SimpleNamespace(shape=np.eye(2)))
        normal = exact(plane.value)
        room = length(normal @ hull) - normal @ normal
        room += abs(normal) @ (np.abs(plane.spread).sum(axis=1) + plane.error)
        found = witness._by_a_face(gauge, plane.over(ZEROS[:1]), std[None], std[None])
        assert at_most(normal_tail(-room / length(normal)), found)


@pytest.mark.parametrize("size", [2, 16])
def test_the_noise_bounds_the_chance_of_staying(size):
    gauge = SimpleNamespace(hull=np.eye(size))
    for std in np.geomspace(0.14, 20, 60):
        found = witness._by_the_noise(gauge, np.full((1, size), std))
        assert at_most(1 - chi_square_above(size, 1 / exact(std) ** 2), found)
