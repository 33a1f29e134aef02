"""The saved-file container: a ZIP of `manifest.json` and one `.npy` member for each array.

A frozen value is stored as its fields. Reading follows the type annotations of the class that the
caller expects, so a file cannot choose which code runs. Where several classes could stand in one
place, each has a `saved_as` tag. See docs/saved-files.md before changing a field or a tag.
"""

import dataclasses
import inspect
import io
import json
import math
import tokenize
import types
import typing
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Union

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.files import PathLike, reading, replacing
from gpcert._base.values import field_types, require
from gpcert._base.version import __version__

FORMAT_VERSION = 2
MAX_UNPACKED_BYTES = 2**30
MAX_MANIFEST_BYTES = 2**24
_MANIFEST = "manifest.json"
TAG = "$type"


def write(path: PathLike, value: object) -> None:
    arrays: list[np.ndarray] = []
    heading = {"format": "gpcert", "version": FORMAT_VERSION, "written_by": __version__}
    manifest = json.dumps(heading | {"content": _encode(value, arrays)}, indent=1)
    require(
        len(manifest) <= MAX_MANIFEST_BYTES
        and sum(array.nbytes for array in arrays) <= MAX_UNPACKED_BYTES - 2 * MAX_MANIFEST_BYTES,
        f"{path}: the result is too large to be opened again, so it was not saved",
    )
    with replacing(path) as file, zipfile.ZipFile(file, "w") as container:
        # A bare ZipInfo has a fixed date, so equal values give equal files.
        container.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
        for number, array in enumerate(arrays):
            with container.open(zipfile.ZipInfo(f"{number}.npy"), "w") as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


@contextmanager
def opened(path: PathLike) -> Iterator["SavedFile"]:
    """Any damage that is met inside the block is raised as an InputError that names the file."""
    with (
        located(path),
        reading(path, MAX_UNPACKED_BYTES) as file,
        _reporting_damage(),
        zipfile.ZipFile(file) as container,
        # Huge values overflow on the way to the check that refuses them.
        np.errstate(all="ignore"),
    ):
        yield SavedFile(container)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"not a gpcert file, or a damaged one ({error!s:.200})") from None
    except (LookupError, TypeError, ValueError, ArithmeticError, tokenize.TokenError) as error:
        raise InputError(f"damaged content ({type(error).__name__}: {error!s:.200})") from None


def _version_and_content(container: zipfile.ZipFile) -> tuple[int, dict[str, Any]]:
    require(_MANIFEST in container.namelist(), "not a gpcert file: it has no manifest")
    require_bounded_zip(container)
    require(container.getinfo(_MANIFEST).file_size <= MAX_MANIFEST_BYTES, "manifest over 16 MiB")
    manifest = json.loads(_member(container, _MANIFEST))
    require(isinstance(manifest, dict) and manifest.get("format") == "gpcert", "not a gpcert file")
    version, content = manifest.get("version"), manifest.get("content")
    require(type(version) is int and version >= 1, "its format version is damaged")
    require(
        version <= FORMAT_VERSION,
        f"format version {version!r:.20} (from gpcert {manifest.get('written_by')!r:.20}) needs a "
        f"newer gpcert; this is {__version__}, which reads up to version {FORMAT_VERSION}",
    )
    require(isinstance(content, dict), "it holds no value")
    return version, content


def require_bounded_zip(container: zipfile.ZipFile) -> None:
    members = container.infolist()
    require_unpacked(sum(member.file_size for member in members))
    # Other methods unpack a whole block at once, however small a size the file states.
    methods = {member.compress_type for member in members}
    require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "is not packed by deflate")


def require_unpacked(size: float) -> None:
    require(size <= MAX_UNPACKED_BYTES, "unpacks to more than the limit of 1 GiB")


def _member(container: zipfile.ZipFile, name: str) -> bytes:
    # `ZipFile.read` would unpack all that there is before comparing it with the stated size.
    with container.open(name) as stream:
        return stream.read(container.getinfo(name).file_size)


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(np.ascontiguousarray(value))
        return {"array": len(arrays) - 1}
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        fields = {name: _encode(getattr(value, name), arrays) for name in names}
        return {TAG: value.saved_as, **fields} if hasattr(value, "saved_as") else fields
    if isinstance(value, tuple | list):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


class SavedFile:
    """Each array is read once, and counts at its size in memory, so a small file stays small."""

    def __init__(self, container: zipfile.ZipFile) -> None:
        self.version, self.content = _version_and_content(container)
        self._container, self._unread = container, set(container.namelist())
        self._bytes = 0

    def value(self, stored: Any, hint: Any) -> Any:
        """Part of `content`, as the type `hint`. A migration may have put finished values in it."""
        if dataclasses.is_dataclass(stored) or isinstance(stored, np.ndarray):
            return stored
        is_union = typing.get_origin(hint) in (Union, types.UnionType)
        options = typing.get_args(hint) if is_union else (hint,)
        hint = next((option for option in options if _fits(stored, option)), None)
        if hint is None:
            shown = stored.get(TAG, stored) if isinstance(stored, dict) else stored
            raise InputError(f"cannot be {shown!r:.60}")
        if (dtype := array_type(hint)) is not None:
            return self._array(f"{stored['array']!r:.20}.npy", dtype)
        if typing.get_origin(hint) is tuple:
            return tuple(self.value(item, typing.get_args(hint)[0]) for item in stored)
        if dataclasses.is_dataclass(hint):
            return self._instance(family(hint)[stored.get(TAG)], stored)
        return float(stored) if hint is float else stored

    def _instance(self, cls: type, stored: Any) -> Any:
        hints, fields = field_types(cls), {}
        for name, item in stored.items():
            if name == TAG:
                continue
            require(name in hints, f"unknown field {name!r:.60}")
            with located(name):
                fields[name] = self.value(item, hints[name])
        for field in dataclasses.fields(cls):
            is_optional = field.default is not dataclasses.MISSING
            require(is_optional or field.name in fields, f"the field {field.name!r} is missing")
        return cls(**fields)

    def _array(self, name: str, wanted: type) -> np.ndarray:
        require(name in self._unread, f"its array {name} is missing, or is used twice")
        self._unread.remove(name)
        content = _member(self._container, name)
        with io.BytesIO(content) as member:
            np.lib.format.read_magic(member)
            shape, by_columns, dtype = np.lib.format.read_array_header_1_0(member)
            start = member.tell()
        require(not by_columns and np.can_cast(dtype, wanted), f"{name} has the wrong number type")
        # The header's shape is compared with the bytes present before anything is allocated for it.
        require(len(content) - start == math.prod(shape) * dtype.itemsize, f"{name} is cut short")
        self._bytes += math.prod(max(length, 1) for length in shape) * np.dtype(wanted).itemsize
        require_unpacked(self._bytes)
        return np.frombuffer(content, dtype, offset=start).reshape(shape).astype(wanted)


def _fits(stored: Any, hint: Any) -> bool:
    if array_type(hint) is not None:
        return isinstance(stored, dict) and "array" in stored
    if typing.get_origin(hint) is Literal:
        return stored in typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        return isinstance(stored, dict) and stored.get(TAG) in list(family(hint))
    if type(stored) is str:
        stored.encode()  # JSON allows a lone surrogate, which cannot be printed. This raises on it.
    if type(stored) is int:
        return hint in (int, float) and abs(stored) < 2**63
    return type(stored) is (list if typing.get_origin(hint) is tuple else hint)


def family(cls: Any) -> dict[str | None, type]:
    """What may stand where `cls` is annotated, by tag: its subclasses only if it is abstract."""
    if not inspect.isabstract(cls):
        return {getattr(cls, "saved_as", None): cls}
    return {name: kind for child in cls.__subclasses__() for name, kind in family(child).items()}


def array_type(hint: Any) -> type | None:
    """The type of the entries, if the annotation is of an array."""
    if typing.get_origin(hint) is not typing.get_origin(np.typing.NDArray[np.float64]):
        return None
    last = typing.get_args(hint)[-1]
    return (typing.get_args(last) or (last,))[0]
