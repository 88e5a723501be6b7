"""Which rows of a matrix are coupled, and how strongly, as a graph that may come in blocks of rows."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.ir.layout import offsets_of

# What a row costs besides its entries, counted in entries: the vectors of a typical solver.
ROW_WEIGHT = 4
STRONGEST_EDGE = 1000
_SAMPLE = 1000
_LOPSIDED = 0.1


class Graph(NamedTuple):
    """Consecutive vertices of a graph from `first` on, in CSR form. An edge from a vertex to itself means nothing."""

    first: int
    starts: np.ndarray
    neighbours: np.ndarray
    """In the numbering of the whole graph."""
    strengths: np.ndarray
    """What it costs to cut each edge. Empty if every edge costs 1."""
    weights: np.ndarray

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.weights))


def graph_of_rows(rows: sparse.csr_array, first: int, weighted: bool) -> Graph:
    """The graph of a square matrix's rows from `first` on.

    If `weighted`, an edge's strength grows with its entry's share of the row's largest.
    """
    starts = rows.indptr.astype(np.int64)
    neighbours = np.ascontiguousarray(rows.indices, np.int32)
    strengths = np.empty(len(neighbours) if weighted else 0, np.int32)
    if weighted:
        _measure(starts, np.ascontiguousarray(rows.data, np.float64), strengths)
    return two_way(Graph(first, starts, neighbours, strengths, np.diff(starts) + ROW_WEIGHT))


def graph_of_edges(edges: sparse.csr_array, weights: np.ndarray, first: int = 0) -> Graph:
    """A graph from a matrix of strengths."""
    neighbours = edges.indices.astype(np.int32, copy=False)
    return Graph(first, edges.indptr.astype(np.int64), neighbours, edges.data.astype(np.int32, copy=False), weights)


def joined(blocks: list[Graph]) -> Graph:
    """Consecutive blocks as one."""
    _, starts, *others = zip(*blocks, strict=True)
    lengths = np.concatenate([np.diff(each) for each in starts])
    return Graph(blocks[0].first, offsets_of(lengths), *map(np.concatenate, others))


def two_way(block: Graph) -> Graph:
    """The block with its inner edges going both ways, unless a sample shows that they nearly do already."""
    edges = sample_of(block)
    rows = np.searchsorted(block.starts, edges, side="right") - 1
    if _lopsidedness(*block[:4], edges, rows) <= _LOPSIDED:
        return block
    both = graph_of_edges(_two_way_edges(block), block.weights, block.first)
    return both if len(block.strengths) else both._replace(strengths=block.strengths)


def sample_of(block: Graph) -> np.ndarray:
    """Some of the block's edges, always the same ones."""
    edges = len(block.neighbours)
    return np.random.default_rng(0).integers(max(edges, 1), size=min(edges, _SAMPLE))


def _two_way_edges(block: Graph) -> sparse.csr_array:
    """The block's rows of a matrix of strengths, in which edges within the block go both ways at the greater one."""
    rows = len(block.weights)
    vertices = max(block.span.stop, block.neighbours.max(initial=0) + 1)
    strengths = block.strengths if len(block.strengths) else np.ones(len(block.neighbours), np.int32)
    starts = block.starts.astype(sparse.get_index_dtype(maxval=block.starts[-1]))
    forward = sparse.csr_array((strengths, block.neighbours, starts), (rows, vertices))
    within = forward if rows == vertices else forward[:, block.span]
    turned = within.T.tocsr()
    backward = sparse.csr_array((turned.data, turned.indices + block.first, turned.indptr), forward.shape)
    return forward.maximum(backward)


@compiled
def strength_of(strengths: np.ndarray, edge: int) -> int:
    return strengths[edge] if len(strengths) else 1


@compiled
def _measure(starts: np.ndarray, values: np.ndarray, strengths: np.ndarray) -> None:
    for row in range(len(starts) - 1):
        largest = 0.0
        for entry in range(starts[row], starts[row + 1]):
            largest = max(largest, abs(values[entry]))
        largest = largest if largest > 0 else 1.0
        for entry in range(starts[row], starts[row + 1]):
            strengths[entry] = 1 + int(STRONGEST_EDGE * (abs(values[entry]) / largest))


@compiled
def _lopsidedness(
    first: int, starts: np.ndarray, neighbours: np.ndarray, strengths: np.ndarray, edges: np.ndarray, rows: np.ndarray
) -> float:
    """How much these edges, which leave these rows, differ from the edges back: from 0 to 1."""
    difference = 0
    total = 1
    for sample in range(len(edges)):
        other = neighbours[edges[sample]] - first
        if other == rows[sample] or not 0 <= other < len(starts) - 1:
            continue
        there = strength_of(strengths, edges[sample])
        back = 0
        for edge in range(starts[other], starts[other + 1]):
            if neighbours[edge] == first + rows[sample]:
                back = strength_of(strengths, edge)
        difference += abs(there - back)
        total += there + back
    return difference / total
