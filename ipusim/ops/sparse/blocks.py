"""What the two kinds of sparse matrix share: reading one as blocks, and multiplying by a block."""

from typing import Any

import numpy as np
from scipy import sparse

from ipusim.dsl import Tensor, matrix_multiply, refuse
from ipusim.dsl.elementwise import regular_array
from ipusim.ops._arguments import whole_number

_LONGEST_WRITTEN_OUT = 16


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


def written_out(count: int) -> Any:
    """For a codelet: `range(count)`, as a tuple if it is short. That leaves the loop around it free to use vectors."""
    return tuple(range(count)) if count <= _LONGEST_WRITTEN_OUT else range(count)


def add_on_matrix_unit(out: Any, row: Any, block: Any, x: Any, column: Any) -> None:
    """In a codelet, add `block` times block row `column` of `x` to block row `row` of `out`."""
    high, deep = block.shape
    matrix_multiply(out[row * high : (row + 1) * high], block, x[column * deep : (column + 1) * deep], True)
