"""The commands that answer a problem."""

import inspect
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gpcert
from gpcert._base.errors import INTERRUPTED, ModelError, located
from gpcert._base.signals import noticing_ctrl_c, uninterrupted
from gpcert.app.cli.options import (
    AsJson,
    DeviceName,
    OutFile,
    OutFolder,
    ProblemFile,
    Scheduler,
    Seconds,
    connected,
)
from gpcert.app.cli.output import print_answer, showing_progress

if TYPE_CHECKING:
    from gpcert._base.budget import Progress
    from gpcert.results.base import Outcome


def run(
    problem: ProblemFile,
    out: OutFolder,
    seconds: Seconds = None,
    as_json: AsJson = False,
    scheduler: Scheduler = None,
    device: DeviceName = None,
) -> None:
    """Run every analysis that has a section, and write a report."""
    from gpcert.results.base import Failure

    reasons: list[str] = []

    def say(outcome: "Outcome") -> None:
        if isinstance(outcome, Failure):
            # An unfit model stops every section for the same long reason.
            reason = "as above" if outcome.reason in reasons else outcome.reason
            reasons.append(reason)
            print(f"{outcome.section}: no result: {reason}", file=sys.stderr)
        elif not as_json:
            print_answer(outcome)

    with connected(scheduler) as executor, showing_progress() as progress:
        answers = gpcert.run(
            problem,
            out,
            seconds=seconds,
            progress=progress,
            executor=executor,
            device=device,
            finished=say,
        )
    if as_json:
        print_answer(answers, as_json)
    if answers.interrupted:
        print("gpcert: interrupted", file=sys.stderr)
    _say_where(answers.folder, out, "report.html")
    raise typer.Exit(answers.exit_status)


def fit(problem: ProblemFile, out: OutFile = None, as_json: AsJson = False) -> None:
    """Fit the model and check it."""
    _deliver(
        lambda progress: gpcert.fit(problem, progress),
        lambda fit, _: fit,
        out,
        as_json,
        saves_model=True,
    )


def _analysis_command(section: str, purpose: str, *, on_cluster: bool) -> Callable[..., None]:
    def command(
        problem: ProblemFile,
        out: OutFile = None,
        seconds: Seconds = None,
        as_json: AsJson = False,
        device: DeviceName = None,
        scheduler: Scheduler = None,
    ) -> None:
        from gpcert.analyses.sections import analysis

        def search(loaded: Any, progress: "Progress") -> Any:
            with located(problem):
                answer = analysis(section, loaded, executor, device)
                return answer(loaded, seconds=seconds, progress=progress)

        with connected(scheduler) as executor:
            _deliver(lambda progress: gpcert.load_problem(problem, progress), search, out, as_json)

    if not on_cluster:
        # Typer reads a command's options from its signature, so this removes --scheduler.
        options = list(inspect.signature(command).parameters.values())
        vars(command)["__signature__"] = inspect.Signature(options[:-1])
    command.__name__, command.__doc__ = section, purpose
    return command


ANALYSES = [
    _analysis_command(section, purpose, on_cluster=on_cluster)
    for section, purpose, on_cluster in (
        ("stability", "Prove from which starts the mean dynamics converge.", True),
        ("reach", "Prove how likely the loop is to reach or stay in a set.", True),
        ("invariant", "Prove a small ellipsoid that holds the state.", False),
        ("propagate", "Estimate how a distribution of states evolves.", False),
        ("stationary", "Estimate the distribution in which the loop ends.", False),
    )
]


def sweep(
    problem: ProblemFile,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUES",
            help="A key and its values, such as model.rows=50,100,200 or "
            "controller.gain.0.1=-4:-1:7 (first:last:count). May be repeated.",
        ),
    ] = None,
    scale: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=FACTORS",
            help="Multiply the file's value instead, such as controller.gain=0.25:4:5:log.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="SECTION", help="Run only this section. May be repeated."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="For the table, plot and results."),
    ] = None,
    seconds: Seconds = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Tabulate and plot the proved volumes over a range of settings."""
    from gpcert.design.sweeps.settings import parse_assignments

    values, factors = parse_assignments(vary or []), parse_assignments(scale or [])
    with connected(scheduler) as executor, showing_progress() as progress:
        table = gpcert.sweep(
            problem,
            values,
            scale=factors,
            only=only or (),
            out=out,
            seconds=seconds,
            executor=executor,
            progress=progress,
        )
    print_answer(table, as_json)
    _say_where(table.folder, out, "sweep.png")
    raise typer.Exit(table.exit_status)


def _say_where(folder: Path | None, out: Path | None, overview: str) -> None:
    if folder != out:
        own = "" if folder is None else f", and this run's are in {folder}"
        print(f"The earlier results in {out} are kept{own}", file=sys.stderr)
    elif folder is not None and (folder / overview).exists():
        print(f"See {folder / overview}", file=sys.stderr)


def _deliver(
    load: Callable[["Progress"], Any],
    search: Callable[[Any, "Progress"], Any],
    out: Path | None,
    as_json: bool,
    *,
    saves_model: bool = False,
) -> None:
    """Load, search, save, print and exit.

    `load` reads every input, so an `out` that would overwrite one is refused before the search.
    """
    from gpcert._base.files import (
        MODEL_MARK,
        RESULT_MARK,
        require_own,
        require_writable,
        sparing_inputs,
    )

    if out is not None:
        require_writable(out)
        require_own(out, MODEL_MARK if saves_model else RESULT_MARK)
    try:
        with showing_progress() as progress:
            with sparing_inputs([out] if out else []):
                loaded = load(progress)
            with noticing_ctrl_c() as ctrl_c:
                result = search(loaded, progress)
    except ModelError as error:
        from gpcert.results.base import Failure

        if as_json:
            print_answer(Failure("model", str(error), error.exit_status), as_json)
        raise
    try:
        if out is not None:
            _save(result, out, whole=not ctrl_c.pressed)
    finally:
        print_answer(result, as_json)
    if ctrl_c.pressed:
        print("gpcert: interrupted; this is what the search had found by then", file=sys.stderr)
    raise typer.Exit(INTERRUPTED if ctrl_c.pressed else result.exit_status)


@uninterrupted()
def _save(result: Any, out: Path, *, whole: bool) -> None:
    """An interrupted search is saved beside an earlier result, and not over it."""
    from gpcert._base.files import holds_data

    if whole or not holds_data(out):
        result.save(out)
    else:
        aside = out.with_stem(f"{out.stem}-unfinished-{uuid.uuid4().hex[:8]}")
        result.save(aside)
        print(f"The earlier result in {out} is kept, and this one is in {aside}", file=sys.stderr)
