"""Reading files of limited size, and writing them so that a fault never leaves half of one."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gpcert.errors import InputError
from gpcert.values import require

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file whose bytes take the place of `path` all at once, if the block succeeds."""
    target = Path(path)
    draft = target.parent / f".gpcert-{uuid.uuid4().hex}.part"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"{target}: cannot write: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


@contextmanager
def reading(path: PathLike, max_bytes: int) -> Iterator[BinaryIO]:
    """An open file of at most `max_bytes`. The caller's messages name it."""
    try:
        require("\0" not in os.fspath(path), "cannot read: not a file name")
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            require(size <= max_bytes, f"larger than the limit of {max_bytes >> 20} MiB")
            yield file
    except OSError as error:
        raise InputError(f"cannot read: {error.strerror or error}") from None


def read_text(path: PathLike, max_bytes: int) -> str:
    with reading(path, max_bytes) as file:
        try:
            return file.read(max_bytes).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"byte {error.start} is not UTF-8 text; save it as UTF-8") from None
