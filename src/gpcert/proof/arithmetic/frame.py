"""Coordinates in which an ellipsoid is a ball."""

from functools import cached_property

import numpy as np

from gpcert._base.values import Array, frozen, require, set_array
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid, ball_volume
from gpcert.proof.arithmetic.rounding import (
    DOWN,
    TINY,
    UP,
    gamma,
    inverse_bounds,
    length_upper,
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
    def half_widths_upper(self) -> Array:
        """How far V ≤ 1 reaches from the centre along each axis."""
        return length_upper(np.abs(self.basis) + self.basis_error)

    def level_upper(self, points: Array) -> Array:
        offsets = points - self.center
        with np.errstate(invalid="ignore", over="ignore"):
            rounding = gamma(self.dimension + 2) * (np.abs(offsets) @ np.abs(self.metric).T)
            return length_upper(np.abs(offsets @ self.metric.T) + rounding)

    def box_level_upper(self, radii: Array) -> Array:
        """An upper bound on ‖metric·d‖ over |d| ≤ radii, for each row of radii."""
        gram, error = product_bounds(self.metric.T, self.metric)
        return np.sqrt(np.sum((radii @ (np.abs(gram) + error)) * radii, axis=-1)) * UP + TINY

    def radius_within(self, box: Box) -> float:
        """A level whose set lies in the box; not positive if the centre does not."""
        room = np.minimum(box.high - self.center, self.center - box.low)
        return float((room / self.half_widths_upper).min() * DOWN)

    def points(self, coordinates: Array) -> Array:
        return self.center + coordinates @ self.basis.T

    def volume_lower(self, radius: float) -> float:
        """A lower bound on the volume of V ≤ radius, allowing generously for the determinant."""
        scales = np.abs(self.metric).max(axis=0)
        scaled = self.metric / scales
        spare = 1.0 - 1e-9 - gamma(100 * self.dimension**3) * np.linalg.cond(scaled)
        unit_volume = ball_volume(self.dimension) / abs(np.linalg.det(scaled))
        return float(max(spare, 0.0) * unit_volume * np.prod(radius / scales))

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
