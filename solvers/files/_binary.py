"""NumPy, SciPy and Parquet files."""

import zipfile
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._arrays import number_array
from ._checks import require_memory
from ._table_matrix import Table
from ._titles import find_roles, titles_labels
from ._variables import Variables

_NPZ_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RuntimeError, SyntaxError, TokenError)


def read_npy(stream: IO[bytes], name: str) -> np.ndarray:
    try:
        return np.atleast_1d(np.load(stream, allow_pickle=False))
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise InputError(
            f"{name}: not a complete .npy file of plain numbers ({error}). Save a float array with numpy.save."
        ) from error


def zip_members(stream: IO[bytes], name: str) -> list[str]:
    with zipfile.ZipFile(stream) as archive:
        require_memory(name, "its contents", sum(member.file_size for member in archive.infolist()))
        members = archive.namelist()
    stream.seek(0)
    return members


def read_npz(stream: IO[bytes], members: list[str], name: str) -> Variables:
    """What `scipy.sparse.save_npz` or `numpy.savez` wrote. Neither way unpickles."""
    try:
        if "format.npy" in members or not all(member.endswith(".npy") for member in members):
            return {"A": sparse.load_npz(stream)}
        with np.load(stream, allow_pickle=False) as arrays:
            return {key: np.asarray(array) for key, array in arrays.items()}
    except _NPZ_DAMAGE as error:
        raise InputError(
            f"{name}: this zip archive is not a SciPy sparse matrix of plain numbers, nor NumPy arrays or an Excel "
            "workbook. Save the matrix with scipy.sparse.save_npz, or unpack the archive."
        ) from error


def read_parquet_table(stream: IO[bytes], name: str) -> Table:
    """The columns that hold triplets, or else all columns of numbers. Records stand in for lines."""
    columns = read_parquet_columns(stream, name, triplets=True)
    if not columns:
        raise InputError(f"{name}: this Parquet file has no columns of numbers, so the matrix is empty.")
    numbers = np.column_stack(list(columns.values()))
    if not len(numbers):
        raise InputError(f"{name}: this Parquet file has no records, so the matrix is empty.")
    return Table(name, list(columns), list(range(len(columns))), numbers, lambda record: record + 1)


def read_parquet_columns(stream: IO[bytes], name: str, triplets: bool = False) -> Variables:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(stream)
        titles = _wanted_titles(file.schema_arrow, name, triplets)
        records = file.metadata.num_rows
        require_memory(name, f"{records:,} records", 24 * len(titles) * records)
        table = file.read(titles, use_threads=False)
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise InputError(f"{name}: this Parquet file is truncated or damaged ({error}). Fetch it again.") from error
    if len(set(titles)) < len(titles):
        raise InputError(f"{name}: two columns have the same name. Rename one.")
    for title in titles:
        if table[title].null_count:
            record = table[title].is_null().to_numpy().argmax() + 1
            raise InputError(
                f"{name}: column {title!r} has no value in record {record}. Fill it in or drop the record."
            )
    return {title: number_array(table[title].to_numpy(), f"{name}, column {title!r}") for title in titles}


def _wanted_titles(schema: Any, name: str, triplets: bool) -> list[str]:
    from pyarrow import types

    roles = find_roles(schema.names, name) if triplets else {}
    if {"row", "column", "value"} <= roles.keys():
        return [schema.names[position] for position in roles.values()]
    numeric = [field.name for field in schema if types.is_integer(field.type) or types.is_floating(field.type)]
    return [title for title in numeric if not titles_labels(title)]
