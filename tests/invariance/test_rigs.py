"""Invariant sets of one fixed plant hold for the worst plant in the band, and on physical ones."""

from dataclasses import replace

import numpy as np
import pytest
from bands import banded_problem, semi_axes
from campaign.running import hunt
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from support import shared

import gpcert
from gpcert.app.demos.plants import PLANTS
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.contraction import Cells, outward_growth
from gpcert.proof.claims.drift import Drift
from gpcert.proof.claims.invariance.disturbances import Disturbances, SplitStep, error_beyond
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan
from gpcert.search.invariance.shapes import enlarged

seeds = st.integers(0, 2**32 - 1)
SKEWED = np.array([[0.92, 0.3], [0.0, 0.4]])


def solve(problem, probability=0.9, **keys):
    result = gpcert.invariant(replace(problem, invariant=InvariantQuestion(probability, **keys)))
    gpcert.check(result)
    return result


def edge_of(result, count=64):
    directions = np.random.default_rng(0).standard_normal((count, len(result.problem.states)))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return Frame.inside(result.ellipsoid).points(directions)


def inside(result, step, steps, runs=1000):
    """(steps, starts, runs): whether each run from the set's edge is in it at each step."""
    states, held = edge_of(result).repeat(runs, axis=0), []
    for _ in range(steps):
        states = step(states)
        held.append(result.contains(states).reshape(-1, runs))
    return np.array(held)


def worst_plant(result):
    """It pushes outward as hard as the band allows, and has the most noise."""
    problem, ellipsoid, random = result.problem, result.ellipsoid, np.random.default_rng(0)
    axes = semi_axes(problem, result.plan)

    def step(states):
        means = problem.loop.mean(states)
        push = (means - ellipsoid.center) @ ellipsoid.shape * axes
        push /= np.linalg.norm(push, axis=1, keepdims=True)
        return random.normal(means + axes * push, problem.noise_upper)

    return step


@settings(max_examples=50)
@given(seeds)
def test_a_levels_band_and_its_error_hold_a_cells(seed):
    random = np.random.default_rng(seed)
    band = random.uniform(0.5, 1.5, 3) * (random.random(3) > 0.2)
    widths, error = random.uniform(0, [[[1.2]], [[random.choice([0.05, 1])]]], (2, 20, 3))
    directions = np.abs(np.vstack([np.eye(3), random.standard_normal((200, 3))])).T
    needed = np.sqrt(widths**2 @ directions**2) + error @ directions
    left = error_beyond(band, widths, error)
    assert (needed <= np.sqrt(band**2 @ directions**2) + left @ directions).all()
    assert not error_beyond(band, 0.5 * band[None], 0.2 * band[None]).any()


@settings(max_examples=50)
@given(seeds)
def test_an_error_adds_at_most_its_outward_growth(seed):
    random = np.random.default_rng(seed)
    center = random.standard_normal(3)
    sides, errors = random.standard_normal((2, 3, 3)) * 10 ** random.uniform(-3, 0, (2, 1, 1))
    means = center + np.clip(random.normal(0, 3, (500, 3)), -1, 1) @ sides.T
    moves = random.choice([-1, 1], (500, 3)) @ errors.T
    length = np.linalg.norm(moves, axis=1).max(keepdims=True)
    growth = np.linalg.norm(means + moves, axis=1) - np.linalg.norm(means, axis=1)
    assert growth.max() <= outward_growth(center[None], sides[None], errors[None], length)[0]


def test_an_error_across_the_mean_adds_almost_nothing():
    across, sides = np.array([[[0, 0], [0, 0.01]]]), np.full((1, 2, 2), 1e-3)
    assert outward_growth(np.array([[1.0, 0]]), sides, across, np.array([0.01]))[0] < 1e-4


@pytest.mark.parametrize(("tilt", "band_tilt"), [(0, 0), (0, 0.1), (0.1, 0.1), (0.5, 0.4)])
@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_a_drifts_risks_are_above_those_of_a_constant_push(rate, tilt, band_tilt):
    std, band, steps = 0.1, 0.35, np.arange(1, 21)
    stretched = rate / np.sqrt(1 - tilt - band_tilt)
    drift = Drift(stretched, 0.0, std**2, std**2, 1, tilt, band, band_tilt)
    means = rate**steps + band * (1 - rate**steps) / (1 - rate)
    truth = norm.sf(1, means, std * np.sqrt((1 - rate ** (2 * steps)) / (1 - rate**2)))
    assert (truth <= drift.exceedance(1.0, 1.0, 20)[1:]).all()
    assert truth[0] <= drift.step_risk(1.0) == pytest.approx(drift.enlarged(1).step_risk(1.0))
    assert 0.9 * 10**5 * truth[-1] <= drift.long_run_risk(1.0, 1.0, 10, 10**5)
    assert truth[0] <= drift.long_run_risk(1.0, 1.0, 10, 10)
    assert drift.enlarged(2).band == pytest.approx(band / 2)


@pytest.fixture(scope="module")
def skewed():
    return banded_problem(SKEWED, [0.002, 0.01], [0.0005, 0.002], doubt=1.2)


@pytest.mark.parametrize("horizon", [None, 30])
def test_the_worst_plant_in_the_band_comes_close_to_the_claim(skewed, horizon):
    result = solve(skewed, horizon=horizon)

    def least_share(result):
        held = inside(result, worst_plant(result), 30, 400)
        return (held.all(axis=0) if horizon else held).mean(axis=-1).min()

    assert least_share(result) > 0.9
    last = result.evidence.levels[-1]
    smaller = replace(last, ellipsoid=enlarged(last.ellipsoid, 0.6))
    evidence = replace(result.evidence, levels=(*result.evidence.levels[:-1], smaller))
    assert least_share(replace(result, evidence=evidence)) < 0.9
    assert evidence.risk_upper(LocalBounds(skewed, result.plan), horizon) > 0.1


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0, 1.2])
def test_any_band_that_a_level_stores_is_sound(share):
    problem = banded_problem(np.zeros((2, 2)), 0.02, 0.02)
    result = solve(problem, horizon=1, set=Ellipsoid([0, 0], np.eye(2) / 0.22**2))
    (level,), axes = result.evidence.levels, semi_axes(problem, result.plan)
    parts = Disturbances(share * axes, 0.0, np.zeros((2, 0)))
    level = replace(level, ellipsoid=enlarged(level.ellipsoid, 0.7), disturbances=parts, tilt=0.0)
    nest = replace(result.evidence, levels=(level,))
    assert norm.sf(0.154, axes[0], 0.02) <= nest.risk_upper(LocalBounds(problem, result.plan), 1)


def test_each_step_is_claimed_for_as_long_as_the_log_allows():
    def within(support):
        return solve(banded_problem([[0.0]], 0.02, 0.002, support=support))

    wide, narrow = within(0.5), within(0.11)
    assert wide.valid_steps == wide.summary()["valid_steps"] == 10**9
    assert "up to step 1,000,000,000" in wide.reason and wide.half_widths[0] < 0.05
    # A plant may keep for ever a run that has once left the log's range.
    leaving = norm.sf(0.11, semi_axes(narrow.problem, narrow.plan)[0], 0.02)
    assert 3e-4 < narrow.valid_steps * leaving < 0.1
    with pytest.raises(gpcert.ProofError):
        replace(narrow, evidence=replace(narrow.evidence, valid_steps=10**7)).verify()
    with pytest.raises(gpcert.ProofError, match="another kind"):
        replace(wide, evidence=replace(wide.evidence, valid_steps=None)).verify()
    assert within(0.05).verdict == "unknown"


def test_a_given_set_is_proved_or_refuted_for_the_rig():
    problem = banded_problem([[0.5]], 0.02, 0.002, doubt=1.5)
    halves = (0.3, 0.15, 0.01)
    found = [solve(problem, set=Ellipsoid([0], [[half**-2]])) for half in halves]
    assert [result.verdict for result in found] == ["proved", "proved", "refuted"]
    assert found[1].valid_steps == 10**9
    assert "a small risk of their own" in found[1].describe()
    # With the least noise that the log allows, this set holds its next state with 0.93.
    quiet = banded_problem([[0.0]], 0.02, 1e-5, doubt=1.5)
    assert solve(quiet, set=Ellipsoid([0], [[0.024**-2]])).verdict == "unknown"


def test_sensor_noise_counts_as_noise_and_not_as_an_error():
    model = {"states": ["x"], "inputs": ["u"], "prior_mean": {"A": [[0.9]], "B": [[1]]}}
    sections = {
        "model": model | {"noise_std": [0.01], "sensor_std": [0.05]},
        "controller": {"type": "linear", "gain": [[-0.6]]},
        "domain": {"box": [[-1, 1]]},
    }
    result = solve(gpcert.make_problem(sections), horizon=1)
    least = norm.isf(0.1) * np.hypot(0.01, 0.03) / 0.7
    assert least < result.half_widths[0] < 1.4 * least
    (level,) = result.evidence.levels
    blind = replace(level, disturbances=replace(level.disturbances, sensor_gains=[[0.0]]))
    with pytest.raises(gpcert.ProofError):
        replace(result, evidence=replace(result.evidence, levels=(blind,))).verify()


@pytest.mark.parametrize(("rate", "offset"), [(0.3, 0.06), (0.35, 0.06), (0.425, 0.02)])
def test_an_error_that_sees_the_noise_is_not_set_against_the_contraction(rate, offset):
    """At x = 0.8, half of the sensor's effect of ±0.12 is taken as noise, and half as an error."""
    model = {"states": ["x"], "inputs": ["u"], "prior_mean": {"A": [[0.9]], "B": [[1]]}}
    sections = {
        "model": model | {"noise_std": [0.01], "sensor_std": [0.05]},
        "controller": {"type": "linear", "gain": [[-0.6]]},
        "domain": {"box": [[-1, 1]]},
    }
    local = LocalBounds(gpcert.make_problem(sections), UncertaintyPlan(sensor_radius=4.0))
    step = SplitStep(local, Disturbances([0.0], 0.0, [[-0.06]]))
    frame, point = Frame([0.0], [[1.0]]), np.array([[0.8]])
    found = step.offsets(frame, Cells.of_boxes(point, point), frame, np.eye(1), [rate])
    assert found.item() == pytest.approx(offset, abs=1e-4)


def test_a_set_that_passes_a_limit_of_saturate_is_neither_proved_nor_refuted():
    problem = banded_problem([[0.5]], 0.02, 0.002)

    def limited(limit):
        limits = Box([-limit], [limit])
        return replace(problem, model=replace(problem.model, saturation=limits))

    for half, verdict in ((0.3, "proved"), (0.01, "refuted")):
        given = Ellipsoid([0], [[half**-2]])
        result = solve(limited(1.0), set=given, horizon=5)
        assert result.verdict == verdict
        narrow = replace(result.problem, model=limited(0.9 * half).model)
        assert gpcert.invariant(narrow).verdict == "unknown"
        with pytest.raises(gpcert.ProofError):
            replace(result, problem=narrow).verify()
    with pytest.raises(gpcert.ProofError, match="domain reaches beyond"):
        gpcert.check(replace(result, problem=replace(result.problem, model=limited(0.9).model)))


@pytest.mark.parametrize(("name", "most"), [("bistable", 0.33), ("water-tanks", 0.05)])
def test_the_demos_sets_hold_on_their_physical_plants(name, most):
    plant, random = PLANTS[name], np.random.default_rng(0)
    result = solve(plant.problem())
    loop, size = result.problem.loop, len(plant.noise_std)
    assert result.problem.uncertainty == "fixed" and result.half_widths.max() < most
    held = inside(result, lambda x: plant.step(x, loop.rows(x)[:, size:], random), 10, 300)
    assert held.mean(axis=2).min() > 0.9


def test_the_cart_pole_has_a_set():
    problem = gpcert.load_problem(shared("problems/cart-pole.toml"))
    result = solve(replace(problem, uncertainty="fixed"), horizon=20)
    assert result.volume < 0.002 * problem.domain.volume
    assert not [finding for finding in hunt(result, 0) if finding.violation]
