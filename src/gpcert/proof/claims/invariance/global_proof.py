"""An ellipsoid holds the state with a stated risk, by bounds that hold on all of ℝⁿ.

Derivation: docs/proofs/invariance.md, under "The global inequality".
"""

import numpy as np

from gpcert._base.values import Array, frozen, require, set_array
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma, length_upper, norm_upper
from gpcert.proof.arithmetic.tails import (
    accumulated_risk_upper,
    chi_tail_upper,
    whole_run_risk_upper,
)
from gpcert.proof.enclosure.global_bounds import GlobalBound


@frozen
class GlobalSet:
    """One step maps the ellipsoid into itself, if the noise is within `noise_radius` deviations.

    `multipliers` has one entry for the linear part, one for each of `generators`, and one for
    the noise.
    """

    ellipsoid: Ellipsoid
    noise_radius: float
    multipliers: Array

    def __post_init__(self) -> None:
        require(0 < self.noise_radius < np.inf, "noise_radius must be positive and finite")
        set_array(self, "multipliers", (None,))
        require((self.multipliers > 0).all(), "multipliers must be positive")

    def risk_upper(self, bound: GlobalBound, horizon: int | None) -> float:
        """From any start in the ellipsoid: of being outside at one step, or within the horizon."""
        if not self.stretch_upper(bound) <= 1:
            return 1.0
        if horizon is None:
            return accumulated_risk_upper(len(bound.matrix), self.noise_radius)
        return whole_run_risk_upper(chi_tail_upper(bound.noisy_states, self.noise_radius), horizon)

    def stretch_upper(self, bound: GlobalBound) -> float:
        """The largest level that one step can reach, by Cauchy–Schwarz with these multipliers."""
        metric, hull = Frame.inside(self.ellipsoid).metric, Frame.around(self.ellipsoid).hull
        disturbances, size = generators(bound, self.ellipsoid.center), len(hull)
        if len(self.multipliers) != disturbances.shape[1] + 2:
            return np.inf
        roots = np.sqrt(spread_out(self.multipliers, size))
        noise = np.diag(self.noise_radius * bound.std)
        columns = np.hstack([bound.matrix @ hull, disturbances, noise]) / roots
        errors = gamma(size + 6) * np.abs(columns) + TINY
        matrix_error = bound.matrix_error + gamma(size) * np.abs(bound.matrix)
        errors[:, :size] += matrix_error @ np.abs(hull) / roots[0]
        norm = norm_upper(metric @ columns) + length_upper((np.abs(metric) @ errors).ravel())
        return float(norm * np.sqrt(self.multipliers.sum()) * UP)

    def enlarged(self, factor: float) -> "GlobalSet":
        ellipsoid = Ellipsoid(self.ellipsoid.center, self.ellipsoid.shape / factor**2)
        return GlobalSet(ellipsoid, self.noise_radius, self.multipliers)


def generators(bound: GlobalBound, center: Array) -> Array:
    """Columns g: the next mean is center + A·(x − center) + Σ η·g, with each |η| ≤ 1.

    They are the inputs' bounded parts, the centre's own move, and the sides of a box.
    """
    move = bound.matrix @ center + bound.offset - center
    sizes = np.abs(bound.matrix) @ np.abs(center) + np.abs(bound.offset) + np.abs(center)
    error = bound.matrix_error @ np.abs(center) + gamma(len(center) + 2) * sizes
    return np.hstack([bound.spread, move[:, None], np.diag((bound.radius + error) * UP)])


def spread_out(multipliers: np.ndarray, size: int) -> np.ndarray:
    """A multiplier for each column: the linear part and the noise have `size` columns each."""
    return np.repeat(multipliers, [size] + [1] * (len(multipliers) - 2) + [size])
