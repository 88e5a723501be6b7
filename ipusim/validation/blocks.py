"""A structured grid cut into one block for each tile, and the copies that fill the blocks' halos."""

import math
from collections.abc import Sequence

import numpy as np

from ipusim.dsl import Mapping, Tensor, counts, int32, tensor
from ipusim.ir.layout import expand_ranges, offsets_of

Direction = Sequence[int] | np.ndarray
Runs = tuple[np.ndarray, np.ndarray, np.ndarray]


class BlockGrid:
    """Each IPU takes one slab across `axis`, and cuts it into `splits` parts along each axis.

    Arrays over blocks are in the order of their tiles. A tile stores its block in row-major order, with `channels`
    elements for each cell; its padded copy has `halo` more cells at both ends of every axis.
    """

    def __init__(
        self,
        shape: Sequence[int],
        ipus: int,
        axis: int,
        splits: Sequence[int],
        tiles_per_ipu: int,
        channels: int = 1,
        halo: int = 1,
    ) -> None:
        self.halo = halo
        self.channels = channels
        parts = np.array(splits)
        parts[axis] *= ipus
        ipu, within = np.divmod(np.arange(ipus * math.prod(splits)), math.prod(splits))
        self.tiles = ipu * tiles_per_ipu + within
        self._places = np.column_stack(np.unravel_index(within, splits))
        self._places[:, axis] += ipu * splits[axis]
        self._block_at = np.full(parts + 2, -1)
        self._block_at[tuple(self._places.T + 1)] = np.arange(len(self.tiles))
        self.corners = self._places * np.array(shape) // parts
        self.sizes = (self._places + 1) * np.array(shape) // parts - self.corners
        self.elements = self.sizes.prod(axis=1) * channels
        self.padded_elements = (self.sizes + 2 * halo).prod(axis=1) * channels

    def mapping(self, rows: np.ndarray) -> Mapping:
        """`rows[b]` rows on the tile of block b."""
        return counts(np.bincount(self.tiles, rows).astype(np.int64))

    def size_table(self) -> Tensor:
        """Gives each tile one row, with the size of its block."""
        return tensor(self.sizes, int32, self.mapping(np.ones_like(self.tiles)), "block size")

    def neighbours(self, direction: Direction) -> tuple[np.ndarray, np.ndarray]:
        """The blocks that have a neighbour in this direction, and those neighbours."""
        beside = self._block_at[tuple((self._places + direction).T + 1)]
        return np.flatnonzero(beside >= 0), beside[beside >= 0]

    def halo_runs(self, direction: Direction) -> Runs:
        """Sources among the blocks, targets among their padded copies, and lengths: one run for each row of halo."""
        own, other = self.neighbours(direction)
        towards = np.array(direction)
        extent = np.where(towards == 0, self.sizes[own], self.halo)
        source = np.where(towards < 0, self.sizes[other] - self.halo, 0)
        target = np.select([towards < 0, towards > 0], [0, self.sizes[own] + self.halo], self.halo)
        rows = extent[:, :-1].prod(axis=1)
        pair, row = np.repeat(np.arange(len(own)), rows), expand_ranges(np.zeros_like(rows), rows)
        steps = [np.zeros_like(row)]
        for axis in reversed(range(len(direction) - 1)):
            row, step = np.divmod(row, extent[pair, axis])
            steps.insert(0, step)

        def positions(first: np.ndarray, sizes: np.ndarray, starts: np.ndarray) -> np.ndarray:
            cell = np.zeros_like(row)
            for axis, step in enumerate(steps):
                cell = cell * sizes[pair, axis] + first[pair, axis] + step
            return np.asarray(starts[pair] + cell * self.channels)

        return (
            positions(source, self.sizes[other], offsets_of(self.elements)[other]),
            positions(target, self.sizes[own] + 2 * self.halo, offsets_of(self.padded_elements)[own]),
            extent[pair, -1] * self.channels,
        )


def joined(runs: Sequence[Runs]) -> Runs:
    sources, targets, lengths = map(np.concatenate, zip(*runs, strict=True))
    return sources, targets, lengths


def share(length: int, part: int, parts: int) -> tuple[int, int]:
    """For codelets: the bounds of one of `parts` nearly equal parts of a range."""
    return length * part // parts, length * (part + 1) // parts
