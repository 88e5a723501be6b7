"""The default partitioner: METIS on a much smaller graph of clusters, and then better borders on the real one.

1. Each block of rows joins its rows in clusters, and sums up the edges between clusters.
2. The graph of clusters is split among the IPUs, and then each IPU's share among its tiles. Each split shrinks its
   graph further, calls METIS, and refines the parts on the way back. The IPUs' shares are placed along the links.
3. Each block refines the parts of its own rows.

The caller's process holds arrays with one element for each row, and the graph of clusters. Everything else happens in
calls of `map`, which are pure functions, so the result does not depend on who runs them or when.

Blocks can work at the same time only if most edges stay within them. Rows that are numbered at random are *scattered*:
their blocks are joined into one, or take turns if that would be too large.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ipusim.machine import Machine

from .coarsening import FREE, cluster_onwards, cluster_within, contract, number_clusters
from .graphs import Graph, graph_of_edges, joined, sample_of, two_way, two_way_edges
from .metis import Map, ipu_shares, metis_owners, split, split_each_ipu
from .placement import ipu_places
from .refinement import Parts, refine, schedule

# Up to here METIS takes about a tenth of a second by itself.
_MOST_PLAIN_EDGES = 400_000
_MOST_JOINED_EDGES = 1 << 25
_LEAST_SHARE_INSIDE = 0.8
_ROWS_PER_CLUSTER = 12
# Each further level has this many times fewer vertices.
_LEAST_SHRINKING = 1.7
_MOST_SHRINKING = 4
_CLUSTERS_PER_PART = 12
_FEWEST_CLUSTERS = 4000
_CLUSTER_SWEEPS = 10
_ROW_SWEEPS = 5


class _Survey(NamedTuple):
    span: slice
    weights: np.ndarray
    edges: int
    edges_inside: float


def partition_blocks(blocks: Sequence[Any], tiles: int, machine: Machine, map: Map = map) -> np.ndarray:
    """The tile of each row, from the `graph_of_rows` of each block in order.

    `blocks` are only ever passed to `map`, so they may be handles that it turns into graphs.
    """
    surveys = list(map(_survey, blocks))
    weights = np.concatenate([survey.weights for survey in surveys])
    edges = sum(survey.edges for survey in surveys)
    if edges <= _MOST_PLAIN_EDGES or len(weights) < 2 * _fewest_clusters(tiles):
        return _by_metis_alone(joined(list(map(_itself, blocks))), tiles, machine)
    scattered = sum(survey.edges_inside for survey in surveys) < _LEAST_SHARE_INSIDE * edges
    if scattered and edges <= _MOST_JOINED_EDGES:
        return partition_blocks([two_way(joined(list(map(_itself, blocks))))], tiles, machine)

    limit = int(weights.mean() * min(_ROWS_PER_CLUSTER, len(weights) / _fewest_clusters(tiles)))
    clusters = _cluster_blocks(blocks, weights, limit, scattered, map)
    cluster_weights = np.bincount(clusters, weights).astype(np.int64)
    one_way = sum(map(partial(contract, clusters=clusters, count=len(cluster_weights)), blocks))
    coarse = one_way + one_way.T
    del one_way
    owners = partition_graph(coarse, cluster_weights, tiles, machine, map).astype(np.int32)[clusters]
    del coarse

    spans = [survey.span for survey in surveys]
    parts = Parts.of(weights, np.ones(tiles), np.arange(tiles) // machine.tiles_per_ipu)
    (_refine_in_turn if scattered else _refine_at_once)(blocks, spans, weights, owners, parts, map)
    return owners.astype(np.int64)


def partition_graph(
    edges: sparse.csr_array, weights: np.ndarray, tiles: int, machine: Machine, map: Map = map
) -> np.ndarray:
    """The tile of each vertex, from a symmetric matrix of integer strengths with no diagonal, and integer weights."""
    tiles = min(tiles, len(weights))
    ipus = split_among_ipus(edges, weights, tiles, machine)
    return split_each_ipu(edges, weights, ipus, tiles, machine.tiles_per_ipu, split_among_tiles, map)


def split_among_ipus(edges: sparse.csr_array, weights: np.ndarray, tiles: int, machine: Machine) -> np.ndarray:
    """The IPU of each vertex, in proportion to the tiles that each has in use, with neighbours close on the links."""
    shares = ipu_shares(tiles, machine.tiles_per_ipu)
    ipus = _split_by_levels(edges, weights, shares)
    return ipu_places(edges, ipus, tiles, machine)[ipus]


def split_among_tiles(edges: sparse.csr_array, weights: np.ndarray, tiles: int) -> np.ndarray:
    """The tile of each vertex of one IPU's subgraph, counting from that IPU's first."""
    return _split_by_levels(edges, weights, np.ones(tiles, np.int64))


def _survey(block: Graph) -> _Survey:
    sample = block.neighbours[sample_of(block)]
    inside = np.count_nonzero((block.span.start <= sample) & (sample < block.span.stop))
    edges = len(block.neighbours)
    return _Survey(block.span, block.weights, edges, edges * inside / max(len(sample), 1))


def _itself(block: Graph) -> Graph:
    return block


def _fewest_clusters(parts: int) -> int:
    """How far a graph may shrink before METIS splits it."""
    return max(_CLUSTERS_PER_PART * parts, _FEWEST_CLUSTERS)


def _by_metis_alone(graph: Graph, tiles: int, machine: Machine) -> np.ndarray:
    edges = two_way_edges(graph)
    edges = edges - sparse.diags_array(edges.diagonal(), dtype=edges.dtype)
    edges.sort_indices()
    owners = metis_owners(edges, graph.weights, tiles, machine.tiles_per_ipu)
    ipus, within = np.divmod(owners, machine.tiles_per_ipu)
    return ipu_places(edges, ipus, min(tiles, len(owners)), machine)[ipus] * machine.tiles_per_ipu + within


def _cluster_blocks(blocks: Sequence[Any], weights: np.ndarray, limit: int, scattered: bool, map: Map) -> np.ndarray:
    if not scattered:
        return number_clusters(np.concatenate(list(map(partial(cluster_within, limit=limit), blocks))))
    roots = np.full(len(weights), FREE, np.int32)
    for block in blocks:
        (roots,) = map(partial(cluster_onwards, limit=limit, weights=weights, roots=roots), [block])
    return number_clusters(roots)


def _split_by_levels(edges: sparse.csr_array, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Parts whose weights are in proportion to `shares`."""
    if len(shares) == 1:
        return np.zeros(len(weights), np.int64)
    graph = graph_of_edges(edges, weights)
    shrinking = len(weights) / _fewest_clusters(len(shares))
    clusters = np.arange(len(weights))
    if shrinking >= _LEAST_SHRINKING:
        clusters = number_clusters(cluster_within(graph, int(weights.mean() * min(_MOST_SHRINKING, shrinking))))
    count = int(clusters.max()) + 1
    if 1.2 * count < len(weights):
        cluster_weights = np.bincount(clusters, weights).astype(np.int64)
        owners = _split_by_levels(contract(graph, clusters, count), cluster_weights, shares)[clusters]
    else:
        owners = split(edges, weights, shares)
    owners = owners.astype(np.int32)
    parts = Parts.of(weights, shares, np.zeros(len(shares)))
    sweeps = schedule(_CLUSTER_SWEEPS, len(weights) / len(shares))[:_CLUSTER_SWEEPS]
    return refine(graph, owners, parts.filled(owners, weights), sweeps).astype(np.int64)


def _refine_at_once(
    blocks: Sequence[Any], spans: list[slice], weights: np.ndarray, owners: np.ndarray, parts: Parts, map: Map
) -> None:
    tiles = len(parts.fills)
    sweeps = schedule(_ROW_SWEEPS, len(weights) / tiles)
    rounds = [sweeps] if len(blocks) == 1 else [sweeps[:3], sweeps[3:]]
    for some in rounds:
        # No block sees what the others do meanwhile. Each takes it that all that share a part change it alike.
        sharers = sum(np.bincount(owners[span], minlength=tiles) > 0 for span in spans)
        now = parts.filled(owners, weights)._replace(unit_fills=parts.unit_fills * np.maximum(sharers, 1))
        owners[:] = np.concatenate(list(map(partial(refine, owners=owners, parts=now, sweeps=some), blocks)))


def _refine_in_turn(
    blocks: Sequence[Any], spans: list[slice], weights: np.ndarray, owners: np.ndarray, parts: Parts, map: Map
) -> None:
    for sweep in schedule(_ROW_SWEEPS, len(weights) / len(parts.fills)):
        for block, span in zip(blocks, spans, strict=True):
            now = parts.filled(owners, weights)
            (owners[span],) = map(partial(refine, owners=owners, parts=now, sweeps=[sweep]), [block])
