"""What the blocked factorisations share.

Exchanges are planned beforehand, so a loop on the device cannot take a different slice in each iteration. Instead the
matrix is rolled by a block after each step, which keeps the current block in its corner, and finished rows and columns
are masked out of the updates. One step's code then serves for all, whatever the size.

A stack is a tensor with axes (matrix, row, column).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ipusim.dsl import (
    DType,
    In,
    InOut,
    Tensor,
    codelet,
    current_program,
    empty,
    linear,
    refuse,
    tile_id,
    worker_range,
)
from ipusim.ops._arguments import as_tensor, whole_number, working_type
from ipusim.ops._boxes import assign, converted_as_stored, copied, reshaped
from ipusim.ops._splitting import ceil_div
from ipusim.ops.linalg.products import matmul

BLOCK = 32
# An element's new value, from its old value, its row, its column and a limit.
Rule = Callable[[Any, Any, Any, Any], Any]


def as_matrices(op: str, value: Any, square: bool = False) -> Tensor:
    """Integers become float32."""
    a = as_tensor(value)
    if a.ndim < 2 or not a.size or (square and a.shape[-1] != a.shape[-2]):
        raise refuse(f"{op} needs a {'square ' * square}matrix that is not empty, or a stack of them, not {a!r}.")
    return a if a.dtype.is_float else converted_as_stored(a, DType.FLOAT32)


def as_stack(a: Tensor) -> Tensor:
    return reshaped(converted_as_stored(a, working_type(a.dtype)), (-1, *a.shape[-2:]))


def like(a: Tensor, stack: Tensor) -> Tensor:
    """A result with the leading axes and the type of `a`, and the default mapping."""
    return converted_as_stored(copied(stack), a.dtype).reshape(*a.shape[:-2], *stack.shape[1:])


def blocking(length: int, block: int) -> tuple[int, int]:
    """The number of steps, and the width of each."""
    steps = ceil_div(length, whole_number("a factorisation", "block", block, 1))
    return steps, ceil_div(length, steps)


def in_rows(shape: tuple[int, ...], dtype: DType, name: str) -> Tensor:
    return empty(shape, dtype, linear(grain=shape[-1]), name)


def padded(stack: Tensor, rows: int, columns: int) -> Tensor:
    """A copy in whole rows, with zeros below it and to its right."""
    made = in_rows((len(stack), rows, columns), stack.dtype, stack.name)
    if made.shape != stack.shape:
        made[...] = 0
    assign(made[:, : stack.shape[1], : stack.shape[2]], stack)
    return made


def masked(stack: Tensor, rule: Rule, limit: Any = 0) -> Tensor:
    return rewritten(padded(stack, *stack.shape[1:]), rule, limit)


def rewritten(stack: Tensor, rule: Rule, limit: Any = 0) -> Tensor:
    """Apply a rule in place, to a stack that is mapped as by `in_rows`."""
    count, rows, columns = stack.shape
    apply_rule(stack.reshape(-1, columns), rule, limit, rows, *divmod(count * rows, current_program().tiles))
    return stack


@codelet(kind="workers")
def apply_rule(x: InOut, rule: Rule, limit: In, rows: int, each: int, extra: int) -> None:
    first = tile_id() * each + min(tile_id(), extra)
    for i in range(len(x)):
        row = (first + i) % rows
        for j in worker_range(x.shape[1]):
            x[i, j] = rule(x[i, j], row, j, limit)


def lower_triangle(value: Any, i: Any, j: Any, _: Any) -> Any:
    return np.where(i >= j, value, 0)


def upper_triangle(value: Any, i: Any, j: Any, _: Any) -> Any:
    return np.where(i <= j, value, 0)


def triangle(lower: bool) -> Rule:
    return lower_triangle if lower else upper_triangle


def _below_diagonal(value: Any, i: Any, j: Any, _: Any) -> Any:
    return np.where(i > j, value, 0)


def _above_diagonal(value: Any, i: Any, j: Any, _: Any) -> Any:
    return np.where(i < j, value, 0)


def strict_triangle(lower: bool) -> Rule:
    return _below_diagonal if lower else _above_diagonal


def ones_on_diagonal_from(value: Any, i: Any, j: Any, first: Any) -> Any:
    return np.where((i == j) & (i >= first), 1, value)


def rows_before(value: Any, i: Any, j: Any, limit: Any) -> Any:
    return np.where(i < limit, value, 0)


def rows_from(value: Any, i: Any, j: Any, limit: Any) -> Any:
    return np.where(i < limit, 0, value)


def roll(stack: Tensor, down: int, right: int = 0) -> None:
    """`numpy.roll` of each matrix, in place."""
    halves = [
        ((slice(None, cut), slice(length - cut, None)), (slice(cut, None), slice(None, length - cut)))
        for length, shift in zip(stack.shape[1:], (down, right), strict=True)
        for cut in [shift % length]
    ]
    if down % stack.shape[1] or right % stack.shape[2]:
        old = stack.copy()
        for to_rows, rows in halves[0]:
            for to_columns, columns in halves[1]:
                assign(stack[:, to_rows, to_columns], old[:, rows, columns])


def transposed(stack: Tensor) -> Tensor:
    return stack.transpose(0, 2, 1)


def subtract_product(target: Tensor, a: Tensor, b: Tensor) -> None:
    matmul(a, b, out=target, accumulate=True, scale=-1)
