"""A tube holds every run from its starts, while the run is in the domain and its noise is confined.

Derivation: docs/proofs/tubes.md. The first generators are the images of the start's own axes, so
each start keeps its coordinates ε, and a wall of the domain is a plane in those coordinates.
"""

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.scratch import scratch
from gpcert.proof.arithmetic.cross_section import (
    GENERATORS,
    INCOMPLETE,
    STEP,
    CrossSection,
    measure,
)
from gpcert.proof.arithmetic.cuts import Planes, implies
from gpcert.proof.arithmetic.rounding import TINY, gamma, midpoint_radius
from gpcert.proof.arithmetic.zonotope import (
    add_variances,
    fold_into_ellipsoid,
    map_generators,
    write_errors,
)
from gpcert.proof.enclosure.band.tight_step import TightBand
from gpcert.proof.enclosure.step import PackedStep, StepWorkspace, enclose_step

MAX_MEMORY = 64


@compiled_inline
def start_in_box(tube: CrossSection, low: Array, high: Array) -> None:
    _clear(tube)
    for i in range(len(tube.axes)):
        tube.center[i], tube.generators[i, i] = midpoint_radius(low[i], high[i])
    measure(tube)
    # With exact bounds, a start may touch a wall.
    for i in range(len(tube.axes)):
        tube.low[i], tube.high[i], tube.std[i] = low[i], high[i], 0.0


@compiled
def shear_start(tube: CrossSection, shear: Array) -> None:
    """Turn a tube's starting box of y into the states shear·y, and all within rounding of them."""
    axes, size, middle = tube.axes, len(tube.axes), scratch(tube.axes)
    for i in range(size):
        middle[i] = tube.center[i]
    for i in range(size):
        tube.center[i] = magnitude = 0.0
        for k in range(size):
            tube.center[i] += shear[i, k] * middle[k]
            magnitude += abs(shear[i, k]) * (abs(middle[k]) + tube.generators[k, k])
        # This ellipsoid holds a box for the rounding here, and for that of solving for a point's y.
        tube.ellipsoids[i, i] = size * gamma(4 * size + 8) * magnitude + TINY
    map_generators(axes, shear, tube.generators, size)
    measure(tube)
    for i in range(size):
        tube.std[i] = 0.0


@compiled_inline
def start_in_ellipsoid(tube: CrossSection, center: Array, generators: Array) -> None:
    _clear(tube)
    for i in range(len(tube.axes)):
        tube.center[i] = center[i]
        for k in range(len(tube.axes)):
            tube.ellipsoids[k, i] = generators[k, i]
    measure(tube)


@compiled_inline
def _clear(tube: CrossSection) -> None:
    tube.status[STEP], tube.status[GENERATORS], tube.status[INCOMPLETE] = 0, len(tube.axes), 0
    for i in range(len(tube.axes)):
        for k in range(len(tube.axes)):
            tube.generators[k, i] = 0.0
        for k in range(len(tube.ellipsoids)):
            tube.ellipsoids[k, i] = 0.0
        for k in range(len(tube.noise)):
            tube.noise[k, i] = 0.0


@compiled_inline
def advance(
    step: PackedStep,
    tight: TightBand | None,
    work: StepWorkspace,
    tube: CrossSection,
    tolerance: float,
) -> bool:
    """Move the tube on by one step. False if no finite set was found to hold it.

    A tube that ends with the status INCOMPLETE proves nothing: call `Step.fill`, and start again.
    """
    if not enclose_step(step, tight, work, tube, tolerance):
        return False
    axes, size, count, mean = tube.axes, len(tube.axes), tube.status[GENERATORS], work.mean
    map_generators(axes, mean.slope, tube.generators, count)
    map_generators(axes, mean.slope, tube.ellipsoids, len(tube.ellipsoids))
    sensors = mean.slope[:, len(tube.columns) :]
    _sensor_noise(step, tube, sensors, mean.error)
    if len(tube.noise):
        map_generators(axes, mean.slope, tube.noise, size)
        add_variances(axes, work.std, sensors, tube.noise)

    # This step's errors take the place of the oldest ones, which join the first ellipsoid.
    turn = tube.status[STEP] % tube.memory
    first = size + turn * len(tube.columns)
    errors = tube.generators[first : first + len(tube.columns)]
    if first < count:
        fold_into_ellipsoid(axes, tube.metric, errors, tube.ellipsoids)
    write_errors(axes, tube.columns, mean.slope, mean.error, mean.spans, errors)
    if tight is not None:
        band = tube.ellipsoids[(1 + turn) * size : (2 + turn) * size]
        fold_into_ellipsoid(axes, tube.metric, band, tube.ellipsoids, size)
        for k in range(size):
            for i in range(size):
                band[k, i] = work.band[k, i]
    for i in range(size):
        tube.center[i] = mean.value[i]
    tube.status[STEP] += 1
    tube.status[GENERATORS] = max(count, first + len(tube.columns))
    return measure(tube)


@compiled_inline
def _sensor_noise(step: PackedStep, tube: CrossSection, columns: Array, error: Array) -> None:
    """Scale the next state's response to each reading's noise, from its bound to one deviation.

    In its first steps, the noise may be correlated with the start, and becomes an error instead.
    """
    is_error = len(tube.noise) == 0 or tube.status[STEP] < step.sensors.lag
    for k in range(len(step.sensors.scales)):
        for i in range(len(tube.axes)):
            error[i] += abs(columns[i, k]) if is_error else 0.0
            columns[i, k] *= 0.0 if is_error else step.sensors.scales[k]


@compiled_inline
def wall_margin(tube: CrossSection, walls: Array, face: int) -> float:
    """How far the tube, less its noise, is inside one face of the box from walls[0] to walls[1].

    Face 2·i is the low side of axis i, and face 2·i + 1 is its high side.
    """
    axis = face >> 1
    return walls[1, axis] - tube.high[axis] if face & 1 else tube.low[axis] - walls[0, axis]


@compiled_inline
def keeps_clear(
    tube: CrossSection, walls: Array, face: int, clearance: float, planes: Planes, needed: Array
) -> bool:
    """Whether the starts that keep to `planes` are now `clearance` inside that face, less noise.

    `needed` is set to a plane that would be enough for this.
    """
    size, axis, sign = len(tube.axes), face >> 1, 2.0 * (face & 1) - 1.0
    for k in range(size):
        needed[k] = sign * tube.generators[k, axis]
    distance = sign * (walls[face & 1, axis] - tube.center[axis])
    used = tube.errors[axis] + clearance
    needed[size] = distance - used - (gamma(4) * (abs(distance) + used) + TINY)
    for plane in range(len(planes)):  # noqa: SIM110
        if implies(planes[plane], needed):
            return True
    return False


@compiled_inline
def is_in_walls(tube: CrossSection, walls: Array, planes: Planes) -> bool:
    """Whether the starts that keep to `planes` are now in the box, in a tube with no noise."""
    needed = scratch(tube.axes + (0,))
    for face in range(2 * len(tube.axes)):
        is_inside = wall_margin(tube, walls, face) >= 0
        if not (is_inside or keeps_clear(tube, walls, face, 0.0, planes, needed)):
            return False
    return True
