"""The nodes of a vector-valued problem, such as elasticity, found from its matrix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .blocks import RowBlocks, blocks_of
from .sources import rows_of_entries, with_values

_SIZES = (6, 5, 4, 3, 2)
_SAMPLED_ROWS = 2048
_SAMPLED_NODES = 256
_MENDING_PASSES = 4
# A row nearly annihilates a vector if their product's terms cancel to this share of their size.
NEARLY_CANCELLED = 0.05
# The couplings between different components must have this share of a row's weight.
_COUPLED = 0.02
# The blocks between nodes must be this full. A regular mesh has many exact zeros, which may not be stored.
_FULL = 0.55


@dataclass(frozen=True, eq=False)
class Nodes:
    """Each row's node, and its component there, from 0 to `size` - 1."""

    of_row: np.ndarray
    components: np.ndarray
    size: int

    @staticmethod
    def interleaved(rows: int, size: int) -> "Nodes":
        """x0 y0 z0 x1 y1 z1 ..."""
        of_row, components = np.divmod(np.arange(rows), size)
        return Nodes(of_row, components, size)

    @staticmethod
    def stacked(rows: int, size: int) -> "Nodes":
        """x0 x1 ... y0 y1 ... z0 z1 ..."""
        components, of_row = np.divmod(np.arange(rows), rows // size)
        return Nodes(of_row, components, size)

    def translations(self) -> np.ndarray:
        """For each component, the vector that is 1 on it and 0 on the others."""
        return np.equal.outer(self.components, np.arange(self.size)).astype(np.float64)


def sampled_rows(rows: int) -> np.ndarray:
    """All rows of a small matrix. For a large one, the same seeded choice each time, in ascending order."""
    if rows <= _SAMPLED_ROWS:
        return np.arange(rows)
    return np.unique(np.random.default_rng(0).integers(rows, size=_SAMPLED_ROWS))


def find_nodes(matrix: sparse.csr_array | RowBlocks, constant: np.ndarray | None = None) -> Nodes | None:
    """None for a scalar problem. If A's unknowns have been scaled, `constant` is what a vector of ones has become.

    Rows form nodes if they fill the blocks between them, couple the components, and nearly annihilate translations.
    """
    A = blocks_of(matrix)
    middle = A.block(A.count // 2)
    chosen = sampled_rows(middle.shape[0])
    rows = chosen + A.span(A.count // 2).start
    sample = middle[chosen]
    following = middle[np.minimum(chosen + 1, middle.shape[0] - 1)]
    repeats_patterns = np.mean(_signatures(sample) == _signatures(following)) > 1 / 3
    if constant is not None:
        sample = with_values(sample, sample.data * constant[sample.indices])
    # A row with only a diagonal entry is a boundary condition, and says nothing.
    is_coupled = np.bincount(rows_of_entries(sample), sample.data != 0, len(rows)) > 1
    if not is_coupled.any():
        return None
    rows, sample = rows[is_coupled], sample[is_coupled]
    for nodes in _candidates(A, sample, bool(repeats_patterns)):
        if _couples_components(nodes, rows, sample) and _fills_blocks(nodes, rows, A):
            return nodes
    return None


def _candidates(A: RowBlocks, sample: sparse.csr_array, repeats_patterns: bool) -> Iterator[Nodes]:
    """Numberings whose translations the sample annihilates. That is tested first, since it needs no long array."""
    count = A.shape[0]
    for size in _SIZES:
        if count % size == 0 and _annihilates(sample, sample.indices % size, size):
            yield Nodes.interleaved(count, size)
        if count % size == 0 and _annihilates(sample, sample.indices // (count // size), size):
            yield Nodes.stacked(count, size)
    if repeats_patterns:
        nodes = _by_pattern(A.tocsr())
        if nodes.size in _SIZES and _annihilates(sample, nodes.components[sample.indices], nodes.size):
            yield nodes


def _annihilates(sample: sparse.csr_array, component_of_entry: np.ndarray, size: int) -> bool:
    row = rows_of_entries(sample)
    sums = np.bincount(row * size + component_of_entry, sample.data, sample.shape[0] * size)
    remains = np.abs(sums).reshape(-1, size).sum(axis=1)
    return bool(np.mean(remains <= NEARLY_CANCELLED * np.bincount(row, np.abs(sample.data))) > 0.5)


def _couples_components(nodes: Nodes, rows: np.ndarray, sample: sparse.csr_array) -> bool:
    row = rows_of_entries(sample)
    sizes = np.abs(sample.data)
    crosses = nodes.components[sample.indices] != nodes.components[rows][row]
    return bool(np.median(np.bincount(row, sizes * crosses) / np.bincount(row, sizes)) > _COUPLED)


def _fills_blocks(nodes: Nodes, rows: np.ndarray, A: RowBlocks) -> bool:
    """For the nodes of some of these rows. The diagonal blocks are left out, since a row reaches those beside it."""
    few = rows[:: max(len(rows) // _SAMPLED_NODES, 1)]
    members = np.flatnonzero(np.isin(nodes.of_row, nodes.of_row[few]))
    sample = A.rows(members)
    own = nodes.of_row[members][rows_of_entries(sample)]
    other = nodes.of_row[sample.indices]
    blocks = (own * A.shape[0] + other)[own != other]
    return len(blocks) >= _FULL * nodes.size**2 * len(np.unique(blocks))


def _signatures(A: sparse.csr_array) -> np.ndarray:
    """A number for each row, which is the same for rows that store the same columns."""
    scrambled = A.indices.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    scrambled ^= scrambled >> np.uint64(29)
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(scrambled)])
    return np.diff(totals[A.indptr])


def _by_pattern(A: sparse.csr_array) -> Nodes:
    """Runs of rows with one pattern. Some nodes may have lost unknowns, as on a plane of symmetry."""
    signatures = _signatures(A)
    starts_run = np.concatenate([[True], signatures[1:] != signatures[:-1]])
    run = np.cumsum(starts_run) - 1
    size = int(np.bincount(np.bincount(run)[run]).argmax())
    components = (np.arange(len(run)) - np.flatnonzero(starts_run)[run]) % size
    of_row = np.cumsum(components == 0) - 1
    nodes = Nodes(of_row, components, size)
    if size in _SIZES:
        _mend_components(A, nodes)
    return nodes


def _mend_components(A: sparse.csr_array, nodes: Nodes) -> None:
    """A row of an incomplete node has the component whose neighbours balance its diagonal.

    The first pass trusts only whole nodes. Later ones reach the edges and corners, which may have none beside them.
    """
    is_whole = np.bincount(nodes.of_row)[nodes.of_row] == nodes.size
    rows = np.flatnonzero(~is_whole)
    incomplete = A[rows]
    row = rows_of_entries(incomplete)
    is_other_node = nodes.of_row[incomplete.indices] != nodes.of_row[rows][row]
    pulls = with_values(incomplete, -incomplete.data * np.sign(A.diagonal()[rows])[row] * is_other_node)
    known = nodes.translations() * is_whole[:, None]
    for _ in range(_MENDING_PASSES):
        by_component = pulls @ known
        nodes.components[rows] = by_component.argmax(axis=1)
        known[rows] = np.eye(nodes.size)[nodes.components[rows]] * by_component.any(axis=1)[:, None]
