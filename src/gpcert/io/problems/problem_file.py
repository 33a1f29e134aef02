"""Problems, from a TOML file or from the same sections as Python values."""

import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpcert._base.budget import Progress
from gpcert._base.errors import InputError, located
from gpcert._base.files import PathLike, read_text
from gpcert._base.values import require
from gpcert.io.problems.controller_section import ControllerKeys, controller_keys
from gpcert.io.problems.domain_section import DomainKeys, Space
from gpcert.io.problems.model_section import ModelKeys
from gpcert.io.problems.questions import QUESTIONS
from gpcert.io.schema import as_table, require_all_known
from gpcert.model.control.controller import Controller
from gpcert.model.dynamics import Model
from gpcert.model.loop import Loop
from gpcert.model.problem import Problem

MAX_FILE_BYTES = 2**22
MAX_NESTING = 20

_LONG_KEY = re.compile(rf"""(\.[ \t]*([\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*){{{MAX_NESTING}}}""")
_PARSERS: dict[str, Callable[[object], Any]] = {
    "model": ModelKeys.parse,
    "controller": controller_keys,
    "domain": DomainKeys.parse,
    **{name: keys.parse for name, keys in QUESTIONS.items()},
}


def load_problem(path: PathLike, progress: Progress | None = None) -> Problem:
    """Read a problem file, and fit its model if it names a log.

    Args:
        path: A TOML file. The paths in it are relative to its folder.
        progress: Called during the fit with the name of a stage and the fraction that is done.

    >>> region = gpcert.stability(gpcert.load_problem("pendulum.toml"))
    """
    with located(path):
        return make_problem(read_sections(path), progress, folder=Path(path).parent)


def load_model(path: PathLike, progress: Progress | None = None) -> Model:
    """The `[model]` of a problem file, even if it fails its checks."""
    with located(path):
        return make_model(
            checked_sections(read_sections(path))["model"], progress, Path(path).parent
        )


def fitted_keys(path: PathLike) -> set[str]:
    """The hyperparameters that a problem file leaves to a fit."""
    keys = model_keys(path)
    return {"lengthscales", "signal_std", "noise_std"} - keys.keys() if "data" in keys else set()


def model_keys(path: PathLike) -> dict[str, Any]:
    """The keys of a problem file's `[model]`, checked but with nothing read or fitted."""
    with located(path):
        keys = as_table(checked_sections(read_sections(path))["model"])
        with located("[model]"):
            ModelKeys.parse(keys)
    return keys


def read_sections(path: PathLike) -> dict[str, Any]:
    """A problem file's sections, as `make_problem` takes them."""
    text, too_deep = read_text(path, MAX_FILE_BYTES), f"nested more than {MAX_NESTING} deep"
    # The parser takes quadratic time over a long dotted key.
    require(not _LONG_KEY.search(text), too_deep)
    try:
        sections = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(too_deep) from None
    level: list[Any] = [sections]
    for _ in range(MAX_NESTING):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    require(not level, too_deep)
    return sections


@np.errstate(all="ignore")
def make_model(
    keys: Mapping[str, Any], progress: Progress | None = None, folder: PathLike = "."
) -> Model:
    """A model from the keys of `[model]`. `data` may be a DataFrame or a mapping of arrays."""
    with located("[model]"):
        return ModelKeys.parse(keys).model(Path(folder), progress)


# Huge values may overflow before they reach the check that refuses them, which needs no warning.
@np.errstate(all="ignore")
def make_problem(
    sections: Mapping[str, Any], progress: Progress | None = None, folder: PathLike = "."
) -> Problem:
    """Build a problem from the sections of a problem file, given as dictionaries.

    Args:
        sections: Numbers are in the units of the model's states and inputs, and horizons in steps.
            `model` may be a Model, and its `data` a DataFrame or a dictionary of arrays.
        progress: Called during the fit with the name of a stage and the fraction that is done.
        folder: Where relative paths start.

    >>> sections = {"model": model, "domain": {"box": [[-2, 2]]}, "stability": {"target": [0]}}
    >>> problem = gpcert.make_problem(sections)
    """
    # Every section's keys are checked before the fit, which may take a while.
    keys = {}
    given = checked_sections(sections)
    given.setdefault("domain", {})
    for name, table in given.items():
        with located(f"[{name}]"):
            keys[name] = _PARSERS[name](table)
    with located("[model]"):
        model = keys["model"].model(Path(folder), progress)
    controller, space = _controller_and_space(model, keys, Path(folder))
    questions = {}
    for name in QUESTIONS:
        if name in keys:
            with located(f"[{name}]"):
                questions[name] = keys[name].question(space)
    return Problem(
        model,
        controller,
        space.domain,
        uncertainty=keys["model"].reading(model),
        confidence=keys["model"].confidence,
        trim=space.rest[space.plant :],
        typed=_typed(model, keys),
        **questions,
    )


def _typed(model: Model, keys: dict[str, Any]) -> tuple[str, ...]:
    """Name the parts whose numbers the user gave, which `check` may compare more strictly.

    The others were computed, so their last digits may differ between machines. That includes a
    Model that is given as an object.
    """
    given, control = keys["model"], keys.get("controller")
    is_fitted = given.data is not None and given.prior_mean == "linear"
    typed = [] if is_fitted or isinstance(given.file, Model) else ["prior_mean"]
    typed += [key for key in ("sensor_std", "uncertainty") if getattr(given, key) is not None]
    if control is not None:
        typed += [] if control.type == "lqr" else ["gain"]
        named = ControllerKeys.named_states(control, model)
        typed += [f"setpoint.{model.states[at]}" for at in np.flatnonzero(named)]
        # No proof reads the step. It is kept for results to state, if the model has none.
        typed += [f"dt={control.step_seconds:g}"] if control.step_seconds else []
    return tuple(typed)


def _controller_and_space(
    model: Model, keys: dict[str, Any], folder: Path
) -> tuple[Controller | None, Space]:
    control = keys.get("controller")
    only_propagates = keys.keys() & QUESTIONS.keys() == {"propagate"}
    if control is None and only_propagates and keys["propagate"].inputs is not None:
        # The given inputs drive the model, so any controller will do.
        control = controller_keys({"type": "constant"})
    with located("[domain]"):
        plant = keys["domain"].plant_box(model)
    with located("[controller]"):
        controller = None if control is None else control.controller(model, plant, folder)
        loop = Loop(model, controller)
    named = np.ones(plant.dimension, bool) if control is None else control.named_states(model)
    with located("[domain]"):
        space = keys["domain"].space(loop, plant, named)
    if control is not None:
        controller = control.at_rest(controller, space.rest[: space.plant])
    return controller, space


def checked_sections(sections: Mapping[str, Any]) -> dict[str, Any]:
    given = as_table(sections)
    require_all_known(given, list(_PARSERS), "section")
    require("model" in given, "the section [model] is missing")
    if isinstance(given["model"], Model):
        given["model"] = {"file": given["model"]}
    return given
