"""The pictures of each kind of result. The first of them is the one that `plot` draws."""

from collections.abc import Callable
from typing import Any

from gpcert.report.basin import stability_exhibits
from gpcert.report.chart import Exhibit
from gpcert.report.densities import propagation_exhibits, stationary_exhibits
from gpcert.report.invariant_set import invariant_exhibits
from gpcert.report.probabilities import reach_exhibits
from gpcert.results.base import Result

_BY_SECTION: dict[str, Callable[[Any], list[Exhibit]]] = {
    "stability": stability_exhibits,
    "reach": reach_exhibits,
    "invariant": invariant_exhibits,
    "propagate": lambda result: propagation_exhibits(result.problem, result.forecast),
    "stationary": lambda result: stationary_exhibits(result.problem, result.estimate),
}


def exhibits(result: Result) -> list[Exhibit]:
    return _BY_SECTION[result.section](result)
