"""Runs a sweep. Each problem is built locally, where its files are, and solved on the executor."""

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
from gpcert._base.files import PathLike, holds_data, replacing, sparing_inputs, write_text
from gpcert._base.folders import ResultsFolder
from gpcert._base.values import require
from gpcert.analyses.sections import answer_section
from gpcert.design.sweeps.settings import SweepAxis, applied, combinations, make_axes
from gpcert.design.sweeps.table import SectionAnswer, Sweep
from gpcert.io.folder_layouts import RUN_LAYOUT, SWEEP_LAYOUT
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
    """Answer a problem, given as a file or its sections, at every combination of settings.

    Args:
        problem: The path of a problem file, or its sections as `make_problem` takes them.
        vary: Values for keys such as "controller.gain.0.1", in the problem's own units.
        scale: Factors by which to multiply the problem's own values of such keys.
        only: The sections to run. By default, the problem's own and [stationary].
        out: A folder for the table, the plot and every result.
        seconds: How long each search may take. By default it runs to the usual accuracy.
        executor: Shares the settings among its workers, such as a Dask client's.
        progress: Called with the name of a stage and the fraction of it that is done.

    After Ctrl-C, the sweep holds what had been answered.

    >>> gpcert.sweep("pendulum.toml", {"model.rows": [60, 200]}).to_frame()
    """
    Budget(seconds, executor=executor)  # Refuse bad arguments once, not at every setting.
    budget, axes = Budget(progress=progress), make_axes(vary or {}, scale or {})
    files = None if out is None else _folder(Path(out))
    tasks: Tasks[tuple[Outcome, SectionAnswer]] = Tasks(executor)
    with (
        sparing_inputs(files.replaceable() if files else ()),
        located("the problem" if isinstance(problem, Mapping) else problem),
    ):
        require(not isinstance(problem, Problem), "a sweep takes a problem's file or its sections")
        if isinstance(problem, Mapping):
            sections, folder = checked_sections(problem), Path()
        else:
            sections, folder = checked_sections(read_sections(problem)), Path(problem).parent
        asked, choices = _asked(sections, axes, only), combinations(axes)
        problems = _problems({name: {} for name in asked} | sections, axes, folder, progress)
    table = Sweep(axes, choices, asked, [{} for _ in choices])
    for row, built in enumerate(problems):
        for section in asked:
            if isinstance(built, Problem):
                tasks.add(row, partial(_answer, section, built, seconds))
            else:
                failure = Failure(section, str(built), built.exit_status)
                _record(table, row, failure, SectionAnswer.of(failure), files)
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
                write_text(files.draft / "sweep.csv", table.describe() + "\n")
                write_text(files.draft / "sweep.json", json.dumps(table.summary(), indent=1) + "\n")
        if files is None:
            return table
        from matplotlib.figure import Figure

        with replacing(files.draft / "sweep.png") as file:
            table.plot(Figure()).savefig(file, format="png", dpi=120)
        return replace(table, folder=files.finish(whole=table.exit_status != INTERRUPTED))


def _folder(out: Path) -> ResultsFolder:
    folder, picture = ResultsFolder(out, SWEEP_LAYOUT, RUN_LAYOUT), out / "sweep.png"
    # Our plot begins like any other by Matplotlib, so only the table beside it shows it is ours.
    require(
        holds_data(out / "sweep.json") or not holds_data(picture),
        f"{picture}: writing there would overwrite a picture that is not from an earlier sweep",
    )
    return folder


def _cut_short(answer: SectionAnswer) -> SectionAnswer:
    """Mark an answer that came after Ctrl-C. If it is the last, the sweep would look complete."""
    reason = f"The sweep was interrupted here. {answer.summary.get('reason', '')}".strip()
    return answer._replace(summary=answer.summary | {"reason": reason}, exit_status=INTERRUPTED)


def _asked(
    sections: Mapping[str, Any], axes: Sequence[SweepAxis], only: Sequence[str]
) -> list[str]:
    """The sections to run. [stationary] needs no keys, so by default it is among them."""
    named, varied = [only] if isinstance(only, str) else only, {axis.path[0] for axis in axes}
    require_all_known(named, _SWEPT, "section to run")
    asked = [name for name in _SWEPT if name in (named or {*sections, *varied, "stationary"})]
    for name in SECTIONS:
        require(name in asked or name not in varied, f"[{name}] is varied, but not run")
    return asked


def _problems(
    sections: Mapping[str, Any], axes: Sequence[SweepAxis], folder: Path, progress: Progress | None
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


def _answer(section: str, problem: Problem, seconds: float | None) -> tuple[Outcome, SectionAnswer]:
    outcome = answer_section(section, problem, seconds)
    return outcome, SectionAnswer.of(outcome)


def _record(
    table: Sweep, row: int, outcome: Outcome, answer: SectionAnswer, files: ResultsFolder | None
) -> None:
    table.answers[row][outcome.section] = answer
    if files is not None and not isinstance(outcome, Failure):
        outcome.save(files.draft / str(row + 1) / f"{outcome.section}.gpcert")
