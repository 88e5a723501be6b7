"""Reductions by group."""

from typing import Any

from ipusim.dsl import DType, Tensor, float32, full, int32, refuse, stage
from ipusim.ops._arguments import (
    as_integers,
    as_tensor,
    axis_of,
    converted,
    expect_shape,
    extremes,
    one_of,
    require,
    whole_number,
    working_type,
)
from ipusim.ops._moving import axis_moved, mapped, spread
from ipusim.ops.indexing import scatter

_SCATTER_OPS = {"sum": "add", "mean": "add", "prod": "multiply", "min": "min", "max": "max"}


def reduce_by_group(x: Any, groups: Any, count: int, op: str = "sum", axis: int = 0) -> Tensor:
    """The "sum", "prod", "min", "max" or "mean" of each of `count` groups of entries along `axis`.

    `groups` has each entry's group, from 0, in any order. The group -1 leaves an entry out. An empty group has the sum
    0, the product 1 and the mean NaN; its minimum is the greatest value of the type, and its maximum the least.

    >>> with ipu.Program(tiles=2) as program:
    ...     mass = ipu.tensor([1.0, 2.0, 3.0, 4.0])
    ...     ipu.output("per cell", ops.reduce_by_group(mass, [2, 0, 2, -1], count=3))
    >>> ipu.run(program)["per cell"].tolist()
    [2.0, 0.0, 4.0]
    """
    name = "reduce_by_group"
    x = as_tensor(x)
    one_of(name, "op", op, _SCATTER_OPS)
    axis = axis_of(name, x, axis)
    count = whole_number(name, "count", count)
    groups = as_integers(name, "groups", groups)
    expect_shape(name, "groups", groups, (x.shape[axis],))
    with stage("reduce by group"):
        lowest = -1 if groups.dtype.is_signed else 0
        require((groups >= lowest) & (groups < count), f"{name}: a group is outside 0 to {count - 1}, and is not -1")
        entries = axis_moved(converted(x, _type_while_reducing(x.dtype, op)), axis, 0)
        reduced = _reduce(entries, groups, count, op)
        if op == "mean":
            sizes = _reduce(full(len(groups), 1, int32), groups, count, "sum")
            reduced = reduced / sizes.astype(reduced.dtype).reshape(count, *[1] * (x.ndim - 1))
        result = mapped(axis_moved(reduced, 0, axis).copy())
        return converted(result, x.dtype) if x.dtype.is_float else result


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 to `minlength` - 1 occurs in `x`, or the sum of its `weights`.

    Unlike NumPy's, the result has exactly `minlength` entries, and a larger number stops the run.
    """
    x = as_integers("bincount", "values", x)
    count = whole_number("bincount", "minlength, which fixes the result's length,", minlength, 1)
    if x.ndim != 1:
        raise refuse(f"bincount needs a vector, not shape {x.shape}.")
    weights = full(x.shape, 1, int32, x.mapping) if weights is None else as_tensor(weights)
    expect_shape("bincount", "weights", weights, x.shape)
    require((x >= 0) & (x < count), f"bincount: a value is outside 0 to {count - 1}")
    return reduce_by_group(weights, x, count)


def _reduce(entries: Tensor, groups: Tensor, count: int, op: str) -> Tensor:
    # The index -1 counts from the end, so those entries land in an extra last row.
    shape = (count + 1, *entries.shape[1:])
    table = full(shape, _identity(op, entries.dtype), entries.dtype, spread(shape), "groups")
    scatter(table, groups, entries, op=_SCATTER_OPS[op])
    return table[:count]


def _type_while_reducing(dtype: DType, op: str) -> DType:
    """As for `Tensor.sum` and `Tensor.mean`."""
    if op in ("min", "max"):
        return dtype
    if dtype.is_float:
        return working_type(dtype)
    if op == "mean":
        return float32
    return int32 if dtype.itemsize < 4 else dtype


def _identity(op: str, dtype: DType) -> Any:
    least, greatest = extremes(dtype)
    return {"min": greatest, "max": least, "prod": 1}.get(op, 0)
