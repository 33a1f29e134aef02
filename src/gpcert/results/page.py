"""The HTML report, and a result's view in a notebook. Users' text is always escaped."""

import base64
import functools
import hashlib
import platform
import re
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from gpcert._base.values import Array
from gpcert._base.version import __version__
from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.problem import Problem
from gpcert.report import svg
from gpcert.report.chart import Exhibit, Shading
from gpcert.report.quality import error_exhibit, state_table
from gpcert.report.views import all_views, one_chart
from gpcert.results.base import CertifiedResult, Failure, Outcome, Result
from gpcert.results.exhibits import exhibits

_TEMPLATES = Path(__file__).parent / "templates"
_QUESTIONS = {
    "stability": "From which starts does the loop converge?",
    "reach": "From which starts is success likely?",
    "invariant": "How tightly is the state held?",
    "propagate": "Where does an uncertain start go?",
    "stationary": "Where does the loop end up?",
}


class _Part(NamedTuple):
    section: str
    question: str
    standing: str
    answer: str
    details: list[str]
    exhibits: list[Exhibit]


def report_html(
    problem: Problem, outcomes: Sequence[Outcome], title: str, commands: Sequence[str]
) -> str:
    """One page that needs no other file and no network."""
    script = (_TEMPLATES / "picker.js").read_text(encoding="utf-8")
    libraries = [f"{name} {metadata.version(name)}" for name in ("numpy", "scipy", "numba")]
    return _template("report.html").render(
        title=title,
        problem=problem,
        model=problem.model,
        parts=[_part(outcome) for outcome in outcomes],
        assumptions=_assumptions(problem, outcomes),
        state_table=state_table(problem.model),
        errors=error_exhibit(problem.model),
        commands=commands,
        versions=[
            f"gpcert {__version__}",
            f"Python {platform.python_version()}",
            *libraries,
        ],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def notebook_html(result: Result) -> str:
    chart = one_chart(exhibits(result)[0], result.problem.states)
    return _template("notebook.html").render(result=result, chart=chart)


def _part(outcome: Outcome) -> _Part:
    heading = outcome.section, _QUESTIONS[outcome.section]
    if isinstance(outcome, Failure):
        return _Part(*heading, "failed", f"No result: {outcome.reason}", [], [])
    if isinstance(outcome, CertifiedResult):
        standing, answer = str(outcome.verdict), outcome.reason
    else:
        standing, answer = "estimate", outcome.headline()
    answer = " ".join([answer[:1].upper() + answer[1:], *outcome.warnings()])
    return _Part(
        *heading, standing, answer, [*outcome.details(), *outcome.rig_details()], exhibits(outcome)
    )


def _assumptions(problem: Problem, outcomes: Sequence[Outcome]) -> list[str]:
    results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
    readings: dict[str, list[str]] = {}
    for result in results:
        for line in (result.reading(), *result.conditions()):
            readings.setdefault(line, []).append(result.section)
    ranges = zip(problem.states, problem.domain.low, problem.domain.high, strict=True)
    domain = "; ".join(f"{name} from {low:g} to {high:g}" for name, low, high in ranges)
    subject = (
        "Each claim is about the model below. It holds for the real plant only as far as the "
        "model does."
    )
    if problem.is_about_fixed_plant:
        subject = (
            "A claim about the rig allows for the uncertainty of the model below. It holds only as "
            "far as that model's assumptions do."
        )
    return [
        subject,
        *(f"{', '.join(names).capitalize()}: {reading}" for reading, names in readings.items()),
        *dict.fromkeys(finding for result in results for finding in result.findings()),
        *([_controller_text(problem.controller)] if problem.controller else []),
        f"The domain is {domain}. A run that leaves it has failed, unless the claim is about an "
        "invariant set.",
    ]


def _controller_text(controller: Controller) -> str:
    law = controller.law
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(law).__name__).lower()
    numbers = {"gain": law.gain} if isinstance(law, LinearLaw) else {}
    numbers |= {key: getattr(controller, key) for key in ("setpoint", "feedforward", "limits")}
    numbers |= {
        key: bounds
        for key in ("sensor_error", "input_error")
        if np.any(bounds := getattr(controller, key))
    }
    listed = "; ".join(f"{key} = {_numbers_text(values)}" for key, values in numbers.items())
    return f"The controller has a {kind}, with {listed}."


def _numbers_text(values: Array) -> str:
    return f"[{', '.join(map(_numbers_text, values))}]" if values.ndim else f"{values:.6g}"


@functools.cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.tests["shading"] = lambda layer: isinstance(layer, Shading)
    environment.globals.update(
        SIZE=svg.SIZE.tolist(),
        all_views=all_views,
        image_address=svg.image_address,
        path_data=svg.path_data,
        ticks=svg.ticks,
    )
    return environment.get_template(name)
