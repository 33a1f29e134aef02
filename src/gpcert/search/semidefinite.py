"""Linear matrix inequalities, solved by Clarabel. An answer is only a candidate for a proof step.

An affine function of the unknowns x is an array F that stands for F[0] + Σ x_k·F[1 + k].
"""

from collections.abc import Sequence

import numpy as np

from gpcert._base.values import Array


def minimise(
    cost: Array, matrices: Sequence[Array], logarithms: Sequence[Array] = (), gap: float = 1e-8
) -> Array | None:
    """The x of least cost·x, to within `gap`, or None if the solver finds none.

    Each of the symmetric affine `matrices` must be positive semidefinite. Each of the `logarithms`
    is an affine vector (a, b, c) that must have a ≤ b·log(c/b).
    """
    import clarabel
    import scipy.sparse

    columns = []
    for matrix in matrices:
        # Clarabel takes one triangle, scaled so that inner products are kept.
        i, j = np.tril_indices(matrix.shape[1])
        columns.append(matrix[:, i, j] * np.where(i == j, 1.0, np.sqrt(2)))
    stacked = np.hstack([*columns, *logarithms])
    if not np.isfinite(stacked).all():
        return None
    cones = [clarabel.PSDTriangleConeT(matrix.shape[1]) for matrix in matrices]
    cones += [clarabel.ExponentialConeT() for _ in logarithms]
    settings = clarabel.DefaultSettings()
    # With one thread, the answer does not depend on the number of cores.
    settings.verbose, settings.max_threads = False, 1
    settings.tol_gap_abs = settings.tol_gap_rel = gap
    quadratic, linear = map(scipy.sparse.csc_matrix, ((len(cost), len(cost)), -stacked[1:].T))
    found = clarabel.DefaultSolver(quadratic, cost, linear, stacked[0], cones, settings).solve()
    solved = clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved
    return np.array(found.x) if found.status in solved else None
