"""The arguments and options that several commands share, and the connection for `--scheduler`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpcert._base.errors import InputError, located

if TYPE_CHECKING:
    from concurrent.futures import Executor

# How long --scheduler waits for a connection, and then for a first worker.
_PATIENCE_SECONDS = 15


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


@contextmanager
def connected(address: str | None) -> Iterator["Executor | None"]:
    """The workers of the Dask scheduler at that address, or None if there is no address."""
    if address is None:
        yield None
        return
    with located(f"--scheduler {address}"):
        try:
            from distributed import Client
        except ImportError:
            raise InputError("needs Dask: pip install 'gpcert[dask]'") from None
        try:
            client = Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"cannot connect: {error}") from None
    with client, warnings.catch_warnings():
        warnings.showwarning = lambda text, *_, **__: print(f"gpcert: {text}", file=sys.stderr)
        try:
            client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        except TimeoutError:
            raise InputError(f"--scheduler {address}: it has no workers") from None
        yield client.get_executor(pure=False)
