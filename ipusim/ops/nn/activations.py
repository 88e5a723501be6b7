"""Elementwise activations, and softmax."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ipusim.dsl import Tensor, erf, sigmoid
from ipusim.ops._arguments import as_floats, axis_of, converted, one_of, upstream, widened

_CUBIC, _ROOT = 0.044715, math.sqrt(2 / math.pi)


def _gelu_gate(x: Any) -> Any:
    """(1 + tanh(u)) / 2, written as sigmoid(2u) so that nothing cancels for negative x."""
    return sigmoid(2 * _ROOT * x * (1 + _CUBIC * x * x))


def _gelu_slope(x: Any) -> Any:
    # The slope is constant long before x^3 overflows.
    x = np.clip(x, -30, 30)
    gate = _gelu_gate(x)
    return gate + x * gate * (1 - gate) * 2 * _ROOT * (1 + 3 * _CUBIC * x * x)


def _normal_below(x: Any) -> Any:
    return 0.5 + 0.5 * erf(x * math.sqrt(0.5))


def _swish_slope(x: Any) -> Any:
    gate = sigmoid(x)
    return gate * (1 + x * (1 - gate))


def _sigmoid_slope(x: Any) -> Any:
    lesser = sigmoid(-abs(x))
    return lesser * (1 - lesser)


# Each function, and the gradient of its input from g, that of its result.
_ACTIVATIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    "relu": (lambda x: np.maximum(x, 0), lambda g, x: np.where(x > 0, g, 0)),
    "sigmoid": (sigmoid, lambda g, x: g * _sigmoid_slope(x)),
    "hard_sigmoid": (lambda x: np.clip(0.2 * x + 0.5, 0, 1), lambda g, x: np.where(abs(x) <= 2.5, 0.2 * g, 0)),
    "tanh": (np.tanh, lambda g, x: g * (1 - np.tanh(x) ** 2)),
    "swish": (lambda x: x * sigmoid(x), lambda g, x: g * _swish_slope(x)),
    "gelu": (lambda x: x * _gelu_gate(x), lambda g, x: g * _gelu_slope(x)),
    "gelu_erf": (
        lambda x: x * _normal_below(x),
        lambda g, x: g * (_normal_below(x) + x * np.exp(-0.5 * x * x) * (_ROOT / 2)),
    ),
}


def activation(x: Any, kind: str) -> Tensor:
    """One of "relu", "sigmoid", "hard_sigmoid", "tanh", "swish", "gelu" (the tanh form) and "gelu_erf".

    The hard sigmoid is x / 5 + 1/2, clipped to [0, 1].
    """
    x = as_floats("activation", x)
    one_of("activation", "kind", kind, _ACTIVATIONS)
    return converted(_ACTIVATIONS[kind][0](x if kind == "relu" else widened(x)), x.dtype)


def activation_gradient(grad: Any, x: Any, kind: str) -> Tensor:
    """`grad` times the activation's derivative at `x`."""
    x = as_floats("activation_gradient", x)
    one_of("activation_gradient", "kind", kind, _ACTIVATIONS)
    return converted(_ACTIVATIONS[kind][1](upstream("activation_gradient", grad, x), widened(x)), x.dtype)


def softmax(x: Any, axis: int = -1) -> Tensor:
    """exp(x) / sum(exp(x)) along `axis`, with the maximum taken off first so that nothing overflows."""
    x = as_floats("softmax", x)
    return converted(probabilities(x, axis_of("softmax", x, axis)), x.dtype)


def softmax_gradient(grad: Any, x: Any, axis: int = -1) -> Tensor:
    """y (grad - sum(grad y)), where y = softmax(x)."""
    x = as_floats("softmax_gradient", x)
    grad = upstream("softmax_gradient", grad, x)
    y = probabilities(x, axis_of("softmax_gradient", x, axis))
    return converted(y * (grad - (y * grad).sum(axis, keepdims=True)), x.dtype)


def log_softmax(x: Any, axis: int = -1) -> Tensor:
    """x - log(sum(exp(x))) along `axis`."""
    x = as_floats("log_softmax", x)
    return converted(log_probabilities(x, axis_of("log_softmax", x, axis)), x.dtype)


def log_softmax_gradient(grad: Any, x: Any, axis: int = -1) -> Tensor:
    """grad - softmax(x) sum(grad)."""
    x = as_floats("log_softmax_gradient", x)
    y = probabilities(x, axis_of("log_softmax_gradient", x, axis))
    grad = upstream("log_softmax_gradient", grad, x)
    return converted(grad - y * grad.sum(axis, keepdims=True), x.dtype)


def probabilities(x: Tensor, axis: int) -> Any:
    powers = np.exp(_shifted(x, axis))
    return powers / powers.sum(axis, keepdims=True)


def log_probabilities(x: Tensor, axis: int) -> Any:
    shifted = _shifted(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _shifted(x: Tensor, axis: int) -> Any:
    return widened(x) - x.max(axis, keepdims=True)
