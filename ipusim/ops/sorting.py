"""Sorting and selection.

Each row is cut into equal blocks, one for each worker that can be used. A worker heap-sorts its block. The blocks then
meet in pairs, in the order of Batcher's bitonic network, and one keeps the lower half and the other the upper. The
original position breaks ties, which makes every sort stable, and NaN counts as greater than any number.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ipusim.dsl import (
    In,
    InOut,
    Out,
    Tensor,
    by_owner,
    codelet,
    copy_blocks,
    current_program,
    empty_like,
    full,
    int8,
    int32,
    tensor,
    worker_range,
)
from ipusim.ops._arguments import as_tensor, axis_of, expect_shape, extremes, whole_number
from ipusim.ops._moving import axis_moved, mapped
from ipusim.ops._splitting import ceil_div, parts_of
from ipusim.ops.building import iota

_SHORTEST_BLOCK = 16
_LONGEST_TOURNAMENT = 512


def sort(x: Any, axis: int = -1, *, descending: bool = False) -> Tensor:
    """A sorted copy."""
    x = as_tensor(x)
    return mapped(_sorted("sort", [x], axis, descending)[0], x.mapping)


def argsort(x: Any, axis: int = -1, *, descending: bool = False) -> Tensor:
    """The int32 positions that would sort `x`. Equal values keep their order."""
    x = as_tensor(x)
    return mapped(_sorted("argsort", [x], axis, descending)[1], x.mapping)


def sort_by_key(keys: Any, values: Any, axis: int = -1, *, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted keys, and the values in the same order."""
    keys, values = as_tensor(keys), as_tensor(values)
    expect_shape("sort_by_key", "values", values, keys.shape)
    sorted_keys, _, sorted_values = _sorted("sort_by_key", [keys, values], axis, descending)
    return mapped(sorted_keys, keys.mapping), mapped(sorted_values, values.mapping)


def top_k(x: Any, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest values, best first, and their positions.

    >>> with ipu.Program(tiles=2) as program:
    ...     values, positions = ops.top_k([3, 9, 4, 7], 2)
    ...     ipu.output("positions", positions)
    >>> ipu.run(program)["positions"].tolist()
    [1, 3]
    """
    x = as_tensor(x)
    k = whole_number("top_k", "k", k, 0, x.shape[axis_of("top_k", x, axis)])
    values, positions = _sorted("top_k", [x], axis, largest, k)
    return mapped(values), mapped(positions)


def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first greatest value, or of the first NaN, as in NumPy."""
    return _position_of("argmax", Tensor.max, as_tensor(x), axis, keepdims)


def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first least value, or of the first NaN, as in NumPy."""
    return _position_of("argmin", Tensor.min, as_tensor(x), axis, keepdims)


def _position_of(op: str, extreme: Any, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    axis = None if axis is None else axis_of(op, x, axis)
    found = (x == extreme(x, axis, keepdims=True)) | np.isnan(x)
    positions = np.where(found, iota(x.shape, int32, x.mapping, axis=axis), x.size)
    return as_tensor(positions).min(axis, keepdims=keepdims)


def _sorted(op: str, given: list[Tensor], axis: int, descending: bool, k: int | None = None) -> list[Tensor]:
    """The first `k` keys, their positions, and the other tensors in that order."""
    axis = axis_of(op, given[0], axis)
    given = [axis_moved(each, axis, -1) for each in given]
    *outer, length = given[0].shape
    k = length if k is None else k
    if not given[0].size or not k:
        results = [each[..., :k].copy() for each in (given[0], empty_like(given[0], int32), *given[1:])]
        return [axis_moved(each, -1, axis) for each in results]
    program = current_program()
    rows = given[0].size // length
    # For a few values, each block keeps only its best k, and blocks knock each other out.
    tournament = k < length and k <= _LONGEST_TOURNAMENT
    shortest = max(_SHORTEST_BLOCK, k if tournament else 0)
    workers_per_row = program.tiles * program.machine.workers // rows
    wanted_blocks = max(min(workers_per_row, length // shortest), 1)
    size = ceil_div(length, wanted_blocks)
    blocks = ceil_div(length, size)
    shape = (*outer, blocks * size)
    owners = parts_of(rows * blocks, program.tiles)
    mapping = by_owner(np.repeat(owners, size))
    # The padding sorts last: no key comes after it, and its positions are the highest.
    columns = [full(shape, _last_key(each, descending), each.dtype, mapping, op) for each in given]
    for column, each in zip(columns, given, strict=True):
        column[..., :length] = each
    columns.insert(1, iota(shape, int32, mapping, axis=-1))
    columns = [column.reshape(-1, size) for column in columns]
    sort_blocks(tuple(columns), descending)
    if tournament:
        columns = [column[:, :k].copy() for column in columns]
    rounds = _knockout(blocks) if tournament else _bitonic(blocks)
    for partners in rounds:
        columns = _merged(columns, partners, owners, descending)
    return [axis_moved(column.reshape(*outer, -1)[..., :k], -1, axis) for column in columns]


def _last_key(x: Tensor, descending: bool) -> Any:
    if descending:
        return extremes(x.dtype)[0]
    return np.nan if x.dtype.is_float else extremes(x.dtype)[1]


def _bitonic(blocks: int) -> Iterator[np.ndarray]:
    """Each block's partner in each round. Lower blocks always keep lower values, so missing ones can sit out."""
    block = np.arange(blocks)
    for level in range((blocks - 1).bit_length()):
        for flip in (2 ** (level + 1) - 1, *(2**bit for bit in reversed(range(level)))):
            yield np.where(block ^ flip < blocks, block ^ flip, block)


def _knockout(blocks: int) -> Iterator[np.ndarray]:
    """Rounds after which the first block has the lowest values."""
    block = np.arange(blocks)
    for step in (2**level for level in range((blocks - 1).bit_length())):
        yield np.where((block % (2 * step) == 0) & (block + step < blocks), block + step, block)


def _merged(columns: list[Tensor], partners: np.ndarray, owners: np.ndarray, descending: bool) -> list[Tensor]:
    units, size = columns[0].shape
    distance = np.tile(partners - np.arange(len(partners)), units // len(partners))
    others = [empty_like(column, name="merge") for column in columns]
    merged = [empty_like(column, name="merge") for column in columns]
    for column, other in zip(columns, others, strict=True):
        copy_blocks(column, other, (np.arange(units) + distance) * size, np.arange(units) * size, size, halo=False)
    sides = tensor(np.sign(distance), int8, by_owner(owners), "merge side")
    merge_blocks(tuple(merged), tuple(columns), tuple(others), sides, descending)
    return merged


def _before(a: Any, i: Any, b: Any, j: Any, descending: bool) -> Any:
    """Whether key `a` from position `i` sorts before key `b` from position `j`."""
    low, high = (b, a) if descending else (a, b)
    both = np.isnan(a) & np.isnan(b)
    return (low < high) | (np.isnan(high) & (low == low)) | (((a == b) | both) & (i < j))


def _swap(columns: Any, unit: Any, i: Any, j: Any) -> None:
    for column in columns:
        column[unit, i], column[unit, j] = column[unit, j], column[unit, i]


@codelet(kind="workers")
def sort_blocks(columns: InOut, descending: bool) -> None:
    size = columns[0].shape[1]
    for unit in worker_range(len(columns[0])):
        keys, places = columns[0][unit], columns[1][unit]
        # The first size // 2 steps build the heap, and each later one moves its top to the end.
        for step in range(size // 2 + size - 1):
            root, end = max(size // 2 - 1 - step, 0), min(size // 2 + size - 1 - step, size)
            if end < size:
                _swap(columns, unit, 0, end)
            while 2 * root + 1 < end:
                child = 2 * root + 1
                right = min(child + 1, end - 1)
                child = right if _before(keys[child], places[child], keys[right], places[right], descending) else child
                if not _before(keys[root], places[root], keys[child], places[child], descending):
                    break
                _swap(columns, unit, root, child)
                root = child


@codelet(kind="workers")
def merge_blocks(merged: Out, mine: In, other: In, sides: In, descending: bool) -> None:
    size = mine[0].shape[1]
    for unit in worker_range(len(sides)):
        # A block keeps the lower half if its side is 1, the upper if it is -1, and itself if it is 0.
        side = sides[unit]
        step, start = -1 if side < 0 else 1, size - 1 if side < 0 else 0
        i, j = start, start
        for n in range(size):
            earlier = _before(mine[0][unit, i], mine[1][unit, i], other[0][unit, j], other[1][unit, j], descending)
            keep = (side == 0) | (earlier == (side > 0))
            for target, ours, theirs in zip(merged, mine, other, strict=True):
                target[unit, start + n * step] = np.where(keep, ours[unit, i], theirs[unit, j])
            i, j = i + (step if keep else 0), j + (0 if keep else step)
