"""The steps of one propagation. All their moments are kept, and as many distributions as fit."""

from collections.abc import Iterator

import numpy as np

from gpcert._jit.threads import one_blas_thread
from gpcert.estimate.propagation.distributions import Distribution, Mixture, Samples, Step
from gpcert.estimate.propagation.methods import Plan, question_of, steps
from gpcert.estimate.propagation.moments import Moments
from gpcert.model.problem import Problem

_MAX_BYTES = 2**27


class History:
    def __init__(self, problem: Problem, plan: Plan, *, keeps: bool = True) -> None:
        self.problem, self.plan, self.horizon = problem, plan, question_of(problem).horizon
        self.moments = Moments.all_escaped(self.horizon + 1, len(problem.states))
        self._kept: dict[int, Distribution] = {}
        self._bytes, self._room = 0, _MAX_BYTES if keeps else 0
        self._replay: Iterator[tuple[int, Step]] = iter(())
        self._replayed = self.horizon

    def record(self, number: int, step: Step) -> None:
        self.moments.escaped[number] = min(max(1 - step.survival, 0.0), 1.0)
        if step.distribution is None:
            return
        self.moments.mean[number], self.moments.std[number] = step.distribution.moments
        self._bytes += _size(step.distribution) - _size(self._kept.pop(number, None))
        self._kept[number] = step.distribution
        while self._bytes > self._room and len(self._kept) > 1:
            self._bytes -= _size(self._kept.pop(next(iter(self._kept))))

    def distribution(self, wanted: int) -> Distribution | None:
        """One that is not kept is computed again, going on from the last replay if it can."""
        if wanted not in self._kept:
            if wanted <= self._replayed:
                self._replay = enumerate(steps(self.problem, self.plan))
            with one_blas_thread(), np.errstate(all="ignore"):
                for number, step in self._replay:
                    self._replayed = number
                    self.record(number, step)
                    if number == wanted:
                        break
        return self._kept.get(wanted)


def _size(distribution: Distribution | None) -> int:
    if isinstance(distribution, Mixture):
        return 6 * distribution.means.nbytes
    return 2 * distribution.points.nbytes if isinstance(distribution, Samples) else 0
