"""Each plant in the bands has one resting point in the set where runs end, and they converge to it.

Derivation: docs/proofs/convergence.md.

Small changes obey δ⁺ = J·δ + E·K·δ, where J is the slope of the mean loop, K that of the GPs'
arguments, and E the plant's own error in slope. If one norm of δ shrinks for all of them, so do the
steps of any run that stays in the set.
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.errors import InputError, ProofError
from gpcert._base.values import Array, frozen, require, set_array
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import (
    TINY,
    UP,
    gamma,
    is_positive_definite,
    length_upper,
    midpoint_radius,
)
from gpcert.proof.claims.contraction import Cells, padded_sides
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.gains import MAX_FACTOR, scaled_loop
from gpcert.proof.claims.stability.margins import OUTWARD
from gpcert.proof.claims.stability.trap import Trap
from gpcert.proof.enclosure.band.slopes import SlopeBand, slope_band
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.jacobian import jacobian_bounds
from gpcert.proof.enclosure.step import Step

MAX_CELLS, MAX_RANGES = 1024, 100
# The bound on the resting points is narrowed so many times.
_NARROWINGS = 6
# So that it is not flat, each state is allowed this share of the largest error.
_LEAST_ERROR = 1e-6


@frozen
class Multipliers:
    """The norm √(δᵀ·shape·δ), and the weights with which the S-procedure shows that it shrinks.

    `band` and `others` weigh each state's error from the band of slopes, and from all else.
    `arguments` is a quadratic form in K·δ that bounds the former. The units are `LoopSlopes`'.
    """

    shape: Array
    arguments: Array
    band: Array
    others: Array

    def __post_init__(self) -> None:
        set_array(self, "band", (None,))
        set_array(self, "others", self.band.shape)
        set_array(self, "shape", self.band.shape * 2)
        set_array(self, "arguments", (None, None))
        require(
            min(self.band.min(initial=0), self.others.min(initial=0)) >= 0, "a weight is negative"
        )


@frozen
class FactorRange:
    """With any factor from `low` to `high` on this input, the resting point attracts."""

    input: int
    low: float
    high: float
    multipliers: Multipliers

    def __post_init__(self) -> None:
        require(0 <= self.low <= self.high <= MAX_FACTOR, "a range of factors is out of order")


@frozen
class Convergence:
    """The slopes are bounded on a grid of cells, `across` each axis of the set where runs end.

    Each plant's resting point lies in the set V ≤ 1 of `rest`. `ranges` prove the gain margins.
    """

    across: int
    multipliers: Multipliers
    rest: Frame
    ranges: tuple[FactorRange, ...] = ()

    def __post_init__(self) -> None:
        fits = 1 <= self.across <= MAX_CELLS and self.across**self.rest.dimension <= MAX_CELLS
        require(fits, f"slopes are bounded on 1 to {MAX_CELLS} cells")
        require(len(self.ranges) <= MAX_RANGES, f"there are over {MAX_RANGES} ranges of factors")


class LoopSlopes(NamedTuple):
    """Each slope of the loop is in the convex hull of some J + E·K ± radii, over the first axis.

    Row i of E·y is z_i·√(yᵀ·covariances[i, vertex]·y), with ‖z‖₂ ≤ 1. Each state and argument is in
    units of a power of two, so changing to them rounds nothing.
    """

    loops: Array  # (n, states, states): J
    arguments: Array  # (n, variables, states): K
    radii: Array  # (n, states, states)
    covariances: Array  # (states, vertices, variables, variables)

    @property
    def band_scales(self) -> Array:
        """A power of two near each state's largest error from the band, or zero if it has none."""
        sizes = np.einsum("ivaa->iv", self.covariances).max(axis=1)
        return np.where(sizes > 0, _units(np.sqrt(sizes) + TINY), 0.0)

    @np.errstate(all="ignore")
    def contract(self, weights: Multipliers) -> bool:
        """Whether the norm of `weights` certainly shrinks at each step."""
        count, variables, size = self.arguments.shape
        if weights.shape.shape != (size, size) or weights.arguments.shape != (variables,) * 2:
            return False
        shape, form = (0.5 * each + 0.5 * each.T for each in (weights.shape, weights.arguments))
        scales, sums = self.band_scales, self.radii.sum(axis=2) * UP + TINY
        needed = (weights.band / np.where(scales > 0, scales, 1.0) ** 2)[:, None, None, None]
        needed = needed * self.covariances
        covers = _is_definite(form - needed, np.abs(form) + np.abs(needed), 4)

        # δ⁺ = steps·(δ, a, b), where a and b are the two kinds of error over their scales.
        banded = np.broadcast_to(np.diag(scales), self.loops.shape)
        steps = np.concatenate([self.loops, banded, sums[:, :, None] * np.eye(size)], axis=2)
        loads = np.einsum("i,nij->nj", weights.others, self.radii / sums[:, :, None]) * UP
        gains = np.diag(np.concatenate([np.zeros(size), weights.band, weights.others]))
        gains[:size, :size] = shape
        losses, sizes = np.zeros((2, count, 3 * size, 3 * size))
        for total, sign in ((losses, np.positive), (sizes, np.abs)):
            total += sign(steps).swapaxes(1, 2) @ sign(shape) @ sign(steps)
            own = sign(self.arguments).swapaxes(1, 2) @ sign(form) @ sign(self.arguments)
            total[:, :size, :size] += own + loads[:, :, None] * np.eye(size)
        shrinks = _is_definite(gains - losses, np.abs(gains) + sizes, 2 * (size + variables) + 8)
        return bool(is_positive_definite(shape) and covers and shrinks)


def verify_convergence(
    step: Step, core: Core | Trap, evidence: Convergence, margins: Array | None
) -> None:
    """Prove convergence and any gain margins, given a proved core, or raise ProofError."""
    if step.plan.slopes is None or step.mean.is_uncertain:
        raise ProofError("runs are not proved to converge")
    band, end = slope_band(step.loop.model, step.plan.slopes), end_frame(core)
    if not slopes_on_cells(step.mean, band, end, evidence.across).contract(evidence.multipliers):
        raise ProofError("the loop does not contract for every plant in the band")
    rest = evidence.rest
    is_centred = np.array_equal(rest.center, end.center)
    if not (is_centred and rest.reach_upper(resting_frame(step, end)) <= 1):
        raise ProofError("the resting points are not proved to lie in the stated set")
    for which, (low, high) in enumerate(() if margins is None else margins):
        ends, reached = GainSlopes.of(step.mean, band, rest, which), low
        for own in (each for each in evidence.ranges if each.input == which):
            if own.low <= reached < own.high and ends.at(own.low, own.high).contract(
                own.multipliers
            ):
                reached = own.high
        if not low <= 1 <= high <= reached:
            raise ProofError("the gain margins could not be proved")


def end_frame(core: Core | Trap) -> Frame:
    """Every run from the core is in its set V ≤ 1 from some step on."""
    return Frame(
        core.frame.center, core.frame.metric / (core.floor * core.frame.ellipsoid_slack * OUTWARD)
    )


def slopes_on_cells(mean: Enclosure, band: SlopeBand, region: Frame, across: int) -> LoopSlopes:
    """All over the region's set V ≤ 1."""
    size = region.dimension
    edges, places = np.linspace(-1, 1, across + 1), np.indices((across,) * size).reshape(size, -1).T
    cells = Cells.of_boxes(edges[places], edges[places + 1])
    cells = Cells.of_shells(np.array([0.0, 1.0]), size) if across == 1 else cells
    cells = cells.where(cells.nearest <= 1)
    centers = region.center + cells.centers @ region.hull.T
    sides, boxes = padded_sides(region, cells.halves).swapaxes(1, 2), size * (across > 1)
    _require_in_band(mean, band, region)
    units = _units(region.half_widths_upper)
    bounds = [
        jacobian_bounds(mean, center, own, boxes, np.diag(units), with_arguments=True)
        for center, own in zip(centers, sides, strict=True)
    ]
    return _with_band(mean, band, units, *map(np.concatenate, zip(*bounds, strict=True)))


class GainSlopes(NamedTuple):
    """The slopes at every resting point, with the factors 0 and 1 on one input."""

    without: LoopSlopes
    whole: LoopSlopes

    @classmethod
    def of(cls, mean: Enclosure, band: SlopeBand, rest: Frame, which: int) -> "GainSlopes":
        """A resting point lies in the band's box, and the factor does not move it."""
        ball = padded_sides(rest, np.full((1, rest.dimension), OUTWARD))[0].T
        units, ends = _units(mean.domain.widths), []
        found, variable = mean.over(rest.center[None], ball, 0), len(mean.loop.model.states) + which
        value, error = midpoint_radius(found.low[0, variable], found.high[0, variable])
        # At rest the input has one value with any factor. The factor 1 gives that value itself.
        idle = scaled_loop(mean, which, float(value), 0.0, float(error * OUTWARD))
        for loop in (idle, mean):
            bounds = jacobian_bounds(
                loop, rest.center, ball, 0, np.diag(units), with_arguments=True
            )
            middle = bounds[0][:1]
            radius = (np.abs(bounds[0] - middle) + bounds[1]).max(axis=0, keepdims=True) * UP
            # The allowance is for the rounding of `at`.
            ends.append(_with_band(mean, band, units, middle, radius + gamma(8) * np.abs(middle)))
        return cls(*ends)

    def at(self, *factors: float) -> LoopSlopes:
        """The slopes are affine in the factor, so the hull of two factors' holds all between."""
        shares = np.array(factors)[:, None, None]
        (loops, arguments, radii, covariances), whole = self.without, self.whole
        return LoopSlopes(
            (1 - shares) * loops + shares * whole.loops,
            (1 - shares) * arguments + shares * whole.arguments,
            (np.abs(1 - shares) * radii + shares * whole.radii) * UP,
            covariances,
        )


def resting_frame(step: Step, end: Frame) -> Frame:
    """Its set V ≤ 1 holds every resting point in that of `end`, of every plant in the band."""
    frame = end
    for _ in range(_NARROWINGS):
        try:
            narrower = _narrowed(step, frame)
            _ = narrower.hull
        except (InputError, ProofError):
            break
        frame = narrower if narrower.volume_lower(1.0) <= frame.volume_lower(1.0) else frame
    return frame


@np.errstate(all="ignore")
def _narrowed(step: Step, frame: Frame) -> Frame:
    """At rest, (I − slope)·(x − center) lies in the band's ellipsoid plus a box."""
    size, widths, reach = frame.dimension, step.domain.widths, frame.half_widths_upper
    ball = padded_sides(frame, np.ones((1, size)))[0].T
    found = step.mean.over(frame.center[None], ball, 0)
    band = step.uncertainty.band_widths(found.low, found.high)[0]
    matrix = np.eye(size) - found.slope[0]
    box = np.abs(found.value[0] - frame.center) + found.error[0] + np.abs(found.spread[0]).sum(1)
    box = (box + gamma(4) * np.abs(matrix) @ reach) * UP
    # Any positive axes are sound. These make the ellipsoid about as small as it can be.
    axes = np.maximum(band + box, _LEAST_ERROR * widths * ((band + box) / widths).max())
    level = ((band / axes).max() + length_upper(box / axes)) * UP
    return Frame(frame.center, matrix / (axes * level)[:, None])


def _require_in_band(mean: Enclosure, band: SlopeBand, region: Frame) -> None:
    ball = padded_sides(region, np.ones((1, region.dimension)))[0].T
    found = mean.over(region.center[None], ball, 0)
    if not band.box.contains(np.vstack([found.low, found.high])).all():
        raise ProofError("the band of slopes does not cover the set in which runs end")


@np.errstate(all="ignore")
def _with_band(
    mean: Enclosure, band: SlopeBand, units: Array, middles: Array, radii: Array
) -> LoopSlopes:
    """From bounds on the slopes of the next states and then the arguments, along diag(units)."""
    size, learned = len(units), [state for state, _ in mean.loop.model.learned]
    (loops, arguments), (radii, doubts) = (np.split(each, [size], 1) for each in (middles, radii))
    stds = np.sqrt(np.einsum("ivaa->iva", band.covariances).max(axis=1))
    radii[:, learned] += band.extras @ (np.abs(arguments) + doubts) + stds @ doubts
    own = _units(band.box.widths + TINY**0.25)
    covariances = np.zeros((size, *band.covariances.shape[1:]))
    covariances[learned] = (
        band.covariances * np.outer(own, own) / units[learned, None, None, None] ** 2
    )
    return LoopSlopes(
        loops / units[:, None], arguments / own[:, None], radii / units[:, None] * UP, covariances
    )


def _units(sizes: Array) -> Array:
    return np.exp2(np.round(np.log2(sizes)))


def _is_definite(matrices: Array, sizes: Array, operations: int) -> bool:
    """For matrices whose entries are within γ(operations)·sizes of symmetric exact ones."""
    errors = gamma(operations) * (sizes + sizes.swapaxes(-1, -2)).sum(axis=-1)
    symmetric = 0.5 * matrices + 0.5 * matrices.swapaxes(-1, -2)
    return bool(is_positive_definite(symmetric - errors[..., None] * np.eye(sizes.shape[-1])).all())
