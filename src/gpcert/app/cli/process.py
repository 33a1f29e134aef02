"""The `gpcert` process: how it starts, fails and ends."""

import errno
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from gpcert._base.errors import InputError, causes, explained, is_from_interrupt


def main() -> None:
    # Idle BLAS threads would spin for 2²⁶ cycles, on the cores that the searches need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Imports make many objects and no garbage, so frequent collections only cost time.
    gc.set_threshold(200_000, 20, 100)
    sys.unraisablehook = _pass_on_interrupt
    with (
        redirect_stdout(TolerantStream(sys.stdout)) as out,
        redirect_stderr(TolerantStream(sys.stderr)),
    ):
        status = run_command(sys.argv[1:])
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # There is nothing left to interrupt.
        out.flush()
        # It is no error if a reader such as `head` closes the pipe once it has seen enough.
        if out.error is not None and not isinstance(out.error, BrokenPipeError):
            status = _complain(InputError(f"standard output: cannot write: {out.error.strerror}"))
    gc.freeze()  # This skips the slow garbage collections that Python makes as it exits.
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
    """Python ignores a Ctrl-C that lands in a finaliser, so raise it again at the next call."""

    def interrupt(*_: object) -> None:
        raise KeyboardInterrupt  # This also removes the trace function.

    if isinstance(ignored.exc_value, KeyboardInterrupt):
        sys.settrace(interrupt)
    else:
        sys.__unraisablehook__(ignored)


class TolerantStream:
    """A standard stream whose failure does not stop the work, which may still be saved in files.

    It writes UTF-8 until the first `error`, and nothing after it. A closed stream is given as None.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream or Path(os.devnull).open("w")  # noqa: SIM115
        self._stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        self.error: OSError | None = None

    def write(self, text: str) -> int:
        with self._noting_error():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._noting_error():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _noting_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Windows reports a pipe whose reader has gone as an invalid argument.
            is_closed_pipe = sys.platform == "win32" and error.errno == errno.EINVAL
            self.error = BrokenPipeError() if is_closed_pipe else error
            # The interpreter would try the buffered text again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
