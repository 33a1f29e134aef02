import itertools

import numpy as np
import pytest

from gpcert._base.errors import InputError
from gpcert.estimate.quadrature import Rule, stroud_nodes


@pytest.mark.parametrize("dimension", range(1, 8))
def test_strouds_nodes_lie_in_the_cube_with_its_second_moments(dimension):
    nodes = stroud_nodes(dimension)
    assert nodes.shape == (2 * dimension, dimension)
    assert np.abs(nodes).max() < 0.8166
    np.testing.assert_allclose(nodes.T @ nodes / len(nodes), np.eye(dimension) / 3, atol=1e-14)


@pytest.mark.parametrize("dimension", [1, 2, 3, 4])
@pytest.mark.parametrize(("kind", "degree"), [("stroud", 3), ("gauss", 7)])
def test_composed_rules_are_exact_to_their_degree(kind, degree, dimension):
    rule = Rule(kind, (np.array([0.0, 0.3, 1.0]),) * dimension)
    nodes, (grid, *positions) = rule.nodes(), np.unravel_index(np.arange(rule.size), rule.shape)
    weights = np.prod([rule.axes[1][grid, axis, at] for axis, at in enumerate(positions)], axis=0)
    for powers in itertools.product(range(degree + 1), repeat=dimension):
        if sum(powers) <= degree:
            integral = weights @ np.prod(nodes**powers, axis=1)
            assert integral == pytest.approx(1 / np.prod(np.add(powers, 1)), rel=1e-12)


def test_edges_must_be_in_order():
    with pytest.raises(InputError, match="in order"):
        Rule("gauss", (np.array([0.0, 2.0, 1.0]),))
