"""The band round one fixed plant, its table, and the local model."""

from dataclasses import replace

import numpy as np
import pytest
from replay import truth
from replay.rigorous import (
    at_most,
    between,
    chi_square_above,
    exact,
    sqrt,
    trials,
    within,
)
from replay.truth import Plane, far_gp
from scipy.stats import norm

from gpcert._base.errors import ProofError
from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.enclosure.arguments import arguments_over, controller_enclosure
from gpcert.proof.enclosure.band import local_model
from gpcert.proof.enclosure.band.quantile import BandPlan
from gpcert.proof.enclosure.band.zones import BoxZone
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.deviation.lattice import Lattice
from gpcert.proof.enclosure.step import Step
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan
from gpcert.search.uncertainty import planned_step

KERNEL = truth.kernel_of("squared_exponential", [1.0])


def cells_of(frame):
    return local_model.SlantedCells(frame, frame.metric, 1.0, 4)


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


def test_the_local_models_cells_hold_a_clipped_input():
    law = Controller(LinearLaw([[9.0]]), [0], [0], [[-1, 1]])
    enclosure, cells = truth.enclosure_of("u", controller=law), cells_of(Frame([0], [[1]]))
    graph, rows, _ = enclosure.graph
    for state, low, high in zip(cells.offsets, *cells.arguments(enclosure)[1:], strict=True):
        for end in (state - 0.25, state + 0.25):
            assert between(low, truth.nodes(graph, end)[rows], high)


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
        found = local_model._residuals(plane, cells, np.pad(slope, [(0, 0), (0, 1)]), 0.01)[0]
        for side in exact([-cells.sides[0], cells.sides[0]]):
            state = side + plane.centers[0]
            assert within(
                plane.at_worst(state), slope @ (state - cells.center) + cells.center, found
            )


@pytest.mark.parametrize("gps", [1, 3])
def test_a_band_is_refused_if_its_vertices_alone_take_more_than_its_risk(gps):
    # The five vertices are so many length scales apart that they are independent.
    risk = 1 - (1 - float(chi_square_above(gps, exact(9.0)).mid)) ** 5
    zone = [KERNEL] * gps, np.array([[400.0]]), np.ones(1)
    assert np.isfinite(BandPlan(1.1 * risk, 3.0, [2], ()).extras(*zone)).all()
    with pytest.raises(ProofError, match="too narrow"):
        BandPlan(0.999 * risk, 3.0, [2], ()).extras(*zone)


@pytest.mark.parametrize("side", [0.1, 1.0])
def test_the_extras_hold_a_function_at_the_middle_of_a_cell(side):
    weights = exact([-0.5, 1, -0.5])
    std = sqrt(weights @ truth.gram(KERNEL, [[0.0], [side / 2], [side]]) @ weights)
    extras = BandPlan(1e-12, 9.0, [0], ()).extras([KERNEL], np.array([[side]]), np.ones(1))
    assert at_most(std * norm.isf(1e-12 / 2), extras)


def test_a_fixed_plants_step_holds_its_value_at_one_state():
    problem = truth.problem_of("0", gp=far_gp("matern52", 9.0, 0.1), uncertainty="fixed")
    step, point = planned_step(problem), np.zeros((1, 1))
    local = LocalBounds(problem, step.plan)
    for found in (
        step.at(point),
        *(each.over(point, np.eye(1)[None], 1) for each in (step, local)),
    ):
        assert 0.1 * norm.isf((1 - problem.confidence) / 2) <= found.error[0, 0] < 1
    spent = sum(zone.band.risk for zone in step.plan.zones)
    with pytest.raises(ProofError, match="add up"):
        Step(replace(problem, confidence=1 - 0.99 * spent), step.plan)


def test_a_band_with_few_vertices_holds_the_plant_between_them():
    problem = truth.problem_of("0", gp=far_gp("matern52", 0.01, 0.1), uncertainty="fixed")
    plan = planned_step(problem).plan
    zone = plan.zones[-1]
    band = replace(zone.band, risk=0.009, factor=3.0, halvings=[0])
    step = Step(problem, replace(plan, zones=(replace(zone, counts=[1], band=band),)))
    # Twenty states, ten length scales apart, are all but independent.
    width = step.over(np.zeros((1, 1)), np.eye(1), 1).error[0, 0]
    assert 1 - (1 - 2 * norm.sf(width / 0.1)) ** 20 <= 0.009


def test_a_band_is_about_the_exact_mean_and_not_the_stored_one():
    gp = condition(KERNEL, [[0.0]], [1.0], 0.01)
    problem = truth.problem_of("0", gp=replace(gp, weights=gp.weights + 3), uncertainty="fixed")
    found = planned_step(problem).at(np.zeros((1, 1)))
    assert within(1 / exact(1.01), found.value, found.error)


def test_the_gps_arguments_hold_the_inputs_over_a_box():
    law = Controller(LinearLaw([[2.0]]), [0], [0], [[-9, 9]])
    enclosure = controller_enclosure(truth.problem_of("u", controller=law).loop, Box([-1], [1]))
    low, high = arguments_over(enclosure, np.array([[0.1]]), np.array([[0.7]]))
    for x in (0.1, 0.7):
        graph, rows, _ = enclosure.graph
        assert between(low[0], truth.nodes(graph, [x])[rows], high[0])


def test_the_extras_hold_a_very_rough_function_all_over_a_cell():
    kernel, places = simple_kernel("matern", [1.0], 1.0, 0.1), np.linspace(0, 1, 8193)[:, None]
    # Circulant embedding draws the paths exactly.
    spectrum = np.fft.hfft(kernel(places[:1], places)[0])[: len(places), None]
    noise = np.fft.rfft(np.random.default_rng(0).standard_normal((2 * 8192, 100)), axis=0)
    paths = np.fft.irfft(np.sqrt(spectrum) * noise, axis=0)[: len(places)]
    gaps = np.abs(paths - (1 - places) * paths[0] - places * paths[-1]).max(axis=0)
    extras = BandPlan(0.5, 9.0, [0], ()).extras([kernel], np.ones((1, 1)), np.ones(1))
    assert np.mean(gaps > extras) <= 0.5


def test_two_gps_widths_hold_the_bands_ellipsoid_plus_its_extras():
    gp = condition(truth.kernel_of("matern52", [1.0, 1.0]), [[99.0, 99.0]], [0], 1.0)
    problem = truth.problem_of("0", "0", gp=gp, uncertainty="fixed")
    problem = replace(problem, model=replace(problem.model, posteriors=(gp, gp)))
    plan, origin = BandPlan(0.009, 4.0, [0, 0], (Lattice([0, 0], [0, 0]),) * 2), np.zeros((1, 2))
    extras = plan.extras([gp.kernel] * 2, 2 * np.eye(2), np.full(2, 2))
    for ratio in np.geomspace(0.1, 10, 5):
        step = Step(problem, UncertaintyPlan(zones=(BoxZone(problem.domain, [2, 2], plan, ratio),)))
        widths = step.uncertainty.band_widths(origin, origin)
        assert np.linalg.norm((plan.factor / np.sqrt(2) + extras) / widths) <= 1


def local_width(problem):
    """A local model of slope 0 on |x| ≤ 1/2: how far it lets the next state be from the origin."""
    band = BandPlan(0.009, 3.1, [0], (Lattice([0], [0]),))
    zones = (local_model.SlantedZone(0.5, 2, band),)
    plan = local_model.LocalModelPlan(
        Frame([0], [[1]]), [[0]], np.zeros((0, 1)), 1, 0.01, [1e-9, 1e-9], zones
    )
    deviations = [Deviation(gp) for _, gp in problem.model.learned]
    found = local_model.tabulate(Enclosure(problem.loop, problem.domain), deviations, plan)
    return (found.semi_axes + found.radii)[0, 0]


def test_the_local_model_holds_the_exact_mean_and_the_plants_about_it():
    assert at_most(0.49**2, local_width(truth.problem_of("x*x", gp=far_gp("matern52", 9.0, 1e-3))))
    gp = condition(KERNEL, [[0.0]], [100.0], 0.01)
    assert at_most(100 / 1.01, local_width(truth.problem_of("0", gp=replace(gp, weights=[0.0]))))
    # So many states are all but independent.
    for lengthscale, states in ((30.0, 1), (0.001, 99)):
        width = local_width(truth.problem_of("0", gp=far_gp("matern52", lengthscale, 1e-2)))
        assert 1 - (1 - 2 * norm.sf(width / 1e-2)) ** states <= 0.009
