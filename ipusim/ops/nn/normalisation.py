"""Batch, layer and group normalisation: scale (x - mean) / sqrt(variance + epsilon) + offset.

They differ in the axes that the statistics are taken over. The variance is the mean square about the mean, found in a
second pass. `scale` and `offset` have one entry for each channel. A gradient is that of (x, scale, offset).
"""

from typing import Any

from ipusim.dsl import Tensor, refuse, rsqrt
from ipusim.ops._arguments import (
    as_floats,
    as_tensor,
    converted,
    expect_shape,
    pair_of,
    upstream,
    whole_number,
    widened,
    working_type,
)

Gradients = tuple[Tensor, Tensor, Tensor]
Axes = tuple[int, ...]


def batch_statistics(x: Any) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance; float32 for float16."""
    x = _activations("batch_statistics", x, 2)
    mean, _, variance = _moments(widened(x), _all_but_last(x))
    return mean.ravel(), variance.ravel()


def batch_norm(x: Any, scale: Any, offset: Any, epsilon: float = 1e-5, *, statistics: Any = None) -> Tensor:
    """Over all axes but the last. For inference, give the `statistics` as (mean, variance)."""
    x = _activations("batch_norm", x, 2, scale=scale, offset=offset)
    if statistics is None:
        return _forward(x, x.shape, _all_but_last(x), scale, offset, epsilon)
    mean, variance = pair_of("batch_norm", "the statistics (mean, variance)", statistics)
    _activations("batch_norm", x, 2, mean=mean, variance=variance)
    whitened = (widened(x) - _like(x, mean)) * rsqrt(_like(x, variance) + epsilon)
    return converted(whitened * _like(x, scale) + _like(x, offset), x.dtype)


def batch_norm_gradient(grad: Any, x: Any, scale: Any, offset: Any, epsilon: float = 1e-5) -> Gradients:
    """The gradients of x, the scale and the offset, given that of `batch_norm`'s result."""
    x = _activations("batch_norm_gradient", x, 2, scale=scale, offset=offset)
    return _backward(upstream("batch_norm_gradient", grad, x), x, x.shape, _all_but_last(x), scale, epsilon)


def layer_norm(x: Any, scale: Any, offset: Any, epsilon: float = 1e-5) -> Tensor:
    """Over the last axis."""
    x = _activations("layer_norm", x, 1, scale=scale, offset=offset)
    return _forward(x, x.shape, (-1,), scale, offset, epsilon)


def layer_norm_gradient(grad: Any, x: Any, scale: Any, offset: Any, epsilon: float = 1e-5) -> Gradients:
    """The gradients of x, the scale and the offset, given that of `layer_norm`'s result."""
    x = _activations("layer_norm_gradient", x, 1, scale=scale, offset=offset)
    return _backward(upstream("layer_norm_gradient", grad, x), x, x.shape, (-1,), scale, epsilon)


def group_norm(x: Any, scale: Any, offset: Any, groups: int, epsilon: float = 1e-5) -> Tensor:
    """Over each sample's positions and each group of neighbouring channels. A group per channel is instance norm."""
    x = _activations("group_norm", x, 2, scale=scale, offset=offset)
    return _forward(x, _grouped("group_norm", x, groups), (1, 3), scale, offset, epsilon)


def group_norm_gradient(grad: Any, x: Any, scale: Any, offset: Any, groups: int, epsilon: float = 1e-5) -> Gradients:
    """The gradients of x, the scale and the offset, given that of `group_norm`'s result."""
    op = "group_norm_gradient"
    x = _activations(op, x, 2, scale=scale, offset=offset)
    return _backward(upstream(op, grad, x), x, _grouped(op, x, groups), (1, 3), scale, epsilon)


def _forward(x: Tensor, shape: Axes, axes: Axes, scale: Any, offset: Any, epsilon: float) -> Tensor:
    _, centred, variance = _moments(widened(x).reshape(shape), axes)
    whitened = (centred * rsqrt(variance + epsilon)).reshape(x.shape)
    return converted(whitened * _like(x, scale) + _like(x, offset), x.dtype)


def _backward(grad: Any, x: Tensor, shape: Axes, axes: Axes, scale: Any, epsilon: float) -> Gradients:
    """With w the whitened x and g = grad scale: dx = (g - mean(g) - w mean(g w)) / sqrt(variance + epsilon)."""
    _, centred, variance = _moments(widened(x).reshape(shape), axes)
    inverse = rsqrt(variance + epsilon)
    w = centred * inverse
    g = (grad * _like(x, scale)).reshape(shape)
    dx = (g - g.mean(axes, keepdims=True) - w * (g * w).mean(axes, keepdims=True)) * inverse
    others = _all_but_last(x)
    parts = dx.reshape(x.shape), (grad * w.reshape(x.shape)).sum(others), grad.sum(others)
    return converted(parts[0], x.dtype), converted(parts[1], x.dtype), converted(parts[2], x.dtype)


def _moments(x: Tensor, axes: Axes) -> tuple[Any, Any, Any]:
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    return mean, centred, (centred * centred).mean(axes, keepdims=True)


def _like(x: Tensor, parameter: Any) -> Any:
    return converted(as_tensor(parameter, beside=x), working_type(x.dtype))


def _all_but_last(x: Tensor) -> Axes:
    return tuple(range(x.ndim - 1))


def _grouped(op: str, x: Tensor, groups: int) -> Axes:
    if x.shape[-1] % whole_number(op, "groups", groups, 1):
        raise refuse(f"{op} cannot split {x.shape[-1]} channels, the last axis, into {groups} equal groups.")
    return len(x), -1, groups, x.shape[-1] // groups


def _activations(op: str, value: Any, axes: int, **parameters: Any) -> Tensor:
    x = as_floats(op, value)
    if x.ndim < axes or not x.size:
        raise refuse(f"{op} needs at least {axes} axes, channels last and none empty, not shape {x.shape}.")
    for name, parameter in parameters.items():
        expect_shape(op, f"one entry for each channel (the last axis), so a {name}", parameter, x.shape[-1:])
    return x
