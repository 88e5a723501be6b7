"""The default partitioner: it splits a much smaller graph of clusters, and then mends the borders on the real one.

1. Each block of rows joins its rows in clusters, and sums up the edges between clusters.
2. The graph of clusters is split among the IPUs, and then each IPU's share among its tiles: see `levels`.
3. Each block refines the parts of its own rows.

The caller's process holds arrays with one element for each row, and the graph of clusters. Everything else happens in
stages, so the result does not depend on who runs them or when.

Blocks can work at the same time only if most edges stay within them. Rows that are numbered at random are *scattered*:
their blocks are joined into one, or take turns if that would be too large.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ipusim.ir.layout import offsets_of
from ipusim.runtime.stages import THREADS, Held, Workers

from ..problems.blocks import RowBlocks
from .coarsening import FREE, cluster_onwards, cluster_within, contract, nodes_of, number_clusters
from .graphs import Graph, graph_of_edges, graph_of_rows, joined, sample_of, two_way
from .levels import fewest_clusters, partition_graph
from .metis import MIN_ROWS_PER_PART
from .refinement import Parts, refine, schedule

_MOST_JOINED_EDGES = 1 << 25
_LEAST_SHARE_INSIDE = 0.8
_LEAST_ROWS_PER_NODE = 1.5
_ROWS_PER_CLUSTER = 12
_SWEEPS = 5
# Blocks that refine at once learn what the others did after this many sweeps.
_FIRST_ROUND = 3


class _Blocks(NamedTuple):
    """A graph in blocks. `bounds` has each block's first vertex, and then the number of vertices."""

    graphs: Sequence[Held[Graph]]
    bounds: np.ndarray
    weights: np.ndarray
    workers: Workers


class _Survey(NamedTuple):
    """What the caller learns of a block. `inside` estimates the entries whose column is one of its own rows."""

    weights: np.ndarray
    nodes: np.ndarray
    inside: float


def partition_blocks(A: RowBlocks, weighted: bool, tiles: int, tiles_per_ipu: int) -> np.ndarray:
    """The tile of each row. If `weighted`, large entries resist being cut."""
    surveys, graphs = A.workers.run("find couplings", partial(_survey, A, weighted), A.count)
    blocks = _Blocks(graphs, A.bounds, np.concatenate([survey.weights for survey in surveys]), A.workers)
    scattered = sum(survey.inside for survey in surveys) < _LEAST_SHARE_INSIDE * A.nnz
    nodes, node_bounds = _counted_through([survey.nodes for survey in surveys])
    del surveys, graphs
    has_nodes = MIN_ROWS_PER_PART * tiles <= node_bounds[-1] <= A.shape[0] / _LEAST_ROWS_PER_NODE
    if has_nodes:
        blocks = _graph_of_nodes(blocks, nodes, node_bounds)
    if scattered and A.nnz <= _MOST_JOINED_EDGES:
        whole = two_way(joined([graph.get() for graph in blocks.graphs]))
        blocks = _Blocks([THREADS.hold(whole)], blocks.bounds[[0, -1]], blocks.weights, THREADS)
        scattered = False
    owners = _partition(blocks, scattered, tiles, tiles_per_ipu)
    return owners[nodes] if has_nodes else owners


def _partition(blocks: _Blocks, scattered: bool, tiles: int, tiles_per_ipu: int) -> np.ndarray:
    weights = blocks.weights
    limit = int(weights.mean() * min(_ROWS_PER_CLUSTER, len(weights) / fewest_clusters(tiles)))
    clusters, edges = (_coarsen_in_turn if scattered else _coarsen_at_once)(blocks, limit)
    edges = edges + edges.T
    cluster_weights = np.bincount(clusters, weights).astype(np.int64)
    owners = partition_graph(edges, cluster_weights, tiles, tiles_per_ipu, blocks.workers).astype(np.int32)[clusters]
    del edges
    parts = Parts.of(weights, np.ones(tiles), np.arange(tiles) // tiles_per_ipu)
    return (_refine_in_turn if scattered else _refine_at_once)(blocks, owners, parts)


def _survey(A: RowBlocks, weighted: bool, number: int) -> tuple[_Survey, Graph]:
    rows = A.block(number)
    span = A.span(number)
    graph = graph_of_rows(rows, span.start, weighted)
    sample = graph.neighbours[sample_of(graph)]
    outside = np.count_nonzero((sample < span.start) | (sample >= span.stop))
    return _Survey(graph.weights, nodes_of(graph), rows.nnz * (1 - outside / max(len(sample), 1))), graph


def _counted_through(numbers: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Numbers that count from 0 in each block, as one sequence; and each block's first, followed by their count."""
    bounds = offsets_of(np.array([each.max(initial=-1) + 1 for each in numbers]))
    return np.concatenate([each + np.int32(first) for each, first in zip(numbers, bounds, strict=False)]), bounds


def _graph_of_nodes(blocks: _Blocks, nodes: np.ndarray, bounds: np.ndarray) -> _Blocks:
    """Cutting through a node costs few edges, but puts all of its neighbours in two halos. So nodes stay whole."""
    work = partial(_block_of_nodes, blocks.graphs, blocks.workers.hold(nodes), bounds)
    graphs = blocks.workers.make("join rows in nodes", work, len(blocks.graphs))
    return _Blocks(graphs, bounds, np.bincount(nodes, blocks.weights).astype(np.int64), blocks.workers)


def _block_of_nodes(graphs: Sequence[Held[Graph]], held: Held[np.ndarray], bounds: np.ndarray, number: int) -> Graph:
    graph = graphs[number].get()
    nodes = held.get()
    own = range(*bounds[number : number + 2])
    weights = np.bincount(nodes[graph.span] - own.start, graph.weights).astype(np.int64)
    return graph_of_edges(contract(graph, nodes, own, int(bounds[-1])), weights, own.start)


def _coarsen_at_once(blocks: _Blocks, limit: int) -> tuple[np.ndarray, sparse.csr_array]:
    """Each vertex's cluster, and the edges that leave each cluster. A cluster lies within one block."""
    workers = blocks.workers
    within = workers.map("cluster rows", partial(cluster_within, limit=limit), blocks.graphs)
    clusters, bounds = _counted_through(within)
    held = [workers.hold(clusters)] * len(within)
    own = map(range, bounds, bounds[1:])
    edges = workers.map("couple clusters", partial(contract, count=int(bounds[-1])), blocks.graphs, held, own)
    return clusters, sparse.vstack(edges, format="csr")


def _coarsen_in_turn(blocks: _Blocks, limit: int) -> tuple[np.ndarray, sparse.csr_array]:
    """The same, with clusters that take vertices from any block. This process fetches one block at a time."""
    roots = np.full(len(blocks.weights), FREE, np.int32)
    for graph in blocks.graphs:
        cluster_onwards(graph.get(), limit, blocks.weights, roots)
    clusters = number_clusters(roots)
    count = int(clusters.max()) + 1
    return clusters, sum(contract(graph.get(), clusters, range(count), count) for graph in blocks.graphs)


def _refine_at_once(blocks: _Blocks, owners: np.ndarray, parts: Parts) -> np.ndarray:
    tiles = len(parts.fills)
    count = len(blocks.graphs)
    sweeps = schedule(_SWEEPS, len(owners) / tiles)
    for some in [sweeps] if count == 1 else [sweeps[:_FIRST_ROUND], sweeps[_FIRST_ROUND:]]:
        # No block sees what the others do meanwhile. Each takes it that all that share a part change it alike.
        sharers = sum(np.bincount(each, minlength=tiles) > 0 for each in np.split(owners, blocks.bounds[1:-1]))
        now = parts.filled(owners, blocks.weights)._replace(unit_fills=parts.unit_fills * np.maximum(sharers, 1))
        held = [blocks.workers.hold(owners)] * count
        refined = blocks.workers.map("refine parts", partial(refine, parts=now, sweeps=some), blocks.graphs, held)
        owners = np.concatenate(refined)
    return owners


def _refine_in_turn(blocks: _Blocks, owners: np.ndarray, parts: Parts) -> np.ndarray:
    for sweep in schedule(_SWEEPS, len(owners) / len(parts.fills)):
        for held in blocks.graphs:
            graph = held.get()
            owners[graph.span] = refine(graph, owners, parts.filled(owners, blocks.weights), [sweep])
    return owners
