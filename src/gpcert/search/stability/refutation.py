"""The search for cells that show that no stable equilibrium is near the target."""

import numpy as np
import scipy.linalg

from gpcert._base.values import Array
from gpcert.model.problem import Problem, asked
from gpcert.proof.claims.stability.certificate import tolerance_box
from gpcert.proof.claims.stability.refutation import (
    Refutation,
    has_no_fixed_point,
    neighbourhoods,
    repels,
)
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.jacobian import scaled_jacobians
from gpcert.search.tree import GrowingTree

_MAX_CELLS = 100_000
_MAX_REPULSION_TESTS = 600
_HALVINGS_PER_AXIS = 40
# Cells are tested for repulsion only when so few are left that they must be next to equilibria.
_FEW = 48
# Cells are tried this much larger, so that they also pass with another machine's rounding.
_MARGIN = 1.001


def find_refutation(enclosure: Enclosure, problem: Problem) -> Refutation | None:
    """Halve the box of tolerance until each cell has no fixed point, or repels.

    None if the work runs out, or for one fixed plant, which may have an equilibrium that the mean
    lacks.
    """
    if problem.is_about_fixed_plant:
        return None
    box = tolerance_box(problem, asked(problem.stability, "stability"))
    tree, cells, size = GrowingTree(box), np.zeros(1, np.int64), box.dimension
    repelling: dict[int, tuple[float, Array]] = {}
    tests = _MAX_REPULSION_TESTS
    for depth in range(_HALVINGS_PER_AXIS * size):
        centers, radii = neighbourhoods(tree.low[cells], tree.high[cells])
        remains = ~has_no_fixed_point(enclosure, centers, _MARGIN * radii)
        if remains.sum() <= _FEW and depth % size == 0:
            for index in np.flatnonzero(remains)[:tests]:
                tests -= 1
                if found := _chetaev_form(enclosure, centers[index], _MARGIN * radii[index]):
                    repelling[cells[index]], remains[index] = found, False
        if not remains.any():
            growths = np.array([growth for growth, _ in repelling.values()])
            forms = np.reshape([form for _, form in repelling.values()], (-1, size, size))
            return Refutation(tree.cell_tree(), np.array([*repelling], np.int64), growths, forms)
        if tree.count > _MAX_CELLS or not tree.can_deepen(cells).all():
            break
        cells = tree.halve_widest(cells[remains], enclosure.domain.widths)
    return None


def _chetaev_form(enclosure: Enclosure, center: Array, radii: Array) -> tuple[float, Array] | None:
    """A factor and a quadratic form that show the box to repel, from its mean Jacobian."""
    middles, errors = scaled_jacobians(enclosure, center, radii, enclosure.domain.widths)
    mean = middles.mean(axis=0)
    spectral_radius = np.abs(np.linalg.eigvals(mean)).max()
    if not np.isfinite(errors).all() or spectral_radius <= 1:
        return None
    # An irrational share of the way to the spectral radius avoids resonance with other eigenvalues.
    growth = 1 + (spectral_radius**2 - 1) / np.pi
    try:
        form = -scipy.linalg.solve_discrete_lyapunov(
            mean.T / np.sqrt(growth), np.eye(len(center)), "direct"
        )
    except np.linalg.LinAlgError:
        return None
    passes = np.isfinite(form).all() and repels(middles, _MARGIN * errors, growth, form)
    return (growth, form) if passes else None
