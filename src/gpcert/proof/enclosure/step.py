"""From any state of a set, one step lies within an error and a band of one affine map, plus noise.

Every claim sees the loop through this interface. With `value`, `slope`, `spread` and `error` as in
`closed_loop`, the next state is

    value + slope·(x − center) + spread·η ± error + (a point of the band) + w,

where w is normal given the past, with independent coordinates whose standard deviations are
bounded. For one fixed plant, the band holds the GPs' error and w is the process noise. Otherwise
there is no band, and w includes the GPs' own variance.

With sensor noise, that holds while the noise is confined, so a claim must add `Step.sensor_risk`
for each step. The last columns of `spread` are then the readings': a claim may take them as bounded
errors like the others, or as the normal noise that `Step.sensors` describes.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled_inline
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.cross_section import INCOMPLETE, CrossSection
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.arithmetic.tails import confinement_risk
from gpcert.proof.enclosure.band.tight_step import (
    StepWorkspace,
    TightBand,
    enclose_band,
    enclose_finely,
)
from gpcert.proof.enclosure.closed_loop import Enclosure, Linearisation, PackedLoop, Workspace
from gpcert.proof.enclosure.deviation.table import PackedDeviations, look_up
from gpcert.proof.enclosure.sensors import ConfinedSensors, confine_sensors
from gpcert.proof.enclosure.uncertainty import Uncertainty, UncertaintyPlan


class PackedStep(NamedTuple):
    """It encloses only the part of each set that lies in the domain."""

    loop: PackedLoop
    table: PackedDeviations  # The band's widths if there is a band, and otherwise the GPs' σ.
    has_band: bool
    noise_std: Array
    sensors: ConfinedSensors


@compiled_inline
def enclose_step(
    step: PackedStep,
    tight: TightBand | None,
    work: StepWorkspace,
    section: CrossSection,
    tolerance: float,
) -> bool:
    """Fill in `work`, from the set with its confined noise. False if no enclosure was found.

    With `tight`, the band is the ellipsoid `work.band`. Without, it is added to the error.
    """
    mean, size = work.mean, len(section.axes)
    for i in range(size):
        work.std[i] = 0.0
    if tight is None:
        if not enclose_finely(step.loop, work, section, tolerance):
            return False
        if not look_up(step.table, mean.low, mean.high, work.cells, work.std):
            section.status[INCOMPLETE] = 1
        for i in range(size if step.has_band else 0):
            mean.error[i], work.std[i] = mean.error[i] + work.std[i], 0.0
    elif not enclose_band(tight, step.loop, step.table, work, section, tolerance):
        return False
    for i in range(size if len(section.noise) else 0):
        work.std[i] = math.sqrt(step.noise_std[i] ** 2 + work.std[i] ** 2)
    return True


class Step:
    """One step of a problem's loop. A search may pass the enclosure of the `mean` if it has one."""

    def __init__(
        self, problem: Problem, plan: UncertaintyPlan, mean: Enclosure | None = None
    ) -> None:
        self.problem, self.plan = problem, plan
        self.loop, self.domain = problem.loop, problem.domain
        self.mean = mean or Enclosure(problem.loop, problem.domain)
        self.sensors = ConfinedSensors(np.zeros(0), np.zeros(0), 0.0, 0)
        if plan.sensor_radius and problem.sensor_upper.is_present:
            self.sensors = confine_sensors(problem, plan.sensor_radius)
            self.mean = self.mean.with_sensor_bounds(self.sensors.bounds)
        elif self.mean.loop.sensor_bounds is not None:
            self.mean = self.mean.with_sensor_bounds(None)
        self.uncertainty = Uncertainty(problem, self.mean, plan)
        self.has_band = problem.is_about_fixed_plant

    @property
    def has_noise(self) -> bool:
        is_redrawn = self.loop.model.learned and not self.has_band
        return bool(self.problem.noise_upper.any() or is_redrawn or self.sensor_risk)

    @property
    def sensor_risk(self) -> float:
        """The risk, at one step, that the sensors' noise exceeds the enclosure's bounds."""
        self.uncertainty.require_sensor_noise()
        return self.sensors.risk

    def leak(self, radius: float) -> float:
        """The same, for all the noise of a tube that confines it to `radius`."""
        if not self.has_noise:
            return 0.0
        return confinement_risk(radius, self.loop.dimension) + self.sensor_risk * UP

    @property
    def is_uncertain(self) -> bool:
        """Whether bounded errors or a band keep noise-free runs from converging to a point."""
        return self.has_band or self.mean.is_uncertain

    def over(
        self, centers: Array, generators: Array, boxes: int, tolerance: Array | float = 0.0
    ) -> Linearisation:
        """`Enclosure.over`, with the band added to the error."""
        return self.with_band(self.mean.over(centers, generators, boxes, tolerance))

    def at(self, points: Array, tolerance: Array | float = 0.0) -> Linearisation:
        return self.with_band(self.mean.at(points, tolerance))

    def with_band(self, found: Linearisation) -> Linearisation:
        if not self.has_band:
            return found
        widths = self.uncertainty.band_widths(found.low, found.high)
        return found._replace(error=(found.error + widths) * UP)

    def std_bounds(self, found: Linearisation) -> tuple[Array, Array]:
        """For each of those sets, a lower and an upper bound on the noise's standard deviations."""
        return self.uncertainty.std_bounds(found.low, found.high)

    # The members below supply the arguments of `enclose_step`, for compiled tubes.

    @property
    def columns(self) -> tuple[int, ...]:
        """One for each state and input."""
        return (0,) * (self.loop.dimension + len(self.loop.model.inputs))

    @cached_property
    def noise_free(self) -> PackedStep:
        """For cross-sections that carry no noise."""
        table, noise = self.uncertainty.band_table, self.problem.noise_upper
        return PackedStep(self.mean.confined, table, self.has_band, noise, self.sensors)

    @cached_property
    def noisy(self) -> PackedStep:
        self.uncertainty.require_sensor_noise()
        return self.noise_free._replace(table=self.uncertainty.table)

    def tight_band(self) -> TightBand | None:
        """None if there is no band. Ask for it again after each `fill`."""
        if not self.has_band:
            return None
        series = self.uncertainty.series
        packed = None if series is None else series.packed
        return TightBand(self.uncertainty.local_model, packed, self._unexpanded)

    def workspace(self, thread: int) -> StepWorkspace:
        size, series = self.loop.dimension, self.uncertainty.series
        cells = np.zeros((3, len(self.loop.model.variables)), np.int64)
        mean = self.mean.workspace(thread)
        piece = Workspace._make([*map(np.zeros_like, mean[:-1]), mean.cache])
        results = mean, np.zeros((size, size)), np.zeros(size)
        return StepWorkspace(*results, cells, series and series.new_buffers(), piece)

    def fill(self) -> bool:
        """Work out the bounds that incomplete tubes lacked, and say whether there were any."""
        return self.uncertainty.fill()

    @cached_property
    def _unexpanded(self) -> PackedLoop:
        series = self.uncertainty.series
        return self.mean.confined_without(series.expanded) if series else self.mean.confined
