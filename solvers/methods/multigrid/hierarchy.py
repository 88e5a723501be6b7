"""The host's part of multigrid: aggregates, transfer operators and coarse matrices, laid out on the tiles."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ipusim.ir.layout import offsets_of

from ...operators.matrix import Matrix
from ...problems.sources import rows_of_entries, with_values
from ...tiling.distribution import Distribution
from ...tiling.tiled import TiledCsr

_POWER_STEPS = 15
_SAFETY = 1.1
# Singular values below this are those of a null space, as in a pure Neumann problem.
_NULL_SPACE = 1e-10
# P is smoothed only if the product A P then takes at most this many multiplications for each entry of A. Meshes need
# 2 to 10; a graph with hubs needs thousands, and its coarse matrix would be dense.
_MAX_WORK_PER_ENTRY = 30
# The same for R A P, which has at most one entry for each of its multiplications.
_MAX_COARSE_WORK_PER_ENTRY = 60


class _Aggregates(NamedTuple):
    membership: sparse.csr_array
    """A one in each row's aggregate; a row with no strong coupling is in none."""
    roots: np.ndarray
    strong: np.ndarray
    """For each stored entry."""


class Hierarchy:
    """Level l has the matrix A{l}, and R{l} and P{l} to and from the next; the last is a dense "coarse inverse".

    P = (I - 4 / (3 rho) D^-1 F) T, where T cuts the constant vector into aggregates, F is A with its weak couplings
    moved onto the diagonal, and rho is the spectral radius of D^-1 F. R is P's transpose, and the next matrix R A P.
    A coarse row lives on the tile of its aggregate's root.

    Aggregates have two rows or more, so each level is at most half the last. Coarsening also ends, with no inverse, at
    a level that has no strong couplings. Where the next matrix might fill up, as around the hubs of a graph, P is T.
    """

    def __init__(self, A: Matrix, threshold: float, coarse_rows: int, changeable: bool) -> None:
        self._fine = A
        self._threshold = threshold
        self._coarse_rows = coarse_rows
        self._changeable = changeable
        self._aggregates: list[_Aggregates] = []
        self._is_smoothed: list[bool] = []
        self._tiled: dict[str, TiledCsr] = {}
        self.refresh()
        fine = A.distribution
        for level, (_, roots, _) in enumerate(self._aggregates):
            if not len(roots):
                break
            name = f"A{level + 1}" if f"A{level + 1}" in self._matrices else "coarse inverse"
            coarse = Distribution.for_matrix(self._matrices[name], fine.owners[roots], len(fine.counts))
            for key, *sides in ((name, coarse), (f"R{level}", coarse, fine), (f"P{level}", fine, coarse)):
                self._tiled[key] = TiledCsr(self._matrices[key], *sides)
            fine = coarse

    def parts(self) -> Iterator[tuple[str, TiledCsr]]:
        for name, tiled in self._tiled.items():
            yield name, tiled.with_values(self._matrices[name])

    def refresh(self) -> None:
        """Compute all values from the matrix's present ones. Aggregates, and so patterns, are chosen only once."""
        self._matrices: dict[str, sparse.csr_array] = {}
        self.radii: list[float] = []
        A = self._fine.to_host()
        exponents = np.broadcast_to(self._fine.scaling.columns, A.shape[0])
        smooth = np.ldexp(1.0, np.maximum(exponents.min() - exponents, -400))
        for level in itertools.count():
            diagonal = A.diagonal()
            inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal != 0)
            self.radii.append(_spectral_radius(A, inverse))
            if level == len(self._aggregates):
                self._aggregates.append(_aggregate(A, self._threshold))
            membership, roots, strong = self._aggregates[level]
            if not len(roots):
                return
            sizes = np.sqrt(membership.T @ smooth**2)
            tentative = with_values(membership, (smooth[membership.nonzero()[0]] / sizes[membership.indices]))
            F = A if strong.all() else _filtered(A, strong, smooth)
            damping = 4 / 3 * _SAFETY / (self.radii[-1] if F is A else _spectral_radius(F, inverse))
            jacobi = with_values(F, -damping * np.repeat(inverse, np.diff(F.indptr)) * F.data)
            P = self._product(_plus_diagonal(jacobi, np.ones(A.shape[0])), tentative)
            if level == len(self._is_smoothed):
                self._is_smoothed.append(_has_bounded_fill(A, P))
            if not self._is_smoothed[level]:
                P = tentative
            R = P.T.tocsr()
            A, smooth = self._product(R, self._product(A, P)), sizes
            self._matrices |= {f"P{level}": P, f"R{level}": R}
            if A.shape[0] <= self._coarse_rows:
                self._matrices["coarse inverse"] = _dense_inverse(A)
                return
            self._matrices[f"A{level + 1}"] = A

    def _product(self, left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
        """SciPy drops entries that come out as zero. An imaginary part keeps their places if values may change."""
        if not self._changeable:
            return (left @ right).sorted_indices()
        places = with_values(left, np.ones(left.nnz)) @ with_values(right, np.ones(right.nnz))
        marked = (left @ right + 1j * places).sorted_indices()
        return with_values(marked, marked.data.real.copy())


def _has_bounded_fill(A: sparse.csr_array, P: sparse.csr_array) -> bool:
    """Whether R A P is sure to be sparse, judged from the lengths of the rows alone."""
    if P.shape[1] ** 2 <= A.nnz:
        return True
    lengths = np.diff(P.indptr).astype(np.float64)
    work_by_row = with_values(A, np.ones(A.nnz)) @ lengths
    longest_rows = np.minimum(work_by_row, P.shape[1])
    is_cheap = work_by_row.sum() <= _MAX_WORK_PER_ENTRY * A.nnz
    return bool(is_cheap and lengths @ longest_rows <= _MAX_COARSE_WORK_PER_ENTRY * A.nnz)


def _aggregate(A: sparse.csr_array, threshold: float) -> _Aggregates:
    from pyamg.aggregation import standard_aggregation

    row = rows_of_entries(A)
    scale = np.sqrt(np.abs(A.diagonal()))
    scale[scale == 0] = 1
    sizes = np.where(row == A.indices, 0, np.abs(A.data) / scale[row] / scale[A.indices])
    largest = np.zeros(A.shape[0])
    np.maximum.at(largest, row, sizes)
    strong = (sizes > threshold * np.sqrt(largest[row] * largest[A.indices])) | (row == A.indices)
    graph = with_values(A, strong.astype(np.float32))
    graph = (graph + graph.T).tocsr()
    graph.indices, graph.indptr = graph.indices.astype(np.int32), graph.indptr.astype(np.int32)
    membership, roots = standard_aggregation(graph)
    return _Aggregates(sparse.csr_array(membership, dtype=np.float64), roots, strong)


def _filtered(A: sparse.csr_array, strong: np.ndarray, smooth: np.ndarray) -> sparse.csr_array:
    """The strong entries, with the diagonal changed so that the product with `smooth` stays the same."""
    kept = sparse.csr_array((A.data[strong], A.indices[strong], offsets_of(strong)[A.indptr]), shape=A.shape)
    return _plus_diagonal(kept, (with_values(A, np.where(strong, 0, A.data)) @ smooth) / smooth)


def _spectral_radius(A: sparse.csr_array, inverse_diagonal: np.ndarray) -> float:
    """An upper estimate for D^-1 A: the power method with a margin, or Gershgorin's bound if that is lower."""
    bound = float((np.abs(inverse_diagonal) * abs(A).sum(axis=1)).max())
    half = np.sqrt(np.abs(inverse_diagonal))
    v, growth = np.random.default_rng(0).standard_normal(A.shape[0]), 1.0
    for _ in range(_POWER_STEPS):
        v = half * (A @ (half * v)) / growth
        growth = float(np.sqrt(np.square(v).sum())) or 1.0
    return min(bound, _SAFETY * growth) or 1.0


def _plus_diagonal(A: sparse.csr_array, diagonal: np.ndarray) -> sparse.csr_array:
    """With no entry dropped for being zero."""
    marked = with_values(A, A.data + 1j) + sparse.diags_array(diagonal + 1j, format="csr")
    return with_values(marked, marked.data.real.copy())


def _dense_inverse(A: sparse.csr_array) -> sparse.csr_array:
    rows = A.shape[0]
    scale = 1 / np.sqrt(np.where(A.diagonal() != 0, np.abs(A.diagonal()), 1))
    inverse = scale[:, None] * np.linalg.pinv(np.nan_to_num(scale[:, None] * A.toarray() * scale), _NULL_SPACE) * scale
    return with_values(sparse.csr_array(np.ones((rows, rows))), inverse.ravel())
