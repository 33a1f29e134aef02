"""Choosing how the GPs' uncertainty is bounded: the `UncertaintyPlan` that a certificate stores."""

from dataclasses import replace

import numpy as np

from gpcert.model.problem import Problem
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.sensors import MAX_SENSOR_RADIUS, confine_sensors
from gpcert.proof.enclosure.step import Step
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan
from gpcert.search.uncertainty.band import plan_band
from gpcert.search.uncertainty.lattices import plan_std_grids
from gpcert.search.uncertainty.series import with_denser_nodes


def plan_uncertainty(problem: Problem, enclosure: Enclosure, *, for_tubes: bool) -> UncertaintyPlan:
    """`enclosure` is that of the mean. Only tubes with noise, those of `[reach]`, need `for_tubes`.

    The plan depends on the problem alone, and `for_tubes` only adds to it. So `[reach]` and
    `[invariant]` rest on one band. `[stability]` has another, with its own part of the risk.
    """
    if problem.is_about_fixed_plant:
        return plan_band(problem, enclosure, for_tubes=for_tubes)
    return UncertaintyPlan(grids=plan_std_grids(enclosure) if for_tubes else ())


def planned_step(
    problem: Problem,
    mean: Enclosure | None = None,
    *,
    for_tubes: bool = False,
    sensor_risk: float | None = None,
    dense: bool = False,
) -> Step:
    """A claim about noisy runs gives the `sensor_risk` that it can spend at each step.

    Without that or `for_tubes`, the sensors' noise is left out. Series that are `dense` are
    tighter, and take longer to prepare.
    """
    mean, radius = mean or Enclosure(problem.loop, problem.domain), 0.0
    if problem.sensor_upper.is_present and (for_tubes or sensor_risk is not None):
        radius = _sensor_radius(problem, sensor_risk or 0.0)
        mean = mean.with_sensor_bounds(confine_sensors(problem, radius).bounds)
    plan = plan_uncertainty(problem, mean, for_tubes=for_tubes)
    if dense and plan.series is not None:
        posteriors = [posterior for _, posterior in problem.model.learned]
        plan = replace(plan, series=with_denser_nodes(plan.series, posteriors, plan.zones[0].box))
    return Step(problem, replace(plan, sensor_radius=radius), mean)


def _sensor_radius(problem: Problem, risk: float) -> float:
    radii = np.arange(1.0, MAX_SENSOR_RADIUS, 0.0625).tolist()
    enough = (radius for radius in radii if confine_sensors(problem, radius).risk <= risk)
    return next(enough, MAX_SENSOR_RADIUS)
