"""From a partition to storage order."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.ir.layout import offsets_of
from ipusim.runtime.stages import Held, Workers

from ..problems.blocks import RowBlocks, blocks_of, even_bounds, index_type
from .patterns import segment_numbers
from .slabs import Places

_MASK_BITS = 62


@dataclass(frozen=True, eq=False)
class Distribution:
    """Where the elements of a vector live: storage position p holds element `order[p]`, tile after tile."""

    order: np.ndarray
    counts: np.ndarray
    _held: dict[bool, Places] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def for_matrix(A: sparse.csr_array | RowBlocks, owners: np.ndarray, tiles: int) -> "Distribution":
        """Interior rows first, then separators grouped by the set of tiles that read them.

        A neighbour then reads a few contiguous blocks. The groups follow a Gray code, which joins many of those.
        """
        blocks = blocks_of(A)
        workers = blocks.workers
        counts = np.bincount(owners, minlength=tiles)
        held = workers.hold(np.ascontiguousarray(owners, np.int32))
        ranges, readings = workers.run("find halos", partial(_readings, blocks, held), blocks.count)
        edges = even_bounds(offsets_of(counts), blocks.count)
        ordering = partial(_order_tiles, held, list(zip(ranges, readings, strict=True)), edges, tiles)
        return Distribution(np.concatenate(workers.ask("order rows", ordering, len(edges) - 1)), counts)

    @cached_property
    def positions(self) -> np.ndarray:
        return _inverse(self.order)

    @cached_property
    def owners(self) -> np.ndarray:
        return segment_numbers(self.counts)[self.positions]

    def ranks(self) -> np.ndarray:
        return ranks_within(self.order, self.counts)

    def places(self, workers: Workers) -> Places:
        if workers.in_process not in self._held:
            order = workers.hold(self.order)
            (positions,) = workers.make("invert the order", lambda _: _inverse(order.get()), 1)
            self._held[workers.in_process] = Places(self.counts, order, positions)
        return self._held[workers.in_process]


def ranks_within(elements: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each element's place among those of its tile, if they were sorted."""
    ranks = np.empty(len(elements), np.int32)
    _count_off(np.argsort(elements), segment_numbers(counts), np.zeros(len(counts), np.int64), ranks)
    return ranks


def _inverse(order: np.ndarray) -> np.ndarray:
    positions = np.empty(len(order), index_type(len(order)))
    positions[order] = np.arange(len(order), dtype=positions.dtype)
    return positions


def _readings(A: RowBlocks, owners: Held[np.ndarray], number: int) -> tuple[range, tuple[np.ndarray, np.ndarray]]:
    """The rows that a block's rows read from other tiles, each with a tile that reads it. First, their own tiles."""
    block = A.block(number)
    tiles = owners.get()
    separators = np.empty(block.nnz, index_type(len(tiles)))
    readers = np.empty(block.nnz, np.int32)
    last_readers = np.zeros(len(tiles), np.int32)
    first_row = A.span(number).start
    found = _find_readings(block.indptr, block.indices, first_row, tiles, last_readers, separators, readers)
    senders = tiles[separators[:found]]
    extent = range(senders.min(), senders.max() + 1) if found else range(0)
    return extent, (separators[:found].copy(), readers[:found].copy())


def _order_tiles(
    owners: Held[np.ndarray],
    readings: list[tuple[range, Held[tuple[np.ndarray, np.ndarray]]]],
    edges: np.ndarray,
    tiles: int,
    number: int,
) -> np.ndarray:
    """One slab's part of the order."""
    first, stop = edges[number : number + 2]
    tile_of = owners.get()
    rows = np.flatnonzero((first <= tile_of) & (tile_of < stop))
    own = [held.get() for extent, held in readings if extent.start < stop and first < extent.stop]
    separators, readers = (np.concatenate([np.zeros(0, np.int32), *(pair[side] for pair in own)]) for side in (0, 1))
    senders = tile_of[separators]
    here = np.flatnonzero((first <= senders) & (senders < stop))
    by_sender = here[np.argsort((senders[here] - first).astype(np.min_scalar_type(stop - first)), kind="stable")]
    masks = np.zeros(len(tile_of), np.int64)
    room = np.zeros(tiles, np.int64), np.empty(tiles, np.int64)
    _set_bits(senders[by_sender], separators[by_sender], readers[by_sender], *room, masks)
    groups = masks[rows]
    for shift in (1, 2, 4, 8, 16, 32):
        groups ^= groups >> shift
    return rows[np.lexsort((groups, tile_of[rows]))].astype(index_type(len(tile_of)))


@compiled
def _find_readings(
    indptr: np.ndarray,
    indices: np.ndarray,
    first_row: int,
    owners: np.ndarray,
    last_readers: np.ndarray,
    separators: np.ndarray,
    readers: np.ndarray,
) -> int:
    """`last_readers`, which counts tiles from 1, spares most repeats. The rest do no harm."""
    found = 0
    for row in range(len(indptr) - 1):
        reader = owners[first_row + row]
        for entry in range(indptr[row], indptr[row + 1]):
            column = indices[entry]
            if owners[column] != reader and last_readers[column] != reader + 1:
                last_readers[column] = reader + 1
                separators[found] = column
                readers[found] = reader
                found += 1
    return found


@compiled
def _set_bits(
    senders: np.ndarray,
    rows: np.ndarray,
    readers: np.ndarray,
    bits: np.ndarray,
    neighbours: np.ndarray,
    masks: np.ndarray,
) -> None:
    """A tile's neighbours are numbered in ascending order, and a row gets a bit for each of those that read it.

    The readings come sender by sender. `bits` and `neighbours` are room for one sender's.
    """
    start = 0
    while start < len(senders):
        end = start
        count = 0
        while end < len(senders) and senders[end] == senders[start]:
            reader = readers[end]
            if bits[reader] == 0:
                bits[reader] = 1
                place = count
                while place > 0 and neighbours[place - 1] > reader:
                    neighbours[place] = neighbours[place - 1]
                    place -= 1
                neighbours[place] = reader
                count += 1
            end += 1
        for number in range(count):
            bits[neighbours[number]] = 1 << (number % _MASK_BITS)
        for k in range(start, end):
            masks[rows[k]] |= bits[readers[k]]
        for number in range(count):
            bits[neighbours[number]] = 0
        start = end


@compiled
def _count_off(ascending: np.ndarray, tiles: np.ndarray, seen: np.ndarray, ranks: np.ndarray) -> None:
    for k in range(len(ascending)):
        position = ascending[k]
        ranks[position] = seen[tiles[position]]
        seen[tiles[position]] += 1
