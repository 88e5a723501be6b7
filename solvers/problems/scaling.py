"""Scaling by powers of two, which changes no digit of the matrix."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from .sources import rows_of_entries, with_values

_EQUILIBRATION_STEPS = 20
# Entries stay below 2^20, so that float32 sums of squares have room to grow.
_LARGEST_EXPONENT = 20

VectorUnits = Literal["solution", "residual", "diagonal", "inverse diagonal"]
MatrixUnits = Literal["matrix", "inverse"]


@dataclass(frozen=True)
class Scaling:
    """The change from A to 2^R P A 2^C, where R and C are diagonal and P permutes the rows.

    Row i of the result is row `row_order[i]` of A, and its entry j is multiplied by 2^(rows[i] + columns[j]). So a
    right-hand side b becomes 2^R P b, and a solution x becomes 2^-C x. One number may stand for all rows or columns.
    """

    rows: np.ndarray | int = 0
    columns: np.ndarray | int = 0
    row_order: np.ndarray | None = None

    @property
    def is_uniform(self) -> bool:
        """Whether it is just one factor for the whole matrix."""
        return self.row_order is None and not np.ptp(self.rows) and not np.ptp(self.columns)

    def permuted(self, rows: Any) -> Any:
        """P times a vector or a matrix."""
        return rows if self.row_order is None else rows[self.row_order]

    def apply(self, A: sparse.csr_array) -> sparse.csr_array:
        permuted = self.permuted(A)
        rows = np.broadcast_to(self.rows, A.shape[0])
        columns = np.broadcast_to(self.columns, A.shape[1])
        exponents = np.repeat(rows, np.diff(permuted.indptr)) + columns[permuted.indices]
        return with_values(permuted, np.ldexp(permuted.data, exponents))

    def of_matrix(self, M: sparse.csr_array, units: MatrixUnits) -> sparse.csr_array:
        """A matrix that stands for A, or for its inverse, in the terms of the scaled system."""
        if units == "matrix":
            return self.apply(M)
        inverse = Scaling(-np.asarray(self.rows), -np.asarray(self.columns), self.row_order)
        return inverse.apply(M.T.tocsr()).T.tocsr()

    def of_vector(self, vector: np.ndarray, units: VectorUnits) -> np.ndarray:
        """A vector in the terms of the scaled system. With a second axis, each column is one."""
        if units == "solution":
            return np.ldexp(vector.T, -np.asarray(self.columns)).T
        if units == "residual":
            return np.ldexp(self.permuted(vector).T, self.rows).T
        both = np.add(self.rows, self.columns)
        return np.ldexp(self.permuted(vector).T, both if units == "diagonal" else -both).T

    def then(self, later: "Scaling") -> "Scaling":
        """This scaling followed by another, of which at most one permutes."""
        rows = later.permuted(self.rows) if isinstance(self.rows, np.ndarray) else self.rows
        order = self.row_order if later.row_order is None else later.row_order
        return Scaling(rows + later.rows, self.columns + later.columns, order)


def uniform_scaling(A: sparse.csr_array) -> Scaling:
    """One factor for all, which centres the rows in float32's range and leaves every solver's iterates as they are."""
    largest = row_maxima(A, np.abs(A.data), 0)
    exponents = np.frexp(largest[largest > 0] if largest.any() else [1])[1]
    highest = int(exponents.max())
    lowest = int(exponents.min())
    return Scaling(min(-(highest + lowest) // 2, _LARGEST_EXPONENT - highest))


def equilibration(A: sparse.csr_array) -> Scaling:
    """Ruiz's iteration (2001), on logarithms: the largest entry of each row and column ends near 1. Keeps symmetry."""
    with np.errstate(divide="ignore"):
        sizes = np.log2(np.abs(A.data))
    row_of_entry = rows_of_entries(A)
    rows = np.zeros(A.shape[0])
    columns = np.zeros(A.shape[0])
    for _ in range(_EQUILIBRATION_STEPS):
        scaled = sizes + (rows[row_of_entry] + columns[A.indices])
        by_column = np.full(A.shape[0], -np.inf)
        np.maximum.at(by_column, A.indices, scaled)
        excess = np.nan_to_num([row_maxima(A, scaled, -np.inf), by_column], neginf=0)
        if np.abs(excess).max() < 0.25:
            break
        rows = rows - excess[0] / 2
        columns = columns - excess[1] / 2
    return Scaling(np.rint(rows).astype(np.int32), np.rint(columns).astype(np.int32))


def scaling_for(A: sparse.csr_array, kind: str, row_order: np.ndarray | None = None) -> Scaling:
    """The factors for the config key `scaling`, once the rows are in this order."""
    permuted = A if row_order is None else A[row_order]
    factors = uniform_scaling(permuted) if kind == "none" else equilibration(permuted)
    return Scaling(factors.rows, factors.columns, row_order)


def row_maxima(A: sparse.csr_array, values: np.ndarray, empty: float) -> np.ndarray:
    """For each row, the largest of the `values` that belong to its entries, or `empty`."""
    maxima = np.full(A.shape[0], float(empty))
    filled = np.diff(A.indptr) > 0
    maxima[filled] = np.maximum.reduceat(values, A.indptr[:-1][filled])
    return maxima
