"""Smoothed aggregation of nodes with several unknowns, for any near-null space and measure of strength."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ...operators.matrix import Matrix
from ...problems.nodes import Nodes
from ...problems.sources import rows_of_entries, with_values
from .algebra import (
    SAFETY,
    membership,
    ones_of,
    product,
    reciprocal,
    restricted,
    rows_scaled,
    selected,
    spectral_radius,
)
from .levels import LEAST_COARSENING, Coarsening, Step, constant_of
from .strength import Measure, coupling_sizes, is_strong

# A vector adds nothing to an aggregate if less than this share of it lies outside the span of those before it.
_DEPENDENT = 1e-7
# P is smoothed only if A P then takes at most this many multiplications for each entry of A and each near-null vector.
# Meshes need 2 to 10. A graph with hubs needs thousands, and its coarse matrix would be dense.
_MAX_WORK = 30


@dataclass
class _Choices:
    aggregates: np.ndarray
    """For each row. One with no strong coupling is in none, which is written as -1."""
    roots: np.ndarray
    strong: np.ndarray | None
    """For each entry, where weak ones are left out of the smoothing of P."""
    kept: np.ndarray | None = None
    """For each aggregate and near-null vector, whether that gives a coarse unknown."""
    is_smoothed: bool | None = None


class Aggregation(Coarsening):
    """Smoothed aggregation (Vanek, Mandel and Brezina 1996) with the near-null vectors B.

    Strongly coupled nodes form aggregates; a coupling's size is the Frobenius norm of its block of sizes. On each
    aggregate B = Q R. The Q's are the blocks of the tentative T, and the R's are the next level's B, so that each
    level holds B exactly. An aggregate is a node of the next level. P = (I - 4 / (3 rho) D^-1 A) T, and the next matrix
    is P^T A P. With one vector, weak couplings are first moved onto the diagonal, in a way that keeps A B.

    The `vectors` are in the user's units. By default they are the translations of the nodes.
    """

    def __init__(
        self, nodes: Nodes, vectors: np.ndarray | None, measure: Measure, threshold: float, keep_zeros: bool
    ) -> None:
        super().__init__(keep_zeros)
        self._fine_nodes = nodes
        self._given = nodes.translations() if vectors is None else vectors / np.abs(vectors).max(axis=0)
        self._measure = measure
        self._threshold = threshold
        self._choices: list[_Choices] = []

    def start(self, A: Matrix) -> None:
        self._vectors = self._given * constant_of(A)[:, None]
        self._nodes = self._fine_nodes.of_row

    def step(self, level: int, A: sparse.csr_array, radius: float) -> Step | None:
        if level == len(self._choices):
            self._choices.append(self._aggregate(A, radius))
        choices = self._choices[level]
        if not len(choices.roots):
            return None
        tentative, coarse_vectors, coarse_nodes = self._tentative(choices)
        if not 0 < len(coarse_nodes) <= LEAST_COARSENING * A.shape[0]:
            return None
        P = self._smoothed(A, tentative, choices, radius)
        R = P.T.tocsr()
        coarse = product(R, product(A, P, self.keep_zeros), self.keep_zeros)
        self._vectors, self._nodes = coarse_vectors, coarse_nodes
        return Step(P, R, coarse, choices.roots[coarse_nodes])

    def _aggregate(self, A: sparse.csr_array, radius: float) -> _Choices:
        from pyamg.aggregation import standard_aggregation

        count = int(self._nodes.max()) + 1
        is_scalar = self._vectors.shape[1] == 1 and count == A.shape[0]
        # The other measures compare the elements of one smooth vector, which the components of a node do not have.
        measure = self._measure if is_scalar else "symmetric"
        sizes = with_values(A, coupling_sizes(A, measure, self._vectors[:, 0], radius))
        if count < A.shape[0]:
            by_node = membership(self._nodes, count)
            sizes = (by_node.T.tocsr() @ (sizes.power(2) @ by_node)).sqrt()
        strong = is_strong(sizes, self._threshold)
        graph = ones_of(selected(sizes, strong))
        graph = (graph + graph.T).tocsr()
        graph.sort_indices()
        graph.indices, graph.indptr = graph.indices.astype(np.int32), graph.indptr.astype(np.int32)
        members, root_nodes = standard_aggregation(graph)
        aggregate_of_node = np.full(count, -1)
        nodes, aggregates = members.nonzero()
        aggregate_of_node[nodes] = aggregates
        row_of_node = np.zeros(count, np.int64)
        row_of_node[self._nodes] = np.arange(A.shape[0])
        kept_entries = (restricted(graph, A).data > 0) | (rows_of_entries(A) == A.indices) if is_scalar else None
        return _Choices(aggregate_of_node[self._nodes], row_of_node[root_nodes], kept_entries)

    def _tentative(self, choices: _Choices) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """T, the next level's vectors, and its rows' nodes. Gram-Schmidt runs on all aggregates at once."""
        count = len(choices.roots)
        rows = np.flatnonzero(choices.aggregates >= 0)
        aggregate = choices.aggregates[rows]
        Q = self._vectors[rows].T.copy()
        is_independent = np.empty((count, len(Q)), bool)
        for number, vector in enumerate(Q):
            first_norms = np.sqrt(np.bincount(aggregate, vector**2, count))
            for earlier in 2 * list(Q[:number]):
                vector -= np.bincount(aggregate, earlier * vector, count)[aggregate] * earlier
            norms = np.sqrt(np.bincount(aggregate, vector**2, count))
            is_independent[:, number] = norms > _DEPENDENT * first_norms
            is_kept = (is_independent if choices.kept is None else choices.kept)[:, number]
            vector *= (reciprocal(norms) * is_kept)[aggregate]
        if choices.kept is None:
            choices.kept = is_independent

        coarse_nodes = np.nonzero(choices.kept)[0]
        coarse_rows = np.cumsum(choices.kept).reshape(choices.kept.shape) - 1
        is_stored = choices.kept[aggregate] & (self.keep_zeros | (Q.T != 0))
        places = rows[np.nonzero(is_stored)[0]].astype(np.int32), coarse_rows[aggregate][is_stored].astype(np.int32)
        T = sparse.csr_array((Q.T[is_stored], places), shape=(len(choices.aggregates), len(coarse_nodes)))
        return T, T.T @ self._vectors, coarse_nodes

    def _smoothed(self, A: sparse.csr_array, T: sparse.csr_array, choices: _Choices, radius: float) -> sparse.csr_array:
        if choices.is_smoothed is False:
            return T
        inverse = reciprocal(A.diagonal())
        F = A
        if choices.strong is not None and not choices.strong.all():
            F = _filtered(A, choices.strong, self._vectors[:, 0])
            radius = spectral_radius(F, sparse.diags_array(inverse, format="csr"))
        jacobi = rows_scaled(F, -4 / 3 * SAFETY / radius * inverse)
        jacobi.data[rows_of_entries(F) == F.indices] += 1
        P = product(jacobi, T, self.keep_zeros)
        if choices.is_smoothed is None:
            work = np.diff(P.indptr).astype(np.int64)[A.indices].sum()
            choices.is_smoothed = bool(P.shape[1] ** 2 <= A.nnz or work <= _MAX_WORK * A.nnz * self._vectors.shape[1])
        return P if choices.is_smoothed else T


def _filtered(A: sparse.csr_array, strong: np.ndarray, smooth: np.ndarray) -> sparse.csr_array:
    """The strong entries, with the diagonal changed so that the product with `smooth` stays the same."""
    F = selected(A, strong)
    lost = (selected(A, ~strong) @ smooth) * reciprocal(smooth)
    on_diagonal = rows_of_entries(F) == F.indices
    F.data[on_diagonal] += lost[F.indices[on_diagonal]]
    return F
