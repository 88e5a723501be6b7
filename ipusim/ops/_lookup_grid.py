"""How a table and the indices into it are laid over the tiles, for gather and scatter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ipusim.dsl import DType, Mapping, Tensor, by_owner, counts, current_program, empty, int32, tensor
from ipusim.ops._moving import copy_runs, is_on, spread
from ipusim.ops._splitting import ceil_div, part_counts, parts_of

# What one more run in an exchange costs, in elements.
_RUN = 4


class Pieces:
    """Rows, each given to a group of tiles and cut into a strip for each tile of the group.

    `groups` has an entry for each row, or several copies of the rows along its first axis. A tile's pieces are a dense
    matrix, in the order of `groups`.
    """

    def __init__(self, groups: np.ndarray, widths: np.ndarray) -> None:
        columns = widths.sum()
        strip_lefts = np.cumsum(widths) - widths
        group = groups.ravel()
        group_sizes = np.bincount(group)
        # The pieces are stored group by group, then strip by strip, then row by row. With rows a and b in group 0,
        # row c in group 1, and two strips, the order is a0 b0 a1 b1 c0 c1.
        rank = np.empty(group.size, np.int64)
        rank[np.argsort(group, kind="stable")] = np.arange(group.size)
        rows_before_group = (np.cumsum(group_sizes) - group_sizes)[group, None]
        place_in_group = rank[:, None] - rows_before_group
        strip_starts = rows_before_group * columns + group_sizes[group, None] * strip_lefts
        self._starts = strip_starts + place_in_group * widths

        row = np.arange(group.size) % groups.shape[-1]
        self._whole_starts = row[:, None] * columns + strip_lefts
        self._widths = widths
        self._counts = np.outer(group_sizes, widths).ravel()

    def new(self, make: Callable[..., Tensor], dtype: DType, name: str) -> Tensor:
        return make(self._counts.sum(), dtype, counts(self._counts), name)

    def fetch(self, source: Tensor, layout: "Pieces | None" = None) -> Tensor:
        """From a tensor in row-major order, or from the same rows in another `layout`."""
        local = self.new(empty, source.dtype, source.name)
        copy_runs(source, local, layout._starts if layout else self._whole_starts, self._starts, self._widths)
        return local

    def collect(self, local: Tensor, shape: tuple[int, ...], mapping: Mapping | None = None) -> Tensor:
        out = empty(shape, local.dtype, mapping or spread(shape), local.name)
        copy_runs(local, out, self._starts, self._whole_starts, self._widths)
        return out


@dataclass(frozen=True)
class Grid:
    """Group `part * blocks + block` has that part of the indices and that block of `height` rows of the table.

    Each of a group's tiles has one strip of the columns. A `resting` table is on those tiles already.
    """

    rows: int
    columns: int
    lookups: int
    parts: int
    height: int
    strips: int
    resting: bool

    @staticmethod
    def best(rows: int, columns: int, lookups: int, resting: bool) -> tuple["Grid", int]:
        """The grid in which a tile handles the fewest elements, and how many it would be sent."""
        tiles = current_program().tiles
        blocks, strips = (each.ravel() for each in np.meshgrid(part_counts(rows, tiles), part_counts(columns, tiles)))
        fits = blocks * strips <= tiles
        blocks = blocks[fits]
        strips = strips[fits]
        parts = np.ones_like(blocks) if resting else np.minimum(tiles // (blocks * strips), lookups)
        height = ceil_div(rows, blocks)
        share = ceil_div(lookups, parts)
        width = ceil_div(columns, strips) + _RUN * (strips > 1)
        table = height * width
        indices_and_rows = share * (1 + width)
        offers = (blocks > 1) * blocks * (ceil_div(share, blocks) * width + _RUN)
        rest = indices_and_rows + offers
        i = np.argmin(table + rest)
        grid = Grid(rows, columns, lookups, int(parts[i]), int(height[i]), int(strips[i]), resting)
        return grid, int(rest[i] + (0 if resting else table[i]))

    @staticmethod
    def choose(table: Tensor, lookups: int) -> "Grid":
        """The table stays where it is if it has the mapping `sliceable`, and moving it would be no cheaper."""
        sizes = len(table), table.size // len(table), lookups
        moving, moving_cost = Grid.best(*sizes, resting=False)
        resting, resting_cost = Grid.best(*sizes, resting=True)
        if resting_cost <= moving_cost and is_on(table, resting.resting_owners().reshape(table.shape)):
            return resting
        return moving

    @property
    def blocks(self) -> int:
        return int(ceil_div(self.rows, self.height))

    @property
    def widths(self) -> np.ndarray:
        return np.bincount(parts_of(self.columns, self.strips))

    def resting_owners(self) -> np.ndarray:
        return self.table_groups()[0, :, None] * self.strips + parts_of(self.columns, self.strips)

    def table_groups(self) -> np.ndarray:
        """For each part and row of the table."""
        return np.arange(self.parts)[:, None] * self.blocks + np.arange(self.rows) // self.height

    def lookup_groups(self) -> np.ndarray:
        """For each block and index."""
        return parts_of(self.lookups, self.parts) * self.blocks + np.arange(self.blocks)[:, None]

    def cut(self, groups: np.ndarray) -> Pieces:
        return Pieces(groups, self.widths)

    def share_out(self, indices: Tensor, groups: np.ndarray) -> Tensor:
        """Each index on every tile of its groups."""
        tiles = groups * self.strips + np.arange(self.strips)[:, None, None]
        return Pieces(tiles, np.ones(1, np.int64)).fetch(indices)

    def corners(self) -> Tensor:
        """Each tile's first row and width."""
        _, block, strip = np.indices((self.parts, self.blocks, self.strips)).reshape(3, -1)
        corners = np.stack([block * self.height, self.widths[strip]], 1)
        return tensor(corners, int32, by_owner(np.arange(len(corners))), "table block")
