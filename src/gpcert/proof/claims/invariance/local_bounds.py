"""One step is enclosed over sets of any size, by a local or a global bound for each state.

Derivation: docs/proofs/invariance.md.
"""

from functools import cached_property

import numpy as np

from gpcert._base.errors import ModelError
from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import UP, gamma
from gpcert.proof.enclosure.closed_loop import Enclosure, Linearisation
from gpcert.proof.enclosure.global_bounds import GlobalBound, global_bound
from gpcert.proof.enclosure.step import Step
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan


class LocalBounds:
    """`Step`, with the global bound wherever that is tighter. Each is prepared when first used."""

    def __init__(
        self, problem: Problem, plan: UncertaintyPlan, mean: Enclosure | None = None
    ) -> None:
        self.problem, self.loop, self.plan, self._mean = problem, problem.loop, plan, mean
        redrawn = () if problem.is_about_fixed_plant else dict(problem.model.learned)
        self.noisy_states = max(1, len({*np.flatnonzero(problem.noise_upper), *redrawn}))

    @cached_property
    def step(self) -> Step:
        return Step(self.problem, self.plan, self._mean)

    @cached_property
    def _global_bound(self) -> GlobalBound | None:
        try:
            return global_bound(self.step.mean.loop)
        except ModelError:
            return None

    def is_unsaturated(self, ellipsoid: Ellipsoid) -> bool:
        """Whether the set lies inside any limits of `saturate`. Enclosures leave those out."""
        limits = self.problem.model.saturation
        return limits is None or Frame.around(ellipsoid).radius_within(limits) >= 1

    def over(
        self, centers: Array, generators: Array, boxes: int, tolerance: Array | float = 0.0
    ) -> Linearisation:
        """As `Step.over`, for generators of the shape (n, k, states)."""
        return self.step.with_band(self.mean_over(centers, generators, boxes, tolerance))

    def mean_over(
        self, centers: Array, generators: Array, boxes: int, tolerance: Array | float = 0.0
    ) -> Linearisation:
        """The same, with no band."""
        found = self.step.mean.over(centers, generators, boxes, tolerance)
        return self._capped(found, centers, np.swapaxes(generators, 1, 2))

    def _capped(self, found: Linearisation, points: Array, sides: Array) -> Linearisation:
        """On a cell many length scales wide, a state's global bound beats its Taylor remainder."""
        bound = self._global_bound
        if bound is None:
            return found
        rounding = gamma(points.shape[1] + 2)
        matrix_error = bound.matrix_error + rounding * np.abs(bound.matrix)
        error = bound.radius + np.abs(bound.spread).sum(axis=1) + rounding * np.abs(bound.offset)
        error = (error + (np.abs(points) + np.abs(sides).sum(axis=2)) @ matrix_error.T) * UP
        better = error < found.error
        return found._replace(
            value=np.where(better, points @ bound.matrix.T + bound.offset, found.value),
            slope=np.where(better[:, :, None], bound.matrix, found.slope),
            spread=np.where(better[:, :, None], 0.0, found.spread),
            error=np.where(better, error, found.error),
        )
