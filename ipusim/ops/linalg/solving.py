"""Dense linear systems."""

import math
from typing import Any

import numpy as np

from ipusim.dsl import Tensor, float32, refuse, stage
from ipusim.ops._arguments import as_tensor, converted, require, working_type
from ipusim.ops._boxes import converted_as_stored, copied
from ipusim.ops.indexing import gather
from ipusim.ops.linalg.elimination import lu
from ipusim.ops.linalg.products import common_type
from ipusim.ops.linalg.rolling import BLOCK, as_matrices
from ipusim.ops.linalg.triangular import triangular_solve


def solve(a: Any, b: Any, *, block: int = BLOCK) -> Tensor:
    """The x with `a @ x = b`, by LU with partial pivoting, as `np.linalg.solve`.

    `b` is a vector or a matrix, and leading axes broadcast. A pivot that is exactly zero stops the run.

    >>> with ipu.Program(tiles=2) as program:
    ...     ipu.output("x", ops.solve([[0, 2], [4, 1]], [6, 7]))
    >>> ipu.run(program)["x"].tolist()
    [1.0, 3.0]
    """
    a = as_matrices("solve", as_tensor(a, beside=b), square=True)
    b = as_tensor(b, beside=a)
    columns = b[:, None] if b.ndim == 1 else b
    if columns.ndim < 2 or columns.shape[-2] != a.shape[-1]:
        raise refuse(f"cannot solve a @ x = b for a of shape {a.shape} and b of {b.shape}.")
    try:
        leading = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    except ValueError:
        raise refuse(f"the leading axes of shapes {a.shape} and {b.shape} do not broadcast.") from None
    dtype = common_type(a, b if b.dtype.is_float else b.astype(float32))
    with stage("solve"):
        rows, lower, upper = lu(converted_as_stored(a, working_type(dtype)), block=block)
        pivots: Any = np.diagonal(upper, axis1=-2, axis2=-1)
        require(pivots != 0, "solve: the matrix is singular")
        permuted = _with_rows(converted_as_stored(columns, working_type(dtype)), rows, leading)
        y = triangular_solve(lower, permuted, lower=True, unit_diagonal=True, block=block)
        x = converted(triangular_solve(upper, y, block=block), dtype)
        return x.reshape(*leading, -1) if b.ndim == 1 else x


def _with_rows(b: Any, rows: Tensor, leading: tuple[int, ...]) -> Tensor:
    """`b[..., rows, :]` for each matrix of a batch, as one gather from all their rows laid end to end."""
    height, width = b.shape[-2:]
    count = math.prod(leading)
    stacked: Any = np.broadcast_to(b, (*leading, height, width))
    first_rows = np.arange(count, dtype=np.int32).reshape(*leading, 1) * height
    return gather(copied(stacked).reshape(count * height, width), rows + first_rows)
