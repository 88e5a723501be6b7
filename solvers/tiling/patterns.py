"""The tile-local form of a sparse matrix.

Tiles with the same local structure share one *pattern*, and the arrays here hold each pattern once, one after another.
For a matrix from a file every tile is its own pattern. A grid has a few dozen, however many tiles it covers.

After a set-up on Ray, each array with an element for every row or entry is a `Spread`, whose pieces stay in Plasma.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ipusim.ir.layout import Blocks, offsets_of
from ipusim.ir.sources import Ragged
from ipusim.runtime.spread import is_float32
from ipusim.runtime.stages import THREADS, Workers


@dataclass(frozen=True, eq=False)
class Rows:
    """Compressed rows, pattern after pattern. Columns count from the start of the tile's vector or halo."""

    counts: np.ndarray
    """Rows in each pattern."""
    lengths: np.ndarray
    columns: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return offsets_of(self.lengths)

    @cached_property
    def entry_counts(self) -> np.ndarray:
        return np.diff(self.starts[offsets_of(self.counts)])

    def local_starts(self) -> Ragged:
        return local_starts(self.lengths, self.counts)

    def per_entry(self, values: np.ndarray) -> Ragged:
        return Ragged(values, self.entry_counts)

    def of_patterns(self, first: int, stop: int) -> "Rows":
        rows = slice(*offsets_of(self.counts)[[first, stop]])
        entries = slice(*offsets_of(self.entry_counts)[[first, stop]])
        return Rows(self.counts[first:stop], self.lengths[rows], self.columns[entries])


@dataclass(frozen=True, eq=False)
class JoinedRows(Rows):
    """The rows of several slabs, which have worked out what the tiles need. So nobody has to go through them all."""

    known_entry_counts: np.ndarray
    known_starts: np.ndarray

    @staticmethod
    def of(arrays: Mapping[str, Any], name: str, counts: np.ndarray, entry_counts: np.ndarray) -> "JoinedRows":
        """From the joined `row_arrays` of the slabs."""
        lengths, columns, starts = (arrays[f"{name} {part}"] for part in ("lengths", "columns", "starts"))
        return JoinedRows(counts, lengths, columns, entry_counts, starts)

    @cached_property
    def entry_counts(self) -> np.ndarray:
        return self.known_entry_counts

    def local_starts(self) -> Ragged:
        return Ragged(self.known_starts, self.counts + (self.counts > 0))


def row_arrays(rows: Rows, name: str) -> dict[str, np.ndarray]:
    parts = {"lengths": rows.lengths, "columns": rows.columns, "starts": rows.local_starts().data.astype(np.int32)}
    return {f"{name} {part}": array for part, array in parts.items()}


@dataclass(frozen=True, eq=False)
class LongRows:
    """Tile t has `counts[t]` of the long `rows`, each in as many pieces as its `lengths` says; see `long_rows.py`.

    It also holds `piece_counts[t]` pieces of others. `pieces` lists the places of all pieces, row after row.
    """

    counts: np.ndarray
    rows: np.ndarray
    lengths: np.ndarray
    piece_counts: np.ndarray
    pieces: np.ndarray

    @property
    def arrival_counts(self) -> np.ndarray:
        """The pieces of each tile's long rows."""
        return np.diff(offsets_of(self.lengths)[offsets_of(self.counts)])

    def local_starts(self) -> Ragged:
        return local_starts(self.lengths, self.counts)


class Sharing(NamedTuple):
    """Who works on patterns, and the pattern at which each of their blocks begins."""

    workers: Workers
    edges: np.ndarray


@dataclass(frozen=True, eq=False)
class Values:
    """A matrix's numbers in the order of its `Patterns`. A rectangular matrix has no diagonal."""

    diagonal: np.ndarray | None
    local: np.ndarray
    boundary: np.ndarray

    def are_float32(self) -> bool:
        return all(part is None or is_float32(part) for part in (self.diagonal, self.local, self.boundary))


@dataclass(frozen=True, eq=False)
class Patterns:
    """Entries whose column is on the row's tile are `local`, in the user's column order. The rest index the halo."""

    local: Rows
    boundary: Rows
    """Only the rows that reach into the halo, which `boundary_rows` names. After them come any pieces of long rows."""
    boundary_rows: np.ndarray
    halo_counts: np.ndarray
    halo_blocks: Blocks
    """Copies from the whole vector to the whole halo, both in storage order."""
    ranks: np.ndarray
    """Each row's place among its tile's rows in the user's order."""
    pattern_of_tile: np.ndarray | None = None
    sharing: Sharing | None = None
    long_rows: LongRows | None = None

    @property
    def boundary_row_counts(self) -> np.ndarray:
        return self.boundary.counts - (self.long_rows.piece_counts if self.long_rows else 0)

    @property
    def shared_out(self) -> Sharing:
        return self.sharing or Sharing(THREADS, np.array([0, len(self.halo_counts)]))

    def on_tiles(self, counts: np.ndarray) -> np.ndarray:
        return counts if self.pattern_of_tile is None else counts[self.pattern_of_tile]

    def per_row(self, values: np.ndarray) -> Ragged:
        return Ragged(values, self.local.counts)


def segment_numbers(counts: np.ndarray) -> np.ndarray:
    """For each element of consecutive segments, the number of its segment."""
    return np.repeat(np.arange(len(counts)), counts)


def segment_starts(counts: np.ndarray) -> np.ndarray:
    """For each element of consecutive segments, where its segment starts."""
    return np.repeat(offsets_of(counts)[:-1], counts)


def local_starts(lengths: np.ndarray, counts: np.ndarray) -> Ragged:
    """Row pointers that begin at 0 in each pattern: n + 1 of them for n rows, and none for no rows."""
    ends = np.cumsum(lengths) - offsets_of(lengths)[segment_starts(counts)]
    return Ragged(np.insert(ends, offsets_of(counts)[:-1][counts > 0], 0), counts + (counts > 0))


def compress_rows(
    counts: np.ndarray, rows: np.ndarray, columns: np.ndarray, in_halo: np.ndarray
) -> tuple[Rows, Rows, np.ndarray]:
    """The local part, the boundary part and the boundary's rows, from entries sorted by their row in the stack."""
    total = int(counts.sum())
    halo_lengths = np.bincount(rows[in_halo], minlength=total)
    reaching = np.flatnonzero(halo_lengths)
    local = Rows(counts, np.bincount(rows[~in_halo], minlength=total), columns[~in_halo])
    boundary_counts = np.diff(np.searchsorted(reaching, offsets_of(counts)))
    boundary = Rows(boundary_counts, halo_lengths[reaching], columns[in_halo])
    return local, boundary, reaching - np.repeat(offsets_of(counts)[:-1], boundary_counts)
