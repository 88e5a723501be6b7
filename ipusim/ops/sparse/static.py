"""A sparse matrix whose pattern is known when the program is traced, so that its exchanges are planned exactly."""

from typing import Any

import numpy as np
from scipy import sparse

from ipusim.dsl import DType, In, InOut, Out, Tensor, codelet, float32, local, tensor, worker_range, zeros
from ipusim.ops._arguments import converted, working_type
from ipusim.ops._neighbours import Neighbours
from ipusim.ops.sparse.blocks import add_on_matrix_unit, as_blocks, check_values, written_out
from ipusim.ops.sparse.planner import plan_static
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

    def _times(self, x: Tensor, transposed: bool, partials: DType) -> Tensor:
        pattern, values, block = self._numbers, self.values, self.block
        shape = self.shape[transposed], x.shape[1]
        if not pattern.nnz:
            return zeros(shape, x.dtype)
        if transposed:
            pattern, block = pattern.T.tocsr(), block[::-1]
            values = values.transpose(0, 2, 1)[pattern.data]
        plan = plan_static(pattern.shape, pattern.nnz, block, x.shape[1], x.dtype, partials)
        split = Neighbours(pattern, x.shape[1], block, (plan.bands, plan.strip))
        if plan.on_matrix_unit:
            out = split.results(partials, "sparse product")
            out[...] = 0
            multiply_blocks(out, split.per_entry(values), split.fetch(x), split.spans, split.fetch_slots())
        else:
            out = split.results(x.dtype, "sparse product")
            multiply_entries(out, split.per_entry(values), split.fetch(x), split.spans, split.fetch_slots(), plan.patch)
        return split.collect(converted(out, x.dtype), shape)


@codelet(kind="workers", style="assembly")
def multiply_entries(out: Out, values: In, x: In, spans: In, slots: In, patch: tuple[int, int]) -> None:
    """A worker keeps a `patch` of rows and columns of the result in its accumulators, while it goes along a row."""
    _, high, deep = values.shape
    rows, columns = patch
    across = out.shape[1] // columns
    for job in worker_range(len(spans) * across):
        row, left = job // across, job % across * columns
        for top in range(0, high, rows):
            sums = local(patch, working_type(x.dtype))
            for entry in range(spans[row, 0], spans[row, 1]):
                first = slots[entry] * deep
                for j in range(columns):
                    for k in written_out(deep):
                        term = x[first + k, left + j].astype(sums.dtype)
                        for i in written_out(rows):
                            sums[i, j] += values[entry, top + i, k].astype(sums.dtype) * term
            for i in range(rows):
                for j in range(columns):
                    out[row * high + top + i, left + j] = sums[i, j]


@codelet
def multiply_blocks(out: InOut, values: In, x: In, spans: In, slots: In) -> None:
    for row in range(len(spans)):
        for entry in range(spans[row, 0], spans[row, 1]):
            add_on_matrix_unit(out, row, values[entry], x, slots[entry])
