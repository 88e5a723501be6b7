"""Choosing the reader for a file. The contents decide, since names get lost and browsers unpack downloads."""

import os
import re

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from . import _binary, _harwell_boeing, _matrix_market, _text_column, _text_table
from ._arrays import as_matrix, as_vector, as_vectors
from ._containers import open_contents, peek

_NPY, _ZIP, _PARQUET = b"\x93NUMPY", b"PK\x03\x04", b"PAR1"
_MATRIX_FORMATS = "Matrix Market, Harwell-Boeing, SciPy .npz or Parquet"
_VECTOR_FORMATS = "Matrix Market, .npy or a text column"


def read_matrix(path: str | os.PathLike[str]) -> sparse.csr_array:
    """Read a square, real, finite matrix as float64 CSR with sorted indices and repeated positions summed.

    The file is Matrix Market, Harwell-Boeing, Rutherford-Boeing, SciPy .npz, a dense .npy or Parquet triplets. It may
    be compressed, or be a .tar.gz from SuiteSparse. Whatever cannot be read with certainty raises InputError.
    """
    with open_contents(path, member_ending="") as (stream, name):
        head = peek(stream)
        if head.startswith(_ZIP):
            return _binary.read_npz(stream, name)
        if head.startswith(_PARQUET):
            return _binary.read_parquet(stream, name)
        if head.startswith(_NPY):
            return as_matrix(_binary.read_npy(stream, name), name)
        _require_text(head, name, _MATRIX_FORMATS)
        if _harwell_boeing.has_header(head):
            return _harwell_boeing.read_matrix(stream, name)
        return _matrix_market.read_matrix(stream, name)


def read_vector(path: str | os.PathLike[str], rows: int) -> np.ndarray:
    """Read `rows` finite float64 values from a Matrix Market, .npy or text file, which may be compressed.

    From a SuiteSparse .tar.gz, this reads the right-hand side NAME_b.mtx.
    """
    with open_contents(path, member_ending="_b") as (stream, name):
        head = peek(stream)
        if head.startswith(_NPY):
            return as_vector(np.atleast_1d(_binary.read_npy(stream, name)), rows, name)
        _require_text(head, name, _VECTOR_FORMATS)
        if _matrix_market.BANNER.search(head):
            return _matrix_market.read_vector(stream, name, rows)
        return _text_column.read_vector(stream, name, rows)


def read_vectors(path: str | os.PathLike[str], rows: int) -> np.ndarray:
    """Like `read_vector`, but a file of `rows` rows and k >= 2 columns gives an array of shape (rows, k)."""
    with open_contents(path, member_ending="_b") as (stream, name):
        head = peek(stream)
        if head.startswith(_NPY):
            return as_vectors(np.atleast_1d(_binary.read_npy(stream, name)), rows, name)
        _require_text(head, name, _VECTOR_FORMATS)
        if _matrix_market.BANNER.search(head):
            return _matrix_market.read_vectors(stream, name, rows)
        return _text_table.read_vectors(stream, name, rows)


def _require_text(head: bytes, name: str, formats: str) -> None:
    if not head:
        raise InputError(f"{name}: the file is empty. Expected {formats}.")
    if b"\0" in head:
        raise InputError(f"{name}: the file is binary, or text in UTF-16. Save it as {formats}, with text in UTF-8.")
    if re.match(rb"\s*<(!doctype|html)|version https://git-lfs", head, re.IGNORECASE):
        raise InputError(f"{name}: this is a web page or a Git LFS pointer, not the data. Download the file itself.")
