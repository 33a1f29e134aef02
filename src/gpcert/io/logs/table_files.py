"""Reads a log or a table of points, from a file of any supported kind or from arrays in memory."""

import os
import re
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from gpcert._base.archive import require_bounded_zip, require_unpacked
from gpcert._base.errors import InputError, located
from gpcert._base.files import PathLike, reading
from gpcert._base.values import Array, require
from gpcert.io.logs.labview import is_lvm, read_lvm, read_tdms
from gpcert.io.logs.matlab import read_mat
from gpcert.io.logs.table import LogTable, require_size
from gpcert.io.logs.text_tables import read_text_table
from gpcert.io.logs.units import label_of
from gpcert.io.logs.workbooks import read_workbook
from gpcert.model.labels import fitted_label

if TYPE_CHECKING:
    from gpcert.model.problem import Problem

MAX_TABLE_BYTES = 2**30

_WORKBOOKS = (".xlsx", ".xlsm")
_WITH_SHEET = re.compile(r"(?P<path>.*\.xls[xm])#(?P<sheet>[^/\\]+)", re.I)


def read_table(source: Any, wanted: Sequence[str] = ()) -> LogTable:
    """`source` is a path, a DataFrame or a mapping of arrays. `wanted` helps to find the header."""
    if not isinstance(source, str | os.PathLike):
        return _in_memory(source)
    named = _WITH_SHEET.fullmatch(os.fspath(source))
    path, sheet = (Path(named["path"]), named["sheet"]) if named else (Path(source), None)
    suffix = path.suffix.lower()
    require(suffix not in (".xls", ".ods"), f"{suffix} files cannot be read; save as XLSX or CSV")
    with reading(path, MAX_TABLE_BYTES) as file:
        if suffix not in (*_ARRAYS, *_WORKBOOKS):
            text = file.read(MAX_TABLE_BYTES).decode("utf-8-sig", errors="replace")
            return read_lvm(text) if is_lvm(text) else read_text_table(text, wanted)
        try:
            with warnings.catch_warnings(action="ignore"):
                if suffix in _ARRAYS:
                    return _ARRAYS[suffix](file)
                return read_workbook(_bounded_zip(file), wanted, sheet)
        except InputError:
            raise
        except Exception as error:  # these libraries raise almost anything on a damaged file
            raise InputError(f"not a {suffix} file, or a damaged one ({error!s:.200})") from None


def read_points(path: PathLike, problem: "Problem") -> Array:
    """A table of points, with a column for each state. The controller's default to their trim."""
    with located(path):
        table = read_table(path, problem.states)
        given = {
            name: table.numbers(name)
            for name in problem.states
            if name in table or name not in problem.trims
        }
        for name in given:
            fitted = fitted_label(problem.model.log_settings, name)
            label_of(table, name).require_unit_of(fitted, "the points have")
        shapes = {column.shape for column in given.values()}
        require(len(shapes) == 1 and len(min(shapes)) == 1, "columns must be equally long lists")
        kept = np.ones(shapes.pop(), dtype=bool)
        kept[table.blank_rows] = False
        for name, column in given.items():
            if len(bad := np.flatnonzero(kept & ~np.isfinite(column))):
                raise InputError(f"{table.place(int(bad[0]), name)}: needs a finite number")
        return problem.as_points({name: column[kept] for name, column in given.items()})


def _in_memory(source: Any) -> LogTable:
    if isinstance(source, Mapping):
        return LogTable(source.items())
    require(hasattr(source, "columns"), "must be a file name, a DataFrame or named arrays")
    if not hasattr(source, "index"):
        raise InputError("convert it to a pandas DataFrame or a dictionary of arrays")
    indexed = [name for name in source.index.names if name is not None and name not in source]
    return LogTable((source.reset_index(indexed) if indexed else source).items())


def _npz(file: BinaryIO) -> LogTable:
    with np.load(_bounded_zip(file), allow_pickle=False) as arrays:
        require_size(columns=len(arrays))
        return LogTable(arrays.items())


def _parquet(file: BinaryIO) -> LogTable:
    try:
        from pyarrow import parquet
    except ImportError:
        raise InputError("Parquet files need pyarrow: pip install 'gpcert[parquet]'") from None
    stored = parquet.ParquetFile(file)
    layout = stored.metadata
    require_size(layout.num_rows, layout.num_columns)
    groups = map(layout.row_group, range(layout.num_row_groups))
    require_unpacked(sum(group.total_byte_size for group in groups))
    require_unpacked(8 * layout.num_rows * layout.num_columns)
    return _in_memory(stored.read().to_pandas())


def _bounded_zip(file: BinaryIO) -> BinaryIO:
    with zipfile.ZipFile(file) as container:
        require_bounded_zip(container)
    file.seek(0)
    return file


_ARRAYS = {
    ".mat": read_mat,
    ".npz": _npz,
    ".parquet": _parquet,
    ".pq": _parquet,
    ".tdms": read_tdms,
}
