"""Copies between tile, host and remote memory."""

import math
import operator
from typing import Any, Literal

from ipusim.dsl.elementwise import apply
from ipusim.dsl.mappings import Mapping, layout_of
from ipusim.dsl.program import current, refuse
from ipusim.dsl.view import View, arranged, declare, scatter
from ipusim.ir.layout import Layout
from ipusim.ir.program import Transfer, Variable
from ipusim.ir.types import INT64


def copy(source: View, target: View, offset: Any = 0) -> None:
    """Copy between tile, host and remote memory.

    If one side has fewer rows, it is copied whole, from or to row `offset` of the other, which must be off the tiles.
    The offset may be a scalar tensor.
    """
    if not isinstance(source, View) or not isinstance(target, View):
        raise refuse("copy takes two tensors. Wrap a NumPy array in host_tensor(array).")
    if source._storage.space == target._storage.space == "tile":
        raise refuse("both tensors are on the tiles. Write `target[...] = source`.")
    if source.dtype is not target.dtype or source.shape[1:] != target.shape[1:]:
        raise refuse(f"cannot copy {source!r} to {target!r}: they need the same type and the same shape of row.")
    small, large = sorted((source, target), key=lambda view: (view.size, view._storage.space != "tile"))
    if large._storage.space == "tile":
        raise refuse(f"{large!r} has more rows than {small!r}. Copy a slice of it.")
    start: Variable | int
    if isinstance(offset, View):
        if offset.size != 1 or not offset.dtype.is_integer:
            raise refuse(f"an offset is one integer, not {offset!r}.")
        start = arranged(View(apply("cast", offset, dtype=INT64)), Layout.everywhere(1))
    else:
        start = operator.index(offset)
        if start < 0 or start * math.prod(small.shape[1:]) + small.size > large.size:
            raise refuse(f"{small!r} does not fit in {large!r} at row {start}.")
    if target._is_whole:
        landing = target._variable
    else:
        landing = declare(target.name, target.dtype, target._layout(), target.shape)
    row = math.prod(small.shape[1:])
    current()._emit(Transfer(arranged(source), landing, start, row))
    if not target._is_whole:
        scatter(View(landing), target._variable, target._elements())


def copied_off_tiles(source: View, space: Literal["host", "remote"]) -> Variable:
    """A new variable in `space` with the source's values."""
    # The layout is only remembered, so that `to_tiles` can bring the elements back to where they were.
    target = current()._variable(source.name, source.dtype, source._layout(), source.shape, space)
    copy(source, View(target))
    return target


def tile_variable_for(source: View, mapping: Mapping | None, rows: int | None) -> Variable:
    """A new variable on the tiles with room for `rows` rows of the source, or for all of it."""
    shape = source.shape if rows is None else (rows, *source.shape[1:])
    origin = source._storage.layout
    goes_back = mapping is None and rows is None and not origin.replicated
    layout = origin if goes_back else layout_of(mapping, shape)
    return declare(source.name, source.dtype, layout, shape)
