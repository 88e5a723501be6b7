"""Partitions of a whole graph by METIS's recursive bisection. A graph here is a symmetric matrix of strengths."""

import subprocess
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.cache import cached
from ipusim.errors import RunError
from ipusim.ir.layout import digest

from .metis_call import Call, undisturbed

Map = Callable[..., Iterable[Any]]
"""Like the built-in `map`, but free to make its calls at the same time and in other processes."""
Splitter = Callable[[sparse.csr_array, np.ndarray, int], np.ndarray]

# With fewer rows than this in a part, METIS leaves parts empty and complains on standard output.
MIN_ROWS_PER_PART = 8
_MIN_CACHED_EDGES = 200_000


def metis_owners(graph: sparse.csr_array, weights: np.ndarray, tiles: int, tiles_per_ipu: int) -> np.ndarray:
    """The tile of each vertex. The result for a large graph is kept on disk."""

    def make() -> np.ndarray:
        busy = min(tiles, len(weights))
        ipus = split(graph, weights, ipu_shares(busy, tiles_per_ipu))
        return split_each_ipu(graph, weights, ipus, busy, tiles_per_ipu, _split_evenly)

    if graph.nnz < _MIN_CACHED_EDGES:
        return make()
    key = digest(graph.indptr, graph.indices, graph.data, weights, np.array([tiles, tiles_per_ipu]))
    stored = cached("partitions-1", key, lambda: make().astype("<i4").tobytes())
    return np.frombuffer(stored, "<i4").astype(np.int64)


def ipu_shares(tiles: int, tiles_per_ipu: int) -> np.ndarray:
    """The tiles in use on each IPU."""
    return np.diff(np.arange(0, tiles, tiles_per_ipu), append=tiles)


def split_each_ipu(
    graph: sparse.csr_array,
    weights: np.ndarray,
    ipus: np.ndarray,
    tiles: int,
    tiles_per_ipu: int,
    splitter: Splitter,
    map: Map = map,
) -> np.ndarray:
    """The tile of each vertex, given its IPU."""
    if tiles <= tiles_per_ipu:
        return splitter(graph, weights, tiles)
    sizes = np.bincount(ipus)
    busy = np.flatnonzero(sizes)
    members = np.split(np.argsort(ipus, kind="stable"), np.cumsum(sizes[busy])[:-1])
    subgraphs = (graph[rows][:, rows] for rows in members)
    shares = ipu_shares(tiles, tiles_per_ipu)[busy].tolist()
    tiles_within = map(splitter, subgraphs, (weights[rows] for rows in members), shares)
    owners = ipus * tiles_per_ipu
    for rows, within in zip(members, tiles_within, strict=True):
        owners[rows] += within
    return owners


def equal_blocks(rows: int, tiles: int) -> np.ndarray:
    return np.arange(rows) * min(rows, tiles) // rows


def split(graph: sparse.csr_array, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Parts whose weights are in proportion to `shares`."""
    if len(shares) == 1:
        return np.zeros(len(weights), np.int64)
    rows, total = len(weights), int(shares.sum())
    if rows * shares.min() >= MIN_ROWS_PER_PART * total:
        return _metis(graph, weights, shares)
    clusters = _metis(graph, weights, np.ones(max(min(total, rows // MIN_ROWS_PER_PART), 1), np.int64))
    parts = np.empty(rows, np.int64)
    parts[np.argsort(clusters, kind="stable")] = np.repeat(np.arange(len(shares)), shares)[equal_blocks(rows, total)]
    return parts


def _split_evenly(graph: sparse.csr_array, weights: np.ndarray, parts: int) -> np.ndarray:
    return split(graph, weights, np.ones(parts, np.int64))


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
    call = Call(
        parts=len(shares),
        starts=graph.indptr.astype(index),
        neighbours=graph.indices.astype(index),
        strengths=graph.data.astype(index) if graph.nnz else None,
        weights=np.minimum(weights, heaviest).astype(index),
        fractions=None if np.ptp(shares) == 0 else (shares / shares.sum()).tolist(),
    )
    try:
        return undisturbed(call)
    except subprocess.CalledProcessError as error:
        last_words = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RunError(
            f"METIS ended with status {error.returncode} on a graph of {graph.nnz:,} edges. {last_words} "
            "If memory ran out, the partitions fast and blocks need less."
        ) from None
