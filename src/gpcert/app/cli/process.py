"""The `gpcert` process: how it starts, fails and ends."""

import gc
import os
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout

from gpcert._base.errors import InputError, causes, explained, is_from_interrupt
from gpcert.app.cli.streams import Stream


def main() -> None:
    # Idle BLAS threads would spin for 2²⁶ cycles, on the cores that the searches need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Imports make many objects and no garbage, so frequent collections only cost time.
    gc.set_threshold(200_000, 20, 100)
    sys.unraisablehook = _pass_on_interrupt
    with redirect_stdout(Stream(sys.stdout)) as out, redirect_stderr(Stream(sys.stderr)):
        status = run_command(sys.argv[1:])
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # There is nothing left to interrupt.
        out.flush()
        # A reader such as `head` that has seen enough is no fault.
        if out.error is not None and not isinstance(out.error, BrokenPipeError):
            status = _complain(InputError(f"standard output: cannot write: {out.error.strerror}"))
    gc.freeze()  # Spares the collections that the interpreter makes as it exits.
    sys.exit(status)


def run_command(arguments: list[str]) -> int:
    """Run a command and return its exit status. An error becomes a line on standard error."""
    try:
        from gpcert.app.cli.app import app

        app(arguments, prog_name="gpcert")
    except SystemExit as ending:
        return _complain(ending) if is_from_interrupt(ending) else int(ending.code or 0)
    except (Exception, KeyboardInterrupt) as error:
        return _complain(error)
    return 0


def _complain(error: BaseException) -> int:
    message, status = explained(error)
    notes = [note for cause in causes(error) for note in getattr(cause, "__notes__", ())]
    print("\n".join([f"gpcert: {message}", *notes]), file=sys.stderr)
    return status


def _pass_on_interrupt(ignored: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception in a finaliser, so a Ctrl-C there is raised at the next call."""

    def interrupt(*_: object) -> None:
        raise KeyboardInterrupt  # This also removes the trace function.

    if isinstance(ignored.exc_value, KeyboardInterrupt):
        sys.settrace(interrupt)
    else:
        sys.__unraisablehook__(ignored)
