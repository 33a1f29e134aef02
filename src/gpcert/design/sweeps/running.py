"""Running a sweep. Problems are built here, where their files are, and answered on the executor."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gpcert._base.budget import Budget, Progress
from gpcert._base.errors import INTERRUPTED, GpcertError, InputError, located
from gpcert._base.files import (
    PICTURE_MARK,
    PathLike,
    holds_data,
    replacing,
    sparing_inputs,
    write_text,
)
from gpcert._base.folders import Layout, ResultsFolder
from gpcert._base.values import require
from gpcert.analyses.sections import answer_section
from gpcert.design.sweeps.settings import Axis, applied, combinations, make_axes
from gpcert.design.sweeps.table import Answer, Sweep
from gpcert.io.problems.problem_file import (
    checked_sections,
    make_model,
    make_problem,
    read_sections,
)
from gpcert.io.schema import as_table, require_all_known
from gpcert.model.dynamics import Model
from gpcert.model.problem import SECTIONS, Problem
from gpcert.results.base import Failure, Outcome
from gpcert.search.tasks import Tasks

T = TypeVar("T")

_SWEPT = ("stability", "reach", "invariant", "stationary")
# The keys of [model] that say how to use a model, and play no part in its fit.
_AFTER_FIT = ("uncertainty", "confidence", "accept")
_LAYOUT = Layout(
    {
        "sweep.json": rb'\{\s*"settings": \[\s*\{\s*"setting": 1,\s*"values"',
        "sweep.csv": rb"setting,[^\n]*,note\r?\n",
        "sweep.png": PICTURE_MARK,
    },
    tuple(rf"\d+/{name}" for name in _SWEPT),
)


def sweep(
    problem: PathLike | Mapping[str, Any],
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    scale: Mapping[str, Iterable[float]] | None = None,
    only: Sequence[str] = (),
    out: PathLike | None = None,
    seconds: float | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Sweep:
    """Answer a problem, given as a file or as its sections, at every combination of settings.

    `vary` gives values for keys such as "controller.gain.0.1", and `scale` gives factors for the
    problem's own values. `only` names the sections to run. The folder `out` gets the table, the
    plot and every result. After Ctrl-C, the sweep holds what had been answered.
    """
    Budget(seconds, executor=executor)  # Refuses bad ones once, not at every setting.
    budget, axes = Budget(progress=progress), make_axes(vary or {}, scale or {})
    files = None if out is None else _folder(Path(out))
    tasks: Tasks[tuple[Outcome, Answer]] = Tasks(executor)
    with (
        sparing_inputs(files.replaceable() if files else ()),
        located("the problem" if isinstance(problem, Mapping) else problem),
    ):
        sections, folder = _read(problem)
        asked, choices = _asked(sections, axes, only), combinations(axes)
        problems = _problems({name: {} for name in asked} | sections, axes, folder, progress)
    table = Sweep(axes, choices, asked, [{} for _ in choices])
    for row, built in enumerate(problems):
        for section in asked:
            if isinstance(built, Problem):
                tasks.add(row, partial(_answer, section, built, seconds))
            else:
                failure = Failure(section, str(built), built.exit_status)
                _record(table, row, failure, Answer.of(failure), files)
    with files or nullcontext():
        try:
            with budget.interruptible():
                budget.report("sweeping", 0)
                for row, (outcome, answer) in tasks.answers(lambda: budget.interrupted):
                    if budget.interrupted:
                        answer = _cut_short(answer)
                    _record(table, row, outcome, answer, files)
                    done = sum(map(len, table.answers))
                    budget.report("sweeping", done / len(choices) / len(asked))
        finally:
            if files is not None:
                _write_table(table, files.draft)
        if files is None:
            return table
        _write_plot(table, files.draft)
        return replace(table, folder=files.finish(whole=table.exit_status != INTERRUPTED))


def _folder(out: Path) -> ResultsFolder:
    folder, picture = ResultsFolder(out, _LAYOUT), out / "sweep.png"
    # Any plot by Matplotlib has the picture's mark, so only the table beside it shows whose it is.
    require(
        holds_data(out / "sweep.json") or not holds_data(picture),
        f"{picture}: writing there would overwrite a picture that is not from an earlier sweep",
    )
    return folder


def _cut_short(answer: Answer) -> Answer:
    """A second Ctrl-C ends the search in hand, whose answer may then be the last that was due."""
    reason = f"The sweep was interrupted here. {answer.summary.get('reason', '')}".strip()
    return answer._replace(summary=answer.summary | {"reason": reason}, exit_status=INTERRUPTED)


def _read(problem: PathLike | Mapping[str, Any]) -> tuple[dict[str, Any], Path]:
    require(not isinstance(problem, Problem), "a sweep takes a problem's file or its sections")
    if isinstance(problem, Mapping):
        return checked_sections(problem), Path()
    return checked_sections(read_sections(problem)), Path(problem).parent


def _asked(sections: Mapping[str, Any], axes: Sequence[Axis], only: Sequence[str]) -> list[str]:
    """The sections to run. The limiting spread needs no keys, so by default it is among them."""
    named, varied = [only] if isinstance(only, str) else only, {axis.path[0] for axis in axes}
    require_all_known(named, _SWEPT, "section to run")
    asked = [name for name in _SWEPT if name in (named or {*sections, *varied, "stationary"})]
    for name in SECTIONS:
        require(name in asked or name not in varied, f"[{name}] is varied, but not run")
    return asked


def _problems(
    sections: Mapping[str, Any], axes: Sequence[Axis], folder: Path, progress: Progress | None
) -> list[Problem | GpcertError]:
    """Each setting's problem, or why it has none. Settings with the same model share one fit."""
    refits = [axis.path[0] == "model" and axis.path[1] not in _AFTER_FIT for axis in axes]
    models: dict[tuple[int, ...], Model | GpcertError] = {}
    problems: list[Problem | GpcertError] = []
    for choice in combinations(axes):
        setting = applied(sections, axes, choice)
        with located("[model]"):
            keys = as_table(setting["model"])
        usage = {key: keys.pop(key) for key in _AFTER_FIT if key in keys}
        fit = tuple(place for place, counts in zip(choice, refits, strict=True) if counts)
        if fit not in models:
            models[fit] = _or_error(make_model, keys, progress, folder)
        if isinstance(model := models[fit], GpcertError):
            problems.append(model)
        else:
            setting["model"] = {"file": model, **usage}
            problems.append(_or_error(make_problem, setting, None, folder))
    if all(isinstance(built, InputError) for built in problems):
        raise InputError(str(problems[0]))
    return problems


def _or_error(build: Callable[..., T], *arguments: Any) -> T | GpcertError:
    try:
        return build(*arguments)
    except GpcertError as error:
        return error


def _answer(section: str, problem: Problem, seconds: float | None) -> tuple[Outcome, Answer]:
    outcome = answer_section(section, problem, seconds)
    return outcome, Answer.of(outcome)


def _record(
    table: Sweep, row: int, outcome: Outcome, answer: Answer, files: ResultsFolder | None
) -> None:
    table.answers[row][outcome.section] = answer
    if files is not None and not isinstance(outcome, Failure):
        outcome.save(files.draft / str(row + 1) / f"{outcome.section}.gpcert")


def _write_table(table: Sweep, out: Path) -> None:
    write_text(out / "sweep.csv", table.describe() + "\n")
    write_text(out / "sweep.json", json.dumps(table.summary(), indent=1) + "\n")


def _write_plot(table: Sweep, out: Path) -> None:
    from matplotlib.figure import Figure

    with replacing(out / "sweep.png") as file:
        table.plot(Figure()).savefig(file, format="png", dpi=120)
