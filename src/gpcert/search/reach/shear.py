"""Slanting a region's cells to suit the loop.

A box's sides may all grow along the same slow mode, so its tube is long and thin. A slanted cell of
the same volume, whose sides grow in different directions, has a much shorter one.
"""

import numpy as np

from gpcert._base.values import Array
from gpcert.model.sets.box import Box
from gpcert.proof.claims.reach.region import unsheared
from gpcert.proof.claims.reach.tube_bounds import TubeBounds

# With fewer states, boxes are cheap enough, and they fit the domain's walls better.
_LEAST_STATES = 3
# Cells must be this many times as large for the same tubes, and their root at most this many times
# as large as the domain.
_LEAST_GAIN, _MOST_OVERHANG = 2.0, 1e4
_STEPS = 50


@np.errstate(all="ignore")
def cell_shear(bounds: TubeBounds) -> Array | None:
    """The `shear` of a `TubeRegion`, or None if plain boxes will do."""
    domain, terminal, loop = bounds.problem.domain, bounds.plan.terminal, bounds.problem.loop
    if terminal is None or domain.dimension < _LEAST_STATES:
        return None
    center, basis = terminal.frame.center[None], terminal.frame.basis
    jacobian = bounds.step.mean.at(center).slope[0]
    # A tube's size is measured in the states and inputs, against the terminal set's.
    nudges = np.diag(1e-6 * domain.widths)
    gain = (loop.rows(center + nudges) - loop.rows(center - nudges)).T / (2 * np.diag(nudges))
    outputs = np.vstack([np.eye(domain.dimension), gain[len(loop.model.states) :]])
    outputs = outputs[outputs.any(axis=1)]
    outputs /= np.linalg.norm(outputs @ basis, axis=1, keepdims=True)
    powers = (np.linalg.matrix_power(jacobian, step) for step in range(_STEPS))
    responses = np.vstack([outputs @ power for power in powers])
    # The sides are orthogonal in the Gramian of those responses.
    factor = np.linalg.qr(responses, mode="r")
    gained = np.prod(np.linalg.norm(responses, axis=0) / np.abs(np.diag(factor)))
    if not _LEAST_GAIN < gained < np.inf:
        return None
    inverse = np.linalg.inv(factor / np.diag(factor)[:, None])
    shear = np.triu(inverse, 1) + np.eye(domain.dimension)
    return shear if sheared_box(shear, domain).volume < _MOST_OVERHANG * domain.volume else None


def sheared_box(shear: Array | None, box: Box) -> Box:
    """About the least box of y that holds the box of states."""
    if shear is None:
        return box
    center = unsheared(shear, box.center[None])[0]
    radii = np.abs(unsheared(shear, np.diag(box.widths / 2))).sum(axis=0)
    return Box(center - radii, center + radii)
