"""The commands that use a model or a saved result."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import gpcert
from gpcert._base.errors import GpcertError, InputError, ProofError, located
from gpcert.app.cli.options import AsJson, DeviceName, PointsFile, ProblemFile, SavedFile
from gpcert.app.cli.output import print_answer, print_csv, print_in_batches, showing_progress

# The fewest points in a batch. A query may need a proof for each, and a prediction is quick.
_QUERY_BATCH, _PREDICT_BATCH = 2**8, 2**17


def predict(problem: ProblemFile, points: PointsFile, device: DeviceName = None) -> None:
    """Predict one closed-loop step from each point, as CSV."""
    from gpcert.io.logs.table_files import read_points

    def moments(batch: Any) -> dict[str, Any]:
        mean, std = loaded.predict(batch, device=device)
        return {
            f"{name}_{moment}": values[:, state]
            for state, name in enumerate(loaded.states)
            for moment, values in (("mean", mean), ("std", std))
        }

    with showing_progress() as progress:
        loaded = gpcert.load_problem(problem, progress)
        print_in_batches(moments, read_points(points, loaded), progress, _PREDICT_BATCH)


def query(file: SavedFile, points: PointsFile) -> None:
    """Say whether each point lies in a saved region, as CSV."""
    from gpcert.io.logs.table_files import read_points

    result = gpcert.load(file)
    if not hasattr(result, "query"):
        raise InputError(f"{file}: a {type(result).__name__} has no region to query")
    starts = read_points(points, result.problem)
    with showing_progress() as progress, located(file):
        print_in_batches(result.query, starts, progress, _QUERY_BATCH)


def simulate(
    file: SavedFile,
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A log of the plant.")],
    warm_up: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Find the state from the first N rows (default 50)."),
    ] = None,
    problem: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read the log as this problem file's [model] says."),
    ] = None,
) -> None:
    """Run a model on a log's inputs alone, as CSV."""
    from gpcert.app import simulating
    from gpcert.io.problems.problem_file import load_model, model_keys

    with showing_progress() as progress:
        settings = None if problem is None else model_keys(problem)
        saved = load_model(file, progress) if file.suffix == ".toml" else gpcert.load(file)
        model = saved.problem.model if hasattr(saved, "problem") else saved
        run = simulating.simulate(model, log, warm_up, settings)
    print_csv(dict(zip(run.names, run.outputs.T, strict=True)))
    print(run.describe(), file=sys.stderr)


def check(
    file: SavedFile,
    problem: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also check that it is about this problem file."),
    ] = None,
) -> None:
    """Prove a saved certificate again, without searching."""
    from gpcert.results.checking import checked_account

    result = gpcert.load(file)
    with showing_progress() as progress:
        given, fitted = None, set()
        if problem is not None:
            from gpcert.io.problems.problem_file import fitted_keys

            given, fitted = gpcert.load_problem(problem, progress), fitted_keys(problem)
        try:
            with located(file):
                gpcert.check(result, given, fitted=fitted, progress=progress)
        except ProofError as error:
            raise GpcertError(f"{file}: the certificate is rejected: {error}") from None
    print(checked_account(result, problem, fitted))
    raise typer.Exit(result.exit_status)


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
    from gpcert.io.problems.problem_file import model_keys

    with showing_progress():
        settings = None if problem is None else model_keys(problem)
        result = gpcert.load(file)
        with located(f"testing {file}"):
            validation = gpcert.validate(result, log, settings)
    print_answer(validation, as_json)
    raise typer.Exit(validation.exit_status)
