"""Nested and whole-run sets, given sets, and edits to their certificates."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import support
from loops import random_loop
from scipy.stats import norm
from support import formula_model, with_question

import gpcert
from gpcert.app.demos.plants import PLANTS
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.priors import LinearPrior, zero_prior
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.proof.arithmetic.frame import Frame
from gpcert.search.invariance.shapes import enlarged

RUNS = 2000
# Four standard errors of a share near 0.9.
ERROR = 4 * 0.3 / RUNS**0.5


def solve(problem, probability=0.9, **keys):
    result = gpcert.invariant(replace(problem, invariant=InvariantQuestion(probability, **keys)))
    gpcert.check(result)
    return result


def inside_from_the_boundary(result, steps, starts=8):
    """(steps, starts, runs): whether each run is in the set at each step."""
    random, size = np.random.default_rng(0), len(result.problem.states)
    directions = random.standard_normal((starts, size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    states, inside = Frame.inside(result.ellipsoid).points(directions).repeat(RUNS, axis=0), []
    for _ in range(steps):
        mean, std = result.problem.loop.predict(states, random)
        states = mean + std * random.standard_normal(states.shape)
        inside.append(result.contains(states).reshape(starts, RUNS))
    return np.array(inside)


def slow_problem(scale=1.0):
    """x⁺ = 0.93·x + a learned bend, in units of 1/scale."""
    random = np.random.default_rng(0)
    rows = np.linspace(-3, 3, 60)[:, None]
    targets = 0.02 * np.sin(rows[:, 0] + 1) + 0.01 * random.standard_normal(60)
    kernel = simple_kernel("squared_exponential", [1.5 * scale], 0.03 * scale)
    posterior = condition(kernel, rows * scale, targets * scale, (0.01 * scale) ** 2)
    model = gpcert.Model(("x",), (), LinearPrior([[0.93]], [0]), (posterior,), [0.01 * scale])
    return gpcert.Problem(model, None, gpcert.Box([-3 * scale], [3 * scale]))


def clipped_problem(law="linear", **errors):
    loop = random_loop(np.random.default_rng(0), law=law)
    controller = replace(loop.controller, **errors)
    return gpcert.Problem(loop.model, controller, gpcert.Box([-1, -1], [1, 1]))


@functools.cache
def nested():
    return solve(slow_problem())


@functools.cache
def whole_run():
    return solve(clipped_problem(), horizon=30)


def test_water_tanks_are_thousands_of_times_tighter_than_theorem_1(tmp_path):
    problem = gpcert.load_problem(PLANTS["water-tanks"].write(tmp_path, 1)).best_fit
    result = solve(problem)
    assert result.method == "nested"
    assert result.volume < 1e-3 * solve(problem, method="theorem1").volume
    shares = inside_from_the_boundary(result, 4).mean(axis=2)
    assert 0.9 - ERROR < shares.min() < 0.95
    assert "each single step, not the whole run" in result.describe()


def test_a_slow_loop_is_nested_around_its_own_equilibrium():
    result = nested()
    center = result.ellipsoid.center[None]
    assert result.problem.loop.mean(center) == pytest.approx(center, abs=1e-6)
    assert center[0, 0] > 0.1
    assert result.volume < 0.2 * solve(slow_problem(), method="global").volume
    assert 0.9 < inside_from_the_boundary(result, 40, 4).mean(axis=2).min() < 0.98


def test_a_slow_loops_set_allows_for_one_step_from_its_own_edge():
    """Nesting without that would give 19.9, and a true probability of 0.58."""
    radius = solve(support.linear_problem([[0.99]], 1.0)).half_widths[0]
    assert 0.9 < norm.cdf(0.01 * radius) < 0.95


@pytest.mark.parametrize("scale", [1e-6, 1e5])
def test_units_do_not_change_the_set(scale):
    assert solve(slow_problem(scale)).volume == pytest.approx(scale * nested().volume, rel=1e-3)


def test_with_no_stable_equilibrium_the_set_holds_all_that_runs_visit():
    kernel = simple_kernel("squared_exponential", [1.0], 1.0)
    posterior = condition(kernel, [[-1.0], [1.0]], [-10.0, 11.0], 0.01)
    model = gpcert.Model(("x",), (), zero_prior(1, 0), (posterior,), [0.1])
    result = solve(gpcert.Problem(model, None, gpcert.Box([-20], [20])))
    assert result.contains([[1.0], [10.876]]).all()
    assert result.half_widths[0] < 14
    assert inside_from_the_boundary(result, 6, 4).mean(axis=2).min() > 0.9


@pytest.mark.parametrize("law", ["linear", "relu"])
def test_a_clipped_unstable_plant_has_only_a_whole_run_set(law):
    unknown = solve(clipped_problem(law))
    assert unknown.verdict == "unknown"
    assert "horizon" in unknown.reason
    result = solve(clipped_problem(law), horizon=30)
    assert result.method == "local"
    assert 0.9 < inside_from_the_boundary(result, 30).all(axis=0).mean(axis=1).min() < 0.999


def test_one_fixed_plant_has_no_global_set_and_a_wider_local_one():
    problem = replace(slow_problem(), uncertainty="fixed")
    for keys in ({"method": "theorem2"}, {"method": "global", "horizon": 30}):
        assert "known only near its log" in solve(problem, **keys).reason
    result, redrawn = solve(problem, horizon=30), solve(slow_problem(), horizon=30)
    assert 1.2 * redrawn.volume < result.volume < 3 * redrawn.volume
    starts = Frame.inside(result.ellipsoid).points(np.array([[-1.0], [1.0]]))
    simulator = Simulator(problem.loop, problem.domain, "fixed")
    assert simulator.success(starts, 30, "always", result.ellipsoid, runs=500).min() > 0.9
    with pytest.raises(gpcert.ProofError):
        gpcert.check(replace(redrawn, problem=result.problem))


def test_bounded_errors_widen_the_set():
    result = solve(clipped_problem(input_error=np.array([0.02])), horizon=30)
    assert result.volume > 1.5 * whole_run().volume
    assert inside_from_the_boundary(result, 30, 4).all(axis=0).mean(axis=1).min() > 0.9


@pytest.mark.parametrize(
    ("formula", "noise", "verdict"),
    [("x/2 + x**3", 0.01, "proved"), ("x/2 + x**3", 0.2, "unknown"), ("1.001*x", 0.01, "unknown")],
)
def test_whole_runs_of_stated_dynamics(formula, noise, verdict):
    model = formula_model([formula], [noise])
    assert solve(gpcert.Problem(model, None, gpcert.Box([-1], [1])), horizon=50).verdict == verdict


@pytest.mark.parametrize("original", [nested, whole_run])
@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.05, "proved"), (1.5, "proved"), (0.3, "refuted")]
)
def test_a_given_set(original, factor, verdict):
    problem, given = original().problem, enlarged(original().ellipsoid, factor)
    result = solve(problem, horizon=problem.invariant.horizon, set=given)
    assert result.verdict == verdict
    if verdict == "refuted":
        mean, std = problem.predict(result.witness[None])
        after = mean + std * np.random.default_rng(0).standard_normal((RUNS, len(mean[0])))
        assert given.contains(result.witness)
        assert given.contains(after).mean() < 0.9


def test_a_given_set_that_is_true_but_out_of_reach_is_unknown():
    """The first step stays inside with 0.919, and the proof needs a radius of 153."""
    given = gpcert.Ellipsoid([0.0], [[140.0**-2]])
    assert solve(support.linear_problem([[0.99]], 1.0), set=given).verdict == "unknown"


def test_a_refutation_does_not_survive_edits():
    result = solve(slow_problem(), set=enlarged(nested().ellipsoid, 0.3))
    center = nested().ellipsoid.center
    for witness in (center, center + 5):
        with pytest.raises(gpcert.ProofError, match="witness"):
            gpcert.check(replace(result, witness=witness))


def with_level(result, index, **changes):
    levels = list(result.evidence.levels)
    levels[index] = replace(levels[index], **changes)
    return replace(result, evidence=replace(result.evidence, levels=tuple(levels)))


def with_outer(result, outer):
    return replace(result, evidence=replace(result.evidence, outer=outer))


def moved(ellipsoid):
    return replace(ellipsoid, center=ellipsoid.center + Frame.around(ellipsoid).hull[:, -1] / 2)


EDITS = {
    "probability": lambda r: with_question(r, probability=0.97),
    "horizon": lambda r: with_question(r, horizon=None if r.problem.invariant.horizon else 30),
    "set": lambda r: with_question(r, set=enlarged(r.ellipsoid, 0.5)),
    "smaller": lambda r: with_level(r, -1, ellipsoid=enlarged(r.ellipsoid, 0.9)),
    "moved": lambda r: with_level(r, -1, ellipsoid=moved(r.ellipsoid)),
    "noise": lambda r: replace(
        r,
        problem=replace(
            r.problem, model=replace(r.problem.model, noise_std=1.3 * r.problem.model.noise_std)
        ),
    ),
}
NEST_EDITS = {
    "no outer set": lambda r: with_outer(r, None),
    "smaller outer set": lambda r: with_outer(r, r.evidence.outer.enlarged(0.9)),
    "wider noise radius": lambda r: with_outer(r, replace(r.evidence.outer, noise_radius=13.0)),
    "multipliers": lambda r: with_outer(r, replace(r.evidence.outer, multipliers=[1e-3] * 2)),
    "smaller middle level": lambda r: with_level(r, -2, ellipsoid=enlarged(r.ellipsoid, 0.9)),
    "fewer steps": lambda r: with_level(r, 0, steps=1),
    "fixed plant": lambda r: replace(r, problem=replace(r.problem, uncertainty="fixed")),
}


@pytest.mark.parametrize("original", [nested, whole_run])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_claim_is_rejected(original, edit):
    with pytest.raises(gpcert.ProofError):
        gpcert.check(EDITS[edit](original()))


def test_the_claim_is_worded_from_the_evidence_and_not_read_from_the_file():
    reworded = replace(whole_run(), reason="It stays inside for ever.")
    gpcert.check(reworded)
    assert reworded.reason.startswith("From any start in the ellipsoid, the whole run of")


@pytest.mark.parametrize("edit", NEST_EDITS)
def test_an_edited_nest_is_rejected(edit):
    with pytest.raises(gpcert.ProofError):
        gpcert.check(NEST_EDITS[edit](nested()))


def test_a_verdict_needs_its_evidence():
    with pytest.raises(gpcert.InputError, match="evidence"):
        replace(nested(), evidence=None)
    with pytest.raises(gpcert.InputError, match="must rise"):
        replace(nested().evidence.levels[0].mean_cover, shells=[0.5, 0.2])
    with pytest.raises(gpcert.InputError, match="divide the cube"):
        cover = nested().evidence.levels[0].mean_cover
        replace(cover, tree=replace(cover.tree, domain=gpcert.Box([-1], [0.5])))


@pytest.mark.parametrize("original", [nested, whole_run])
def test_a_saved_result_is_the_same(original, tmp_path):
    original().save(tmp_path / "set.gpcert")
    loaded = gpcert.load(tmp_path / "set.gpcert")
    gpcert.check(loaded, original().problem)
    assert loaded.summary() == original().summary()


def test_ctrl_c_leaves_the_global_set():
    def interrupt(stage, _):
        if stage.startswith("Nesting"):
            raise KeyboardInterrupt

    result = gpcert.invariant(nested().problem, progress=interrupt)
    assert (result.verdict, result.method) == ("proved", "global")
    gpcert.check(result)


def test_a_search_given_time_is_no_worse():
    assert gpcert.invariant(nested().problem, seconds=600).volume <= nested().volume
