"""Recurrent layers over x of shape (steps, batch, features).

The weights are (features, gates * hidden) and (hidden, gates * hidden). All steps' inputs are multiplied at once, and
a loop on the device does the rest, so the program's size does not grow with the number of steps.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ipusim.dsl import Tensor, full, refuse, repeat, sigmoid, zeros
from ipusim.ops._arguments import as_floats, converted, expect_shape, pair_of, widened
from ipusim.ops.indexing import dynamic_slice, dynamic_update, sliceable
from ipusim.ops.linalg.products import matmul


def lstm(
    x: Any, input_weights: Any, hidden_weights: Any, bias: Any = None, state: tuple[Any, Any] | None = None
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Every step's h, and the last (h, c). `state` is the first (h, c), by default zero.

    The gates are (i, f, g, o) = x W + h U + bias; c = sigmoid(f) c + sigmoid(i) tanh(g); h = sigmoid(o) tanh(c).
    """
    layer = _Layer("lstm", 4, x, input_weights, hidden_weights, bias)
    h, c = map(layer.state, (None, None) if state is None else pair_of("lstm", "the state (h, c)", state))

    def step(inputs: Any, recurrent: Any) -> None:
        i, f, g, o = layer.gates(inputs + recurrent, h)
        cell = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        hidden = sigmoid(o) * np.tanh(cell)
        c[...] = cell
        h[...] = hidden

    return layer.run(step, h), (h, c)


def gru(
    x: Any, input_weights: Any, hidden_weights: Any, bias: Any = None, state: Any = None, *, hidden_bias: Any = None
) -> tuple[Tensor, Tensor]:
    """Every step's h, and the last. `state` is the first h, by default zero.

    With (a_r, a_z, a_n) = x W + bias and (b_r, b_z, b_n) = h U + hidden_bias: r = sigmoid(a_r + b_r),
    z = sigmoid(a_z + b_z), and h = (1 - z) tanh(a_n + r b_n) + z h.
    """
    layer = _Layer("gru", 3, x, input_weights, hidden_weights, bias)
    h = layer.state(state)
    offset = layer.bias("hidden_bias", hidden_bias)

    def step(inputs: Any, recurrent: Any) -> None:
        a = layer.gates(inputs, h)
        b = layer.gates(recurrent + offset, h)
        r, z = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
        h[...] = (1 - z) * np.tanh(a[2] + r * b[2]) + z * h

    return layer.run(step, h), h


class _Layer:
    """What both layers share: the checks, the product of all inputs with their weights, and the loop."""

    def __init__(self, op: str, gates: int, x: Any, input_weights: Any, hidden_weights: Any, bias: Any) -> None:
        x = as_floats(op, x)
        W, U = (converted(as_floats(op, each, beside=x), x.dtype) for each in (input_weights, hidden_weights))
        if x.ndim != 3 or U.ndim != 2 or not x.size or not U.size:
            raise refuse(f"{op} needs x as (steps, batch, features) and matrices of weights, not {x.shape}, {U.shape}.")
        self.steps, self.batch, features = x.shape
        self.hidden = len(U)
        self.op = op
        self.dtype = x.dtype
        self.width = gates * self.hidden
        self.weights = U
        expect_shape(op, "hidden_weights", U, (self.hidden, self.width))
        expect_shape(op, "input_weights", W, (features, self.width))
        shape = self.steps, self.batch, self.width
        inputs = widened(matmul(x.reshape(-1, features), W)) + self.bias("bias", bias)
        self.inputs = inputs.reshape(shape).remap(sliceable(shape))

    def bias(self, what: str, value: Any) -> Any:
        if value is None:
            return 0
        expect_shape(self.op, what, value, (self.width,))
        return converted(as_floats(self.op, value, beside=self.weights), self.dtype)

    def state(self, value: Any) -> Tensor:
        if value is not None:
            expect_shape(self.op, "a state", value, (self.batch, self.hidden))
        return full((self.batch, self.hidden), 0 if value is None else value, self.dtype, name=f"{self.op} state")

    def gates(self, joined: Tensor, h: Tensor) -> list[Any]:
        """Each gate, on the tiles of the state."""
        return [joined[:, left : left + self.hidden].remap(h.mapping) for left in range(0, self.width, self.hidden)]

    def run(self, step: Callable[[Any, Any], None], h: Tensor) -> Tensor:
        shape = self.steps, self.batch, self.hidden
        outputs = zeros(shape, self.dtype, sliceable(shape), self.op)
        with repeat(self.steps) as t:
            step(dynamic_slice(self.inputs, t, 1)[0], widened(matmul(h, self.weights)))
            dynamic_update(outputs, h[None], t)
        return outputs
