"""The band holds whole functions drawn from the posterior, and is not needlessly wide."""

from dataclasses import replace

import numpy as np
import pytest
from loops import random_loop
from support import scalar_gp_problem

from gpcert._base.errors import ModelError
from gpcert.estimate.simulation.draws import FunctionBasis
from gpcert.model.control.laws import FormulaLaw
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.proof.enclosure.band.quantile import BandPlan
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.uncertainty import Uncertainty
from gpcert.search.uncertainty import band as band_search
from gpcert.search.uncertainty import plan_uncertainty

DRAWS = 1000
SMOOTH = ["squared_exponential", "rational_quadratic", "matern52"]


def fixed_problem(kernel, confidence=0.99):
    loop = random_loop(np.random.default_rng(1), kernel, "linear")
    domain = Box([-1, -1], [1, 1])
    return Problem(loop.model, loop.controller, domain, uncertainty="fixed", confidence=confidence)


def uncertainty_of(problem, for_tubes=False):
    enclosure = Enclosure(problem.loop, problem.domain)
    return Uncertainty(
        problem, enclosure, plan_uncertainty(problem, enclosure, for_tubes=for_tubes)
    )


def band_of(problem):
    return uncertainty_of(problem).band


def drawn_errors(problem, rows, random):
    """(draws, rows, states): g − mean, with what the features leave out drawn afresh."""
    errors = np.zeros((DRAWS, len(rows), len(problem.states)))
    for state, posterior in problem.model.learned:
        basis = FunctionBasis(posterior, rows, leftover=1e-8)
        errors[..., state] = basis.errors(DRAWS, rows, random)
    return errors


@pytest.mark.parametrize("kernel", [*SMOOTH, "matern32", "exponential", "sum", "constant"])
def test_few_drawn_functions_leave_the_band_anywhere(kernel):
    problem, random = fixed_problem(kernel), np.random.default_rng(0)
    band = band_of(problem)
    rows = np.vstack([zone.sample(600 // len(band.zones), random) for zone in band.zones])
    rows = problem.loop.rows(rows[:, :2])
    widths = band.widths(rows, rows)
    worst = np.linalg.norm(drawn_errors(problem, rows, random) / widths, axis=2).max(axis=1)
    assert np.mean(worst > 1) <= 0.01
    if kernel in SMOOTH:
        assert np.quantile(worst, 0.99) > 0.45


@pytest.mark.parametrize("kernel", SMOOTH)
def test_the_local_model_holds_drawn_plants(kernel, monkeypatch):
    monkeypatch.setattr(band_search, "plan_series", lambda *_: None)
    problem, random = fixed_problem(kernel), np.random.default_rng(0)
    local = uncertainty_of(problem, for_tubes=True).local_model
    offsets = random.uniform(-1, 1, (600, 2)) @ np.linalg.inv(local.directions[:2]).T
    offsets /= np.abs(offsets @ local.directions.T).max(axis=1, keepdims=True)
    levels = random.integers(len(local.levels), size=len(offsets))
    offsets *= local.levels[levels, None]
    points = local.center + offsets
    residuals = problem.loop.mean(points) - local.center - offsets @ local.slope[:, :2].T
    errors = residuals + drawn_errors(problem, problem.loop.rows(points), random)
    beyond = np.maximum(np.abs(errors) - local.radii[levels], 0)
    sizes = np.linalg.norm(beyond / local.semi_axes[levels], axis=2).max(axis=1)
    assert np.mean(sizes > 1) <= 0.01
    assert np.quantile(sizes, 0.99) > 0.4


def test_the_corrections_cover_a_rough_path_between_the_vertices():
    """Ornstein–Uhlenbeck paths can be drawn exactly, on a grid far finer than the lattice."""
    kernel, fine = simple_kernel("matern", [1.0], 1.0, 0.5), 2**11
    lattice = [kernel], np.ones((1, 1)), np.array([8.0])
    band = BandPlan(0.2, *band_search.narrowest_band(*lattice, 0.2, np.array([1e3])), ())
    decay, random = np.exp(-1 / fine), np.random.default_rng(0)
    paths = random.standard_normal((fine + 1, DRAWS))
    for step in range(fine):
        paths[step + 1] = decay * paths[step] + np.sqrt(1 - decay**2) * paths[step + 1]
    assert band.halvings == [0]
    assert 0.03 < np.mean(np.abs(paths[:: fine // 8]).max(axis=0) > band.factor) < 0.2
    grid = np.arange(fine + 1)
    gaps = [
        np.abs(path - np.interp(grid, grid[:: fine // 8], path[:: fine // 8])).max()
        for path in paths.T
    ]
    assert max(gaps) < band.extras(*lattice)[0] < 20 * max(gaps)


def test_the_band_covers_weights_that_are_off():
    problem = replace(scalar_gp_problem(), uncertainty="fixed")
    (exact,) = problem.model.posteriors
    skewed = replace(exact, weights=exact.weights + 0.02)
    band = band_of(replace(problem, model=replace(problem.model, posteriors=(skewed,))))
    rows = np.linspace(-2, 2, 200)[:, None]
    shift, std = np.abs(skewed.mean(rows) - exact.mean(rows)), np.sqrt(exact.predict(rows)[1])
    assert (shift > band_of(problem).widths(rows, rows)[:, 0]).any()
    assert (band.widths(rows, rows)[:, 0] > shift + 3 * std).all()


def test_more_confidence_widens_the_band_and_nothing_is_claimed_beyond_the_domain():
    rows = np.array([[0.0, 0.0, 0.0], [1.5, 0.0, 0.0], [np.nan, 0.0, 0.0]])
    loose, strict = (band_of(fixed_problem(SMOOTH[0], c)).widths(rows, rows) for c in (0.9, 0.9999))
    assert (1.1 * loose[0] < strict[0]).all()
    assert np.isinf(strict[1:]).all()


def test_an_input_with_no_bound_is_refused():
    problem = fixed_problem(SMOOTH[0])
    law = FormulaLaw((f"1/{problem.states[0]}",), problem.states)
    controller = replace(problem.controller, law=law, limits=[[-np.inf, np.inf]])
    with pytest.raises(ModelError, match="bound on the inputs"):
        band_of(replace(problem, controller=controller))
