"""But for the zones' risks, one fixed plant stays within the tabulated widths of the mean.

The GPs have a band on each of a few boxes of their arguments, called zones. A small zone needs a
lower quantile than a large one. See docs/proofs/band.md.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, BoolArray, IntArray, frozen, require
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import Kernel
from gpcert.model.loop import Loop
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import TINY, UP
from gpcert.proof.enclosure.arguments import (
    arguments_over,
    controller_enclosure,
    reachable_arguments,
)
from gpcert.proof.enclosure.band.quantile import BandPlan
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.deviation.lattice import MAX_CELLS, CellGrid, Lattice, set_counts
from gpcert.proof.enclosure.deviation.table import DeviationTable, TablePart, coarsened
from gpcert.proof.enclosure.mean.remainders import shortest_scales

# A ceiling is found on at most so many cells, whose sides need not be below so many length scales.
_CEILING_CELLS, _CEILING_SIDE = 1024, 0.25


@frozen
class BoxZone:
    """A box of the GPs' arguments, with `counts` cells along each side, and its band.

    One ellipsoid holds the band's ellipsoid plus its box of extras, and `ratio` says how tightly it
    fits each of the two.
    """

    box: Box
    counts: IntArray
    band: BandPlan
    ratio: float

    def __post_init__(self) -> None:
        require(np.isfinite(self.box.widths).all(), "a zone must be finite")
        set_counts(self, "counts", (self.box.dimension,), 1, MAX_CELLS)
        require(self.counts.prod(dtype=float) <= MAX_CELLS, f"a zone has over {MAX_CELLS} cells")
        require(len(self.band.halvings) == len(self.counts), "halvings needs one number a side")
        require(1e-6 <= self.ratio <= 1e6, "ratio must lie between 1e-6 and 1e6")


def seen_widths(box: Box, kernels: Sequence[Kernel]) -> Array:
    """The box's widths, rounded up; but zero along the variables that no GP depends on."""
    return np.where(np.any([kernel.sees for kernel in kernels], axis=0), box.widths * UP + TINY, 0)


def band_support(model: Model) -> Box:
    """The GPs' arguments at which there is a band. Far from its log, a rig may do anything."""
    if model.record is None or not model.learned:
        return Box.everywhere(len(model.variables))
    seen = np.any([posterior.kernel.sees for _, posterior in model.learned], axis=0)
    box = model.record.support
    return Box(np.where(seen, box.low, -np.inf), np.where(seen, box.high, np.inf))


class PlantBand:
    """The band on all of the zones, which lie in its support. The last must hold all arguments
    there that the loop can reach.

    A look-up in `table` gives widths w such that g − mean = w·z with ‖z‖₂ ≤ 1, and so
    |g − mean| ≤ w. That is for those points of a box whose inputs the controller may give at their
    states: the rest, which are often far from the data, are left out.
    """

    def __init__(
        self, loop: Loop, domain: Box, deviations: Sequence[Deviation], zones: Sequence[BoxZone]
    ) -> None:
        self.loop, self.zones = loop, [zone.box for zone in zones]
        self._deviations, self._plans = deviations, zones
        self._controller = controller_enclosure(loop, domain)
        reached, whole = reachable_arguments(self._controller), self.zones[-1]
        support = band_support(loop.model)
        if not whole.contains(
            np.clip([reached.low, reached.high], support.low, support.high)
        ).all():
            raise ProofError("the band does not cover all that the loop can reach from its domain")
        if not all(support.contains(np.array([box.low, box.high])).all() for box in self.zones):
            raise ProofError("the band reaches too far beyond the log")
        kernels = [deviation.posterior.kernel for deviation in deviations]
        self._widths = np.array([seen_widths(box, kernels) for box in self.zones])
        self._extras = np.zeros((len(zones), len(kernels)))
        grids = []
        for zone, widths, extras in zip(zones, self._widths, self._extras, strict=True):
            extras[:] = zone.band.extras(kernels, np.diag(widths), zone.counts)
            grids.append(CellGrid(Lattice(zone.box.low, widths / zone.counts), zone.counts))
        # All GPs have the same cells, so one zone answers a look-up for all of them.
        parts = [
            TablePart(state, cells, self._ceiling(gp, zone), partial(self._on_cells, gp, zone))
            for gp, (state, _) in enumerate(loop.model.learned)
            for zone, cells in enumerate(grids)
        ]
        self.table = DeviationTable(parts, support)

    @property
    def factors(self) -> Array:
        """For each zone, the band's multiple of the latent standard deviation."""
        return np.array([zone.band.factor for zone in self._plans])

    @property
    def misfits(self) -> Array:
        """For each GP with noise, the stored mean is within so many σ of the exact one."""
        return np.array([deviation.coefficients.misfit for deviation in self._deviations])

    @property
    def lattices(self) -> tuple[Array, ...]:
        """The zones' corners, and their bands' steps, factors and extras."""
        counts = np.array([zone.counts * 2.0**zone.band.halvings for zone in self._plans])
        lows, highs = np.array([(box.low, box.high) for box in self.zones]).swapaxes(0, 1).copy()
        return lows, highs, self._widths / counts * UP, self.factors, self._extras

    def widths(self, low: Array, high: Array) -> Array:
        """Bounds on |g − mean| over boxes: two (n, variables) → (n, the loop's states).

        They are infinite for a box that reaches beyond the last zone.
        """
        inside = self.zones[-1].contains(low) & self.zones[-1].contains(high)
        widths = np.zeros((len(low), self.loop.dimension))
        widths[:, self.table.packed.states] = np.inf
        widths[inside] = self.table.over(low[inside], high[inside], self.loop.dimension)
        return widths

    def std_ceilings(self, gp: int) -> Array:
        """For each zone, a bound on one GP's σ all over it."""
        ceilings, deviation = [], self._deviations[gp]
        scales = np.min(
            [*map(shortest_scales, deviation.posterior.kernel.terms)], axis=0, initial=np.inf
        )
        for box, widths in zip(self.zones, self._widths, strict=True):
            counts = np.ones(box.dimension, np.int64)
            while (
                counts.prod() < _CEILING_CELLS
                and (sides := widths / counts / scales).max() > _CEILING_SIDE
            ):
                counts[sides.argmax()] *= 2
            cells = CellGrid(Lattice(box.low, widths / counts), counts)
            ceilings.append(deviation.bounds(*cells.boxes(np.arange(counts.prod())), None)[1].max())
        return coarsened(np.array(ceilings))

    def _ceiling(self, gp: int, zone: int) -> float:
        """Only the last zone has a width that holds wherever the loop can go."""
        if zone < len(self.zones) - 1:
            return np.inf
        corners = Lattice(self.zones[zone].low, self._widths[zone])
        whole = CellGrid(corners, np.ones(len(corners.steps), np.int64))
        return float(self._on_boxes(gp, zone, *whole.boxes(np.arange(1)), None)[0])

    def _on_cells(self, gp: int, zone: int, low: Array, high: Array) -> Array:
        reached, widths = self._are_reached(low, high), np.zeros(len(low))
        lattice = self._plans[zone].band.expansions[gp]
        widths[reached] = self._on_boxes(gp, zone, low[reached], high[reached], lattice)
        return widths

    def _on_boxes(
        self, gp: int, zone: int, low: Array, high: Array, lattice: Lattice | None
    ) -> Array:
        """The widths on boxes that are unions of the zone's cells."""
        plan, deviation, count = self._plans[zone], self._deviations[gp], len(self._deviations)
        std = deviation.bounds(low, high, lattice)[1]
        semi_axes = plan.band.factor * std
        radii = self._extras[zone, gp] + deviation.coefficients.weights_error(low, high, std)
        squares = (1 + plan.ratio) * (semi_axes**2 + count * radii**2 / plan.ratio)
        return (semi_axes + radii if count == 1 else np.sqrt(squares)) * UP + TINY

    def _are_reached(self, low: Array, high: Array) -> BoolArray:
        """Whether the controller may give, at some state of each cell, an input of that cell."""
        size = self.loop.dimension
        # A cell does not bound the controller's memory, nor a variable that no GP depends on.
        if size > len(self.loop.model.states) or not self._widths.all():
            return np.ones(len(low), bool)
        # Cells that differ only in their inputs are neighbours, and share one enclosure.
        fresh = np.append(True, (low[1:, :size] != low[:-1, :size]).any(axis=1))
        least, most = arguments_over(self._controller, low[fresh, :size], high[fresh, :size])
        owners = np.cumsum(fresh) - 1
        return ~((least[owners] > high) | (most[owners] < low)).any(axis=1)
