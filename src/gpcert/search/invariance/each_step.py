"""The search for a set that holds a rig at each single step, for as many steps as can be proved.

It first finds an ellipsoid that very long runs stay in, and then nests smaller ones inside that.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpcert._base.budget import Budget
from gpcert._base.values import Array
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import MAX_VALID_STEPS, Level, Nest
from gpcert.search.invariance.nesting import Nesting
from gpcert.search.invariance.shapes import enlarged
from gpcert.search.invariance.whole_runs import (
    given_level,
    needed_factor,
    whole_run_levels,
    wide_ellipsoids,
)

# The share of the risk that is left for runs that leave the outermost ellipsoid.
_LEAVING_SHARE = 0.05
# The horizons that the outermost ellipsoid is sized for, in turn. Runs from its edge may take all
# of the risk, since the claimed set lies well inside. No claim is made for fewer than the last.
_AIMS = (round(2 * MAX_VALID_STEPS / _LEAVING_SHARE), 10**7, 10**4, 100)
# Multiples of a given set that are tried as the outermost ellipsoid.
_MULTIPLES = (1.25, 1.6, 2.5, 4.0)
# At the last aim, a proof is tried even if samples ask an ellipsoid to grow by this factor.
_LAST_TRY = 1.1


def rig_nests(
    local: LocalBounds,
    center: Array,
    given: Ellipsoid | None,
    risk: float,
    effort: float,
    budget: Budget,
) -> Iterator[Nest]:
    """Nests that pass the proof step: of the given set, or else ever smaller ones."""
    for level in _outermost_levels(local, center, given, risk, effort):
        if (outer := _longest(local, Nest(None, (level,)), risk)) is None:
            continue
        if given is None or level.ellipsoid is given:
            yield outer
        # A loop that is far from linear may be held about another point than its equilibrium.
        nesting = Nesting(local, outer, level.ellipsoid.center, (1 - _LEAVING_SHARE) * risk, budget)
        nests = nesting.candidates(effort) if given is None else [nesting.around(given, effort)]
        passed = next(filter(None, (_longest(local, nest, risk) for nest in nests)), None)
        if passed is not None:
            yield passed
        if passed is not None or given is None:
            return


def _outermost_levels(
    local: LocalBounds, center: Array, given: Ellipsoid | None, risk: float, effort: float
) -> Iterator[Level]:
    """Candidates, those for the most steps first."""
    others = [] if given is None else [given, *(enlarged(given, k) for k in _MULTIPLES)]
    wide = wide_ellipsoids(local)
    failed: list[Frame] = []
    for horizon in _AIMS:
        if given is None and horizon == _AIMS[0]:
            yield from whole_run_levels(local, center, risk, horizon, effort, failed)
        factors = {each: needed_factor(local, each, risk, horizon) for each in others + wide}
        for ellipsoid in others + sorted(wide, key=factors.__getitem__)[:1]:
            if factors[ellipsoid] <= (_LAST_TRY if horizon == _AIMS[-1] else 1):
                yield given_level(local, ellipsoid, risk, horizon, effort)
        # A wide ellipsoid holds for more steps than it is tried for, so this one comes after it.
        if given is None and horizon != _AIMS[0]:
            yield from whole_run_levels(local, center, risk, horizon, effort, failed)


def _longest(local: LocalBounds, nest: Nest, risk: float) -> Nest | None:
    """The nest with the most steps, to one digit, for which it keeps to the risk."""

    def risk_within(steps: int) -> float:
        return replace(nest, valid_steps=steps).risk_upper(local, None)

    few, steps = _AIMS[-1], MAX_VALID_STEPS
    if (most := risk_within(steps)) <= risk:
        return replace(nest, valid_steps=steps)
    if not (least := risk_within(few)) <= risk:
        return None
    while steps > few and not most <= risk:
        # The risk grows about in proportion to the steps, until it reaches 1.
        steps = few + int((steps - few) * min((risk - least) / (most - least), 0.9))
        unit = 10 ** int(math.log10(steps))
        steps -= steps % unit
        most = risk_within(steps)
    return replace(nest, valid_steps=steps)
