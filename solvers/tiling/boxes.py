"""How a grid of cells is cut into boxes, one for each tile. Nothing here grows with the number of cells.

Axes are in the order z, y, x throughout, so that the last runs fastest.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ipusim.ir.layout import offsets_of

from .placement import choose_bricks, factorisations

Shape = tuple[int, int, int]

# How much slower a cut may be that uses every tile, before tiles are left idle instead.
_IDLE_TILE_PENALTY = 1.35
_HALO_CELL_COST = 0.2


@dataclass(frozen=True, eq=False)
class Boxes:
    """The boxes of a grid. Arrays have a row for each axis and a column for each busy tile; later tiles are idle."""

    shape: Shape
    cuts: Shape
    """The number of boxes along each axis."""
    places: np.ndarray
    """Where each tile's box is, counted in boxes."""
    axes: tuple[int, ...] = (0, 1, 2)
    """The axes, from the one along which the IPUs' numbers change most slowly."""

    @cached_property
    def bounds(self) -> list[np.ndarray]:
        """For each axis, the first cell of each box and then the number of cells. The larger boxes come first."""
        sizes = (cells // n + (np.arange(n) < cells % n) for cells, n in zip(self.shape, self.cuts, strict=True))
        return [offsets_of(each) for each in sizes]

    @cached_property
    def corners(self) -> np.ndarray:
        """The first cell of each tile's box."""
        return np.stack([bounds[place] for bounds, place in zip(self.bounds, self.places, strict=True)])

    @cached_property
    def extents(self) -> np.ndarray:
        """The cells along each side of each tile's box."""
        return np.stack([np.diff(bounds)[place] for bounds, place in zip(self.bounds, self.places, strict=True)])

    @cached_property
    def tile_at(self) -> np.ndarray:
        """The tile at each place."""
        tiles = np.empty(self.cuts, np.int64)
        tiles[tuple(self.places)] = np.arange(tiles.size)
        return tiles

    def tiles_of(self, rows: np.ndarray) -> np.ndarray:
        """The tile that owns each of these rows."""
        cells = np.unravel_index(rows, self.shape)
        places = (np.searchsorted(bounds, cell, "right") - 1 for bounds, cell in zip(self.bounds, cells, strict=True))
        return self.tile_at[tuple(places)]


def boxes_along_links(shape: Shape, tiles: int, tiles_per_ipu: int) -> Boxes:
    """Boxes in one brick for each IPU, with the bricks arranged for the fastest exchange on the links."""
    cuts = _choose_cuts(shape, tiles)
    if math.prod(cuts) <= tiles_per_ipu:
        return Boxes(shape, cuts, np.indices(cuts).reshape(3, -1))
    # Choices are made for the grid with its longest side first, so that they are the same however it is turned.
    cells = np.array(shape)
    longest_first = np.argsort(-cells, kind="stable")
    counts = np.empty(3, np.int64)
    counts[longest_first] = _choose_cuts(tuple(cells[longest_first]), tiles)
    ipus = -(-int(counts.prod()) // tiles_per_ipu)
    order, bricks = choose_bricks(cells[longest_first], counts[longest_first], ipus)
    axes = longest_first[order]
    places = _number_boxes(tuple(counts[axes]), bricks, tiles_per_ipu)
    z, y, x = counts.tolist()
    return Boxes(shape, (z, y, x), places[np.argsort(axes)], tuple(axes.tolist()))


def first_release_boxes(shape: Shape, tiles: int, tiles_per_ipu: int) -> Boxes:
    """The boxes of the first release, whose bricks have the least surface and count along x, then y, then z."""
    cuts = _choose_cuts(shape, tiles)

    def surface(bricks: Shape) -> float:
        return sum((count - 1) / cells for count, cells in zip(bricks, shape, strict=True))

    ipus = -(-math.prod(cuts) // tiles_per_ipu)
    bricks = min(factorisations(ipus), key=surface)
    return Boxes(shape, cuts, _number_boxes(cuts, bricks, tiles_per_ipu))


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


def _number_boxes(cuts: Shape, bricks: Shape, tiles_per_ipu: int) -> np.ndarray:
    """The place of each tile's box, such that each IPU gets a compact brick: slabs, then columns, then bricks."""
    places = np.indices(cuts).reshape(3, -1)
    group, size = np.zeros(places.shape[1], np.int64), math.prod(bricks) * tiles_per_ipu
    for axis, count in enumerate(bricks):
        places = places[:, np.lexsort((places[axis], group))]
        size //= count
        group = np.arange(places.shape[1]) // size
    return places[:, np.lexsort((*places[::-1], group))]
