"""Sums, norms, inverses and tests of definiteness are bounded despite floating-point rounding.

Derivation: docs/proofs/enclosures.md.

Arithmetic is IEEE double precision, rounded to nearest. A sum may be taken in any order, and a
product may be fused with an addition: no bound here depends on either. The library's `exp`, `log`,
`pow`, `sin`, `cos` and `tanh` are within `LIBRARY_ERROR` of the true value, relatively.
Comparisons are written so that a NaN fails them.
"""

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert._jit.compiled import compiled

UNIT = 2.0**-53
LIBRARY_ERROR = 16 * UNIT
# Covers underflow, even of a sum of squares whose root is then taken.
TINY = 1e-150
# A factor that covers the relative error of up to a million operations on non-negative numbers.
UP = 1.0 + 2.0**-32
DOWN = 1.0 - 2.0**-32


@compiled
def gamma(operations: int) -> float:
    """γₙ: after n operations, a sum of products is off by at most γₙ times its terms' magnitudes.

    The extra 1% covers the rounding of the bound itself, for n up to 10¹².
    """
    return 1.01 * UNIT * operations


@compiled
def midpoint_radius(low: float, high: float) -> tuple[float, float]:
    """A middle and a radius that cover the interval."""
    middle = 0.5 * low + 0.5 * high
    return middle, max(high - middle, middle - low) * (1.0 + 4 * UNIT)


def product_bounds(left: Array, right: Array) -> tuple[Array, Array]:
    """`left @ right` as computed, and a bound on the error of each entry."""
    return left @ right, gamma(left.shape[-1]) * (np.abs(left) @ np.abs(right)) + TINY


def length_upper(vectors: Array) -> Array:
    """An upper bound on the Euclidean length along the last axis."""
    return np.sqrt(np.square(vectors).sum(axis=-1)) * UP + TINY


def length_lower(vectors: Array) -> Array:
    return np.maximum(np.sqrt(np.square(vectors).sum(axis=-1)) * DOWN - TINY, 0.0)


def is_positive_definite(matrices: Array) -> BoolArray:
    """For each symmetric matrix in a stack, True only if it is certainly positive definite.

    If floating-point Cholesky runs to its end on A, then A + E is positive semidefinite for some
    |E_ij| ≤ γ_{n+2}·√(A_ii·A_jj). Lowering the diagonal by n times that beforehand covers E.
    """
    size = matrices.shape[-1]
    rest = matrices * (1.0 - 2 * size * gamma(size + 2) * np.eye(size)) - TINY * np.eye(size)
    definite = np.isfinite(matrices).all(axis=(-2, -1))
    with np.errstate(all="ignore"):
        for _ in range(size):
            definite &= rest[..., 0, 0] > 0
            column = rest[..., 1:, 0] / np.sqrt(rest[..., :1, 0])
            rest = rest[..., 1:, 1:] - column[..., :, None] * column[..., None, :]
    return np.asarray(definite)


def norm_below(matrices: Array, bounds: Array | float) -> BoolArray:
    """For each matrix in a stack, True only if its spectral norm is certainly below its bound."""
    rows, columns = matrices.shape[-2:]
    with np.errstate(all="ignore"):
        gram = np.swapaxes(matrices, -1, -2) @ matrices
        # Forming the Gram matrix and the difference errs by at most γ times the traces, in norm.
        squares = np.square(bounds)
        ceiling = squares - gamma(rows + 8) * (np.trace(gram, axis1=-2, axis2=-1) + squares)
        definite = is_positive_definite(ceiling[..., None, None] * np.eye(columns) - gram)
    return definite & (np.asarray(bounds) > 0)


def norm_upper(matrices: Array) -> Array:
    """An upper bound on the spectral norm of each matrix in a stack; infinite if unproved."""
    finite = np.where(np.isfinite(matrices), matrices, 0.0)
    guess = np.linalg.norm(finite, 2, axis=(-2, -1)) * UP + 2 * TINY**0.5
    return np.where(norm_below(matrices, guess), guess, np.inf)


def inverse_bounds(matrix: Array) -> tuple[Array, Array]:
    """An approximate inverse X, and a bound on the error of each entry; infinite if none is proved.

    With R = I − matrix·X, the exact inverse is X + X·R·(I − R)⁻¹, and no entry of R·(I − R)⁻¹
    exceeds ρ/(1 − ρ), where ρ = ‖R‖∞. Rows are scaled by powers of two, so units do not matter.
    """
    scales = np.exp2(-np.frexp(np.abs(matrix).max(axis=1))[1].astype(float))
    scaled = matrix * scales[:, None]
    inverse = np.linalg.pinv(scaled, rcond=0.0)
    product, error = product_bounds(scaled, inverse)
    residual = (np.abs(np.eye(len(matrix)) - product) + error).sum(axis=1).max() * UP
    growth = residual / (1 - residual) * UP if residual < 0.5 else np.inf
    return inverse * scales, np.outer(np.abs(inverse).sum(axis=1) + TINY, scales) * growth * UP
