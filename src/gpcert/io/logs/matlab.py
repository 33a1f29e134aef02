"""The arrays of a MAT file.

SciPy reads them. It trusts the file's tags, and a wrong one crashes the process or takes all the
memory, so they are checked first.
"""

import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from gpcert._base.archive import MAX_UNPACKED_BYTES, require_unpacked
from gpcert._base.values import require
from gpcert.io.logs.table import LogTable

_HEADER_BYTES = 128
# The format's codes for the types of elements, and then for the classes of arrays.
_MATRIX, _COMPRESSED, _PLAIN_TYPES = 14, 15, {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_TEXT, _SPARSE, _LAST_NUMERIC, _OPAQUE = 4, 5, 15, 17
_COMPLEX_FLAG = 0x800
_DAMAGED = "not a .mat file, or a damaged one"


def read_mat(file: BinaryIO) -> LogTable:
    import scipy.io

    version = scipy.io.matlab.matfile_version(file)[0]
    require(version < 2, "MAT version 7.3 cannot be read; in MATLAB, use save(..., '-v7')")
    if version == 1:
        _Tags(file.read()).check()
    return LogTable(_fields(scipy.io.loadmat(file, simplify_cells=True)))


def _fields(variables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each variable with its name. A struct gives each of its fields, under the field's name."""
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _fields(value)
        elif not name.startswith("__"):
            yield name, value


class _Tags:
    """Walks through a file's elements, each of which begins with a tag: its type and its size."""

    def __init__(self, content: bytes) -> None:
        self._order = "<" if content[:_HEADER_BYTES].endswith(b"IM") else ">"
        self._variables = memoryview(content)[_HEADER_BYTES:]
        self._unpacked = self._entries = 0

    def check(self) -> None:
        for kind, body in self._elements(self._variables, padded=False):
            if kind == _COMPRESSED:
                allowed = MAX_UNPACKED_BYTES + 1 - self._unpacked
                unpacked = zlib.decompressobj().decompress(body, allowed)
                self._unpacked += len(unpacked)
                require_unpacked(self._unpacked)
                [(kind, body)] = self._elements(memoryview(unpacked))
            require(kind == _MATRIX, _DAMAGED)
            self._check_array(body)

    def _check_array(self, body: memoryview) -> None:
        if not (parts := list(self._elements(body))):
            return
        flags, _ = struct.unpack(f"{self._order}II", parts[0][1])
        kind, is_complex = flags & 0xFF, bool(flags & _COMPLEX_FLAG)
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
