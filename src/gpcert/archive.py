"""The saved-file container: a ZIP of `manifest.json` and one `.npy` member for each array.

A frozen value is stored as its class name and fields. Reading follows the type annotations of the
class that the caller expects, so a file cannot choose which code runs.
"""

import dataclasses
import io
import json
import math
import types
import typing
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Literal, Union

import numpy as np

from gpcert.errors import InputError, located
from gpcert.files import PathLike, replacing
from gpcert.values import require

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 2**30
MAX_MANIFEST_BYTES = 2**24
_MANIFEST = "manifest.json"


def write(path: PathLike, value: object) -> None:
    arrays: list[np.ndarray] = []
    manifest = {"format": "gpcert", "version": FORMAT_VERSION, "content": _encode(value, arrays)}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as container:
        # A bare ZipInfo has a fixed date, so equal values give equal files.
        container.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1))
        for number, array in enumerate(arrays):
            with container.open(zipfile.ZipInfo(f"{number}.npy"), "w") as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def read(path: PathLike, class_named: Callable[[str], type]) -> Any:
    """The value in a file. `class_named` gives the class for the name of the outermost value."""
    with located(path):
        try:
            with zipfile.ZipFile(path) as container:
                content = _manifest(container)["content"]
                return _decode(content, class_named(content["type"]), container)
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"cannot read: {error.strerror or error}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"not a gpcert file, or a damaged one ({error})") from None
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"damaged content ({type(error).__name__}: {error})") from None


def _manifest(container: zipfile.ZipFile) -> dict[str, Any]:
    unpacked = sum(member.file_size for member in container.infolist())
    require(unpacked <= MAX_UNPACKED_BYTES, "unpacks to more than the limit of 1 GiB")
    require(_MANIFEST in container.namelist(), "not a gpcert file: it has no manifest")
    require(container.getinfo(_MANIFEST).file_size <= MAX_MANIFEST_BYTES, "manifest over 16 MiB")
    manifest = json.loads(container.read(_MANIFEST))
    require(manifest["format"] == "gpcert", "not a gpcert file")
    require(
        manifest["version"] in range(1, FORMAT_VERSION + 1),
        f"format version {manifest['version']} needs a newer gpcert; this one reads up to "
        f"version {FORMAT_VERSION}",
    )
    return manifest


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(np.ascontiguousarray(value))
        return {"array": len(arrays) - 1}
    if dataclasses.is_dataclass(value):
        fields = {
            field.name: _encode(getattr(value, field.name), arrays)
            for field in dataclasses.fields(value)
        }
        return {"type": type(value).__name__, "fields": fields}
    if isinstance(value, tuple | list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {key: _encode(item, arrays) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _decode(stored: Any, hint: Any, container: zipfile.ZipFile) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Union, types.UnionType):
        fitting = [option for option in arguments if _fits(stored, option)]
        require(fitting, "has a value of the wrong kind")
        return _decode(stored, fitting[0], container)
    require(_fits(stored, hint), "has a value of the wrong kind")
    if _is_array(hint):
        return _read_array(container, f"{int(stored['array'])}.npy", _dtype_of(hint))
    if origin is tuple:
        return tuple(_decode(item, arguments[0], container) for item in stored)
    if origin is dict:
        return {key: _decode(item, arguments[1], container) for key, item in stored.items()}
    if dataclasses.is_dataclass(hint):
        cls = next(cls for cls in _family(hint) if cls.__name__ == stored["type"])
        hints, fields = typing.get_type_hints(cls), {}
        for name, item in dict(stored["fields"]).items():
            with located(name):
                fields[name] = _decode(item, hints[name], container)
        return cls(**fields)
    return float(stored) if hint is float else stored


def _fits(stored: Any, hint: Any) -> bool:
    origin = typing.get_origin(hint)
    if _is_array(hint):
        return isinstance(stored, dict) and "array" in stored
    if origin is Literal:
        return stored in typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        names = [cls.__name__ for cls in _family(hint)]
        return isinstance(stored, dict) and stored.get("type") in names
    return isinstance(stored, {tuple: list, float: int | float}.get(origin or hint, origin or hint))


def _family(cls: Any) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _family(subclass)


def _is_array(hint: Any) -> bool:
    return typing.get_origin(hint) is typing.get_origin(np.typing.NDArray[np.float64])


def _dtype_of(hint: Any) -> type:
    last = typing.get_args(hint)[-1]
    return (typing.get_args(last) or (last,))[0]


def _read_array(container: zipfile.ZipFile, name: str, wanted: type) -> np.ndarray:
    # The header's shape is compared with the bytes present before anything is allocated for it.
    member = io.BytesIO(container.read(name))
    np.lib.format.read_magic(member)
    shape, by_columns, dtype = np.lib.format.read_array_header_1_0(member)
    require(not by_columns and np.can_cast(dtype, wanted), f"{name} has the wrong number type")
    data = member.read()
    require(len(data) == math.prod(shape) * dtype.itemsize, f"{name} is cut short")
    return np.frombuffer(data, dtype).reshape(shape).astype(wanted)
