"""Additive Schwarz with overlap."""

from functools import partial

import numpy as np
from scipy import sparse

from ipusim.dsl.program import current
from ipusim.errors import DoesNotFitError
from ipusim.ir.layout import expand_ranges, offsets_of
from ipusim.runtime.stages import Held

from ..config import SolverConfig, option, register_solver
from ..operators.columns import Vector, scalar_type
from ..operators.matrix import Matrix
from ..operators.storage import Updates
from ..problems.blocks import block_count, even_bounds
from ..problems.scaling import Scaling
from ..problems.sources import rows_of_entries, with_values
from ..tiling.distribution import Distribution
from ..tiling.patterns import segment_numbers
from ..tiling.tiled import TiledCsr
from .solver import Correction


@register_solver("Schwarz")
class Schwarz(Correction):
    """M^-1 = sum over tiles of P_t A_t^-1 R_t, where R_t picks a tile's rows and `overlap` layers of their neighbours.

    A_t = R_t A R_t^T is the matrix of those rows, and the inner solver stands for its inverse. The restricted method
    (Cai and Sarkis 1999) keeps only the tile's own rows of the result, which needs no second exchange and usually
    fewer iterations. The classical one has P_t = R_t^T, and so is symmetric, as CG needs.
    """

    class Config(SolverConfig):
        overlap: int = option(1, "Layers of neighbouring rows that each tile solves for too.", ge=0, le=100)
        restricted: bool = option(True, "Drop the results for the overlap. False adds them up, which is symmetric.")
        inner_solver: SolverConfig | None = option(None, "Any solver, for all tiles' own systems. Default: ILU.")

    needs_entries = True
    handles_columns = True
    computes = False

    def setup(self) -> None:
        self.dtype = scalar_type(self.dtype)
        self.context.did_on_host("overlapping blocks")
        A = self.A.to_host()
        own = self.A.distribution
        counts, self._rows, lengths, columns, self._origins = self._find_blocks(A)
        size = len(self._rows)
        places = np.arange(size)
        grown = Distribution(places, counts)
        blocks = sparse.csr_array((A.data[self._origins], columns, offsets_of(lengths)), shape=(size, size))
        self.blocks = Matrix.of("blocks", TiledCsr(blocks, grown), self.context.changeable, self._scaling())

        picks = sparse.csr_array((np.ones(size), (places, self._rows)), shape=(size, A.shape[0]))
        is_kept = (own.owners[self._rows] == segment_numbers(counts)) | (not self.config.restricted)
        returns = sparse.csr_array((np.ones(is_kept.sum()), (self._rows[is_kept], places[is_kept])), picks.shape[::-1])
        self.restriction = Matrix.of("Schwarz R", TiledCsr(picks, grown, own))
        self.prolongation = Matrix.of("Schwarz P", TiledCsr(returns, own, grown))
        with self.context.knowing(self.context.hints.of_rows(self._rows)):
            self.inner = self.nest(self.config.inner_solver or {"type": "ILU"}, "innerSolver", self.blocks)

    def correct(self, z: Vector, r: Vector) -> None:
        solutions = self.inner.apply(self.restriction.multiply(r, self.dtype))
        self.prolongation.multiply(solutions, self.dtype, out=z)

    def updates(self) -> Updates:
        values = self.A.to_host().data[self._origins]
        yield from self.blocks.reload(with_values(self.blocks.to_host(), values), self._scaling())
        yield from super().updates()

    def _scaling(self) -> Scaling:
        scaling = self.A.scaling
        return Scaling(*(np.broadcast_to(side, self.A.rows)[self._rows] for side in (scaling.rows, scaling.columns)))

    def _find_blocks(self, A: sparse.csr_array) -> list[np.ndarray]:
        """What `_blocks_of_slab` gives, for all tiles."""
        own = self.A.distribution
        offsets = offsets_of(own.counts)
        members = sparse.csr_array((np.ones(A.shape[0], bool), own.order, offsets), (len(own.counts), A.shape[0]))
        edges = even_bounds(offsets, block_count(A.nnz))
        workers = self.A.host.blocks.workers
        # An entry takes at least a value and a column, and many that are read are dropped.
        most_entries = current().machine.tile_bytes
        work = partial(_blocks_of_slab, workers.hold((A, members)), edges, self.config.overlap, most_entries)
        slabs = workers.ask("overlap blocks", work, len(edges) - 1)
        counts, rows, lengths, columns, origins = zip(*slabs, strict=True)
        firsts = offsets_of(np.array([len(each) for each in rows]))
        numbered = [each + first for each, first in zip(columns, firsts[:-1], strict=True)]
        return [np.concatenate(arrays) for arrays in (counts, rows, lengths, numbered, origins)]


def _blocks_of_slab(
    held: Held[tuple[sparse.csr_array, sparse.csr_array]], edges: np.ndarray, overlap: int, most: int, number: int
) -> tuple[np.ndarray, ...]:
    """Each tile's number of rows; A's row for each of those, and its length; each entry's column, and place in A."""
    A, all_members = held.get()
    members = all_members[edges[number] : edges[number + 1]]
    links = with_values(A, np.ones(A.nnz, bool))
    row_lengths = np.diff(A.indptr).astype(np.int64)
    for layers in range(1, overlap + 1):
        members = members + members @ links
        if (entries := (members @ row_lengths).max()) > most:
            raise DoesNotFitError(
                f"With an overlap of {layers}, a tile's rows would have {entries:,} entries, which no tile can hold. "
                "Use less overlap, or more tiles."
            )
    members = members.sorted_indices()
    rows = members.indices
    # A row or column of a tile's block is known by tile * n + its number in A. Those keys ascend.
    tile_keys = rows_of_entries(members).astype(np.int64) * A.shape[0]
    keys = tile_keys + rows
    origins = expand_ranges(A.indptr[rows], row_lengths[rows])
    readers = segment_numbers(row_lengths[rows])
    wanted = tile_keys[readers] + A.indices[origins]
    columns = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    is_inside = keys[columns] == wanted
    lengths = np.bincount(readers[is_inside], minlength=len(rows))
    return np.diff(members.indptr).astype(np.int64), rows, lengths, columns[is_inside], origins[is_inside]
