"""Levels, widths and volumes of ellipsoids are bounded, in coordinates where each is a ball.

Derivation: docs/proofs/contraction.md, under "Ellipsoids".
"""

from functools import cached_property

import numpy as np

from gpcert._base.errors import InputError, ProofError
from gpcert._base.values import Array, frozen, require, set_array
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid, ball_volume
from gpcert.proof.arithmetic.rounding import (
    DOWN,
    TINY,
    UNIT,
    UP,
    gamma,
    inverse_bounds,
    length_upper,
    norm_upper,
    product_bounds,
)


@frozen
class Frame:
    """y = metric·(x − center). The level of a point is V(x) = ‖y‖."""

    center: Array
    metric: Array

    def __post_init__(self) -> None:
        set_array(self, "center", (None,))
        set_array(self, "metric", (self.dimension, self.dimension))
        require(np.isfinite(self.basis_error).all(), "metric must be invertible")

    @classmethod
    def inside(cls, ellipsoid: Ellipsoid) -> "Frame":
        """The frame whose set V ≤ 1 lies in the ellipsoid, and equals it but for rounding."""
        return cls._of(ellipsoid, inner=True)

    @classmethod
    def around(cls, ellipsoid: Ellipsoid) -> "Frame":
        """The frame whose set V ≤ 1 holds the ellipsoid, and equals it but for rounding."""
        return cls._of(ellipsoid, inner=False)

    @classmethod
    def _of(cls, ellipsoid: Ellipsoid, *, inner: bool) -> "Frame":
        if not ellipsoid.bounded_axes.all():
            raise ProofError("an ellipsoid is unbounded")
        try:
            return cls(ellipsoid.center, ellipsoid_metric(ellipsoid, inner=inner))
        except InputError:
            raise ProofError("an ellipsoid is too thin for double precision") from None

    @property
    def dimension(self) -> int:
        return len(self.center)

    @cached_property
    def _inverse(self) -> tuple[Array, Array]:
        # The columns carry the states' units, and `inverse_bounds` scales rows.
        inverse, error = inverse_bounds(self.metric.T)
        return np.ascontiguousarray(inverse.T), np.ascontiguousarray(error.T)

    @property
    def basis(self) -> Array:
        """The inverse of `metric`, to within `basis_error` in each entry."""
        return self._inverse[0]

    @property
    def basis_error(self) -> Array:
        return self._inverse[1]

    @cached_property
    def hull(self) -> Array:
        """`basis`, enlarged so that center + hull·(the unit ball) certainly holds V ≤ 1."""
        product, error = product_bounds(self.metric, self.basis)
        # The second `error` covers the rounding of the enlargement itself.
        defect = length_upper((np.abs(product - np.eye(self.dimension)) + 2 * error).ravel())
        if not defect < 0.5:
            raise ProofError("an ellipsoid is too thin for double precision")
        return self.basis * ((1 + 4 * UNIT) / (1 - defect))

    @cached_property
    def half_widths_upper(self) -> Array:
        """How far V ≤ 1 reaches from the centre along each axis."""
        return length_upper(np.abs(self.basis) + self.basis_error)

    def level_upper(self, points: Array) -> Array:
        return _level_upper(self.metric, points - self.center)

    def reach_upper(self, other: "Frame") -> float:
        """An upper bound on this frame's V over the other's `hull`, and so over its set V ≤ 1."""
        return float((other._spread_upper(self.metric) + self.level_upper(other.center)) * UP)

    @cached_property
    def own_reach(self) -> float:
        """An upper bound on V over `hull`: just above one."""
        return self.reach_upper(self)

    def _spread_upper(self, metric: Array) -> Array:
        """An upper bound on ‖metric·(x − center)‖ over `hull`."""
        product, error = product_bounds(metric, self.hull)
        return norm_upper(product) + length_upper(error.ravel())

    def box_level_upper(self, radii: Array) -> Array:
        """An upper bound on ‖metric·d‖ over |d| ≤ radii, for each row of radii."""
        gram, error = product_bounds(self.metric.T, self.metric)
        return np.sqrt(np.sum((radii @ (np.abs(gram) + error)) * radii, axis=-1)) * UP + TINY

    def radius_within(self, region: Box | Ellipsoid) -> float:
        """A level whose set lies in the region; not positive if the centre does not."""
        if isinstance(region, Box):
            margins = np.minimum(region.high - self.center, self.center - region.low)
            return float((margins / self.half_widths_upper).min() * DOWN)
        metric = ellipsoid_metric(region, inner=True)
        margin = 1 - _level_upper(metric, self.center - region.center)
        return float(margin / self._spread_upper(metric) * DOWN)

    def radius_clear_of(self, region: Box | Ellipsoid) -> float:
        """A level whose set misses the region; not positive if none is found."""
        box = bounding_box(region)
        gaps = np.maximum(box.low - self.center, self.center - box.high)
        return float((gaps / self.half_widths_upper).max() * DOWN)

    def points(self, coordinates: Array) -> Array:
        return self.center + coordinates @ self.basis.T

    def volume_lower(self, radius: float) -> float:
        """A lower bound on the volume of V ≤ radius, allowing generously for the determinant."""
        scales = np.abs(self.metric).max(axis=0)
        scaled = self.metric / scales
        share = 1.0 - 1e-9 - gamma(100 * self.dimension**3) * np.linalg.cond(scaled)
        unit_volume = ball_volume(self.dimension) / abs(np.linalg.det(scaled))
        return float(max(share, 0.0) * unit_volume * np.prod(radius / scales))

    def ellipsoid(self, radius: float) -> Ellipsoid:
        """As users write it: a set within V ≤ radius that holds V ≤ radius / `ellipsoid_slack`."""
        shape = self.metric.T @ self.metric + np.diag(self._padding)
        return Ellipsoid(self.center, shape / radius**2)

    @property
    def ellipsoid_slack(self) -> float:
        return float(np.sqrt(1 + 2 * self._padding @ self.half_widths_upper**2) * UP)

    @property
    def _padding(self) -> Array:
        """Covers the rounding of a shape and of its determinant, which a slanted set magnifies."""
        return 4 * self.dimension * gamma(self.dimension + 4) * np.square(self.metric).sum(axis=0)


def ellipsoid_metric(ellipsoid: Ellipsoid, *, inner: bool) -> Array:
    """R for which the set ‖R·(x − center)‖ ≤ 1 lies inside the ellipsoid, or else holds it.

    Free coordinates get columns of zeros. If the ellipsoid is too thin to factorise, the inner
    metric is NaN, which fails any comparison, and the outer one is zero.
    """
    block = np.ix_(ellipsoid.bounded_axes, ellipsoid.bounded_axes)
    shape, metric = ellipsoid.shape[block], np.zeros_like(ellipsoid.shape)
    # Moving the diagonal covers the rounding of Cholesky's method: see `is_positive_definite`.
    margin = 2 * len(shape) * gamma(len(shape) + 2) * np.diag(shape) + TINY**2
    try:
        metric[block] = np.linalg.cholesky(shape + np.diag(margin if inner else -margin)).T
    except np.linalg.LinAlgError:
        metric[block] = np.nan if inner else 0.0
    return metric


def bounding_box(region: Box | Ellipsoid) -> Box:
    """A box that contains the region."""
    if isinstance(region, Box):
        return region
    axes, reach = region.bounded_axes, np.full(region.dimension, np.inf)
    shape = region.shape[np.ix_(axes, axes)]
    # Powers of two scale exactly, and keep the units out of the inverse's error bound.
    scales = np.exp2(-np.round(0.5 * np.log2(np.diag(shape))))
    inverse, error = inverse_bounds(shape * np.outer(scales, scales))
    reach[axes] = np.sqrt(np.abs(np.diag(inverse)) + np.diag(error)) * scales * UP
    center = region.center
    return Box(np.nextafter(center - reach, -np.inf), np.nextafter(center + reach, np.inf))


@np.errstate(invalid="ignore", over="ignore")
def _level_upper(metric: Array, offsets: Array) -> Array:
    """An upper bound on ‖metric·offset‖, for offsets that have been rounded once."""
    rounding = gamma(len(metric) + 2) * (np.abs(offsets) @ np.abs(metric).T)
    return length_upper(np.abs(offsets @ metric.T) + rounding)
