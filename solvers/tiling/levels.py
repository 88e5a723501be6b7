"""Splits a graph that one process can hold: among the IPUs, and then each IPU's share among its tiles.

A graph here is a symmetric matrix of integer strengths with no diagonal, and an integer weight for each vertex. Each
split shrinks its graph in steps, splits the smallest, and refines the parts on the way back.
"""

from functools import partial

import numpy as np
from scipy import sparse

from ipusim.runtime.stages import THREADS, Workers

from . import metis
from .bisection import bisect_groups
from .coarsening import cluster_within, contract
from .graphs import Graph, graph_of_edges
from .placement import ipu_places
from .refinement import refine_whole

# Each step is to leave between these many times fewer vertices. One that leaves nearly all has stalled.
_LEAST_SHRINKING = 1.7
_MOST_SHRINKING = 4
_STALLED = 1.2
_CLUSTERS_PER_PART = 12
_FEWEST_CLUSTERS = 4000
_SWEEPS = 10
# METIS takes 0.3 ms for each part, on one core. So for more parts than this, it only makes groups of them.
_MOST_METIS_PARTS = 256
_PARTS_PER_GROUP = 48


def partition_graph(
    edges: sparse.csr_array, weights: np.ndarray, tiles: int, tiles_per_ipu: int, workers: Workers = THREADS
) -> np.ndarray:
    """The tile of each vertex."""
    ipus = split_among_ipus(edges, weights, tiles, tiles_per_ipu)
    stage = partial(workers.map, "split among tiles")
    return metis.split_each_ipu(edges, weights, ipus, tiles, tiles_per_ipu, split_among_tiles, stage)


def split_among_ipus(edges: sparse.csr_array, weights: np.ndarray, tiles: int, tiles_per_ipu: int) -> np.ndarray:
    """The IPU of each vertex, in proportion to the tiles that each has in use, with neighbours close on the links."""
    parts = _split(edges, weights, metis.ipu_shares(tiles, tiles_per_ipu))
    return ipu_places(edges, parts, tiles, tiles_per_ipu)[parts]


def split_among_tiles(edges: sparse.csr_array, weights: np.ndarray, tiles: int) -> np.ndarray:
    """The tile of each vertex of one IPU's subgraph, counting from that IPU's first."""
    return _split(edges, weights, np.ones(tiles, np.int64))


def fewest_clusters(parts: int) -> int:
    """How far a graph may shrink before it is split."""
    return max(_CLUSTERS_PER_PART * parts, _FEWEST_CLUSTERS)


def _split(edges: sparse.csr_array, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Parts whose weights are in proportion to `shares`."""
    if len(shares) == 1:
        return np.zeros(len(weights), np.int64)
    graph = graph_of_edges(edges, weights)
    clusters = _clusters(graph, len(shares))
    count = int(clusters.max()) + 1
    if _STALLED * count < len(weights):
        cluster_weights = np.bincount(clusters, weights).astype(np.int64)
        owners = _split(contract(graph, clusters, range(count), count), cluster_weights, shares)[clusters]
    elif not np.diff(edges.indptr).all():
        owners = _split_without_loners(edges, weights, shares)
    else:
        owners = _split_smallest(edges, graph, shares)
    return refine_whole(graph, owners, shares, _SWEEPS)


def _clusters(graph: Graph, parts: int) -> np.ndarray:
    shrinking = len(graph.weights) / fewest_clusters(parts)
    if shrinking < _LEAST_SHRINKING:
        return np.arange(len(graph.weights))
    return cluster_within(graph, int(graph.weights.mean() * min(_MOST_SHRINKING, shrinking)))


def _split_without_loners(edges: sparse.csr_array, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Vertices with edges go to as few parts as hold them, since they would be cut more in more. Loners fill up."""
    alone = np.diff(edges.indptr) == 0
    coupled = np.flatnonzero(~alone)
    targets = weights.sum() * shares / shares.sum()
    owners = np.zeros(len(weights), np.int64)
    if len(coupled):
        needed = np.searchsorted(np.cumsum(targets), weights[coupled].sum()) + 1
        owners[coupled] = _split(edges[coupled][:, coupled], weights[coupled], shares[:needed])
    room = np.maximum(targets - np.bincount(owners[coupled], weights[coupled], len(shares)), 0)
    middles = np.cumsum(weights[alone]) - weights[alone] / 2
    owners[alone] = np.searchsorted(np.cumsum(room)[:-1], middles * (room.sum() / weights[alone].sum()))
    return owners


def _split_smallest(edges: sparse.csr_array, graph: Graph, shares: np.ndarray) -> np.ndarray:
    # Bisection's time is quadratic in the size of a group, which only a graph that did not stall keeps small.
    stalled = len(graph.weights) > _MOST_SHRINKING * fewest_clusters(len(shares))
    if len(shares) <= _MOST_METIS_PARTS or stalled:
        return metis.split(edges, graph.weights, shares)
    count = -(-len(shares) // _PARTS_PER_GROUP)
    first_parts = np.arange(count + 1) * len(shares) // count
    groups = _split(edges, graph.weights, np.add.reduceat(shares, first_parts[:-1]))
    return bisect_groups(graph, groups, first_parts, shares)
