"""Rows that reach so far into other tiles that their own could not hold their entries and their halo.

Such a row keeps only its local entries. Each other entry moves to the tile of its column, where those of one row make a
*piece*. That tile multiplies its pieces, and sends one number for each to the row's tile, which adds them up.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ipusim.ir.layout import expand_ranges, offsets_of
from ipusim.runtime.stages import Held

from ..problems.blocks import unchecked_csr
from .patterns import LongRows, segment_numbers
from .slabs import Slabs

# An entry that reaches into the halo takes about 25 bytes in a solver, so this many take a sixth of a tile.
MAX_HALO_ENTRIES = 4096


class FarEntries(NamedTuple):
    """Entries by their storage positions, in the order of their rows."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class WithPieces(NamedTuple):
    """A slab in which each tile's rows are followed by its `piece_counts` pieces, of the rows at `piece_rows`."""

    matrix: sparse.csr_array
    piece_counts: np.ndarray
    piece_rows: np.ndarray


def far_entries(slabs: Slabs, number: int) -> FarEntries:
    """The entries that leave a slab's long rows."""
    slab = slabs.slab(number)
    entries, rows = _leaving(slabs, number, slab)
    return FarEntries(rows + slabs.span(number).start, slab.indices[entries], slab.data[entries])


def with_pieces(slabs: Slabs, number: int, far: Sequence[Held[FarEntries]]) -> WithPieces:
    """`far` has the entries that leave each slab."""
    slab = slabs.slab(number)
    tiles = slabs.tiles(number)
    counts = slabs.rows.counts[tiles]
    column_offsets = slabs.columns.offsets[tiles.start : tiles.stop + 1]

    arrived = _with_columns_between(far, column_offsets[0], column_offsets[-1])
    hosts = np.searchsorted(column_offsets, arrived.columns, side="right") - 1
    by_host = np.argsort(hosts, kind="stable")
    rows, columns, values, hosts = (each[by_host] for each in (*arrived, hosts))
    firsts = np.flatnonzero(np.diff(hosts, prepend=-1) | np.diff(rows, prepend=-1))

    leaving, rows_left = _leaving(slabs, number, slab)
    own_lengths = np.diff(slab.indptr) - np.bincount(rows_left, minlength=slab.shape[0])
    lengths = np.concatenate([own_lengths, np.diff(firsts, append=len(rows))])
    data = np.concatenate([np.delete(slab.data, leaving), values])
    indices = np.concatenate([np.delete(slab.indices, leaving), columns], dtype=slab.indices.dtype)
    order = np.argsort(np.concatenate([segment_numbers(counts), hosts[firsts]]), kind="stable")
    entries = expand_ranges(offsets_of(lengths)[order], lengths[order])
    matrix = unchecked_csr(data[entries], indices[entries], offsets_of(lengths[order]), (len(order), slab.shape[1]))
    return WithPieces(matrix, np.bincount(hosts[firsts], minlength=len(counts)), rows[firsts])


def long_rows_of(piece_counts: np.ndarray, piece_rows: np.ndarray, row_counts: np.ndarray) -> LongRows:
    """From the number of pieces on each tile, and the storage position of each piece's row."""
    positions, lengths = np.unique(piece_rows, return_counts=True)
    row_offsets = offsets_of(row_counts)
    owners = np.searchsorted(row_offsets, positions, side="right") - 1
    return LongRows(
        counts=np.bincount(owners, minlength=len(row_counts)),
        rows=positions - row_offsets[owners],
        lengths=lengths,
        piece_counts=piece_counts,
        pieces=np.argsort(piece_rows, kind="stable"),
    )


def _leaving(slabs: Slabs, number: int, slab: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The places of the entries that leave a slab's long rows, and the row of each."""
    lengths = np.diff(slab.indptr)
    candidates = np.flatnonzero(lengths > MAX_HALO_ENTRIES)
    entries = expand_ranges(slab.indptr[candidates], lengths[candidates])
    rows = np.repeat(candidates, lengths[candidates])
    tiles = np.searchsorted(slabs.rows.offsets, rows + slabs.span(number).start, side="right") - 1
    column_offsets = slabs.columns.offsets
    columns = slab.indices[entries]
    is_outside = (columns < column_offsets[tiles]) | (columns >= column_offsets[tiles + 1])
    is_long = np.bincount(rows[is_outside], minlength=len(lengths)) > MAX_HALO_ENTRIES
    chosen = is_outside & is_long[rows]
    return entries[chosen], rows[chosen]


def _with_columns_between(far: Sequence[Held[FarEntries]], first: int, stop: int) -> FarEntries:
    parts = []
    for held in far:
        entries = held.get()
        chosen = (first <= entries.columns) & (entries.columns < stop)
        parts.append([each[chosen] for each in entries])
    return FarEntries(*map(np.concatenate, zip(*parts, strict=True)))
