"""Problems, from a TOML file or from the same sections as Python values."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpcert.errors import InputError, located
from gpcert.files import PathLike, read_text
from gpcert.io.controller_section import controller_keys
from gpcert.io.domain_section import DomainKeys
from gpcert.io.model_section import ModelKeys
from gpcert.io.questions import QUESTIONS
from gpcert.io.schema import as_table, require_known
from gpcert.problem.problem import Problem
from gpcert.search.budget import Progress
from gpcert.system.loop import Loop
from gpcert.system.model import Model
from gpcert.values import require

MAX_FILE_BYTES = 2**22
_SECTIONS = ["model", "controller", "domain", *QUESTIONS]


def load_problem(path: PathLike, progress: Progress | None = None) -> Problem:
    """The problem in a TOML file. Its model is fitted, if it leaves hyperparameters out."""
    with located(path):
        return make_problem(read_sections(path), progress, folder=Path(path).parent)


def load_model(path: PathLike, progress: Progress | None = None) -> Model:
    """The `[model]` of a problem file, whatever its checks found."""
    with located(path):
        return make_model(_checked(read_sections(path))["model"], progress, Path(path).parent)


def fitted_keys(path: PathLike) -> set[str]:
    """The hyperparameters that a problem file leaves to a fit."""
    with located(path):
        keys = as_table(_checked(read_sections(path))["model"])
    return {"lengthscales", "signal_std", "noise_std"} - keys.keys() if "data" in keys else set()


def read_sections(path: PathLike) -> dict[str, Any]:
    """A problem file's sections, as `make_problem` takes them."""
    try:
        return tomllib.loads(read_text(path, MAX_FILE_BYTES))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"not valid TOML: {error}") from None
    except RecursionError:
        raise InputError("lists or tables are nested too deeply") from None


def make_model(
    keys: Mapping[str, Any], progress: Progress | None = None, folder: PathLike = "."
) -> Model:
    """A model from the keys of `[model]`. `data` may be a DataFrame or a mapping of arrays."""
    with located("[model]"):
        return ModelKeys.parse(keys).model(Path(folder), progress)


# Huge values overflow on the way to the check that refuses them.
@np.errstate(all="ignore")
def make_problem(
    sections: Mapping[str, Any], progress: Progress | None = None, folder: PathLike = "."
) -> Problem:
    """A problem from the sections of a problem file, with paths relative to `folder`.

    `model`, or its key `file`, may also be a Model.
    """
    sections = _checked(sections)
    # Every section's keys are checked before the fit, which may take a while.
    with located("[model]"):
        model_keys = ModelKeys.parse(sections["model"])
    with located("[controller]"):
        control = controller_keys(sections["controller"]) if "controller" in sections else None
    with located("[domain]"):
        domain_keys = DomainKeys.parse(sections.get("domain", {}))
    asked = {}
    for name in filter(sections.__contains__, QUESTIONS):
        with located(f"[{name}]"):
            asked[name] = QUESTIONS[name].parse(sections[name])

    with located("[model]"):
        model = model_keys.model(Path(folder), progress)
    with located("[domain]"):
        plant_domain = domain_keys.plant_box(model)
    with located("[controller]"):
        controller = control and control.controller(model, plant_domain, Path(folder))
        if (
            control is None
            and list(asked) == ["propagate"]
            and asked["propagate"].inputs is not None
        ):
            # The given inputs drive the model, so any controller will do.
            controller = controller_keys({"type": "constant"}).controller(
                model, plant_domain, Path()
            )
        loop = Loop(model, controller)
    with located("[domain]"):
        named = control.named_states(model) if control else np.ones(len(model.states), dtype=bool)
        space = domain_keys.space(loop, plant_domain, named)
    if control and controller:
        controller = control.at_rest(controller, space.rest[: space.plant])
    questions = {}
    for name, keys in asked.items():
        with located(f"[{name}]"):
            questions[name] = keys.question(space)
    return Problem(
        model,
        controller,
        space.domain,
        uncertainty=model_keys.uncertainty,
        confidence=model_keys.confidence,
        trim=space.rest[space.plant :],
        **questions,
    )


def _checked(sections: Mapping[str, Any]) -> dict[str, Any]:
    given = as_table(sections)
    require_known(given, _SECTIONS, "section")
    require("model" in given, "the section [model] is missing")
    if isinstance(given["model"], Model):
        given["model"] = {"file": given["model"]}
    return given
