"""Builders that tests share."""

from pathlib import Path

import numpy as np
import pytest
from numpy.typing import ArrayLike

from gpcert.gp.kernels import simple_kernel
from gpcert.gp.posterior import condition
from gpcert.problem.problem import Problem
from gpcert.sets.box import Box
from gpcert.system.model import Model
from gpcert.system.priors import LinearPrior, zero_prior

ROOT = Path(__file__).resolve().parent.parent


def shared(relative: str) -> Path:
    """A file of the optional data in `../shared`. The test is skipped without it."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def linear_problem(matrix: ArrayLike, noise_std: float, radius: float = 1, **questions) -> Problem:
    """x⁺ = matrix·x + noise on the cube of that radius, with no GP and no inputs."""
    count = len(np.asarray(matrix))
    states = tuple(f"x{number}" for number in range(1, count + 1))
    prior = LinearPrior(matrix, np.zeros(count))
    model = Model(states, (), prior, (None,) * count, np.full(count, noise_std))
    return Problem(model, None, Box(np.full(count, -radius), np.full(count, radius)), **questions)


def scalar_gp_problem(**questions) -> Problem:
    """A GP that has learned x⁺ = sin(x)/2 on [−2, 2] from 30 noisy steps."""
    random = np.random.default_rng(0)
    rows = random.uniform(-2, 2, (30, 1))
    targets = 0.5 * np.sin(rows[:, 0]) + 0.02 * random.standard_normal(30)
    posterior = condition(simple_kernel("squared_exponential", [1.5], 0.5), rows, targets, 0.02**2)
    model = Model(("x",), (), zero_prior(1, 0), (posterior,), [0.02])
    return Problem(model, None, Box([-2], [2]), **questions)
