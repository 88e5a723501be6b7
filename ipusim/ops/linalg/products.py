"""The one matrix product that the other linear algebra stands on."""

import math
from typing import Any

import numpy as np

from ipusim.dsl import (
    DType,
    In,
    InOut,
    Mapping,
    Out,
    Tensor,
    codelet,
    current_program,
    empty,
    local,
    matrix_multiply,
    refuse,
    stage,
    worker_range,
    zeros,
)
from ipusim.ops._arguments import as_tensor
from ipusim.ops._boxes import (
    assign,
    compact,
    converted_as_stored,
    corners,
    empty_boxes,
    fetch,
    is_compact,
    is_transposed,
    reshaped,
    store,
)
from ipusim.ops._splitting import ceil_div
from ipusim.ops.linalg.planner import MATRIX_UNIT_TYPES, MatmulPlan, partials_type, plan_matmul, vector_lanes

_ROWS_AT_ONCE = 8


def matmul(
    a: Any,
    b: Any,
    *,
    out: Tensor | None = None,
    accumulate: bool = False,
    scale: Any = None,
    mapping: Mapping | None = None,
    partials: DType | None = None,
    memory: float = 0.6,
    plan: MatmulPlan | None = None,
) -> Tensor:
    """`scale * (a @ b)`, with the shapes of `numpy.matmul`: leading axes are groups, and they broadcast.

    The result is a new tensor with `mapping`, or is written to `out`, or with `accumulate` is added to `out`.
    float16 and float32 use the matrix unit. Sums of float16 are kept in float32 unless `partials` is float16.
    `plan` replaces the choice of `plan_matmul`, to which `memory` goes.
    """
    a, b = as_tensor(a, beside=b), as_tensor(b, beside=a)
    shape, dtype = _result_shape(a, b), common_type(a, b)
    if out is None and accumulate:
        raise refuse("accumulate=True adds the product to a tensor. Name that tensor with out=.")
    if out is not None and (not isinstance(out, Tensor) or out.shape != shape or mapping is not None):
        raise refuse(f"out must be a tensor of shape {shape}, and it keeps its own mapping. It is {out!r}.")
    if out is not None and dtype.is_float and not out.dtype.is_float:
        raise refuse(f"a product of {dtype} does not fit '{out.name}' ({out.dtype}).")
    if plan is not None:
        _check_plan(plan)
    sums = partials_type(dtype, partials)
    with stage("matmul"):
        # What is scaled or added afterwards is rounded only once.
        plain = scale is None and not accumulate and (out is None or out.dtype is dtype)
        if out is not None and is_compact(out) and not out.is_replicated:
            mapping = out.mapping
        rounded = dtype if plain or not dtype.is_float else sums
        if math.prod(shape) and a.shape[-1]:
            left, right = _grouped(converted_as_stored(a, dtype), converted_as_stored(b, dtype))
            groups, m, k = left.shape
            n = right.shape[2]
            turned = (is_transposed(left), is_transposed(right))
            plan = plan or plan_matmul(m, k, n, dtype, groups=groups, partials=sums, memory=memory, transposed=turned)
            blocks, origins = _multiply(left, right, sums, rounded, plan)
            product = empty(shape, rounded, mapping, "matmul")
            store(blocks, product.reshape(groups, m, n), origins)
        else:
            product = zeros(shape, rounded, mapping, "matmul")
        result: Tensor = product if scale is None else product * scale
        if out is None:
            return converted_as_stored(result, dtype) if dtype.is_float else result
        assign(out, result + compact(out) if accumulate else result)
        return out


def common_type(*tensors: Tensor) -> DType:
    return DType(str(np.result_type(*tensors)))


def _result_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    problem = f"cannot multiply shapes {a.shape} and {b.shape}"
    if not a.ndim or not b.ndim:
        raise refuse(f"{problem}: matmul takes vectors and matrices. To scale by a number, use *.")
    inner = b.shape[-min(b.ndim, 2)]
    if a.shape[-1] != inner:
        raise refuse(f"{problem}: the first has {a.shape[-1]} columns, and the second {inner} rows.")
    try:
        groups = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise refuse(f"{problem}: their leading axes do not broadcast.") from None
    return (*groups, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))


def _check_plan(plan: Any) -> None:
    tiles, whole = current_program().tiles, isinstance(plan, MatmulPlan) and np.shape(plan.grid) == (4,)
    whole = whole and all(isinstance(count, int | np.integer) and count >= 1 for count in (*plan.grid, plan.passes))
    if not whole or math.prod(plan.grid) > tiles:
        raise refuse(
            f"plan must be a MatmulPlan with four counts of parts, whose product is 1 to {tiles:,} tiles, not {plan!r}."
        )


def _grouped(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Both operands with exactly one leading axis. Groups that share `b` are just more rows of `a`."""
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if math.prod(b.shape[:-2]) == 1:
        return reshaped(a, (1, -1, a.shape[-1])), reshaped(b, (1, *b.shape[-2:]))
    groups = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    spread: list[Any] = [np.broadcast_to(x, (*groups, *x.shape[-2:])) for x in (a, b)]
    return reshaped(spread[0], (-1, *a.shape[-2:])), reshaped(spread[1], (-1, *b.shape[-2:]))


def _multiply(a: Tensor, b: Tensor, partials: DType, dtype: DType, plan: MatmulPlan) -> tuple[Tensor, np.ndarray]:
    """The product's blocks and their origins. The part of k runs fastest, so partial sums meet among neighbours."""
    sizes = (*a.shape[:2], b.shape[2], a.shape[2])
    g, m, n, depth = (ceil_div(size, parts) for size, parts in zip(sizes, plan.grid, strict=True))
    layers = ceil_div(depth, plan.passes)
    passes = ceil_div(depth, layers)
    origins = corners(sizes, (g, m, n, layers * passes))
    splits = ceil_div(sizes[3], layers * passes)
    sums = empty_boxes(len(origins), (g, m, n), partials, "partial sums")
    kernel = block_product if a.dtype in MATRIX_UNIT_TYPES else block_product_by_loops
    left = right = None
    for number in range(passes):
        at = origins + (0, 0, 0, number * layers)
        left = fetch(a, at[:, [0, 1, 3]], (g, m, layers), "left blocks", left)
        right = fetch(b, at[:, [0, 3, 2]], (g, layers, n), "right blocks", right)
        kernel(sums, left, right, number > 0)
    return summed(sums, splits, dtype), origins[::splits, :3]


def summed(boxes: Tensor, count: int, dtype: DType) -> Tensor:
    """The sum of each `count` consecutive boxes. Their tiles each add up one slice of it."""
    if count == 1:
        return converted_as_stored(boxes, dtype)
    results, size = len(boxes) // count, math.prod(boxes.shape[1:])
    lanes = vector_lanes(boxes.dtype)
    width = ceil_div(size, count * lanes) * lanes
    slices = (1, count, width)
    parts = fetch(boxes.reshape(results, count, size), corners((results, count, size), slices), slices, "partial sums")
    totals = empty_boxes(len(parts), (width,), dtype, "sums")
    add_partials(totals, parts.reshape(-1, count, width))
    return totals.reshape(results, -1)[:, :size].reshape(results, *boxes.shape[1:])


@codelet
def block_product(c: InOut, a: In, b: In, accumulate: bool) -> None:
    for group in range(c.shape[1]):
        matrix_multiply(c[0, group], a[0, group], b[0, group], accumulate)


@codelet(kind="workers")
def block_product_by_loops(c: InOut, a: In, b: In, accumulate: bool) -> None:
    for group in range(c.shape[1]):
        for i in worker_range(c.shape[2]):
            row = c[0, group, i]
            if not accumulate:
                for j in range(len(row)):
                    row[j] = 0
            for layer in range(a.shape[3]):
                factor, terms = a[0, group, i, layer].astype(c.dtype), b[0, group, layer]
                for j in range(len(row)):
                    row[j] += factor * terms[j]


@codelet(kind="workers", style="assembly")
def add_partials(totals: Out, parts: In) -> None:
    _, count, width = parts.shape
    lanes = vector_lanes(parts.dtype)
    for box in range(len(totals)):
        if count <= _ROWS_AT_ONCE or lanes == 1:
            for i in worker_range(width):
                totals[box, i] = _column_sum(parts[box], i)
        else:
            for first in worker_range(0, width, lanes):
                _add_in_accumulators(totals[box], parts[box], first, lanes)


def _column_sum(rows: Any, column: Any) -> Any:
    total = rows[0, column]
    later_rows = range(1, len(rows))
    # A loop that is written out leaves the one around it free to use vectors.
    for row in tuple(later_rows) if len(rows) <= _ROWS_AT_ONCE else later_rows:
        total += rows[row, column]
    return total


def _add_in_accumulators(totals: Any, rows: Any, first: Any, lanes: int) -> None:
    sums = local(lanes, rows.dtype)
    for lane in range(lanes):
        sums[lane] = rows[0, first + lane]
    for row in range(1, len(rows)):
        for lane in range(lanes):
            sums[lane] += rows[row, first + lane]
    for lane in range(lanes):
        totals[first + lane] = sums[lane]
