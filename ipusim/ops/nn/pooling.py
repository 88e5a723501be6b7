"""Pooling over the middle axes of (batch, ..., channels).

`window` and `stride` are one number or one for each of those axes, and the stride is by default the window. `padding`
is "valid", "same", a number, or a number or (before, after) pair for each axis. Padding is never a maximum, and is not
counted in an average.
"""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.dsl import In, InOut, Out, Tensor, codelet, int32, refuse, worker_range
from ipusim.ops._arguments import as_floats, converted, expect_broadcast, working_type
from ipusim.ops._moving import expanded
from ipusim.ops._neighbours import Neighbours
from ipusim.ops._window_options import margins, per_axis


def max_pool(x: Any, window: Any, stride: Any = None, padding: Any = "valid") -> Tensor:
    """Each window's greatest value, or NaN if it holds one."""
    x = as_floats("max_pool", x)
    pattern, shape = _windows("max_pool", x, window, stride, padding)
    plan = Neighbours(pattern, shape[-1])
    greatest = plan.results(x.dtype, "max_pool")
    pool_max(greatest, plan.fetch(x), plan.spans, plan.slots)
    return plan.collect(greatest, shape)


def max_pool_gradient(grad: Any, x: Any, window: Any, stride: Any = None, padding: Any = "valid") -> Tensor:
    """Each window's gradient goes to the first of its greatest values."""
    x = as_floats("max_pool_gradient", x)
    pattern, shape = _windows("max_pool_gradient", x, window, stride, padding)
    grad = _upstream("max_pool_gradient", grad, shape, x)
    forward = Neighbours(pattern, shape[-1])
    back = Neighbours(pattern.T.tocsr(), shape[-1])
    winners = forward.results(int32, "max_pool winners")
    pool_winners(winners, forward.fetch(x), forward.source_rows(), forward.spans, forward.slots)
    winners = back.fetch(forward.collect(winners, shape))
    dx = back.sums(x.dtype, "max_pool_gradient")
    pool_max_back(dx, back.fetch(grad), winners, back.result_rows(), back.spans, back.slots)
    return back.collect(converted(dx, x.dtype), x.shape, x.mapping)


def average_pool(x: Any, window: Any, stride: Any = None, padding: Any = "valid") -> Tensor:
    """Each window's mean. Padding is not counted."""
    x = as_floats("average_pool", x)
    pattern, shape = _windows("average_pool", x, window, stride, padding)
    plan = Neighbours(pattern, shape[-1])
    means = plan.sums(x.dtype, "average_pool")
    pool_sum(means, plan.fetch(x), plan.spans, plan.slots, True)
    return plan.collect(converted(means, x.dtype), shape)


def average_pool_gradient(grad: Any, x: Any, window: Any, stride: Any = None, padding: Any = "valid") -> Tensor:
    """The gradient of x. Each window's `grad` is shared equally among its elements."""
    x = as_floats("average_pool_gradient", x)
    pattern, shape = _windows("average_pool_gradient", x, window, stride, padding)
    sizes = np.diff(pattern.indptr).reshape(*shape[:-1], 1)
    shares = converted(_upstream("average_pool_gradient", grad, shape, x), working_type(x.dtype)) / sizes
    back = Neighbours(pattern.T.tocsr(), shape[-1])
    dx = back.sums(x.dtype, "average_pool_gradient")
    pool_sum(dx, back.fetch(shares), back.spans, back.slots, False)
    return back.collect(converted(dx, x.dtype), x.shape, x.mapping)


def _upstream(op: str, grad: Any, shape: tuple[int, ...], x: Tensor) -> Tensor:
    expect_broadcast(op, "a gradient", grad, shape)
    return expanded(grad, shape, x.dtype)


def _windows(op: str, x: Tensor, window: Any, stride: Any, padding: Any) -> tuple[sparse.csr_array, tuple[int, ...]]:
    """Which input positions each output position covers, and the result's shape."""
    if x.ndim < 3 or not x.size:
        raise refuse(f"{op} needs shape (batch, ..., channels), with no empty axis, not {x.shape}.")
    lengths = np.array(x.shape[1:-1])
    sizes = per_axis(op, "window", window, len(lengths))
    steps = sizes if stride is None else per_axis(op, "stride", stride, len(lengths))
    sides = margins(op, padding, lengths, sizes, steps)
    if np.any(sides >= sizes):
        raise refuse(f"{op} needs padding that is less than the window, {sizes.tolist()}, not {padding!r}.")
    factors = [sparse.eye_array(len(x), dtype=bool)]
    for length, size, step, before, after in zip(lengths, sizes, steps, *sides, strict=True):
        covered = np.arange(-before, length + after - size + 1, step)[:, None] + np.arange(size)
        inside = (covered >= 0) & (covered < length)
        positions = inside.nonzero()[0], covered[inside]
        factors.append(sparse.coo_array((inside[inside], positions), (len(covered), length)))
    # The pattern of all axes together is the Kronecker product of each axis's own.
    pattern = sparse.csr_array(functools.reduce(functools.partial(sparse.kron, format="coo"), factors))
    pattern.sort_indices()
    return pattern, (*(int(factor.shape[0]) for factor in factors), x.shape[-1])


@codelet(kind="workers")
def pool_max(out: Out, x: In, spans: In, slots: In) -> None:
    for row in worker_range(len(out)):
        first = x[slots[spans[row, 0]]]
        for j in range(out.shape[1]):
            out[row, j] = first[j]
        for entry in range(spans[row, 0] + 1, spans[row, 1]):
            source = x[slots[entry]]
            for j in range(out.shape[1]):
                out[row, j] = max(out[row, j], source[j])


@codelet(kind="workers")
def pool_winners(winners: Out, x: In, positions: In, spans: In, slots: In) -> None:
    for row in worker_range(len(winners)):
        start, stop = spans[row]
        first = slots[start]
        for j in range(winners.shape[1]):
            best, winner = x[first, j], first
            for entry in range(start + 1, stop):
                slot = slots[entry]
                value = x[slot, j]
                better = (value > best) | (np.isnan(value) & (best == best))
                best, winner = value if better else best, slot if better else winner
            winners[row, j] = positions[winner]


@codelet(kind="workers")
def pool_max_back(dx: InOut, grad: In, winners: In, positions: In, spans: In, slots: In) -> None:
    for row in worker_range(len(dx)):
        target, position = dx[row], positions[row]
        for entry in range(spans[row, 0], spans[row, 1]):
            source, winner = grad[slots[entry]], winners[slots[entry]]
            for j in range(len(target)):
                target[j] += np.where(winner[j] == position, source[j], 0)


@codelet(kind="workers")
def pool_sum(out: InOut, x: In, spans: In, slots: In, average: bool) -> None:
    for row in worker_range(len(out)):
        target, (start, stop) = out[row], spans[row]
        for entry in range(start, stop):
            source = x[slots[entry]]
            for j in range(len(target)):
                target[j] += source[j]
        if average:
            for j in range(len(target)):
                target[j] /= stop - start
