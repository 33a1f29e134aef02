"""Proofs about control loops learned as Gaussian processes.

Names are imported when first used, so that a command pays only for the libraries that it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpcert.analyses.invariance.analysis import invariant as invariant
    from gpcert.analyses.invariance.level_sets import level_sets as level_sets
    from gpcert.checking import check as check
    from gpcert.demos.running import demo as demo
    from gpcert.errors import GpcertError as GpcertError
    from gpcert.errors import InputError as InputError
    from gpcert.errors import ModelError as ModelError
    from gpcert.errors import ProofError as ProofError
    from gpcert.io.drafting import draft_problem as draft_problem
    from gpcert.io.importers.gpflow import from_gpflow as from_gpflow
    from gpcert.io.importers.gpy import from_gpy as from_gpy
    from gpcert.io.importers.gpytorch import from_gpytorch as from_gpytorch
    from gpcert.io.importers.sklearn import from_sklearn as from_sklearn
    from gpcert.io.problem_file import load_problem as load_problem
    from gpcert.io.problem_file import make_problem as make_problem
    from gpcert.io.saved import load as load
    from gpcert.problem.problem import Problem as Problem
    from gpcert.sections import propagate as propagate
    from gpcert.sections import reach as reach
    from gpcert.sections import stability as stability
    from gpcert.sections import stationary as stationary
    from gpcert.sets.box import Box as Box
    from gpcert.sets.ellipsoid import Ellipsoid as Ellipsoid
    from gpcert.sweeps.running import sweep as sweep
    from gpcert.system.model import Model as Model
    from gpcert.validation.testing import validate as validate
    from gpcert.workflow import fit as fit
    from gpcert.workflow import run as run

__version__ = "0.1.0"

_HOMES = {
    "Box": "sets.box",
    "Ellipsoid": "sets.ellipsoid",
    "GpcertError": "errors",
    "InputError": "errors",
    "Model": "system.model",
    "ModelError": "errors",
    "Problem": "problem.problem",
    "ProofError": "errors",
    "check": "checking",
    "demo": "demos.running",
    "draft_problem": "io.drafting",
    "fit": "workflow",
    "from_gpflow": "io.importers.gpflow",
    "from_gpy": "io.importers.gpy",
    "from_gpytorch": "io.importers.gpytorch",
    "from_sklearn": "io.importers.sklearn",
    "invariant": "analyses.invariance.analysis",
    "level_sets": "analyses.invariance.level_sets",
    "load": "io.saved",
    "load_problem": "io.problem_file",
    "make_problem": "io.problem_file",
    "propagate": "sections",
    "reach": "sections",
    "run": "workflow",
    "stability": "sections",
    "stationary": "sections",
    "sweep": "sweeps.running",
    "validate": "validation.testing",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'gpcert' has no attribute {name!r}")
        return getattr(import_module(f"gpcert.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
