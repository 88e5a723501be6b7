"""Indexing one axis of a tensor by a number that is known only at run time.

Exchanges are planned beforehand, so every tile gets the index and looks for that row among its own.
"""

import math
from typing import Any

import numpy as np

from ipusim.dsl.code import In, InOut, Out, codelet, worker_range
from ipusim.dsl.code.codelets import in_whole_rows
from ipusim.dsl.code.values import Value
from ipusim.dsl.elementwise import assign, constant
from ipusim.dsl.mappings import Shape
from ipusim.dsl.program import caller, current, refuse
from ipusim.dsl.reductions import reduce
from ipusim.dsl.view import View, arranged, declare, scatter
from ipusim.ir.arithmetic import identity
from ipusim.ir.layout import Layout
from ipusim.ir.program import Variable
from ipusim.ir.types import INT32


def pick(x: View, axis: int, index: View) -> tuple[Variable, Shape]:
    """A copy of `x[:, ..., index]`."""
    chosen = _checked(x, axis, index)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    if (blocks := _as_blocks(x, axis)) is not None:
        out = declare(x.name, x.dtype, _layout_of_part(blocks), shape)
        if math.prod(shape):
            pick_in_blocks(View(out, blocks.shape[::2]), blocks, chosen)
        return out, shape
    rows, numbers = _as_rows(_axis_first(x, axis))
    tiles = rows._variable.layout.tiles
    row = rows.shape[1]
    one_row_each = Layout.from_counts(np.full(len(tiles), row), tiles)
    offers = View(declare(x.name, x.dtype, one_row_each, (len(tiles), row)))
    offer_row(offers, rows, numbers, chosen)
    # A maximum passes every value on unchanged, which a sum would not do for -0.0.
    return reduce("maximum", offers, 0, False, None)[0], shape


def place(x: View, axis: int, index: View, value: Any) -> None:
    """`x[:, ..., index] = value`."""
    chosen = _checked(x, axis, index)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    blocks = _as_blocks(x, axis)
    layout = Layout.everywhere(math.prod(shape)) if blocks is None else _layout_of_part(blocks)
    part = current()._variable(x.name, x.dtype, layout, shape)
    assign(View(part), value)
    if not x.size:
        return
    if blocks is None:
        x = _axis_first(x, axis)
        written, numbers = _as_rows(x)
        place_row(written, numbers, chosen, View(part, (layout.size,)))
    else:
        written = blocks
        place_in_blocks(written, chosen, View(part, blocks.shape[::2]))
    if written._storage != x._storage:
        scatter(written, x._variable, x._elements())


def _checked(x: View, axis: int, index: View) -> View:
    """The index, counted from the start, as a replicated int32."""
    if index.shape or not index.dtype.is_integer:
        raise refuse(
            f"a tensor that is an index must be one integer, not {index!r}, since exchanges are planned before the "
            "program runs. Use np.where for a mask, a codelet for a tile's own data, or ipusim.ops.gather and scatter."
        )
    length = x.shape[axis]
    out = View(declare("index", INT32, Layout.everywhere(1), ()))
    given = View(arranged(index, Layout.everywhere(1)), ())
    message = f"the index at {caller()} is out of range for axis {axis} of '{x.name}', whose length is {length}"
    check_index(out, given, length, message)
    return out


def _as_blocks(x: View, axis: int) -> View | None:
    """Shape (before, axis, after), if each tile can find its parts of the result by itself."""
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    local = not x.size or x._layout().holds_whole_rows(shape[1] * shape[2])
    return View(arranged(x), shape) if local else None


def _layout_of_part(blocks: View) -> Layout:
    layout = blocks._variable.layout
    (before, length, after) = blocks.shape
    if layout.replicated or not blocks.size:
        return Layout.everywhere(before * after)
    return Layout.from_owners(np.repeat(layout.owners()[:: length * after], after))


def _axis_first(x: View, axis: int) -> View:
    return x._derive(lambda probe: np.moveaxis(probe, axis, 0))


def _as_rows(x: View) -> tuple[View, View]:
    """A matrix with whole rows on each tile, and the number of each row."""
    rows = in_whole_rows(x)
    row = x.size // x.shape[0]
    beside_rows = Layout.from_owners(rows.layout.owners()[::row])
    numbers = constant(np.arange(x.shape[0]), INT32, beside_rows, "row numbers")
    return View(rows, (x.shape[0], row)), View(numbers)


@codelet
def check_index(out: Out, index: In, length: int, message: str) -> None:
    assert (index >= -length if index.dtype.is_signed else True) and index < length, message
    out[0] = index + length if index < 0 else index


@codelet(kind="workers")
def pick_in_blocks(out: Out, x: In, index: In) -> None:
    for block in range(len(x)):
        for i in worker_range(x.shape[2]):
            out[block, i] = x[block, index, i]


@codelet(kind="workers")
def place_in_blocks(x: InOut, index: In, values: In) -> None:
    for block in range(len(x)):
        for i in worker_range(x.shape[2]):
            x[block, index, i] = values[block, i]


def _lowest(x: Any) -> Value:
    return Value(identity("maximum", x.dtype))


def _find(numbers: Any, index: Any) -> Any:
    """Where the index is among a tile's ascending row numbers, or -1."""
    low, high = 0, len(numbers) - 1
    while low < high:
        middle = (low + high) >> 1
        if numbers[middle] < index:
            low = middle + 1
        else:
            high = middle
    return low if numbers[low] == index else -1


@codelet(kind="workers")
def offer_row(out: Out, x: In, numbers: In, index: In) -> None:
    row = _find(numbers, index)
    for i in worker_range(x.shape[1]):
        out[0, i] = x[row, i] if row >= 0 else _lowest(x)


@codelet(kind="workers")
def place_row(x: InOut, numbers: In, index: In, values: In) -> None:
    row = _find(numbers, index)
    if row >= 0:
        for i in worker_range(x.shape[1]):
            x[row, i] = values[i]
