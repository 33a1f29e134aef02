"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gpcert
from gpcert.cli.output import print_answer, print_csv
from gpcert.cli.progress import showing_progress
from gpcert.cli.scheduler import connected
from gpcert.errors import GpcertError, InputError, ModelError, ProofError, located

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from gpcert.results import Outcome
    from gpcert.search.budget import Progress

app = typer.Typer(
    help="Learn a Gaussian-process model of a plant from its log, and prove what a controller "
    "does with it.\n\nExit status: 0 proved or done; 1 refuted, unknown, or the model failed its "
    "checks; 2 bad input.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _positive(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < float("inf"):
        raise typer.BadParameter("must be a positive number")
    return seconds


def _usable(device: str | None) -> str | None:
    if device is not None:
        from gpcert.gpu.devices import launcher_for

        launcher_for(device)
    return device


ProblemFile = Annotated[Path, typer.Argument(metavar="PROBLEM", help="A problem file (TOML).")]
SavedFile = Annotated[Path, typer.Argument(metavar="FILE", help="A saved result (.gpcert).")]
PointsFile = Annotated[
    Path, typer.Argument(metavar="POINTS", help="A CSV file whose header names the states.")
]
OutFile = Annotated[
    Path | None, typer.Option("--out", "-o", metavar="FILE", help="Save the result in this file.")
]
OutFolder = Annotated[
    Path, typer.Option("--out", "-o", metavar="DIR", help="The folder for the results.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of words.")]
Seconds = Annotated[
    float | None,
    typer.Option(
        metavar="S",
        callback=_positive,
        help="Search for this long, instead of to the usual accuracy.",
    ),
]
DeviceName = Annotated[
    str | None,
    typer.Option(
        metavar="cpu|cuda",
        callback=_usable,
        help="With cuda, large batches of tubes, grid sweeps, quadrature and GP predictions run on "
        "an NVIDIA GPU. All else stays on the CPU.",
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Share the work among this Dask scheduler's workers."),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpcert {gpcert.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Typer takes the options that stand before a command from here."""


@app.command()
def demo(
    name: Annotated[
        str,
        typer.Argument(
            metavar="[NAME]", help="pendulum, mountain-car, cart-pole, bistable or water-tanks."
        ),
    ] = "pendulum",
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Default: gpcert-demo/NAME."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Which log to simulate.")] = 0,
    seconds: Seconds = None,
    as_json: AsJson = False,
) -> None:
    """Simulate a built-in plant, and run its problem."""
    from gpcert.demos.plants import plant_named

    problem = plant_named(name).write(out, seed)
    print(f"Wrote {problem}, and a simulated log beside it.", file=sys.stderr)
    run(problem, problem.parent, seconds, as_json)


@app.command()
def init(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A log of the plant.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="Write it here.")
    ] = None,
) -> None:
    """Look at a log, and draft a commented problem file for it."""
    from gpcert.files import write_text
    from gpcert.io.drafting import draft_problem

    if out is None:
        print(draft_problem(log), end="")
    elif out.exists():
        raise InputError(f"{out}: already exists, and init does not overwrite")
    else:
        write_text(out, draft_problem(log, out.parent))
        print(f"Wrote {out}. Read it, then run: gpcert fit {out}", file=sys.stderr)


@app.command()
def run(
    problem: ProblemFile,
    out: OutFolder,
    seconds: Seconds = None,
    as_json: AsJson = False,
    scheduler: Scheduler = None,
    device: DeviceName = None,
) -> None:
    """Run every analysis that has a section, and write a report."""
    from gpcert.results import Failure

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
    if answers.problem is not None:
        print(f"The report is {out / 'report.html'}", file=sys.stderr)
    raise typer.Exit(answers.exit_status)


@app.command()
def fit(problem: ProblemFile, out: OutFile = None, as_json: AsJson = False) -> None:
    """Fit the model and check it."""
    _deliver(lambda progress: gpcert.fit(problem, progress), problem, out, as_json)


def _add_analysis(section: str, purpose: str) -> None:
    @app.command(section, help=purpose)
    def command(
        problem: ProblemFile,
        out: OutFile = None,
        seconds: Seconds = None,
        as_json: AsJson = False,
        device: DeviceName = None,
    ) -> None:
        _analyse(section, problem, out, seconds, as_json, device)


def _add_search(section: str, purpose: str) -> None:
    """An analysis that can use a cluster."""

    @app.command(section, help=purpose)
    def command(
        problem: ProblemFile,
        out: OutFile = None,
        seconds: Seconds = None,
        as_json: AsJson = False,
        scheduler: Scheduler = None,
        device: DeviceName = None,
    ) -> None:
        with connected(scheduler) as executor:
            _analyse(section, problem, out, seconds, as_json, device, executor)


def _analyse(
    section: str,
    problem: Path,
    out: Path | None,
    seconds: float | None,
    as_json: bool,
    device: str | None,
    executor: "Executor | None" = None,
) -> None:
    from gpcert.sections import analysis

    def compute(progress: "Progress") -> Any:
        loaded = gpcert.load_problem(problem, progress)
        with located(problem):
            answer = analysis(section, loaded, executor, device)
            return answer(loaded, seconds=seconds, progress=progress)

    _deliver(compute, problem, out, as_json)


_add_search("stability", "Prove from which starts the mean dynamics converge.")
_add_search("reach", "Prove how likely the loop is to reach or stay in a set.")
_add_analysis("invariant", "Prove a small ellipsoid that holds the state.")
_add_analysis("propagate", "Estimate how a distribution of states evolves.")
_add_analysis("stationary", "Estimate the distribution in which the loop ends.")


@app.command()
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
    from gpcert.sweeps.settings import parse_assignments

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
    if out is not None:
        print(f"The plot is {out / 'sweep.png'}", file=sys.stderr)
    raise typer.Exit(table.exit_status)


@app.command()
def predict(problem: ProblemFile, points: PointsFile, device: DeviceName = None) -> None:
    """Predict one closed-loop step from each point, as CSV."""
    from gpcert.io.points import read_points

    with showing_progress() as progress:
        loaded = gpcert.load_problem(problem, progress)
        mean, std = loaded.predict(read_points(points, loaded), device=device)
    print_csv(
        {
            f"{name}_{moment}": values[:, state]
            for state, name in enumerate(loaded.states)
            for moment, values in (("mean", mean), ("std", std))
        }
    )


@app.command()
def query(file: SavedFile, points: PointsFile) -> None:
    """Say whether each point lies in a saved region, as CSV."""
    from gpcert.io.points import read_points

    result = gpcert.load(file)
    if not hasattr(result, "query"):
        raise InputError(f"{file}: a {type(result).__name__} has no region to query")
    with showing_progress():
        columns = result.query(read_points(points, result.problem))
    print_csv(columns)


@app.command()
def check(
    file: SavedFile,
    problem: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also check that it is about this problem file."),
    ] = None,
) -> None:
    """Prove a saved certificate again, without searching."""
    result = gpcert.load(file)
    with showing_progress() as progress:
        given, fitted = None, set()
        if problem is not None:
            from gpcert.io.problem_file import fitted_keys

            given, fitted = gpcert.load_problem(problem, progress), fitted_keys(problem)
        try:
            with located(file):
                gpcert.check(result, given, fitted=fitted, progress=progress)
        except ProofError as error:
            raise GpcertError(f"{file}: the certificate is rejected: {error}") from None
    about = "" if problem is None else f", and it is about {problem}"
    if getattr(result, "verdict", None) == "unknown":
        print(f"The verdict is unknown{about}. Its stated reason is not checked.")
    else:
        print(f"The certificate holds{about}.")
    print(result.describe())
    raise typer.Exit(result.exit_status)


@app.command()
def papers(
    figures: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FIGURE]...", help="Such as vinogradska-5. Default: all."),
    ] = None,
    out: OutFolder = Path("gpcert-papers"),
) -> None:
    """Redraw the two papers' figures with gpcert's results."""
    from gpcert.papers.redrawing import redraw

    with showing_progress() as progress:
        for path, notes in redraw(figures, out, progress):
            print("\n  ".join([str(path), *notes]), flush=True)


@app.command()
def validate(
    file: SavedFile,
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A new log of the plant.")],
    problem: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read the log as this problem file's [model] says."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Test whether a new log contradicts a saved result."""
    from gpcert.io.problem_file import log_settings

    with showing_progress():
        settings = None if problem is None else log_settings(problem)
        validation = gpcert.validate(gpcert.load(file), log, settings)
    print_answer(validation, as_json)
    raise typer.Exit(validation.exit_status)


def _deliver(
    compute: Callable[["Progress"], Any], source: Path, out: Path | None, as_json: bool
) -> None:
    if out is not None and out.resolve() == source.resolve():
        raise InputError(f"{out}: saving there would overwrite the problem file")
    try:
        with showing_progress() as progress:
            result = compute(progress)
    except ModelError as error:
        from gpcert.results import Failure

        if as_json:
            print_answer(Failure("model", str(error), error.exit_status), as_json)
        raise
    try:
        if out is not None:
            result.save(out)
    finally:
        print_answer(result, as_json)
    raise typer.Exit(result.exit_status)
