"""Proofs about control loops learned as Gaussian processes.

Names are imported when first used, so that a command pays only for the libraries that it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpcert._base.version import __version__ as __version__

if TYPE_CHECKING:
    from gpcert._base.errors import GpcertError as GpcertError
    from gpcert._base.errors import InputError as InputError
    from gpcert._base.errors import ModelError as ModelError
    from gpcert._base.errors import ProofError as ProofError
    from gpcert.analyses.sections import invariant as invariant
    from gpcert.analyses.sections import propagate as propagate
    from gpcert.analyses.sections import reach as reach
    from gpcert.analyses.sections import stability as stability
    from gpcert.analyses.sections import stationary as stationary
    from gpcert.app.demos.plants import demo as demo
    from gpcert.app.validating import validate as validate
    from gpcert.app.workflow import fit as fit
    from gpcert.app.workflow import run as run
    from gpcert.design.sweeps.running import sweep as sweep
    from gpcert.io.importers.gpflow import from_gpflow as from_gpflow
    from gpcert.io.importers.gpy import from_gpy as from_gpy
    from gpcert.io.importers.gpytorch import from_gpytorch as from_gpytorch
    from gpcert.io.importers.sklearn import from_sklearn as from_sklearn
    from gpcert.io.problems.drafting import draft_problem as draft_problem
    from gpcert.io.problems.problem_file import load_problem as load_problem
    from gpcert.io.problems.problem_file import make_problem as make_problem
    from gpcert.io.saved import load as load
    from gpcert.model.dynamics import Model as Model
    from gpcert.model.problem import Problem as Problem
    from gpcert.model.sets.box import Box as Box
    from gpcert.model.sets.ellipsoid import Ellipsoid as Ellipsoid
    from gpcert.proof.claims.invariance.level_sets import level_sets as level_sets
    from gpcert.results.checking import check as check

_HOMES = {
    "Box": "model.sets.box",
    "Ellipsoid": "model.sets.ellipsoid",
    "GpcertError": "_base.errors",
    "InputError": "_base.errors",
    "Model": "model.dynamics",
    "ModelError": "_base.errors",
    "Problem": "model.problem",
    "ProofError": "_base.errors",
    "check": "results.checking",
    "demo": "app.demos.plants",
    "draft_problem": "io.problems.drafting",
    "fit": "app.workflow",
    "from_gpflow": "io.importers.gpflow",
    "from_gpy": "io.importers.gpy",
    "from_gpytorch": "io.importers.gpytorch",
    "from_sklearn": "io.importers.sklearn",
    "invariant": "analyses.sections",
    "level_sets": "proof.claims.invariance.level_sets",
    "load": "io.saved",
    "load_problem": "io.problems.problem_file",
    "make_problem": "io.problems.problem_file",
    "propagate": "analyses.sections",
    "reach": "analyses.sections",
    "run": "app.workflow",
    "stability": "analyses.sections",
    "stationary": "analyses.sections",
    "sweep": "design.sweeps.running",
    "validate": "app.validating",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'gpcert' has no attribute {name!r}")
        return getattr(import_module(f"gpcert.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
