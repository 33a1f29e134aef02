"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer


def _positive(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < float("inf"):
        raise typer.BadParameter("must be a positive number")
    return seconds


def _usable(device: str | None) -> str | None:
    if device is not None:
        from gpcert._jit.gpu.devices import launcher_for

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
