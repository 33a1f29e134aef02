"""Choosing how the GPs' uncertainty is bounded: the `UncertaintyPlan` that a certificate stores."""

from gpcert.model.problem import Problem
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.step import Step
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan
from gpcert.search.uncertainty.band import plan_band
from gpcert.search.uncertainty.lattices import plan_std_grids


def plan_uncertainty(problem: Problem, enclosure: Enclosure, *, for_tubes: bool) -> UncertaintyPlan:
    """`enclosure` is that of the mean. Only tubes with noise, those of `[reach]`, need `for_tubes`.

    The plan depends on the problem alone, and `for_tubes` only adds to it. So all of a problem's
    certificates rest on one band, and hold together.
    """
    if problem.is_about_fixed_plant:
        return plan_band(problem, enclosure, for_tubes=for_tubes)
    return UncertaintyPlan(grids=plan_std_grids(enclosure) if for_tubes else ())


def planned_step(
    problem: Problem, mean: Enclosure | None = None, *, for_tubes: bool = False
) -> Step:
    mean = mean or Enclosure(problem.loop, problem.domain)
    return Step(problem, plan_uncertainty(problem, mean, for_tubes=for_tubes), mean)
