"""The `gpcert` process: how it starts, fails and ends."""

import gc
import os
import sys

from gpcert.errors import explained


def main() -> None:
    # Idle BLAS threads would spin for 2²⁶ cycles, on the cores that the searches need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Imports make many objects and no garbage, so frequent collections only cost time.
    gc.set_threshold(200_000, 20, 100)
    status = run_command(sys.argv[1:])
    gc.freeze()  # Spares the collections that the interpreter makes as it exits.
    sys.exit(status)


def run_command(arguments: list[str]) -> int:
    """Run a command and return its exit status. An error becomes a line on standard error."""
    try:
        from gpcert.cli.commands import app

        app(arguments, prog_name="gpcert")
    except SystemExit as ending:
        return int(ending.code or 0)
    except (Exception, KeyboardInterrupt) as error:
        message, status = explained(error)
        print(f"gpcert: {message}", file=sys.stderr)
        return status
    return 0
