"""Indices that are known only when the program runs.

Exchanges are planned beforehand, so no tile can ask for a row. Instead the table is cut into blocks of rows and
columns, the indices into parts, and a tile takes one block and one part. It serves the indices that fall in its block,
and a second step settles which tile's answer counts.
"""

import math
from typing import Any

import numpy as np

from ipusim.dsl import (
    In,
    InOut,
    Mapping,
    Out,
    Tensor,
    bool_,
    by_owner,
    codelet,
    empty,
    int32,
    refuse,
    replicated,
    tensor,
    worker_count,
    worker_id,
    worker_range,
    zeros,
)
from ipusim.dsl.elementwise import regular_array
from ipusim.ops._arguments import (
    as_integers,
    as_tensor,
    axis_of,
    converted,
    expect_broadcast,
    expect_shape,
    expect_target,
    one_of,
    require,
    shape_of,
    whole_number,
)
from ipusim.ops._lookup_grid import Grid
from ipusim.ops._moving import axis_moved, expanded, mapped
from ipusim.ops.building import iota

_COMBINE = {"replace": None, "add": "add", "multiply": "multiply", "min": "minimum", "max": "maximum"}


def gather(x: Any, indices: Any, axis: int = 0) -> Tensor:
    """As `np.take(x, indices, axis)`. Negative indices count from the end, and one out of range stops the run."""
    x = as_tensor(x)
    axis = axis_of("gather", x, axis)
    return _gather(x, _checked("gather", indices, x.shape[axis]), axis)


def scatter(x: Tensor, indices: Any, values: Any, axis: int = 0, op: str = "replace") -> None:
    """Write `values` in place, where `gather(x, indices, axis)` would read.

    `op` is "replace", "add", "multiply", "min" or "max". Every repeat of an index counts; in "replace" the last wins.

    >>> with ipu.Program(tiles=2) as program:
    ...     x = ipu.zeros(3)
    ...     ops.scatter(x, [2, 0, 2], [1.0, 2.0, 3.0], op="add")
    ...     ipu.output("x", x)
    >>> ipu.run(program)["x"].tolist()
    [2.0, 0.0, 4.0]
    """
    expect_target("scatter", x)
    one_of("scatter", "op", op, _COMBINE)
    fractional = values.dtype.is_float if isinstance(values, Tensor) else regular_array(values).dtype.kind == "f"
    if fractional and op != "replace" and not x.dtype.is_float:
        raise refuse(f"scatter cannot {op} floating-point values into '{x.name}' ({x.dtype}). Convert one of them.")
    axis = axis_of("scatter", x, axis)
    _scatter("scatter", x, _checked("scatter", indices, x.shape[axis]), values, axis, _COMBINE[op])


def dynamic_slice(x: Any, start: Any, size: Any, axis: Any = 0, *, wrap: bool = False) -> Tensor:
    """A copy of `size` entries from `start`, a number or a one-element tensor. Give tuples to slice several axes.

    A slice that leaves the tensor stops the run, unless it is to `wrap` round.
    """
    x = as_tensor(x)
    for along, positions in _windows("dynamic_slice", x, start, size, axis, wrap):
        x = _gather(x, positions, along)
    return x


def dynamic_update(x: Tensor, update: Any, start: Any, axis: Any = 0, *, wrap: bool = False) -> None:
    """Write `update`, which has as many axes as `x`, in place where `dynamic_slice` would read it."""
    expect_target("dynamic_update", x)
    update = update if isinstance(update, Tensor) else tensor(update, x.dtype)
    axes = [axis_of("dynamic_update", x, each) for each in _several(axis)]
    if update.ndim != x.ndim:
        raise refuse(f"dynamic_update needs an update with the {x.ndim} axes of '{x.name}', not shape {update.shape}.")
    shape = tuple(update.shape[each] if each in axes else length for each, length in enumerate(x.shape))
    expect_shape("dynamic_update", f"every axis but {tuple(axes)} whole, so an update", update, shape)
    windows = _windows("dynamic_update", x, start, [update.shape[each] for each in axes], axes, wrap)
    nested = [x]
    for along, positions in windows[:-1]:
        nested.append(_gather(nested[-1], positions, along))
    for target, (along, positions) in zip(nested[::-1], windows[::-1], strict=True):
        _scatter("dynamic_update", target, positions, update, along, None)
        update = target


def sliceable(shape: Any, axis: int = 0, lookups: int = 1) -> Mapping:
    """The mapping in which a tensor stays where it is when `lookups` entries along `axis` are read or written."""
    lengths = list(shape_of("sliceable", shape))
    axis = whole_number("sliceable", "axis", axis, -len(lengths), len(lengths) - 1)
    rows = lengths.pop(axis)
    if not rows * math.prod(lengths):
        return replicated()
    grid, _ = Grid.best(rows, math.prod(lengths), whole_number("sliceable", "lookups", lookups, 1), resting=True)
    return by_owner(np.moveaxis(grid.resting_owners().reshape(rows, *lengths), 0, axis))


def _gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    table = axis_moved(x, axis, 0)
    shape = (*indices.shape, *table.shape[1:])
    if not math.prod(shape):
        rows = empty(shape, x.dtype)
    elif x.is_replicated:
        width = table.size // len(table)
        mapping = replicated() if indices.is_replicated else by_owner(np.repeat(indices.owners(), width))
        rows = empty(shape, x.dtype, mapping, "gather")
        look_up(rows.ravel(), table.ravel(), indices.ravel(), ((0, width),), len(table))
    else:
        rows = _gather_rows(table, indices, shape)
    result = axis_moved(rows, range(indices.ndim), range(axis, axis + indices.ndim))
    return result if x.is_replicated or not axis else mapped(result)


def _gather_rows(table: Tensor, indices: Tensor, shape: tuple[int, ...]) -> Tensor:
    grid = Grid.choose(table, indices.size)
    blocks = table.ravel() if grid.resting else grid.cut(grid.table_groups()).fetch(table)
    asked = grid.cut(grid.lookup_groups())
    corners = grid.corners()
    offers = asked.new(zeros, table.dtype, "gather")
    look_up(offers, blocks, grid.share_out(indices, grid.lookup_groups()), corners, grid.height)
    if grid.blocks == 1:
        return asked.collect(offers, shape)
    # The tiles that shared a part of the indices now share out the choosing.
    groups = np.arange(grid.lookups) * grid.parts * grid.blocks // grid.lookups
    chosen = grid.cut(groups)
    meeting = grid.cut(np.broadcast_to(groups, (grid.blocks, grid.lookups)))
    rows = chosen.new(empty, table.dtype, "gather")
    pick_offers(rows, meeting.fetch(offers, asked), grid.share_out(indices, groups), corners, grid.height)
    return chosen.collect(rows, shape)


def _scatter(name: str, x: Tensor, indices: Tensor, values: Any, axis: int, op: str | None) -> None:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    expect_broadcast(name, "values", values, shape)
    if not math.prod(shape):
        return
    rows = axis_moved(expanded(values, shape, x.dtype), range(axis, axis + indices.ndim), range(indices.ndim))
    table = axis_moved(x, axis, 0)
    grid = Grid.choose(table, indices.size)
    groups = grid.lookup_groups()
    work = grid.cut(groups).fetch(rows), grid.share_out(indices, groups), grid.corners(), grid.height, op
    if grid.resting:
        block = table.ravel()
        update_rows(block, None, *work)
        # This adds no step if the block is the table itself.
        table[...] = block.reshape(table.shape)
        return
    homes = copies = grid.cut(grid.table_groups())
    if grid.parts == 1:
        merged = homes.fetch(table)
        update_rows(merged, None, *work)
    else:
        changes, written = (copies.new(zeros, dtype, "scatter") for dtype in (x.dtype, bool_))
        update_rows(changes, written, *work)
        # The tiles that shared a block now share out its rows, and apply the parts' changes in order.
        block_of, row = np.divmod(np.arange(grid.rows), grid.height)
        groups = row * grid.parts // grid.height * grid.blocks + block_of
        homes = grid.cut(groups)
        meeting = grid.cut(np.broadcast_to(groups, (grid.parts, grid.rows)))
        merged = homes.fetch(table)
        merge_changes(merged, meeting.fetch(changes, copies), meeting.fetch(written, copies), grid.parts, op)
    table[...] = homes.collect(merged, table.shape, table.mapping)


def _several(value: Any) -> list[Any]:
    many = isinstance(value, tuple | list) or (isinstance(value, Tensor | np.ndarray) and value.size > 1)
    return list(value) if many else [value]


def _checked(op: str, indices: Any, length: int) -> Tensor:
    """The indices as int32, from 0."""
    message = f"{op}: an index is out of range for an axis of length {length:,}"
    given = as_integers(op, "indices", indices)
    is_known = not isinstance(indices, Tensor)
    if given.size and (not length or (is_known and _outside(np.asarray(indices), length))):
        raise refuse(f"{message}.")
    require((given >= -length if given.dtype.is_signed else True) & (given < length), message)
    narrow = converted(given, int32)
    return as_tensor(np.where(narrow < 0, narrow + length, narrow))


def _outside(indices: np.ndarray, length: int) -> bool:
    return bool(indices.min() < -length or indices.max() >= length)


def _windows(op: str, x: Tensor, start: Any, size: Any, axis: Any, wrap: bool) -> list[tuple[int, Tensor]]:
    """Each axis, and the positions along it."""
    starts = _several(start)
    sizes = _several(size)
    axes = [axis_of(op, x, each) for each in _several(axis)]
    if not 0 < len(starts) == len(sizes) == len(axes) == len(set(axes)):
        raise refuse(f"{op} needs one start and one size for each of the axes {tuple(axes)}, and no axis twice.")
    windows = []
    for given, count, along in zip(starts, sizes, axes, strict=True):
        length = x.shape[along]
        first = as_integers(op, "start", given)
        count = whole_number(op, f"the size along axis {along}", count, 0, length)
        if first.size != 1:
            raise refuse(f"{op} needs one start for axis {along}, not shape {first.shape}.")
        first = mapped(first.reshape(()))
        message = f"{op}: the start of {count:,} entries along axis {along} is outside 0 to {length - count:,}"
        if wrap:
            first = first.astype(np.int64) % max(length, 1)
        elif not isinstance(given, Tensor) and not 0 <= np.asarray(given).item() <= length - count:
            raise refuse(f"{message}.")
        else:
            require((first >= 0) & (first <= length - count), message)
        mapping = replicated() if count == 1 or x.is_replicated else None
        positions = converted(first, int32) + iota(count, mapping=mapping)
        windows.append((along, positions % max(length, 1) if wrap else positions))
    return windows


def _combined(op: str | None, old: Any, new: Any) -> Any:
    return new if op is None else getattr(np, op)(old, new).astype(old.dtype)


def _share(rows: Any, width: Any, by_rows: Any) -> tuple[Any, Any, Any, Any]:
    """The bounds of this worker's rows and columns of a block."""
    length = rows if by_rows else width
    start = length * worker_id() // worker_count()
    stop = length * (worker_id() + 1) // worker_count()
    return start if by_rows else 0, stop if by_rows else rows, 0 if by_rows else start, width if by_rows else stop


@codelet(kind="workers")
def look_up(out: Out, table: In, indices: In, corner: In, height: int) -> None:
    first, width = corner[0][0], corner[0][1]
    top, bottom, left, right = _share(len(indices), width, len(indices) >= width)
    for i in range(top, bottom):
        row = indices[i] - first
        if 0 <= row < height:
            for j in range(left, right):
                out[i * width + j] = table[row * width + j]


@codelet(kind="workers")
def pick_offers(out: Out, offers: In, indices: In, corner: In, height: int) -> None:
    width = corner[0, 1]
    top, bottom, left, right = _share(len(indices), width, len(indices) >= width)
    for i in range(top, bottom):
        offer = indices[i] // height * len(indices) + i
        for j in range(left, right):
            out[i * width + j] = offers[offer * width + j]


@codelet(kind="workers")
def update_rows(
    table: InOut, written: InOut, updates: In, indices: In, corner: In, height: int, op: str | None
) -> None:
    first, width = corner[0, 0], corner[0, 1]
    # The workers split the table rather than the indices, which may repeat.
    top, bottom, left, right = _share(height, width, width < worker_count())
    for i in range(len(indices)):
        row = indices[i] - first
        if top <= row < bottom:
            for j in range(left, right):
                place, new = row * width + j, updates[i * width + j]
                if written is None or written[place]:
                    new = _combined(op, table[place], new)
                table[place] = new
                if written is not None:
                    written[place] = True


@codelet(kind="workers")
def merge_changes(table: InOut, changes: In, written: In, parts: int, op: str | None) -> None:
    for i in worker_range(len(table)):
        for part in range(parts):
            if written[part * len(table) + i]:
                table[i] = _combined(op, table[i], changes[part * len(table) + i])
