"""Puts whole tensors on the tiles that an op wants them on. For rectangular parts of views, see `_boxes`."""

from typing import Any, cast

import numpy as np

from ipusim.dsl import (
    DType,
    In,
    Mapping,
    Out,
    Tensor,
    by_owner,
    codelet,
    copy_blocks,
    current_program,
    empty,
    full,
    linear,
    worker_range,
)
from ipusim.ops._arguments import converted

_LONGEST_GRAIN = 4096


def is_on(x: Tensor, owners: np.ndarray) -> bool:
    return not x.is_replicated and np.array_equal(x.owners(), owners)


def placed(x: Tensor, owners: np.ndarray) -> Tensor:
    """`x`, broadcast to the shape of `owners` and on those tiles, as a vector. It is `x` itself if that is there.

    A codelet sees each tile's elements in row-major order, so a rectangle of `owners` is a dense local block.
    """
    if x.shape != owners.shape:
        x = np.broadcast_to(x, owners.shape)  # type: ignore[assignment]
    return (x if is_on(x, owners) else x.remap(by_owner(owners))).ravel()


def spread(shape: tuple[int, ...]) -> Mapping | None:
    """Whole vectors along the last axis on all tiles. The default mapping would give a small batch only a few tiles."""
    return linear(grain=shape[-1]) if len(shape) > 2 and 0 < shape[-1] <= _LONGEST_GRAIN else None


def axis_moved(x: Any, source: Any, destination: Any) -> Tensor:
    return cast(Tensor, np.moveaxis(x, source, destination))


def mapped(x: Tensor, mapping: Mapping | None = None) -> Tensor:
    """`x` with a mapping, or spread over the tiles, moved only if it must be."""
    target = empty(x.shape, x.dtype, mapping or spread(x.shape), x.name)
    is_there = x.is_replicated if target.is_replicated else is_on(x, target.owners())
    return x if is_there else x.remap(target.mapping)


def expanded(value: Any, shape: tuple[int, ...], dtype: DType) -> Tensor:
    """A number, array or tensor as a tensor of this shape and type, spread over the tiles if it has to grow."""
    if isinstance(value, Tensor) and value.shape == shape:
        return converted(value, dtype)
    return full(shape, value, dtype, spread(shape))


def copy_runs(source: Tensor, target: Tensor, reads: Any, writes: Any, lengths: Any) -> None:
    """Copy runs of row-major elements from any view to a whole tensor."""
    base, offset, _ = source.ravel().window()
    copy_blocks(base, target, reads + offset, writes, lengths, halo=False)


def sum_of_parts(parts: Tensor) -> Tensor:
    """The sum over the first axis, with each result's terms sent to its tile as whole runs."""
    if len(parts) == 1:
        return parts[0]
    total = empty(parts.shape[1:], parts.dtype, linear(range(current_program().tiles), grain=1), "sum")
    add_parts(total.ravel(), placed(parts, np.broadcast_to(total.owners(), parts.shape)), len(parts))
    return total


@codelet(kind="workers")
def add_parts(total: Out, parts: In, count: int) -> None:
    for i in worker_range(len(total)):
        value = parts[i]
        for part in range(1, count):
            value += parts[part * len(total) + i]
        total[i] = value
