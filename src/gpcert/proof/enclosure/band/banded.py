"""An enclosure of every plant in a band, for the proofs that take the band as a box of errors."""

import numpy as np

from gpcert._base.values import Array
from gpcert.model.loop import Loop
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.enclosure.band.zones import PlantBand
from gpcert.proof.enclosure.closed_loop import Enclosure, Linearisation
from gpcert.proof.enclosure.deviation.table import PackedDeviations


class BandedEnclosure(Enclosure):
    """Encloses the noise-free step of every plant in a band: `over` adds the band to the error.

    Compiled code must add it itself, with `noise_table.look_up`.
    """

    def __init__(self, loop: Loop, domain: Box, band: PlantBand) -> None:
        super().__init__(loop, domain)
        self.band = band

    @property
    def is_uncertain(self) -> bool:
        return True

    def over(
        self, centers: Array, generators: Array, boxes: int, tolerance: Array | float = 0.0
    ) -> Linearisation:
        found = super().over(centers, generators, boxes, tolerance)
        return found._replace(error=(found.error + self.band.widths(found.low, found.high)) * UP)


def packed_band(enclosure: Enclosure) -> PackedDeviations:
    """The enclosure's band for compiled code; an empty one if it encloses only the mean."""
    if isinstance(enclosure, BandedEnclosure):
        return enclosure.band.table.packed
    none, rows = np.zeros(0), np.zeros((0, len(enclosure.packed.rows)))
    states, counts = none.astype(np.int64), rows.astype(np.int64)
    return PackedDeviations(states, rows, rows, counts, np.zeros(1, np.int64), none, none)


def fill_band(enclosure: Enclosure) -> bool:
    """Whether look-ups in `packed_band` met gaps, so that they must be made again."""
    return isinstance(enclosure, BandedEnclosure) and enclosure.band.table.fill()
