"""Whatever a user may give as a matrix, in one of two forms."""

import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ipusim.documents import as_unicode
from ipusim.errors import InputError

from ..files import as_matrix, read_matrix
from .poisson import Poisson

HostMatrix: TypeAlias = sparse.csr_array | Poisson
MatrixLike: TypeAlias = sparse.sparray | sparse.spmatrix | ArrayLike | os.PathLike[str] | Poisson


def host_matrix(A: MatrixLike, read_as: str | None = None) -> tuple[HostMatrix, str]:
    """The matrix, which shares no memory with the user's, and a short name for it."""
    if isinstance(A, str | os.PathLike):
        return read_matrix(A, read_as=read_as), as_unicode(Path(A).name.partition(".")[0])
    if isinstance(A, Poisson):
        return A, f"poisson_{A.nx}x{A.ny}x{A.nz}"
    return as_matrix(A).copy(), "matrix"


def rows_of_entries(A: sparse.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))


def with_values(A: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """A matrix that stores the positions of A, with these values."""
    return sparse.csr_array((values, A.indices, A.indptr), shape=A.shape)


def has_same_pattern(A: sparse.csr_array, B: sparse.csr_array) -> bool:
    return np.array_equal(A.indptr, B.indptr) and np.array_equal(A.indices, B.indices)


def on_pattern(new: sparse.csr_array, old: sparse.csr_array) -> sparse.csr_array:
    """The values of `new`, stored at the positions of `old`, which must include all of its own."""
    if new.shape != old.shape:
        raise InputError(f"The new matrix has {new.shape[0]:,} rows, but the prepared one has {old.shape[0]:,}.")
    if has_same_pattern(new, old):
        return new.copy()
    # An imaginary part marks the old positions, and keeps SciPy from dropping those whose value is zero.
    marked = (with_values(old, np.full(old.nnz, 1j)) + new).sorted_indices()
    if marked.nnz > old.nnz:
        entry = int(np.argmin(marked.data.imag))
        row = np.searchsorted(marked.indptr, entry, side="right") - 1
        raise InputError(
            f"The new matrix has an entry in row {row}, column {marked.indices[entry]} (counting from 0), outside the "
            "prepared pattern. Prepare again, or store a zero there in the first matrix."
        )
    return with_values(old, marked.data.real.copy())
