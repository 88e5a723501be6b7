"""Splits the output of a convolution over the tiles, and brings each tile the input under its windows."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ipusim.dsl import DType, Tensor, current_program, empty, linear
from ipusim.ops._boxes import corners, fetch, reshaped, restride, row_major, store
from ipusim.ops._moving import spread
from ipusim.ops._splitting import ceil_div
from ipusim.ops.conv.problem import ConvolutionProblem

_SMALL_FOOTPRINT = 256
# For temporaries, whatever their shape.
EVENLY = linear(grain=64)


def temporary(shape: Sequence[int], dtype: DType, name: str) -> Tensor:
    return empty(shape, dtype, EVENLY, name)


def output_of(problem: ConvolutionProblem) -> Tensor:
    shape = (problem.batch, *problem.output, problem.features)
    return empty(shape, problem.dtype, spread(shape), "convolution")


def split(shape: Sequence[int], footprint: Callable[[list[int]], int]) -> list[int]:
    """A box, at most one for each tile. Each cut is on the axis that saves the most memory for the tiles it takes."""
    tiles = current_program().tiles
    box = list(shape)
    while footprint(box) > _SMALL_FOOTPRINT:
        parts = [ceil_div(length, side) for length, side in zip(shape, box, strict=True)]
        cuts = []
        for axis, length in enumerate(shape):
            side = ceil_div(length, min(2 * parts[axis], tiles * parts[axis] // math.prod(parts)))
            if ceil_div(length, side) > parts[axis]:
                cut = [*box[:axis], side, *box[axis + 1 :]]
                saving = math.log(footprint(box) / footprint(cut), ceil_div(length, side) / parts[axis])
                # Of cuts that save about the same, the one on the outermost axis wins.
                cuts.append((round(saving, 1), -axis, cut))
        if not cuts:
            break
        box = max(cuts)[2]
    return box


def reach(problem: ConvolutionProblem, positions: Sequence[int]) -> list[int]:
    """The (batch, height, width) of input that a box of output positions reads."""
    sides = zip(positions[1:], problem.stride, problem.window, problem.dilation, strict=True)
    return [positions[0], *((count - 1) * step + (taps - 1) * gap + 1 for count, step, taps, gap in sides)]


def by_group(problem: ConvolutionProblem, x: Tensor) -> Tensor:
    """The last axis as two: the group, and the channel or feature in it."""
    return reshaped(x, (*x.shape[:-1], problem.groups, -1))


def fetch_input(problem: ConvolutionProblem, x: Tensor, origins: np.ndarray, box: Sequence[int]) -> Tensor:
    """The input, with its halo and padding, for boxes of (batch, output row, output column, group, channel)."""
    first = origins * (1, *problem.stride, 1, 1) - (0, *problem.padding, 0, 0)
    return fetch(by_group(problem, x), first, (*reach(problem, box[:3]), *box[3:]), "input windows")


def write_patches(problem: ConvolutionProblem, x: Tensor, patches: Tensor) -> None:
    """Fill a view with axes (batch, output row, output column, group, window row, window column, channel).

    An input element travels to a tile once, and is repeated there for each window that covers it.
    """
    shape = (*patches.shape[:4], patches.shape[6])
    taps = math.prod(problem.window)

    def footprint(box: list[int]) -> int:
        *positions, groups, channels = box
        return (math.prod(reach(problem, positions)) + math.prod(positions) * taps) * groups * channels

    box = split(shape, footprint)
    origins = corners(shape, box)
    inputs = fetch_input(problem, x, origins, box)
    image, row, column, group, channel = row_major(inputs.shape[1:])
    down, across = problem.stride
    gap_down, gap_across = problem.dilation
    strides = (image, row * down, column * across, group, row * gap_down, column * gap_across, channel)
    expanded = restride(inputs, (*box[:4], *problem.window, box[4]), strides)
    store(expanded, patches, np.insert(origins, [4, 4], 0, axis=1))
