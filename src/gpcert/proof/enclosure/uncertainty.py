"""Bounds how far a step can be from the GPs' mean, for any plan that `Uncertainty` accepts.

A GP that is redrawn at each step adds its standard deviation σ to the noise. One fixed plant lies
in a band about the mean instead. See docs/proofs/deviation.md and docs/proofs/band.md.
"""

import math
from functools import cached_property, partial

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, frozen, require
from gpcert._jit.threads import in_threads
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.enclosure.arguments import reachable_arguments
from gpcert.proof.enclosure.band.local_model import (
    LocalModelPlan,
    PackedLocal,
    no_local_model,
    tabulate,
)
from gpcert.proof.enclosure.band.series_nodes import PlantSeries, SeriesPlan
from gpcert.proof.enclosure.band.slopes import SlopePlan
from gpcert.proof.enclosure.band.zones import BoxZone, PlantBand
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.deviation.lattice import CellGrid, Lattice
from gpcert.proof.enclosure.deviation.table import DeviationTable, PackedDeviations, TablePart
from gpcert.proof.enclosure.sensors import MAX_SENSOR_RADIUS

_MAX_ZONES = 8


@frozen
class StdGrid:
    """The cells on which one GP's σ is tabulated, and the nodes that it is expanded about."""

    cells: CellGrid
    expansions: Lattice


@frozen
class UncertaintyPlan:
    """Every choice that bears on the bounds.

    Tubes about GPs that are redrawn need `grids`, one for each GP. One fixed plant needs `zones`,
    from the innermost to the outermost, and its tubes may also have a local model or series.
    A proof that its runs converge also needs the band of `slopes`.

    Any sensor noise is confined to `sensor_radius` standard deviations. Zero leaves it out, which
    serves only claims about runs without noise.
    """

    grids: tuple[StdGrid, ...] = ()
    zones: tuple[BoxZone, ...] = ()
    local: LocalModelPlan | None = None
    series: SeriesPlan | None = None
    slopes: SlopePlan | None = None
    sensor_radius: float = 0.0

    def __post_init__(self) -> None:
        require(len(self.zones) <= _MAX_ZONES, f"it has over {_MAX_ZONES} zones")
        is_valid = self.sensor_radius == 0 or 1 <= self.sensor_radius <= MAX_SENSOR_RADIUS
        require(is_valid, f"sensor_radius must be 0, or from 1 to {MAX_SENSOR_RADIUS:g}")


class Uncertainty:
    """A problem's GPs, prepared for bounding. `enclosure` is that of the problem's mean.

    Raises ProofError if the plan does not suit the problem. Tables are built when first used.
    """

    def __init__(self, problem: Problem, enclosure: Enclosure, plan: UncertaintyPlan) -> None:
        _check(problem, plan)
        self.problem, self.enclosure, self.plan = problem, enclosure, plan
        self._deviations = [Deviation(posterior) for _, posterior in problem.model.learned]
        self.band: PlantBand | None = None
        self.series: PlantSeries | None = None  # Its `packed` is replaced by each `fill`.
        self._table: DeviationTable | None = None
        if problem.is_about_fixed_plant:
            self.band = PlantBand(enclosure.loop, problem.domain, self._deviations, plan.zones)
            self.series = PlantSeries(self.band, plan.series) if plan.series else None
            self._table = self.band.table

    @property
    def table(self) -> PackedDeviations:
        """For `look_up`: the band's widths for one fixed plant, and otherwise bounds on σ."""
        if self._table is None:
            self._table = self._tabulate_stds()
        return self._table.packed

    @cached_property
    def band_table(self) -> PackedDeviations:
        """For `look_up`: the band's widths for one fixed plant, and otherwise an empty table."""
        if self.band is None:
            return DeviationTable([], Box.everywhere(len(self.problem.model.variables))).packed
        return self.band.table.packed

    @cached_property
    def local_model(self) -> PackedLocal:
        """It has no levels unless the plan has a local model."""
        if self.plan.local is None:
            return no_local_model(1 / self.problem.domain.widths)
        return tabulate(self.enclosure, self._deviations, self.plan.local)

    def fill(self) -> bool:
        """Work out the cells and nodes that compiled code missed. True if it must be run again."""
        missed = [part.fill() for part in (self._table, self.series) if part is not None]
        return any(missed)

    def band_widths(self, low: Array, high: Array) -> Array:
        """Bounds on |g − mean| over boxes of the GPs' arguments: two (n, variables) → (n, states).

        They are zero unless the problem is about one fixed plant, and infinite beyond its zones.
        """
        if self.band is None:
            return np.zeros((len(low), self.problem.loop.dimension))
        return self.band.widths(low, high)

    def std_bounds(self, low: Array, high: Array, precision: float = 0.0) -> tuple[Array, Array]:
        """Lower and upper bounds on each next state's standard deviation, over such boxes.

        That is the process noise, together with σ if the GPs are redrawn, given the readings. To
        save work, boxes share expansions of σ that leave out up to `precision` times the noise.
        """
        self.require_sensor_noise()
        loop = self.problem.loop
        latent = np.zeros((2, len(low), loop.dimension))

        def bound(gp: int) -> None:
            state, deviation = loop.model.learned[gp][0], self._deviations[gp]
            tolerance = precision * loop.noise_std[state]
            lattice = deviation.lattice(tolerance) if tolerance > 0 else None
            latent[:, :, state] = deviation.bounds(low, high, lattice)

        if self.band is None:
            in_threads(bound, range(len(self._deviations)))
        noise = np.array([self.problem.noise_lower, self.problem.noise_upper])
        lower, upper = np.hypot(latent, noise[:, None])
        return lower / UP, upper * UP

    def require_sensor_noise(self) -> None:
        """No claim about noisy runs may leave it out."""
        if self.problem.sensor_upper.is_present and self.enclosure.loop.sensor_bounds is None:
            raise ProofError("the evidence leaves out the sensors' noise")

    def _tabulate_stds(self) -> DeviationTable:
        model, whole = self.problem.model, reachable_arguments(self.enclosure)
        if len(self.plan.grids) != len(model.learned):
            raise ProofError("tubes need a grid for each GP")

        def upper(gp: int, lattice: Lattice | None, low: Array, high: Array) -> Array:
            return self._deviations[gp].bounds(low, high, lattice)[1]

        parts = []
        for gp, ((state, _), grid) in enumerate(zip(model.learned, self.plan.grids, strict=True)):
            ceiling = upper(gp, None, whole.low[None], whole.high[None])[0]
            parts.append(TablePart(state, grid.cells, ceiling, partial(upper, gp, grid.expansions)))
        return DeviationTable(parts, Box.everywhere(whole.dimension))


def _check(problem: Problem, plan: UncertaintyPlan) -> None:
    """The plan must have the problem's shapes, and its bands must keep to the problem's risk."""
    model, size = problem.model, len(problem.model.variables)
    slanted = () if plan.local is None else plan.local.zones
    bands = [zone.band for zone in plan.zones] + [zone.band for zone in slanted]
    lattices = [lattice for band in bands for lattice in band.expansions]
    lattices += [each for grid in plan.grids for each in (grid.cells.corners, grid.expansions)]
    if problem.is_about_fixed_plant:
        suits_reading = bool(plan.zones) and not plan.grids
    else:
        suits_reading = not (plan.zones or plan.local or plan.series or plan.slopes)
    if not (
        suits_reading
        and len(plan.grids) in (0, len(model.learned))
        and all(len(lattice.origin) == size for lattice in lattices)
        and all(len(band.expansions) == len(model.learned) for band in bands)
        and all(zone.box.dimension == size for zone in plan.zones)
        and all(len(z.band.halvings) == len(problem.states) + len(model.inputs) for z in slanted)
        and (plan.slopes is None or plan.slopes.box.dimension == size)
        and (plan.local is None or plan.local.frame.dimension == len(problem.states))
    ):
        raise ProofError("the plan for the GPs' uncertainty does not match the problem")
    for grid, (_, posterior) in zip(plan.grids, model.learned, strict=False):
        if grid.cells.counts.all() and not grid.cells.corners.steps[posterior.kernel.sees].all():
            raise ProofError("a grid has no extent along a variable that its GP depends on")
    # `fsum` rounds only once, so its sign is exact.
    risks = [band.risk for band in bands] + [plan.slopes.risk if plan.slopes else 0.0]
    if math.fsum([*risks, problem.confidence, -1.0]) > 0:
        raise ProofError("the risks of the band's zones add up to more than 1 − confidence")
