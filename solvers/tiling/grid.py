"""The seven-point Poisson matrix, cut into boxes of cells with no global matrix ever built.

Axes are in the order z, y, x throughout, so that the last runs fastest. Along each axis a box has up to three *zones*:
0 is the inside, 1 the layer that the box below reads, and 2 the layer that the box above reads. A tile stores its
cells zone by zone, which puts the interior first and makes each face at most nine blocks.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ipusim.ir.layout import Blocks, offsets_of

from ..problems.poisson import DIAGONAL, NEIGHBOUR
from .patterns import Patterns, Values, compress_rows

Shape = tuple[int, int, int]

# (axis, step), in ascending order of the neighbour's row number.
_DIRECTIONS = ((0, -1), (1, -1), (2, -1), (2, 1), (1, 1), (0, 1))
# How much slower a cut may be that uses every tile, before tiles are left idle instead.
_IDLE_TILE_PENALTY = 1.35
_HALO_CELL_COST = 0.2


class Box:
    """The cells of one pattern. `has_neighbour[axis]` tells whether there is a box below and a box above."""

    def __init__(self, shape: Shape, has_neighbour: np.ndarray) -> None:
        self.shape, self.has_neighbour = shape, has_neighbour
        self.size = math.prod(shape)
        zones = np.zeros(shape, np.int8)
        for axis, (below, above) in enumerate(has_neighbour):
            zone = np.zeros(shape[axis], np.int8)
            if above:
                zone[-1] = 2
            if below:
                zone[0] = 1
            zones = zones * 3 + np.expand_dims(zone, [other for other in range(3) if other != axis])
        self.ranks = np.argsort(zones.ravel(), kind="stable")
        self.positions = np.argsort(self.ranks).reshape(shape)

    def face(self, axis: int, step: int) -> np.ndarray:
        """The storage positions of the outermost layer in a direction; none if no box lies that way."""
        layer = np.take(self.positions, -1 if step > 0 else 0, axis)
        return layer if self.has_neighbour[axis, int(step > 0)] else layer[:0]

    @cached_property
    def halo_starts(self) -> np.ndarray:
        return offsets_of(np.array([self.face(*direction).size for direction in _DIRECTIONS]))

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Row, column and whether the column is in the halo, for each off-diagonal entry."""
        columns = np.empty((self.size, len(_DIRECTIONS)), np.int64)
        in_halo = np.zeros(columns.shape, bool)
        for number, (axis, step) in enumerate(_DIRECTIONS):
            columns[self.positions, number] = np.roll(self.positions, -step, axis)
            columns[np.take(self.positions, -1 if step > 0 else 0, axis), number] = -1
            # Facing boxes have the same zones across the face, so both store its cells in the same order.
            face = np.sort(self.face(axis, step), axis=None)
            columns[face, number] = self.halo_starts[number] + np.arange(len(face))
            in_halo[face, number] = True
        present = columns >= 0
        return np.nonzero(present)[0], columns[present], in_halo[present]


class Grid:
    """A grid of cells on `tiles` tiles, one box on each. Some tiles stay idle if their number factorises badly."""

    def __init__(self, shape: Shape, tiles: int, tiles_per_ipu: int) -> None:
        self.shape, self.tiles = shape, tiles
        self.cuts = _choose_cuts(shape, tiles)
        self._places = _number_boxes(shape, self.cuts, tiles_per_ipu)
        sizes = [cells // n + (np.arange(n) < cells % n) for cells, n in zip(shape, self.cuts, strict=True)]
        self._extents = np.stack([size[place] for size, place in zip(sizes, self._places, strict=True)])
        corners = [offsets_of(size)[place] for size, place in zip(sizes, self._places, strict=True)]
        self._first_rows = np.ravel_multi_index(corners, shape)
        self.largest_box = int(self._extents[:, 0].prod())

    @cached_property
    def _boxes(self) -> tuple[list[Box], np.ndarray]:
        """The distinct boxes, and which of them each busy tile has."""
        below, above = self._places > 0, self._places < np.array(self.cuts)[:, None] - 1
        larger = self._extents > self._extents.min(axis=1, keepdims=True)
        kinds = np.array([64, 8, 1]) @ (4 * larger + 2 * below + above)
        _, examples, box_of_tile = np.unique(kinds, return_index=True, return_inverse=True)
        sides = np.stack([below, above], axis=1)
        return [Box(tuple(self._extents[:, tile]), sides[:, :, tile]) for tile in examples], box_of_tile

    @cached_property
    def patterns(self) -> Patterns:
        boxes, box_of_tile = self._boxes
        # The last pattern is that of idle tiles.
        counts = np.array([box.size for box in boxes] + [0])
        halo_counts = np.array([box.halo_starts[-1] for box in boxes] + [0])
        rows, columns, in_halo = zip(*(box.entries() for box in boxes), strict=True)
        stacked = np.concatenate([row + first for row, first in zip(rows, offsets_of(counts), strict=False)])
        parts = compress_rows(counts, stacked, np.concatenate(columns), np.concatenate(in_halo))
        blocks = self._halo_blocks(offsets_of(counts[box_of_tile]), offsets_of(halo_counts[box_of_tile]))
        pattern_of_tile = np.pad(box_of_tile, (0, self.tiles - len(box_of_tile)), constant_values=len(boxes))
        ranks = np.concatenate([box.ranks for box in boxes])
        return Patterns(*parts, halo_counts, blocks, ranks, pattern_of_tile.astype(np.uint8))

    def values(self) -> Values:
        local, boundary = self.patterns.local, self.patterns.boundary
        beside = (np.full(len(part.columns), NEIGHBOUR) for part in (local, boundary))
        return Values(np.full(len(local.lengths), DIAGONAL), *beside)

    def row_sums(self) -> np.ndarray:
        patterns = self.patterns
        neighbours = patterns.local.lengths.copy()
        first_rows = np.repeat(offsets_of(patterns.local.counts)[:-1], patterns.boundary.counts)
        neighbours[first_rows + patterns.boundary_rows] += patterns.boundary.lengths
        return DIAGONAL + NEIGHBOUR * neighbours

    def order(self) -> np.ndarray:
        """The row at each storage position."""
        boxes, box_of_tile = self._boxes
        starts = offsets_of(self._extents.prod(axis=0))
        order = np.empty(starts[-1], np.int64)
        for number, box in enumerate(boxes):
            tiles = np.flatnonzero(box_of_tile == number)
            rows = np.ravel_multi_index(np.unravel_index(box.ranks, box.shape), self.shape)
            windows = np.lib.stride_tricks.sliding_window_view(order, box.size, writeable=True)
            windows[starts[tiles]] = self._first_rows[tiles, None] + rows
        return order

    def _halo_blocks(self, row_starts: np.ndarray, halo_starts: np.ndarray) -> Blocks:
        boxes, box_of_tile = self._boxes
        tile_at = np.empty(self.cuts, np.int64)
        tile_at[tuple(self._places)] = np.arange(len(box_of_tile))
        face_starts = np.stack([box.halo_starts for box in boxes])
        pieces = [(np.zeros(0, np.int64),) * 3]
        for number, (axis, step) in enumerate(_DIRECTIONS):
            reader_of = np.roll(tile_at, step, axis)[tuple(self._places)]
            for kind, box in enumerate(boxes):
                face = np.sort(box.face(axis, -step), axis=None)
                first = np.flatnonzero(np.diff(face, prepend=-2) != 1)
                senders = np.flatnonzero(box_of_tile == kind)
                readers = reader_of[senders]
                source = row_starts[senders, None] + face[first]
                target = (halo_starts[readers] + face_starts[box_of_tile[readers], number])[:, None] + first
                pieces.append((source.ravel(), target.ravel(), np.tile(np.diff(first, append=len(face)), len(senders))))
        blocks = Blocks(*map(np.concatenate, zip(*pieces, strict=True)))
        return blocks.select(np.argsort(blocks.target, kind="stable"))


def _choose_cuts(shape: Shape, tiles: int) -> Shape:
    """How many boxes along each axis, so that the largest box and its halo are smallest."""
    z = np.arange(1, min(shape[0], tiles) + 1)
    y_counts = np.minimum(tiles // z, shape[1])
    z, y = np.repeat(z, y_counts), np.arange(y_counts.sum()) - np.repeat(offsets_of(y_counts)[:-1], y_counts) + 1
    cuts = np.stack([z, y, np.minimum(tiles // (z * y), shape[2])])
    extents = -(-np.array(shape)[:, None] // cuts)
    volume = extents.prod(axis=0)
    cost = volume + _HALO_CELL_COST * (np.minimum(cuts - 1, 2) * volume / extents).sum(axis=0)
    cost = cost * np.where(cuts.prod(axis=0) < tiles, _IDLE_TILE_PENALTY, 1)
    # Of equal cuts, the one with fewest across x: those faces come in the most blocks.
    best = cuts[:, np.lexsort((cuts[1], cuts[2], -cuts.prod(axis=0), cost.round(6)))[0]]
    return int(best[0]), int(best[1]), int(best[2])


def _number_boxes(shape: Shape, cuts: Shape, tiles_per_ipu: int) -> np.ndarray:
    """The place of each tile's box, such that each IPU gets a compact brick: slabs, then columns, then bricks."""
    places = np.indices(cuts).reshape(3, -1)
    ipus = -(-places.shape[1] // tiles_per_ipu)
    bricks = min(_factorisations(ipus), key=lambda split: sum((n - 1) / s for n, s in zip(split, shape, strict=True)))
    group, size = np.zeros(places.shape[1], np.int64), ipus * tiles_per_ipu
    for axis, count in enumerate(bricks):
        places = places[:, np.lexsort((places[axis], group))]
        size //= count
        group = np.arange(places.shape[1]) // size
    return places[:, np.lexsort((*places[::-1], group))]


def _factorisations(number: int) -> Iterator[Shape]:
    divisors = [d for d in range(number, 0, -1) if number % d == 0]
    for z, y in itertools.product(divisors, repeat=2):
        if number % (z * y) == 0:
            yield z, y, number // (z * y)
