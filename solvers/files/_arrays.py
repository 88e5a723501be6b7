"""The canonical forms of matrices and vectors, made from objects in memory."""

from typing import Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._checks import (
    complex_error,
    holds_one_vector,
    non_finite_error,
    require_columns_shape,
    require_matrix_size,
    require_vector_shape,
)


def as_matrix(A: Any, name: str = "A") -> sparse.csr_array:
    """Return a SciPy sparse or dense 2-D `A` as square, finite float64 CSR with sorted, distinct column indices.

    Repeated positions are summed and stored zeros are kept. `A` is never modified. If it is canonical already, the
    result shares its arrays. `name` stands for `A` in error messages.
    """
    if sparse.issparse(A):
        require_matrix_size(name, A.shape, A.nnz)
        matrix = _from_sparse(A, name)
    else:
        dense = real_array(A, name)
        require_matrix_size(name, dense.shape, int(np.count_nonzero(dense)))
        matrix = sparse.csr_array(dense)
    return require_finite_matrix(matrix, name, first_index=0)


def as_vector(v: Any, rows: int, name: str) -> np.ndarray:
    """Return a sequence, a single column or row, or a scalar (a constant vector) as `rows` finite float64 values.

    The result never shares memory with `v`. `name` stands for `v` in error messages.
    """
    if sparse.issparse(v):
        require_vector_shape(name, v.shape, rows)
        v = v.toarray()
    values = real_array(v, name)
    if values.ndim == 0:
        values = np.broadcast_to(values, rows)
    require_vector_shape(name, values.shape, rows)
    vector = values.flatten()
    finite = np.isfinite(vector)
    if not finite.all():
        index = finite.argmin()
        raise non_finite_error(name, f"the value {vector[index]} at index {index} (counting from 0)")
    return vector


def as_vectors(values: Any, rows: int, name: str) -> np.ndarray:
    """Like `as_vector`, but an array of `rows` rows and two or more columns keeps its shape."""
    if not sparse.issparse(values):
        values = real_array(values, name)
    if holds_one_vector(values.shape, rows):
        return as_vector(values, rows, name)
    require_columns_shape(name, values.shape, rows)
    columns = real_array(values.toarray(), name) if sparse.issparse(values) else values.copy()
    finite = np.isfinite(columns)
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        position = f"row {row}, column {column} (counting from 0)"
        raise non_finite_error(name, f"the value {columns[row, column]} in {position}")
    return columns


def real_array(values: Any, name: str) -> np.ndarray:
    """Convert to float64, refusing what NumPy would convert by dropping a part or by parsing text."""
    if np.ma.is_masked(values):
        raise InputError(f"{name}: some values are masked. Fill them in first.")
    try:
        array = np.asarray(values)
        if values is not None and array.dtype.kind not in "cSUMm" and array.dtype.names is None:
            with np.errstate(over="ignore"):
                return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name}: this {type(values).__name__} is not an array of real numbers ({error}).") from error
    if array.dtype.kind == "c":
        raise complex_error(name)
    raise InputError(f"{name}: expected real numbers, but got {type(values).__name__} of type {array.dtype}.")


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
    # So they only ever see a new object, in float64, whose indices have been checked.
    compressed = {"csr": sparse.csr_array, "csc": sparse.csc_array, "bsr": sparse.bsr_array}.get(A.format)
    source = A if compressed else A.tocoo()
    values = real_array(source.data, name)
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
