"""Moves boxes (rectangular parts) of tensors and views between tiles.

Exchanges are planned in runs rather than elements. A transposed view travels in the order in which it is stored, and is
rearranged on the tile, because each fragment of an exchange costs cycles and bytes of code.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ipusim.dsl import (
    DType,
    In,
    Mapping,
    Out,
    Tensor,
    codelet,
    copy_blocks,
    current_program,
    empty,
    linear,
    replicated,
    tensor,
    worker_range,
)
from ipusim.ops._splitting import ceil_div

Shape = tuple[int, ...]
_LONG_RUN = 32
_ZEROS = 64
_SMALLEST_BOX, _LARGEST_BOX = 256, 4096


def row_major(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def corners(shape: Sequence[int], box: Sequence[int]) -> np.ndarray:
    """The first index of each box in a grid that covers `shape`, in row-major order."""
    counts = [ceil_div(length, side) for length, side in zip(shape, box, strict=True)]
    return np.indices(counts).reshape(len(box), -1).T * box


def empty_boxes(count: int, box: Sequence[int], dtype: DType, name: str) -> Tensor:
    """Box i is on tile i, or if there are more boxes than tiles, each tile has a run of them."""
    return empty((count, *box), dtype, linear(grain=math.prod(box)), name)


def fetch(source: Tensor, origins: ArrayLike, box: Sequence[int], name: str, into: Tensor | None = None) -> Tensor:
    """The boxes of `source` at these origins, placed as by `empty_boxes`. What lies outside `source` reads as zero.

    `into` is an earlier result, whose memory is used again.
    """
    base, offset, strides = source.window()
    origins = np.asarray(origins)
    order = _travel_order(box, strides)
    if order != sorted(order):
        stored = fetch(source.transpose(order), origins[:, order], [box[axis] for axis in order], name)
        return restride(stored, box, np.array(row_major(stored.shape[1:]))[np.argsort(order)].tolist(), into)
    boxes = empty_boxes(len(origins), box, source.dtype, name) if into is None else into
    # The part of each box that lies inside the source, in the box's own indices.
    low = np.clip(-origins, 0, box)
    high = np.clip(source.shape - origins, 0, box)
    starts = np.arange(len(origins)) * math.prod(box)
    pitch = row_major(box)
    _clear_margins(boxes, starts, low, high)
    first_read = offset + (origins + low) @ strides
    first_written = starts + low @ pitch
    reads, writes, lengths = _runs(high - low, (first_read, strides), (first_written, pitch))
    copy_blocks(base, boxes, reads, writes, lengths, halo=False)
    return boxes


def store(boxes: Tensor, target: Tensor, origins: ArrayLike) -> None:
    """Write boxes to `target` at these origins, leaving out what reaches past its end."""
    base, offset, strides = target.window()
    origins = np.asarray(origins)
    box = boxes.shape[1:]
    order = _travel_order(box, strides)
    if order != sorted(order):
        stored = restride(boxes, [box[axis] for axis in order], [row_major(box)[axis] for axis in order])
        store(stored, target.transpose(order), origins[:, order])
        return
    source, first, (step, *pitch) = boxes.window()
    extents = np.clip(target.shape - origins, 0, box)
    first_read = first + np.arange(len(origins)) * step
    first_written = offset + origins @ strides
    reads, writes, lengths = _runs(extents, (first_read, pitch), (first_written, strides))
    copy_blocks(source, base, reads, writes, lengths, halo=False)


def assign(target: Tensor, source: Tensor) -> None:
    """`target[...] = source` for equal shapes, planned in runs."""
    if not target.size:
        return
    if source.dtype is not target.dtype:
        source = compact(source).astype(target.dtype)
    if not target.ndim or (is_compact(target) and is_compact(source)):
        target[...] = source
        return
    if np.may_share_memory(source, target):
        source = copied(source)
    order = _stored_order(target.window()[2])
    target = target.transpose(order)
    source = source.transpose(order)
    written, offset, pitch = target.window()
    read, first, strides = source.window()
    if _travel_order(source.shape, strides) == sorted(order):
        reads, writes, lengths = _runs(
            np.array([source.shape]), (np.array([first]), strides), (np.array([offset]), pitch)
        )
        copy_blocks(read, written, reads, writes, lengths, halo=False)
        return
    box = _transposing_box(source.shape, strides)
    origins = corners(source.shape, box)
    store(fetch(source, origins, box, source.name), target, origins)


def copied(x: Tensor, mapping: Mapping | None = None) -> Tensor:
    """A new tensor with the values of a view."""
    made = empty(x.shape, x.dtype, mapping, x.name)
    assign(made, x)
    return made


def is_compact(x: Tensor) -> bool:
    """Whether a view is the whole of its tensor, in the stored order."""
    base, offset, strides = x.window()
    return base.size == x.size and _run_length(x.shape, strides) == x.size and not offset


def is_transposed(x: Tensor) -> bool:
    strides = [abs(stride) for stride, length in zip(x.window()[2], x.shape, strict=True) if length > 1 and stride]
    return strides != sorted(strides, reverse=True)


def compact(x: Tensor) -> Tensor:
    return x if is_compact(x) or not x.size else copied(x)


def converted_as_stored(x: Tensor, dtype: DType) -> Tensor:
    """`x` in another type. A transposed view stays one, so nothing moves."""
    if x.dtype is dtype:
        return x
    order = _stored_order(x.window()[2])
    return compact(x.transpose(order)).astype(dtype).transpose(np.argsort(order).tolist())


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """`x.reshape(shape)`, planned in runs if it needs a copy."""
    try:
        np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), x.shape, x.window()[2]).reshape(shape, copy=False)
    except ValueError:
        x = copied(x)
    return x.reshape(tuple(shape))


def restride(boxes: Tensor, shape: Sequence[int], strides: Sequence[int], into: Tensor | None = None) -> Tensor:
    """New boxes, whose element (i, j, ...) is element `i * strides[0] + j * strides[1] + ...` of the old ones."""
    out = empty_boxes(len(boxes), shape, boxes.dtype, boxes.name) if into is None else into
    # Each loop is its length and its strides in the new and the old box. Axes that follow on in both become one loop.
    loops: list[tuple[int, int, int]] = []
    for length, written, read in zip(shape, row_major(shape), strides, strict=True):
        if loops and loops[-1][2] == length * read:
            loops[-1] = (loops[-1][0] * length, written, read)
        elif length > 1:
            loops.append((length, written, read))
    # The workers share the longest loop, but the innermost stays whole where it can, so that it is vectorised.
    shared = max(loops[:-1] or loops or [(1, 0, 0)])
    rearrange(out.reshape(len(out), -1), boxes.reshape(len(boxes), -1), shared, tuple(x for x in loops if x != shared))
    return out


@codelet(kind="workers", style="vectors")
def rearrange(out: Out, x: In, shared: Shape, loops: tuple[Shape, ...]) -> None:
    for box in range(len(out)):
        for i in worker_range(shared[0]):
            _nested_copy(out[box], x[box], i * shared[1], i * shared[2], loops)


def _nested_copy(out: Any, x: Any, written: Any, read: Any, loops: tuple[Shape, ...]) -> None:
    if not loops:
        out[written] = x[read]
    else:
        length, out_stride, stride = loops[0]
        for i in range(length):
            _nested_copy(out, x, written + _times(i, out_stride), read + _times(i, stride), loops[1:])


def _times(index: Any, stride: int) -> Any:
    return index if stride == 1 else index * stride


def _stored_order(strides: Sequence[int]) -> list[int]:
    """The axes from the longest stride to the shortest. A broadcast axis comes first."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]) or -math.inf)


def _run_length(box: Sequence[int], strides: Sequence[int]) -> int:
    """How many of a box's elements, in row-major order, are consecutive in memory."""
    run = 1
    for length, stride in zip(box[::-1], strides[::-1], strict=True):
        if length > 1 and stride != run:
            break
        run *= length
    return run


def _travel_order(box: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The order of axes in which a box is best sent: its own, unless the stored order has longer runs."""
    order = _stored_order(strides)
    run = _run_length(box, strides)
    longer = _run_length([box[axis] for axis in order], [strides[axis] for axis in order]) > run
    return order if longer and run < _LONG_RUN else sorted(order)


def _transposing_box(shape: Shape, strides: Shape) -> list[int]:
    """About a tile's share, grown in turn along the innermost axes of the source and of the target."""
    size = math.prod(shape)
    even_share = size // current_program().tiles
    share = min(max(even_share, _SMALLEST_BOX), _LARGEST_BOX, size)
    box = [1] * len(shape)
    orders = [_stored_order(strides), list(range(len(shape)))]
    while math.prod(box) < share:
        axis = next(axis for axis in reversed(orders[0]) if box[axis] < shape[axis])
        box[axis] = min(2 * box[axis], shape[axis])
        orders.reverse()
    return [ceil_div(length, ceil_div(length, side)) for length, side in zip(shape, box, strict=True)]


def _runs(extents: np.ndarray, *sides: tuple[np.ndarray, Sequence[int]]) -> tuple[np.ndarray, ...]:
    """Cut boxes into runs. A side is the boxes' first elements, and strides. Gives starts per side, and lengths."""
    kept = np.flatnonzero(extents.all(axis=1))
    extents = extents[kept]
    starts = [first[kept] for first, _ in sides]
    axes = [axis for axis in range(extents.shape[1]) if np.any(extents[:, axis] > 1)]
    lengths = np.ones(len(kept), np.int64)
    box = np.arange(len(kept))
    # Inner axes that are contiguous on every side make the runs longer. Each other axis multiplies their number.
    while axes and all(np.all(lengths == strides[axes[-1]]) for _, strides in sides):
        lengths = lengths * extents[:, axes.pop()]
    for axis in axes:
        parent, index = _expand(extents[box, axis])
        starts = [first[parent] + index * strides[axis] for first, (_, strides) in zip(starts, sides, strict=True)]
        box = box[parent]
    return *starts, lengths[box]


def _expand(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All pairs (i, j) with j below `counts[i]`: the counts [2, 1] give i = [0, 0, 1] and j = [0, 1, 0]."""
    parent = np.repeat(np.arange(len(counts)), counts)
    return parent, np.arange(len(parent)) - (np.cumsum(counts) - counts)[parent]


def _clear_margins(boxes: Tensor, starts: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Zero all of each box but the indices from `low` up to `high`: a slab on either side, for each axis."""
    box = boxes.shape[1:]
    pitch = row_major(boxes.shape[1:])
    first = np.zeros_like(low)
    last = np.tile(box, (len(low), 1))
    slabs = []
    for axis, side in enumerate(box):
        for begin, end in ((0, low[:, axis]), (high[:, axis], side)):
            first[:, axis], last[:, axis] = begin, end
            slabs.append(_runs(last - first, (starts + first @ pitch, pitch)))
        first[:, axis] = low[:, axis]
        last[:, axis] = high[:, axis]
    written, lengths = map(np.concatenate, zip(*slabs, strict=True))
    if len(lengths):
        run, piece = _expand(ceil_div(lengths, _ZEROS))
        done = piece * _ZEROS
        copy_blocks(
            _padding(boxes.dtype), boxes, 0, written[run] + done, np.minimum(lengths[run] - done, _ZEROS), halo=False
        )


def _padding(dtype: DType) -> Tensor:
    """The program's one run of zeros of a type. No kernel makes it, so margins are filled in the same exchange."""
    made = current_program()._memo
    if ("padding", dtype) not in made:
        made["padding", dtype] = tensor(np.zeros(_ZEROS), dtype, replicated(), "padding", persistent=True)
    return cast(Tensor, made["padding", dtype])
