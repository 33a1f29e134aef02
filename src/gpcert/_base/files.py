"""Reading files of limited size, and writing them so that a fault never leaves half of one."""

import io
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from gpcert._base.errors import InputError
from gpcert._base.signals import uninterrupted
from gpcert._base.values import require

PathLike = str | os.PathLike[str]

# A mark is a pattern for a file's first bytes, by which gpcert recognises its own output.
SAVED_MARK = rb'PK\x03\x04.{26}manifest\.json\{\s*"format": "gpcert"'
_MODEL_TAG = rb'[^{]*\{\s*"\$?type": "[Mm]odel"'  # Version 1 wrote "type": "Model".
MODEL_MARK, RESULT_MARK = SAVED_MARK + _MODEL_TAG, SAVED_MARK + b"(?!" + _MODEL_TAG + b")"
PICTURE_MARK = rb"\x89PNG.{,100}Software\x00Matplotlib"
_MARK_BYTES = 2**16

_files_read: ContextVar[list[Path]] = ContextVar("files_read")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file whose bytes take the place of `path` all at once, if the block succeeds.

    A saved result takes the place only of another result, and a model of another model.
    """
    content = io.BytesIO()
    yield content
    with writing(path):
        if Path(path).exists() and not Path(path).is_file():
            Path(path).write_bytes(content.getvalue())  # Such as /dev/null, which must stay.
        else:
            require_writable(path)
            for mark in (MODEL_MARK, RESULT_MARK):
                if re.match(mark, content.getvalue(), re.DOTALL):
                    require_own(path, mark)
            _replace(Path(os.path.realpath(path)), content.getvalue())


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def require_writable(path: PathLike) -> None:
    """Refuse a place where no file can go. Call it before there is any work to lose."""
    with writing(path):
        target = Path(path).absolute()
        nearest = next(place for place in (target, *target.parents) if place.exists())
        if target.is_dir():
            raise IsADirectoryError("it is a folder")
        if nearest != target and not nearest.is_dir():
            raise NotADirectoryError(f"{nearest} is not a folder")
        # A file is replaced by way of another beside it.
        for place in (nearest, nearest.resolve().parent) if nearest.is_file() else (nearest,):
            if not os.access(place, os.W_OK):
                raise PermissionError(f"{place} is read-only")


def holds_data(path: PathLike) -> bool:
    """Whether writing there would lose anything. An empty file or a device holds nothing."""
    return Path(path).is_file() and Path(path).stat().st_size > 0


def has_mark(path: PathLike, mark: bytes) -> bool:
    if not holds_data(path):
        return False
    with Path(path).open("rb") as file:
        return re.match(mark, file.read(_MARK_BYTES), re.DOTALL) is not None


def require_own(path: PathLike, mark: bytes) -> None:
    """Refuse to replace a file that does not begin with gpcert's mark for its kind."""
    with writing(path):
        if holds_data(path) and not has_mark(path, mark):
            held = "a file that is not an earlier output of gpcert"
            if has_mark(path, SAVED_MARK):
                kind = "model" if has_mark(path, MODEL_MARK) else "result"
                held = f"a saved {kind} with another kind of file"
            raise InputError(
                f"{path}: writing there would overwrite {held}; move it, or choose another place"
            )


@contextmanager
def sparing_inputs(outputs: Iterable[PathLike]) -> Iterator[None]:
    """Refuse, as the block ends, any output that would overwrite a file that the block read.

    Links are followed, so another name for the same file is refused too.
    """
    inputs: list[Path] = []
    token = _files_read.set(inputs)
    try:
        yield
    finally:
        _files_read.reset(token)
        for output in outputs:
            for source in set(inputs):
                with suppress(OSError):
                    require(
                        not source.samefile(output),
                        f"{output}: writing there would overwrite the input {source}; "
                        "choose another place",
                    )


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Any failure of the system inside becomes an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror or error}") from None


@uninterrupted()
def _replace(target: Path, content: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.parent / f".gpcert-{uuid.uuid4().hex}.part"
    try:
        with draft.open("xb") as file:
            with suppress(OSError):
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def reading(path: PathLike, max_bytes: int) -> Iterator[BinaryIO]:
    """An open file of at most `max_bytes`. The caller's messages name it."""
    try:
        require("\0" not in os.fspath(path), "cannot read: not a file name")
        with Path(path).open("rb") as file:
            _files_read.get([]).append(Path(path))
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
