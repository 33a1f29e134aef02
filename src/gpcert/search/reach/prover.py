"""Lower bounds for single starts."""

import numpy as np
import scipy.linalg

from gpcert._base.errors import InputError
from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.reach.events import question_of
from gpcert.proof.claims.reach.tracer import Goal, Style, Tracer, box_starts, success_lower
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.search.core import largest_core
from gpcert.search.equilibrium import Equilibrium, find_equilibrium, likely_rest

# The risks of the noise leaving its ellipsoid at one step, as shares of the risk that is allowed.
_LEAK_SHARES = (1e-8, 1e-5, 2e-4, 1.5e-3, 6e-3, 3e-2)
# For one fixed plant, wider ellipsoids seldom close, and the band's risk would dwarf their gain.
_FIXED_LEAK_SHARES = (1e-4, 1.5e-3, 6e-3)
# A start's tube ends once its risk is within this many steps' leaks of the widest ellipsoid.
_ENOUGH_LEAKS = 300
_POINTS_PER_BATCH = 2**14
# With fewer states than this, the grid does better than a core.
_CORE_STATES = 3
_BRISKNESS = (0.4, 0.6, 0.8)


class Prover(Tracer):
    """A tracer that chooses its own hub and styles."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, propose_hub(problem))
        self._shares = _FIXED_LEAK_SHARES if problem.is_about_fixed_plant else _LEAK_SHARES

    def lower_bounds(self, points: Array) -> Array:
        """A proved lower bound on the probability of success from each point."""
        risks = np.ones(len(points))
        inside = np.flatnonzero(self.problem.domain.contains(points))
        for first in range(0, len(inside), _POINTS_PER_BATCH):
            batch = inside[first : first + _POINTS_PER_BATCH]
            risks[batch] = self._least_risks(points[batch])
        return success_lower(risks)

    def styles(self, memory: int) -> list[Style]:
        """The styles worth trying, from the widest ellipsoid of noise to the tightest."""
        return [Style(self.radius_for(share * self.allowed_risk), memory) for share in self._shares]

    def _least_risks(self, points: Array) -> Array:
        risks, goal = (
            np.ones(len(points)),
            Goal(_ENOUGH_LEAKS * self._shares[0] * self.allowed_risk),
        )
        for share, style in zip(self._shares, self.styles(self.long_memory), strict=True):
            # A tighter ellipsoid can help only where its own price is below the bound so far.
            open_ = np.flatnonzero(risks > share * self.allowed_risk * min(self.horizon, 10))
            found = self.follow(box_starts(points[open_], points[open_]), style, goal)
            risks[open_] = np.minimum(risks[open_], found.risks)
        return risks


def propose_hub(problem: Problem) -> Frame | Core | None:
    """A frame about a stable equilibrium or, if their tubes fail, a contracting core."""
    domain, enclosure = problem.domain, Enclosure(problem.loop, problem.domain)
    question = question_of(problem)
    guess = likely_rest(problem) if question.target is None else question.aim(domain)
    found = find_equilibrium(enclosure, guess)
    if found is None or found.spectral_radius > 1 - 1e-6 or not domain.contains(found.point):
        return None
    frame = _whitening_frame(problem, found)
    if problem.is_about_fixed_plant or domain.dimension < _CORE_STATES or _worth(problem, frame):
        return frame
    cores = [largest_core(enclosure, found, briskness) for briskness in _BRISKNESS]
    return max([frame, *filter(None, cores)], key=lambda hub: _worth(problem, hub))


def _worth(problem: Problem, hub: Frame | Core | None) -> float:
    """The rough volume of the hub's largest level that proves the question with risk to spare."""
    tracer = Tracer(problem, hub)
    if tracer.frame is None:
        return 0.0
    known = tracer.known_risks
    good = known.levels[known.risks[:, -1] <= 0.5 * tracer.allowed_risk]
    return tracer.frame.volume_lower(good.max(initial=0.0))


def _whitening_frame(problem: Problem, found: Equilibrium) -> Frame | None:
    """Coordinates in which the settled noise is about the same in all directions."""
    domain = problem.domain
    noise = problem.loop.predict(found.point[None])[1][0] / domain.widths
    # A floor keeps the shape full where states have no noise.
    noise = np.maximum(noise, max(0.05 * noise.max(), 1e-5))
    jacobian = found.jacobian * domain.widths / domain.widths[:, None]
    variances, axes = np.linalg.eigh(
        scipy.linalg.solve_discrete_lyapunov(jacobian, np.diag(noise**2))
    )
    try:
        with np.errstate(all="ignore"):
            return Frame(found.point, (axes / np.sqrt(variances)).T / domain.widths)
    except InputError:
        return None
