"""A small case of each workload that can run on a GPU.

Each is prepared on the CPU, and returns a function that does the work and returns arrays.
"""

from unittest.mock import patch

import numpy as np
from bands import banded_problem
from loops import random_loop
from support import linear_problem

from gpcert.estimate.propagation.transition import Transition
from gpcert.estimate.quadrature import Rule
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.grid.mesh import Mesh
from gpcert.proof.claims.grid.moments import GridLoop
from gpcert.proof.claims.reach.following import StoppingRule, box_starts
from gpcert.proof.claims.reach.tube_bounds import TubeSettings
from gpcert.proof.claims.stability.demands import plain_demands
from gpcert.proof.claims.stability.landing import NEVER
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.search.reach.grid import planned_loop
from gpcert.search.reach.grid_sweeps import GridSweeper
from gpcert.search.reach.planning import bounds_with_terminal
from gpcert.search.stability.trial import try_cells
from gpcert.search.tree import GrowingTree
from gpcert.search.uncertainty import planned_step

DOMAIN = Box([-1, -1], [1, 1])
CENTERS = np.array([[0.25, -0.2], [-0.2, 0.1], [0.8, 0.1], [0.3, -0.65]])


def _loop(kernel, law="linear"):
    return random_loop(np.random.default_rng(1), kernel, law)


def enclosure():
    loops = _loop("sum", "tanh"), _loop("product", "relu"), _loop("exponential")
    enclosures = [Enclosure(loop, DOMAIN) for loop in loops]
    centers, radii = np.array([[0.1, -0.2], [0.1, -0.2001], [-0.5, 0.4]]), np.full(2, 0.01)
    # The second batch finds what the first has cached, and the third has no lattice.
    return lambda: [
        array
        for each in enclosures
        for tolerance in (1e-4, 1e-4, 0.0)
        for array in each.over_boxes(centers, radii, tolerance)
    ]


def stability_tubes():
    loop = _loop("squared_exponential")
    prepared, tree = (
        planned_step(Problem(loop.model, loop.controller, DOMAIN)),
        GrowingTree(DOMAIN, NEVER),
    )
    core = Core(Frame(np.zeros(2), np.eye(2)), 0.2, 0.6, 0.01, 0.05)
    nodes, radii = tree.nodes[: tree.count], np.array([[0.01], [0.03], [0.1], [0.3]])
    return lambda: try_cells(
        core,
        plain_demands(prepared.domain),
        1,
        8,
        prepared,
        nodes,
        CENTERS - radii,
        CENTERS + radii,
    )


def reach_tubes(uncertainty="redrawn"):
    loop, question = _loop("squared_exponential"), ReachQuestion(3, 0.9, "end", DOMAIN)
    problem = Problem(loop.model, loop.controller, DOMAIN, uncertainty=uncertainty, reach=question)

    def follow():
        starts = box_starts(CENTERS - 0.1, CENTERS + 0.1, deepest_cut=0.8)
        # The table of deviations starts empty, so the device must also say which cells it wants.
        return [
            *bounds.pop().follow(starts, TubeSettings(4.0, 2.8, 2), StoppingRule(0.0)),
            *starts[2:4],
        ]

    bounds = [bounds_with_terminal(planned_step(problem, for_tubes=True), None) for _ in range(2)]
    return follow


def fixed_plant_tubes():
    return reach_tubes("fixed")


def grid_sweeps():
    problem = linear_problem([[0.8]], 0.2, reach=ReachQuestion(2, 0.9, "end", Box([-0.5], [0.5])))
    loops = GridLoop(problem), planned_loop(banded_problem([[0.8]], 0.2, 0.03, reach=problem.reach))
    sweepers = [GridSweeper(loop, Mesh((np.linspace(-1, 1, 5),)), lambda _: None) for loop in loops]
    return lambda: [sweeper.recursion.lower(2, lambda _: False).values for sweeper in sweepers]


def prediction():
    models = [_loop(kernel).model for kernel in ("sum", "product", "rational_quadratic")]
    rows = np.random.default_rng(0).uniform(-1, 1, (4, 3))
    predictors = [model.learned[0][1].predictor for model in models]
    return lambda: [
        array for each in predictors for array in (*each.predict(rows), each.mean(rows))
    ]


def monte_carlo():
    loop, goal = _loop("matern52", "tanh"), Ellipsoid([0, 0], 4 * np.eye(2))
    simulator = Simulator(loop, DOMAIN)
    with patch("gpcert.estimate.simulation.table._NODE_COST", -100):
        plant = Simulator(loop, DOMAIN, "fixed").prepare(CENTERS, 3, runs=10**6)
    assert len(plant.tables.values.values)
    return lambda: [
        simulator.trajectories(CENTERS, 3, seed=5),
        simulator.success(CENTERS, 2, "each", goal, runs=2),
        simulator.step(CENTERS, 0, np.array([0, 0, 1, 1]), plant, seed=1),
    ]


def quadrature():
    rule = Rule("gauss", (np.linspace(-1, 1, 4),) * 2)
    random = np.random.default_rng(0)
    transition = Transition(rule, random.uniform(-1, 1, (5, 2)), np.full((5, 2), 0.3), 5.0)
    masses, function = random.random(5), random.random(rule.size)
    return lambda: [transition.spread(masses), transition.average(function)]


WORKLOADS = {
    each.__name__: each
    for each in (
        enclosure,
        stability_tubes,
        reach_tubes,
        fixed_plant_tubes,
        grid_sweeps,
        prediction,
        monte_carlo,
        quadrature,
    )
}
