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
    try:
        from gpcert.cli.commands import app

        app(prog_name="gpcert")
    except (Exception, KeyboardInterrupt) as error:
        message, status = explained(error)
        print(f"gpcert: {message}", file=sys.stderr)
        sys.exit(status)
    finally:
        gc.freeze()  # Spares the collections that the interpreter makes as it exits.
