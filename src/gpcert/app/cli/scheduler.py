"""The executor behind `--scheduler`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from gpcert._base.errors import InputError, located

if TYPE_CHECKING:
    from concurrent.futures import Executor

_PATIENCE_SECONDS = 15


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
        warnings.showwarning = _say
        try:
            client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        except TimeoutError:
            raise InputError(f"--scheduler {address}: it has no workers") from None
        yield client.get_executor(pure=False)


def _say(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"gpcert: {message}", file=sys.stderr)
