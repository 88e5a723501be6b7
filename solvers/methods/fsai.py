"""The factorised sparse approximate inverse."""

from functools import partial

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.ir.layout import offsets_of
from ipusim.runtime.stages import Held

from ..config import SolverConfig, option, register_solver
from ..operators.columns import Vector
from ..operators.matrix import Matrix
from ..operators.storage import Updates
from ..problems.blocks import block_count, even_bounds
from ..problems.sources import rows_of_entries, with_values
from ..tiling.patterns import segment_starts
from ..tiling.tiled import TiledCsr
from .multigrid.algebra import spectral_radius
from .pivots import inverse_diagonal
from .solver import Correction

# A pivot below this share of its diagonal entry is lost to rounding, or shows that the block is not definite.
_LEAST_PIVOT = 1e-12
# A smoother amplifies the error along any eigenvector of M^-1 A whose eigenvalue is above 2.
_SMOOTHING_RADIUS = 1.8


@register_solver("FSAI")
class FSAI(Correction):
    """M^-1 = G^T G for a symmetric definite A, with a sparse lower triangle G (Kolotilina and Yeremin 1993).

    Row i of G has the columns J of that row in a power of A. It solves A[J, J] g = e_i, and is scaled so that G A G^T
    has a diagonal of ones. That brings G L nearest to I in the Frobenius norm, where L is A's Cholesky factor.
    M^-1 is two products, which cross tiles, so it does not weaken as tiles are added. For a negative definite A it
    is -G^T G. A row whose A[J, J] is not definite keeps only its diagonal.

    As a smoother of multigrid, M^-1 is scaled down where it would overshoot. It then also smooths the error around
    flat elements, whose stiff couplings defeat a method that sees one row at a time.
    """

    class Config(SolverConfig):
        power: int = option(1, "G has the pattern of this power of A, below the diagonal.", ge=1, le=10)
        max_row_length: int = option(48, "A row of G keeps at most this many of its strongest entries.", ge=1, le=500)

    needs_entries = True
    handles_columns = True

    def setup(self) -> None:
        self.context.did_on_host("FSAI factor")
        inverse_diagonal(self)  # Stops at a zero there.
        self._workers = self.A.host.blocks.workers
        A = self.A.to_host()
        self._edges = even_bounds(A.indptr, block_count(A.nnz))
        work = partial(_pattern_of_rows, self._workers.hold(_strengths(A, self.config.max_row_length)), self._edges)
        choose = partial(work, self.config.power, self.config.max_row_length)
        self._pattern = sparse.vstack(self._workers.ask("choose FSAI's pattern", choose, len(self._edges) - 1), "csr")
        self.factors = [
            Matrix.of(name, TiledCsr(factor, self.A.distribution), self.context.changeable)
            for name, factor in zip(("FSAI G", "FSAI G.T"), self._factors(A), strict=True)
        ]
        # `updates` may be traced before the first product, and must know of all tensors by then.
        for factor in self.factors:
            factor.values(self.dtype)

    def correct(self, z: Vector, r: Vector) -> None:
        lower, upper = self.factors
        upper.multiply(lower.multiply(r, self.dtype), self.dtype, out=z)

    def updates(self) -> Updates:
        for matrix, values in zip(self.factors, self._factors(self.A.to_host()), strict=True):
            yield from matrix.reload(values)

    def _factors(self, A: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
        work = partial(_values_of_rows, self._workers.hold((A, self._pattern)), self._edges)
        values = np.concatenate(self._workers.ask("solve FSAI's rows", work, len(self._edges) - 1))
        signs = np.where(A.diagonal() < 0, -1, 1)[rows_of_entries(self._pattern)]
        lower = with_values(self._pattern, values)
        upper = with_values(self._pattern, signs * values).T.tocsr()
        if ".smoother[" in self.path:
            upper.data *= _damping(A, lower, upper)
        return lower, upper


def _damping(A: sparse.csr_array, lower: sparse.csr_array, upper: sparse.csr_array) -> float:
    from scipy.sparse.linalg import aslinearoperator

    radius = spectral_radius(A, aslinearoperator(upper) @ aslinearoperator(lower))
    return min(_SMOOTHING_RADIUS / radius, 1)


def _strengths(A: sparse.csr_array, longest: int) -> sparse.csr_array:
    """|a_ij| / sqrt|a_ii a_jj|, and 1 on the diagonal. A stored zero counts a little, since it may get a value."""
    roots = np.sqrt(np.abs(A.diagonal()))
    roots[roots == 0] = 1
    sizes = np.abs(A.data) / roots[rows_of_entries(A)] / roots[A.indices]
    strengths = with_values(A, np.clip(sizes, 1e-20, 1)).maximum(sparse.eye_array(A.shape[0]))
    # A hub's row would fill the powers of all its neighbours.
    return _strongest(sparse.csr_array(strengths), 0, 4 * longest)


def _pattern_of_rows(
    held: Held[sparse.csr_array], edges: np.ndarray, power: int, longest: int, number: int
) -> sparse.csr_array:
    strengths = held.get()
    first = edges[number]
    reach = strengths[first : edges[number + 1]]
    for _ in range(power - 1):
        reach = _strongest(reach @ strengths, first, 4 * longest)
    return _strongest(sparse.tril(reach, first, "csr"), first, longest)


def _strongest(rows: sparse.csr_array, first: int, count: int) -> sparse.csr_array:
    """Each row's diagonal entry and largest others, `count` at most. The rows are numbered from `first`."""
    rows = rows.sorted_indices()
    lengths = np.diff(rows.indptr)
    if lengths.max() <= count:
        return rows
    row = rows_of_entries(rows)
    by_strength = np.lexsort((-rows.data, rows.indices != row + first, row))
    kept = np.sort(by_strength[np.arange(rows.nnz) - segment_starts(lengths) < count])
    arrays = rows.data[kept], rows.indices[kept], offsets_of(np.minimum(lengths, count))
    return sparse.csr_array(arrays, shape=rows.shape)


def _values_of_rows(
    held: Held[tuple[sparse.csr_array, sparse.csr_array]], edges: np.ndarray, number: int
) -> np.ndarray:
    A, pattern = held.get()
    rows = pattern[edges[number] : edges[number + 1]]
    values = np.zeros(rows.nnz)
    block = np.empty(np.diff(rows.indptr).max() ** 2)
    pivots = np.empty(rows.shape[0])
    _solve_rows(A.indptr, A.indices, A.data, rows.indptr, rows.indices, block, values, pivots)
    return values / np.sqrt(np.where(pivots == 0, 1, np.abs(pivots)))[rows_of_entries(rows)]


@compiled
def _solve_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    block: np.ndarray,
    values: np.ndarray,
    pivots: np.ndarray,
) -> None:
    """With A[J, J] = L D L^T, a row's `values` y solve L^T y = e_last, and its pivot is the last of D.

    LAPACK would round differently from host to host.
    """
    for row in range(len(pivots)):
        first = starts[row]
        size = starts[row + 1] - first
        for i in range(size):
            for j in range(i + 1):
                block[i * size + j] = _entry(indptr, indices, data, columns[first + i], columns[first + j])
        pivots[row] = block[size * size - 1]
        values[first + size - 1] = 1.0
        if _factorise(block, size):
            pivots[row] = block[size * size - 1]
            for i in range(size - 1, 0, -1):
                for j in range(i):
                    values[first + j] -= block[i * size + j] * values[first + i]


@compiled
def _entry(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, row: int, column: int) -> float:
    low = indptr[row]
    high = indptr[row + 1]
    while low < high:
        middle = (low + high) >> 1
        if indices[middle] == column:
            return data[middle]
        if indices[middle] < column:
            low = middle + 1
        else:
            high = middle
    return 0.0


@compiled
def _factorise(block: np.ndarray, size: int) -> bool:
    """L D L^T in the place of the lower triangle, if the block is definite."""
    sign = -1.0 if block[size * size - 1] < 0 else 1.0
    for i in range(size):
        diagonal = block[i * size + i]
        for j in range(i + 1):
            total = block[i * size + j]
            for k in range(j):
                total -= block[i * size + k] * block[k * size + k] * block[j * size + k]
            block[i * size + j] = total if j == i else total / block[j * size + j]
        if not sign * block[i * size + i] > _LEAST_PIVOT * abs(diagonal):
            return False
    return True
