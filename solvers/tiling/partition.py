"""Which tile owns each row of a stored matrix, and how good that choice is."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError
from ipusim.ir.layout import offsets_of

from ..files import as_vector
from ..problems.blocks import RowBlocks, blocks_of
from .graphs import ROW_WEIGHT, STRONGEST_EDGE
from .metis import equal_blocks, metis_owners
from .multilevel import partition_blocks
from .patterns import Patterns
from .placement import ipu_places

METHODS = ("fast", "fast-weighted", "metis", "metis-weighted", "blocks")

# Up to here METIS takes a few tenths of a second at most, so the fast methods leave the whole graph to it.
_MOST_PLAIN_ENTRIES = 400_000
# They do so too where tiles get fewer rows than this, which leaves nothing to cluster.
_FEWEST_ROWS_PER_TILE = 24


@dataclass(frozen=True)
class PartitionScore:
    tiles_used: int
    imbalance: float
    """The matrix entries on the fullest tile, over the mean of all tiles."""
    halo_values: int
    """Vector elements that cross between tiles in one product."""
    largest_halo: int
    inter_ipu_values: int
    """Those of `halo_values` that also cross between IPUs."""


def partition_rows(A: sparse.csr_array | RowBlocks, method: str, tiles: int, tiles_per_ipu: int) -> np.ndarray:
    """The tile of each row, by one of `METHODS`. The matrix's own workers do the work."""
    if method == "blocks" or tiles == 1:
        return equal_blocks(A.shape[0], tiles)
    blocks = blocks_of(A)
    return blocks.workers.once("partition", partial(_partition, blocks, method, tiles, tiles_per_ipu))


def checked_owners(values: Any, rows: int, tiles: int, name: str) -> np.ndarray:
    """A user's own partition as an integer array."""
    owners = as_vector(values, rows, name)
    wrong = (owners < 0) | (owners >= tiles) | (owners != np.floor(owners))
    if wrong.any():
        row = wrong.argmax()
        raise InputError(
            f"{name}: row {row} (counting from 0) is given to tile {owners[row]:.15g}, "
            f"but the tiles are numbered from 0 to {tiles - 1}."
        )
    return owners.astype(np.int64)


def score_partition(patterns: Patterns, tiles_per_ipu: int) -> PartitionScore:
    rows, halos = patterns.on_tiles(patterns.local.counts), patterns.on_tiles(patterns.halo_counts)
    entries = rows + patterns.on_tiles(patterns.local.entry_counts + patterns.boundary.entry_counts)
    blocks = patterns.halo_blocks.select(slice(None))
    ipu_rows, ipu_halos = (offsets_of(counts)[[*range(0, len(rows), tiles_per_ipu), -1]] for counts in (rows, halos))
    # Blocks are sorted by target, so an IPU's own halo is one stretch of them, give or take the block at each end.
    within = 0
    for ipu in range(len(ipu_rows) - 1):
        first, last = np.searchsorted(blocks.target, ipu_halos[ipu : ipu + 2])
        near = slice(max(first - 1, 0), last)
        source, target, length = blocks.source[near], blocks.target[near], blocks.length[near]
        begin = np.maximum(np.maximum(ipu_rows[ipu] - source, ipu_halos[ipu] - target), 0)
        end = np.minimum(np.minimum(ipu_rows[ipu + 1] - source, ipu_halos[ipu + 1] - target), length)
        within += int(np.maximum(end - begin, 0).sum())
    return PartitionScore(
        tiles_used=int(np.count_nonzero(rows)),
        imbalance=float(entries.max() / entries.mean()),
        halo_values=int(halos.sum()),
        largest_halo=int(halos.max()),
        inter_ipu_values=int(halos.sum()) - within,
    )


def _partition(blocks: RowBlocks, method: str, tiles: int, tiles_per_ipu: int) -> np.ndarray:
    weighted = method.endswith("-weighted")
    fast = method.startswith("fast")
    if fast and blocks.nnz > _MOST_PLAIN_ENTRIES and blocks.shape[0] >= _FEWEST_ROWS_PER_TILE * tiles:
        return partition_blocks(blocks, weighted, tiles, tiles_per_ipu)
    A = blocks.tocsr()
    graph = _coupling_graph(A, weighted)
    weights = np.diff(A.indptr).astype(np.int64) + ROW_WEIGHT
    owners = metis_owners(graph, weights, tiles, tiles_per_ipu)
    if not fast:
        return owners
    parts, within = np.divmod(owners, tiles_per_ipu)
    places = ipu_places(graph, parts, min(tiles, len(owners)), tiles_per_ipu)
    return places[parts] * tiles_per_ipu + within


def _coupling_graph(A: sparse.csr_array, weighted: bool) -> sparse.csr_array:
    """The pattern of A + A^T without its diagonal. A weight grows with the entry's share of its row's largest."""
    row = np.repeat(np.arange(A.shape[0], dtype=A.indices.dtype), np.diff(A.indptr))
    weights = np.ones(A.nnz, np.int64)
    if weighted:
        largest = abs(A).max(axis=1).toarray().ravel()
        weights += (STRONGEST_EDGE * (np.abs(A.data) / np.where(largest > 0, largest, 1)[row])).astype(np.int64)
    weights[row == A.indices] = 0
    one_way = sparse.csr_array((weights, A.indices, A.indptr), shape=A.shape)
    return one_way.maximum(one_way.T).tocsr()
