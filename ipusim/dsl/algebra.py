"""Functions of whole tensors: products, norms, joining, and halo copies."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ipusim import hooks
from ipusim.dsl.creation import tensor
from ipusim.dsl.elementwise import given_shape, regular_array, type_beside
from ipusim.dsl.mappings import Mapping, layout_of
from ipusim.dsl.program import current, refuse
from ipusim.dsl.reductions import Axis
from ipusim.dsl.tensors import NUMPY_FUNCTIONS, Tensor
from ipusim.dsl.view import declare, element_copy, gather, owners_of
from ipusim.ir.layout import Blocks, Layout, expand_ranges, offsets_of
from ipusim.ir.program import Copy, Exchange
from ipusim.ir.types import BOOL, as_dtype, promote


def dot(a: Any, b: Any) -> Tensor:
    """The sum over the last axis of `a` times the vector `b`."""
    if len(given_shape(b)) != 1 or given_shape(a)[-1:] != given_shape(b):
        raise refuse(
            f"dot needs a vector as long as the other operand's last axis, not shapes {given_shape(a)} and "
            f"{given_shape(b)}. To multiply matrices, write `a @ b`."
        )
    product: Tensor = a * b
    return product.sum(-1)


def cross(a: Tensor, b: Tensor) -> Tensor:
    """The cross product of vectors along the last axis, which has length 3."""
    if given_shape(a)[-1:] != (3,) or given_shape(b)[-1:] != (3,):
        raise refuse(f"cross needs a last axis of length 3, not shapes {given_shape(a)} and {given_shape(b)}.")
    following, preceding = (..., [1, 2, 0]), (..., [2, 0, 1])
    product: Tensor = a[following] * b[preceding] - a[preceding] * b[following]
    return product


def norm(x: Tensor, ord: float | None = 2, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The 1-, 2- or infinity-norm of all elements, or of the vectors along `axis`."""
    values = x._at_least_float32()
    result: Tensor
    if ord in (2, None):
        result = x._apply("sqrt", values.sum_of_squares(axis, keepdims=keepdims))
    elif ord in (1, math.inf):
        result = (Tensor.sum if ord == 1 else Tensor.max)(abs(values), axis, keepdims=keepdims)
    else:
        raise refuse(f"there is no norm of order {ord!r}. Use 1, 2 or np.inf.")
    return result.astype(x.dtype) if x.dtype.is_float and result.dtype is not x.dtype else result


def concatenate(tensors: Sequence[Any], axis: int = 0, mapping: Mapping | None = None) -> Tensor:
    """Join tensors along an axis. Unless `mapping` is given, each element stays on its tile."""
    parts = [part if isinstance(part, Tensor) else tensor(part, type_beside(part, *tensors)) for part in tensors]
    starts = offsets_of(np.array([part.size for part in parts], np.int64))
    # The parts' elements are numbered one after another. Joining those numbers shows where each element goes.
    numbered = [start + np.arange(part.size).reshape(part.shape) for start, part in zip(starts, parts, strict=False)]
    try:
        origin = np.concatenate(numbered, axis)
    except ValueError as error:
        raise refuse(f"cannot join shapes {[part.shape for part in parts]}: {error}.") from None
    dtype = functools.reduce(promote, (part.dtype for part in parts))
    parts = [part if part.dtype is dtype else part.astype(dtype) for part in parts]
    if mapping is None and all(part._is_replicated for part in parts):
        layout = Layout.everywhere(origin.size)
    elif mapping is None and not any(part._is_replicated for part in parts):
        owners = np.concatenate([owners_of(part._variable, part._elements().reshape(-1)) for part in parts])
        layout = Layout.from_owners(owners[origin.reshape(-1)])
    else:
        layout = layout_of(mapping, origin.shape)
    joined = declare("concatenate", dtype, layout, origin.shape)
    places = np.argsort(origin, axis=None, kind="stable")
    pieces = zip(parts, np.split(places, starts[1:-1]), strict=True)
    current()._emit(Exchange(tuple(element_copy(p._variable, p._elements(), joined, to) for p, to in pieces)))
    return Tensor(joined)


def stack(tensors: Sequence[Any], axis: int = 0, mapping: Mapping | None = None) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return concatenate([np.expand_dims(_array(part), axis) for part in tensors], axis, mapping)


def copy_blocks(
    source: Tensor,
    target: Tensor,
    source_starts: ArrayLike,
    target_starts: ArrayLike,
    lengths: ArrayLike,
    halo: bool = True,
) -> None:
    """Copy runs of row-major elements in one exchange.

    With `halo`, the targets are mirrors: the checking mode reports a read of one after its source has changed.

    >>> with ipu.Program(tiles=2) as program:
    ...     x, halo = ipu.tensor([10, 11, 12, 13]), ipu.zeros(2, ipu.int32)
    ...     ipu.copy_blocks(x, halo, source_starts=[2, 1], target_starts=[0, 1], lengths=1)
    ...     ipu.output("halo", halo)
    >>> ipu.run(program)["halo"].tolist()
    [12, 11]
    """
    if source.dtype is not target.dtype or not (source._is_whole and target._is_whole):
        raise refuse(f"copy_blocks needs two whole tensors of one type, not {source!r} and {target!r}.")
    origin, destination = source._variable, target._variable
    # A solver repeats one halo exchange in many places, with the same arrays.
    columns = np.broadcast_arrays(*map(regular_array, (source_starts, target_starts, lengths)))
    runs = [np.asarray(column, np.int64).reshape(-1) for column in columns]
    known = current()._memo.setdefault(("blocks", origin.layout, destination.layout, origin == destination), [])
    blocks = next((planned for given, planned in known if all(map(np.array_equal, given, runs))), None)
    if blocks is None:
        blocks = _plan(source, target, *runs)
        known.append(([part.copy() for part in runs], blocks))
    current()._emit(Exchange((Copy(origin, destination, blocks, halo),)))


def _plan(source: Tensor, target: Tensor, reads: np.ndarray, writes: np.ndarray, lengths: np.ndarray) -> Blocks:
    for side, starts in ((source, reads), (target, writes)):
        outside = np.flatnonzero((starts < 0) | (lengths < 0) | (starts + lengths > side.size))
        if len(outside):
            start, length = starts[outside[0]], lengths[outside[0]]
            raise refuse(
                f"block {outside[0]} covers elements {start} to {start + length}; '{side.name}' has {side.size}."
            )
    filled = np.flatnonzero(lengths)
    order = filled[np.argsort(writes[filled], kind="stable")]
    reads = reads[order]
    writes = writes[order]
    lengths = lengths[order]
    ends = writes + lengths
    if np.any(writes[1:] < ends[:-1]):
        raise refuse(f"two blocks write the same element of '{target.name}'.")
    if source._storage == target._storage:
        # A read overlaps a write if more writes start before its end than have ended by its start.
        ended = np.searchsorted(ends, reads, side="right")
        started = np.searchsorted(writes, reads + lengths)
        if np.any(ended < started):
            raise refuse(f"one exchange both reads and writes an element of '{target.name}'. Copy from another tensor.")
    origin, destination = source._storage, target._storage
    if origin.layout.order is None and destination.layout.order is None:
        return Blocks.plan(origin.layout, destination.layout, reads, writes, lengths)
    return element_copy(origin, expand_ranges(reads, lengths), destination, expand_ranges(writes, lengths)).blocks


def _numpy_matmul(a: Any, b: Any, out: tuple[Tensor] | None = None) -> Tensor:
    """`a @ b`. A product with a vector is a plain reduction; any other needs the op library's planner."""
    if len(given_shape(b)) == 1 and out is None:
        return dot(a, b)
    matmul = hooks.load_op("matmul")
    product: Tensor = matmul(a, b, out=out[0] if out else None)
    return product


def _numpy_solve(a: Any, b: Any) -> Any:
    return hooks.load_op("solve")(a, b)


def _numpy_bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    return hooks.load_op("bincount")(x, weights, minlength)


def _numpy_dot(a: Any, b: Any) -> Tensor:
    return _numpy_matmul(a, b) if len(given_shape(b)) == 2 else dot(a, b)


def _numpy_norm(x: Tensor, ord: float | None = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    if ord is not None and (x.ndim if axis is None else np.size(axis)) > 1:
        raise refuse("the tiles have no induced matrix norms. ipusim.norm(x, ord) is the norm of all elements.")
    return norm(x, ord, axis, keepdims)


def _roll(x: Tensor, shift: Any, axis: Axis = None) -> Tensor:
    return _selection(np.roll)(x, shift, axis).remap(x.mapping)


def _selection(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """A NumPy function that only chooses among its first argument's elements, found by applying it to their numbers."""

    def select(x: Tensor, *args: Any, **options: Any) -> Tensor:
        if any(isinstance(value, Tensor) for value in (*args, *options.values())):
            raise refuse(f"only the first argument of numpy.{function.__name__} can be a tensor.")
        try:
            elements = np.asarray(function(x._elements(), *args, **options))
        except (IndexError, ValueError) as error:
            raise refuse(f"numpy.{function.__name__} of shape {x.shape}: {error}.") from None
        return Tensor(gather(x._variable, elements))

    return select


def _diff(x: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    for _ in range(n):
        moved = x.swapaxes(axis, -1)
        later, earlier = moved[..., 1:], moved[..., :-1]
        x = (later != earlier if x.dtype is BOOL else later - earlier).swapaxes(axis, -1)
    return x


def _array(value: Any) -> Any:
    """A tensor as it is, and anything else as a NumPy array."""
    return value if isinstance(value, Tensor) else regular_array(value)


def _outer(a: Any, b: Any) -> Any:
    return np.ravel(_array(a))[:, None] * np.ravel(_array(b))


def _count_nonzero(x: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return x.astype(bool).sum(axis, keepdims=keepdims)


def _hstack(tensors: Sequence[Any]) -> Tensor:
    return concatenate(tensors, int(len(given_shape(tensors[0])) > 1))


def _vstack(tensors: Sequence[Any]) -> Tensor:
    return concatenate([np.expand_dims(part, 0) if len(given_shape(part)) == 1 else part for part in tensors])


NUMPY_FUNCTIONS |= {np.dot: _numpy_dot, np.cross: cross, np.linalg.norm: _numpy_norm, np.roll: _roll}
NUMPY_FUNCTIONS |= {np.concatenate: concatenate, np.stack: stack, np.hstack: _hstack, np.vstack: _vstack}
NUMPY_FUNCTIONS |= {np.diff: _diff, np.outer: _outer, np.count_nonzero: _count_nonzero}
NUMPY_FUNCTIONS |= {function: _selection(function) for function in (np.take, np.tile, np.repeat, np.diagonal)}
NUMPY_FUNCTIONS |= {np.matmul: _numpy_matmul, np.linalg.solve: _numpy_solve, np.bincount: _numpy_bincount}
NUMPY_FUNCTIONS[np.result_type] = lambda *tensors: functools.reduce(promote, (as_dtype(x.dtype) for x in tensors))
NUMPY_FUNCTIONS[np.may_share_memory] = lambda a, b: getattr(a, "_storage", None) is getattr(b, "_storage", None)
