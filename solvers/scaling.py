"""Scaling by powers of two, which changes no digit of the matrix."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

_EQUILIBRATION_STEPS = 20
# Entries stay below 2^20, so that float32 sums of squares have room to grow.
_LARGEST_EXPONENT = 20


@dataclass(frozen=True)
class Scaling:
    """Entry (i, j) is multiplied by 2^(rows[i] + columns[j])."""

    rows: np.ndarray
    columns: np.ndarray

    def apply(self, A: sparse.csr_array) -> sparse.csr_array:
        exponents = np.repeat(self.rows, np.diff(A.indptr)) + self.columns[A.indices]
        return sparse.csr_array((np.ldexp(A.data, exponents), A.indices, A.indptr), shape=A.shape)


def uniform_scaling(A: sparse.csr_array) -> Scaling:
    """One factor for all, which centres the rows in float32's range and leaves every solver's iterates as they are."""
    largest = _row_maxima(A, np.abs(A.data), 0)
    exponents = np.frexp(largest[largest > 0] if largest.any() else [1])[1]
    shift = min(-(int(exponents.max()) + int(exponents.min())) // 2, _LARGEST_EXPONENT - int(exponents.max()))
    return Scaling(np.full(A.shape[0], shift, np.int32), np.zeros(A.shape[0], np.int32))


def equilibration(A: sparse.csr_array) -> Scaling:
    """Ruiz's iteration (2001), on logarithms: the largest entry of each row and column ends near 1. Keeps symmetry."""
    with np.errstate(divide="ignore"):
        sizes = np.log2(np.abs(A.data))
    row_of_entry = np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))
    rows, columns = np.zeros(A.shape[0]), np.zeros(A.shape[0])
    for _ in range(_EQUILIBRATION_STEPS):
        scaled = sizes + (rows[row_of_entry] + columns[A.indices])
        by_column = np.full(A.shape[0], -np.inf)
        np.maximum.at(by_column, A.indices, scaled)
        excess = np.nan_to_num([_row_maxima(A, scaled, -np.inf), by_column], neginf=0)
        if np.abs(excess).max() < 0.25:
            break
        rows, columns = rows - excess[0] / 2, columns - excess[1] / 2
    return Scaling(np.rint(rows).astype(np.int32), np.rint(columns).astype(np.int32))


def _row_maxima(A: sparse.csr_array, values: np.ndarray, empty: float) -> np.ndarray:
    maxima, filled = np.full(A.shape[0], float(empty)), np.diff(A.indptr) > 0
    maxima[filled] = np.maximum.reduceat(values, A.indptr[:-1][filled])
    return maxima
