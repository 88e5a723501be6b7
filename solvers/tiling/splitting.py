"""From a matrix and the places of its rows to its tile-local form, slab by slab."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.ir.halos import HaloBlocks
from ipusim.ir.layout import Layout, expand_ranges, offsets_of
from ipusim.runtime.spread import Arrays, Spread, narrowed, settled, spread_stage
from ipusim.runtime.stages import THREADS, Held

from ..problems.blocks import Whole, unchecked_csr
from .distribution import Distribution, ranks_within
from .long_rows import MAX_HALO_ENTRIES, FarEntries, far_entries, long_rows_of, with_pieces
from .patterns import JoinedRows, Patterns, Rows, Sharing, Values, row_arrays, segment_starts
from .slabs import Slabs


class _Outline(NamedTuple):
    """What the driver learns of a slab: numbers for each tile, and the runs of cells that make up their halos."""

    local_entries: np.ndarray
    boundary_rows: np.ndarray
    boundary_entries: np.ndarray
    halo_counts: np.ndarray
    run_starts: np.ndarray
    run_lengths: np.ndarray
    piece_counts: np.ndarray
    piece_rows: np.ndarray
    has_long_rows: np.ndarray


def split(name: str, slabs: Slabs, has_diagonal: bool, single: bool = False) -> tuple[Patterns, Values]:
    """A square matrix `has_diagonal`, which is kept apart. With `single`, values are rounded to float32."""
    workers = slabs.source.workers

    def attempt(far: list[Held[FarEntries]] | None) -> tuple[_Outline, dict[str, Spread]]:
        work = partial(_split_slab, slabs, has_diagonal, single, far)
        outlines, spreads = spread_stage(workers, f"lay out {name}", work, slabs.count)
        return _Outline(*map(np.concatenate, zip(*outlines, strict=True))), spreads

    outline, spreads = attempt(None)
    long_rows = None
    if outline.has_long_rows.any():
        outline, spreads = attempt(workers.make("cut long rows", partial(far_entries, slabs), slabs.count))
        long_rows = long_rows_of(outline.piece_counts, outline.piece_rows, slabs.rows.counts)
    arrays = {key: settled(spread, workers) for key, spread in spreads.items()}

    patterns = Patterns(
        local=JoinedRows.of(arrays, "local", slabs.rows.counts, outline.local_entries),
        boundary=JoinedRows.of(arrays, "boundary", outline.boundary_rows, outline.boundary_entries),
        boundary_rows=arrays["boundary rows"],
        halo_counts=outline.halo_counts,
        halo_blocks=HaloBlocks(outline.run_starts, outline.run_lengths, Layout.from_counts(slabs.columns.counts)),
        ranks=arrays["ranks"],
        sharing=Sharing(workers, slabs.edges),
        long_rows=long_rows,
    )
    return patterns, Values(arrays.get("diagonal"), arrays["local values"], arrays["boundary values"])


class SplitMatrix:
    """The patterns of a CSR matrix, and the way between its `data` and the values in their order.

    With no distribution of the `columns`, the matrix is square and its diagonal is kept apart.
    """

    def __init__(self, A: sparse.csr_array, rows: Distribution, columns: Distribution | None = None) -> None:
        # Each entry's value is its own number, counting from 1, so that 0 can stand for no entry.
        numbered = unchecked_csr(np.arange(1.0, A.nnz + 1), A.indices, A.indptr, A.shape)
        slabs = Slabs.of(Whole(numbered), rows.places(THREADS), (columns or rows).places(THREADS))
        self.patterns, numbers = split("entries", slabs, has_diagonal=columns is None)
        # For each value of a part, its place in the matrix's `data`. That of a diagonal which is not stored is -1.
        self.local_entries = numbers.local.astype(np.int64) - 1
        self.boundary_entries = numbers.boundary.astype(np.int64) - 1
        self.diagonal_entries = None if numbers.diagonal is None else numbers.diagonal.astype(np.int64) - 1

    def values(self, A: sparse.csr_array) -> Values:
        """The values of a matrix that has the same stored positions as the first."""
        diagonal = None
        if (places := self.diagonal_entries) is not None:
            diagonal = np.zeros(len(places))
            diagonal[places >= 0] = A.data[places[places >= 0]]
        return Values(diagonal, A.data[self.local_entries], A.data[self.boundary_entries])

    def data(self, A: sparse.csr_array, values: Values) -> np.ndarray:
        """The opposite of `values`: the `data` of a matrix with A's positions and these values."""
        data = np.zeros(A.nnz)
        data[self.local_entries] = values.local
        data[self.boundary_entries] = values.boundary
        if values.diagonal is not None and (places := self.diagonal_entries) is not None:
            data[places[places >= 0]] = values.diagonal[places >= 0]
        return data


def _split_slab(
    slabs: Slabs, has_diagonal: bool, single: bool, far: list[Held[FarEntries]] | None, number: int
) -> tuple[_Outline, Arrays]:
    tiles = slabs.tiles(number)
    counts = slabs.rows.counts[tiles]
    if far:
        slab, piece_counts, piece_rows = with_pieces(slabs, number, far)
    else:
        slab, piece_counts, piece_rows = slabs.slab(number), np.zeros_like(counts), np.zeros(0, np.int64)
    rows, width = slab.shape
    row_offsets = offsets_of(counts + piece_counts)
    walk = slab.indptr, slab.indices, row_offsets, counts, slabs.columns.offsets[tiles.start : tiles.stop + 1]

    local_lengths = np.empty(rows, np.int32)
    halo_lengths = np.empty(rows, np.int32)
    keys = np.empty(slab.nnz, np.int64)
    marks = np.zeros(width, np.int32)
    found = _measure(*walk, has_diagonal, marks, local_lengths, halo_lengths, keys)
    tile_of_cell, cells = np.divmod(np.sort(keys[:found]), width)
    halo_counts = np.bincount(tile_of_cell, minlength=len(counts))

    real = np.float32 if single else np.float64
    sizes = int(local_lengths.sum()), int(halo_lengths.sum())
    local_columns, halo_columns = (np.empty(size, np.int32) for size in sizes)
    local_values, halo_values = (np.empty(size, real) for size in sizes)
    diagonal = np.zeros(rows * has_diagonal, real)
    halo = cells, offsets_of(halo_counts), marks
    _fill(*walk, slab.data, *halo, diagonal, local_columns, local_values, halo_columns, halo_values)

    reaching = np.flatnonzero(halo_lengths)
    boundary = Rows(np.diff(np.searchsorted(reaching, row_offsets)), halo_lengths[reaching], halo_columns)
    # The tile's own rows, without its pieces.
    own = expand_ranges(row_offsets[:-1], counts) if far else slice(None)
    local = Rows(counts, local_lengths[own], local_columns)
    reaching = np.flatnonzero(halo_lengths[own])
    span = slabs.span(number)
    arrays = {
        **row_arrays(local, "local"),
        **row_arrays(boundary, "boundary"),
        "boundary rows": reaching - segment_starts(counts)[reaching],
        "ranks": ranks_within(slabs.rows.elements(span), counts),
        "local values": local_values,
        "boundary values": halo_values,
        **({"diagonal": diagonal[own]} if has_diagonal else {}),
    }
    runs = _runs(cells, tile_of_cell, slabs.columns.offsets)
    by_tile = local.entry_counts, boundary.counts, boundary.entry_counts, halo_counts
    has_long_rows = np.array([halo_lengths.max(initial=0) > MAX_HALO_ENTRIES])
    return _Outline(*by_tile, *runs, piece_counts, piece_rows, has_long_rows), arrays


def _runs(cells: np.ndarray, readers: np.ndarray, column_offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and lengths of the runs of consecutive cells that go from one tile to one tile."""
    starts_a_tile = np.zeros(column_offsets[-1] + 1, bool)
    starts_a_tile[column_offsets] = True
    follows = (np.diff(cells, prepend=-2) == 1) & (np.diff(readers, prepend=-1) == 0)
    first = np.flatnonzero(~follows | starts_a_tile[cells])
    return narrowed(cells[first]), narrowed(np.diff(first, append=len(cells)))


@compiled
def _measure(
    indptr: np.ndarray,
    indices: np.ndarray,
    row_offsets: np.ndarray,
    own_counts: np.ndarray,
    column_offsets: np.ndarray,
    has_diagonal: bool,
    marks: np.ndarray,
    local_lengths: np.ndarray,
    halo_lengths: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Count each row's entries of both kinds. `keys` gets tile * width + column for each cell of each halo, once."""
    found = 0
    for tile in range(len(row_offsets) - 1):
        first = column_offsets[tile]
        stop = column_offsets[tile + 1]
        for row in range(row_offsets[tile], row_offsets[tile + 1]):
            if row - row_offsets[tile] == own_counts[tile]:
                stop = first  # The rest are pieces, which read only the halo.
            own = first + row - row_offsets[tile] if has_diagonal else -1
            inside = 0
            outside = 0
            for entry in range(indptr[row], indptr[row + 1]):
                column = indices[entry]
                if column < first or column >= stop:
                    outside += 1
                    if marks[column] != tile + 1:
                        marks[column] = tile + 1
                        keys[found] = tile * len(marks) + column
                        found += 1
                elif column != own:
                    inside += 1
            local_lengths[row] = inside
            halo_lengths[row] = outside
    return found


@compiled
def _fill(
    indptr: np.ndarray,
    indices: np.ndarray,
    row_offsets: np.ndarray,
    own_counts: np.ndarray,
    column_offsets: np.ndarray,
    data: np.ndarray,
    cells: np.ndarray,
    cell_offsets: np.ndarray,
    places: np.ndarray,
    diagonal: np.ndarray,
    local_columns: np.ndarray,
    local_values: np.ndarray,
    halo_columns: np.ndarray,
    halo_values: np.ndarray,
) -> None:
    """`places` is room for each column's place in the present tile's halo."""
    inside = 0
    outside = 0
    for tile in range(len(row_offsets) - 1):
        first = column_offsets[tile]
        stop = column_offsets[tile + 1]
        for cell in range(cell_offsets[tile], cell_offsets[tile + 1]):
            places[cells[cell]] = cell - cell_offsets[tile]
        for row in range(row_offsets[tile], row_offsets[tile + 1]):
            if row - row_offsets[tile] == own_counts[tile]:
                stop = first  # The rest are pieces, which read only the halo.
            own = first + row - row_offsets[tile] if len(diagonal) > 0 else -1
            for entry in range(indptr[row], indptr[row + 1]):
                column = indices[entry]
                if column < first or column >= stop:
                    halo_columns[outside] = places[column]
                    halo_values[outside] = data[entry]
                    outside += 1
                elif column == own:
                    diagonal[row] = data[entry]
                else:
                    local_columns[inside] = column - first
                    local_values[inside] = data[entry]
                    inside += 1
