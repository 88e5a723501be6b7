"""Running sums and products.

Each row is cut into blocks, and a worker scans one block. The blocks' totals are scanned in the same way, and then
each block takes in the total of all blocks before it. A row of n elements takes about log n / log 32 such levels.
"""

from typing import Any

import numpy as np

from ipusim.dsl import (
    DType,
    InOut,
    Out,
    Tensor,
    by_owner,
    codelet,
    current_program,
    empty,
    full,
    int32,
    stage,
    worker_range,
)
from ipusim.ops._arguments import as_tensor, axis_of, converted, dtype_of, working_type
from ipusim.ops._boxes import assign, converted_as_stored, copied, reshaped
from ipusim.ops._moving import axis_moved
from ipusim.ops._splitting import ceil_div, parts_of

_SHORTEST_BLOCK = 32
_IDENTITIES = {"add": 0, "multiply": 1}


def cumsum(x: Any, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    """Running sums along `axis`, or over all elements in row-major order, as in NumPy.

    Booleans and narrow integers give int32. float16 is summed in float32. The sums are formed in blocks, so the last
    bits of floats depend on the number of tiles.

    >>> with ipu.Program(tiles=2) as program:
    ...     ipu.output("sums", ops.cumsum(ipu.tensor([1, 2, 3, 4])))
    >>> ipu.run(program)["sums"].tolist()
    [1, 3, 6, 10]
    """
    return _accumulate("cumsum", "add", as_tensor(x), axis, dtype)


def cumprod(x: Any, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    """Running products, with the same rules as `cumsum`."""
    return _accumulate("cumprod", "multiply", as_tensor(x), axis, dtype)


def _accumulate(name: str, op: str, x: Tensor, axis: int | None, dtype: DType | None) -> Tensor:
    if axis is None:
        x = x.ravel()
        axis = 0
    axis = axis_of(name, x, axis)
    is_narrow = not x.dtype.is_float and x.dtype.itemsize < 4
    result_type = dtype_of(name, dtype) if dtype is not None else int32 if is_narrow else x.dtype
    if not x.size:
        return x.astype(result_type)
    with stage(name):
        values = converted_as_stored(converted_as_stored(x, result_type), working_type(result_type))
        along_last = axis_moved(values, axis, -1)
        rows = reshaped(along_last, (-1, along_last.shape[-1]))
        scanned = _scan_replicated(rows, op) if x.is_replicated else _scan_rows(rows, op)
        in_place = axis_moved(reshaped(scanned, along_last.shape), -1, axis)
        return converted(copied(in_place, x.mapping), result_type)


def _scan_replicated(rows: Tensor, op: str) -> Tensor:
    scanned = rows.copy()
    scan_blocks(scanned, None, op)
    return scanned


def _scan_rows(rows: Tensor, op: str) -> Tensor:
    program = current_program()
    count, length = rows.shape
    workers_per_row = max(program.tiles * program.machine.workers // count, 1)
    size = min(max(ceil_div(length, workers_per_row), _SHORTEST_BLOCK), length)
    blocks_per_row = ceil_div(length, size)
    on_tiles = by_owner(parts_of(count * blocks_per_row, program.tiles))

    blocks = full((count * blocks_per_row, size), _IDENTITIES[op], rows.dtype, on_tiles, "scan")
    scanned = blocks.reshape(count, -1)[:, :length]
    assign(scanned, rows)
    if blocks_per_row == 1:
        scan_blocks(blocks, None, op)
        return scanned

    totals = empty(len(blocks), rows.dtype, on_tiles, "block totals")
    scan_blocks(blocks, totals, op)
    running = _scan_rows(totals.reshape(count, blocks_per_row), op)
    carries = full(len(blocks), _IDENTITIES[op], rows.dtype, on_tiles, "carries")
    assign(carries.reshape(count, blocks_per_row)[:, 1:], running[:, :-1])
    blocks[...] = getattr(np, op)(carries[:, None], blocks)
    return scanned


@codelet(kind="workers")
def scan_blocks(blocks: InOut, totals: Out, op: str) -> None:
    for block in worker_range(len(blocks)):
        total = blocks[block, 0]
        for i in range(1, blocks.shape[1]):
            total = getattr(np, op)(total, blocks[block, i]).astype(blocks.dtype)
            blocks[block, i] = total
        if totals is not None:
            totals[block] = total
