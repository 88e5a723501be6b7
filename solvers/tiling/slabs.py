"""Slabs: runs of consecutive tiles, which are the blocks of all stages that come after the partition."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.ir.layout import offsets_of
from ipusim.runtime.stages import Held

from ..problems.blocks import RowBlocks, block_count, even_bounds


@dataclass(frozen=True)
class Places:
    """A `Distribution` that stages can reach. With no `order` and `positions`, elements are numbered as stored."""

    counts: np.ndarray
    order: Held[np.ndarray] | None = None
    positions: Held[np.ndarray] | None = None

    @property
    def offsets(self) -> np.ndarray:
        return offsets_of(self.counts)

    def elements(self, span: slice) -> np.ndarray:
        """The numbers of the elements at these storage positions."""
        return np.arange(span.start, span.stop) if self.order is None else self.order.get()[span]


@dataclass(frozen=True)
class Slabs:
    """A matrix with its rows and columns in storage order. Slab s has the rows of tiles `edges[s]` up to the next."""

    source: RowBlocks
    rows: Places
    columns: Places
    edges: np.ndarray

    @staticmethod
    def of(source: RowBlocks, rows: Places, columns: Places, most: int | None = None) -> "Slabs":
        count = block_count(source.nnz)
        return Slabs(source, rows, columns, even_bounds(rows.offsets, min(count, most or count)))

    @property
    def count(self) -> int:
        return len(self.edges) - 1

    @property
    def bounds(self) -> np.ndarray:
        """The storage position at which each slab begins, and the end of the last."""
        return np.asarray(self.rows.offsets[self.edges])

    def tiles(self, number: int) -> slice:
        return slice(int(self.edges[number]), int(self.edges[number + 1]))

    def span(self, number: int) -> slice:
        return slice(*self.bounds[number : number + 2].tolist())

    def slab(self, number: int) -> sparse.csr_array:
        """A copy. The entries of a row keep the source's order, so its columns need not ascend."""
        block = self.source.rows(self.rows.elements(self.span(number)))
        if self.columns.positions:
            _renumber(block.indices, self.columns.positions.get())
        return block


@compiled
def _renumber(indices: np.ndarray, numbers: np.ndarray) -> None:
    for entry in range(len(indices)):
        indices[entry] = numbers[indices[entry]]
