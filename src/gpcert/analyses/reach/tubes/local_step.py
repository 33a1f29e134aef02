"""A tube's step by the local model of one fixed plant. Proofs: docs/proofs/band.md."""

from gpcert.analyses.reach.tubes.tube import CENTER, LAST_ROUND, ROUND, STRAIGHT, Tube, project
from gpcert.numerics.compiled import inlined_row, row
from gpcert.numerics.rounding import TINY, UP, gamma
from gpcert.system.enclosure import Workspace
from gpcert.system.local_model import PackedLocal

# In up to 16 dimensions, an ellipsoid plus a box lies in the ellipsoid whose semi-axes are these
# multiples of the first's semi-axes plus the second's radii.
_OF_ELLIPSOID, _OF_BOX = 1 + 1e-6, 4100.0


@row
def prefer_local_model(
    local: PackedLocal, work: Workspace, tube: Tube, count: int, slot: int, radius: float
) -> None:
    """Replace the step's enclosure by the local model, where that holds and errs less.

    Also sets the kinds of the generators from `slot` on, which will hold the step's errors.
    """
    size, level = len(tube.axes), _level(local, tube, count, radius)
    usual = 0.0
    for i in range(size):
        usual += local.weights[i] * work.error[i]
        for column in range(size, work.slope.shape[1]):
            usual += local.weights[i] * abs(work.slope[i, column])
    better = level < len(local.levels) and local.sizes[level] < usual
    for i in range(size):
        kind = LAST_ROUND if i == size - 1 else ROUND
        tube.kinds[slot + i] = kind if better and local.is_round[level] else STRAIGHT
    for i in range(size if better else 0):
        value, magnitude = local.center[i], abs(local.center[i])
        for j in range(work.slope.shape[1]):
            work.slope[i, j] = local.slope[i, j] if j < size else 0.0
        for j in range(size):
            term = local.slope[i, j] * (tube.vectors[CENTER, j] - local.center[j])
            value += term
            # The spans cover the rounding with which the generators will be mapped.
            magnitude += abs(term) + abs(local.slope[i, j]) * work.spans[j]
        rounding = gamma(size + 2) * magnitude + TINY
        work.value[i] = value
        work.error[i] = (_OF_ELLIPSOID * local.errors[level, i] + _OF_BOX * rounding) * UP


@inlined_row
def _level(local: PackedLocal, tube: Tube, count: int, radius: float) -> int:
    """The first level that holds the tube with its confined noise, or the number of levels."""
    level, stop = 0, len(local.levels)
    for direction in range(len(local.directions)):
        if level < stop:
            middle, reach, std = project(tube, count, local.directions[direction], local.center)
            height = (abs(middle) + reach + radius * std) * UP
            while level < stop and not height <= local.levels[level]:
                level += 1
    return level
