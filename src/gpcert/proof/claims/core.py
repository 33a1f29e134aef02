"""The contracting core around an equilibrium, and its proof (Vinogradska et al., Algorithm 1)."""

from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, BoolArray, frozen, require
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import (
    DOWN,
    TINY,
    UP,
    gamma,
    is_positive_definite,
    length_lower,
    length_upper,
    norm_below,
    norm_upper,
)
from gpcert.proof.enclosure.jacobian import jacobian_bounds
from gpcert.proof.enclosure.step import Step

MAX_CELLS = 400_000
_CELLS_PER_ROUND = 512
_SMALLEST_CELL = 2.0**-45
# The radii of the balls that are tried whole: each is a few per cent above the last.
_BALLS = np.concatenate([np.geomspace(1e-12, 1e-2, 100)[:-1], np.geomspace(1e-2, 1, 100)])


@frozen
class Core:
    """On V ≤ radius, which lies in the domain, V(f(x)) ≤ rate·V(x) + offset.

    So runs stay in the core and approach the level `floor`. If `inner` is positive, f is also
    `rate`-Lipschitz on V ≤ inner, and every run converges to one fixed point within `floor`.
    """

    frame: Frame
    radius: float
    rate: float
    offset: float
    inner: float

    def __post_init__(self) -> None:
        require(0 < self.radius <= 1, "a core's radius must be above 0 and at most 1")
        require(0 < self.rate < 1, "a core's rate must lie between 0 and 1")
        require(0 <= self.offset < np.inf, "a core's offset must be finite and not negative")
        require(0 <= self.inner <= 1, "a core's inner radius must lie between 0 and 1")

    @property
    def floor(self) -> float:
        return self.offset / (1 - self.rate) * UP

    @property
    def volume_lower(self) -> float:
        return self.frame.volume_lower(self.radius)

    def contains(self, points: Array) -> BoolArray:
        return self.frame.level_upper(points) <= self.radius


def verify_core(enclosure: Step, core: Core) -> None:
    """Prove all that `Core` says, or raise ProofError."""
    if core.frame.dimension != enclosure.loop.dimension:
        raise ProofError("the core does not span the loop's states")
    if not core.radius <= core.frame.radius_within(enclosure.domain):
        raise ProofError("the core leaves the domain")
    if not core.floor < min(core.radius, core.inner or 1.0):
        raise ProofError("the core does not hold the set in which its runs end")
    if core.inner and not offset_upper(enclosure, core.frame) <= core.offset:
        raise ProofError("the core's centre moves further than stated")
    if core.inner and not is_lipschitz(enclosure, core.frame, core.inner, core.rate):
        raise ProofError("the loop does not contract at the stated rate near the equilibrium")
    if not proved_radius(enclosure, core, MAX_CELLS) >= core.radius:
        raise ProofError("the loop does not contract at the stated rate throughout the core")


def offset_upper(enclosure: Step, frame: Frame) -> float:
    """An upper bound on the level of the centre's successor."""
    origin = np.zeros((1, frame.dimension))
    image = _image(enclosure, frame, origin, origin, 0.0)
    return float((length_upper(image.value) + image.slack)[0] * UP)


def is_lipschitz(enclosure: Step, frame: Frame, radius: float, rate: float) -> bool:
    """Whether ‖metric·(f(x) − f(x′))‖ ≤ rate·‖metric·(x − x′)‖ is proved on V ≤ radius."""
    size, metric = frame.dimension, frame.metric
    origin = np.zeros((1, size))
    _, generators, _ = _states(frame, origin, origin + radius)
    middle, error = jacobian_bounds(enclosure.mean, frame.center, generators[0], size, frame.basis)
    with np.errstate(invalid="ignore"):
        error = np.abs(metric) @ (error + gamma(size + 1) * np.abs(middle))
    # The bounds are for J·basis, and J·metric⁻¹ is that times (metric·basis)⁻¹.
    distortion = norm_upper(np.abs(metric) @ frame.basis_error) * UP
    bounds = (norm_upper(metric @ middle) + norm_upper(error) * UP) * UP
    return bool((bounds <= rate * (1 - distortion) * DOWN).all())


def proved_radius(enclosure: Step, core: Core, max_cells: int) -> float:
    """The largest level, up to the core's radius, below which V⁺ ≤ rate·V + offset is proved.

    It takes V ≤ inner as done. Cubes in the frame's coordinates are halved until they pass, nearest
    first, so stopping early still leaves a level. A smaller radius needs some of the same cells.
    """
    covered, radius = _covered_by_balls(enclosure, core), core.radius
    centers, halves = np.zeros((1, core.frame.dimension)), np.ones((1, core.frame.dimension))
    while True:
        nearest = length_lower(np.maximum(np.abs(centers) - halves, 0.0))
        farthest = length_upper(np.abs(centers) + halves)
        order = np.flatnonzero((nearest <= radius) & (farthest > covered))
        if not len(order) or covered >= radius:
            return radius
        order = order[np.argsort(nearest[order], kind="stable")]
        if max_cells <= 0 or halves[order[0]].max() < _SMALLEST_CELL:
            return max(covered, float(nearest[order[0]] * DOWN))
        now, later = order[:_CELLS_PER_ROUND], order[_CELLS_PER_ROUND:]
        max_cells -= max(len(now), 64)
        levels = np.maximum(nearest[now], covered), farthest[now]
        failed = now[~_cells_contract(enclosure, core, centers[now], halves[now], *levels)]
        moves = 0.5 * halves[failed] * np.eye(centers.shape[1])[halves[failed].argmax(axis=1)]
        centers = np.vstack([centers[later], centers[failed] - moves, centers[failed] + moves])
        halves = np.vstack([halves[later], halves[failed] - moves, halves[failed] - moves])


class _Image(NamedTuple):
    """In the frame's coordinates, y goes to within `slack` of value + slope·(y − center)."""

    value: Array
    slope: Array
    slack: Array


def _states(frame: Frame, centers: Array, halves: Array) -> tuple[Array, Array, Array]:
    """Centres and generators of sets of states that hold the sets center + halves·ε, for |ε| ≤ 1.

    The first generators are a box for the error, which is also returned; the rest multiply ε.
    """
    points, extents = frame.points(centers), np.abs(centers) + halves
    rounding = gamma(frame.dimension + 4)
    error = extents @ (frame.basis_error + rounding * np.abs(frame.basis)).T * UP
    error += rounding * np.abs(points) + TINY
    box = error[:, :, None] * np.eye(frame.dimension)
    return points, np.concatenate([box, halves[:, :, None] * frame.basis.T], axis=1), error


def _image(
    enclosure: Step,
    frame: Frame,
    centers: Array,
    halves: Array,
    tolerance: Array | float,
    *,
    balls: bool = False,
) -> _Image:
    points, generators, blur = _states(frame, centers, halves)
    if not balls:
        # An enclosure is tightest along its first generators.
        generators = np.roll(generators, frame.dimension, axis=1)
    found = enclosure.over(points, generators, frame.dimension * (1 if balls else 2), tolerance)
    offsets, steepness = found.value - frame.center, np.abs(found.slope)
    extents = (np.abs(centers) + halves) @ np.abs(frame.basis).T
    sizes = np.abs(offsets) + np.abs(found.spread).sum(axis=2)
    sizes += np.einsum("nij,nj->ni", steepness, extents)
    with np.errstate(invalid="ignore"):
        slack = frame.box_level_upper(found.error + np.einsum("nij,nj->ni", steepness, blur))
    slack += length_upper(np.swapaxes(found.spread, 1, 2) @ frame.metric.T).sum(axis=1)
    slack += gamma(4 * frame.dimension + 8) * length_upper(sizes @ np.abs(frame.metric).T)
    slope = frame.metric @ found.slope @ frame.basis
    return _Image(offsets @ frame.metric.T, slope, np.where(np.isnan(slack), np.inf, slack * UP))


def _tolerance(enclosure: Step, core: Core, levels: Array) -> Array:
    """A lattice tolerance that uses little of the contraction at these levels."""
    return 0.02 * (1 - core.rate) * levels / core.frame.box_level_upper(enclosure.domain.widths)


def _cells_contract(
    enclosure: Step, core: Core, centers: Array, halves: Array, nearest: Array, farthest: Array
) -> BoolArray:
    """Whether ‖value + slope·d‖ ≤ rate·V − s on each cell, where s is the slack less the offset.

    It is enough that rate²·‖center + d‖² − ‖value + slope·d‖² − 2·rate·V·s is positive. That holds
    for ‖d‖ ≤ ‖halves‖ if, less some multiple μ of ‖halves‖² − ‖d‖², it is positive for all d: a
    quadratic form in (d, 1), whose matrix must be positive definite.
    """
    image = _image(enclosure, core.frame, centers, halves, _tolerance(enclosure, core, farthest))
    size, known = core.frame.dimension, np.isfinite(image.slack)
    excess = np.where(known, image.slack, 0.0) - core.offset * DOWN
    before = np.concatenate(
        [np.broadcast_to(np.eye(size), image.slope.shape), centers[..., None]], 2
    )
    after = np.concatenate([image.slope, image.value[..., None]], axis=2)
    form = core.rate**2 * np.swapaxes(before, 1, 2) @ before - np.swapaxes(after, 1, 2) @ after
    loss = 2 * core.rate * excess * np.where(excess > 0, farthest * UP, nearest * DOWN)
    reach = np.square(length_upper(halves)) * UP
    multiplier = _multiplier(form, reach)
    diagonal = np.column_stack([*[multiplier] * size, -multiplier * reach - loss])
    # An entry errs by γ times the root of the two sizes, so lowering the diagonal covers them all.
    sizes = np.square(before).sum(axis=1) + np.square(after).sum(axis=1)
    sizes += np.column_stack([*[multiplier] * size, multiplier * reach + np.abs(loss)])
    diagonal -= (size + 1) * gamma(size + 8) * sizes
    return known & is_positive_definite(form + diagonal[..., None] * np.eye(size + 1))


def _multiplier(form: Array, reach: Array) -> Array:
    """A good μ ≥ 0 for each cell. Any other would be as sound."""
    form = np.where(np.isfinite(form), form, 0.0)
    curvatures, axes = np.linalg.eigh(form[:, :-1, :-1])
    pulls = np.square(np.einsum("ni,nij->nj", form[:, -1, :-1], axes))
    most = np.sqrt(pulls.sum(axis=1) / reach) + 1e-9
    trials = np.maximum(-curvatures[:, 0], 0.0) + most * 0.4 ** np.arange(8)[:, None]
    costs = (pulls / (curvatures + trials[..., None])).sum(axis=2) + trials * reach
    return trials[costs.argmin(axis=0), np.arange(len(form))]


def _covered_by_balls(enclosure: Step, core: Core) -> float:
    """How far out from `inner` the inequality follows from whole balls, one shell at a time.

    On a ball, V⁺ ≤ ‖slope‖·V + a constant. That is linear in V, so a shell's two edges decide. It
    costs the same in any dimension, and ends where the loop is far from linear.
    """
    edges = np.append(core.inner, _BALLS[core.inner < _BALLS])
    radii = edges[1:]
    centers = np.zeros((len(radii), core.frame.dimension))
    tolerance = _tolerance(enclosure, core, radii)
    image = _image(enclosure, core.frame, centers, centers + radii[:, None], tolerance, balls=True)
    excess = (length_upper(image.value) + image.slack) * UP - core.offset * DOWN
    with np.errstate(divide="ignore", invalid="ignore"):
        per_level = np.where(excess > 0, excess / edges[:-1] * UP, excess / radii * DOWN)
    passed = norm_below(image.slope, core.rate * DOWN - per_level)
    return float(edges[np.append(passed, False).argmin()])
