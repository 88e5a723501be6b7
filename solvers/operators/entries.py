"""A value for each stored entry of a matrix, with which new values are computed on the tiles."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from ipusim.dsl import DType, In, Out, Tensor, codelet, concatenate, worker_range
from ipusim.dsl.bundles import Bundle
from ipusim.dsl.library import refuse_caller
from ipusim.ir.layout import expand_ranges

from ..tiling.patterns import Patterns
from ..tiling.tiled import TiledCsr
from .pieces import Pieces, spread_rows
from .structure import Structure


class Entries(Bundle):
    """Values for the entries of matrices with these `patterns`. They take part in elementwise expressions.

    The three parts are for the diagonal, for the other entries whose column is on the row's tile, and for the rest.
    """

    def __init__(self, parts: Iterable[Tensor], patterns: Patterns) -> None:
        super().__init__(parts)
        self.patterns = patterns

    def _of(self, parts: Iterable[Any]) -> Self:
        return type(self)(parts, self.patterns)

    def _apply(self, name: str, *operands: Any) -> Self:
        for operand in operands:
            if isinstance(operand, Entries):
                require_patterns(operand, self.patterns)
            elif np.ndim(operand):
                raise refuse_caller(
                    "entries combine with numbers and with other entries. Spread a vector over them with "
                    "A.by_row(v) or A.by_column(v)."
                )
        return super()._apply(name, *operands)


def require_patterns(entries: Entries, patterns: Patterns) -> None:
    if entries.patterns is not patterns:
        raise refuse_caller(
            "these entries belong to matrices with different patterns. Store the same positions in both, with zeros "
            "where need be, and make the second with Matrix.from_host(..., like=first)."
        )


def unwritten_entries(A: Structure, dtype: DType, name: str) -> Entries:
    patterns = A.patterns
    sizes = patterns.local.counts, patterns.local.entry_counts, patterns.boundary.entry_counts
    return Entries([A.scratch(size, dtype, name) for size in sizes], patterns)


def by_row(A: Structure, v: Tensor, pieces: Pieces | None) -> Entries:
    entries = unwritten_entries(A, v.dtype, f"{v.name} by row")
    diagonal, local, boundary = entries.parts
    diagonal[...] = v
    spread_rows(local, v, A.local_index.starts, None)
    spread_rows(boundary, v, A.boundary_index.starts, A.boundary_rows)
    if pieces:
        pieces.spread(boundary, v)
    return entries


def by_column(A: Structure, v: Tensor) -> Entries:
    entries = unwritten_entries(A, v.dtype, f"{v.name} by column")
    diagonal, local, boundary = entries.parts
    diagonal[...] = v
    take(local, v, A.local_index.columns)
    take(boundary, A.halo_of(v), A.boundary_index.columns)
    return entries


def from_csr_order(A: Structure, host: TiledCsr, data: Tensor) -> Entries:
    """The entries whose values are in the order of the host matrix's `data`."""
    entries = unwritten_entries(A, data.dtype, data.name)
    diagonal, local, boundary = entries.parts
    places = host.split.diagonal_entries
    assert places is not None
    if np.all(places >= 0):
        diagonal[...] = data[places]
    else:
        diagonal[...] = 0
        diagonal[np.flatnonzero(places >= 0)] = data[places[places >= 0]]
    for part, chosen in ((local, host.split.local_entries), (boundary, host.split.boundary_entries)):
        if len(chosen):
            part[...] = data[chosen]
    return entries


def rows_moved(entries: Entries, source: TiledCsr, row_order: np.ndarray, A: Structure, target: TiledCsr) -> Entries:
    """The entries of A, whose row i is row `row_order[i]` of the source."""
    # For each of the source's stored entries, its place in the three parts laid end to end.
    split = source.split
    assert split.diagonal_entries is not None
    origins = np.concatenate([split.diagonal_entries, split.local_entries, split.boundary_entries])
    places = np.empty(source.matrix.nnz, np.int64)
    places[origins[origins >= 0]] = np.flatnonzero(origins >= 0)
    starts = source.matrix.indptr
    in_new_order = places[expand_ranges(starts[row_order], np.diff(starts)[row_order])]
    all_values = concatenate([part for part in entries.parts if part.size])
    return from_csr_order(A, target, all_values[in_new_order])


class Transposer:
    """The mover of entries from a matrix to its transpose, which has its rows in the same places.

    An entry stays within its part: one whose row and column share a tile still does, and the others change tiles.
    """

    def __init__(self, source: TiledCsr, target: TiledCsr, structure: Structure) -> None:
        self._structure = structure
        # Transposing the entries' own numbers tells where each entry of the transpose comes from.
        numbers = source.matrix.copy()
        numbers.data = np.arange(1, numbers.nnz + 1)
        origins = numbers.T.tocsr().data - 1
        place_in_part = np.zeros(numbers.nnz, np.int64)
        for chosen in (source.split.local_entries, source.split.boundary_entries):
            place_in_part[chosen] = np.arange(len(chosen))
        self._boundary = place_in_part[origins[target.split.boundary_entries]]
        local = target.patterns.local
        first_of_tile = np.repeat(np.cumsum(local.entry_counts) - local.entry_counts, local.entry_counts)
        within_tile = place_in_part[origins[target.split.local_entries]] - first_of_tile
        self._local = structure.indices(local.per_entry(within_tile), "origins")

    def __call__(self, entries: Entries) -> Entries:
        moved = unwritten_entries(self._structure, entries.dtype, f"{self._structure.name} entries")
        moved.parts[0][...] = entries.parts[0]
        take(moved.parts[1], entries.parts[1], self._local)
        if len(self._boundary):
            moved.parts[2][...] = entries.parts[2][self._boundary]
        return moved


@codelet(kind="workers")
def take(out: Out, values: In, places: In) -> None:
    for i in worker_range(len(out)):
        out[i] = values[places[i]]
