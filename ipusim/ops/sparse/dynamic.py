"""A sparse matrix whose pattern is an input of each run.

The matrix is cut into a fixed grid of cells, and each cell has a bucket of fixed size. The host puts each block in its
cell's bucket, or if that is full in one of those after it. The buckets then pass round the ring of cells until every
block has been home. An even pattern takes one round, and the most uneven as many as there are cells.
"""

from typing import Any

import numpy as np

from ipusim.dsl import (
    DType,
    In,
    InOut,
    Tensor,
    by_owner,
    codelet,
    copy_blocks,
    current_program,
    empty_like,
    float32,
    if_,
    input,
    int32,
    refuse,
    repeat,
    tensor,
    worker_count,
    worker_id,
    zeros,
)
from ipusim.ops._arguments import converted, shape_of, whole_number, working_type
from ipusim.ops._moving import mapped, placed, sum_of_parts
from ipusim.ops._splitting import ceil_div, part_counts
from ipusim.ops.building import pad
from ipusim.ops.sparse.blocks import add_block_product, as_blocks, block_shape, check_values, uses_matrix_unit
from ipusim.ops.sparse.products import SparseMatrix


class DynamicMatrix(SparseMatrix):
    """Room for up to `capacity` blocks of a matrix of `shape`. Give each run the entries of `inputs(matrix)`.

    The grid is planned for a dense operand with `batch` vectors, but any number works.
    """

    def __init__(
        self, name: str, shape: Any, capacity: int, block: Any = 1, dtype: DType = float32, *, batch: int = 1
    ) -> None:
        self.shape, self.name = shape_of("DynamicMatrix", shape), name
        self.block = block_shape("DynamicMatrix", block, self.shape)
        self.capacity = whole_number("DynamicMatrix", "capacity", capacity, 1)
        self._choose_grid(whole_number("DynamicMatrix", "batch", batch, 1))
        slots = self._cells * self._bucket
        mapping = by_owner(np.arange(slots) // self._bucket)
        self._values = input(f"{name} values", (slots, *self.block), dtype, mapping)
        self._places = input(f"{name} places", (slots, 2), int32, mapping)
        self._rounds = input(f"{name} rounds", (), int32)
        check_values("DynamicMatrix", self._values)
        self.dtype = self._values.dtype

    def inputs(self, matrix: Any) -> dict[str, np.ndarray]:
        """The inputs that give a run this matrix."""
        blocks = as_blocks(f"'{self.name}'", matrix, self.block)
        if blocks.shape != self.shape or len(blocks.indices) > self.capacity:
            raise refuse(
                f"'{self.name}' has shape {self.shape} and room for {self.capacity:,} blocks, but this matrix has "
                f"shape {blocks.shape} and {len(blocks.indices):,}."
            )
        where = np.stack([np.repeat(np.arange(len(blocks.indptr) - 1), np.diff(blocks.indptr)), blocks.indices], 1)
        homes = where // self._cell @ (self._grid[1], 1)
        order = np.argsort(homes, kind="stable")
        homes, number, slots = homes[order], np.arange(len(order)), len(self._values)
        # Each block takes the first free slot from its own bucket on. What runs off the end starts again at slot 0.
        skipped = np.maximum.accumulate(homes * self._bucket - number)
        taken = number + np.maximum(skipped, skipped.max(initial=0) + len(order) - slots)
        values, places = np.zeros(self._values.shape), np.full(self._places.shape, -1, np.int32)
        values[taken % slots], places[taken % slots] = blocks.data[order], where[order]
        rounds = ((taken // self._bucket - homes) % self._cells).max(initial=0) + 1
        parts: dict[str, np.ndarray] = {"values": values, "places": places, "rounds": np.array(rounds, np.int32)}
        return {f"{self.name} {part}": data for part, data in parts.items()}

    def _choose_grid(self, batch: int) -> None:
        """The grid in which a tile holds the least."""
        tiles, lengths = current_program().tiles, np.floor_divide(self.shape, self.block)
        cuts = np.stack(np.meshgrid(*(part_counts(length, tiles) for length in lengths)), -1).reshape(-1, 2)
        cell = ceil_div(lengths, cuts[cuts.prod(1) <= tiles])
        cells = ceil_div(lengths, cell).prod(1)
        # With some room to spare, a random pattern seldom spills past the next bucket.
        mean = ceil_div(min(self.capacity, lengths.prod()), cells)
        bucket = np.minimum(mean + (cells > 1) * np.ceil(2 * np.sqrt(mean)).astype(int), cell.prod(1))
        vectors = (cell * self.block).sum(1) * ceil_div(batch, tiles // cells)
        best = np.argmin(bucket * (np.prod(self.block) + 2) + vectors)
        self._cell, self._grid = cell[best], ceil_div(lengths, cell[best])
        self._cells, self._bucket = int(cells[best]), int(bucket[best])

    def _times(self, x: Tensor, transposed: bool) -> Tensor:
        outer, inner, width = int(transposed), int(not transposed), x.shape[1]
        strip = ceil_div(width, current_program().tiles // self._cells)
        strips = ceil_div(width, strip)
        # The tile of each cell, by its band of results and its band of x, and of each strip of columns.
        tiles = np.arange(strips * self._cells).reshape(strips, *self._grid).transpose(1 + outer, 1 + inner, 0)
        tiles, lengths = np.repeat(tiles, strip, 2), self._cell * self.block
        x = pad(x, ((0, self._grid[inner] * lengths[inner] - len(x)), (0, strips * strip - width)))
        sources = placed(x, np.repeat(tiles, lengths[inner], 1)).reshape(-1, strip)
        owners = np.repeat(tiles.transpose(1, 0, 2), lengths[outer], 1)
        parts = zeros(owners.shape, working_type(x.dtype), by_owner(owners), "sparse product")
        corners = np.tile(np.indices(self._grid).reshape(2, -1).T * self._cell, (strips, 1))
        corner = tensor(corners, int32, by_owner(np.arange(len(corners))), "cell")
        values = self._buckets(self._values.transpose(0, 2, 1) if transposed else self._values, strips)
        places = self._buckets(self._places, strips)
        matrix_unit = uses_matrix_unit(self.block, x.dtype)
        kernel = multiply_bucket_blocks if matrix_unit else multiply_bucket_entries
        cell = tuple(self._cell.tolist())
        with repeat(self._rounds) as turn:
            with if_(turn > 0):
                self._pass_on(values, places)
            kernel(parts.reshape(-1, strip), values, places, sources, corner, cell, outer)
        return mapped(converted(sum_of_parts(parts), x.dtype)[: self.shape[outer], :width])

    def _buckets(self, slots: Tensor, strips: int) -> Tensor:
        """A copy of the buckets for each strip."""
        owners = np.repeat(np.arange(strips * self._cells), slots.size // self._cells)
        copies: Any = np.broadcast_to(slots, (strips, *slots.shape))
        return copies.remap(by_owner(owners)).reshape(-1, *slots.shape[1:])  # type: ignore[no-any-return]

    def _pass_on(self, *buckets: Tensor) -> None:
        tile = np.arange(len(buckets[0]) // self._bucket)
        following = tile - tile % self._cells + (tile + 1) % self._cells
        moved = [empty_like(each) for each in buckets]
        for each, target in zip(buckets, moved, strict=True):
            size = each.size // len(tile)
            copy_blocks(each, target, following * size, tile * size, size, halo=False)
        for each, target in zip(buckets, moved, strict=True):
            each[...] = target


def _place(places: Any, slot: Any, corner: Any, cell: tuple[int, int], outer: int) -> tuple[Any, Any, Any]:
    """A block's row and column in this tile's cell, and whether it is in that cell."""
    row, column = [places[slot, axis] - corner[0, axis] for axis in (outer, 1 - outer)]
    return row, column, (row >= 0) & (row < cell[outer]) & (column >= 0) & (column < cell[1 - outer])


@codelet(kind="workers")
def multiply_bucket_entries(
    out: InOut, values: In, places: In, x: In, corner: In, cell: tuple[int, int], outer: int
) -> None:
    for slot in range(len(places)):
        row, column, home = _place(places, slot, corner, cell, outer)
        if home & (row % worker_count() == worker_id()):
            add_block_product(out, row, values[slot], x, column, False)


@codelet
def multiply_bucket_blocks(
    out: InOut, values: In, places: In, x: In, corner: In, cell: tuple[int, int], outer: int
) -> None:
    for slot in range(len(places)):
        row, column, home = _place(places, slot, corner, cell, outer)
        if home:
            add_block_product(out, row, values[slot], x, column, True)
