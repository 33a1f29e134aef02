"""A step is its mean, plus a point of one ellipsoid of band, plus noise that includes the sensors'.

Whatever a cell has beyond those two parts stays in its error, so every choice of them is sound.
Derivation: docs/proofs/invariance.md, under "The band and the sensors".
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, frozen, require, require_moderate, set_array
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP, gamma, length_upper
from gpcert.proof.claims.contraction import Cells, cell_images
from gpcert.proof.claims.drift import MAX_TILT, Drift, noise_in_metric, stretch_for, tilted
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.enclosure.closed_loop import Linearisation


@frozen
class Disturbances:
    """The parts of a step that a drift takes direction by direction, and not as a cell's error.

    `band` holds an ellipsoid's semi-axes. `sensor_gains` has a column for each reading, which says
    how its noise moves the next state; or no columns, if that noise is taken as a bounded error.
    """

    band: Array
    band_tilt: float
    sensor_gains: Array

    def __post_init__(self) -> None:
        set_array(self, "band", (None,))
        set_array(self, "sensor_gains", (len(self.band), None))
        require_moderate("a level's disturbances", self.band, self.sensor_gains)
        require((self.band >= 0).all(), "the band's semi-axes must not be negative")
        require(0 <= self.band_tilt <= MAX_TILT, f"band_tilt must lie between 0 and {MAX_TILT}")

    @classmethod
    def none(cls, states: int) -> "Disturbances":
        return cls(np.zeros(states), 0.0, np.zeros((states, 0)))


@np.errstate(all="ignore")
def error_beyond(band: Array, widths: Array, error: Array) -> Array:
    """For each row, a box that the ellipsoid `band` needs, to hold that of `widths` plus `error`.

    Where the row's band leaves room in `band`, the room takes up a share of its error.
    """
    has_width, axes = band > 0, np.where(band > 0, band, np.inf)
    room = DOWN - (widths / axes).max(axis=1) * UP - TINY
    taken = np.clip(np.nan_to_num(room / length_upper(error / axes)) * DOWN, 0.0, 1.0)
    return (error * (1 - taken[:, None] * has_width) + np.maximum(widths - band, 0.0)) * UP


class SplitStep(NamedTuple):
    """One step, with these disturbances taken out of its enclosure."""

    local: LocalBounds
    parts: Disturbances

    def over(
        self, centers: Array, generators: Array, boxes: int, tolerance: Array | float = 0.0
    ) -> Linearisation:
        step, (band, gains) = self.local.step, (self.parts.band, self.parts.sensor_gains)
        found = self.local.mean_over(centers, generators, boxes, tolerance)
        if step.has_band:
            widths = step.uncertainty.band_widths(found.low, found.high)
            found = found._replace(error=error_beyond(band, widths, found.error))
        if readings := len(self.sensor_stds):
            found.spread[:, :, -readings:] -= gains
        return found

    @np.errstate(all="ignore")
    def offsets(
        self,
        region: Frame,
        cells: Cells,
        frame: Frame,
        stretch: Array,
        rates: list[float],
        tolerance: float = 0.0,
    ) -> Array:
        """(rates, cells): the least offset that each cell needs, for a drift at each rate."""
        # A cell's error is large only where its band sticks out of the level's.
        outward = self.local.step.has_band
        images = cell_images(
            self, region, cells, frame, stretch=stretch, tolerance=tolerance, outward=outward
        )
        excess = np.array([images.excess_upper(rate) for rate in rates])
        if not len(self.sensor_stds):
            return excess
        # The errors may depend on the sensors' noise, and so point along it. Either the offset
        # holds their whole length, or the cell takes that noise as one more bounded error.
        gains = self.parts.sensor_gains
        sizes = np.abs(stretch) @ np.abs(frame.metric) @ np.abs(gains)
        moves = np.abs(stretch @ frame.metric @ gains) + gamma(2 * len(gains) + 2) * sizes
        as_noise = images.distance + np.maximum(excess - images.slack, 0.0)
        return np.fmin(as_noise, excess + length_upper(moves.T).sum() * UP) * UP

    @property
    def sensor_stds(self) -> Array:
        """Of the noise that each column of `sensor_gains` multiplies."""
        sensors, count = self.local.step.sensors, self.parts.sensor_gains.shape[1]
        if count and (count != len(sensors.scales) or sensors.lag):
            raise ProofError("the sensors' noise is not fresh at each step, in these readings")
        return sensors.scales[:count]

    @property
    def noisy(self) -> int:
        """The noise is a map of so many standard normal numbers."""
        local = self.local
        sources = local.noisy_states + int(np.count_nonzero(self.sensor_stds))
        # A redrawn GP's variance depends on the readings, so the sum is then not normal.
        is_normal = local.step.has_band or not local.loop.model.learned
        return min(sources, local.loop.dimension) if is_normal else sources

    def stretch(self, frame: Frame, std: Array, tilt: float) -> Array:
        """The stretch for which `drift` holds, where the process noise is at most `std`."""
        band = tilted(frame.metric, self.parts.band, self.parts.band_tilt)
        return stretch_for(*self._noise(frame, std), tilt, band)

    def drift(self, frame: Frame, std: Array, tilt: float, rate: float, offset: float) -> Drift:
        """Given an offset that is at least the `offsets` of all the region's cells."""
        parts, size, readings = self.parts, frame.dimension, len(self.sensor_stds)
        if readings:  # This covers the rounding of the gains in the frame's coordinates.
            sizes = np.abs(frame.metric) @ np.abs(parts.sensor_gains).sum(axis=1)
            offset = (offset + gamma(size + 2) * float(length_upper(sizes))) * UP
        band = noise_in_metric(frame.metric, parts.band)[0] ** 0.5 * UP if parts.band.any() else 0.0
        noise = noise_in_metric(*self._noise(frame, std))
        return Drift(rate, offset, *noise, self.noisy, tilt, band, parts.band_tilt, readings > 0)

    def _noise(self, frame: Frame, std: Array) -> tuple[Array, Array]:
        """A column for each independent source, in the frame's coordinates; and their sizes."""
        columns = np.hstack([frame.metric, frame.metric @ self.parts.sensor_gains])
        return columns, np.append(std, self.sensor_stds)
