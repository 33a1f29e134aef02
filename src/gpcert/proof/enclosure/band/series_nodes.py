"""Each node that `series_step` asks for gets the series of its GP about that node.

Nodes are worked out on demand. See docs/proofs/series.md.
"""

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, IntArray, frozen, require, set_array
from gpcert._jit.threads import in_threads, one_blas_thread
from gpcert.model.gp.posterior import Posterior
from gpcert.proof.arithmetic.polynomials import monomials
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.enclosure.band.series import DEGREE, Series, record_length
from gpcert.proof.enclosure.band.series_step import (
    EMPTY,
    GP,
    SHEARED,
    WANTED,
    PackedSeries,
    PackedZones,
    SeriesBuffers,
)
from gpcert.proof.enclosure.band.zones import PlantBand
from gpcert.proof.enclosure.deviation.coefficients import is_smooth
from gpcert.proof.enclosure.deviation.lattice import set_counts

MAX_VARIABLES, MAX_NODES = 8, 2**22


@frozen
class SeriesPlan:
    """For each GP, the number of nodes along each side of the outermost zone.

    A GP with no nodes is not expanded. A GP's series are used only for sets whose radius, in its
    length scales, is at most its entry in `reaches`.
    """

    counts: IntArray
    reaches: Array

    def __post_init__(self) -> None:
        set_array(self, "reaches", (None,))
        set_counts(self, "counts", (len(self.reaches), None), 0, MAX_NODES)
        require(self.counts.shape[1] <= MAX_VARIABLES, f"it has over {MAX_VARIABLES} variables")
        nodes = self.counts.prod(axis=1, dtype=float)
        require((nodes <= MAX_NODES).all(), f"a GP has over {MAX_NODES} nodes")


def suits_series(posterior: Posterior, *, expanded: bool) -> bool:
    """Whether `add_gps` is sound for this GP."""
    kernel = posterior.kernel
    suits = not expanded or all(map(is_smooth, kernel.terms))
    return suits and bool(posterior.noise_variance.all())


class PlantSeries:
    """`packed` is replaced by each `fill`."""

    def __init__(self, band: PlantBand, plan: SeriesPlan) -> None:
        self._whole, self._dimension = band.zones[-1], band.loop.dimension
        learned, size = band.loop.model.learned, len(band.loop.model.variables)
        if plan.counts.shape != (len(learned), size):
            raise ProofError("the series do not match the model")
        gps, scales = np.zeros(len(learned), GP), np.zeros((len(learned), size))
        counts, units = plan.counts, _units(band)
        self._series: dict[int, Series] = {}
        for number, (_, posterior) in enumerate(learned):
            if not suits_series(posterior, expanded=counts[number].all()):
                raise ProofError("a GP has no series of the kind that the certificate uses")
            if counts[number].all():
                self._series[number] = series = Series(posterior, units)
                gps["constant"][number], gps["norm"][number] = series.constant, series.norm
                scales[number] = series.scales
        gps["state"] = [state for state, _ in learned]
        ceilings = np.zeros((len(band.zones), len(learned)))
        for number, (_, gp) in enumerate(learned):
            if gp.kernel.linear is None:
                ceilings[:, number] = gp.kernel.signal_std * UP
            else:
                # A linear part has a wide prior, which would be of no use.
                ceilings[:, number] = (
                    np.inf if number in self._series else band.std_ceilings(number)
                )
        gps["reach"], gps["misfit"] = plan.reaches, band.misfits
        gps["nodes"] = counts.prod(axis=1)
        gps["first_node"] = np.cumsum(gps["nodes"]) - gps["nodes"]
        self.expanded = gps["state"][gps["nodes"] > 0]
        self.packed = PackedSeries(
            gps=gps,
            expands_all=len(self.expanded) == self._dimension,
            scales=scales,
            ceilings=ceilings,
            counts=counts,
            units=units,
            zones=PackedZones(*band.lattices),
            of_mean=monomials(size, DEGREE, DEGREE),
            of_variance=monomials(size, 2 * DEGREE, SHEARED),
            slots=np.full(gps["nodes"].sum(), EMPTY),
            records=np.zeros((0, record_length(size))),
        )

    def new_buffers(self) -> SeriesBuffers:
        stops = self.packed.of_variance.stops
        means, variances = (np.zeros((stops[n + 1], self._dimension)) for n in (DEGREE, 2 * DEGREE))
        monomials, weights = np.zeros(len(variances)), np.zeros(len(variances))
        scales, slots = np.zeros(stops[SHEARED + 1]), np.zeros(len(self.packed.gps), np.int64)
        return SeriesBuffers(means, variances, monomials, weights, scales, slots)

    def fill(self) -> bool:
        """Work out the nodes that were missed, and say whether there were any."""
        packed, wanted = self.packed, np.flatnonzero(self.packed.slots == WANTED)
        if not len(wanted):
            return False
        with one_blas_thread():
            records = in_threads(self._record, wanted.tolist())
        self.packed = packed._replace(records=np.vstack([packed.records, *records]))
        packed.slots[wanted] = len(packed.records) + np.arange(len(wanted))
        return True

    def _record(self, node: int) -> Array:
        gps, whole = self.packed.gps, self._whole
        owner = int(np.searchsorted(np.cumsum(gps["nodes"]), node, side="right"))
        counts = self.packed.counts[owner]
        place = np.array(np.unravel_index(node - gps["first_node"][owner], counts)) + 0.5
        return self._series[owner].record(whole.low + place / counts * whole.widths)


def _units(band: PlantBand) -> Array:
    """Powers of two, so that coefficients neither overflow nor underflow."""
    terms = [term for _, gp in band.loop.model.learned for term in gp.kernel.terms]
    scales = [factor.lengthscales for term in terms for factor in term.factors]
    return np.ldexp(1.0, np.frexp(np.min([band.zones[-1].widths, *scales], axis=0))[1])
