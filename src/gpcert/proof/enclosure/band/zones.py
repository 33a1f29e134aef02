"""How far one fixed plant can be from the mean, wherever the loop can go from its domain.

Each GP has a band on each of a few nested zones, and a table of its width for compiled code to
look up. A small zone needs a lower quantile than a large one. Proofs: docs/proofs/band.md.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert._jit.compiled import entry_point
from gpcert.model.loop import Loop
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UNIT, UP
from gpcert.proof.enclosure.arguments import controller_enclosure
from gpcert.proof.enclosure.band.quantile import (
    halvings,
    narrowest_band,
    typical_std,
    weights_error,
)
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.deviation.table import (
    PackedDeviations,
    coarsened,
    look_up,
    wanted_cells,
)

_SAMPLES = 32
# Of the typical standard deviation: what a cell's expansion may leave out.
_PRECISION = 0.1
_MAX_CELLS_ACROSS = 32
_MAX_CELLS, _MAX_INNER_CELLS = 2**20, 2**17
_MAX_EFFORT = 5e10  # multiplications, to expand one GP all over one zone


class PlantBand:
    """But for a posterior probability of `risk`, the GPs lie in the band on all of the zones.

    The zones are finite boxes of the GPs' arguments, each inside the next. They must not depend on
    the unknown function. `packed` is for `noise_table.look_up`, which then gives widths w such that
    g − mean = w·z with ‖z‖₂ ≤ 1, and so |g − mean| ≤ w. That is for those points of a box whose
    inputs the controller may give at their states: the rest, often far from the data, are left out.
    """

    def __init__(self, loop: Loop, domain: Box, zones: Sequence[Box], risk: float) -> None:
        self.loop, self.zones = loop, zones
        self._controller = controller_enclosure(loop, domain)
        states, posteriors = zip(*loop.model.learned, strict=True)
        deviations, each = [Deviation(gp) for gp in posteriors], risk / len(zones) * DOWN
        self._deviations = deviations
        limits = [*[_MAX_INNER_CELLS] * (len(zones) - 1), _MAX_CELLS]
        self._zones = [_Zone(deviations, *pair, each) for pair in zip(zones, limits, strict=True)]
        # All GPs have the same cells, so one zone answers for all of them.
        self._rows = [(zone, gp) for gp in range(len(states)) for zone in self._zones]
        steps = np.array([zone.steps for zone, _ in self._rows])
        counts = np.array([zone.counts for zone, _ in self._rows])
        offsets = np.concatenate([[0], np.cumsum(counts.prod(axis=1))])
        last = self._zones[-1]
        self.packed = PackedDeviations(
            states=np.repeat(states, len(zones)).astype(np.int64),
            origins=np.array([zone.origin for zone, _ in self._rows]),
            rates=np.divide(1.0, steps, out=np.zeros(steps.shape), where=steps > 0),
            counts=counts,
            offsets=offsets,
            ceilings=np.array(
                [last.ceiling(gp) if zone is last else np.inf for zone, gp in self._rows]
            ),
            bounds=np.zeros(offsets[-1]),
        )

    @property
    def factors(self) -> Array:
        """For each zone, the band's multiple of the latent standard deviation."""
        return np.array([zone.band.factor for zone in self._zones])

    @property
    def misfits(self) -> Array:
        """For each GP with noise, the stored mean is within so many σ of the exact one."""
        return np.array([deviation.coefficients.misfit for deviation in self._deviations])

    @property
    def typical_stds(self) -> Array:
        """For each GP, a latent standard deviation on the low side."""
        return self._zones[0].typical

    @property
    def lattices(self) -> tuple[Array, ...]:
        """The zones' corners, and their bands' steps, factors and extras."""
        zones, extras = self._zones, np.array([zone.band.extras for zone in self._zones])
        steps = np.array([zone.steps * zone.counts / zone.band.counts * UP for zone in zones])
        lows, highs = np.array([(box.low, box.high) for box in self.zones]).swapaxes(0, 1).copy()
        return lows, highs, steps, self.factors, extras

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
        for (zone, gp), (bounds, wanted) in zip(self._rows, missed, strict=True):
            if len(wanted):
                live = self._are_reached(*zone.boxes(wanted))
                widths = np.full(len(wanted), TINY)
                widths[live] = zone.widths(gp, wanted[live])
                bounds[wanted] = widths
        return any(len(wanted) for _, wanted in missed)

    def _are_reached(self, low: Array, high: Array) -> BoolArray:
        """Whether the controller may give, at some state of each box, an input of that box."""
        size = self.loop.dimension
        # A cell has no extent along a variable that no GP sees, and none along the memory.
        if size > len(self.loop.model.states) or not self._zones[-1].steps.all():
            return np.ones(len(low), bool)
        # Cells that differ only in their inputs are neighbours.
        fresh = np.append(True, (low[1:, :size] != low[:-1, :size]).any(axis=1))
        first, last, owners = low[fresh, :size], high[fresh, :size], np.cumsum(fresh) - 1
        radii = (0.5 * (last - first) + 2 * UNIT * (np.abs(first) + np.abs(last))) * UP
        given = self._controller.over_boxes(0.5 * (first + last), radii)
        return ~((given.low[owners] > high) | (given.high[owners] < low)).any(axis=1)


@entry_point
def _look_up_rows(
    table: PackedDeviations, low: Array, high: Array, scratch: IntArray, out: Array, done: BoolArray
) -> None:
    for i in range(len(low)):
        if not done[i]:
            done[i] = look_up(table, low[i], high[i], scratch, out[i])


class _Zone:
    """The band on one zone. Cells are unions of its lattice's cells, and share expansions."""

    def __init__(self, deviations: list[Deviation], box: Box, max_cells: int, risk: float) -> None:
        self._deviations, self.origin = deviations, box.low
        posteriors = [deviation.coefficients.posterior for deviation in deviations]
        kernels = [posterior.kernel for posterior in posteriors]
        seen = np.any([kernel.sees for kernel in kernels], axis=0)
        self._widths = np.where(seen, box.widths * UP + TINY, 0.0)
        self.counts = _count_cells(seen, max_cells)
        self.steps, edges = self._widths / self.counts, np.diag(self._widths)
        samples = box.sample(_SAMPLES, np.random.default_rng(0))
        self.typical = typical = np.array(
            [typical_std(posterior, samples) for posterior in posteriors]
        )
        self.band = narrowest_band(kernels, edges, self.counts.astype(float), risk, typical)
        self._expansions = [
            self._count_expansions(*pair) for pair in zip(deviations, typical, strict=True)
        ]
        # How the band's ellipsoid and its box of extras share one ellipsoid. Any ratio is sound.
        extras = np.linalg.norm(self.band.extras / (self.band.factor * typical + TINY))
        self._ratio = float(np.clip(np.nan_to_num(extras), 1e-3, 1.0))

    def _count_expansions(self, deviation: Deviation, typical: float) -> IntArray:
        """How many along each axis: enough for the precision, as far as they can be afforded."""
        posterior = deviation.coefficients.posterior
        most = max(
            _MAX_EFFORT / (len(deviation.coefficients.exponents) * len(posterior.rows) ** 2), 64
        )
        options = halvings([posterior.kernel], np.diag(self._widths), np.ones(len(self._widths)))
        options = np.minimum(options, self.counts)
        options = options[options.prod(axis=1) <= most]
        left_out = deviation.remainders(self._widths / options / 2)
        chosen = min(np.count_nonzero(left_out > _PRECISION * typical), len(options) - 1)
        return options[chosen].astype(np.int64)

    def ceiling(self, gp: int) -> float:
        """A bound on the band's width all over the zone."""
        whole = self._boxes(np.zeros((1, len(self._widths))), self._widths)
        return float(self._scaled(gp, self._deviations[gp].bounds(*whole)[1], *whole)[0])

    def boxes(self, cells: IntArray) -> tuple[Array, Array]:
        return self._boxes(_places(cells, self.counts), self.steps)

    def widths(self, gp: int, cells: IntArray) -> Array:
        if not len(cells):
            return np.zeros(0)
        places, shape = _places(cells, self.counts), self._expansions[gp]
        parents = np.ravel_multi_index(tuple((places // (self.counts // shape)).T), shape)
        parents, owners = np.unique(parents, return_inverse=True)
        middles = _places(parents, shape) + 0.5
        nodes = self.origin + middles * self._widths / shape
        low, high = self._boxes(places, self.steps)
        std = self._deviations[gp].bounds_about(nodes, owners, low, high)[1]
        return self._scaled(gp, std, low, high)

    def _boxes(self, places: Array | IntArray, steps: Array) -> tuple[Array, Array]:
        slack = 8 * UNIT * (np.abs(self.origin) + (places + 1) * steps)
        return self.origin + places * steps - slack, self.origin + (places + 1) * steps + slack

    def _scaled(self, gp: int, std: Array, low: Array, high: Array) -> Array:
        semi_axes, count = self.band.factor * std, len(self._deviations)
        radii = self.band.extras[gp] + weights_error(
            self._deviations[gp].coefficients, low, high, std
        )
        squares = (1 + self._ratio) * (semi_axes**2 + count * radii**2 / self._ratio)
        widths = (semi_axes + radii if count == 1 else np.sqrt(squares)) * UP + TINY
        return np.where(widths < np.inf, coarsened(widths), np.inf)


def _places(cells: IntArray, counts: IntArray) -> IntArray:
    return np.stack(np.unravel_index(cells, counts), axis=-1)


def _count_cells(seen: BoolArray, most: int) -> IntArray:
    """Powers of two along the axes that matter, as equal as may be."""
    axes = np.flatnonzero(seen)
    doublings = np.tile(axes, round(math.log2(_MAX_CELLS_ACROSS)))[: round(math.log2(most))]
    return 2 ** np.bincount(doublings, minlength=len(seen))
