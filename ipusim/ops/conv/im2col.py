"""Convolution as a matrix product, with a row of input for each output position. For 1x1 that is the input itself."""

import math

from ipusim.dsl import Tensor, empty
from ipusim.ops._boxes import reshaped
from ipusim.ops.conv.problem import ConvolutionProblem
from ipusim.ops.conv.windows import output_of, temporary, write_patches
from ipusim.ops.linalg.products import matmul


def forward(problem: ConvolutionProblem, x: Tensor, w: Tensor, expand: bool = True) -> Tensor:
    y = output_of(problem)
    matmul(_patches(problem, x, expand), _matrices(problem, w), out=_matrices(problem, y))
    return y


def filter_gradient(problem: ConvolutionProblem, x: Tensor, dy: Tensor, expand: bool = True) -> Tensor:
    shape = (*problem.window, problem.channels // problem.groups, problem.features)
    dw = empty(shape, problem.dtype, name="filter gradient")
    matmul(_patches(problem, x, expand).transpose(0, 2, 1), _matrices(problem, dy), out=_matrices(problem, dw))
    return dw


def _patches(problem: ConvolutionProblem, x: Tensor, expand: bool) -> Tensor:
    if not expand:
        return _matrices(problem, x)
    shape = (problem.groups, problem.batch, *problem.output, *problem.window, problem.channels // problem.groups)
    patches = temporary(shape, problem.dtype, "patches")
    write_patches(problem, x, patches.transpose(1, 2, 3, 0, 4, 5, 6))
    return patches.reshape(problem.groups, -1, math.prod(shape[4:]))


def _matrices(problem: ConvolutionProblem, x: Tensor) -> Tensor:
    """A matrix for each group, whose columns are its share of the last axis."""
    return reshaped(x, (-1, problem.groups, x.shape[-1] // problem.groups)).transpose(1, 0, 2)
