"""The variables of a MAT file.

SciPy reads plain files, and mat-io those of version 7.3 or with objects. Both trust what a file
says of itself. A wrong size crashes the process or takes all the memory, so it is checked first.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, BinaryIO

import numpy as np

from gpcert._base.archive import MAX_UNPACKED_BYTES, require_unpacked
from gpcert._base.values import require
from gpcert.io.logs.simulink import MAX_PARTS, workspace_table
from gpcert.io.logs.table import LogTable

_HEADER_BYTES = 128
# The format's codes for the types of elements, and then for the classes of arrays.
_MATRIX, _COMPRESSED, _PLAIN_TYPES = 14, 15, {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_TEXT, _SPARSE, _LAST_NUMERIC, _OPAQUE = 4, 5, 15, 17
_COMPLEX_FLAG = 0x800
_DAMAGED = "not a .mat file, or a damaged one"
_STREAMED = (
    "what Simulink streams with 'Log Dataset data to file' cannot be read; load the file in "
    "MATLAB and save it again"
)
_INSTALL = "need mat-io: pip install 'gpcert[matlab]'"


def read_mat(file: BinaryIO) -> LogTable:
    import scipy.io

    version = scipy.io.matlab.matfile_version(file)[0]
    if version == 2:
        require(find_spec("matio"), f"MAT files of version 7.3 {_INSTALL}")
        names, is_streamed = _checked_hdf5_variables(file)
        return workspace_table(_with_matio(file, names), _STREAMED if is_streamed else "")
    has_objects = version == 1 and _Tags(file.read()).check()
    if has_objects and find_spec("matio"):
        return workspace_table(_with_matio(file))
    remark = f"its objects, such as tables and timeseries, {_INSTALL}" if has_objects else ""
    return workspace_table(scipy.io.loadmat(file), remark)


def _with_matio(file: BinaryIO, names: list[str] | None = None) -> dict[str, Any]:
    import pandas as pd

    # Importing it turns this option on, which must not outlast the call.
    with pd.option_context("future.infer_string", True):
        from matio import load_from_mat

        return load_from_mat(file.name, variable_names=names, add_table_attrs=True)


def _checked_hdf5_variables(file: BinaryIO) -> tuple[list[str], bool]:
    """The variables' names, if they lie within the limits, and whether Simulink streamed any."""
    import h5py

    with h5py.File(file.name, "r") as root:
        groups, parts, size = [root], 0, 0
        while groups:
            group = groups.pop()
            parts += len(group)
            require(parts <= MAX_PARTS, f"a MAT file has at most {MAX_PARTS:,} parts")
            for name in group:
                require(isinstance(group.get(name, getlink=True), h5py.HardLink), _DAMAGED)
                if isinstance(part := group[name], h5py.Group):
                    groups.append(part)
                    continue
                require(not part.external and not part.is_virtual, _DAMAGED)
                require_unpacked(size := size + part.size * max(8, part.dtype.itemsize))
                if part.attrs.get("MATLAB_empty"):  # It stores its shape in place of its values.
                    require_unpacked(size := size + 8 * np.prod(part[()], dtype=float))
        return [name for name in root if not name.startswith("#")], "#sigstream#" in root


class _Tags:
    """Walks through a file's elements, each of which begins with a tag: its type and its size."""

    def __init__(self, content: bytes) -> None:
        self._order = "<" if content[:_HEADER_BYTES].endswith(b"IM") else ">"
        self._variables = memoryview(content)[_HEADER_BYTES:]
        self._unpacked = self._entries = 0
        self._has_objects = False

    def check(self) -> bool:
        """Refuse a damaged file. Returns whether it holds objects."""
        for kind, body in self._elements(self._variables, padded=False):
            if kind == _COMPRESSED:
                allowed = MAX_UNPACKED_BYTES + 1 - self._unpacked
                unpacked = zlib.decompressobj().decompress(body, allowed)
                self._unpacked += len(unpacked)
                require_unpacked(self._unpacked)
                [(kind, body)] = self._elements(memoryview(unpacked))
            require(kind == _MATRIX, _DAMAGED)
            parts = [part for _, part in self._elements(body)]
            # The objects' properties are arrays inside the bytes of a last, nameless variable.
            if self._has_objects and len(parts) == 4 and not len(parts[2]):
                for _, inner in self._elements(parts[3][8:]):
                    self._check_array(inner)
            else:
                self._check_array(body)
        return self._has_objects

    def _check_array(self, body: memoryview) -> None:
        if not (parts := list(self._elements(body))):
            return
        flags, _ = struct.unpack(f"{self._order}II", parts[0][1])
        kind, is_complex = flags & 0xFF, bool(flags & _COMPLEX_FLAG)
        self._has_objects |= kind == _OPAQUE
        if kind not in (_SPARSE, _OPAQUE):
            shape = np.frombuffer(parts[1][1], f"{self._order}u4").tolist()
            require(2 <= len(shape) <= 32, _DAMAGED)
            self._entries += math.prod(shape)
            require_unpacked(8 * self._entries)
        if _TEXT <= kind <= _LAST_NUMERIC:
            # The parts are the flags, shape, name and values. A sparse array adds two of indices.
            is_whole = len(parts) == 4 + is_complex + 2 * (kind == _SPARSE)
            require(is_whole and all(part in _PLAIN_TYPES for part, _ in parts), _DAMAGED)
        for part, inner in parts:
            if part == _MATRIX:
                self._check_array(inner)

    def _elements(self, data: memoryview, *, padded: bool = True) -> Iterator[tuple[int, Any]]:
        """The type and the bytes of each element."""
        at = 0
        while at < len(data):
            kind, size = struct.unpack_from(f"{self._order}II", data, at)
            if kind >> 16:  # A short element shares eight bytes with its tag.
                yield kind & 0xFFFF, data[at + 4 : at + 8][: kind >> 16]
                at += 8
            else:
                require(at + 8 + size <= len(data), f"{_DAMAGED} (it is cut short)")
                yield kind, data[at + 8 : at + 8 + size]
                at += 8 + size + (-size % 8 if padded else 0)
