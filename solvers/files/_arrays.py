"""The canonical forms of matrices and vectors, made from objects in memory."""

from typing import Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._checks import (
    holds_one_vector,
    non_finite_error,
    require_columns_shape,
    require_matrix_size,
    require_real,
    require_square,
    require_vector_shape,
)


def as_any_matrix(A: Any, name: str = "A") -> sparse.csr_array:
    """Return a SciPy sparse or dense 2-D `A` as finite float64 or complex128 CSR with sorted, distinct columns.

    Repeated positions are summed and stored zeros are kept. `A` is never modified. If it is canonical already, the
    result shares its arrays. `name` stands for `A` in error messages.
    """
    if sparse.issparse(A):
        require_matrix_size(name, A.shape, A.nnz)
        matrix = _from_sparse(A, name)
    else:
        dense = number_array(A, name)
        require_matrix_size(name, dense.shape, int(np.count_nonzero(dense)))
        matrix = sparse.csr_array(dense)
    return require_finite_matrix(matrix, name, first_index=0)


def as_matrix(A: Any, name: str = "A") -> sparse.csr_array:
    """Like `as_any_matrix`, but refuse a matrix that is complex or not square."""
    matrix = as_any_matrix(A, name)
    require_real(name, matrix)
    require_square(name, matrix.shape)
    return matrix


def as_row_block(A: Any, shape: tuple[int, int], name: str) -> sparse.csr_array:
    """Like `as_matrix`, for some rows of a matrix, which may well be empty. The result shares no memory with `A`."""
    given = A if sparse.issparse(A) else number_array(A, name)
    if given.shape != shape:
        raise InputError(f"{name} has shape {given.shape}, but must have {shape}: those rows, with all the columns.")
    require_real(name, given)
    matrix = _from_sparse(A, name) if sparse.issparse(A) else sparse.csr_array(given)
    return require_finite_matrix(matrix, name, first_index=0).copy()


def as_any_vectors(values: Any, rows: int, name: str) -> np.ndarray:
    """Return finite float64 or complex128 values: one vector of shape (rows,), or k >= 2 of them as (rows, k).

    One vector is a sequence, a single column or row, or a scalar, which stands for a constant vector. The result never
    shares memory with `values`. `name` stands for them in error messages.
    """
    if sparse.issparse(values):
        require_columns_shape(name, values.shape, rows)
        values = _from_sparse(values, name).toarray()
    array = number_array(values, name)
    if array.ndim == 0:
        array = np.broadcast_to(array, rows)
    require_columns_shape(name, array.shape, rows)
    vectors = array.flatten() if holds_one_vector(array.shape, rows) else array.copy()
    finite = np.isfinite(vectors)
    if not finite.all():
        index = tuple(np.argwhere(~finite)[0])
        position = f"at index {index[0]}" if vectors.ndim == 1 else f"in row {index[0]}, column {index[1]}"
        raise non_finite_error(name, f"the value {vectors[index]} {position} (counting from 0)")
    return vectors


def as_vectors(values: Any, rows: int, name: str) -> np.ndarray:
    """Like `as_any_vectors`, but refuse complex values."""
    vectors = as_any_vectors(values, rows, name)
    require_real(name, vectors)
    return vectors


def as_vector(v: Any, rows: int, name: str) -> np.ndarray:
    """Like `as_vectors`, but refuse more than one vector."""
    array = v if sparse.issparse(v) else number_array(v, name)
    if array.ndim:
        require_vector_shape(name, array.shape, rows)
    return as_vectors(array, rows, name)


def number_array(values: Any, name: str) -> np.ndarray:
    """Convert to float64 or complex128, refusing what NumPy would convert by dropping a mask or by parsing text."""
    if np.ma.is_masked(values):
        raise InputError(f"{name}: some values are masked. Fill them in first.")
    try:
        array = np.asarray(values)
        if values is not None and array.dtype.kind not in "SUMm" and array.dtype.names is None:
            with np.errstate(over="ignore", invalid="ignore"):
                return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name}: this {type(values).__name__} is not an array of real numbers ({error}).") from error
    raise InputError(f"{name}: expected real numbers, but got {type(values).__name__} of type {array.dtype}.")


def real_array(values: Any, name: str) -> np.ndarray:
    array = number_array(values, name)
    require_real(name, array)
    return array


def require_finite_matrix(matrix: sparse.csr_array, name: str, first_index: int) -> sparse.csr_array:
    finite = np.isfinite(matrix.data)
    if finite.all():
        return matrix
    entry = finite.argmin()
    row = np.searchsorted(matrix.indptr, entry, side="right") - 1
    position = f"row {row + first_index}, column {matrix.indices[entry] + first_index} (counting from {first_index})"
    raise non_finite_error(name, f"the value {matrix.data[entry]} in {position}")


def _from_sparse(A: Any, name: str) -> sparse.csr_array:
    # SciPy's own conversions sum duplicates in place and in the narrow type, and trust indices and cached flags.
    # So they only ever see a new object, in double precision, whose indices have been checked.
    compressed = {"csr": sparse.csr_array, "csc": sparse.csc_array, "bsr": sparse.bsr_array}.get(A.format)
    source = A if compressed else A.tocoo()
    values = number_array(source.data, name)
    try:
        if compressed is None:
            return sparse.coo_array((values, source.coords), shape=A.shape).tocsr()
        view = compressed((values, A.indices, A.indptr), shape=A.shape)
        view.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"{name}: the index arrays of this {A.format} matrix are not valid: {error}.") from error
    matrix = view.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix
