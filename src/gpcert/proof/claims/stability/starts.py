"""A set of starts is the union of an ellipsoid and some cells, each proved on its own.

Derivation: docs/proofs/stability.md, under "Settling and disturbances".
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.cells import CellRegion


class StartSet(NamedTuple):
    """The starts that meet `settle`, or withstand `disturbance`. Either part may be missing."""

    ellipsoid: Ellipsoid | None
    cells: CellRegion | None

    @property
    def center(self) -> Array | None:
        """Of the ellipsoid, as is `shape`."""
        return self.ellipsoid.center if self.ellipsoid else None

    @property
    def shape(self) -> Array | None:
        return self.ellipsoid.shape if self.ellipsoid else None

    @property
    def volume(self) -> float:
        """A lower bound for the whole set."""
        in_cells = self.cells.volume_lower if self.cells else 0.0
        return max(self.ellipsoid.volume if self.ellipsoid else 0.0, in_cells)

    def contains(self, points: Array) -> BoolArray:
        """Whether each point is in the set: (n, states) → (n,)."""
        points = np.asarray(points, float)
        rows = np.ascontiguousarray(points.reshape(-1, points.shape[-1]))
        inside = np.any(
            [part.contains(rows) for part in (self.ellipsoid, self.cells) if part], axis=0
        )
        return inside.reshape(points.shape[:-1])


def starts_of(ellipsoid: Ellipsoid | None, cells: CellRegion | None) -> StartSet | None:
    """None if there are none."""
    cells = cells if cells is not None and cells.accepted.any() else None
    return StartSet(ellipsoid, cells) if ellipsoid or cells else None
