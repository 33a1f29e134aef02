import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, HalfspaceIntersection

from gpcert.proof.arithmetic.cut_volumes import cut_volumes_lower
from gpcert.proof.arithmetic.cuts import add_cut, implies
from gpcert.proof.arithmetic.zonotope import fold_into_ellipsoid

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(1, 5))
def test_implies_agrees_with_a_linear_programme(seed, size):
    random = np.random.default_rng(seed)
    known = np.append(random.standard_normal(size), 0.0)
    known[-1] = random.uniform(-0.9, 0.9) * np.abs(known).sum()
    wanted = known[:-1] + 0.3 * random.standard_normal(size)
    highest = -linprog(-wanted, known[None, :-1], known[-1:], bounds=(-1, 1)).fun
    assert not implies(known, np.append(wanted, highest - 1e-6))
    if highest < np.abs(wanted).sum() - 1e-6:
        assert implies(known, np.append(wanted, highest + 1e-6))


@given(seeds)
def test_stored_planes_imply_all_that_were_added(seed):
    random = np.random.default_rng(seed)
    wanted = np.array([1, 0.5, -0.3, 0.2]) + 0.2 * random.standard_normal((8, 4))
    planes, count = np.zeros((9, 4), np.float32), 0
    for plane in wanted:
        count = add_cut(planes, count, plane)
    assert all(any(implies(stored, plane) for stored in planes[:count]) for plane in wanted)


@given(seeds, st.integers(2, 4), st.integers(1, 4))
def test_volume_is_a_tight_lower_bound(seed, size, count):
    random = np.random.default_rng(seed)
    normals = random.standard_normal((count, size)) * (random.random((count, size)) > 0.2)
    planes = np.column_stack([normals, random.uniform(0.05, 1, count)]).astype(np.float32)
    faces = np.column_stack([np.vstack([np.eye(size), -np.eye(size)]), np.ones(2 * size)])
    halfspaces = np.vstack([planes[normals.any(axis=1)], faces]) * np.append(np.ones(size), -1)
    exact = ConvexHull(HalfspaceIntersection(halfspaces, np.zeros(size)).intersections).volume
    low = np.full((1, size), 299.0)
    found = cut_volumes_lower(low, low + 2, planes, np.array([0, count]), np.array([0]), 0.0)[0]
    shortfall = {2: 0.01, 3: 0.03, 4: 0.1}[size]  # of the cell
    assert exact - shortfall * 2**size <= found <= exact


@given(seeds, st.integers(1, 4))
def test_folding_holds_the_sum_of_the_sets(seed, size):
    random = np.random.default_rng(seed)
    scales = 10.0 ** random.integers(-6, 6, size)
    segments, old = (
        random.standard_normal((3, size)) * scales,
        random.standard_normal((size, size)) * scales,
    )
    new = old.copy()
    fold_into_ellipsoid((0,) * size, np.diag(1 / scales), segments, new)
    directions = random.standard_normal((size, 200)) / scales[:, None]
    needed = np.abs(segments @ directions).sum(axis=0) + np.linalg.norm(old @ directions, axis=0)
    reach = np.linalg.norm(new @ directions, axis=0)
    assert (needed <= reach).all()
    assert (reach / needed).min() == pytest.approx(1, abs=0.3)
