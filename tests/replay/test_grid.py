"""One step of the grid's recursion, its constants, and what is read from its nodes."""

from dataclasses import replace

import numpy as np
import pytest
from replay import truth
from replay.rigorous import (
    at_most,
    between,
    exact,
    float_above,
    float_below,
    inverse,
    normal_tail,
    slanted,
    sqrt,
    trials,
    within,
)
from scipy.stats import norm

from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.dynamics import Model
from gpcert.model.gp.posterior import condition
from gpcert.model.priors import FormulaPrior
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.claims.grid import blur
from gpcert.proof.claims.grid.bounds import GridBounds
from gpcert.proof.claims.grid.mesh import Mesh
from gpcert.proof.claims.grid.moments import GridLoop, planar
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


# Each makes one kind of loss the largest: the two next means, and which of them has a GP.
STEPS = {
    "linear in x": (("1.5*x", "0"), None),
    "linear in y": (("0", "1.5*y"), None),
    "curved in x": (("x*x", "0"), None),
    "curved in y": (("0", "y*y"), None),
    "curved in both": (("x*x", "x*x"), None),
    "twisted": (("1 + x*y", "1 + x*y"), None),
    "input error in x": (("0.5 + u", "0"), None),
    "input error in y": (("0", "0.5 + u"), None),
    "variance in x": (("1.4", "0"), 0),
    "variance in y": (("0", "1.4"), 1),
    "constant": (("0.3", "0"), None),
}


@pytest.mark.parametrize("name", STEPS)
def test_one_step_in_the_plane_is_enclosed_between_the_nodes(name):
    (formulas, learned), push = STEPS[name], 0.05 * ("input" in name)
    gp = condition(truth.kernel_of("squared_exponential", [1.0] * 3, 0.3), [[0, 0, 0]], [0], 0.01)
    gps = tuple(gp if state == learned else None for state in range(2))
    model = Model(("x", "y"), ("u",), FormulaPrior(formulas), gps, [0.4, 0.4])
    law = Controller(LinearLaw([[0.0, 0.0]]), [0, 0], [0], [[-1, 1]], input_error=[push])
    problem = Problem(model, law, Box([-1, -1], [1, 1]), reach=ReachQuestion(1, 0.5))
    mesh, line = Mesh(([-1, 1], [-1, 1])), np.linspace(-1, 1, 61)
    recursion = recursion_for(problem, mesh)
    points = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    lower, upper = (
        mesh.pieces_at(side(1, never).values, points).at(points)
        for side in (recursion.lower, recursion.upper)
    )
    for u in (-push, push):
        mean, std = model.predict(np.column_stack([points, np.full(len(points), u)]))
        stays = (norm.cdf(1, mean, std) - norm.cdf(-1, mean, std)).prod(axis=1)
        assert ((lower <= stays) & (stays <= upper)).all()
    assert (upper - lower).mean() < 0.3


def test_a_step_that_takes_every_node_past_the_domain_may_still_stay():
    # The two nodes beside the origin go nearly three standard deviations to either side.
    for slope in (80, 85, 90):
        upper = recursion_of(f"{slope}*x", 2.0, precision=1e-7).upper(1, never).values
        assert at_most(staying(exact(0), 2.0), upper[7:9].mean())


def test_an_input_error_that_can_push_every_run_out_leaves_no_lower_bound():
    law = Controller(LinearLaw([[0.0]]), [0], [0], [[-9, 9]], input_error=[1.1])
    problem = truth.problem_of("u", noise_std=0.1, controller=law, reach=ReachQuestion(1, 0.5))
    assert at_most(recursion_for(problem).lower(1, never).values, staying(exact(1.1), 0.1))


def test_a_tile_that_no_likely_run_leaves_from_is_not_certain():
    assert at_most(recursion_of("0", 0.15).lower(1, never).values, staying(exact(0), 0.15))


def test_a_box_of_starts_gets_its_worst_corner():
    problem = truth.problem_of("0", reach=ReachQuestion(1, 0.5))
    values = np.linspace(0.9, 0.6, 16, dtype=np.float32)
    grid = GridBounds(TILE, values, values, values, 1, 1, grid_settings(problem, TILE))
    assert 0.6 < grid.lower_over(problem, Box([0], [0.5])) <= np.interp(0.5, TILE.nodes[0], values)


def test_a_cells_mean_and_variance():
    gp = condition(truth.kernel_of("squared_exponential", [1.0, 1.0], 0.1), [[0.0, 0.0]], [0], 0.01)
    law = Controller(LinearLaw([[0.0]]), [0], [0], [[-1, 1]], input_error=[0.05])
    for formula in ("x*x", "abs(x)", "u"):
        problem = truth.problem_of(formula, gp=gp, noise_std=0.2, controller=law)
        motion = GridLoop(problem).moments(planar(TILE), range(1), 2e-5, [1e-3])
        for cell in (0, 7, 8):
            mean, variance = (part[0, 0, cell : cell + 2, 0] for part in motion[:2])
            error, least, _, shift = (exact(part[0, 0, cell, 0]) for part in motion[2:6])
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
        least, most = dynamics._enclose(center, center, 2e-5, [])[3:5]
        assert between(least[0], exact(noise_std) ** 2, most[0])

        motion, nodes = dynamics.moments(planar(TILE), range(1), 2e-5, []), TILE.nodes[0]
        centers = 0.5 * (nodes[:-1] + nodes[1:])
        values = plane.over(centers[:, None]).value[:, 0]
        means = (exact(nodes[1:]) - centers) * slope + values
        assert within(means, motion.mean[0, 0, 1:, 0], motion.error[0, 0, :, 0])


def test_a_blur_is_never_too_wide():
    for level in range(1, 30):
        rung = 0.4 * np.exp2(level / 8)
        std = float_below(exact(rung) / blur.MAX_BLUR)
        assert at_most(blur.blur_for(np.array(std), 1.0), exact(std) * blur.MAX_BLUR)


def test_bounds_that_stop_early_hold_at_the_horizon():
    # Each step is independent of the last.
    question, half = ReachQuestion(5, 0.5), 1 - 2 * normal_tail(1)
    problem = truth.problem_of("0", noise_std=0.5, reach=question)
    lower = recursion_for(problem).lower(2, never)
    assert at_most(lower.values, staying(exact(0), 0.5) ** 5)
    problem = replace(problem, reach=replace(question, when="within", target=Box([-0.5], [0.5])))
    upper = recursion_for(problem, Mesh(([-1, -0.5, 0.5, 1],))).upper(2, never)
    onward = staying(exact(0), 0.5) - half
    assert at_most(half * sum(onward**step for step in range(5)), upper.values)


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
