"""A sparse matrix whose pattern is known when the program is traced, so that its exchanges are planned exactly."""

from typing import Any

import numpy as np
from scipy import sparse

from ipusim.dsl import DType, In, InOut, Tensor, codelet, float32, tensor, worker_range, zeros
from ipusim.ops._arguments import converted
from ipusim.ops._neighbours import Neighbours
from ipusim.ops.sparse.blocks import add_block_product, as_blocks, check_values, uses_matrix_unit
from ipusim.ops.sparse.products import SparseMatrix


class StaticMatrix(SparseMatrix):
    """`matrix` on the tiles, in blocks of `block` rows and columns: one number or a pair.

    `values` is a tensor of shape (blocks, rows, columns), in the order of a sorted `scipy.sparse.bsr_array`. The
    program may write it, and so may `Session.write`.
    """

    def __init__(self, matrix: Any, block: Any = 1, dtype: DType = float32, name: str = "sparse values") -> None:
        blocks = as_blocks("StaticMatrix", matrix, block)
        self.shape = blocks.shape
        self.block: tuple[int, int] = blocks.blocksize
        self.values = tensor(blocks.data, dtype, name=name)
        check_values("StaticMatrix", self.values)
        self.dtype = self.values.dtype
        numbers, grid = np.arange(len(blocks.indices)), np.floor_divide(self.shape, self.block)
        self._numbers = sparse.csr_array((numbers, blocks.indices, blocks.indptr), tuple(grid))

    def _times(self, x: Tensor, transposed: bool) -> Tensor:
        pattern, values, block = self._numbers, self.values, self.block
        shape = self.shape[transposed], x.shape[1]
        if not pattern.nnz:
            return zeros(shape, x.dtype)
        if transposed:
            pattern, block = pattern.T.tocsr(), block[::-1]
            values = values.transpose(0, 2, 1)[pattern.data]
        plan = Neighbours(pattern, x.shape[1], block)
        out = plan.sums(x.dtype, "sparse product")
        kernel = multiply_blocks if uses_matrix_unit(block, x.dtype) else multiply_entries
        kernel(out, plan.per_entry(values), plan.fetch(x), plan.spans, plan.slots)
        return plan.collect(converted(out, x.dtype), shape)


@codelet(kind="workers")
def multiply_entries(out: InOut, values: In, x: In, spans: In, slots: In) -> None:
    for row in worker_range(len(spans)):
        for entry in range(spans[row, 0], spans[row, 1]):
            add_block_product(out, row, values[entry], x, slots[entry], False)


@codelet
def multiply_blocks(out: InOut, values: In, x: In, spans: In, slots: In) -> None:
    for row in range(len(spans)):
        for entry in range(spans[row, 0], spans[row, 1]):
            add_block_product(out, row, values[entry], x, slots[entry], True)
