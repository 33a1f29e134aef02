"""A verdict on geometric ergodicity, for the loop on the whole state space.

It holds if the mean is A·x plus a bounded term with A's spectral radius below 1, and the noise is
bounded above and away from zero. A GP with a zero prior mean is the case A = 0, which is Theorem 24
of Vinogradska et al. docs/proofs/propagation.md has the proof. The test is only sufficient.
"""

import numpy as np

from gpcert._base.errors import ModelError
from gpcert._base.values import Array
from gpcert.model.loop import Loop
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma
from gpcert.proof.enclosure.global_bounds import global_bound
from gpcert.results.base import Verdict

_MAX_SQUARINGS = 50


def geometric_ergodicity(loop: Loop, *, fixed: bool) -> tuple[Verdict, str]:
    """The verdict and its reason."""
    if obstacle := _obstacle(loop, fixed):
        return "unknown", f"The test does not apply: {obstacle}."
    try:
        bound = global_bound(loop)
    except ModelError as error:
        return "unknown", f"The test does not apply: {error}."
    if not _powers_vanish(bound.matrix, bound.matrix_error):
        return "unknown", (
            f"Far from the data the loop's linear part has spectral radius "
            f"{bound.spectral_radius:.6g}, and the test needs it below 1."
        )
    return "proved", (
        f"The mean is a bounded term plus a linear part of spectral radius "
        f"{bound.spectral_radius:.6g}, so the distribution forgets its start. That does not say "
        "where it ends up, and is no evidence that the controller works."
    )


def _obstacle(loop: Loop, fixed: bool) -> str | None:
    if fixed and loop.model.learned:
        return "with one fixed plant the state is not a Markov chain"
    if loop.controller is not None and loop.controller.has_errors:
        return "bounded errors have no distribution"
    quiet = [name for name, std in zip(loop.states, loop.noise_std, strict=True) if std == 0]
    return f"the state {quiet[0]!r} has no process noise" if quiet else None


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
