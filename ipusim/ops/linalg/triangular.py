"""Triangular solves and the Cholesky factorisation."""

from typing import Any

import numpy as np

from ipusim.dsl import In, InOut, Tensor, codelet, current_program, refuse, repeat, stage, worker_range, workers
from ipusim.ops._arguments import as_tensor
from ipusim.ops._boxes import assign, converted_as_stored, copied, corners, fetch
from ipusim.ops._splitting import ceil_div
from ipusim.ops.linalg.products import common_type
from ipusim.ops.linalg.rolling import (
    BLOCK,
    as_matrices,
    as_stack,
    blocking,
    like,
    lower_triangle,
    masked,
    ones_on_diagonal_from,
    padded,
    rewritten,
    roll,
    rows_before,
    subtract_product,
    transposed,
    triangle,
)


def triangular_solve(
    a: Any, b: Any, *, lower: bool = False, left: bool = True, unit_diagonal: bool = False, block: int = BLOCK
) -> Tensor:
    """The x with `a @ x = b`, or with `x @ a = b` unless `left`. Only the named triangle of `a` is read.

    `b` is a vector or a matrix, and leading axes broadcast. A zero on the diagonal gives infinities or NaN.
    """
    a = as_matrices("triangular_solve", as_tensor(a, beside=b), square=True)
    b = as_tensor(b, beside=a)
    given, vector = b.shape, b.ndim == 1
    if not b.ndim or b.shape[-2 if left and not vector else -1] != a.shape[-1]:
        raise refuse(f"cannot solve {'a @ x' if left else 'x @ a'} = b for a of shape {a.shape} and b of {given}.")
    b = b[:, None] if vector else b if left else b.transpose(*range(b.ndim - 2), -1, -2)
    try:
        leading = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise refuse(f"the leading axes of shapes {a.shape} and {given} do not broadcast.") from None
    dtype = common_type(a, b)
    with stage("triangular solve"):
        spread: list[Any] = [np.broadcast_to(converted_as_stored(x, dtype), (*leading, *x.shape[-2:])) for x in (a, b)]
        b = spread[1]
        if not b.size:
            return copied(b if left else b.transpose(*range(b.ndim - 2), -1, -2))
        factors = as_stack(spread[0]) if left else transposed(as_stack(spread[0]))
        x = _solve(factors, as_stack(b), bool(lower) == bool(left), unit_diagonal, block)
        return like(b, x).reshape(*leading, -1) if vector else like(b, x if left else transposed(x))


def _solve(a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool, block: int) -> Tensor:
    """Rolling brings the other triangle's zeros under each block, so solved rows are left as they are."""
    _, n, columns = b.shape
    steps, width = blocking(n, block)
    size = steps * width
    t = rewritten(rewritten(padded(a, size, size), triangle(lower)), ones_on_diagonal_from, 0 if unit_diagonal else n)
    x = padded(b, size, columns)
    head, rest = (slice(width), slice(width, None)) if lower else (slice(-width, None), slice(-width))
    shift = -width if lower else width
    with repeat(steps):
        solved = transposed(substituted(t[:, head, head], transposed(x[:, head]), lower))
        assign(x[:, head], solved)
        if steps > 1:
            subtract_product(x[:, rest], t[:, rest, head], solved)
        roll(t, shift, shift)
        roll(x, shift)
    return x[:, :n]


def cholesky(a: Any, *, lower: bool = True, block: int = BLOCK) -> Tensor:
    """The lower triangular L with `L @ L.T = a`, or the upper `L.T`. Only that triangle of `a` is read.

    A matrix that is not positive definite gives NaN.
    """
    a = as_matrices("cholesky", a, square=True)
    n = a.shape[-1]
    steps, width = blocking(n, block)
    size = steps * width
    with stage("cholesky"):
        stack = as_stack(a) if lower else transposed(as_stack(a))
        w = rewritten(padded(stack, size, size), ones_on_diagonal_from, n)
        with repeat(steps) as step:
            first = corners((len(w), 1, 1), (1, 1, 1))
            corner = fetch(w, first, (1, width, width), "diagonal block").reshape(-1, width, width)
            factor_block(corner)
            assign(w[:, :width, :width], corner)
            if steps > 1:
                below = w[:, width:, :width]
                panel = masked(substituted(corner, below, lower=True), rows_before, size - (step + 1) * width)
                assign(below, panel)
                subtract_product(w[:, width:, width:], panel, transposed(panel))
            roll(w, -width, -width)
        factor = rewritten(w, lower_triangle)[:, :n, :n]
        return like(a, factor if lower else transposed(factor))


def substituted(t: Tensor, rows: Tensor, lower: bool, unit_diagonal: bool = False) -> Tensor:
    """Each row b replaced by the x with `t @ x = b`. The rows are shared out, and each tile gets the small `t`."""
    program, (count, height, width) = current_program(), rows.shape
    share = max(ceil_div(height, max(program.tiles // count, 1)), min(program.machine.workers, height))
    origins = corners(rows.shape, (1, share, width))
    boxes = fetch(rows, origins, (1, share, width), "right-hand sides")
    blocks = fetch(t, origins * (1, 0, 0), (1, width, width), "diagonal block")
    substitute(boxes.reshape(-1, share, width), blocks.reshape(-1, width, width), lower, unit_diagonal)
    return boxes.reshape(count, -1, width)[:, :height]


@codelet(kind="workers")
def substitute(rows: InOut, blocks: In, lower: bool, unit_diagonal: bool) -> None:
    _, height, width = rows.shape
    for box in range(len(rows)):
        for row in worker_range(height):
            x, t = rows[box, row], blocks[box]
            for i in range(width) if lower else range(width - 1, -1, -1):
                value = x[i]
                for j in range(0 if lower else i + 1, i if lower else width):
                    value -= t[i, j] * x[j]
                x[i] = value if unit_diagonal else value / t[i, i]


@codelet(kind="supervisor")
def factor_block(blocks: InOut) -> None:
    """Column by column. All workers divide by the diagonal, so its square roots are stored last."""
    width = blocks.shape[1]
    for box in range(len(blocks)):
        a = blocks[box]
        for j in range(width):
            for _ in workers():
                for i in worker_range(j, width):
                    value = a[i, j]
                    for k in range(j):
                        value -= a[i, k] * a[j, k]
                    a[i, j] = value
            for _ in workers():
                for i in worker_range(j + 1, width):
                    a[i, j] /= _root(a[j, j])
        for _ in workers():
            for i in worker_range(width):
                a[i, i] = _root(a[i, i])


def _root(pivot: Any) -> Any:
    return np.sqrt(pivot if pivot > 0 else np.nan)
