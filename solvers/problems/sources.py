"""Whatever a user may give as a matrix, in one of three forms: stored, generated, or in blocks."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ipusim.documents import as_unicode
from ipusim.errors import InputError
from ipusim.runtime.stages import THREADS, Workers

from ..files import RowGroups, as_any_matrix, as_matrix, read_any_matrix, read_matrix
from .blocks import RowBlocks
from .parquet import read_in_blocks
from .poisson import Poisson
from .row_source import RowSource

HostMatrix: TypeAlias = sparse.csr_array | Poisson | RowBlocks
MatrixLike: TypeAlias = sparse.sparray | sparse.spmatrix | ArrayLike | os.PathLike[str] | Poisson | RowSource

# A matrix from a function or from Parquet stays in blocks if it has more entries than this.
MAX_GATHERED_ENTRIES = 1 << 24
_BYTES_PER_ENTRY = 24


@dataclass(frozen=True)
class RowSums:
    """The vector A (c, c, ..., c), of which each block of rows can give its part."""

    c: float


HostVector: TypeAlias = np.ndarray | float | RowSums


def host_matrix(
    A: MatrixLike, read_as: str | None = None, any_kind: bool = False
) -> tuple[sparse.csr_array | Poisson, str]:
    """The matrix, which shares no memory with the user's, and a short name for it.

    Only with `any_kind` may it be complex or rectangular.
    """
    read, convert = (read_any_matrix, as_any_matrix) if any_kind else (read_matrix, as_matrix)
    if isinstance(A, str | os.PathLike):
        return read(A, read_as=read_as), _name_of(A)
    if isinstance(A, Poisson):
        return A, f"poisson_{A.nx}x{A.ny}x{A.nz}"
    if isinstance(A, RowSource):
        return as_matrix(_made(A, A.estimate_entries(), THREADS).tocsr()), "matrix"
    return convert(A).copy(), "matrix"


def large_matrix(A: Any, read_as: str | None, workers_for: Callable[[int], Workers]) -> tuple[RowBlocks, str] | None:
    """Like `host_matrix`, for a matrix that is large and need never be in one process. None for any other.

    `workers_for` gets about the number of its entries.
    """
    if isinstance(A, RowSource) and (entries := A.estimate_entries()) > MAX_GATHERED_ENTRIES:
        return _made(A, entries, workers_for(entries)), "matrix"
    file = RowGroups.find(A) if isinstance(A, str | os.PathLike) and not read_as else None
    if file is None or file.records <= MAX_GATHERED_ENTRIES:
        return None
    blocks = read_in_blocks(file, workers_for(file.records))
    return None if blocks is None else (blocks, _name_of(A))


def _made(A: RowSource, entries: int, workers: Workers) -> RowBlocks:
    needed = _BYTES_PER_ENTRY * entries
    if needed > (free := workers.free_memory()):
        raise InputError(
            f"The RowSource has about {entries:,} entries, which need {needed / 2**30:,.0f} GiB on the hosts, and they "
            f"have {free / 2**30:,.0f} GiB. Run it on a cluster with more, or use a smaller problem."
        )
    return A.make(entries, workers)


def _name_of(path: str | os.PathLike[str]) -> str:
    return as_unicode(Path(path).name.partition(".")[0])


def rows_of_entries(A: sparse.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))


def rows_without_diagonal(A: sparse.csr_array) -> np.ndarray:
    """Whether each row's diagonal entry is missing from the pattern. A stored zero is not."""
    return np.asarray(with_values(A, np.ones(A.nnz, np.int8)).diagonal() == 0)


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
