"""The seven-point Poisson matrix, cut into boxes of cells with no global matrix ever built.

Axes are in the order z, y, x throughout, so that the last runs fastest. Along each axis a box has up to three *zones*:
0 is the inside, 1 the layer that the box below reads, and 2 the layer that the box above reads. A tile stores its
cells zone by zone, which puts the interior first. A face is then one block across the axis that sorts the zones first,
three across the second and nine across the third. Links between IPUs are slow with small blocks, so on several IPUs
the axis that runs along the machine comes first.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ipusim.ir.layout import Blocks, offsets_of

from ..problems.blocks import index_type
from ..problems.poisson import DIAGONAL, NEIGHBOUR
from .boxes import Boxes, Shape, boxes_along_links
from .patterns import Patterns, Values, compress_rows

# (axis, step), in ascending order of the neighbour's row number.
_DIRECTIONS = ((0, -1), (1, -1), (2, -1), (2, 1), (1, 1), (0, 1))


class Box:
    """The cells of one pattern. `has_neighbour[axis]` tells whether there is a box below and a box above.

    `axes` is the order in which the axes sort the zones.
    """

    def __init__(self, shape: Shape, has_neighbour: np.ndarray, axes: tuple[int, ...]) -> None:
        self.shape, self.has_neighbour = shape, has_neighbour
        self.size = math.prod(shape)
        zones = np.zeros(shape, np.int8)
        for axis in axes:
            below, above = has_neighbour[axis]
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

    def __init__(
        self,
        shape: Shape,
        tiles: int,
        tiles_per_ipu: int,
        cut: Callable[[Shape, int, int], Boxes] = boxes_along_links,
    ) -> None:
        self.shape = shape
        self.tiles = tiles
        self.boxes = cut(shape, tiles, tiles_per_ipu)
        self.cuts = self.boxes.cuts
        self.largest_box = int(self.boxes.extents[:, 0].prod())

    @cached_property
    def _kinds(self) -> tuple[list[Box], np.ndarray]:
        """The distinct boxes, and which of them each busy tile has."""
        places, extents = self.boxes.places, self.boxes.extents
        below, above = places > 0, places < np.array(self.cuts)[:, None] - 1
        larger = extents > extents.min(axis=1, keepdims=True)
        kinds = np.array([64, 8, 1]) @ (4 * larger + 2 * below + above)
        _, examples, box_of_tile = np.unique(kinds, return_index=True, return_inverse=True)
        sides = np.stack([below, above], axis=1)
        return [Box(tuple(extents[:, tile]), sides[:, :, tile], self.boxes.axes) for tile in examples], box_of_tile

    @cached_property
    def patterns(self) -> Patterns:
        boxes, box_of_tile = self._kinds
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

    def order(self, tiles: range | None = None) -> np.ndarray:
        """The row at each storage position of these consecutive tiles, or of all."""
        boxes, box_of_tile = self._kinds
        chosen = slice(None) if tiles is None else slice(tiles.start, tiles.stop)
        starts = offsets_of(self.boxes.extents[:, chosen].prod(axis=0))
        first_rows = np.ravel_multi_index(tuple(self.boxes.corners[:, chosen]), self.shape)
        order = np.empty(starts[-1], index_type(math.prod(self.shape)))
        for kind in np.unique(box_of_tile[chosen]):
            box = boxes[kind]
            alike = np.flatnonzero(box_of_tile[chosen] == kind)
            rows = np.ravel_multi_index(np.unravel_index(box.ranks, box.shape), self.shape)
            windows = np.lib.stride_tricks.sliding_window_view(order, box.size, writeable=True)
            windows[starts[alike]] = first_rows[alike, None] + rows
        return order

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tile of each of these rows, and its storage position within that tile."""
        boxes, box_of_tile = self._kinds
        tiles = self.boxes.tiles_of(rows)
        ranks = np.zeros_like(tiles)
        for axis, cell in enumerate(np.unravel_index(rows, self.shape)):
            ranks = ranks * self.boxes.extents[axis, tiles] + cell - self.boxes.corners[axis, tiles]
        positions = np.concatenate([box.positions.ravel() for box in boxes])
        firsts = offsets_of(np.array([box.size for box in boxes]))
        return tiles, positions[firsts[box_of_tile[tiles]] + ranks]

    def _halo_blocks(self, row_starts: np.ndarray, halo_starts: np.ndarray) -> Blocks:
        boxes, box_of_tile = self._kinds
        face_starts = np.stack([box.halo_starts for box in boxes])
        pieces = [(np.zeros(0, np.int64),) * 3]
        for number, (axis, step) in enumerate(_DIRECTIONS):
            reader_of = np.roll(self.boxes.tile_at, step, axis)[tuple(self.boxes.places)]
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
