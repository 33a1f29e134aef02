"""Building and resizing candidate ellipsoids."""

import math

import numpy as np

from gpcert._base.values import Array
from gpcert.model.questions.reach import MAX_HORIZON
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame


def ellipsoid_of(center: Array, basis: Array) -> Ellipsoid:
    """The set center + basis·(the unit ball)."""
    scales = np.linalg.norm(basis, axis=1)
    metric = np.linalg.inv(basis / scales[:, None]) / scales
    return Ellipsoid(center, metric.T @ metric)


def enlarged(ellipsoid: Ellipsoid, factor: float) -> Ellipsoid:
    return Ellipsoid(ellipsoid.center, ellipsoid.shape / factor**2)


def log_volume(ellipsoid: Ellipsoid) -> float:
    """The logarithm of the volume, less that of the unit ball."""
    return -0.5 * float(np.linalg.slogdet(ellipsoid.shape)[1])


def settling_steps(rate: float, reach: float) -> int:
    """Enough steps at this rate to take a level V ≤ reach down to 1/300."""
    steps = math.log(300 * max(reach, 1.0)) / -math.log(max(rate, 1e-300))
    return min(math.ceil(steps), MAX_HORIZON)


def own_reach(ellipsoid: Ellipsoid) -> float:
    """The level that the proof will give to the ellipsoid's own edge: just above one."""
    return Frame.inside(ellipsoid).reach_upper(Frame.around(ellipsoid))
