"""Converting the content of a file of format version 1 to the present format.

Version 1 named each value's class, and left many of a proof's choices for `check` to make again.
The searches make those choices here, for the claim that the file states.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpcert._base.archive import TAG, SavedFile
from gpcert._base.errors import ProofError, located
from gpcert._base.values import IntArray, require
from gpcert.model.dynamics import Model
from gpcert.model.priors import LinearPrior
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.stability import default_tolerance
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.contraction import Cover
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.grid.mesh import Mesh
from gpcert.proof.claims.stability.margins import end_distance_upper, ends_within_tolerance
from gpcert.proof.enclosure.step import Step
from gpcert.search.covers import CubeTree, covered_core
from gpcert.search.reach.grid_sweeps import grid_settings
from gpcert.search.reach.planning import bounds_with_terminal
from gpcert.search.stability.gains import find_gain_ranges
from gpcert.search.stability.refutation import find_refutation
from gpcert.search.uncertainty import planned_step

Fields = dict[str, Any]
_SAMPLE_ROWS = 2000  # What version 1 kept of a longer log.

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
        if name == "Model":
            model = self.read({TAG: "model", **fields}, Model)
            return replace(model, plane_taken_as_exact=_has_fitted_plane(model))
        if name == "Problem":
            self._problem = _without_default_tolerance(self.read(fields, Problem))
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


def _has_fitted_plane(model: Model) -> bool:
    """Version 1 did not say. But least squares leaves targets with no mean, on the whole log."""
    if not isinstance(model.prior, LinearPrior) or not model.findings:
        return False
    targets = [gp.targets for _, gp in model.learned if gp.targets is not None]
    is_named = np.isin(model.prior.matrix, [0, 1]).all()
    is_part = any(len(each) == _SAMPLE_ROWS for each in targets) and not is_named
    return is_part or any(abs(each.mean()) < 1e-6 * each.std() for each in targets)


def _without_default_tolerance(problem: Problem) -> Problem:
    """Drop the default tolerance that version 1 filled in for a controller with states.

    A tolerance that is stated must hold the set in which runs end, and the default need not.
    """
    question, plant = problem.stability, len(problem.model.states)
    if question is None or question.tolerance is None or plant == len(problem.states):
        return problem
    if not np.array_equal(question.tolerance, default_tolerance(problem.domain, plant)):
        return problem
    return replace(problem, stability=replace(question, tolerance=None))


def _basin(file: Version1, fields: Fields) -> Fields:
    core = file.read(fields["core"], Core)
    domain_level = core.frame.box_level_upper(file.problem.domain.widths)
    tolerance = float(0.05 * (1 - core.rate) * core.radius / domain_level)
    settings = {"memory": 2, "tolerance": tolerance, "cell_tolerance": 3e-4}
    return fields | {"core": core, "settings": settings, "uncertainty": file.step.plan}


def _tubes(file: Version1, fields: Fields) -> Fields:
    """Version 1 called the terminal set `hub`, and the tubes' settings `style`."""
    terminal, style = fields.pop("hub"), fields.pop("style")
    if terminal is not None:
        terminal = file.read(terminal, Core if "rate" in terminal else Frame)
    plan = bounds_with_terminal(file.tube_step, terminal).plan
    return fields | {"plan": plan, "settings": style | {"clearance": 0.7 * style["radius"]}}


def _grid(file: Version1, fields: Fields) -> Fields:
    mesh = file.read(fields["mesh"], Mesh)
    require(len(mesh.edges) == len(file.problem.states), "grid must span the states")
    return fields | {"mesh": mesh, "settings": grid_settings(file.problem, mesh)}


def _core(file: Version1, fields: Fields) -> Fields:
    """Find the cells that prove a stored core. If there are none, `check` will reject it."""
    core = file.read(fields, Core)
    require(core.frame.dimension == len(file.problem.states), "a core must span the loop's states")
    # A core may end just where its old enclosures failed, so tighter ones are tried too.
    for share in (0.02, 0.002):
        with contextlib.suppress(ProofError):
            found = covered_core(file.step, core, 400_000, share=share, margin=0.0)
            if found is not None and found.radius == core.radius:
                return fields | {"frame": core.frame, "cover": found.cover}
    return fields | {"frame": core.frame}


def _stability(file: Version1, fields: Fields) -> Fields:
    if fields["verdict"] == "refuted":
        return fields | {"refutation": find_refutation(file.step.mean, file.problem)}
    if fields.get("basin") is None:
        return fields
    core = file.read(fields["basin"]["core"], Core)
    if not ends_within_tolerance(core, asked(file.problem.stability, "stability")):
        # Version 1 held only the equilibrium to the tolerance. This one holds all that it proved.
        question = asked(file.problem.stability, "stability")
        wider = np.maximum(
            np.asarray(question.tolerance), end_distance_upper(core, question.target)
        )
        problem = replace(file.problem, stability=replace(question, tolerance=wider))
        fields = fields | {"problem": problem}
    if fields.get("gain_margins") is None:
        return fields
    return fields | {"gain_ranges": list(find_gain_ranges(file.step.mean, core))}


def _invariant(file: Version1, fields: Fields) -> Fields:
    has_band = file.problem.is_about_fixed_plant and fields["verdict"] != "unknown"
    return fields | {"plan": file.step.plan} if has_band else fields


def _level(file: Version1, fields: Fields) -> Fields:
    for part in ("mean", "noise"):
        splits = file.read(fields.pop(f"{part}_splits"), IntArray)
        fields[f"{part}_cover"] = _cover(splits, len(file.problem.states))
    return fields


def _cover(splits: IntArray, dimension: int) -> Cover:
    """Node 1 was the cube, and splitting node k at depth d halved axis d mod n into 2k and 2k + 1.

    With no split, the ball itself was the only cell.
    """
    require(splits.ndim == 1 and len(splits) <= 200_000, "its splits are not a list of nodes")
    tree, leaves, numbers = CubeTree(dimension), np.zeros(1, np.int64), np.ones(1, np.int64)
    for depth in range(50):
        chosen = np.isin(numbers, splits)
        leaves = tree.split(leaves[chosen], np.full(chosen.sum(), depth % dimension))
        numbers = np.column_stack([2 * numbers[chosen], 2 * numbers[chosen] + 1]).ravel()
    return Cover(np.ones(1 if tree.count == 1 else 0), tree.cell_tree())


_CONVERSIONS: dict[str, Callable[[Version1, Fields], Fields]] = {
    "Basin": _basin,
    "GridBounds": _grid,
    "Core": _core,
    "InvariantResult": _invariant,
    "Level": _level,
    "StabilityResult": _stability,
    "StartCover": _tubes,
    "TubeRegion": _tubes,
}
