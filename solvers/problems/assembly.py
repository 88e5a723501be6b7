"""Blocks of rows from entries that other blocks have made, as in a transpose or in a file in any order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.ir.layout import offsets_of
from ipusim.runtime.stages import Held, Workers

from .blocks import HeldBlocks, index_type, unchecked_csr


class Share(NamedTuple):
    """Some entries of a matrix: `lengths[k]` of them, in turn, for row `rows[k]`. The rows ascend."""

    rows: np.ndarray
    lengths: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @staticmethod
    def of(matrix: sparse.csr_array, rows: np.ndarray) -> "Share":
        """The entries of a matrix whose row k stands for `rows[k]`."""
        return Share(rows, np.diff(matrix.indptr), matrix.indices, matrix.data)

    def blocks_touched(self, bounds: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.diff(np.searchsorted(self.rows, bounds)))

    def between(self, first: int, stop: int) -> "Share":
        begin, end = np.searchsorted(self.rows, (first, stop))
        skipped = int(self.lengths[:begin].sum())
        entries = slice(skipped, skipped + int(self.lengths[begin:end].sum()))
        return Share(self.rows[begin:end], self.lengths[begin:end], self.columns[entries], self.values[entries])


@dataclass(frozen=True)
class Assembly:
    """The sum of `shares`, in blocks with these `bounds`. `touched` has the blocks in which each share has rows.

    Rows and columns of the shares count from `first_index`. Entries in one place are added in the order of the shares.
    """

    shares: Sequence[Held[Share]]
    touched: Sequence[np.ndarray]
    bounds: np.ndarray
    columns: int
    keeps_zeros: bool = True
    first_index: int = 0

    def run(self, name: str, workers: Workers) -> HeldBlocks:
        sizes, blocks = workers.run(name, partial(Assembly._block, self), len(self.bounds) - 1)
        return HeldBlocks((int(self.bounds[-1]), self.columns), sum(sizes), self.bounds, workers, blocks)

    def _block(self, number: int) -> tuple[int, sparse.csr_array]:
        first, stop = self.bounds[number : number + 2] + self.first_index
        senders = [share for share, blocks in zip(self.shares, self.touched, strict=True) if number in blocks]
        parts = [share.get().between(first, stop) for share in senders]
        lengths = np.zeros(stop - first, np.int64)
        for part in parts:
            lengths[part.rows - first] += part.lengths
        starts = offsets_of(lengths)
        indices = np.empty(starts[-1], index_type(max(starts[-1], self.columns)))
        data = np.empty(starts[-1], parts[0].values.dtype if parts else np.float64)
        ends = starts[:-1].copy()
        for part in parts:
            _append(*part, first, self.first_index, ends, indices, data)
        block = unchecked_csr(data, indices, starts, (stop - first, self.columns))
        block.sum_duplicates()
        if not self.keeps_zeros:
            block.eliminate_zeros()
        return block.nnz, block


@compiled
def _append(
    rows: np.ndarray,
    lengths: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    first_row: int,
    first_column: int,
    ends: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    entry = 0
    for k in range(len(rows)):
        end = ends[rows[k] - first_row]
        for step in range(lengths[k]):
            indices[end + step] = columns[entry + step] - first_column
            data[end + step] = values[entry + step]
        ends[rows[k] - first_row] = end + lengths[k]
        entry += lengths[k]
