"""A stated ellipsoid, held between two forms that proofs can compute with."""

from functools import cached_property

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import (
    TINY,
    UP,
    gamma,
    is_positive_definite,
    length_upper,
    norm_upper,
)

_WORST_MARGIN = 1e-2


class Gauge:
    """The ellipsoid holds every point with `frame` level V ≤ 1, and lies in center + hull·ball.

    Both inclusions are proved, and are equalities but for rounding.
    """

    def __init__(self, ellipsoid: Ellipsoid) -> None:
        self.ellipsoid, self.center = ellipsoid, ellipsoid.center
        shape, size = ellipsoid.shape, ellipsoid.dimension
        if not ellipsoid.bounded_axes.all():
            raise ProofError("an ellipsoid is unbounded")
        scales = np.sqrt(np.diag(shape))
        scaled = shape / np.outer(scales, scales)
        margin = 1e-11 + gamma(8 * size**3) * np.linalg.cond(scaled)
        if not margin < _WORST_MARGIN:
            raise ProofError("an ellipsoid is too thin for double precision")
        root = np.linalg.cholesky(scaled).T
        metric = root * scales * (1 + margin)
        self.hull = np.linalg.inv(root) / scales[:, None] * (1 + margin)
        identity = np.eye(size)
        if not (exceeds(metric, identity, shape) and exceeds(self.hull, shape, identity)):
            raise ProofError("an ellipsoid is too thin for double precision")
        self.frame = Frame(self.center, metric)

    @cached_property
    def own_reach(self) -> float:
        """An upper bound on V over the ellipsoid: just above one."""
        return self.reach_upper(self)

    def reach_upper(self, other: "Gauge") -> float:
        """An upper bound on this gauge's V over the other's ellipsoid."""
        metric = self.frame.metric
        rounding = gamma(len(metric)) * length_upper((np.abs(metric) @ np.abs(other.hull)).ravel())
        spread = norm_upper(metric @ other.hull) + rounding
        return float((spread + self.frame.level_upper(other.center)) * UP)


def exceeds(outer: Array, inner: Array, floor: Array) -> bool:
    """True only if outerᵀ·inner·outer − floor is certainly positive definite."""
    difference = outer.T @ inner @ outer - floor
    sizes = np.abs(outer).T @ np.abs(inner) @ np.abs(outer) + np.abs(floor)
    error, scales = gamma(2 * len(outer) + 4) * sizes + TINY, np.sqrt(np.diag(floor))
    # This diagonal dominates every symmetric matrix within `error`, whatever the units.
    return bool(is_positive_definite(difference - np.diag(error @ (1 / scales) * scales * UP)))
