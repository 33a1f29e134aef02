"""The commands that give a new user something to start from."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gpcert.app.cli.answering import run
from gpcert.app.cli.options import AsJson, OutFolder, Seconds
from gpcert.app.cli.output import showing_progress


def demo(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="pendulum, mountain-car, cart-pole, bistable or water-tanks."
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
    from gpcert.app.demos.plants import plant_named

    problem = plant_named(name).write(out, seed)
    print(f"Wrote {problem}, and a simulated log beside it.", file=sys.stderr)
    run(problem, problem.parent, seconds, as_json)


def init(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A log of the plant.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="Write it here.")
    ] = None,
) -> None:
    """Look at a log, and draft a commented problem file for it."""
    from gpcert._base.folders import write_new
    from gpcert.io.problems.drafting import QUESTION, draft_problem

    if out is None:
        print(draft_problem(log), end="")
    else:
        draft = draft_problem(log, out.parent)
        write_new({out: draft}, "Choose another name.")
        task = "Answer the lines marked CHECK" if QUESTION in draft else "Read it"
        print(f"Wrote {out}. {task}, then run: gpcert fit {out}", file=sys.stderr)


def papers(
    figures: Annotated[
        list[str] | None,
        typer.Argument(metavar="FIGURE", help="Such as vinogradska-5. Default: all."),
    ] = None,
    out: OutFolder = Path("gpcert-papers"),
) -> None:
    """Redraw the two papers' figures with gpcert's results."""
    from gpcert._base.files import PICTURE_MARK, require_own, require_writable
    from gpcert.app.papers.redrawing import FIGURES, redraw

    for name in figures or FIGURES:
        require_writable(out / f"{name}.png")
        require_own(out / f"{name}.png", PICTURE_MARK)
    with showing_progress() as progress:
        for path, notes in redraw(figures, out, progress):
            print("\n  ".join([str(path), *notes]), flush=True)
