"""What the two kinds of sparse matrix share: reading one as blocks, and multiplying by a block."""

from typing import Any

import numpy as np
from scipy import sparse

from ipusim.dsl import DType, Tensor, float16, float32, matrix_multiply, refuse
from ipusim.dsl.elementwise import regular_array
from ipusim.ops._arguments import whole_number

# Smaller blocks would leave most of the matrix unit idle.
_MATRIX_UNIT_BLOCK = 16


def block_shape(op: str, block: Any, shape: tuple[int, ...]) -> tuple[int, int]:
    sides = tuple(block) if isinstance(block, tuple | list) and len(block) == 2 else (block, block)
    high, deep = (whole_number(op, "each side of a block", side, 1) for side in sides)
    if len(shape) != 2 or not min(shape) or shape[0] % high or shape[1] % deep:
        raise refuse(f"{op} needs a matrix made of whole {high} x {deep} blocks, not shape {shape}.")
    return high, deep


def as_blocks(op: str, matrix: Any, block: Any) -> sparse.bsr_array:
    """A copy with sorted blocks, and repeated entries added up."""
    if isinstance(matrix, Tensor):
        raise refuse(f"{op} needs a SciPy sparse matrix or a NumPy array, whose pattern the host can read.")
    matrix = matrix if sparse.issparse(matrix) else regular_array(matrix)
    if matrix.dtype.kind not in "biuf":
        raise refuse(f"{op} needs real values, not {matrix.dtype}.")
    sides = block_shape(op, block, matrix.shape)
    entries = sparse.csr_array(matrix.astype(np.float64))
    entries.sum_duplicates()
    blocks = entries.tobsr(sides)
    blocks.sort_indices()
    return blocks


def check_values(op: str, values: Tensor) -> None:
    if not values.dtype.is_float:
        raise refuse(f"{op} holds floating-point values, not {values.dtype}.")


def uses_matrix_unit(block: tuple[int, int], dtype: DType) -> bool:
    return block[0] * block[1] >= _MATRIX_UNIT_BLOCK and dtype in (float16, float32)


def add_block_product(out: Any, row: Any, block: Any, x: Any, column: Any, matrix_unit: bool) -> None:
    """In a codelet, add `block` times block row `column` of `x` to block row `row` of `out`."""
    high, deep = block.shape
    if matrix_unit:
        matrix_multiply(out[row * high : (row + 1) * high], block, x[column * deep : (column + 1) * deep], True)
    else:
        for i in range(high):
            for k in range(deep):
                value, target, source = block[i, k].astype(out.dtype), out[row * high + i], x[column * deep + k]
                for j in range(out.shape[1]):
                    target[j] += value * source[j]
