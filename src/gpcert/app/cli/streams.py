"""Standard streams whose failure does not stop the work, which may yet be saved in files."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class Stream:
    """Writes UTF-8 until the first `error`, and nothing after it. None is a closed stream."""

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
