"""Whole jobs: fitting a model, and answering every section of a problem."""

import json
import shlex
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpcert._base.budget import Progress
from gpcert._base.errors import INTERRUPTED, InputError, ModelError, explained
from gpcert._base.files import PathLike, sparing_inputs, write_text
from gpcert._base.folders import ResultsFolder
from gpcert._base.signals import noticing_ctrl_c, uninterrupted
from gpcert._base.values import frozen
from gpcert._jit.gpu.devices import launcher_for
from gpcert.analyses.sections import SECTIONS, answer_section
from gpcert.io.folder_layouts import RUN_LAYOUT, SWEEP_LAYOUT
from gpcert.io.problems.problem_file import load_model, load_problem, make_model, read_sections
from gpcert.model.problem import Problem
from gpcert.results.base import CertifiedResult, Failure, Outcome
from gpcert.results.fit import FitResult
from gpcert.results.page import report_html

Finished = Callable[[Outcome], None]


@frozen
class Run:
    """What each section came to. `run["stability"]` is that section's result.

    There is no `problem` if the model was too poor to design its controller. `folder` is where
    the files went. `interrupted` says that Ctrl-C ended a search early.
    """

    problem: Problem | None
    outcomes: dict[str, Outcome]
    folder: Path | None = None
    interrupted: bool = False

    def __getitem__(self, section: str) -> Any:
        return self.outcomes[section]

    @property
    def exit_status(self) -> int:
        if self.interrupted:
            return INTERRUPTED
        return max((outcome.exit_status for outcome in self.outcomes.values()), default=0)

    def summary(self) -> dict[str, Any]:
        return {section: outcome.summary() for section, outcome in self.outcomes.items()}

    def describe(self) -> str:
        return "\n".join(outcome.describe() for outcome in self.outcomes.values())

    def __repr__(self) -> str:
        lines = (f"\n  {name}: {outcome.headline()}" for name, outcome in self.outcomes.items())
        return f"<Run{''.join(lines)}>"


def fit(model: PathLike | Mapping[str, Any], progress: Progress | None = None) -> FitResult:
    """Fit a model to a log, and check it. The result's `model` can go into `make_problem`.

    Args:
        model: A problem file, or the keys of its `[model]`, where `data` may be a DataFrame or a
            dictionary of arrays. The model has the units of the log's columns; `dt` is in seconds.
        progress: Called with the name of a stage and the fraction of it that is done.

    >>> fitted = gpcert.fit({"data": "rig.csv", "states": ["x"], "inputs": ["u"]})
    """
    if isinstance(model, Mapping):
        return FitResult(make_model(model, progress))
    return FitResult(load_model(model, progress))


def run(
    problem: Problem | PathLike,
    out: PathLike | None = None,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
    device: str | None = None,
    finished: Finished = lambda outcome: None,
) -> Run:
    """Run every analysis that has a section in a problem, or in a problem file.

    Args:
        problem: A Problem, or the path of a problem file.
        out: A folder that gets `SECTION.gpcert` for each section, `summary.json` and
            `report.html`, in place of an earlier run's.
        seconds: How long each search may take. By default it runs to the usual accuracy.
        progress: Called with the name of a stage and the fraction of it that is done.
        executor: Shares the searches among its workers, such as a Dask client's.
        device: "cuda" to run large batches on an NVIDIA GPU.
        finished: Called with each section's outcome as it ends.

    A section that fails does not stop the rest, but Ctrl-C outside a search does. After any
    Ctrl-C, an earlier run's files stay in place.

    >>> region = gpcert.run("pendulum.toml", "results")["stability"]
    """

    def report(stage: str, fraction: float) -> None:
        try:
            if progress is not None:
                progress(stage, fraction)
        except KeyboardInterrupt:  # This is how a caller's own stop button ends a search.
            ctrl_c.pressed = True
            raise

    if device is not None:
        launcher_for(device)  # Refuses a missing GPU once, and before any fitting.
    folder = None if out is None else ResultsFolder(out, RUN_LAYOUT, SWEEP_LAYOUT)
    source = None if isinstance(problem, Problem) else Path(problem)
    try:
        with sparing_inputs(folder.replaceable() if folder else ()):
            loaded = problem if isinstance(problem, Problem) else load_problem(problem, progress)
    except ModelError as error:
        answers, outcomes = Run(None, {}), _refusals(str(source), error)
    else:
        if not loaded.sections:
            place = source or "the problem"
            raise InputError(f"{place} asks nothing: add one of the sections {', '.join(SECTIONS)}")
        answers, outcomes = Run(loaded, {}), _outcomes(loaded, seconds, report, executor, device)
    with folder or nullcontext(), noticing_ctrl_c() as ctrl_c:
        for outcome in outcomes:
            _record(answers, outcome, folder, finished)
        answers = replace(answers, interrupted=ctrl_c.pressed)
        if folder is None:
            return answers
        if answers.problem is not None:
            report("drawing the report", 0)
            write_text(folder.draft / "report.html", _report(answers, source, folder.path, seconds))
        return replace(answers, folder=folder.finish(whole=answers.exit_status != INTERRUPTED))


def _outcomes(problem: Problem, *settings: Any) -> Iterator[Outcome]:
    for section in problem.sections:
        outcome = answer_section(section, problem, *settings)
        yield outcome
        if outcome.exit_status == INTERRUPTED:
            return


def _refusals(source: PathLike, error: ModelError) -> Iterator[Outcome]:
    sections = [name for name in read_sections(source) if name in SECTIONS] or ["model"]
    return (Failure(section, *explained(error)) for section in sections)


def _record(
    answers: Run, latest: Outcome, folder: ResultsFolder | None, finished: Finished
) -> None:
    answers.outcomes[latest.section] = latest
    try:
        if folder is not None:
            with uninterrupted():
                if not isinstance(latest, Failure):
                    latest.save(folder.draft / f"{latest.section}.gpcert")
                summary = json.dumps(answers.summary(), indent=1)
                write_text(folder.draft / "summary.json", summary + "\n")
    finally:
        finished(latest)


def _report(answers: Run, source: Path | None, out: Path, seconds: float | None) -> str:
    assert answers.problem is not None
    outcomes = list(answers.outcomes.values())
    certified = [outcome.section for outcome in outcomes if isinstance(outcome, CertifiedResult)]
    commands = [["check", out / f"{section}.gpcert"] for section in certified]
    if source is not None:
        timed = [] if seconds is None else ["--seconds", seconds]
        checks = [[*command, "--problem", source] for command in commands]
        commands = [["run", source, "--out", out, *timed], *checks]
    lines = [shlex.join(map(str, ["gpcert", *command])) for command in commands]
    if source is None:
        lines.insert(0, f"# In Python: gpcert.run(problem, {str(out)!r}, seconds={seconds})")
    title = f"gpcert report: {source.stem}" if source else "gpcert report"
    return report_html(answers.problem, outcomes, title, lines)
