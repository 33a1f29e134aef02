"""Converting the content of a file of format version 1 to the present format.

Version 1 named each value's class, and left many of a proof's choices for `check` to make again.
The searches make those choices here, for the claim that the file states.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from gpcert._base.archive import TAG, SavedFile
from gpcert._base.errors import located
from gpcert._base.values import require
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.grid.mesh import Mesh
from gpcert.proof.enclosure.step import Step
from gpcert.search.reach.grid_sweeps import grid_settings
from gpcert.search.reach.planning import bounds_with_terminal
from gpcert.search.uncertainty import planned_step

Fields = dict[str, Any]

_TAGS = {
    "Box": "box",
    "Ellipsoid": "ellipsoid",
    "FormulaLaw": "formula",
    "FormulaPrior": "formula",
    "Gaussian": "gaussian",
    "InvariantResult": "invariant",
    "LinearLaw": "linear",
    "LinearPrior": "linear",
    "Mixture": "mixture",
    "Model": "model",
    "NetworkLaw": "network",
    "Propagation": "propagate",
    "RbfLaw": "rbf",
    "ReachEstimate": "reach_estimate",
    "ReachResult": "reach",
    "Samples": "samples",
    "StabilityResult": "stability",
    "StateSpaceLaw": "state_space",
    "Stationary": "stationary",
}


class Version1:
    """Converts from the inside out. A result's problem comes first, so evidence can refer to it."""

    def __init__(self, file: SavedFile) -> None:
        self.read = file.value
        self._problem: Problem | None = None

    def converted(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self.converted(item) for item in stored]
        if not (isinstance(stored, dict) and "type" in stored):
            return stored
        name, fields = stored["type"], dict(stored["fields"])
        for key in sorted(fields, key=lambda key: key != "problem"):
            with located(key):
                fields[key] = self.converted(fields[key])
        if name == "Problem":
            self._problem = self.read(fields, Problem)
            return self._problem
        fields = _CONVERSIONS[name](self, fields) if name in _CONVERSIONS else fields
        return {TAG: _TAGS[name], **fields} if name in _TAGS else fields

    @property
    def problem(self) -> Problem:
        return self.read(self._problem, Problem)

    @cached_property
    def step(self) -> Step:
        return planned_step(self.problem)

    @cached_property
    def tube_step(self) -> Step:
        return planned_step(self.problem, for_tubes=True)


def _basin(file: Version1, fields: Fields) -> Fields:
    core = file.read(fields["core"], Core)
    domain_level = core.frame.box_level_upper(file.problem.domain.widths)
    tolerance = float(0.05 * (1 - core.rate) * core.radius / domain_level)
    settings = {"memory": 2, "tolerance": tolerance, "cell_tolerance": 3e-4}
    return fields | {"core": core, "settings": settings, "uncertainty": file.step.plan}


def _tubes(file: Version1, fields: Fields) -> Fields:
    terminal, style = fields.pop("hub"), fields.pop("style")
    if terminal is not None:
        terminal = file.read(terminal, Core if "rate" in terminal else Frame)
    plan = bounds_with_terminal(file.tube_step, terminal).plan
    return fields | {"plan": plan, "settings": style | {"clearance": 0.7 * style["radius"]}}


def _grid(file: Version1, fields: Fields) -> Fields:
    mesh = file.read(fields["mesh"], Mesh)
    require(len(mesh.edges) == len(file.problem.states), "grid must span the states")
    return fields | {"mesh": mesh, "settings": grid_settings(file.problem, mesh)}


_CONVERSIONS: dict[str, Callable[[Version1, Fields], Fields]] = {
    "Basin": _basin,
    "GridBounds": _grid,
    "StartCover": _tubes,
    "TubeRegion": _tubes,
}
