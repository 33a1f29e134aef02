"""Builders that tests share."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.typing import ArrayLike

from gpcert._base import archive
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.priors import FormulaPrior, LinearPrior, zero_prior
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.results.base import Result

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


def formula_model(formulas: Sequence[str], noise_std: ArrayLike) -> Model:
    """Known dynamics of x, or of x and y, with no GP and no inputs."""
    count = len(formulas)
    return Model(("x", "y")[:count], (), FormulaPrior(tuple(formulas)), (None,) * count, noise_std)


def with_question(result: Result, **changes) -> Result:
    """The same result, passed off as the answer to a changed question."""
    question = replace(getattr(result.problem, result.section), **changes)
    return replace(result, problem=replace(result.problem, **{result.section: question}))


def scalar_gp_problem(**questions) -> Problem:
    """A GP that has learned x⁺ = sin(x)/2 on [−2, 2] from 30 noisy steps."""
    random = np.random.default_rng(0)
    rows = random.uniform(-2, 2, (30, 1))
    targets = 0.5 * np.sin(rows[:, 0]) + 0.02 * random.standard_normal(30)
    posterior = condition(simple_kernel("squared_exponential", [1.5], 0.5), rows, targets, 0.02**2)
    model = Model(("x",), (), zero_prior(1, 0), (posterior,), [0.02])
    return Problem(model, None, Box([-2], [2]), **questions)


SCALAR_PROBLEM = """
[model]
data = "log.csv"
states = ["x"]
next_states = ["x_next"]
prior_mean = "zero"
lengthscales = [[1.5]]
signal_std = [0.5]
noise_std = [0.05]

[domain]
box = [[-2, 2]]

[stability]
target = [0]

[reach]
target = { box = [[-0.3, 0.3]] }
horizon = 3
probability = 0.9

[invariant]
probability = 0.9

[propagate]
mean = [1.0]
std = [0.1]
horizon = 5

[stationary]
"""


def write_scalar_problem(folder: Path, text: str = SCALAR_PROBLEM) -> Path:
    """A problem file with every section, and its log of x⁺ = sin(x)/2 + noise."""
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 60)
    log = np.column_stack([x, random.normal(0.5 * np.sin(x), 0.05)])
    np.savetxt(folder / "log.csv", log, delimiter=",", header="x,x_next", comments="")
    path = folder / "problem.toml"
    path.write_text(text, encoding="utf-8")
    return path


def saved_and_opened(value, folder):
    archive.write(folder / "saved", value)
    with archive.opened(folder / "saved") as file:
        return file.value(file.content, type(value))
