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
    codelet,
    copy_blocks,
    counts,
    current_program,
    empty,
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
)
from ipusim.ops._arguments import shape_of, whole_number
from ipusim.ops._boxes import corners, empty_boxes, fetch, store
from ipusim.ops._splitting import ceil_div
from ipusim.ops.linalg.products import summed
from ipusim.ops.sparse.blocks import add_on_matrix_unit, as_blocks, block_shape, check_values, written_out
from ipusim.ops.sparse.planner import plan_dynamic, prefers_matrix_unit, strip_width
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
        no_values = empty(0, dtype)
        check_values("DynamicMatrix", no_values)
        self.dtype = no_values.dtype
        batch = whole_number("DynamicMatrix", "batch", batch, 1)
        lengths = np.floor_divide(self.shape, self.block)
        self._cell, self._bucket = plan_dynamic(lengths, self.capacity, self.block, batch, self.dtype)
        self._grid = ceil_div(lengths, self._cell)
        self._cells = int(self._grid.prod())
        slots = self._cells * self._bucket
        mapping = counts([self._bucket] * self._cells)
        self._values = input(f"{name} values", (slots, *self.block), dtype, mapping)
        self._places = input(f"{name} places", (slots, 2), int32, mapping)
        self._rounds = input(f"{name} rounds", (), int32)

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

    def _times(self, x: Tensor, transposed: bool, partials: DType) -> Tensor:
        outer, inner = int(transposed), int(not transposed)
        width = x.shape[1]
        strip = int(strip_width(width, current_program().tiles // self._cells, x.dtype))
        sides = (self._cell * self.block).tolist()
        # Each tile has one band of results, one strip and one band of x. Those that add to one result are neighbours.
        origins = corners((self.shape[outer], width, self.shape[inner]), (sides[outer], strip, sides[inner]))
        corner = origins[:, [2, 0] if transposed else [0, 2]] // self.block
        cell_of_tile = corner // self._cell @ (self._grid[1], 1)

        sums = empty_boxes(len(origins), (sides[outer], strip), partials, "sparse product")
        sums[...] = 0
        sources = fetch(x, origins[:, [2, 1]], (sides[inner], strip), "dense blocks").reshape(-1, strip)
        values = self._buckets(self._values.transpose(0, 2, 1) if transposed else self._values, cell_of_tile)
        places = self._buckets(self._places, cell_of_tile)
        first = tensor(corner, int32, counts([1] * len(corner)), "cell")
        on_matrix_unit = prefers_matrix_unit(values.shape[1:], strip, x.dtype)
        kernel = multiply_bucket_blocks if on_matrix_unit else multiply_bucket_entries
        with repeat(self._rounds) as turn:
            with if_(turn > 0):
                self._pass_on((values, places), cell_of_tile, origins[:, 1] // strip)
            kernel(sums.reshape(-1, strip), values, places, sources, first, tuple(self._cell.tolist()), outer)

        splits = int(self._grid[inner])
        product = empty((self.shape[outer], width), x.dtype, name="sparse product")
        store(summed(sums, splits, x.dtype), product, origins[::splits, :2])
        return product

    def _buckets(self, slots: Tensor, cell_of_tile: np.ndarray) -> Tensor:
        """A copy of its cell's bucket for each tile."""
        origins = np.zeros((len(cell_of_tile), slots.ndim), np.int64)
        origins[:, 0] = cell_of_tile * self._bucket
        return fetch(slots, origins, (self._bucket, *slots.shape[1:]), slots.name).reshape(-1, *slots.shape[1:])

    def _pass_on(self, buckets: tuple[Tensor, ...], cell_of_tile: np.ndarray, strip_of_tile: np.ndarray) -> None:
        """Each tile takes the bucket of the next cell in its strip."""
        tile = np.arange(len(cell_of_tile))
        tile_at = np.argsort(strip_of_tile * self._cells + cell_of_tile).reshape(-1, self._cells)
        following = tile_at[strip_of_tile, (cell_of_tile + 1) % self._cells]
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


@codelet(kind="workers", style="assembly")
def multiply_bucket_entries(
    out: InOut, values: In, places: In, x: In, corner: In, cell: tuple[int, int], outer: int
) -> None:
    for slot in range(len(places)):
        row, column, home = _place(places, slot, corner, cell, outer)
        if home & (row % worker_count() == worker_id()):
            _add_by_rows(out, row, values[slot], x, column)


def _add_by_rows(out: Any, row: Any, block: Any, x: Any, column: Any) -> None:
    high, deep = block.shape
    for i in range(high):
        target = out[row * high + i]
        for j in range(len(target)):
            total = target[j]
            for k in written_out(deep):
                total += block[i, k].astype(out.dtype) * x[column * deep + k, j]
            target[j] = total


@codelet
def multiply_bucket_blocks(
    out: InOut, values: In, places: In, x: In, corner: In, cell: tuple[int, int], outer: int
) -> None:
    for slot in range(len(places)):
        row, column, home = _place(places, slot, corner, cell, outer)
        if home:
            add_on_matrix_unit(out, row, values[slot], x, column)
