"""A reach tube's cross-section, its risks, their sum over a run, and the hub."""

import numpy as np
import pytest
import scipy.special
from replay import truth
from replay.rigorous import (
    CORNERS,
    at_most,
    between,
    chi_square_above,
    exact,
    float_below,
    inverse,
    is_semidefinite,
    length,
    norm,
    normal_tail,
    rotation,
    slanted,
    sqrt,
    trials,
    within,
)
from replay.truth import Plane, chernoff

from gpcert.analyses.reach.tubes import core_risks, following, risks, tracer, walls
from gpcert.analyses.reach.tubes import tube as tubes
from gpcert.analyses.reach.tubes.tube import CENTER, HIGH, LOW, STD
from gpcert.cores.contraction import Core
from gpcert.gp.posterior import condition
from gpcert.problem.reach import ReachQuestion
from gpcert.sets.box import Box
from gpcert.sets.ellipsoid import Ellipsoid
from gpcert.sets.frame import Frame

ZERO, SQUARE = np.zeros(2), Box([-1, -1], [1, 1])
SWAP = truth.enclosure_of("y", "x")


def tube_of(center=0.0, generator=0.0, error=0.0, noise=0.0):
    """Each of the three parts is one segment."""
    tube = tubes.new_tube(SWAP.packed, np.eye(2), 1)
    tube.vectors[CENTER], tube.generators[0], tube.errors[0] = center, generator, error
    tube.noise[0] = noise
    tubes.measure(tube, 2)
    return tube


def sets_of(target=None, avoid=()):
    return risks.pack_sets(SQUARE, ReachQuestion(1, 0.5, target=target, avoid=avoid))


def leak(radius, size):
    knee = exact(radius) ** 2 - 2
    return (size * chi_square_above(size + 2, knee) - knee * chi_square_above(size, knee)) / 2


@pytest.mark.parametrize("part", ["center", "generator", "error", "noise"])
def test_a_cross_section_along_the_axes_and_along_a_direction_that_cancels(part):
    for random in trials(8):
        along, across = rotation(random) * random.uniform(1, 2, (2, 1))
        parts = {"center": ZERO, "generator": 1e-9 * along, "error": ZERO, "noise": ZERO}
        parts[part] = along
        tube, (center, generator, error, noise) = tube_of(**parts), exact([*parts.values()])
        for direction in (along, across):
            middle, reach, std = tubes.project(tube, 2, direction, ZERO)
            assert at_most(abs(noise @ direction), std)
            for state in (center + generator + error, center - generator - error):
                assert between(tube.vectors[LOW], state, tube.vectors[HIGH])
                assert within(state @ direction, middle, reach)


def test_a_confined_tube_holds_its_errors_and_noise():
    for random in trials(30):
        error, noise = 10 ** random.uniform(-10, 10, 2) * random.integers(2, size=2)
        tube = tube_of(error=error, noise=noise)
        total = tubes.confine(tube, 2, 3.3)
        assert at_most(exact(noise) * 3.3 + error, length(tube.generators[2:total].T))


def test_a_risk_is_the_sum_of_its_tails_and_leaks():
    question = ReachQuestion(3, 0.5, target=Box([-9], [0.3]), avoid=(Box([-9], [-0.45]),))
    problem = truth.problem_of("x/2", noise_std=0.1, domain=Box([-1], [0.5]), reach=question)
    starts, style = tracer.box_starts([[-0.1]], [[0.1]]), tracer.Style(5.0, 1)
    found = tracer.Tracer(problem, None).follow(starts, style, tracer.Goal(0.0)).risks
    needed, variance = 3 * leak(5, 1), 0
    for step in (1, 2, 3):
        variance = variance / 4 + exact(0.1) ** 2
        for wall in (0.5, 0.45, 0.3)[: 2 + (step == 3)]:
            needed += 2 * normal_tail((wall - exact(0.1) / 2**step) / sqrt(variance))
    assert between(needed, found, 1.00001 * needed)
    assert at_most(exact(tracer.success_lower(np.array([1e-20, 0.1]))) + [1e-20, 0.1], 1)


def test_a_tube_counts_the_gps_deviation_and_the_hubs_risk():
    gp = condition(truth.kernel_of("squared_exponential", [1.0], 0.1), [[9.0]], [0], 1.0)
    problem = truth.problem_of("0", gp=gp, reach=ReachQuestion(1, 0.5, target=Box([-9], [0.3])))
    follower, starts = tracer.Tracer(problem, None), tracer.box_starts([[0.0]], [[0.0]])
    given = starts, tracer.Style(9.0, 1), tracer.Goal(0.0)
    assert at_most(normal_tail(3.001), follower.follow(*given).risks)
    follower.known_risks = follower.known_risks._replace(
        levels=np.ones(1), risks=np.full((1, 2), 1e-4)
    )
    assert between(1e-4, follower.follow(*given).risks, 2e-4)


def test_a_small_risk_is_not_lost_in_a_large_one():
    edge = Box([0.9, -9], [9, 9])
    sets = sets_of(Box([-9, -9], [0.9, 9]), (edge,))
    task = following.Task(0, 1, sets, 30.0, 0.0, 1, 0.0, 1.0)
    assert min(following._judge(task, tube_of(noise=0.1), 2, 0.3, True)) > 0.3


def test_the_level_of_a_hub_that_holds_a_tube():
    hub = following.Hub(ZERO, np.eye(2), np.array([0.7, 0.55, 0.4]), None, False)
    assert following._lowest_level(hub, tube_of(0.1, 0.2, noise=0.1), 2, 3.0) == 0


def test_the_leak_allows_for_scipys_error(monkeypatch):
    def poor(freedom, x, exactly=scipy.special.chdtrc):
        return exactly(freedom, x) * (1 + risks.CHI_SQUARE_ERROR * (0.9 if freedom == 2 else -0.9))

    monkeypatch.setattr(scipy.special, "chdtrc", poor)
    for radius in (2.0, 20.0, 40.0):
        assert at_most(leak(radius, 2), risks.confinement_risk(radius, 2))


def test_crossing_a_plane_that_confined_noise_barely_reaches():
    for random in trials(20):
        radius, std = random.uniform(1, 9, 2)
        margin = float_below(exact(radius) * std)
        assert at_most(
            2 * normal_tail(exact(margin) / std), risks.crossing_risk(margin, std, radius)
        )


def test_a_tube_that_touches_a_set_to_avoid_enters_it():
    tube = tube_of()
    tube.vectors[[LOW, HIGH, STD]] = 0.0
    assert risks.entering_risk(tube, 2, sets_of(avoid=(Box([0, 0], [1, 1]),)), 2, 3.0) == 1


def test_an_ellipsoids_metric_is_rounded_to_the_safe_side():
    for random in trials(10):
        root = slanted(random, 3)
        ellipsoid = Ellipsoid(ZERO, root.T @ root)
        for sign in (1, -1):
            metric = exact(risks.ellipsoid_metric(ellipsoid, inner=sign > 0))
            assert is_semidefinite(sign * (metric.T @ metric - ellipsoid.shape))


def test_leaving_an_ellipsoid():
    tube = tube_of([0.1, 0], [0.2, 0], noise=[0.1, 0.1])
    found = risks.missing_risk(tube, 2, sets_of(Ellipsoid(ZERO, np.eye(2))), 9.0)
    assert between(chernoff(exact(0.7) ** 2 / 0.02, 1, 0), found, 1e-4)
    for random in trials(10):
        frame = Frame(ZERO, slanted(random, 12))
        tube = tube_of(noise=frame.basis[:, 0])
        variance = length(exact(frame.metric) @ tube.noise[0]) ** 2
        assert at_most(variance, risks._largest_variance(tube, frame.metric))


@pytest.mark.parametrize("spread", [0.0, 0.3])
def test_the_plane_that_parts_a_tube_from_an_ellipsoid(spread):
    for random in trials(20):
        # The tube lies along the ellipsoid's long axis, and so does its noise.
        turn = rotation(random)
        metric, axis = rotation(random) * [1, 1e8] @ turn, turn[0]
        tube = tube_of(2 * axis, spread * axis, noise=axis)
        along = exact([sum(row * tube.vectors[CENTER]) for row in metric])
        normal = along @ metric
        margin, std = risks._parting_plane(tube, 2, metric, ZERO)
        nearest = exact(tube.vectors[CENTER]) - tube.generators[0]
        assert at_most(margin, normal @ nearest - length(along))
        assert at_most(abs(normal @ axis), std)


def test_a_cut_leaves_its_clearance():
    for random in trials(20):
        center, clearance = random.uniform(0, 0.4, 2)
        tube = tube_of(center, 1e-9, 1e-9)
        walls._set_plane(tube, 0, 1.0, 1.0, clearance)
        assert at_most(exact(tube.plane[2]) + center + 1e-9 + clearance, 1.0)


def test_a_hubs_starts_hold_its_levels():
    for random in trials(30):
        frame = Frame(random.choice([0, 1e9]) * random.uniform(1, 2, 2), 99 * slanted(random, 12))
        domain = Box(frame.center - 1, frame.center + 1)
        starts, levels = tracer._parallelotopes(frame, truth.problem_of("x", "y", domain=domain))
        columns = exact(starts.generators[0]).T
        assert within(abs(inverse(frame.metric @ columns)).sum(axis=1) * levels[0], 0, 1)
        assert between(starts.lows[0], exact(CORNERS) @ columns.T + frame.center, starts.highs[0])


def test_the_risks_from_a_core():
    gp = condition(truth.kernel_of("squared_exponential", [1.0], 0.1), [[9.0]], [0], 1.0)
    core, question = (
        Core(Frame([0], [[1]]), 1, 0.5, 0.05, 0),
        ReachQuestion(1, 0.5, target=Box([-0.9], [0.9])),
    )
    levels, curves = core_risks.core_curves(truth.enclosure_of("0", gp=gp), core, question, 1)
    shift = (exact(levels[1]) / 2 / 0.1) ** 2
    needed = sum(chernoff((exact(level - 0.05) / 0.1) ** 2, 1, shift) for level in (1.0, 0.9))
    assert between(needed * 0.999999, curves[1, 1], 1.001 * needed)


@pytest.mark.parametrize("shrinkage", [1.0, 0.9])
def test_the_level_of_a_core_that_lies_inside_a_target(shrinkage, monkeypatch):
    monkeypatch.setattr(np.linalg, "pinv", lambda matrix, **_: shrinkage * np.linalg.inv(matrix))
    for random in trials(20):
        metric = slanted(random, 12 * (shrinkage == 1))
        monkeypatch.setattr(core_risks, "ellipsoid_metric", lambda *_, metric=metric, **__: metric)
        frame = Frame(np.linalg.solve(metric, random.uniform(0, 0.5, 2)), np.eye(2))
        level = core_risks._level_inside(frame, Ellipsoid(ZERO, np.eye(2)))
        used = length(exact(metric) @ frame.center)
        assert at_most(used + norm(metric) * level, 1)


@pytest.mark.parametrize(("origin", "shrinkage"), [(1e9, 1.0), (0.0, 0.9)])
def test_the_pieces_cover_a_core(origin, shrinkage, monkeypatch):
    monkeypatch.setattr(np.linalg, "pinv", lambda matrix, **_: shrinkage * np.linalg.inv(matrix))
    plane, frame = Plane(1), Frame([origin], [[1.3]])
    plane.loop = truth.problem_of("0").loop
    core_risks._noise_on_pieces(plane, frame, 0.7)
    edges = exact(np.linspace(-1, 1, 65)) * 0.7 / 1.3 + origin
    for ends in (edges[:-1], edges[1:]):
        assert within(ends, plane.centers[:, 0], abs(exact(plane.sets[0])).sum())
