"""A slice of the campaign finds no fault, and the hunt finds faults that are planted."""

from dataclasses import replace

import numpy as np
import pytest
from support import linear_problem

import gpcert
from campaign.oracle import Oracle
from campaign.questions import layout_of, problem_of
from campaign.running import hunt, run_loop
from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.priors import FormulaPrior
from gpcert.model.problem import Problem
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.questions.stability import Settle, StabilityQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid


def test_a_slice_of_the_campaign_finds_no_fault():
    # Each layout is compiled anew, which takes far longer than its loops do.
    layouts = (1, 1, 0), (1, 1, 1)
    records = [run_loop(seed) for seed in range(130) if layout_of(seed) in layouts]
    assert not [record for record in records if record.verdict == "crashed"]
    assert not [record for record in records if any(x.violation for x in record.findings)]
    assert sum(record.verdict == "proved" for record in records) > len(records) / 3


def test_evidence_of_convergence_found_with_a_margin_also_holds_without_it():
    # With the search's margin, this loop has multipliers that the proof itself refuses.
    record = run_loop(207)
    assert record.verdict == "proved"
    assert not any(finding.violation for finding in record.findings)


def test_the_oracle_and_gpcert_agree_on_one_step():
    for seed in range(60):
        problem = problem_of(seed)
        points = problem.domain.sample(5, np.random.default_rng(seed))
        gaps = np.subtract(Oracle(problem).predict(points), problem.loop.predict(points))
        assert np.abs(gaps / problem.domain.widths).max() < 1e-6, seed


def violated(result):
    return {finding.claim for finding in hunt(result, 0) if finding.violation}


def asking(result, **changes):
    """The same evidence, passed off as the answer to another question."""
    question = replace(getattr(result.problem, result.section), **changes)
    return replace(result, problem=replace(result.problem, **{result.section: question}))


def cubic(strength=1.0, input_error=0.0):
    """x⁺ = x/2 + strength·x³, whose basin ends at ±√(1/(2·strength))."""
    model = Model(("x",), ("u",), FormulaPrior((f"1.2*x + u + {strength}*x**3",)), [None], [0])
    controller = Controller(LinearLaw([[-0.7]]), [0], [0], [[-2, 2]], None, [input_error])
    question = StabilityQuestion([0], None, Settle([0.01], 1), [[0.01]])
    return Problem(model, controller, Box([-1], [1]), question)


@pytest.fixture(scope="module")
def basin():
    return gpcert.stability(cubic())


def test_a_region_that_is_one_percent_too_wide_is_found(basin):
    assert not violated(basin)
    assert "region" in violated(replace(basin, problem=cubic(strength=1.02)))


def test_too_brisk_a_core_is_found_in_each_claim_that_rests_on_it(basin):
    brisk = replace(basin.basin.core, rate=0.45)
    planted = replace(
        basin, basin=replace(basin.basin, core=brisk), settle_core=brisk, disturbance_core=brisk
    )
    claims = {"core", "settle", "disturbance", "largest disturbance", "largest multiple"}
    assert claims <= violated(planted)


def test_wider_gain_margins_are_found(basin):
    planted = replace(basin, gain_margins=basin.gain_margins * [1, 1.01])
    assert violated(planted) == {"gain margins"}


def test_larger_bounded_errors_are_found():
    result = gpcert.stability(cubic(input_error=0.01))
    assert not violated(result)
    assert "region" in violated(replace(result, problem=cubic(input_error=0.015)))


def test_a_false_refutation_of_stability_is_found(basin):
    assert violated(type(basin)(basin.problem, "refuted", "")) == {"refutation"}


@pytest.fixture(scope="module")
def grid():
    question = ReachQuestion(3, 0.9, "always", Box([-0.5, -0.5], [0.5, 0.5]), method="grid")
    return gpcert.reach(linear_problem([[0.8, 0.2], [-0.2, 0.8]], 0.1, reach=question))


def test_grid_bounds_that_are_three_percent_off_are_found(grid):
    assert not violated(grid)
    bounds = replace(grid.grid, lower=grid.grid.lower + 0.03, upper=grid.grid.upper - 0.03)
    assert {"lower", "upper", "region"} <= violated(replace(grid, grid=bounds))


def test_with_one_state_a_thousandth_is_found():
    question = ReachQuestion(3, 0.9, "end", Box([-0.3], [0.3]), method="grid")
    result = gpcert.reach(linear_problem([[0.8]], 0.1, reach=question))
    planted = replace(result, grid=replace(result.grid, lower=result.grid.lower + 1e-3))
    assert "bounds by quadrature" in violated(planted)


def test_tubes_for_too_little_noise_are_found():
    target, start = Box([-0.2], [0.2]), (Box([-0.1], [0.1]),)
    question = ReachQuestion(2, 0.9, "end", target, start=start, method="tubes")
    result = gpcert.reach(linear_problem([[0.8]], 0.04, reach=question))
    assert not violated(result)
    planted = replace(result, problem=linear_problem([[0.8]], 0.06, reach=question))
    assert {"region", "start", "query"} <= violated(planted)


def test_a_volume_that_is_three_percent_too_large_is_found(basin):
    planted = replace(basin, basin=replace(basin.basin, cells=replace(basin.basin.cells)))
    vars(planted.basin.cells)["volume_lower"] = 1.03 * basin.volume
    assert violated(planted) == {"volume"}


@pytest.mark.parametrize("horizon", [None, 1])
def test_an_invariant_set_for_too_high_a_probability_is_found(horizon):
    result = gpcert.invariant(
        linear_problem([[0.1]], 0.1, invariant=InvariantQuestion(0.8, horizon))
    )
    assert not violated(result)
    assert violated(asking(result, probability=0.95))


def test_a_set_that_leaves_out_the_fixed_plants_error_is_found():
    problem = linear_problem([[0.1]], 0.1, invariant=InvariantQuestion(0.9, 1))
    posterior = condition(simple_kernel("squared_exponential", [0.5], 0.15), [[0.9]], [0], 1e-4)
    unsure = replace(problem, model=replace(problem.model, posteriors=[posterior]))
    result = gpcert.invariant(problem)
    planted = replace(result, problem=replace(unsure, uncertainty="fixed"))
    assert violated(planted) == {f"set by {result.method}", "drawn plants"}


def test_a_false_refutation_of_an_invariant_set_is_found():
    question = InvariantQuestion(0.9, set=Ellipsoid([0], [[100]]))
    result = gpcert.invariant(linear_problem([[0.5]], 0.1, invariant=question))
    assert (result.verdict, violated(result)) == ("refuted", set())
    assert violated(asking(result, probability=0.58)) == {"refutation"}
