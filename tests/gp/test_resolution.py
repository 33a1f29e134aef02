"""Certificates do not store their lattices, so a change of these would break saved files."""

import numpy as np
import pytest
from loops import KERNELS

from gpcert.model.gp.posterior import Posterior
from gpcert.proof.enclosure.mean.packing import pack_means


@pytest.mark.parametrize(
    ("kernel", "order", "nodes_per_length_scale"),
    [
        ("squared_exponential", 7, [1, 2, 8, 32, 128]),
        ("rational_quadratic", 7, [2, 4, 16, 64, 256]),
        ("matern52", 5, [1, 2, 8, 32, 64]),
        ("matern32", 5, [1, 8, 32, 256, 2048]),
        ("matern_2", 1, [8, 128, 2048, 2**16, 2**20]),
    ],
)
def test_the_lattices_are_those_of_saved_certificates(kernel, order, nodes_per_length_scale):
    gp = Posterior(KERNELS[kernel](np.ones(3)), np.eye(3), np.zeros(3), np.ones(3), [30, -50, 10])
    lattices = pack_means([(0, gp)], np.ones(1), np.zeros(3)).levels[0, 4:44:8]
    assert (lattices["order"] == order).all()
    assert (1 / lattices["spacing"]).tolist() == nodes_per_length_scale
