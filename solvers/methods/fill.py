"""The pattern of ILU(k): where elimination within each tile's block makes entries of level k or less."""

from functools import partial

import numpy as np
from scipy import sparse

from ipusim.errors import DoesNotFitError
from ipusim.ir.layout import offsets_of
from ipusim.runtime.stages import Held

from ..operators.matrix import Matrix
from ..operators.storage import Updates
from ..problems.blocks import block_count, even_bounds
from ..problems.sources import on_pattern, rows_of_entries, with_values
from ..tiling.tiled import TiledCsr

# A value and a column, once in A's copy and once in a factor.
_BYTES_PER_ENTRY = 12
# The count of a product's terms overstates its entries, since many fall on one place.
_OVERSTATED = 16


class Filled:
    """`matrix` is A's blocks, with zeros stored where fill is kept. Its ILU(0) is A's ILU(k).

    A's own entries have level 0. Eliminating with the pivot m makes the entry (i, j) from (i, m) and (m, j), and its
    level is the least sum of theirs, plus 1 (Saad, "Iterative methods for sparse linear systems", 10.3.3).
    """

    def __init__(self, A: Matrix, level: int, changeable: bool, tile_bytes: int) -> None:
        self._A = A
        blocks = self._blocks()
        distribution = A.distribution
        edges = even_bounds(offsets_of(distribution.counts), block_count(blocks.nnz))
        workers = A.host.blocks.workers
        most = _OVERSTATED * tile_bytes // _BYTES_PER_ENTRY
        work = partial(_fill_slab, workers.hold((blocks, distribution.owners)), edges, level, most)
        slabs = workers.ask("find fill", work, len(edges) - 1)
        rows, columns = (np.concatenate(side) for side in zip(*slabs, strict=True))
        pattern = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=A.shape)
        self.matrix = Matrix.of(f"{A.name} with fill", TiledCsr(on_pattern(blocks, pattern), distribution), changeable)

    def updates(self) -> Updates:
        return self.matrix.reload(self._blocks())

    def _blocks(self) -> sparse.csr_array:
        A = self._A.to_host()
        owners = self._A.distribution.owners
        is_local = owners[rows_of_entries(A)] == owners[A.indices]
        return sparse.csr_array((A.data[is_local], A.indices[is_local], offsets_of(is_local)[A.indptr]), shape=A.shape)


def _fill_slab(
    held: Held[tuple[sparse.csr_array, np.ndarray]], edges: np.ndarray, highest: int, most: int, number: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of all entries on a slab's tiles."""
    blocks, owners = held.get()
    rows = np.flatnonzero((edges[number] <= owners) & (owners < edges[number + 1]))
    own = blocks[rows][:, rows]
    tiles = owners[rows]
    block_sizes = np.bincount(tiles)[tiles]
    kept = with_values(own, np.ones(own.nnz, bool)) + sparse.eye_array(len(rows), dtype=bool, format="csr")
    # The triangles of the entries of each level.
    lower = [sparse.tril(kept, -1, "csr")]
    upper = [sparse.triu(kept, 1, "csr")]
    for level in range(1, highest + 1):
        pairs = [(left, right) for left, right in zip(lower, upper[::-1], strict=True) if left.nnz and right.nnz]
        terms = sum(left @ np.diff(right.indptr).astype(np.int64) for left, right in pairs)
        if np.bincount(tiles, np.minimum(terms, block_sizes)).max() > most:
            raise DoesNotFitError(f"The fill of level {level} is more than a tile can hold. Use less, or more tiles.")
        reached = sum((left @ right for left, right in pairs), kept)
        new = reached != kept
        lower.append(sparse.tril(new, -1, "csr"))
        upper.append(sparse.triu(new, 1, "csr"))
        kept = reached
    return rows[rows_of_entries(kept)], rows[kept.indices]
