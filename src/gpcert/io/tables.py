"""A table from a file of any supported kind, or from arrays in memory."""

import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpcert.errors import InputError
from gpcert.files import reading
from gpcert.io.table import MAX_ROWS, Table
from gpcert.io.text_tables import SAMPLED_ROWS, TOTAL, find_header, read_text_table
from gpcert.values import require

MAX_TABLE_BYTES = 2**30


def read_table(source: Any, wanted: Sequence[str] = ()) -> Table:
    """`source` is a path, a DataFrame or a mapping of arrays. `wanted` helps to find the header."""
    if not isinstance(source, str | os.PathLike):
        return _in_memory(source)
    suffix = Path(source).suffix.lower()
    require(suffix not in (".xls", ".ods"), f"{suffix} files cannot be read; save as XLSX or CSV")
    with reading(source, MAX_TABLE_BYTES) as file:
        if suffix not in _BINARY:
            text = file.read(MAX_TABLE_BYTES).decode("utf-8-sig", errors="replace")
            return read_text_table(text, wanted)
        try:
            with warnings.catch_warnings(action="ignore"):
                return _BINARY[suffix](file, wanted)
        except InputError:
            raise
        except Exception as error:  # these libraries raise almost anything on a damaged file
            raise InputError(f"not a {suffix} file, or a damaged one ({error!s:.200})") from None


def _in_memory(source: Any) -> Table:
    if isinstance(source, Mapping):
        return Table(source.items())
    require(hasattr(source, "reset_index"), "must be a file name, a DataFrame or named arrays")
    indexed = [name for name in source.index.names if name is not None and name not in source]
    return Table((source.reset_index(indexed) if indexed else source).items())


def _mat(file: BinaryIO, wanted: Sequence[str]) -> Table:
    import scipy.io

    require(
        scipy.io.matlab.matfile_version(file)[0] < 2,
        "MAT version 7.3 cannot be read; in MATLAB, use save(..., '-v7')",
    )
    sizes = [np.prod(shape, dtype=float) for _, shape, _ in scipy.io.whosmat(file)]
    _require_unpacked(8 * sum(sizes))
    return Table(_fields(scipy.io.loadmat(file, simplify_cells=True)))


def _fields(struct: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The arrays of a MAT file, with those inside structs under their fields' names."""
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _fields(value)
        elif not name.startswith("__"):
            yield name, value


def _npz(file: BinaryIO, wanted: Sequence[str]) -> Table:
    _require_small_zip(file)
    with np.load(file, allow_pickle=False) as arrays:
        return Table(arrays.items())


def _parquet(file: BinaryIO, wanted: Sequence[str]) -> Table:
    try:
        from pyarrow import parquet
    except ImportError:
        raise InputError("Parquet files need pyarrow: pip install 'gpcert[parquet]'") from None
    stored = parquet.ParquetFile(file)
    require(stored.metadata.num_rows <= MAX_ROWS, f"a table has at most {MAX_ROWS} rows")
    _require_unpacked(8 * stored.metadata.num_rows * stored.metadata.num_columns)
    return _in_memory(stored.read().to_pandas())


def _xlsx(file: BinaryIO, wanted: Sequence[str]) -> Table:
    """The first of the sheets that have the most of the wanted columns."""
    import pandas as pd

    _require_small_zip(file)
    sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, engine="openpyxl")
    candidates = []
    for sheet in sheets.values():
        if len(filled := sheet.dropna(how="all")):
            sample = filled.head(SAMPLED_ROWS).fillna("").astype(str).to_numpy().tolist()
            candidates.append((find_header(sample, wanted), sample, filled))
    require(candidates, "the workbook is empty")
    header, sample, filled = max(candidates, key=lambda candidate: candidate[0].wanted_found)
    body = filled.iloc[header.first_data_row :]
    body = body.loc[[not re.fullmatch(TOTAL, str(cell)) for cell in body[0]]].infer_objects()
    columns = (body[column].to_numpy() for column in body)
    return Table(zip(sample[header.row], columns, strict=True), (body.index + 1).tolist())


def _require_small_zip(file: BinaryIO) -> None:
    with zipfile.ZipFile(file) as container:
        _require_unpacked(sum(member.file_size for member in container.infolist()))
    file.seek(0)


def _require_unpacked(size: float) -> None:
    require(size <= MAX_TABLE_BYTES, "unpacks to more than the limit of 1 GiB")


_BINARY: dict[str, Callable[[BinaryIO, Sequence[str]], Table]] = {
    ".mat": _mat,
    ".npz": _npz,
    ".parquet": _parquet,
    ".pq": _parquet,
    ".xlsx": _xlsx,
    ".xlsm": _xlsx,
}
