"""From a partition to storage order, and from a stored matrix to its tile-local form."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ipusim.ir.layout import Blocks, expand_ranges, offsets_of

from .patterns import Patterns, Values, compress_rows, segment_numbers, segment_starts

_MASK_BITS = 62


@dataclass(frozen=True, eq=False)
class Distribution:
    """Where the elements of a vector live: storage position p holds element `order[p]`, tile after tile."""

    order: np.ndarray
    counts: np.ndarray

    @staticmethod
    def for_matrix(A: sparse.csr_array, owners: np.ndarray, tiles: int) -> "Distribution":
        """Interior rows first, then separators grouped by the set of tiles that read them.

        A neighbour then reads a few contiguous blocks. The groups follow a Gray code, which joins many of those.
        """
        rows = A.shape[0]
        readers = np.repeat(owners, np.diff(A.indptr))
        crossing = readers != owners[A.indices]
        separators, readers = A.indices[crossing], readers[crossing]
        links, link_of_entry = np.unique(owners[separators] * tiles + readers, return_inverse=True)
        neighbour_number = np.arange(len(links)) - np.searchsorted(links, links // tiles * tiles)
        groups = np.zeros(rows, np.int64)
        np.bitwise_or.at(groups, separators, 1 << (neighbour_number[link_of_entry] % _MASK_BITS))
        for shift in (1, 2, 4, 8, 16, 32):
            groups ^= groups >> shift
        return Distribution(np.lexsort((groups, owners)), np.bincount(owners, minlength=tiles))

    @cached_property
    def positions(self) -> np.ndarray:
        positions = np.empty(len(self.order), np.int64)
        positions[self.order] = np.arange(len(self.order))
        return positions

    @cached_property
    def owners(self) -> np.ndarray:
        return segment_numbers(self.counts)[self.positions]

    def ranks(self) -> np.ndarray:
        ranks = np.empty(len(self.order), np.int64)
        ranks[np.lexsort((self.order, segment_numbers(self.counts)))] = np.arange(len(self.order))
        return ranks - segment_starts(self.counts)


class SplitMatrix:
    """The patterns of a CSR matrix with sorted columns, and the way to its values in their order.

    With no distribution of the `columns`, the matrix is square and its diagonal is kept apart.
    """

    def __init__(self, A: sparse.csr_array, rows: Distribution, columns: Distribution | None = None) -> None:
        self._diagonal_order = rows.order if columns is None else None
        columns = columns or rows
        lengths = np.diff(A.indptr)[rows.order]
        entries = expand_ranges(A.indptr[rows.order], lengths)
        row, position = segment_numbers(lengths), columns.positions[A.indices[entries]]
        if self._diagonal_order is not None:
            beside = row != position
            entries, row, position = entries[beside], row[beside], position[beside]

        tile = segment_numbers(rows.counts)[row]
        column = position - offsets_of(columns.counts)[tile]
        in_halo = (column < 0) | (column >= columns.counts[tile])
        width = A.shape[1]
        cells, cell_of_entry = np.unique(tile[in_halo] * width + position[in_halo], return_inverse=True)
        halo_counts = np.bincount(cells // width, minlength=len(rows.counts))
        column[in_halo] = cell_of_entry - offsets_of(halo_counts)[tile[in_halo]]

        local, boundary, boundary_rows = compress_rows(rows.counts, row, column, in_halo)
        self.patterns = Patterns(local, boundary, boundary_rows, halo_counts, _runs(cells % width), rows.ranks())
        # For each value of these two parts, its place in the matrix's `data`.
        self.local_entries = entries[~in_halo]
        self.boundary_entries = entries[in_halo]

    def values(self, A: sparse.csr_array) -> Values:
        """The values of a matrix that has the same stored positions as the first."""
        diagonal = None if self._diagonal_order is None else A.diagonal()[self._diagonal_order]
        return Values(diagonal, A.data[self.local_entries], A.data[self.boundary_entries])

    def diagonal_entries(self, A: sparse.csr_array) -> np.ndarray:
        """For each row in storage order, the place of its diagonal entry in A's `data`, or -1 if it stores none."""
        on_diagonal = np.flatnonzero(segment_numbers(np.diff(A.indptr)) == A.indices)
        places = np.full(A.shape[0], -1)
        places[A.indices[on_diagonal]] = on_diagonal
        return places[self._diagonal_order]

    def data(self, A: sparse.csr_array, values: Values) -> np.ndarray:
        """The opposite of `values`: the `data` of a matrix with A's positions and these values."""
        data = np.zeros(A.nnz)
        data[self.local_entries] = values.local
        data[self.boundary_entries] = values.boundary
        if values.diagonal is not None:
            places = self.diagonal_entries(A)
            data[places[places >= 0]] = values.diagonal[places >= 0]
        return data


def _runs(sources: np.ndarray) -> Blocks:
    first = np.flatnonzero(np.diff(sources, prepend=-2) != 1)
    return Blocks(sources[first], first, np.diff(first, append=len(sources)))
