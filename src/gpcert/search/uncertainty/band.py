"""Choosing the zones of the band around one fixed plant.

The band is made narrowest about the equilibrium, where runs stay and its errors accumulate. Any
choice of zones is sound. See docs/proofs/band.md.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpcert._base.errors import InputError, ModelError
from gpcert._base.values import Array, IntArray
from gpcert.model.gp.kernels import Kernel
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import DOWN, TINY
from gpcert.proof.enclosure.arguments import controller_enclosure, reachable_arguments
from gpcert.proof.enclosure.band.local_model import LocalModelPlan, SlantedCells, SlantedZone
from gpcert.proof.enclosure.band.quantile import MAX_HALVINGS, BandPlan, corrections, count_vertices
from gpcert.proof.enclosure.band.zones import BoxZone, band_support, seen_widths
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.deviation.lattice import Lattice
from gpcert.proof.enclosure.mean.remainders import shortest_scales
from gpcert.proof.enclosure.sensors import MAX_SENSOR_RADIUS, confine_sensors
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan
from gpcert.search.uncertainty.lattices import affordable_lattice, affordable_nodes
from gpcert.search.uncertainty.series import plan_series
from gpcert.search.uncertainty.settled import SettledRuns, settled_runs

# Sizes are multiples of the spread of settled runs, and risks are shares of 1 − confidence.
_BOX_SIZES, _BOXES_RISK = (1.5, 3.0, 6.0, 12.0), 0.5
_SLANTED_ZONES = (1.2, 2**15, 0.3), (2.4, 2**16, 0.2)  # each one's size, most cells and risk
_MAX_CELLS, _MAX_INNER_CELLS = 2**20, 2**17  # of the outermost box, and of each other
_BOX_CELLS_ACROSS, _SLANTED_CELLS_ACROSS, _LEVELS = 32, 48, 24
# The remainder allowed in the Taylor expansions that bound σ, as a multiple of the typical σ.
_BOX_PRECISION, _SLANTED_PRECISION = 0.1, 0.05
# The error allowed in the local model's enclosure of the mean, as a share of the band; and the
# least and the most that this may be, as shares of the domain.
_MEAN_PRECISION, _MEAN_TOLERANCES = 0.01, (1e-8, 1e-4)
# Multiplications that expanding one GP all over one zone may take.
_BOX_EFFORT, _SLANTED_EFFORT = 5e10, 5e9
# The share of a zone's risk that covers the points between its lattice's vertices. The error there
# is small, so a high quantile costs little.
_CORRECTIONS_SHARE = 0.05
# The outermost zone is wider by this share, since enclosures at the domain's edge overshoot it.
_MARGIN = 2.0**-7
# Boxes are rounded to this share of the outermost, so that they do not depend on the last bits of
# the equilibrium.
_QUANTUM = 2.0**-16
_SAMPLES = 32
_STABILITY_SHARE = 0.5


def stability_risk(problem: Problem) -> float:
    """The part of 1 − confidence that is kept for [stability], which has a band of its own."""
    return (1 - problem.confidence) * _STABILITY_SHARE * DOWN if problem.stability else 0.0


def plan_band(problem: Problem, enclosure: Enclosure, *, for_tubes: bool) -> UncertaintyPlan:
    whole, settled = outermost_box(problem), settled_runs(problem, enclosure)
    boxes = []
    if settled is not None:
        center = problem.loop.rows(settled.center[None])[0]
        boxes = [snapped(whole, center, size * settled.argument_spread) for size in _BOX_SIZES]
    boxes = [*(box for box in boxes if 0 < _share(box, whole) < 0.25), whole]
    deviations = [Deviation(posterior) for _, posterior in problem.model.learned]
    samples = (box.sample(_SAMPLES, np.random.default_rng(0)) for box in boxes)
    stds = [_typical_stds(deviations, points) for points in samples]
    risk = (1 - problem.confidence - stability_risk(problem)) * DOWN
    each = _BOXES_RISK * risk / len(boxes) * DOWN
    zones = tuple(
        _box_zone(deviations, box, _MAX_CELLS if box is whole else _MAX_INNER_CELLS, each, typical)
        for box, typical in zip(boxes, stds, strict=True)
    )
    series = (
        plan_series([each.posterior for each in deviations], boxes, stds[0]) if for_tubes else None
    )
    if not for_tubes or series is not None or settled is None:
        return UncertaintyPlan(zones=zones, series=series)
    return UncertaintyPlan(zones=zones, local=_local_model(enclosure, deviations, settled, risk))


def narrowest_band(
    kernels: Sequence[Kernel], edges: Array, cells: Array | IntArray, risk: float, stds: Array
) -> tuple[float, IntArray]:
    """The factor and the halvings of the band that is narrowest where the GPs' σ are `stds`.

    A finer lattice has smaller corrections between its vertices, but needs a higher factor.
    """
    import scipy.special

    halvings = _ever_finer(kernels, edges / cells[:, None])
    counts = cells * 2.0**halvings
    with np.errstate(over="ignore"):
        # Each vertex's share of the risk must stay above `TINY`, the least tail that can be proved.
        usable = count_vertices(kernels, edges, counts) < 1e-3 * risk / TINY
    counts = counts[usable]
    tails = (1 - _CORRECTIONS_SHARE) * risk / count_vertices(kernels, edges, counts)
    factors = np.sqrt(scipy.special.chdtri(len(kernels), tails))
    extras = corrections(kernels, edges, counts, np.full(len(counts), _CORRECTIONS_SHARE * risk))
    best = np.argmin(factors + np.linalg.norm(extras / (stds + TINY), axis=1))
    return float(factors[best]), halvings[best]


def _ever_finer(kernels: Sequence[Kernel], edges: Array) -> IntArray:
    """Rows that count halvings of each edge. Each halves the edge that spans most length scales."""
    terms = [term for kernel in kernels for term in kernel.terms]
    scales = np.min([*map(shortest_scales, terms)], axis=0, initial=np.inf)
    sides = np.linalg.norm(edges / scales, axis=1)
    axes = np.flatnonzero(sides > 0)
    lengths = sides[axes] * 0.5 ** np.arange(MAX_HALVINGS)[:, None]
    # Rounding the logarithms keeps the order of equal sides the same in any units.
    order = np.argsort(-np.log2(lengths).round(9), axis=None, kind="stable")
    halved = np.tile(axes, MAX_HALVINGS)[order, None] == np.arange(len(edges))
    return np.cumsum(np.vstack([np.zeros(len(edges), np.int64), halved]), axis=0)


def _typical_stds(deviations: Sequence[Deviation], points: Array) -> Array:
    """For each GP, a latent standard deviation on the low side of those at the points."""
    posteriors = (deviation.posterior for deviation in deviations)
    variances = [
        np.maximum(gp.predict(points)[1], 1e-12 * gp.kernel.variance(points)) for gp in posteriors
    ]
    return np.sqrt(np.quantile(variances, 0.25, axis=1))


def outermost_box(problem: Problem) -> Box:
    domain, plant = problem.domain, len(problem.model.states)
    wider = Box(domain.low - _MARGIN * domain.widths, domain.high + _MARGIN * domain.widths)
    loop = problem.loop
    if problem.sensor_upper.is_present:
        loop = replace(loop, sensor_bounds=confine_sensors(problem, MAX_SENSOR_RADIUS).bounds)
    boxes = [reachable_arguments(controller_enclosure(loop, box)) for box in (domain, wider)]
    low, high = np.minimum(*(box.low for box in boxes)), np.maximum(*(box.high for box in boxes))
    support = band_support(problem.model)
    low, high = np.clip([low, high], support.low, support.high)
    if not np.isfinite(high - low).all():
        raise ModelError(
            'uncertainty = "fixed" needs a bound on the inputs all over the domain, and none was '
            "found; give the controller limits"
        )
    margin = np.pad(_MARGIN * (high - low)[plant:], (plant, 0)) + 1e-12 * (abs(low) + abs(high))
    return Box(*np.clip([low - margin, high + margin], support.low, support.high))


def _share(box: Box, whole: Box) -> float:
    """Of the volume. An input that is always zero has no width, and does not count."""
    return float(np.prod((box.widths + TINY) / (whole.widths + TINY)))


def snapped(whole: Box, center: Array, radii: Array) -> Box:
    quantum = _QUANTUM * whole.widths + TINY
    first = np.ceil((center - radii - whole.low) / quantum - 1.25)
    last = np.floor((center + radii - whole.low) / quantum + 1.25)
    return Box(*np.clip(whole.low + np.array([first, last]) * quantum, whole.low, whole.high))


def _box_zone(
    deviations: Sequence[Deviation], box: Box, most_cells: int, risk: float, stds: Array
) -> BoxZone:
    kernels = [deviation.posterior.kernel for deviation in deviations]
    widths = seen_widths(box, kernels)
    # The counts are powers of two along the variables that matter, and as equal as may be.
    doublings = np.tile(np.flatnonzero(widths), round(math.log2(_BOX_CELLS_ACROSS)))
    counts = 2 ** np.bincount(doublings[: round(math.log2(most_cells))], minlength=len(widths))
    expansions = []
    for deviation, std in zip(deviations, stds, strict=True):
        # Each expansion serves a block of whole cells.
        most = max(affordable_nodes(deviation.posterior, len(deviation.exponents), _BOX_EFFORT), 64)
        options = np.minimum(
            2.0 ** _ever_finer([deviation.posterior.kernel], np.diag(widths)), counts
        )
        steps = widths / options[options.prod(axis=1) <= most]
        too_coarse = np.count_nonzero(deviation.remainders(steps / 2) > _BOX_PRECISION * std)
        chosen = steps[min(too_coarse, len(steps) - 1)]
        expansions.append(Lattice(box.low + chosen / 2, chosen))
    factor, halvings = narrowest_band(kernels, np.diag(widths), counts, risk, stds)
    band = BandPlan(risk, factor, halvings, tuple(expansions))
    ratio = np.linalg.norm(band.extras(kernels, np.diag(widths), counts) / (factor * stds + TINY))
    return BoxZone(box, counts, band, float(np.clip(np.nan_to_num(ratio), 1e-3, 1.0)))


def _local_model(
    enclosure: Enclosure, deviations: Sequence[Deviation], settled: SettledRuns, risk: float
) -> LocalModelPlan | None:
    try:
        with np.errstate(all="ignore"):
            frame, facets = settled.polytope()
    except (InputError, np.linalg.LinAlgError):
        return None
    kernels = [deviation.posterior.kernel for deviation in deviations]
    zones = []
    for size, most_cells, share in _SLANTED_ZONES:
        across = min(math.floor(most_cells ** (1 / frame.dimension) + 1e-9), _SLANTED_CELLS_ACROSS)
        cells = SlantedCells(frame, np.vstack([frame.metric, facets]), size, across)
        edges, low, high = cells.arguments(enclosure)
        if not (across >= 2 and cells.are_accurate and np.isfinite(edges).all()):
            break
        stds = _typical_stds(deviations, (0.5 * (low + high))[:: 1 + len(low) // _SAMPLES])
        widths, expansions = high.max(axis=0) - low.min(axis=0), []
        for deviation, std in zip(deviations, stds, strict=True):
            most = affordable_nodes(deviation.posterior, len(deviation.exponents), _SLANTED_EFFORT)
            expansions.append(affordable_lattice(deviation, widths, _SLANTED_PRECISION * std, most))
        factor, halvings = narrowest_band(
            kernels, edges, cells.counts(len(edges)), share * risk, stds
        )
        band = BandPlan(share * risk, factor, halvings, tuple(expansions))
        zones.append(SlantedZone(size, across, band))
    tolerances = _MEAN_PRECISION, np.array(_MEAN_TOLERANCES)
    plan = LocalModelPlan(frame, settled.jacobian, facets, _LEVELS, *tolerances, tuple(zones))
    return plan if zones else None
