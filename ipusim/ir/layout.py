"""Where the elements of a variable live, and block copies between such layouts."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np


def offsets_of(counts: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of `range(start, start + length)` over all pairs."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def digest(*arrays: np.ndarray) -> str:
    state = hashlib.sha256()
    for array in arrays:
        state.update(f"{array.dtype}{array.shape}".encode())
        state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return state.hexdigest()


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different rows of a matrix, in order of first appearance, and which of them each row is."""
    table = np.ascontiguousarray(table)
    if not table.size:
        return table[:1], np.zeros(len(table), np.uint8)
    whole_rows = table.view(f"V{table.strides[0] if len(table) > 1 else table.nbytes}").reshape(-1)
    # Neighbouring tiles are mostly alike, so only the first of each run is sorted.
    changes = np.concatenate([[True], np.any(table[1:] != table[:-1], axis=1)])
    _, first, which = np.unique(whole_rows[changes], return_index=True, return_inverse=True)
    order = np.argsort(first)
    rank = np.argsort(order).astype(np.min_scalar_type(len(first)))
    return table[changes][first[order]], rank[which][np.cumsum(changes) - 1]


@dataclass(frozen=True, eq=False)
class Layout:
    """Storage is ordered by tile: tile `tiles[i]` holds storage positions `offsets[i]` up to `offsets[i + 1]`.

    `order[p]` is the row-major element stored at position p, ascending within a tile; None stands for the identity.
    A replicated layout has the whole variable on every tile, and no `tiles`.
    """

    tiles: np.ndarray
    offsets: np.ndarray
    order: np.ndarray | None = None
    replicated: bool = False

    @staticmethod
    def everywhere(size: int) -> "Layout":
        return Layout(np.zeros(0, np.int64), np.array([size], np.int64), replicated=True)

    @staticmethod
    def from_counts(counts: np.ndarray, tiles: np.ndarray | None = None) -> "Layout":
        """Consecutive runs of elements on ascending `tiles` (by default 0, 1, ...)."""
        used = np.flatnonzero(counts)
        return Layout(used if tiles is None else np.asarray(tiles, np.int64)[used], offsets_of(counts[used]))

    @staticmethod
    def from_owners(owners: np.ndarray) -> "Layout":
        """Element i on tile `owners[i]`."""
        plain = Layout.from_counts(np.bincount(owners))
        if np.all(owners[1:] >= owners[:-1]):
            return plain
        return Layout(plain.tiles, plain.offsets, np.argsort(owners, kind="stable"))

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def extent_key(self) -> str:
        """Equal for layouts that put the same number of elements on each tile."""
        return digest(self.tiles, self.offsets)

    @cached_property
    def key(self) -> str:
        return self.extent_key if self.order is None else self.extent_key + digest(self.order)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Layout) and self.key == other.key)

    def __hash__(self) -> int:
        return hash(self.key)

    def dense_counts(self, tiles: int) -> np.ndarray:
        counts = np.full(tiles, self.size if self.replicated else 0, np.int64)
        counts[self.tiles] = self.counts
        return counts

    def start_of(self, tiles: np.ndarray | int) -> np.ndarray:
        """The first storage position at or after each tile."""
        return self.offsets[np.searchsorted(self.tiles, tiles)]

    def span(self, tiles: range) -> slice:
        """The storage positions that a range of tiles holds."""
        if self.replicated:
            return slice(0, self.size)
        return slice(int(self.start_of(tiles.start)), int(self.start_of(tiles.stop)))

    def tile_at(self, positions: np.ndarray) -> np.ndarray:
        return self.tiles[np.searchsorted(self.offsets, positions, side="right") - 1]

    def position_of(self, elements: np.ndarray) -> np.ndarray:
        return elements if self.order is None else self._inverse[elements]

    def elements(self) -> np.ndarray:
        return np.arange(self.size) if self.order is None else self.order

    def owners(self) -> np.ndarray:
        """The tile of each element, in row-major order."""
        return self.to_elements(np.repeat(self.tiles, self.counts))

    def to_storage(self, values: np.ndarray) -> np.ndarray:
        return values if self.order is None else values[self.order]

    def to_elements(self, stored: np.ndarray) -> np.ndarray:
        return stored if self.order is None else stored[self._inverse]

    def holds_whole_rows(self, row_size: int) -> bool:
        if self.replicated or row_size <= 1:
            return True
        if np.any(self.offsets % row_size):
            return False
        if self.order is None:
            return True
        rows = self.order.reshape(-1, row_size)
        return bool(np.all(rows[:, 0] % row_size == 0) and np.all(rows[:, -1] - rows[:, 0] == row_size - 1))

    @cached_property
    def _inverse(self) -> np.ndarray:
        inverse = np.empty(self.size, np.int64)
        inverse[self.elements()] = np.arange(self.size)
        return inverse


@dataclass(frozen=True, eq=False)
class Blocks:
    """Block copies between storage positions. Each block lies within one tile at both ends."""

    source: np.ndarray
    target: np.ndarray
    length: np.ndarray

    @cached_property
    def key(self) -> str:
        return digest(self.source, self.target, self.length)

    def __len__(self) -> int:
        return len(self.length)

    def select(self, chosen: np.ndarray | slice) -> "Blocks":
        return Blocks(self.source[chosen], self.target[chosen], self.length[chosen])

    @staticmethod
    def plan(
        source_layout: Layout, target_layout: Layout, source: np.ndarray, target: np.ndarray, length: np.ndarray | int
    ) -> "Blocks":
        """The fewest blocks for the given runs: neighbours are joined, then cut where either end changes tile."""
        lengths = np.broadcast_to(np.asarray(length, np.int64), source.shape)
        blocks = Blocks(np.asarray(source, np.int64), np.asarray(target, np.int64), lengths)
        blocks = blocks._without_empty()._joined()
        blocks = blocks._cut(blocks.source, source_layout)
        return blocks._cut(blocks.target, target_layout)

    def _without_empty(self) -> "Blocks":
        return self if np.all(self.length) else self.select(self.length > 0)

    def _joined(self) -> "Blocks":
        if not len(self):
            return self
        follows = (np.diff(self.source) == self.length[:-1]) & (np.diff(self.target) == self.length[:-1])
        first = np.flatnonzero(np.concatenate([[True], ~follows]))
        return Blocks(self.source[first], self.target[first], np.add.reduceat(self.length, first))

    def _cut(self, starts: np.ndarray, layout: Layout) -> "Blocks":
        if layout.replicated or not len(self):
            return self
        first = np.searchsorted(layout.offsets, starts, side="right") - 1
        if np.all(starts + self.length <= layout.offsets[first + 1]):
            return self
        pieces = np.searchsorted(layout.offsets, starts + self.length, side="left") - first
        block = np.repeat(np.arange(len(self)), pieces)
        tile = expand_ranges(first, pieces)
        begin = np.maximum(layout.offsets[tile] - starts[block], 0)
        end = np.minimum(layout.offsets[tile + 1] - starts[block], self.length[block])
        return Blocks(self.source[block] + begin, self.target[block] + begin, end - begin)
