"""Ops that fill tensors: counting, one-hot encoding, padding and the scaled add."""

import math
from typing import Any

import numpy as np

from ipusim.dsl import (
    DType,
    In,
    Mapping,
    Out,
    Tensor,
    by_owner,
    codelet,
    empty,
    float32,
    full,
    int32,
    linear,
    refuse,
    replicated,
    tensor,
    worker_range,
)
from ipusim.ops._arguments import (
    as_integers,
    as_tensor,
    axis_of,
    converted,
    expect_broadcast,
    expect_target,
    extremes,
    one_of,
    require,
    shape_of,
    whole_number,
    widened,
)


def scaled_add(y: Tensor, x: Any, scale: Any = 1, *, y_scale: Any = 1) -> None:
    """Set y to `y_scale * y + scale * x`, in place and in one pass. The scales are numbers or tensors."""
    expect_target("scaled_add", y)
    for what, value in (("x", x), ("scale", scale), ("y_scale", y_scale)):
        expect_broadcast("scaled_add", what, value, y.shape)
    result = _times(y_scale, y) + _times(scale, x)
    if result.dtype.is_float and not y.dtype.is_float:
        raise refuse(f"scaled_add gives {result.dtype}, which does not fit '{y.name}' ({y.dtype}) in place.")
    y[...] = result


def iota(shape: Any, dtype: DType = int32, mapping: Mapping | None = None, *, axis: int | None = None) -> Tensor:
    """0, 1, 2, ... in row-major order, or each element's position along `axis`. The tiles do the counting."""
    out = empty(shape_of("iota", shape), dtype, mapping, "iota")
    stride = 1
    length = out.size
    if axis is not None:
        axis = axis_of("iota", out, axis)
        stride = math.prod(out.shape[axis + 1 :])
        length = out.shape[axis]
    if not out.dtype.is_float and length - 1 > int(extremes(out.dtype)[1]):
        raise refuse(f"iota would count to {length - 1:,}, which does not fit in {out.dtype}.")
    if not out.size:
        return out
    if out.is_replicated:
        count_up(out.ravel(), (0,), stride, length, out.size)
        return out
    owners = out.owners().ravel()
    if np.any(owners[1:] < owners[:-1]):
        return iota(out.shape, dtype, linear(np.unique(owners)), axis=axis).remap(out.mapping)
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    count_up(out.ravel(), tensor(firsts, int32, by_owner(owners[firsts]), "first index"), stride, length, out.size)
    return out


def one_hot(
    labels: Any, classes: int, dtype: DType = float32, mapping: Mapping | None = None, *, on: Any = 1, off: Any = 0
) -> Tensor:
    """A new last axis that is `on` at each label and `off` elsewhere. The label -1 stands for none."""
    hit = label_mask("one_hot", labels, whole_number("one_hot", "classes", classes, 1), mapping)
    chosen, other = (full((), value, dtype) for value in (on, off))
    return as_tensor(np.where(hit, chosen, other))


def label_mask(op: str, labels: Any, classes: int, mapping: Mapping | None) -> Tensor:
    labels = as_integers(op, "labels", labels)
    known = (labels >= (-1 if labels.dtype.is_signed else 0)) & (labels < classes)
    require(known, f"{op}: a label is outside 0 to {classes - 1}, and is not -1")
    mask: Tensor = iota((*labels.shape, classes), int32, mapping, axis=-1) == converted(labels, int32)[..., None]
    return mask


def pad(x: Any, widths: Any, mode: str = "constant", value: Any = 0) -> Tensor:
    """As `np.pad`, with mode "constant", "edge", "reflect", "symmetric" or "wrap".

    The elements of `x` stay on their tiles, and each new one joins the nearest of them.
    """
    x = as_tensor(x)
    one_of("pad", "mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
    try:
        pairs = np.broadcast_to(np.asarray(widths), (x.ndim, 2))
    except ValueError:
        pairs = np.array([-1])
    if pairs.dtype.kind not in "iu" or np.any(pairs < 0):
        raise refuse(f"pad needs a width, a (before, after) pair or {x.ndim} pairs, none negative, not {widths!r}.")
    if not x.ndim:
        return x.copy()
    if not x.size and mode != "constant":
        raise refuse(f"pad cannot extend shape {x.shape}, which is empty, in mode {mode!r}.")
    shape = tuple(int(n) for n in x.shape + pairs.sum(1))
    mapping = None
    if x.is_replicated:
        mapping = replicated()
    elif x.size:
        mapping = by_owner(np.pad(x.owners(), pairs, "edge"))
    if mode != "constant":
        elements = np.pad(np.arange(x.size).reshape(x.shape), pairs, mode)  # type: ignore[call-overload]
        assert mapping
        return x.ravel()[elements].remap(mapping)
    out = full(shape, value, x.dtype, mapping, "pad")
    out[tuple(slice(before, before + n) for n, before in zip(x.shape, pairs[:, 0], strict=True))] = x
    return out


def _times(scale: Any, x: Any) -> Any:
    return widened(x) if isinstance(scale, int) and scale == 1 else widened(x) * scale


@codelet(kind="workers")
def count_up(out: Out, first: In, stride: int, length: int, size: int) -> None:
    for i in worker_range(len(out)):
        out[i] = first[0] + i if length == size else (first[0] + i) // stride % length
