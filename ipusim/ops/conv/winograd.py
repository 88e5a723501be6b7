"""Winograd's minimal filtering F(2, 3), which needs 16 products for 2x2 outputs of a 3x3 filter instead of 36.

Along one axis, two outputs are A [(G w) * (B d)], for three taps w and four inputs d. In two dimensions the matrices
are Kronecker products. The filter gradient is the adjoint in w: G^T [(A^T dy) * (B d)], summed over all blocks.
"""

import math
from dataclasses import replace

import numpy as np

from ipusim.dsl import Tensor, tensor
from ipusim.ops._boxes import assign, reshaped
from ipusim.ops._splitting import ceil_div
from ipusim.ops.conv.problem import ConvolutionProblem, Pair
from ipusim.ops.conv.windows import EVENLY, by_group, output_of, temporary, write_patches
from ipusim.ops.linalg.products import matmul

_A = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
_G = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
_B = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])


def forward(problem: ConvolutionProblem, x: Tensor, w: Tensor) -> Tensor:
    (down, across) = _block(problem)
    (rows, columns) = _blocks(problem)
    filters = _transform(_matrix(problem, _G), by_group(problem, w).transpose(0, 1, 3, 2, 4), axes=2)
    products = matmul(_transformed_input(problem, x), filters, mapping=EVENLY)
    blocks = _transform(_matrix(problem, _A), products).reshape(
        down, across, problem.groups, problem.batch, rows, columns, -1
    )
    y = temporary((problem.batch, rows * down, columns * across, problem.features), problem.dtype, "convolution")
    in_blocks = y.reshape(problem.batch, rows, down, columns, across, problem.groups, -1)
    assign(in_blocks, blocks.transpose(3, 4, 0, 5, 1, 2, 6))
    result = output_of(problem)
    assign(result, y[:, : problem.output[0], : problem.output[1]])
    return result


def filter_gradient(problem: ConvolutionProblem, x: Tensor, dy: Tensor) -> Tensor:
    unpadded = replace(problem, padding=(0, 0))
    gradients = _transform(_matrix(problem, _A).T, _patches(unpadded, dy, _block(problem)))
    products = matmul(_transformed_input(problem, x).transpose(0, 1, 3, 2), gradients, mapping=EVENLY)
    taps = _transform(_matrix(problem, _G).T, products)
    return reshaped(taps.transpose(0, 2, 1, 3), (*problem.window, -1, problem.features))


def _block(problem: ConvolutionProblem) -> Pair:
    """The outputs that are computed together. An axis with one tap is left as it is."""
    return min(problem.window[0], 2), min(problem.window[1], 2)


def _blocks(problem: ConvolutionProblem) -> Pair:
    down, across = _block(problem)
    return ceil_div(problem.output[0], down), ceil_div(problem.output[1], across)


def _matrix(problem: ConvolutionProblem, along_axis: np.ndarray) -> np.ndarray:
    return np.kron(*(along_axis if taps == 3 else np.ones((1, 1)) for taps in problem.window))


def _transformed_input(problem: ConvolutionProblem, x: Tensor) -> Tensor:
    down, across = _block(problem)
    return _transform(_matrix(problem, _B), _patches(problem, x, (down**2, across**2)))


def _patches(problem: ConvolutionProblem, x: Tensor, window: Pair) -> Tensor:
    """A window for each block, with axes (place in the window, group, block, channel)."""
    channels = x.shape[-1] // problem.groups
    patches = temporary((*window, problem.groups, problem.batch, *_blocks(problem), channels), x.dtype, "patches")
    write_patches(replace(problem, window=window, stride=_block(problem)), x, patches.transpose(3, 4, 5, 2, 0, 1, 6))
    return patches.reshape(math.prod(window), problem.groups, -1, channels)


def _transform(matrix: np.ndarray, x: Tensor, axes: int = 1) -> Tensor:
    """Apply a matrix along the first `axes` of `x`, which become one."""
    product = matmul(tensor(matrix, x.dtype, name="transform"), reshaped(x, (matrix.shape[1], -1)), mapping=EVENLY)
    return product.reshape(len(matrix), *x.shape[axes:])
