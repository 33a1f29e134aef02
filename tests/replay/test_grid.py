"""One step of the grid's recursion, its constants, and what is read from its nodes."""

from dataclasses import replace

import numpy as np
import pytest
from mpmath import iv
from replay import truth
from replay.rigorous import (
    at_most,
    between,
    exact,
    exp,
    float_above,
    float_below,
    gamma,
    inverse,
    normal_tail,
    slanted,
    sqrt,
    trials,
    within,
)

from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.gp.posterior import condition
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.claims.grid import blur, step, tiles
from gpcert.proof.claims.grid.bounds import GridBounds
from gpcert.proof.claims.grid.mesh import Mesh
from gpcert.proof.claims.grid.moments import GridLoop, TileMoments, loss_coefficients, planar
from gpcert.proof.claims.grid.sweeps import GridRecursion, NodeValues
from gpcert.proof.claims.reach import events
from gpcert.search.reach.grid_sweeps import GridSweeper, grid_settings

TILE = Mesh(([-1, 1],))


def never(_):
    return False


def recursion_for(problem, mesh=TILE, **settings):
    settings = replace(grid_settings(problem, mesh), **settings)
    return GridRecursion(GridLoop(problem), mesh, settings, never)


def recursion_of(formula, noise_std=0.2, horizon=1, **settings):
    problem = truth.problem_of(formula, noise_std=noise_std, reach=ReachQuestion(horizon, 0.5))
    return recursion_for(problem, **settings)


def staying(mean, std):
    return normal_tail((-1 - mean) / std) - normal_tail((1 - mean) / std)


def test_one_step_is_enclosed_between_the_nodes():
    recursion, nodes = recursion_of("x + x*x/4"), exact(TILE.nodes[0])
    lower, upper = (
        exact(side.values) for side in (recursion.lower(1, never), recursion.upper(1, never))
    )
    for cell in range(15):
        x, low, high = (each[cell : cell + 2].sum() / 2 for each in (nodes, lower, upper))
        assert between(low, staying(x + x * x / 4, 0.2), high)
        assert at_most(high - low, 0.25)


@pytest.mark.parametrize("precision", [blur.MIN_PRECISION, 1e-8, blur.MAX_PRECISION])
def test_the_numerical_errors_add_up_to_less_than_the_margin(precision):
    """The table of docs/proofs/grid.md, in units of the precision."""
    kappa, gap = exact([blur.cutoff(precision), blur.spacing(precision)])
    omega, share = 2 * iv.pi / gap, exact(blur.MAX_BLUR) ** 2
    tail = sqrt(2 / iv.pi) * exp(-(kappa**2) / 2) / kappa / precision
    assert at_most([tail, 2 * exp(-(omega**2) * (1 - share) / 2) / precision], 1.000001)
    cut_sums = 2 * tail * (1 + kappa * gap * sqrt(share / (1 - share))) + 1
    constant = 2.1 + 2 * tail + 1 + cut_sums
    slope = 1.1 * ((1 + omega) ** 2 + 1) + tail * (kappa**2 + 1) + 1 + cut_sums
    for formula in ("0", "3*x"):
        found = recursion_of(formula, precision=precision).step
        needed = (constant + slope * abs(exact(found.losses)).sum()) * precision
        assert at_most(needed, found.tiles["margin"])


def test_the_tails_are_paid_for_by_every_tile():
    # Each is flat, since no window reaches a wall.
    recursion = recursion_of("0", 0.15)
    assert at_most(recursion.lower(1, never).values, staying(exact(0), 0.15))
    outside = 4 * normal_tail(blur.cutoff(recursion.settings.precision))
    assert at_most(1.5 * outside, recursion.rules(0.0, 0.0).tails)


def test_the_margin_and_the_tails_are_taken_off_each_node(monkeypatch):
    recursion = recursion_of("0", 0.5)
    recursion.step.tiles["margin"] = 0.01
    monkeypatch.setattr(recursion, "rules", lambda *_: tiles.SweepRules(0.0, 0.0, 0.001))
    assert within(staying(exact(0), 0.5) - 0.011, recursion.lower(1, never).values, 1e-4)


def test_the_coefficients_of_the_loss():
    nodes = np.indices((16, 16))[0] / 8
    for bend in (0.0, 0.02):
        mean, ones = np.array([[nodes + bend * nodes**2], [0 * nodes]]), np.ones((2, 1, 15, 15))
        motion = TileMoments(mean, np.full_like(mean, 1.2), 0.01 * ones, ones, None, 0.02 * ones)
        found = loss_coefficients(motion, np.full((2, 1), 0.6))[0]
        edges = np.diff(exact(mean[0, 0, :, 0])) / 0.6
        widest, least = exact([1.2, 1]) / exact(0.6) ** 2
        domination = (widest - 1) / (least - 1) * exp(edges[-1] ** 2 / 8 / (least - 1))
        assert at_most(edges**2 * domination / 6, exact(found[0]) + found[6])
        assert at_most(edges[0] ** 2 * domination / 6 * gamma(8), found[6])
        assert at_most((widest - least) / 2 * domination, found[9:11])
        assert at_most(exact(0.01) / 0.6 * domination * exp(0.02), found[11:])


def test_the_loss_takes_each_coefficient_at_its_worst():
    for random in trials(10):
        c, fields = random.uniform(0, 1, 13), random.standard_normal(6)
        value, g0, h00, g1, h01, h11 = exact(fields)
        hessian = np.array([h00, h01, h11])
        bends = np.array([hessian @ c[:3], hessian @ c[3:6], h00 * c[9], h11 * c[10]])
        loss = (
            (bends + abs(bends)).sum() / 2
            + abs(hessian) @ c[6:9]
            + abs(np.array([g0, g1])) @ c[11:]
        )
        tiles._subtract_loss(c, fields, 1)
        assert within(value - loss, fields[0], 1e-13)


def test_a_cells_mean_and_variance():
    gp = condition(truth.kernel_of("squared_exponential", [1.0, 1.0], 0.1), [[0.0, 0.0]], [0], 0.01)
    law = Controller(LinearLaw([[0.0]]), [0], [0], [[-1, 1]], input_error=[0.05])
    for formula in ("x*x", "abs(x)", "u"):
        problem = truth.problem_of(formula, gp=gp, noise_std=0.2, controller=law)
        motion = GridLoop(problem).moments(planar(TILE), range(1), 2e-5, [1e-3])
        for cell in (0, 7, 8):
            mean, variance = (part[0, 0, cell : cell + 2, 0] for part in motion[:2])
            error, least, _, shift = (exact(part[0, 0, cell, 0]) for part in motion[2:])
            for share in exact([[1, 0], [0.5, 0.5]]):
                x = share @ TILE.nodes[0][cell : cell + 2]
                assert within(truth.mean(problem.loop, [x]), share @ mean, error)
                latent = truth.latent_stds(gp, [[x, 0.05]])[0] ** 2 + exact(0.2) ** 2
                assert between(least, latent, exact(variance) - error**2 / shift)


def test_the_rounding_of_a_cells_mean_and_variance():
    for random in trials(4):
        noise_std, slope = random.uniform(0.1, 0.2, 2)
        dynamics = GridLoop(truth.problem_of("0", noise_std=noise_std))
        dynamics._enclosure = plane = truth.Plane(1)
        plane.value, plane.slope = np.array([1e9]), np.array([[slope]])
        center = np.zeros((2, 1))
        least, most = dynamics._enclose(center, center, 2e-5, [])[3:]
        assert between(least[0], exact(noise_std) ** 2, most[0])

        motion, nodes = dynamics.moments(planar(TILE), range(1), 2e-5, []), TILE.nodes[0]
        centers = 0.5 * (nodes[:-1] + nodes[1:])
        values = plane.over(centers[:, None]).value[:, 0]
        means = (exact(nodes[1:]) - centers) * slope + values
        assert within(means, motion.mean[0, 0, 1:, 0], motion.error[0, 0, :, 0])


def test_windows_hold_the_next_state_and_all_that_the_blur_reads():
    plane, zeros = planar(Mesh((np.linspace(-10, 10, 201),))), np.zeros((2, 1, 16, 16))
    for error in (0.0, 3.0):
        motion, tile = (
            TileMoments(zeros, zeros + 1, zeros + error, *[None] * 3),
            np.zeros(1, step.TILE),
        )
        step._lay_out(plane, 1e-9, motion, np.full((2, 1), 0.6), tile, np.zeros((1, 256, 2, 4)))
        for name, reach in (
            ("reached", blur.cutoff(1e-9) + error),
            ("read", 1.4 * blur.cutoff(1e-9)),
        ):
            window = tile[name][0]
            low, high = plane.edges[0][[window["start"][0], window["stop"][0]]]
            assert between(low, [-reach, reach], high)


def test_a_blur_is_never_too_wide():
    for level in range(1, 30):
        rung = 0.4 * np.exp2(level / 8)
        std = float_below(exact(rung) / blur.MAX_BLUR)
        assert at_most(blur.blur_for(np.array(std), 1.0), exact(std) * blur.MAX_BLUR)


def test_stopping_early_pays_for_each_step_that_is_left():
    recursion, onward = recursion_of("0", horizon=10), np.array([0.7])
    for fall in (0.01, 1e-20):
        found = recursion._after_the_rest(onward, 3, fall, 0.0)
        assert at_most(found, exact(onward) - exact(fall) * 7)


def test_bounds_that_stop_early_hold_at_the_horizon():
    # Each step is independent of the last.
    question, half = ReachQuestion(3, 0.5), 1 - 2 * normal_tail(1)
    problem = truth.problem_of("0", noise_std=0.5, reach=question)
    lower = recursion_for(problem).lower(2, never)
    assert at_most(lower.values, staying(exact(0), 0.5) ** 3)
    problem = replace(problem, reach=replace(question, when="within", target=Box([-0.5], [0.5])))
    upper = recursion_for(problem, Mesh(([-1, -0.5, 0.5, 1],))).upper(2, never)
    onward = staying(exact(0), 0.5) - half
    assert at_most(half * (1 + onward + onward**2), upper.values)


def test_what_is_read_from_the_nodes():
    for random in trials(12):
        domain = Box([-random.uniform(1, 2)], [random.uniform(1, 2)])
        problem = truth.problem_of("0", noise_std=0.2, domain=domain, reach=ReachQuestion(1, 0.5))
        mesh, side = (
            Mesh((np.append(domain.low, domain.high),)),
            NodeValues(random.uniform(0.6, 1, 16), 1),
        )
        grid, point = (
            GridSweeper(GridLoop(problem), mesh, never).bounds(side, side, side),
            random.uniform(*mesh.nodes[0][:2], 1),
        )
        assert between(grid.lower, side.values, grid.upper)
        share = (exact(point) - mesh.nodes[0][0]) / np.diff(exact(mesh.nodes[0][:2]))
        low, high = (share * np.diff(exact(v[:2])) + float(v[0]) for v in (grid.lower, grid.upper))
        lower, _, upper = grid.at(problem, point[None])
        assert at_most([lower[0], grid.lower_over(problem, Box(point, point))], low)
        assert at_most(high, upper)
        assert at_most(grid.volume(problem), exact(domain.high) - domain.low)


def test_the_volume_counts_only_starts_that_a_query_accepts():
    problem = truth.problem_of("0", reach=ReachQuestion(1, 0.5))
    values = np.append(np.full(15, 0.5), 1).astype(np.float32)
    grid = GridBounds(TILE, values, values, values, 1, 1, grid_settings(problem, TILE))
    assert grid.at(problem, TILE.nodes[0][14:15, None])[0] < 0.5
    assert 0 < grid.volume(problem) < 0.9 * 2 / 15


def test_a_box_that_barely_crosses_an_ellipsoid_is_neither_inside_nor_clear():
    for random in trials(60):
        root, far = slanted(random, 5), random.choice([0, 1e6])
        region = Ellipsoid(far * random.standard_normal(2), root.T @ root)
        direction = exact(np.linalg.solve(root, random.standard_normal(2)))
        edge = direction / sqrt(direction @ region.shape @ direction) + region.center
        low, high = (np.array([*map(end, edge)]) for end in (float_below, float_above))
        wide = random.choice([0, 1]) * np.abs(low - region.center) * random.permutation([0, 1])
        inside, meets = events.placement(region, low - wide, high)
        assert meets and not inside
    inside, _ = events.placement(Ellipsoid([0], [[1]]), np.array([-1.1]), np.array([1.1]))
    assert not inside


def test_a_bounding_box_holds_its_ellipsoid():
    for random in trials(20):
        root = slanted(random, 7)
        region = Ellipsoid(random.choice([0, 1e9]) * random.standard_normal(2), root.T @ root)
        box, reach = bounding_box(region), sqrt(inverse(region.shape).diagonal())
        assert between(box.low, exact([[-1], [1]]) * reach + region.center, box.high)
    # Near zero, the last step outward gains nothing.
    for shape in np.linspace(1, 4, 100):
        box = bounding_box(Ellipsoid([-(shape**-0.5)], [[shape]]))
        assert at_most(1 / sqrt(shape) - shape**-0.5, box.high)
