"""Which tile owns each row of a stored matrix, and how good that choice is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.cache import cached
from ipusim.errors import InputError, RunError
from ipusim.ir.layout import digest, offsets_of

from ..files import as_vector
from .patterns import Patterns

METHODS = ("metis", "metis-weighted", "blocks")

# What a row costs besides its entries, counted in entries: the vectors of a typical solver.
_ROW_WEIGHT = 4
_STRONGEST_EDGE = 1000
# With fewer rows than this in a part, METIS leaves parts empty and complains on standard output.
_MIN_ROWS_PER_PART = 8
_MIN_CACHED_EDGES = 200_000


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


def partition_rows(A: sparse.csr_array, method: str, tiles: int, tiles_per_ipu: int) -> np.ndarray:
    """The tile of each row, by one of `METHODS`."""
    rows = A.shape[0]
    if method == "blocks" or tiles == 1:
        return _equal_blocks(rows, tiles)
    graph = _coupling_graph(A, weighted=method == "metis-weighted")
    weights = np.diff(A.indptr).astype(np.int64) + _ROW_WEIGHT
    if graph.nnz < _MIN_CACHED_EDGES:
        return _by_ipu_then_tile(graph, weights, tiles, tiles_per_ipu)
    key = digest(graph.indptr, graph.indices, graph.data, weights, np.array([tiles, tiles_per_ipu]))
    stored = cached(
        "partitions-1", key, lambda: _by_ipu_then_tile(graph, weights, tiles, tiles_per_ipu).astype("<i4").tobytes()
    )
    return np.frombuffer(stored, "<i4").astype(np.int64)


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
    blocks = patterns.halo_blocks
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


def _equal_blocks(rows: int, tiles: int) -> np.ndarray:
    return np.arange(rows) * min(rows, tiles) // rows


def _coupling_graph(A: sparse.csr_array, weighted: bool) -> sparse.csr_array:
    """The pattern of A + A^T without its diagonal. A weight grows with the entry's share of its row's largest."""
    row = np.repeat(np.arange(A.shape[0], dtype=A.indices.dtype), np.diff(A.indptr))
    weights = np.ones(A.nnz, np.int64)
    if weighted:
        largest = abs(A).max(axis=1).toarray().ravel()
        weights += (_STRONGEST_EDGE * (np.abs(A.data) / np.where(largest > 0, largest, 1)[row])).astype(np.int64)
    weights[row == A.indices] = 0
    one_way = sparse.csr_array((weights, A.indices, A.indptr), shape=A.shape)
    return one_way.maximum(one_way.T).tocsr()


def _by_ipu_then_tile(graph: sparse.csr_array, weights: np.ndarray, tiles: int, tiles_per_ipu: int) -> np.ndarray:
    tiles = min(tiles, len(weights))
    if tiles <= tiles_per_ipu:
        return _split(graph, weights, np.ones(tiles, np.int64))
    first_tiles = np.arange(0, tiles, tiles_per_ipu)
    ipu_tiles = np.diff(first_tiles, append=tiles)
    ipu_of_row = _split(graph, weights, ipu_tiles)
    members = np.split(np.argsort(ipu_of_row, kind="stable"), np.cumsum(np.bincount(ipu_of_row))[:-1])
    owners = np.empty(len(weights), np.int64)
    for rows, first, count in zip(members, first_tiles, ipu_tiles, strict=False):
        if len(rows):
            owners[rows] = first + _split(graph[rows][:, rows], weights[rows], np.ones(count, np.int64))
    return owners


def _split(graph: sparse.csr_array, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Parts whose weights are in proportion to `shares`."""
    rows, total = len(weights), int(shares.sum())
    if rows * shares.min() >= _MIN_ROWS_PER_PART * total:
        return _metis(graph, weights, shares)
    clusters = _metis(graph, weights, np.ones(max(min(total, rows // _MIN_ROWS_PER_PART), 1), np.int64))
    parts = np.empty(rows, np.int64)
    parts[np.argsort(clusters, kind="stable")] = np.repeat(np.arange(len(shares)), shares)[_equal_blocks(rows, total)]
    return parts


def _metis(graph: sparse.csr_array, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    if len(shares) == 1:
        return np.zeros(len(weights), np.int64)
    try:
        import pymetis
    except (ImportError, OSError) as error:
        raise RunError(
            f"METIS cannot be loaded on this machine ({error}). Reinstall pymetis, or partition without it: "
            '--partition blocks on the command line, partition="blocks" in Python.'
        ) from None
    index = pymetis.zero_copy_dtype()
    # No row may outweigh a part, or some parts would get nothing.
    heaviest = max(int(np.median(weights)) * len(weights) // len(shares) // 4, 1)
    result = pymetis.part_graph(
        len(shares),
        pymetis.CSRAdjacency(graph.indptr.astype(index), graph.indices.astype(index)),
        vweights=np.minimum(weights, heaviest).astype(index),
        eweights=graph.data.astype(index) if graph.nnz else None,
        tpwgts=None if np.ptp(shares) == 0 else (shares / shares.sum()).tolist(),
        recursive=True,
        options=pymetis.Options(seed=0),
    )
    return np.asarray(result.vertex_part, np.int64)
