"""Choosing the reader for a file. The contents decide, since names get lost and browsers unpack downloads."""

import codecs
import os
import re
from typing import IO

import numpy as np
from scipy import sparse

from ipusim.documents import split_selection
from ipusim.errors import InputError

from . import _binary, _harwell_boeing, _matlab, _matrix_market, _petsc, _scripts, _text_vectors, _workbook
from ._arrays import as_any_matrix, as_any_vectors
from ._checks import require_real, require_square, require_vector_shape
from ._containers import open_contents, peek
from ._hints import Hints, ReadAs, parse_hints
from ._table_matrix import to_matrix
from ._text_table import read_table
from ._variables import Variables, choose_matrix, choose_vectors

Path = str | os.PathLike[str]

_NPY, _ZIP, _PARQUET = b"\x93NUMPY", b"PK\x03\x04", b"PAR1"
_WORKBOOK_MEMBER = "xl/workbook.xml"
_FORMATS = "Matrix Market, Harwell-Boeing, a text table, .xlsx, .mat, PETSc's binary, .npy, .npz or Parquet"
_FOREIGN = {
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "text in UTF-16. Save it as UTF-8 (in Excel, as 'CSV UTF-8')",
    (b"\xd0\xcf\x11\xe0",): "an old Excel workbook (.xls). Save it as .xlsx or CSV",
    (b"\x89HDF",): "HDF5, but not MATLAB's. Save the array as .npz, .npy or Matrix Market",
    (b"Octave-1-",): "in Octave's binary format. Save it with `save -v7` or `save -text`",
    (b"Mat Object:",): "PETSc's display of a matrix, which rounds. Use its viewer binary:FILE or :FILE.m:ascii_matlab",
    (b"RDX", b"X\n\0\0"): "R's own data. Save it with Matrix::writeMM or write.csv",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which is never opened. Save it as .npz or .npy",
    (b"\x28\xb5\x2f\xfd",): "compressed with Zstandard. Unpack it first",
}


def read_any_matrix(path: Path, *, read_as: ReadAs = None) -> sparse.csr_array:
    """Read a finite matrix of any shape, as float64 or complex128 CSR with sorted indices and repeats summed.

    The file is Matrix Market, Harwell-Boeing, a table of triplets or of rows (text, .xlsx or Parquet), MATLAB's .mat,
    PETSc's binary or .m, Octave's text, .npz or .npy. It may be compressed, or be a .tar.gz from SuiteSparse.
    `FILE:NAME` takes a variable or a sheet by name. Whatever cannot be read with certainty raises InputError, which
    names the word for `read_as` that would settle it, such as "dense" or "decimal-comma".
    """
    hints = parse_hints(read_as)
    file, wanted = split_selection(path)
    with open_contents(file, member_ending="") as (stream, name):
        head = peek(stream)
        if _is_workbook(stream, name):
            sheet = _workbook.read_sheet(stream, wanted, "A", name)
            return to_matrix(read_table(sheet.text, sheet.name, hints), hints)
        variables = _read_variables(stream, name, hints)
        if variables is not None:
            key = choose_matrix(variables, wanted, name)
            return as_any_matrix(variables[key], f"{name}:{key}")
        _refuse_selection(wanted, name)
        if head.startswith(_PARQUET):
            return to_matrix(_binary.read_parquet_table(stream, name), hints)
        if head.startswith(_NPY):
            return as_any_matrix(_binary.read_npy(stream, name), name)
        _require_text(head, name)
        if _harwell_boeing.has_header(head):
            return _harwell_boeing.read_matrix(stream, name)
        if _matrix_market.BANNER.search(head):
            return _matrix_market.read_matrix(stream, name)
        return to_matrix(read_table(stream, name, hints), hints)


def read_matrix(path: Path, *, read_as: ReadAs = None) -> sparse.csr_array:
    """Like `read_any_matrix`, but refuse a matrix that is complex or not square."""
    matrix = read_any_matrix(path, read_as=read_as)
    require_real(os.fspath(path), matrix)
    require_square(os.fspath(path), matrix.shape)
    return matrix


def read_any_vectors(path: Path, rows: int, *, read_as: ReadAs = None, role: str = "b") -> np.ndarray:
    """Read finite float64 or complex128 values: one vector of shape (rows,), or k >= 2 of them as (rows, k).

    The formats are those of `read_any_matrix`. From a file that holds several arrays, this takes the one named by
    `FILE:NAME`, or else by `role`, or else the only one that fits. In a text table, NAME is a column's title or number.
    In a workbook it is a sheet, a column or `SHEET.COLUMN`.
    """
    hints = parse_hints(read_as)
    file, wanted = split_selection(path)
    with open_contents(file, member_ending=f"_{wanted or role}") as (stream, name):
        head = peek(stream)
        if _is_workbook(stream, name):
            sheet = _workbook.read_sheet(stream, wanted, role, name, or_column=True)
            return _text_vectors.read_vectors(sheet.text, sheet.name, rows, sheet.column, hints, joint=".")
        variables = _read_variables(stream, name, hints)
        if head.startswith(_PARQUET):
            variables = _binary.read_parquet_columns(stream, name)
        elif variables is None and _harwell_boeing.has_header(head):
            variables = _harwell_boeing.read_vectors(stream, name)
        if variables is not None:
            key = choose_vectors(variables, wanted, name, rows, role)
            return as_any_vectors(variables[key], rows, f"{name}:{key}")
        if head.startswith(_NPY):
            _refuse_selection(wanted, name)
            return as_any_vectors(_binary.read_npy(stream, name), rows, name)
        _require_text(head, name)
        if _matrix_market.BANNER.search(head):
            _refuse_selection(wanted if name == file else None, name)  # in an archive, it has chosen the member
            return _matrix_market.read_vectors(stream, name, rows)
        return _text_vectors.read_vectors(stream, name, rows, wanted, hints)


def read_vectors(path: Path, rows: int, *, read_as: ReadAs = None, role: str = "b") -> np.ndarray:
    """Like `read_any_vectors`, but refuse complex values."""
    vectors = read_any_vectors(path, rows, read_as=read_as, role=role)
    require_real(os.fspath(path), vectors)
    return vectors


def read_vector(path: Path, rows: int, *, read_as: ReadAs = None, role: str = "b") -> np.ndarray:
    """Like `read_vectors`, but refuse more than one vector."""
    vector = read_vectors(path, rows, read_as=read_as, role=role)
    require_vector_shape(os.fspath(path), vector.shape, rows)
    return vector


def _is_workbook(stream: IO[bytes], name: str) -> bool:
    return peek(stream).startswith(_ZIP) and _WORKBOOK_MEMBER in _binary.zip_members(stream, name)


def _read_variables(stream: IO[bytes], name: str, hints: Hints) -> Variables | None:
    """The arrays of a file in a format that holds them by name. None for any other format."""
    head = peek(stream)
    if head.startswith(_ZIP):
        return _binary.read_npz(stream, _binary.zip_members(stream, name), name)
    if _matlab.has_header(head):
        return _matlab.read_variables(stream, name)
    if _petsc.integer_type(head):
        return _petsc.read_variables(stream, name, hints)
    if b"\0" in head or _matrix_market.BANNER.search(head) or _harwell_boeing.has_header(head):
        return None
    if _scripts.is_octave(head):
        return _scripts.read_octave(stream, name)
    if _scripts.is_script(head):
        return _scripts.read_script(stream, name)
    return None


def _refuse_selection(wanted: str | None, name: str) -> None:
    if wanted is not None:
        raise InputError(f"{name}: the file holds one array and no names. Leave out {':' + wanted!r}.")


def _require_text(head: bytes, name: str) -> None:
    if not head:
        raise InputError(f"{name}: the file is empty. Expected {_FORMATS}.")
    for signatures, diagnosis in _FOREIGN.items():
        if head.startswith(signatures):
            raise InputError(f"{name}: the file is {diagnosis}.")
    if b"\0" in head:
        raise InputError(f"{name}: the file has zero bytes, so it is not UTF-8 text. Expected {_FORMATS}.")
    if re.match(rb"\s*<(!doctype|html)|version https://git-lfs", head, re.IGNORECASE):
        raise InputError(f"{name}: this is a web page or a Git LFS pointer, not the data. Download the file itself.")
