"""The lattices of nodes that `series_step` expands about. Nodes are worked out on demand."""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.threads import in_threads, one_blas_thread
from gpcert.model.gp.posterior import Posterior
from gpcert.proof.arithmetic.polynomials import monomials
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.enclosure.band.series import DEGREE, Series, line_length
from gpcert.proof.enclosure.band.series_step import (
    EMPTY,
    GP,
    SHEARED,
    WANTED,
    PackedSeries,
    Room,
    Zones,
)
from gpcert.proof.enclosure.band.zones import PlantBand
from gpcert.proof.enclosure.deviation.coefficients import is_smooth

_MAX_VARIABLES, _MAX_NODES_ACROSS = 8, 40
# Multiplications that expanding one GP all over its lattice may take. Runs visit a part of it.
_MAX_EFFORT = 1e11
# A set is too wide if its own remainder exceeds this multiple of the typical standard deviation.
_PRECISION = 2.0
# The distance to the nearest node, as a part of the widest set's radius.
_SPACING = 0.27
# The smallest zone, about settled runs, may be this many such radii across.
_SETTLED = 1.4
# The prior will do for a GP whose typical standard deviation is no more times smaller than that.
_WEAK = 3.0


class _Lattice(NamedTuple):
    series: Series
    reach: float  # the radius of the widest set, in length scales
    counts: IntArray


def plant_series(band: PlantBand) -> "PlantSeries | None":
    """None unless each GP is smooth with long length scales, or is hardly known from the data."""
    posteriors, lattices = [gp for _, gp in band.loop.model.learned], []
    if len(band.loop.model.variables) > _MAX_VARIABLES:
        return None
    for posterior, std in zip(posteriors, band.typical_stds, strict=True):
        if posterior.kernel.linear is not None or not posterior.noise_variance.all():
            return None
        suits = all(map(is_smooth, posterior.kernel.terms))
        lattices.append(_lattice(band, posterior, std) if suits else None)
        if lattices[-1] is None and _prior_std(posterior) > _WEAK * std:
            return None
    return PlantSeries(band, lattices) if any(lattices) else None


def _prior_std(posterior: Posterior) -> float:
    return posterior.kernel.signal_std * UP


def _lattice(band: PlantBand, posterior: Posterior, std: float) -> _Lattice | None:
    units = _units(band)
    series = Series(posterior, units)
    reach, rates = series.reach(_PRECISION * std), series.scales / units
    settled = np.linalg.norm(band.zones[0].widths * rates) if len(band.zones) > 1 else 0.0
    if settled > min(_SETTLED * reach, 1.0):
        return None
    counts = _count_nodes(band.zones[-1].widths * rates, _SPACING * reach)
    effort = counts.prod() * len(series.coefficients.exponents) * len(posterior.rows) ** 2
    if not (effort <= _MAX_EFFORT and counts.max() <= _MAX_NODES_ACROSS):
        return None
    return _Lattice(series, reach, counts.astype(np.int64))


class PlantSeries:
    """Use `plant_series`. `packed` is replaced by each `fill`."""

    def __init__(self, band: PlantBand, lattices: list[_Lattice | None]) -> None:
        self._lattices, self._whole, self._dimension = lattices, band.zones[-1], band.loop.dimension
        learned, size = band.loop.model.learned, len(band.loop.model.variables)
        gps, scales = np.zeros(len(learned), GP), np.zeros((len(learned), size))
        counts = np.zeros(scales.shape, np.int64)
        for number, lattice in enumerate(lattices):
            if lattice is not None:
                series, gps["reach"][number], counts[number] = lattice
                gps["constant"][number], gps["norm"][number] = series.constant, series.norm
                scales[number] = series.scales
        gps["state"] = [state for state, _ in learned]
        gps["prior_std"], gps["misfit"] = [_prior_std(gp) for _, gp in learned], band.misfits
        gps["nodes"] = counts.prod(axis=1)
        gps["first_node"] = np.cumsum(gps["nodes"]) - gps["nodes"]
        self.expanded = gps["state"][gps["nodes"] > 0]
        self.packed = PackedSeries(
            gps=gps,
            expands_all=len(self.expanded) == self._dimension,
            scales=scales,
            counts=counts,
            units=_units(band),
            zones=Zones(*band.lattices),
            of_mean=monomials(size, DEGREE, DEGREE),
            of_variance=monomials(size, 2 * DEGREE, SHEARED),
            slots=np.full(gps["nodes"].sum(), EMPTY),
            lines=np.zeros((0, line_length(size))),
        )

    @property
    def step_cost(self) -> float:
        """Roughly the nanoseconds that `add_gps` takes."""
        table = self.packed.of_variance
        return 0.4 * self._dimension * (len(table.shifts.targets) + len(table.shears.targets))

    def new_room(self) -> Room:
        stops = self.packed.of_variance.stops
        means, variances = (np.zeros((stops[n + 1], self._dimension)) for n in (DEGREE, 2 * DEGREE))
        monomials, weights = np.zeros(len(variances)), np.zeros(len(variances))
        scales, slots = np.zeros(stops[SHEARED + 1]), np.zeros(len(self._lattices), np.int64)
        return Room(means, variances, monomials, weights, scales, slots)

    def fill(self) -> None:
        """Work out the nodes that were missed."""
        packed, wanted = self.packed, np.flatnonzero(self.packed.slots == WANTED)
        if not len(wanted):
            return
        with one_blas_thread():
            lines = in_threads(self._line, wanted.tolist())
        self.packed = packed._replace(lines=np.vstack([packed.lines, *lines]))
        packed.slots[wanted] = len(packed.lines) + np.arange(len(wanted))

    def _line(self, node: int) -> Array:
        gps, whole = self.packed.gps, self._whole
        owner = np.searchsorted(np.cumsum(gps["nodes"]), node, side="right")
        lattice = self._lattices[owner]
        assert lattice is not None
        place = np.array(np.unravel_index(node - gps["first_node"][owner], lattice.counts)) + 0.5
        return lattice.series.line(whole.low + place / lattice.counts * whole.widths)


def _units(band: PlantBand) -> Array:
    """Powers of two, so that coefficients neither overflow nor underflow."""
    terms = [term for _, gp in band.loop.model.learned for term in gp.kernel.terms]
    scales = [factor.lengthscales for term in terms for factor in term.factors]
    return np.ldexp(1.0, np.frexp(np.min([band.zones[-1].widths, *scales], axis=0))[1])


def _count_nodes(sides: Array, distance: float) -> Array:
    """How many along each side, for every point to be about that near to one."""
    spacing = 2 * distance
    while (
        np.linalg.norm(sides / (counts := np.maximum(np.ceil(sides / spacing), 1))) > 2 * distance
    ):
        spacing *= 0.95
    return counts
