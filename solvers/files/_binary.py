"""NumPy, SciPy and Parquet files."""

import zipfile
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._arrays import as_matrix, real_array
from ._checks import require_matrix_size, require_memory

_PARQUET_NAMES = {
    "row": ("row", "rows", "i", "row_index"),
    "col": ("col", "cols", "column", "columns", "j", "col_index", "column_index"),
    "value": ("value", "values", "val", "vals", "data", "v"),
}


def read_npy(stream: IO[bytes], name: str) -> np.ndarray:
    try:
        return np.load(stream, allow_pickle=False)
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise InputError(
            f"{name}: not a complete .npy file of plain numbers ({error}). Save a float array with numpy.save."
        ) from error


def read_npz(stream: IO[bytes], name: str) -> sparse.csr_array:
    with zipfile.ZipFile(stream) as archive:
        require_memory(name, "its arrays", sum(member.file_size for member in archive.infolist()))
    stream.seek(0)
    try:
        matrix = sparse.load_npz(stream)  # never unpickles
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RuntimeError, TokenError) as error:
        raise InputError(
            f"{name}: this zip archive is not a SciPy sparse matrix of plain numbers. "
            "Save the matrix with scipy.sparse.save_npz, or unpack the archive."
        ) from error
    return as_matrix(matrix, name)


def read_parquet(stream: IO[bytes], name: str) -> sparse.csr_array:
    """Read triplets. Indices count from 1 if none is 0: from 0, they would leave the first row and column empty."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(stream)
        titles = [_find_column(file.schema_arrow.names, role, name) for role in _PARQUET_NAMES]
        require_memory(name, f"{file.metadata.num_rows:,} entries", 64 * file.metadata.num_rows)
        table = file.read(titles, use_threads=False)
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise InputError(f"{name}: this Parquet file is truncated or damaged ({error}). Fetch it again.") from error
    for title in titles:
        if table[title].null_count:
            record = table[title].is_null().to_numpy().argmax() + 1
            raise InputError(
                f"{name}: column {title!r} has no value in record {record}. Fill it in or drop the record."
            )
    rows, columns = (_whole_numbers(table[title], title, name) for title in titles[:2])
    first = int(min(rows.min(initial=1), columns.min(initial=1)))
    shape = tuple(int(indices.max(initial=0)) + 1 - first for indices in (rows, columns))
    require_matrix_size(name, shape, len(rows))
    values = real_array(table[titles[2]].to_numpy(), name)
    return as_matrix(sparse.coo_array((values, (rows - first, columns - first)), shape=shape), name)


def _find_column(titles: list[str], role: str, name: str) -> str:
    found = [title for title in titles if title.strip().lower() in _PARQUET_NAMES[role]]
    if len(found) != 1:
        raise InputError(
            f"{name}: needs exactly one column with one of the names {', '.join(_PARQUET_NAMES[role])}, but its "
            f"columns are {titles}. Name them row, col and value."
        )
    return found[0]


def _whole_numbers(column: Any, title: str, name: str) -> np.ndarray:
    numbers = real_array(column.to_numpy(), f"{name}, column {title!r}")
    valid = (numbers >= 0) & (numbers < 2**53) & (numbers == np.floor(numbers))
    if not valid.all():
        record = valid.argmin()
        raise InputError(
            f"{name}: column {title!r} holds {numbers[record]:.15g} in record {record + 1}, but an index must be a "
            "whole number from 0 to 2^53."
        )
    return numbers.astype(np.int64)
