"""Choosing how the GPs' uncertainty is bounded: the `UncertaintyPlan` that a certificate stores."""

from gpcert.model.problem import Problem
from gpcert.proof.enclosure.band.banded import BandedEnclosure
from gpcert.proof.enclosure.band.zones import PlantBand
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.uncertainty import Uncertainty, UncertaintyPlan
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


def series_step_cost(uncertainty: Uncertainty) -> float:
    """Roughly the nanoseconds that the series, if there are any, add to one step of a tube."""
    if uncertainty.series is None:
        return 0.0
    table, size = uncertainty.series.packed.of_variance, uncertainty.problem.loop.dimension
    return 0.4 * size * (len(table.shifts.targets) + len(table.shears.targets))


def plant_band(problem: Problem, enclosure: Enclosure) -> PlantBand | None:
    """None unless the problem is about one fixed plant with a learned part."""
    return Uncertainty(
        problem, enclosure, plan_uncertainty(problem, enclosure, for_tubes=False)
    ).band


def enclosure_of_plants(problem: Problem, enclosure: Enclosure) -> Enclosure:
    """Of every plant that the problem is about, given the enclosure of the mean."""
    band = plant_band(problem, enclosure)
    return enclosure if band is None else BandedEnclosure(problem.loop, problem.domain, band)
