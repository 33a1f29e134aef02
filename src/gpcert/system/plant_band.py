"""How far one fixed plant can be from the mean, wherever the loop can go from its domain.

Each GP has a band on each of a few nested zones, and a table of its width for compiled code to
look up. A small zone needs a lower quantile than a large one. Proofs: docs/proofs/band.md.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpcert.gp.band import Band, about_stored_mean, halvings, narrowest_band
from gpcert.gp.deviation import Deviation
from gpcert.gp.posterior import Posterior
from gpcert.numerics.compiled import entry
from gpcert.numerics.rounding import DOWN, UNIT, UP
from gpcert.sets.box import Box
from gpcert.system.enclosure import Enclosure
from gpcert.system.loop import Loop
from gpcert.system.noise_table import PackedDeviations, coarsened, look_up, wanted_cells
from gpcert.system.priors import zero_prior
from gpcert.values import Array, BoolArray, IntArray

# Of the risk, where there is more than one zone. Errors pile up where runs settle.
_INNERMOST_SHARE = 0.5
_MARGIN = 2.0**-7
_SAMPLES = 32
# Of the typical standard deviation: what a cell's expansion may leave out.
_PRECISION = 0.15
_CELLS_ACROSS = 8
_MAX_CELLS = 2**18
_MAX_EFFORT = 5e10  # multiplications, to expand one GP all over one zone


def reachable_arguments(loop: Loop, domain: Box) -> Box:
    """A box that holds the GPs' arguments from anywhere in the domain, errors included."""
    model, plant = loop.model, len(loop.model.states)
    # Only the controller matters, and the model may have no finite enclosure on so large a set.
    still = replace(model, prior=zero_prior(plant, len(model.inputs)), posteriors=(None,) * plant)
    enclosure = Enclosure(Loop(still, loop.controller), domain)
    found = enclosure.over_boxes(domain.center[None], domain.widths * (0.5 + _MARGIN))
    low, high = found.low[0], found.high[0]
    margin = np.pad(_MARGIN * (high - low)[plant:], (plant, 0)) + 1e-12 * (abs(low) + abs(high))
    return Box(low - margin, high + margin)


class PlantBand:
    """With posterior probability `confidence`, every GP lies in its band on all of the zones.

    The zones are finite boxes of the GPs' arguments, each inside the next. They must not depend on
    the unknown function. `packed` is for `noise_table.look_up`, which then gives the band's width.
    """

    def __init__(self, loop: Loop, zones: Sequence[Box], confidence: float) -> None:
        self.loop, self.zones, learned = loop, zones, loop.model.learned
        shares = np.array([_INNERMOST_SHARE / (1 - _INNERMOST_SHARE) * max(len(zones) - 1, 1)])
        shares = np.concatenate([shares, np.ones(len(zones) - 1)])
        risks = (1 - confidence) / max(len(learned), 1) * shares / shares.sum() * DOWN
        self._tables: list[_Table] = []
        for _, posterior in learned:
            deviation = Deviation(posterior)
            self._tables += [_Table(deviation, *pair) for pair in zip(zones, risks, strict=True)]
        shape = len(self._tables), len(loop.model.variables)
        steps = np.reshape([table.steps for table in self._tables], shape)
        counts = np.array([table.counts for table in self._tables], np.int64).reshape(shape)
        offsets = np.concatenate([[0], np.cumsum(counts.prod(axis=1))])
        self.packed = PackedDeviations(
            states=np.repeat([state for state, _ in learned], len(zones)).astype(np.int64),
            origins=np.reshape([table.band.low for table in self._tables], shape),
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
        while not complete.all():
            scratch = np.zeros((3, low.shape[1]), np.int64)
            _look_up_rows(self.packed, low, high, scratch, widths, complete)
            self.fill()
        return widths

    def fill(self) -> None:
        """Fill the cells that look-ups have missed."""
        for table, (bounds, wanted) in zip(self._tables, wanted_cells(self.packed), strict=True):
            if len(wanted):
                bounds[wanted] = table.widths(wanted)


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
        typical = _typical_std(posterior, zone)
        band = narrowest_band(posterior.kernel, zone.low, zone.high, risk, typical)
        self.band: Band = about_stored_mean(band, deviation.coefficients)
        self._widths = band.steps * band.counts
        self._expansions = np.minimum(self._count_expansions(typical), band.counts)
        for across in 2.0 ** np.arange(math.log2(_CELLS_ACROSS), -1, -1):
            counts = np.clip(across, self._expansions, band.counts)
            if counts.prod() <= _MAX_CELLS:
                break
        self.counts, self.steps = counts.astype(np.int64), self._widths / counts

    def _count_expansions(self, typical_std: float) -> Array:
        """How many along each axis: enough for the precision, as far as they can be afforded."""
        coefficients = self._deviation.coefficients
        effort = len(coefficients.pairs) * len(coefficients.posterior.rows) ** 2
        most = min(max(_MAX_EFFORT / effort, 64), _MAX_CELLS / 4)
        options = halvings(coefficients.posterior.kernel, self._widths, np.ones(len(self._widths)))
        options = options[np.log2(options).sum(axis=1) <= math.log2(most)]
        left_out = self._deviation.remainders(self._widths / options / 2)
        return options[min(np.count_nonzero(left_out > _PRECISION * typical_std), len(options) - 1)]

    def ceiling(self) -> float:
        """A bound on the band's width all over the zone."""
        whole = self._boxes(np.zeros((1, len(self._widths))), self._widths)
        return float(self._scaled(self._deviation.bounds(*whole)[1])[0])

    def widths(self, cells: IntArray) -> Array:
        places = np.stack(np.unravel_index(cells, self.counts), axis=-1)
        shape = self._expansions.astype(np.int64)
        parents = np.ravel_multi_index(tuple((places // (self.counts // shape)).T), shape)
        parents, owners = np.unique(parents, return_inverse=True)
        middles = np.stack(np.unravel_index(parents, shape), axis=-1) + 0.5
        nodes = self.band.low + middles * self._widths / shape
        low, high = self._boxes(places, self.steps)
        return self._scaled(self._deviation.bounds_about(nodes, owners, low, high)[1])

    def _boxes(self, places: Array, steps: Array) -> tuple[Array, Array]:
        origin = self.band.low
        slack = 8 * UNIT * (np.abs(origin) + (places + 1) * steps)
        return origin + places * steps - slack, origin + (places + 1) * steps + slack

    def _scaled(self, std: Array) -> Array:
        widths = (self.band.factor * std + self.band.extra) * UP
        return np.where(widths < np.inf, coarsened(widths), np.inf)


def _typical_std(posterior: Posterior, zone: Box) -> float:
    """A latent standard deviation on the low side of those in the zone. Any value is sound."""
    points = zone.sample(_SAMPLES, np.random.default_rng(0))
    variances = np.maximum(posterior.predict(points)[1], 1e-12 * posterior.kernel.variance(points))
    return math.sqrt(np.quantile(variances, 0.25))
