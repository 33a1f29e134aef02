import threading

import numba
import numpy as np
import pytest
from loops import KERNELS, LAWS, random_loop

from gpcert._jit.threads import in_threads
from gpcert.model.sets.box import Box
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.jacobian import jacobian_bounds

DOMAIN = Box([-1, -1], [1, 1])


@pytest.mark.parametrize("kernel", KERNELS)
def test_holds_every_secant(kernel):
    random = np.random.default_rng(0)
    for law, radius in zip(LAWS, (0.2, 0.03, 0.003, 0.0003), strict=True):
        enclosure = Enclosure(random_loop(random, kernel, law), DOMAIN)
        center = 0.2 * DOMAIN.sample(1, random)[0]
        middle, error = jacobian_bounds(enclosure, center, radius * np.eye(2), 2, np.eye(2))
        low, high = (middle - error).min(axis=0), (middle + error).max(axis=0)
        points = center + 0.9 * radius * DOMAIN.sample(50, random)
        for axis, step in enumerate(0.1 * radius * np.eye(2)):
            secants = (enclosure.loop.mean(points + step) - enclosure.loop.mean(points)) / step[
                axis
            ]
            assert ((low[:, axis] - 1e-9 <= secants) & (secants <= high[:, axis] + 1e-9)).all()
    assert (high - low).max() < (
        0.02 if "exponential" in kernel or kernel in ("sum", "matern52") else 0.5
    )


def test_each_thread_reads_its_own_enclosure(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    enclosure, both = Enclosure(random_loop(np.random.default_rng(0)), DOMAIN), threading.Barrier(2)

    def bounds_at(center):
        return jacobian_bounds(enclosure, center, 0.01 * np.eye(2), 2, np.eye(2))

    def together(center):
        both.wait(60)
        return bounds_at(center)

    centers = [np.full(2, -0.5), np.full(2, 0.5)]
    np.testing.assert_array_equal(in_threads(together, centers), [*map(bounds_at, centers)])
