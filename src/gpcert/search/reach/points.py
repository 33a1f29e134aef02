"""Lower bounds and estimates of success, for the single starts that a user queries."""

import numpy as np

from gpcert._base.values import Array
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem
from gpcert.proof.claims.reach.events import question_of
from gpcert.proof.claims.reach.tube_bounds import TubePlan
from gpcert.search.reach.prover import TubeProver

_CLOSE = 0.03  # between bounds this near, their middle is as good as a simulation
# The runs simulated from each start: at first, and again if only some succeeded. One fixed plant
# gets fewer, since its steps cost more.
_RUNS = {"redrawn": (64, 960), "fixed": (32, 160)}
_MAX_STEPS = 2000
_POINTS_PER_BATCH = 1024


class PointBounds:
    """A prover of lower bounds, and a simulator for estimates."""

    def __init__(self, problem: Problem, plan: TubePlan | None = None) -> None:
        self._question, self.prover = question_of(problem), TubeProver(problem, plan=plan)
        self._simulator = Simulator(problem.loop, problem.domain, problem.uncertainty)
        self._runs = _RUNS["fixed" if problem.is_about_fixed_plant else "redrawn"]

    def estimate(self, points: Array, lower: Array, upper: Array) -> Array:
        """The middle of the bounds or, where they are far apart, a simulation."""
        estimate = 0.5 * (lower + upper)
        apart = np.flatnonzero(upper - lower > _CLOSE)
        for first in range(0, len(apart), _POINTS_PER_BATCH):
            batch = apart[first : first + _POINTS_PER_BATCH]
            estimate[batch] = self._share(points[batch], self._runs[0], seed=0)
            mixed = batch[(estimate[batch] > 0) & (estimate[batch] < 1)]
            estimate[mixed] = self._share(points[mixed], self._runs[1], seed=1)
        return estimate

    def _share(self, points: Array, runs: int, seed: int) -> Array:
        question = self._question
        steps = int(min(question.horizon, _MAX_STEPS))
        return self._simulator.success(
            points, steps, question.when, question.target, question.avoid, runs, seed
        )
