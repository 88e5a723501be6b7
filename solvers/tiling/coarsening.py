"""A smaller graph of the same shape: vertices join in compact clusters, and each cluster becomes one vertex."""

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled

from .graphs import Graph, strength_of

FREE = -1
_LARGEST_STRENGTH = 1 << 29
_LARGEST_NODE = 8


def nodes_of(block: Graph) -> np.ndarray:
    """Each vertex's node, counting from 0. A node is a run of vertices with the same neighbours, as in elasticity."""
    nodes = np.zeros(len(block.weights), np.int32)
    _number_nodes(block.starts, block.neighbours, nodes)
    return nodes


def cluster_within(block: Graph, limit: int) -> np.ndarray:
    """Clusters of the block's own vertices that weigh about `limit`: each vertex's, counting from 0."""
    roots = np.full(len(block.weights), FREE, np.int32)
    _cluster(block, limit, block.first, block.weights, roots)
    return number_clusters(roots)


def cluster_onwards(block: Graph, limit: int, weights: np.ndarray, roots: np.ndarray) -> None:
    """Puts the block's vertices in clusters, which may take `FREE` ones from anywhere.

    `roots` has, for each vertex of the whole graph, the one that its cluster grew from.
    """
    _cluster(block, limit, 0, weights, roots)


def number_clusters(roots: np.ndarray) -> np.ndarray:
    """Each vertex's cluster, counted in the order of the roots."""
    is_root = np.zeros(len(roots), bool)
    is_root[roots] = True
    return (np.cumsum(is_root, dtype=np.int32) - 1)[roots]


def contract(block: Graph, clusters: np.ndarray, own: range, count: int) -> sparse.csr_array:
    """The summed strengths of the block's edges from its `own` clusters to each of the graph's `count`."""
    starts = np.zeros(len(own) + 1, np.int64)
    neighbours = np.empty(len(block.neighbours), np.int32)
    strengths = np.empty_like(neighbours)
    heads = np.full(len(own), FREE, np.int32)
    following = np.empty(len(block.weights), np.int32)
    _chain(clusters[block.span] - np.int32(own.start), heads, following)
    places = np.full(count, FREE, np.int64)
    _contract(*block[1:4], own.start, clusters, heads, following, places, starts, neighbours, strengths)
    used = slice(starts[-1])
    index = sparse.get_index_dtype(maxval=starts[-1])
    arrays = strengths[used].copy(), neighbours[used].copy(), starts.astype(index)
    return sparse.csr_array(arrays, (len(own), count))


def _cluster(block: Graph, limit: int, low: int, weights: np.ndarray, roots: np.ndarray) -> None:
    """`weights` and `roots` describe the vertices from `low` on. Only those can join, and they are counted from it."""
    ties = np.zeros(len(roots), np.int64)
    candidates = np.empty(len(roots) + 1, np.int32)
    _grow(*block[:4], limit, low, weights, roots, ties, candidates)
    loads = np.bincount(roots + 1, weights, len(roots) + 1)[1:]
    pools = np.full(len(roots) + 1, FREE, np.int32)
    _adopt(*block[:4], limit, low, weights, roots, loads, pools)


@compiled
def _number_nodes(starts: np.ndarray, neighbours: np.ndarray, nodes: np.ndarray) -> None:
    size = 1
    for row in range(1, len(nodes)):
        length = starts[row + 1] - starts[row]
        same = size < _LARGEST_NODE and length == starts[row] - starts[row - 1]
        edge = starts[row]
        while same and edge < starts[row + 1]:
            same = neighbours[edge] == neighbours[edge - length]
            edge += 1
        size = size + 1 if same else 1
        nodes[row] = nodes[row - 1] + (0 if same else 1)


@compiled
def _grow(
    first: int, starts: np.ndarray, neighbours: np.ndarray, strengths: np.ndarray,
    limit: int, low: int, weights: np.ndarray, roots: np.ndarray, ties: np.ndarray, candidates: np.ndarray,
) -> None:  # fmt: skip
    """Grows a cluster from each free vertex in turn, always by the free vertex that is tied to it most strongly."""
    offset = first - low
    rows = len(starts) - 1
    for root in range(offset, offset + rows):
        if roots[root] != FREE:
            continue
        waiting = 0
        load = 0
        vertex = root
        while True:
            roots[vertex] = root
            load += weights[vertex]
            if 2 * load + weights[vertex] > 2 * limit:
                break
            if 0 <= vertex - offset < rows:
                for edge in range(starts[vertex - offset], starts[vertex - offset + 1]):
                    other = neighbours[edge] - low
                    if 0 <= other < len(roots) and roots[other] == FREE and weights[other] < limit:
                        candidates[waiting] = other
                        waiting += ties[other] == 0
                        ties[other] += strength_of(strengths, edge)
            best = 0
            strongest = 0
            for place in range(waiting):
                tie = ties[candidates[place]]
                best = place if tie > strongest else best
                strongest = max(strongest, tie)
            if strongest == 0:
                break
            vertex = candidates[best]
            ties[vertex] = 0
        for place in range(waiting):
            ties[candidates[place]] = 0


@compiled
def _adopt(
    first: int, starts: np.ndarray, neighbours: np.ndarray, strengths: np.ndarray,
    limit: int, low: int, weights: np.ndarray, roots: np.ndarray, loads: np.ndarray, pools: np.ndarray,
) -> None:  # fmt: skip
    """Moves the vertices of tiny clusters to the cluster of their strongest neighbour.

    Those that find it full, as the leaves of a star do, form a pool beside it. So do those that have no neighbour.
    """
    for row in range(len(starts) - 1):
        vertex = first - low + row
        own = roots[vertex]
        if 3 * loads[own] > limit and (loads[own] > weights[vertex] or 3 * loads[own] > 2 * limit):
            continue
        host = FREE
        strongest = 0.0
        for edge in range(starts[row], starts[row + 1]):
            other = neighbours[edge] - low
            if 0 <= other < len(roots) and roots[other] != own and roots[other] != FREE:
                appeal = strength_of(strengths, edge) / (limit + loads[roots[other]])
                if appeal > strongest:
                    host = roots[other]
                    strongest = appeal
        if host == FREE or 2 * (loads[host] + weights[vertex]) > 3 * limit:
            if loads[own] > weights[vertex]:
                continue
            pool = pools[host + 1]
            if pool == FREE or loads[pool] + weights[vertex] > limit:
                pools[host + 1] = own
                continue
            host = pool
        roots[vertex] = host
        loads[own] -= weights[vertex]
        loads[host] += weights[vertex]


@compiled
def _chain(clusters: np.ndarray, heads: np.ndarray, following: np.ndarray) -> None:
    """Links the rows of each cluster in a list."""
    for row in range(len(clusters) - 1, -1, -1):
        following[row] = heads[clusters[row]]
        heads[clusters[row]] = row


@compiled
def _contract(
    starts: np.ndarray, neighbours: np.ndarray, strengths: np.ndarray,
    first_cluster: int, clusters: np.ndarray, heads: np.ndarray, following: np.ndarray, places: np.ndarray,
    new_starts: np.ndarray, new_neighbours: np.ndarray, new_strengths: np.ndarray,
) -> None:  # fmt: skip
    used = 0
    for cluster in range(len(heads)):
        begin = used
        row = heads[cluster]
        while row != FREE:
            for edge in range(starts[row], starts[row + 1]):
                other = clusters[neighbours[edge]]
                if other == first_cluster + cluster:
                    continue
                if places[other] < begin:
                    places[other] = used
                    new_neighbours[used] = other
                    new_strengths[used] = 0
                    used += 1
                place = places[other]
                new_strengths[place] = min(new_strengths[place] + strength_of(strengths, edge), _LARGEST_STRENGTH)
            row = following[row]
        new_starts[cluster + 1] = used
