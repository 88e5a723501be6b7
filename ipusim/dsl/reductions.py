"""Reductions: of everything, along axes, and per IPU, tile or worker."""

import math
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ipusim.dsl.code import In, Out, codelet, worker_id, worker_range
from ipusim.dsl.code.values import Value
from ipusim.dsl.elementwise import apply, assign, constant
from ipusim.dsl.mappings import Shape, layout_of, linear
from ipusim.dsl.program import current, refuse
from ipusim.dsl.view import View, arranged, declare, gather, owners_of
from ipusim.ir.arithmetic import identity
from ipusim.ir.layout import Layout
from ipusim.ir.program import Reduce, Variable
from ipusim.ir.types import BOOL, FLOAT16, FLOAT32, INT32

Axis = int | tuple[int, ...] | None
Per = Literal["ipu", "tile", "worker"] | None


def reduce(op: str, x: View, axis: Axis, keepdims: bool, per: Per) -> tuple[Variable, Shape]:
    """Sums and products of float16 are formed in float32, and those of narrow integers and booleans give int32."""
    try:
        axes = normalize_axis_tuple(tuple(range(x.ndim)) if axis is None else axis, x.ndim)
    except ValueError as error:
        raise refuse(f"'{x.name}' has shape {x.shape}: {error}.") from None
    if op in ("minimum", "maximum") and any(x.shape[axis] == 0 for axis in axes):
        raise refuse(f"'{x.name}' has shape {x.shape}, so there is no {op} to take.")
    working = x.dtype
    if op.startswith("logical"):
        working = BOOL
    elif op not in ("minimum", "maximum") and x.dtype.itemsize < 4:
        working = FLOAT32 if x.dtype.is_float else INT32
    values = x if working is x.dtype else View(apply("cast", x, dtype=working))
    if op == "square_add":
        op, values = "add", View(apply("square", values))
    shape = tuple(1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes)
    if per is not None:
        if per not in ("ipu", "tile", "worker") or axis is not None or x._is_replicated:
            raise refuse('per is "ipu", "tile" or "worker". It takes no axis, and a tensor that is not replicated.')
        result = _per_part(op, arranged(values), per)
        shape = result.shape
    elif math.prod(shape) == 1:
        result = current()._variable(op, working, Layout.everywhere(1), ())
        current()._emit(Reduce(result, op, arranged(values)))
    elif not x.size:
        result = current()._variable(op, working, layout_of(None, shape), shape)
        assign(View(result), identity(op, working))
    else:
        result = _along(op, values, axes)
    narrowed = x.dtype is FLOAT16 and working is FLOAT32
    return apply("cast", View(result), dtype=FLOAT16) if narrowed else result, shape


def _per_part(op: str, source: Variable, per: str) -> Variable:
    if per == "ipu":
        partial = _per_part(op, source, "tile")
        _, firsts, ipus = np.unique(
            partial.layout.tiles // current().machine.tiles_per_ipu, return_index=True, return_inverse=True
        )
        homes = partial.layout.tiles[firsts[ipus]]
        return _segments(op, partial, np.arange(len(ipus)), ipus, homes)[0] if len(ipus) else partial
    tiles, parts = source.layout.tiles, 1 if per == "tile" else current().machine.workers
    layout = Layout.from_counts(np.full(len(tiles), parts), tiles)
    if per == "tile":
        out = current()._variable(op, source.dtype, layout, (len(tiles),))
        current()._emit(Reduce(out, op, source, per_tile=True))
        return out
    out = declare(op, source.dtype, layout, (len(tiles), parts))
    reduce_workers(View(out), View(source, (source.layout.size,)), op)
    return out


def _along(op: str, x: View, axes: Shape) -> Variable:
    """Each tile first reduces what it holds of each result. Then the parts of a result meet on one tile."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    length = math.prod(x.shape[axis] for axis in axes)
    results = x.size // length
    if x._is_replicated:
        rows = arranged(x._derive(lambda probe: probe.transpose(*kept, *sorted(axes))))
        return _rows(op, rows, results, Layout.everywhere(results))
    layout = x._variable.layout
    plain = x._is_whole and layout.order is None
    if plain and kept == list(range(len(kept))) and layout.holds_whole_rows(length):
        return _rows(op, x._variable, results, Layout(layout.tiles, layout.offsets // length))
    if plain and kept == list(range(len(axes), x.ndim)) and layout.holds_whole_rows(results):
        count = len(layout.tiles)
        parts = declare(op, x.dtype, Layout.from_counts(np.full(count, results), layout.tiles), (count, results))
        reduce_columns(View(parts), View(x._variable, (length, results)), op)
        result_of = np.tile(np.arange(results), count)
    else:
        elements = x._elements().transpose(*kept, *sorted(axes)).reshape(-1)
        parts, result_of = _segments(op, x._variable, elements, np.arange(x.size) // length, None)
    if len(result_of) == results:
        return gather(parts, np.argsort(result_of))
    homes = layout_of(linear(layout.tiles), (results,)).owners()
    return _segments(op, parts, np.arange(len(result_of)), result_of, homes[result_of])[0]


def _rows(op: str, source: Variable, results: int, layout: Layout) -> Variable:
    out = declare(op, source.dtype, layout, (results,))
    reduce_rows(View(out), View(source, (results, source.layout.size // results)), op)
    return out


def _segments(
    op: str, source: Variable, elements: np.ndarray, result_of: np.ndarray, tiles: np.ndarray | None
) -> tuple[Variable, np.ndarray]:
    """Send elements to `tiles` and reduce those that share a tile and a result. Also gives each part's result."""
    tiles = owners_of(source, elements) if tiles is None else tiles
    order = np.lexsort((result_of, tiles))
    tiles, result_of = tiles[order], result_of[order]
    grouped = gather(source, elements[order], Layout.from_owners(tiles))
    last = np.flatnonzero(np.append((np.diff(tiles) != 0) | (np.diff(result_of) != 0), True))
    layout = Layout.from_owners(tiles[last])
    ends = constant(last + 1 - grouped.layout.start_of(tiles[last]), INT32, layout, "segment ends")
    out = declare(op, source.dtype, layout, (len(last),))
    reduce_segments(View(out), View(grouped), View(ends), op)
    return out, result_of[last]


def _start(op: str, values: Any) -> Value:
    return Value(identity(op, values.dtype))


def _fold(op: str, total: Any, value: Any) -> Any:
    return getattr(np, op)(total, value).astype(value.dtype)


@codelet(kind="workers", style="assembly")
def reduce_workers(out: Out, x: In, op: str) -> None:
    total = _start(op, x)
    for i in worker_range(len(x)):
        total = _fold(op, total, x[i])
    out[0, worker_id()] = total


@codelet(kind="workers", style="assembly")
def reduce_rows(out: Out, x: In, op: str) -> None:
    for row in worker_range(len(out)):
        total = _start(op, x)
        for column in range(x.shape[1]):
            total = _fold(op, total, x[row, column])
        out[row] = total


@codelet(kind="workers", style="assembly")
def reduce_columns(out: Out, x: In, op: str) -> None:
    for column in worker_range(x.shape[1]):
        total = _start(op, x)
        for row in range(len(x)):
            total = _fold(op, total, x[row, column])
        out[0, column] = total


@codelet(kind="workers", style="assembly")
def reduce_segments(out: Out, x: In, ends: In, op: str) -> None:
    for segment in worker_range(len(out)):
        total = _start(op, x)
        for i in range(ends[segment - 1] if segment else 0, ends[segment]):
            total = _fold(op, total, x[i])
        out[segment] = total
