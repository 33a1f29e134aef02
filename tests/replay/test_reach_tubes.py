"""A reach tube's cross-section, its risks, their sum over a run, and the hub."""

import inspect

import numpy as np
import pytest
from replay import truth
from replay.rigorous import (
    at_most,
    between,
    chi_square_above,
    exact,
    float_below,
    gamma,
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

from gpcert.model.gp.posterior import condition
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame, ellipsoid_metric
from gpcert.proof.arithmetic.tails import confinement_risk
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.reach import core_risks, fixed_step, following, risks, tracer, walls
from gpcert.proof.claims.reach import tube as tubes
from gpcert.proof.claims.reach.tube import CENTER, HIGH, LOW, STD
from gpcert.proof.enclosure.band.local_model import PackedLocal

ZERO, SQUARE = np.zeros(2), Box([-1, -1], [1, 1])
SWAP = truth.enclosure_of("y", "x")


def tube_of(center=0.0, generator=0.0, error=0.0, noise=0.0):
    """Each of the three parts is one segment."""
    tube = tubes.new_tube(SWAP.packed, np.eye(2), 40, False)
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
        tubes.confine(tube, 2, 3.3)
        assert at_most(exact(noise) * 3.3 + error, length(tube.generators[2:4].T))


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


def test_a_tube_holds_errors_that_are_older_than_its_memory():
    tube, step = tube_of(), SWAP.workspace(0)
    step.value[:], step.slope[:], step.error[:] = 0.0, np.eye(2), 0.1
    for count in (2, 4, 4):
        tubes.advance(tube, count, 2, SWAP.packed.graph.columns, step)
    tubes.measure(tube, 4)
    assert at_most(exact(0.1) * 3, tube.vectors[HIGH])


def test_a_small_risk_is_not_lost_in_a_large_one():
    edge = Box([0.9, -9], [9, 9])
    sets = sets_of(Box([-9, -9], [0.9, 9]), (edge,))
    task = following.Task(0, 1, sets, 30.0, 0.0, 1, 0.0, 1.0)
    assert min(following._judge(task, tube_of(noise=0.1), 2, 0.3, True)) > 0.3


@pytest.mark.parametrize("row", [None, 0, 2, 4])
def test_a_hubs_level_that_a_tube_barely_leaves_is_not_taken(row):
    for random in trials(20):
        frame, tube = Frame(ZERO, slanted(random, 12)), tube_of()
        tube.vectors[CENTER] = along = frame.basis @ random.uniform(1, 2, 2)
        # These are the start's generators, a step's errors, and the confined ellipsoid.
        tube.generators[[] if row is None else row] = along
        tubes.measure(tube, 4)
        height = length(exact(frame.metric) @ along) * (1 if row is None else 2)
        levels = np.array([1.1, 1.0]) * float_below(height)
        assert (
            following._lowest_level(following.Hub(ZERO, frame.metric, levels, None), tube, 4) == 0
        )


def test_errors_that_vanish_from_their_sum_still_leave_a_hubs_level():
    tube, hub = tube_of(), following.Hub(ZERO, np.eye(2), np.ones(1), None)
    tube.generators[:80, 0] = [1 - 2e-15, 0, *[5e-17] * 78]
    assert at_most(1, exact(tube.generators).sum())
    assert following._lowest_level(hub, tube, 80) == -1


def test_a_fixed_plants_arguments_are_narrowed_to_the_confined_tube():
    for center in (0.0, 1e9):
        tube, work = tube_of(center, 0.1, noise=0.1), SWAP.workspace(0)
        work.low[:], work.high[:] = -np.inf, np.inf
        fixed_step._narrow_arguments(work, tube, 3.0)
        assert between(work.low, exact([[-4], [4]]) * 0.1 + center, work.high)


def test_a_fixed_plant_takes_the_local_model_at_a_level_that_holds_the_tube():
    for random in trials(10):
        center, slope, radius = random.uniform(1, 2, 2), rotation(random), random.choice([0, 0.1])
        sizes, levels = np.full((3, 2), radius), np.array([0.4, 0.55, 0.7])
        local = PackedLocal(center, slope, np.eye(2), levels, sizes, sizes, None, None)
        tube, work, semi_axes = (
            tube_of(center + 0.1, 0.2, noise=0.1),
            SWAP.workspace(0),
            ZERO.copy(),
        )
        assert fixed_step._level(local, tube, 2, 3.0) == 2
        fixed_step._take_local_model(local, 2, work, tube, semi_axes)
        mean = slope @ (exact(tube.vectors[CENTER]) - center) + center
        assert at_most(abs(mean - work.value) + radius, work.error)
        assert at_most(radius, semi_axes)


@pytest.mark.parametrize("kernel", ["matern52", "squared_exponential"])
def test_a_fixed_plants_tube_holds_the_bands_of_all_its_steps(kernel, monkeypatch):
    # Compiling for one more shape would take far longer than these few steps.
    monkeypatch.setattr(tracer, "follow_rows", inspect.unwrap(following.follow_rows))
    # The GP's mean is zero, and its deviation 0.01.
    gp = condition(truth.kernel_of(kernel, [9.0], 0.01), [[999.0]], [0], 1.0)
    starts, found = tracer.box_starts([[0.0]], [[0.0]]), []
    for edge in (0.07, 0.15):
        question = ReachQuestion(3, 0.5, target=Box([-edge], [edge]))
        problem = truth.problem_of("0.9*x", gp=gp, reach=question, uncertainty="fixed")
        follower = tracer.Tracer(problem, None)
        found.append(follower.follow(starts, tracer.Style(5.0, 1), tracer.Goal(0.0)).risks[0])
    assert 0.01 * follower._table.factors.min() * (1 + 0.9 + 0.81) > 0.07
    assert found == [1, 0]


def test_the_confinement_risk_is_rounded_up():
    for radius in (2.0, 20.0, 40.0):
        assert at_most(leak(radius, 2), confinement_risk(radius, 2))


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
            metric = exact(ellipsoid_metric(ellipsoid, inner=sign > 0))
            assert is_semidefinite(sign * (metric.T @ metric - ellipsoid.shape))


def test_leaving_an_ellipsoid():
    tube = tube_of([0.1, 0], [0.2, 0], noise=[0.1, 0.1])
    found = risks.missing_risk(tube, 2, sets_of(Ellipsoid(ZERO, np.eye(2))), 9.0)
    assert between(chernoff(exact(0.7) ** 2 / 0.02, 1, 0), found, 1e-4)
    for random in trials(10):
        frame = Frame(ZERO, slanted(random, 12))
        tube = tube_of(noise=frame.basis[:, 0])
        axis = length(exact(frame.metric) @ tube.noise[0])
        assert at_most(axis, tubes.longest_axis(tube, frame.metric, tube.noise))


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


@pytest.mark.parametrize("shrinkage", [1.0, 0.9])
def test_a_hubs_starts_hold_its_levels(shrinkage, monkeypatch):
    monkeypatch.setattr(np.linalg, "pinv", lambda matrix, **_: shrinkage * np.linalg.inv(matrix))
    for random in trials(15):
        frame = Frame(random.choice([0, 1e9]) * random.uniform(1, 2, 2), 99 * slanted(random, 12))
        domain = Box(frame.center - 1, frame.center + 1)
        starts, levels = tracer._ellipsoids(frame, truth.problem_of("x", "y", domain=domain))
        columns = exact(starts.generators[0]).T
        assert at_most(norm(inverse(frame.metric @ columns)) * levels[0], 1)
        rounding = (np.abs(frame.metric) @ abs(columns)).sum() * gamma(2)
        assert at_most(rounding + levels[0], 0.9 * frame.radius_within(domain))
        reach = exact([[-1], [1]]) * length(columns)
        assert between(starts.lows[0], reach + frame.center, starts.highs[0])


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
        monkeypatch.setattr(
            "gpcert.proof.arithmetic.frame.ellipsoid_metric", lambda *_, m=metric, **__: m
        )
        frame = Frame(np.linalg.solve(metric, random.uniform(0, 0.5, 2)), np.eye(2))
        level = frame.radius_within(Ellipsoid(ZERO, np.eye(2)))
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
