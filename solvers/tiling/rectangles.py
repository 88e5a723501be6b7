"""A matrix of any shape on the tiles: where its rows and its columns lie."""

import numpy as np
from scipy import sparse

from ipusim.ir.layout import expand_ranges
from ipusim.machine import Machine
from ipusim.runtime.stages import Workers

from ..problems.sources import with_values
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


def score_rectangle(forward: TiledCsr, backward: TiledCsr, tiles_per_ipu: int) -> PartitionScore:
    """For one product with a matrix and one with its transpose."""
    both = forward.patterns, backward.patterns
    entries = np.sum([each.local.entry_counts + each.boundary.entry_counts for each in both], axis=0)
    halos = np.array([each.halo_counts for each in both])
    inter_ipu_values = 0
    for patterns, source in zip(both, (backward.distribution, forward.distribution), strict=True):
        blocks = patterns.halo_blocks
        senders = segment_numbers(source.counts)[expand_ranges(blocks.source, blocks.length)]
        readers = segment_numbers(patterns.halo_counts)[expand_ranges(blocks.target, blocks.length)]
        inter_ipu_values += int(np.count_nonzero(senders // tiles_per_ipu != readers // tiles_per_ipu))
    return PartitionScore(
        tiles_used=int(np.count_nonzero(entries)),
        imbalance=float(entries.max() / entries.mean()),
        halo_values=int(halos.sum()),
        largest_halo=int(halos.max()),
        inter_ipu_values=inter_ipu_values,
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
