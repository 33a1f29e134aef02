"""A loop that passes is geometrically ergodic on the whole state space.

Derivation: docs/proofs/propagation.md.

That holds if the mean is A·x plus a bounded term with A's spectral radius below 1, and the noise is
bounded above and away from zero. A GP with a zero prior mean is the case A = 0, which is Theorem 24
of Vinogradska et al. The test is only sufficient.
"""

import numpy as np

from gpcert._base.errors import ModelError
from gpcert._base.values import Array
from gpcert.model.loop import Loop
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma
from gpcert.proof.enclosure.global_bounds import GlobalBound, global_bound

_MAX_SQUARINGS = 50


def prove_ergodic(loop: Loop, *, fixed: bool) -> tuple[bool, GlobalBound]:
    """Whether it is proved, and the bound it rests on. ModelError if the test does not apply."""
    if fixed and loop.model.learned:
        raise ModelError("with one fixed plant the state is not a Markov chain")
    if loop.controller is not None and loop.controller.has_errors:
        raise ModelError("bounded errors have no distribution")
    if loop.sensor_noise.lag:
        raise ModelError("with a lag or a rate of a noisy reading, the state is not a Markov chain")
    for name, std in zip(loop.states, loop.noise_std, strict=True):
        if std == 0:
            raise ModelError(f"the state {name!r} has no process noise")
    bound = global_bound(loop)
    return _powers_vanish(bound.matrix, bound.matrix_error), bound


@np.errstate(all="ignore")
def _powers_vanish(matrix: Array, error: Array) -> bool:
    """Whether some power of every matrix within `error` of this one has row sums below 1."""
    rounding = gamma(len(matrix) + 2)
    for _ in range(_MAX_SQUARINGS):
        size = np.abs(matrix)
        if ((size + error).sum(axis=1) * UP < 1).all():
            return True
        error = (size @ error + error @ (size + error) + rounding * (size @ size)) * UP + TINY
        matrix = matrix @ matrix
    return False
