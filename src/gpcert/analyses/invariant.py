"""A small ellipsoid that holds the state with a given probability, or the test of a given one."""

import contextlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gpcert._base.budget import Budget, Progress
from gpcert._base.errors import InputError, ModelError, ProofError
from gpcert._base.values import Array
from gpcert._jit.threads import one_blas_thread
from gpcert.model.problem import Problem, asked
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.invariance.global_proof import GlobalSet
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import MAX_VALID_STEPS, Nest
from gpcert.proof.claims.invariance.quantiles import needed_radius
from gpcert.proof.claims.invariance.witness import staying_upper
from gpcert.proof.enclosure.global_bounds import GlobalBound, global_bound
from gpcert.results.invariant import InvariantResult
from gpcert.search.equilibrium import Equilibrium, find_equilibrium, likely_rest
from gpcert.search.invariance import inequalities
from gpcert.search.invariance.each_step import rig_nests
from gpcert.search.invariance.global_search import resting_point, tightest
from gpcert.search.invariance.nesting import Nesting
from gpcert.search.invariance.proposals import ball_samples
from gpcert.search.invariance.shapes import log_volume
from gpcert.search.invariance.whole_runs import (
    given_level,
    whole_run_levels,
    wide_levels,
    widest_ellipsoid,
)
from gpcert.search.uncertainty import planned_step

# Multiples of the usual cap on work. All but the first are tried only if `seconds` is given.
_EFFORTS = (1.0, 4.0, 16.0, 64.0)
# The share of a whole run's risk that is spent on confining the sensors' noise.
_SENSOR_SHARE = 0.05


def invariant(
    problem: Problem, *, seconds: float | None = None, progress: Progress | None = None
) -> InvariantResult:
    """The smallest ellipsoid that provably holds the state."""
    question = asked(problem.invariant, "invariant")
    problem.model.require_fit()
    if problem.model.saturation is not None and not problem.is_about_fixed_plant:
        raise ModelError('[invariant] with saturate needs a fitted model and uncertainty = "fixed"')
    search = _Search(problem, Budget(seconds, progress))
    try:
        with one_blas_thread(), np.errstate(all="ignore"):
            search.run()
    except KeyboardInterrupt:
        # An empty answer must not take the place of an earlier one.
        if search.best is None and search.witness is None:
            raise
    if search.best is not None:
        return InvariantResult(problem, "proved", "", evidence=search.best, plan=search.local.plan)
    if search.witness is not None:
        return InvariantResult(
            problem, "refuted", "", witness=search.witness, plan=search.local.plan
        )
    outcome = "No set is proved" if question.set is None else "The given set is not proved"
    obstacles = "; ".join(dict.fromkeys(search.obstacles))
    return InvariantResult(problem, "unknown", f"{outcome}: {obstacles}.")


class _Search:
    """Tries the constructions that the question allows, and keeps the smallest that is proved."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        self._problem, self._budget = problem, budget
        self._question = asked(problem.invariant, "invariant")
        self._bound: GlobalBound | None = None
        self.best: Nest | None = None
        self.witness: Array | None = None
        self.obstacles: list[str] = []

    @cached_property
    def local(self) -> LocalBounds:
        # Nested levels multiply the risk of unconfined sensor noise, so it gets the least there.
        risk, horizon = self._question.risk, self._question.horizon
        steps = horizon or (2 * MAX_VALID_STEPS if self._problem.is_about_rig else np.inf)
        step = planned_step(self._problem, sensor_risk=_SENSOR_SHARE * risk / steps)
        return LocalBounds(self._problem, step.plan, step.mean)

    def run(self) -> None:
        question = self._question
        if not self._problem.is_about_rig:
            with self._noting_obstacles():
                self._try_global()
        elif question.method not in ("auto", "nested"):
            self.obstacles.append(
                f'method = "{question.method}" needs bounds at every state, and the rig is known '
                'only near its log; leave method out, or set uncertainty = "redrawn" in [model] '
                "to ask about the best-fit model"
            )
            return
        if question.set is not None and self.best is None:
            with self._noting_obstacles():
                self._try_to_refute(question.set)
        if self._is_settled() or question.method not in ("auto", "nested"):
            return
        if question.horizon is None and self._bound is None and not self._problem.is_about_rig:
            self.obstacles.append("try horizon, which needs only bounds near a stable equilibrium")
            return
        for effort in _EFFORTS:
            with self._noting_obstacles():
                self._try_local(effort)
            if self._is_settled() or self._budget.stops(satisfied=True):
                break

    def _try_global(self) -> None:
        self._budget.report("Bounding the loop everywhere", 0.0)
        bound = global_bound(self._problem.loop)
        resting_point(bound)
        self._bound = bound
        candidate = self._global_candidate(bound)
        if candidate is None or not self._offer(Nest(candidate, ())):
            raise ModelError("bounds that hold at every state are too wide for it")

    def _global_candidate(self, bound: GlobalBound) -> GlobalSet | None:
        question, widths = self._question, self._problem.domain.widths
        radius = needed_radius(bound, question.risk, question.horizon)
        if question.set is None and not question.is_theorem:
            return tightest(bound, radius, widths)
        if question.set is not None:
            return inequalities.multipliers_for(bound, question.set, radius)
        return inequalities.theorem_set(question.method, bound, question.risk, widths)

    def _try_local(self, effort: float) -> None:
        self._budget.report("Bounding the loop near its equilibrium", 0.0)
        if self._problem.is_about_rig and self._question.horizon is None:
            is_proved = self._try_each_step(effort)
        else:
            is_proved = any(map(self._offer, self._local_candidates(effort)))
        if not is_proved:
            raise ModelError(
                "the loop is not shown to contract enough, against its noise, on "
                + ("any ellipsoid around its equilibrium" if self._question.set is None else "it")
            )

    def _try_each_step(self, effort: float) -> bool:
        given, risk = self._question.set, self._question.risk
        for nest in rig_nests(self.local, self._center(), given, risk, effort, self._budget):
            self._keep(nest)
            if given is not None:
                break
        return self.best is not None

    def _local_candidates(self, effort: float) -> Iterator[Nest]:
        local, risk, horizon = self.local, self._question.risk, self._question.horizon
        given, risk = self._question.set, risk - (horizon or 0) * local.step.sensor_risk
        if horizon is not None and given is not None:
            yield Nest(None, (given_level(local, given, risk, horizon, effort),))
        elif horizon is not None:
            levels = whole_run_levels(local, self._center(), risk, horizon, effort, [])
            yield from (Nest(None, (level,)) for level in levels)
            if self._problem.is_about_rig:
                levels = wide_levels(local, risk, horizon, effort)
                yield from (Nest(None, (level,)) for level in levels)
        elif self._bound is not None:
            nesting = Nesting(local, self._bound, self._center(), risk, self._budget)
            if given is None:
                yield from nesting.candidates(effort)
            else:
                yield nesting.around(given, effort)

    def _center(self) -> Array:
        """A stable equilibrium, or else the middle of the global set or of the logged states."""
        found = self._equilibrium
        if found is not None and found.spectral_radius < 1:
            return found.point
        if self._bound is not None:
            return resting_point(self._bound)
        if self._problem.is_about_rig:
            self.obstacles.append("no stable equilibrium was found")
            return widest_ellipsoid(self.local).center
        raise ModelError("no stable equilibrium was found")

    @cached_property
    def _equilibrium(self) -> Equilibrium | None:
        given = self._question.set
        target = likely_rest(self._problem) if given is None else given.center
        return find_equilibrium(self.local.step.mean, target)

    def _try_to_refute(self, ellipsoid: Ellipsoid) -> None:
        if not self.local.is_unsaturated(ellipsoid):
            raise ModelError("it reaches beyond the limits of saturate")
        frame = Frame.inside(ellipsoid)
        starts = frame.points(ball_samples(ellipsoid.dimension) * (1 - 1e-6))
        levels = frame.level_upper(self._problem.loop.mean(starts))
        starts = starts[np.argsort(-levels, kind="stable")[:16]]
        chances = staying_upper(self.local.step, ellipsoid, starts)
        if chances.min() < self._question.probability * (1 - 1e-6):
            self.witness = starts[chances.argmin()]

    def _offer(self, nest: Nest) -> bool:
        """Whether the proof step accepts the nest. It is kept if it is also the smallest yet."""
        if not nest.risk_upper(self.local, self._question.horizon) <= self._question.risk:
            return False
        self._keep(nest)
        return True

    def _keep(self, nest: Nest) -> None:
        if self.best is None or log_volume(nest.ellipsoid) < log_volume(self.best.ellipsoid):
            self.best = nest

    def _is_settled(self) -> bool:
        """Whether a given set has its verdict."""
        return self._question.set is not None and not (self.best is None and self.witness is None)

    @contextlib.contextmanager
    def _noting_obstacles(self) -> Iterator[None]:
        """Record why a construction failed. An InputError here is about a candidate, not the user's
        question, which has been validated."""
        try:
            yield
        except (ModelError, ProofError) as error:
            self.obstacles.append(str(error))
        except (InputError, np.linalg.LinAlgError):
            self.obstacles.append("a candidate is too thin or too large for double precision")
