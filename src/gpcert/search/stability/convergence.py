"""The search for a norm in which every plant in the band contracts, and for its gain margins."""

import math

import numpy as np

from gpcert._base.errors import InputError, ProofError
from gpcert._base.values import Array
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import DOWN, TINY
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.convergence import (
    Convergence,
    FactorRange,
    GainSlopes,
    LoopSlopes,
    Multipliers,
    end_frame,
    resting_frame,
    slopes_on_cells,
)
from gpcert.proof.claims.stability.gains import MAX_FACTOR
from gpcert.proof.claims.stability.trap import Trap
from gpcert.proof.enclosure.band.slopes import (
    MAX_VERTICES,
    SlopePlan,
    has_slopes,
    slope_band,
    slope_extras,
    slope_freedom,
)
from gpcert.proof.enclosure.deviation.coefficients import Coefficients
from gpcert.proof.enclosure.step import Step
from gpcert.search.metrics import symmetric_unknown
from gpcert.search.semidefinite import minimise
from gpcert.search.stability.band import SLOPES_SHARE, allowed_risk
from gpcert.search.uncertainty.lattices import affordable_nodes

# Sets and bounds grow by this factor, so that they also hold with another machine's rounding.
_MARGIN = 1.002
_CORRECTIONS_SHARE = 0.05
# Multiplications that the slopes of one GP at all the vertices may take.
_EFFORT = 2e9
# The most cells on which the mean's slopes are bounded: at first, and if that is not enough.
_CELLS = (1, 256)
# The solver is given the slopes of at most so many cells, and the worst others are added in rounds.
_GIVEN, _ROUNDS = 8, 6
# The lengths that are tried for the next range of factors, as shares of the longest.
_STEPS, _RANGES_EACH_WAY = 0.5 ** np.arange(7), 5


def find_convergence(step: Step, core: Core | Trap) -> tuple[SlopePlan, Convergence] | None:
    """For one fixed plant and a proved core: the band of slopes, and the evidence."""
    model = step.loop.model
    if not step.has_band or step.mean.is_uncertain:
        return None
    if not all(has_slopes(posterior) for _, posterior in model.learned):
        return None
    try:
        with np.errstate(all="ignore"):
            return _find(step, end_frame(core))
    except (InputError, ProofError, np.linalg.LinAlgError):
        return None  # The set reaches beyond the log, or is too thin to compute with.


def stated_margins(ranges: tuple[FactorRange, ...], inputs: int) -> Array:
    own = [
        [1.0, *(end for r in ranges if r.input == k for end in (r.low, r.high))]
        for k in range(inputs)
    ]
    return np.array([(min(ends), max(ends)) for ends in own])


def _find(step: Step, end: Frame) -> tuple[SlopePlan, Convergence] | None:
    plan = _plan_slopes(step, end)
    band = slope_band(step.loop.model, plan)
    # If the band alone outweighs the contraction at the centre, cells cannot help.
    center = Frame(end.center, 1e3 * end.metric)
    if _multipliers(slopes_on_cells(step.mean, band, center, 1)) is None:
        return None
    for across in sorted({int(most ** (1 / end.dimension) + 1e-9) for most in _CELLS}):
        if multipliers := _multipliers(slopes_on_cells(step.mean, band, end, across)):
            rest = Frame(end.center, resting_frame(step, end).metric / _MARGIN**4)
            ranges = []
            for which in range(len(step.loop.model.inputs)):
                ends = GainSlopes.of(step.mean, band, rest, which)
                ranges += [*_chain(ends, which, 0.0)[::-1], *_chain(ends, which, MAX_FACTOR)]
            return plan, Convergence(across, multipliers, rest, tuple(ranges))
    return None


def _plan_slopes(step: Step, end: Frame) -> SlopePlan:
    """The lattice whose band is narrowest: more vertices lie closer, but need a higher factor."""
    import scipy.special

    found = step.mean.over(end.center[None], _MARGIN * end.hull.T, 0)
    box, posteriors = Box(found.low[0], found.high[0]), [gp for _, gp in step.loop.model.learned]
    kernels, risk = (
        [gp.kernel for gp in posteriors],
        SLOPES_SHARE * allowed_risk(step.problem) * DOWN,
    )
    # How much each GP's slope is in doubt, across the box.
    doubts = []
    for posterior in posteriors:
        own = Coefficients(posterior, 1)
        variances = np.abs(np.diag(own.at(box.center[None]).matrix[0]))
        doubts.append(math.sqrt(variances @ (own.exponents @ box.widths**2)) + TINY)
    most = min(affordable_nodes(gp, 1 + box.dimension, _EFFORT) for gp in posteriors)

    def rated(counts: Array) -> tuple[float, float]:
        vertices = float(np.prod(counts + 1))
        tail = (1 - _CORRECTIONS_SHARE) * risk / vertices
        factor = math.sqrt(scipy.special.chdtri(slope_freedom(kernels), tail))
        extras = slope_extras(kernels, box.widths / counts, vertices, _CORRECTIONS_SHARE * risk)
        return round(factor + float(np.linalg.norm(extras @ box.widths / doubts)), 6), factor

    counts = np.ones(box.dimension)
    path: list[Array] = []
    while not path or np.prod(counts + 1) <= np.clip(most, 256, MAX_VERTICES):
        path.append(counts)
        finer = counts + np.diag(np.ceil(0.3 * counts))
        counts = min(finer, key=lambda each: rated(each)[0])
    counts = min(path, key=lambda each: rated(each)[0])
    return SlopePlan(box, counts.astype(np.int64), risk, rated(counts)[1])


def _chain(ends: GainSlopes, which: int, limit: float) -> list[FactorRange]:
    """Consecutive ranges of factors, from 1 towards `limit`."""
    chain: list[FactorRange] = []
    reached, steps = 1.0, _STEPS
    while len(chain) < _RANGES_EACH_WAY and reached != limit and len(steps):
        far = float(np.clip(reached + steps[0] * (reached if limit else -1.0), 0.0, MAX_FACTOR))
        if multipliers := _multipliers(ends.at(reached, far)):
            chain.append(FactorRange(which, min(reached, far), max(reached, far), multipliers))
            reached = far
        else:
            steps = steps[1:]
    return chain


def _multipliers(slopes: LoopSlopes) -> Multipliers | None:
    """Multipliers that the proof accepts, with a margin; or None."""
    wider = slopes._replace(radii=_MARGIN * slopes.radii, covariances=_MARGIN * slopes.covariances)
    if not all(np.isfinite(part).all() for part in wider):
        return None
    program = _Program(wider)
    given = np.unique(np.linspace(0, len(slopes.loops) - 1, _GIVEN).astype(int))
    for _ in range(_ROUNDS):
        found = minimise(program.cost, [*program.common, *program.cells[given]])
        if found is None or not found[-1] > 0:
            return None
        multipliers = program.multipliers(found)
        # The margin can change the band's scales, so the proof's own slopes are tried as well.
        if wider.contract(multipliers) and slopes.contract(multipliers):
            return multipliers
        slacks = np.linalg.eigvalsh(np.tensordot(program.cells[:, 1:], found, (1, 0)))[:, 0]
        given = np.union1d(given, np.argsort(slacks)[:_GIVEN])
    return None


class _Program:
    """`LoopSlopes.contract` as linear matrix inequalities, whose least slack is to be largest.

    The unknowns are the entries of the two matrices, the two sets of weights, and that slack.
    """

    def __init__(self, slopes: LoopSlopes) -> None:
        _, variables, size = slopes.arguments.shape
        entries = size * (size + 1) // 2
        self.form = symmetric_unknown(variables, others=entries + 2 * size + 1)
        unknowns = len(self.form)
        self.shape = np.roll(
            symmetric_unknown(size, unknowns - 1 - entries), unknowns - 2 - entries - 2 * size, 0
        )
        unit = np.eye(unknowns)
        self.band, self.others = unit[:, -1 - 2 * size : -1 - size], unit[:, -1 - size : -1]
        self.cost, slack = -unit[1:, -1], unit[:, -1, None, None]

        scales, sums = slopes.band_scales, slopes.radii.sum(axis=2) + TINY
        banded = np.broadcast_to(np.diag(scales), slopes.loops.shape)
        steps = np.concatenate([slopes.loops, banded, sums[:, :, None] * np.eye(size)], axis=2)
        loads = np.einsum("ki,nij->nkj", self.others, slopes.radii / sums[:, :, None])
        own = slopes.arguments.swapaxes(1, 2)[:, None] @ self.form @ slopes.arguments[:, None]
        self.cells = -steps.swapaxes(1, 2)[:, None] @ self.shape @ steps[:, None]
        self.cells[..., :size, :size] += self.shape - own - loads[..., None] * np.eye(size)
        weights = np.hstack([0 * self.band, self.band, self.others])
        self.cells += weights[:, :, None] * np.eye(3 * size) - 1e-3 * slack * np.eye(3 * size)
        self.cells[..., :size, :size] -= slack * np.eye(size)
        one = unit[:, 0, None, None] * np.eye(size)
        self.common = [one - self.shape, self.shape, self.form - 1e-3 * slack * np.eye(variables)]
        for state in np.flatnonzero(scales):
            largest = _above_all(slopes.covariances[state] / scales[state] ** 2)
            self.common.append(self.common[2] - self.band[:, state, None, None] * largest)

    def multipliers(self, found: Array) -> Multipliers:
        parts = self.shape, self.form, self.band, self.others
        shape, form, band, others = (np.tensordot(found, part[1:], 1) for part in parts)
        return Multipliers(shape, form, np.maximum(band, 0.0), np.maximum(others, 0.0))


def _above_all(matrices: Array) -> Array:
    """A small matrix that is at least each of a stack of positive semidefinite ones."""
    bound = matrices.mean(axis=0) + 1e-9 * np.trace(matrices.mean(axis=0)) * np.eye(
        matrices.shape[1]
    )
    while True:
        inverse = np.linalg.inv(root := np.linalg.cholesky(bound))
        values, vectors = np.linalg.eigh(inverse @ matrices @ inverse.T)
        worst = values[:, -1].argmax()
        if not values[worst, -1] > 1.02:
            return np.asarray(bound * values[worst, -1])
        # Grow the bound only along the directions in which the worst matrix exceeds it.
        axes = root @ vectors[worst]
        bound = axes * np.maximum(values[worst], 1.0) @ axes.T
