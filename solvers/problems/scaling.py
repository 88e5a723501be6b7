"""Scaling by powers of two, which changes no digit of the matrix."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.runtime.stages import THREADS, Held, Here

from .blocks import HeldBlocks, RowBlocks, Whole, blocks_of, unchecked_csr
from .sources import with_values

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
        permuted = Whole(self.permuted(A))
        blocks = THREADS.ask("scale", partial(_scaled_block, permuted, Here(self)), permuted.count)
        return with_values(permuted.matrix, np.concatenate([block.data for block in blocks]))

    def apply_to_blocks(self, A: RowBlocks) -> RowBlocks:
        workers = A.workers
        if isinstance(A, Whole):
            return Whole(self.apply(A.matrix), workers)
        if self.row_order is not None:
            return blocks_of(self.apply(A.tocsr()), workers)
        blocks = workers.make("scale", partial(_scaled_block, A, workers.hold(self)), A.count)
        return HeldBlocks(A.shape, A.nnz, A.bounds, workers, blocks)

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

    def constant(self, rows: int) -> np.ndarray:
        """A multiple of the user's vector of ones, as a solution of the scaled system."""
        exponents = np.broadcast_to(self.columns, rows)
        return np.ldexp(1.0, np.maximum(exponents.min() - exponents, -400))

    def then(self, later: "Scaling") -> "Scaling":
        """This scaling followed by another, of which at most one permutes."""
        rows = later.permuted(self.rows) if isinstance(self.rows, np.ndarray) else self.rows
        order = self.row_order if later.row_order is None else later.row_order
        return Scaling(rows + later.rows, self.columns + later.columns, order)


def uniform_scaling(A: sparse.csr_array | RowBlocks) -> Scaling:
    """One factor for all, which centres the rows in float32's range and leaves every solver's iterates as they are."""
    blocks = blocks_of(A)
    extremes = np.concatenate(blocks.workers.ask("measure rows", partial(_extreme_rows, blocks), blocks.count))
    exponents = np.frexp(extremes if len(extremes) else [1])[1]
    highest = int(exponents.max())
    lowest = int(exponents.min())
    return Scaling(min(-(highest + lowest) // 2, _LARGEST_EXPONENT - highest))


def equilibration(A: sparse.csr_array | RowBlocks) -> Scaling:
    """Ruiz's iteration (2001), on logarithms: the largest entry of each row and column ends near 1. Keeps symmetry."""
    blocks = blocks_of(A)
    return blocks.workers.once("equilibrate", partial(_equilibrate, blocks))


def scaling_for(A: sparse.csr_array | RowBlocks, kind: str, row_order: np.ndarray | None = None) -> Scaling:
    """The factors for the config key `scaling`, once the rows are in this order."""
    permuted = A if row_order is None else A.tocsr()[row_order]
    factors = uniform_scaling(permuted) if kind == "none" else equilibration(permuted)
    return Scaling(factors.rows, factors.columns, row_order)


def row_maxima(A: sparse.csr_array, values: np.ndarray, empty: float) -> np.ndarray:
    """For each row, the largest of the `values` that belong to its entries, or `empty`."""
    maxima = np.full(A.shape[0], float(empty))
    filled = np.diff(A.indptr) > 0
    maxima[filled] = np.maximum.reduceat(values, A.indptr[:-1][filled])
    return maxima


def _extreme_rows(A: RowBlocks, number: int) -> np.ndarray:
    """The largest entries of a block's smallest and largest rows, of those that are not zero."""
    block = A.block(number)
    largest = row_maxima(block, np.abs(block.data), 0)
    filled = largest[largest > 0]
    return np.array([filled.min(), filled.max()]) if len(filled) else filled


def _equilibrate(A: RowBlocks) -> Scaling:
    workers = A.workers
    logarithms = workers.make("take logarithms", partial(_logarithms, A), A.count)
    rows = np.zeros(A.shape[0])
    columns = np.zeros(A.shape[1])
    for _ in range(_EQUILIBRATION_STEPS):
        work = partial(_maxima, A, logarithms, workers.hold((rows, columns)))
        by_row, touched, largest = zip(*workers.ask("equilibrate", work, A.count), strict=True)
        by_column = np.full(A.shape[1], -np.inf)
        for some, of_some in zip(touched, largest, strict=True):
            by_column[some] = np.maximum(by_column[some], of_some)
        excess = [np.where(np.isneginf(each), 0, each) for each in (np.concatenate(by_row), by_column)]
        if max(np.abs(each).max() for each in excess) < 0.25:
            break
        rows = rows - excess[0] / 2
        columns = columns - excess[1] / 2
    return Scaling(np.rint(rows).astype(np.int16), np.rint(columns).astype(np.int16))


def _logarithms(A: RowBlocks, number: int) -> np.ndarray:
    sizes = np.abs(A.block(number).data)
    with np.errstate(divide="ignore"):
        return np.log2(sizes, out=sizes)


def _maxima(
    A: RowBlocks, logarithms: list[Held[np.ndarray]], factors: Held[tuple[np.ndarray, np.ndarray]], number: int
) -> tuple[np.ndarray, slice | np.ndarray, np.ndarray]:
    """The largest scaled logarithm in each of a block's rows; the columns that it has; and the largest in those."""
    block = A.block(number)
    rows, columns = factors.get()
    lowest = int(block.indices.min(initial=A.shape[1] - 1))
    window = slice(lowest, int(block.indices.max(initial=lowest)) + 1)
    by_row = np.full(block.shape[0], -np.inf)
    by_column = np.full(window.stop - lowest, -np.inf)
    own_rows = rows[A.span(number)]
    _find_maxima(block.indptr, block.indices, logarithms[number].get(), own_rows, columns, lowest, by_row, by_column)
    if len(by_column) <= 2 * len(by_row):
        return by_row, window, by_column
    touched = np.flatnonzero(by_column > -np.inf)
    return by_row, touched + lowest, by_column[touched]


def _scaled_block(A: RowBlocks, scaling: Held[Scaling], number: int) -> sparse.csr_array:
    factors = scaling.get()
    rows = np.broadcast_to(factors.rows, A.shape[0])[A.span(number)]
    return _scaled(A.block(number), rows, factors.columns)


def _scaled(A: sparse.csr_array, rows: np.ndarray | int, columns: np.ndarray | int) -> sparse.csr_array:
    by_row = np.repeat(rows, np.diff(A.indptr)) if np.ndim(rows) else rows
    by_column = np.take(columns, A.indices) if np.ndim(columns) else columns
    values = np.ldexp(A.data, np.add(by_row, by_column, dtype=np.int32))
    return unchecked_csr(values, A.indices, A.indptr, A.shape)


@compiled
def _find_maxima(
    indptr: np.ndarray,
    indices: np.ndarray,
    logarithms: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    lowest: int,
    by_row: np.ndarray,
    by_column: np.ndarray,
) -> None:
    for row in range(len(by_row)):
        largest = by_row[row]
        for entry in range(indptr[row], indptr[row + 1]):
            column = indices[entry]
            scaled = logarithms[entry] + (rows[row] + columns[column])
            largest = max(largest, scaled)
            by_column[column - lowest] = max(by_column[column - lowest], scaled)
        by_row[row] = largest
