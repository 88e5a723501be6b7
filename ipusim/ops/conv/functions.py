"""Convolution and its two gradients: checks the arguments, asks the selector, and runs its choice."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ipusim.dsl import DType, Tensor, refuse, stage, zeros
from ipusim.ops._arguments import as_tensor, shape_of, whole_number
from ipusim.ops._boxes import assign, converted_as_stored, reshaped
from ipusim.ops._window_options import margins, per_axis
from ipusim.ops.conv import direct, im2col, winograd
from ipusim.ops.conv.problem import ConvolutionProblem, Direction, select_convolution
from ipusim.ops.conv.windows import EVENLY, by_group
from ipusim.ops.linalg.products import common_type

Algorithm = str | Callable[[ConvolutionProblem], str]
PerAxis = int | Sequence[int]

_OP = "convolution"
_FORWARD: dict[str, Callable[..., Tensor]] = {
    "direct": direct.forward,
    "im2col": im2col.forward,
    "1x1": functools.partial(im2col.forward, expand=False),
    "winograd": winograd.forward,
}
_FILTER_GRADIENT: dict[str, Callable[..., Tensor]] = {
    "direct": direct.filter_gradient,
    "im2col": im2col.filter_gradient,
    "1x1": functools.partial(im2col.filter_gradient, expand=False),
    "winograd": winograd.filter_gradient,
}


def convolution(
    x: Any,
    w: Any,
    *,
    stride: PerAxis = 1,
    padding: Any = "valid",
    dilation: PerAxis = 1,
    groups: int = 1,
    algorithm: Algorithm = select_convolution,
) -> Tensor:
    """y[n, i, f] = sum over p and c of x[n, i * stride + p * dilation - padding, c] * w[p, c, f], in 1-D or 2-D.

    `x` is (batch, *size, channels) and `w` is (*window, channels / groups, features). Each group of features sees its
    own group of channels. `padding` is "valid", "same", a number, or for each axis a number or (before, after).
    `algorithm` is "direct", "im2col", "1x1", "winograd", or a function from a `ConvolutionProblem` to one of those.
    """
    x, w = _alike(x, w)
    problem = _problem("forward", x.dtype, x.shape, w.shape, stride, padding, dilation, groups)
    name = _choose(algorithm, problem)
    with stage(f"convolution ({name})"):
        y = _FORWARD[name](problem, _as_image(x), w if w.ndim == 4 else w[None])
        return y.reshape(_output_shape(problem, x.ndim))


def convolution_input_gradient(
    dy: Any,
    w: Any,
    input_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Any = "valid",
    dilation: PerAxis = 1,
    groups: int = 1,
    algorithm: Algorithm = select_convolution,
) -> Tensor:
    """The gradient of `sum(convolution(x, w, ...) * dy)` with respect to `x`, also called a transposed convolution.

    It is a convolution of `dy`, with `stride - 1` zeros between its elements, by the mirrored filters.
    """
    (dy, w) = _alike(dy, w)
    input_shape = shape_of(_OP, input_shape)
    problem = _problem("input_gradient", w.dtype, input_shape, w.shape, stride, padding, dilation, groups)
    _check_gradient(problem, dy, w.ndim)
    name = _choose(algorithm, problem)
    with stage(f"convolution input gradient ({name})"):
        dy = _as_image(dy)
        (down, across) = problem.stride
        if problem.stride != (1, 1):
            size = np.subtract(problem.output, 1) * problem.stride + 1
            spaced = zeros((problem.batch, *size, problem.features), dy.dtype, EVENLY, "spaced gradient")
            assign(spaced[:, ::down, ::across], dy)
            dy = spaced
        mirrored = by_group(problem, w if w.ndim == 4 else w[None])[::-1, ::-1].transpose(0, 1, 4, 3, 2)
        backward = replace(
            problem,
            size=(dy.shape[1], dy.shape[2]),
            channels=problem.features,
            output=problem.size,
            features=problem.channels,
            stride=(1, 1),
            padding=tuple((np.subtract(problem.window, 1) * problem.dilation - problem.padding).tolist()),
        )
        dx = _FORWARD[name](backward, dy, reshaped(mirrored, (*problem.window, -1, problem.channels)))
        return dx.reshape(input_shape)


def convolution_filter_gradient(
    x: Any,
    dy: Any,
    filter_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Any = "valid",
    dilation: PerAxis = 1,
    groups: int = 1,
    algorithm: Algorithm = select_convolution,
) -> Tensor:
    """The gradient of `sum(convolution(x, w, ...) * dy)` with respect to `w`."""
    (x, dy) = _alike(x, dy)
    filter_shape = shape_of(_OP, filter_shape)
    problem = _problem("filter_gradient", x.dtype, x.shape, filter_shape, stride, padding, dilation, groups)
    _check_gradient(problem, dy, x.ndim)
    name = _choose(algorithm, problem)
    with stage(f"convolution filter gradient ({name})"):
        return _FILTER_GRADIENT[name](problem, _as_image(x), _as_image(dy)).reshape(filter_shape)


def _alike(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    a, b = as_tensor(a, beside=b), as_tensor(b, beside=a)
    return converted_as_stored(a, common_type(a, b)), converted_as_stored(b, common_type(a, b))


def _as_image(x: Tensor) -> Tensor:
    return x if x.ndim == 4 else x[:, None]


def _output_shape(problem: ConvolutionProblem, ndim: int) -> tuple[int, ...]:
    return problem.batch, *problem.output[4 - ndim :], problem.features


def _check_gradient(problem: ConvolutionProblem, dy: Tensor, ndim: int) -> None:
    if dy.shape != (shape := _output_shape(problem, ndim)):
        raise refuse(f"this convolution's output has shape {shape}, but its gradient has shape {dy.shape}.")


def _choose(algorithm: Algorithm, problem: ConvolutionProblem) -> str:
    name = algorithm(problem) if callable(algorithm) else algorithm
    if not isinstance(name, str) or name not in problem.algorithms:
        needs = {
            "1x1": "needs a 1x1 window, stride 1 and no padding",
            "winograd": "needs floats, a window of 3x3, 1x3, 3x1 or 3, stride 1 and dilation 1",
        }
        raise refuse(
            f"the algorithm {name!r} {needs.get(str(name), 'does not exist')}. "
            f"This convolution can use: {', '.join(problem.algorithms)}."
        )
    return name


def _problem(
    direction: Direction,
    dtype: DType,
    x: tuple[int, ...],
    w: tuple[int, ...],
    stride: PerAxis,
    padding: Any,
    dilation: PerAxis,
    groups: int,
) -> ConvolutionProblem:
    if len(x) not in (3, 4) or len(w) != len(x) or min(*x, *w) < 1:
        raise refuse(
            "a convolution takes an input (batch, *size, channels) and filters (*window, channels / groups, features), "
            f"with one or two sizes and no empty axis. These have shapes {x} and {w}."
        )
    groups = whole_number(_OP, "groups", groups, 1)
    if w[-2] * groups != x[-1] or w[-1] % groups:
        raise refuse(
            f"filters of shape {w} with groups={groups} need an input with {w[-2] * groups} channels on its last axis, "
            f"and features that divide into the groups. The input has shape {x}."
        )
    size, window = np.array(x[1:-1]), np.array(w[:-2])
    steps = per_axis(_OP, "stride", stride, len(size))
    gaps = per_axis(_OP, "dilation", dilation, len(size))
    span = (window - 1) * gaps + 1
    before, after = margins(_OP, padding, size, span, steps)
    padded = before + size + after

    def pair(values: np.ndarray, missing: int = 1) -> tuple[int, int]:
        """A 1-D convolution is a 2-D one with a single row."""
        down = int(values[0]) if len(values) == 2 else missing
        return down, int(values[-1])

    return ConvolutionProblem(
        direction=direction,
        dtype=dtype,
        batch=x[0],
        size=pair(size),
        channels=x[-1],
        window=pair(window),
        output=pair((padded - span) // steps + 1),
        features=w[-1],
        stride=pair(steps),
        dilation=pair(gaps),
        padding=pair(before, missing=0),
        groups=groups,
    )
