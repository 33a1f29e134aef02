"""How far one fixed plant can be from the mean, wherever the loop can go from its domain.

Each GP has a band on each of a few nested zones, and a table of its width for compiled code to
look up. A small zone needs a lower quantile than a large one. Proofs: docs/proofs/band.md.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpcert.gp.band import halvings, narrowest_band, typical_std, weights_error
from gpcert.gp.deviation import Deviation
from gpcert.numerics.compiled import entry
from gpcert.numerics.rounding import DOWN, TINY, UNIT, UP
from gpcert.sets.box import Box
from gpcert.system.enclosure import Enclosure, Linearisation
from gpcert.system.loop import Loop
from gpcert.system.noise_table import PackedDeviations, coarsened, look_up, wanted_cells
from gpcert.system.priors import LinearPrior
from gpcert.values import Array, BoolArray, IntArray

_MARGIN = 2.0**-7
_SAMPLES = 32
# Of the typical standard deviation: what a cell's expansion may leave out.
_PRECISION = 0.15
_LEAST_INTERVALS, _CELLS_ACROSS = 4, 8
_MAX_CELLS = 2**18
_MAX_EFFORT = 5e10  # multiplications, to expand one GP all over one zone


def linear_plant_enclosure(loop: Loop, domain: Box, matrix: Array) -> Enclosure:
    """Of the loop's controller around the plant x⁺ = matrix·(x, u)."""
    prior = LinearPrior(matrix, np.zeros(len(matrix)))
    model = replace(loop.model, prior=prior, posteriors=(None,) * len(matrix))
    return Enclosure(Loop(model, loop.controller), domain)


def reachable_arguments(loop: Loop, domain: Box) -> Box:
    """A box that holds the GPs' arguments from anywhere in the domain, errors included."""
    plant = len(loop.model.states)
    # Only the controller matters, and the model may have no finite enclosure on so large a set.
    enclosure = linear_plant_enclosure(loop, domain, np.zeros((plant, len(loop.model.variables))))
    found = enclosure.over_boxes(domain.center[None], domain.widths * (0.5 + _MARGIN))
    low, high = found.low[0], found.high[0]
    margin = np.pad(_MARGIN * (high - low)[plant:], (plant, 0)) + 1e-12 * (abs(low) + abs(high))
    return Box(low - margin, high + margin)


class PlantBand:
    """But for a posterior probability of `risk`, every GP lies in its band on all of the zones.

    The zones are finite boxes of the GPs' arguments, each inside the next. They must not depend on
    the unknown function. `packed` is for `noise_table.look_up`, which then gives the band's width.
    """

    def __init__(self, loop: Loop, zones: Sequence[Box], risk: float) -> None:
        self.loop, self.zones, learned = loop, zones, loop.model.learned
        each = risk / (max(len(learned), 1) * len(zones)) * DOWN
        self._tables: list[_Table] = []
        for _, posterior in learned:
            deviation = Deviation(posterior)
            self._tables += [_Table(deviation, zone, each) for zone in zones]
        shape = len(self._tables), len(loop.model.variables)
        steps = np.reshape([table.steps for table in self._tables], shape)
        counts = np.array([table.counts for table in self._tables], np.int64).reshape(shape)
        offsets = np.concatenate([[0], np.cumsum(counts.prod(axis=1))])
        self.packed = PackedDeviations(
            states=np.repeat([state for state, _ in learned], len(zones)).astype(np.int64),
            origins=np.reshape([table.origin for table in self._tables], shape),
            rates=np.divide(1.0, steps, out=np.zeros(shape), where=steps > 0),
            counts=counts,
            offsets=offsets,
            ceilings=np.repeat(
                [table.ceiling() for table in self._tables[len(zones) - 1 :: len(zones)]],
                len(zones),
            ),
            bounds=np.zeros(offsets[-1]),
        )

    @property
    def factors(self) -> Array:
        """(GPs, zones): the band's multiples of the latent standard deviation."""
        return np.reshape([table.band.factor for table in self._tables], (-1, len(self.zones)))

    def widths(self, low: Array, high: Array) -> Array:
        """Bounds on |g − mean| over boxes: two (n, variables) → (n, the loop's states).

        They are infinite for a box that reaches beyond the largest zone.
        """
        low, high = (np.array(side, float, order="C") for side in (low, high))
        inside = self.zones[-1].contains(low) & self.zones[-1].contains(high)
        widths, complete = np.zeros((len(low), self.loop.dimension)), ~inside
        widths[np.ix_(~inside, self.packed.states)] = np.inf
        scratch = np.zeros((3, low.shape[1]), np.int64)
        _look_up_rows(self.packed, low, high, scratch, widths, complete)
        while not complete.all():
            self.fill()
            _look_up_rows(self.packed, low, high, scratch, widths, complete)
        return widths

    def fill(self) -> bool:
        """Fill the cells that look-ups have missed, and say whether there were any."""
        missed = wanted_cells(self.packed)
        for table, (bounds, wanted) in zip(self._tables, missed, strict=True):
            if len(wanted):
                bounds[wanted] = table.widths(wanted)
        return any(len(wanted) for _, wanted in missed)


@entry
def _look_up_rows(
    table: PackedDeviations, low: Array, high: Array, scratch: IntArray, out: Array, done: BoolArray
) -> None:
    for i in range(len(low)):
        if not done[i]:
            done[i] = look_up(table, low[i], high[i], scratch, out[i])


class _Table:
    """One GP's band on one zone. Cells are unions of the band's own, and share expansions."""

    def __init__(self, deviation: Deviation, zone: Box, risk: float) -> None:
        posterior, self._deviation = deviation.coefficients.posterior, deviation
        kernel, self.origin = posterior.kernel, zone.low
        self._widths = np.where(kernel.sees, zone.widths * UP + TINY, 0.0)
        typical = typical_std(posterior, zone.sample(_SAMPLES, np.random.default_rng(0)))
        least = np.where(kernel.sees, _LEAST_INTERVALS, 1.0)
        edges = np.diag(self._widths)
        self.band = narrowest_band([kernel], edges, least, risk, np.array([typical]))
        self._expansions = np.minimum(self._count_expansions(typical), self.band.counts)
        for across in 2.0 ** np.arange(math.log2(_CELLS_ACROSS), -1, -1):
            counts = np.clip(across, self._expansions, self.band.counts)
            if counts.prod() <= _MAX_CELLS:
                break
        self.counts, self.steps = counts.astype(np.int64), self._widths / counts

    def _count_expansions(self, typical: float) -> Array:
        """How many along each axis: enough for the precision, as far as they can be afforded."""
        coefficients = self._deviation.coefficients
        effort = len(coefficients.pairs) * len(coefficients.posterior.rows) ** 2
        most = min(max(_MAX_EFFORT / effort, 64), _MAX_CELLS / 4)
        edges = np.diag(self._widths)
        options = halvings([coefficients.posterior.kernel], edges, np.ones(len(edges)))
        options = options[np.log2(options).sum(axis=1) <= math.log2(most)]
        left_out = self._deviation.remainders(self._widths / options / 2)
        return options[min(np.count_nonzero(left_out > _PRECISION * typical), len(options) - 1)]

    def ceiling(self) -> float:
        """A bound on the band's width all over the zone."""
        whole = self._boxes(np.zeros((1, len(self._widths))), self._widths)
        return float(self._scaled(self._deviation.bounds(*whole)[1], *whole)[0])

    def widths(self, cells: IntArray) -> Array:
        places = np.stack(np.unravel_index(cells, self.counts), axis=-1)
        shape = self._expansions.astype(np.int64)
        parents = np.ravel_multi_index(tuple((places // (self.counts // shape)).T), shape)
        parents, owners = np.unique(parents, return_inverse=True)
        middles = np.stack(np.unravel_index(parents, shape), axis=-1) + 0.5
        nodes = self.origin + middles * self._widths / shape
        low, high = self._boxes(places, self.steps)
        return self._scaled(self._deviation.bounds_about(nodes, owners, low, high)[1], low, high)

    def _boxes(self, places: Array, steps: Array) -> tuple[Array, Array]:
        origin = self.origin
        slack = 8 * UNIT * (np.abs(origin) + (places + 1) * steps)
        return origin + places * steps - slack, origin + (places + 1) * steps + slack

    def _scaled(self, std: Array, low: Array, high: Array) -> Array:
        stored = weights_error(self._deviation.coefficients, low, high, std)
        widths = (self.band.factor * std + self.band.extras[0] + stored) * UP
        return np.where(widths < np.inf, coarsened(widths), np.inf)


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
        return enclosure.band.packed
    none, rows = np.zeros(0), np.zeros((0, len(enclosure.packed.rows)))
    states, counts = none.astype(np.int64), rows.astype(np.int64)
    return PackedDeviations(states, rows, rows, counts, np.zeros(1, np.int64), none, none)


def fill_band(enclosure: Enclosure) -> bool:
    """Whether look-ups in `packed_band` met gaps, so that they must be made again."""
    return isinstance(enclosure, BandedEnclosure) and enclosure.band.fill()
