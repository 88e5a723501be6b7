"""A matrix of any shape on the tiles: where its rows and its columns lie, and the steps of a product with it."""

import numpy as np
from scipy import sparse

from ipusim.ir.layout import expand_ranges
from ipusim.machine import Machine
from ipusim.runtime.stages import Workers

from ..problems.sources import rows_of_entries, with_values
from .distribution import Distribution
from .partition import PartitionScore, checked_owners
from .patterns import segment_numbers
from .tiled import Partition, TiledCsr, place

# A row or column with more entries, such as a regression's constant term, belongs to no one part of the matrix.
_LONG = 512


def place_rectangle(
    A: sparse.csr_array, machine: Machine, tiles: int, partition: Partition | None, workers: Workers
) -> tuple[Distribution, Distribution]:
    """The distributions of A x and of x. A method cuts the graph whose vertices are the rows and the columns."""
    rows = A.shape[0]
    graph = sparse.block_array([[None, A], [A.T, None]], format="csr")
    if isinstance(partition, np.ndarray):
        owners = _with_columns(A, checked_owners(partition, rows, tiles, "partition"))
    elif partition == "blocks":
        owners = _with_columns(A, np.arange(rows) * min(rows, tiles) // rows)
    else:
        owners = _cut(graph, machine, tiles, partition, workers)
    order = Distribution.for_matrix(graph, owners, tiles).order
    of_rows = Distribution(order[order < rows], np.bincount(owners[:rows], minlength=tiles))
    of_columns = Distribution(order[order >= rows] - rows, np.bincount(owners[rows:], minlength=tiles))
    return of_rows, of_columns


class Product:
    """The `steps` by which to multiply, one after another, for a product with A.

    That is A itself, unless it has long rows, whose tiles would need a copy of most of x. Then each tile first sums
    its own elements' terms of every row, and the second step adds up those sums. `sources` are the distributions of
    the vectors that the steps multiply.
    """

    def __init__(self, A: sparse.csr_array, rows: Distribution, columns: Distribution) -> None:
        if np.diff(A.indptr).max() <= _LONG:
            self._entry_order: np.ndarray | slice = slice(None)
            self.steps = [TiledCsr(A, rows, columns)]
            self.sources = [columns]
            return
        height = A.shape[0]
        keys = columns.owners[A.indices] * height + rows_of_entries(A)
        self._entry_order = np.argsort(keys, kind="stable")
        sums, starts = np.unique(keys[self._entry_order], return_index=True)
        numbers = np.arange(len(sums))
        arrays = A.data[self._entry_order], A.indices[self._entry_order], np.append(starts, A.nnz)
        terms = sparse.csr_array(arrays, shape=(len(sums), A.shape[1]))
        totals = sparse.csr_array((np.ones(len(sums)), (sums % height, numbers)), shape=(height, len(sums)))
        between = Distribution(numbers, np.bincount(sums // height, minlength=len(rows.counts)))
        self.steps = [TiledCsr(terms, between, columns), TiledCsr(totals, rows, between)]
        self.sources = [columns, between]

    def update(self, A: sparse.csr_array) -> None:
        """Take new values on the same pattern."""
        first = self.steps[0]
        self.steps[0] = first.with_values(with_values(first.matrix, A.data[self._entry_order]))


def score_products(products: list[Product], tiles_per_ipu: int) -> PartitionScore:
    """For one of each of these products."""
    steps = [pair for product in products for pair in zip(product.steps, product.sources, strict=True)]
    entries = np.sum([step.patterns.local.entry_counts + step.patterns.boundary.entry_counts for step, _ in steps], 0)
    halos = np.array([step.patterns.halo_counts for step, _ in steps])
    inter_ipu_values = 0
    for step, source in steps:
        blocks = step.patterns.halo_blocks
        senders = segment_numbers(source.counts)[expand_ranges(blocks.source, blocks.length)]
        readers = segment_numbers(step.patterns.halo_counts)[expand_ranges(blocks.target, blocks.length)]
        inter_ipu_values += np.count_nonzero(senders // tiles_per_ipu != readers // tiles_per_ipu)
    return PartitionScore(
        tiles_used=int(np.count_nonzero(entries)),
        imbalance=float(entries.max() / entries.mean()),
        halo_values=int(halos.sum()),
        largest_halo=int(halos.max()),
        inter_ipu_values=int(inter_ipu_values),
    )


def _cut(graph: sparse.csr_array, machine: Machine, tiles: int, method: str | None, workers: Workers) -> np.ndarray:
    """Vertices with many neighbours are dealt out in turn, and so are those that have no others."""
    is_short = np.diff(graph.indptr) <= _LONG
    is_linked = is_short & (with_values(graph, np.ones(graph.nnz)) @ is_short > 0)
    owners = np.empty(len(is_short), np.int64)
    for chosen in (~is_short, is_short & ~is_linked):
        owners[chosen] = np.arange(chosen.sum()) * tiles // max(chosen.sum(), 1)
    if is_linked.any():
        linked = graph if is_linked.all() else graph[is_linked][:, is_linked].sorted_indices()
        owners[is_linked] = place(linked, machine, tiles, method, workers).distribution.owners
    return owners


def _with_columns(A: sparse.csr_array, row_owners: np.ndarray) -> np.ndarray:
    """Each column joins one of its rows: an early one for an early column, so that full columns are spread."""
    by_column = A.tocsc()
    columns = A.shape[1]
    lengths = np.diff(by_column.indptr)
    entries = by_column.indptr[:-1] + lengths * np.arange(columns) // columns
    return np.concatenate([row_owners, row_owners[by_column.indices[np.minimum(entries, A.nnz - 1)]]])
