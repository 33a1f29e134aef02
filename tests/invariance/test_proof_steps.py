"""Each bound under the local proofs, against samples and exact distributions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loops import random_loop
from scipy.stats import ncx2

import gpcert
from gpcert.model.sets.ellipsoid import sample_ball
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.contraction import Cover
from gpcert.proof.claims.drift import Drift, noise_in_metric, stretch_for
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import Level
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan
from gpcert.search.covers import CubeTree
from gpcert.search.invariance.shapes import ellipsoid_of, own_reach

SEEDS = st.integers(0, 2**32 - 1)


def random_ellipsoid(random, radius, offset):
    basis = radius * (np.eye(2) + 0.3 * random.standard_normal((2, 2)))
    return ellipsoid_of(offset * random.standard_normal(2), basis)


def even_cover(dimension, depth):
    tree, leaves = CubeTree(dimension), np.zeros(1, np.int64)
    for _ in range(depth):
        leaves = tree.halve_widest(leaves)
    return Cover(np.ones(0 if depth else 1), tree.cell_tree())


def exactly(matrix):
    return np.vectorize(Fraction, otypes=[object])(matrix)


def is_definite(matrix):
    return matrix[0, 0] > 0 and matrix[0, 0] * matrix[1, 1] > matrix[0, 1] * matrix[1, 0]


@given(SEEDS, st.floats(0, 5))
def test_frames_hold_an_ellipsoid_from_both_sides_in_exact_arithmetic(seed, thinness):
    random = np.random.default_rng(seed)
    turn = np.linalg.qr(random.standard_normal((2, 2)))[0]
    basis = 10 ** random.uniform(-8, 8, (2, 1)) * turn * [1, 10**-thinness]
    ellipsoid = ellipsoid_of(np.zeros(2), basis)
    metric, hull = Frame.inside(ellipsoid).metric, Frame.around(ellipsoid).hull
    shape, metric, hull = map(exactly, (ellipsoid.shape, metric, hull))
    assert is_definite(metric.T @ metric - shape)
    assert is_definite(hull.T @ shape @ hull - exactly(np.eye(2)))
    assert 1 <= own_reach(ellipsoid) < 1 + 1e-8 + 1e-13 * 100**thinness


def test_an_ellipsoid_too_thin_to_bound_is_refused():
    with pytest.raises(gpcert.ProofError, match="too thin"):
        Frame.around(gpcert.Ellipsoid([0, 0], [[1, 1 - 1e-15], [1 - 1e-15, 1]]))


@given(SEEDS, st.integers(1, 4), st.integers(0, 3))
def test_any_shells_and_tree_cover_what_is_asked(seed, dimension, shells):
    random, tree = np.random.default_rng(seed), CubeTree(dimension)
    for _ in range(30):
        tree.split(random.choice(tree.cell_tree().leaves, 1), random.integers(dimension, size=1))
    cover = Cover(np.sort(random.random(shells)), tree.cell_tree())
    inner, radius = np.sort(random.random(2))
    points, lengths = (
        random.standard_normal((200, 1, dimension)),
        random.uniform(inner, radius, 200),
    )
    points *= lengths[:, None, None] / np.linalg.norm(points, axis=2, keepdims=True)
    held = np.zeros(200, bool)
    for cells in cover.batches(inner, radius):
        inside = (np.abs(points - cells.centers) <= cells.halves).all(axis=2)
        inside &= (cells.nearest <= lengths[:, None]) & (lengths[:, None] <= cells.farthest)
        held |= inside.any(axis=1)
    assert held.all()


@settings(max_examples=30)
@given(
    SEEDS,
    st.sampled_from(["squared_exponential", "matern32", "exponential", "sum"]),
    st.sampled_from(["linear", "relu"]),
    st.sampled_from([0, 3, 8]),
    st.sampled_from([0.0, 0.5, 0.9, 1.0]),
    st.sampled_from([0.0, 0.7]),
)
def test_a_drift_holds_at_sampled_states(seed, kernel, law, depth, rate, tilt):
    random = np.random.default_rng(seed)
    loop = random_loop(random, kernel, law)
    problem = gpcert.Problem(loop.model, loop.controller, gpcert.Box([-1, -1], [1, 1]))
    local = LocalBounds(problem, UncertaintyPlan())
    region = Frame.around(random_ellipsoid(random, 10 ** random.uniform(-2, 1), 0.05))
    ellipsoid, cover = random_ellipsoid(random, 0.1, 0.01), even_cover(2, depth)
    drift = Level(ellipsoid, rate, tilt, 1, cover, cover).drift(local, region)
    frame = Frame.inside(ellipsoid)

    points = region.points(sample_ball(3000, 2, random))
    means, std = loop.predict(points)
    before = np.linalg.norm((points - frame.center) @ frame.metric.T, axis=1)
    after = (means - frame.center) @ frame.metric.T
    noise = (frame.metric * std[:, None] ** 2) @ frame.metric.T
    tilted = np.linalg.solve(np.eye(2) - tilt * noise / drift.largest, after[..., None])[..., 0]
    excess = np.sqrt(np.sum(after * tilted, axis=1)) - rate * before
    largest = np.linalg.eigvalsh(noise).max()
    assert excess.max() <= drift.offset
    assert largest <= drift.largest * 1.001
    assert np.trace(noise, axis1=1, axis2=2).max() <= drift.total * 1.001
    if (depth, tilt, kernel) == (8, 0, "squared_exponential") and region.hull.max() < 1:
        # A cell at the edge reaches past the ball by up to its diagonal, which is 0.18.
        assert drift.offset < max(excess.max(), 0) + 0.2 * before.max()


@given(st.floats(0, 0.999), st.floats(0.01, 3), st.integers(1, 6))
def test_one_steps_risk_is_above_the_exact_one(mean, share, noisy):
    std = share * (1 - mean)
    drift = Drift(mean, 0.0, std**2, noisy * std**2, noisy)
    assert ncx2.sf(1 / std**2, noisy, (mean / std) ** 2 + 1e-12) <= drift.step_risk(1.0) + 1e-12


def test_one_steps_risk_is_nearly_exact_in_a_slow_loop():
    drift = Drift(0.999, 0.0, 0.0005**2, 3 * 0.0005**2, 3)
    assert drift.step_risk(1.0) < 1.05 * ncx2.sf(4e6, 3, 1998.0**2)


@pytest.mark.parametrize("start", [[1.0, 0.0], [0.0, 1.0], [0.8, 0.6]])
def test_a_tilt_proves_what_the_plain_drift_cannot_and_stays_above_simulation(start):
    matrix, std, random = np.diag([0.97, 0.2]), np.array([0.012, 0.1]), np.random.default_rng(0)
    risks = {}
    for tilt in (0.0, 0.8):
        rate = np.linalg.norm(stretch_for(np.eye(2), std, tilt) @ matrix, 2)
        drift = Drift(rate, 0.0, *noise_in_metric(np.eye(2), std), 2, tilt)
        risks[tilt] = drift.exceedance(1.0, 1.0, 20)
    assert risks[0.8][5] < 0.3 < risks[0.0][5]
    states = np.tile(start, (20_000, 1))
    for risk in risks[0.8][1:]:
        states = states @ matrix + std * random.standard_normal(states.shape)
        assert np.mean(np.linalg.norm(states, axis=1) > 1) <= risk
