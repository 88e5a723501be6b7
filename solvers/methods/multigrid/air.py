"""Multigrid by approximate ideal restriction, for convection."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ...operators.matrix import Matrix
from ...problems.scaling import row_maxima
from ...problems.sources import rows_of_entries, with_values
from .algebra import ones_of, product, reciprocal, restricted, rows_scaled, selected
from .levels import LEAST_COARSENING, Coarsening, Step, constant_of

# R reaches the fine points whose couplings are above this share of their row's largest, and then theirs.
REACH = 0.05
# At most this many of them, which bounds the work for each row and the density of the next matrix.
MAX_NEIGHBOURS = 16
# A fine point is interpolated from this many coarse ones.
INTERPOLATION_POINTS = 2
# A coarse entry below this share of its row's diagonal is moved onto that.
NEGLIGIBLE = 1e-3
# The small systems are solved for about this many entries at a time.
_BATCH_ENTRIES = 1 << 20


@dataclass
class _Choices:
    is_coarse: np.ndarray
    interpolating: np.ndarray
    """For each entry of A, whether its row is interpolated from its column."""
    neighbours: sparse.csr_array
    """For each coarse point, the fine ones that its row of R reaches."""
    kept: np.ndarray | None = None
    """For each entry of R A P."""


class IdealRestriction(Coarsening):
    """Local AIR (Manteuffel, Ruge and Southworth 2018).

    The rows are split into coarse and fine points, C and F, as by Ruge and Stueben (1987). With the ideal restriction
    R = [-A_CF A_FF^-1, I], the coarse correction leaves no error on C whatever P is, and relaxation on F removes the
    rest. Each row of R is computed with A_FF cut down to the fine points within two strong couplings. That is nearly
    exact where the flow makes A nearly triangular. P takes a mean of the most strongly coupled coarse points.
    """

    def __init__(self, threshold: float, keep_zeros: bool) -> None:
        super().__init__(keep_zeros)
        self._threshold = threshold
        self._choices: list[_Choices] = []

    def start(self, A: Matrix) -> None:
        self._constant = constant_of(A)

    def is_coarse(self, level: int) -> np.ndarray:
        return self._choices[level].is_coarse

    def step(self, level: int, A: sparse.csr_array, radius: float) -> Step | None:
        # In the user's units, a constant is smooth. The coarse levels inherit those.
        plain = with_values(A, A.data * self._constant[A.indices]) if level == 0 else A
        if level == len(self._choices):
            self._choices.append(self._choose(plain))
        choices = self._choices[level]
        roots = np.flatnonzero(choices.is_coarse)
        if not 0 < len(roots) <= LEAST_COARSENING * A.shape[0]:
            return None
        P = _interpolation(plain, choices)
        R = _restriction(plain, roots, choices.neighbours)
        if level == 0:
            P = rows_scaled(P, self._constant)
        coarse = product(R, product(A, P, self.keep_zeros), self.keep_zeros)
        return Step(P, R, _thinned(coarse, choices), roots)

    def _choose(self, A: sparse.csr_array) -> _Choices:
        from pyamg.classical.split import RS

        row = rows_of_entries(A)
        beside = np.where(row == A.indices, 0, A.data)
        pull = np.maximum(-beside * np.sign(A.diagonal())[row], 0)
        is_strong = (pull > 0) & (pull >= self._threshold * row_maxima(A, pull, 0)[row])
        graph = ones_of(selected(A, is_strong))
        graph.indices, graph.indptr = graph.indices.astype(np.int32), graph.indptr.astype(np.int32)
        is_coarse = RS(graph, second_pass=True).astype(bool)

        offers = np.where(is_strong & ~is_coarse[row] & is_coarse[A.indices], pull, 0)
        interpolating = _among_largest(with_values(A, offers), INTERPOLATION_POINTS)
        shares = np.abs(beside) * reciprocal(row_maxima(A, np.abs(beside), 0))[row]
        to_fine = selected(with_values(A, shares), (shares >= REACH) & ~is_coarse[A.indices])
        to_fine = selected(to_fine, _among_largest(to_fine, MAX_NEIGHBOURS))
        near = to_fine[is_coarse]
        reached = (near + near @ to_fine).sorted_indices()
        return _Choices(is_coarse, interpolating, selected(reached, _among_largest(reached, MAX_NEIGHBOURS)))


def _among_largest(A: sparse.csr_array, count: int) -> np.ndarray:
    """For each entry, whether it is positive and one of the `count` largest of its row."""
    row = rows_of_entries(A)
    is_positive = A.data > 0
    is_crowded = np.bincount(row[is_positive], minlength=A.shape[0]) > count
    rivals = np.flatnonzero(is_positive & is_crowded[row])
    order = rivals[np.lexsort((-A.data[rivals], row[rivals]))]
    ranks = np.arange(len(order)) - np.searchsorted(row[order], row[order])
    is_positive[order[ranks >= count]] = False
    return np.asarray(is_positive)


def _interpolation(A: sparse.csr_array, choices: _Choices) -> sparse.csr_array:
    weights = abs(selected(A, choices.interpolating))
    weights = rows_scaled(weights, reciprocal(weights.sum(axis=1)))
    roots = np.flatnonzero(choices.is_coarse)
    numbers = np.cumsum(choices.is_coarse) - 1
    rows = np.concatenate([rows_of_entries(weights), roots])
    columns = numbers[np.concatenate([weights.indices, roots])]
    return _from_entries(np.concatenate([weights.data, np.ones(len(roots))]), rows, columns, (A.shape[0], len(roots)))


def _restriction(A: sparse.csr_array, roots: np.ndarray, neighbours: sparse.csr_array) -> sparse.csr_array:
    """For the coarse point c with the neighbours N, the weights w solve w A[N, N] = -A[c, N]."""
    weights = -restricted(A[roots], neighbours).data
    lengths = np.diff(neighbours.indptr)
    for length in np.unique(lengths[lengths > 0]):
        starts = neighbours.indptr[:-1][lengths == length]
        for batch in np.array_split(starts, 1 + len(starts) * int(length) ** 2 // _BATCH_ENTRIES):
            entries = batch[:, None] + np.arange(length)
            points = neighbours.indices[entries]
            columns, rows = np.broadcast_arrays(points[:, :, None], points[:, None, :])
            transposes = A[rows.ravel(), columns.ravel()].reshape(rows.shape)
            weights[entries] = _solved(transposes, weights[entries][:, :, None])[:, :, 0]
    rows = np.concatenate([rows_of_entries(neighbours), np.arange(len(roots))])
    columns = np.concatenate([neighbours.indices, roots])
    return _from_entries(np.concatenate([weights, np.ones(len(roots))]), rows, columns, neighbours.shape)


def _solved(matrices: np.ndarray, sides: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.solve(matrices, sides)
    except np.linalg.LinAlgError:
        return np.asarray(np.linalg.pinv(np.nan_to_num(matrices)) @ sides)


def _thinned(A: sparse.csr_array, choices: _Choices) -> sparse.csr_array:
    row = rows_of_entries(A)
    if choices.kept is None:
        choices.kept = np.abs(A.data) >= NEGLIGIBLE * np.abs(A.diagonal())[row]
    thin = selected(A, choices.kept)
    on_diagonal = rows_of_entries(thin) == thin.indices
    lost = np.bincount(row[~choices.kept], A.data[~choices.kept], A.shape[0])
    thin.data[on_diagonal] += lost[thin.indices[on_diagonal]]
    return thin


def _from_entries(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]
) -> sparse.csr_array:
    return sparse.csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)
