"""Convolution by plain loops. A tile has a box of output positions and features, and the input and filters for it."""

import math
from typing import Any

import numpy as np

from ipusim.dsl import In, InOut, Tensor, codelet, empty, worker_range
from ipusim.ops._boxes import converted_as_stored, corners, empty_boxes, fetch, store
from ipusim.ops._splitting import ceil_div
from ipusim.ops.conv.problem import ConvolutionProblem, Pair
from ipusim.ops.conv.windows import by_group, fetch_input, output_of, reach, split
from ipusim.ops.linalg.planner import partials_type
from ipusim.ops.linalg.products import summed


class _Boxes:
    """The boxes of one group and range of features are consecutive, so that their filter gradients meet nearby."""

    def __init__(self, problem: ConvolutionProblem, x: Tensor) -> None:
        channels = problem.channels // problem.groups
        shape = (problem.groups, problem.features // problem.groups, problem.batch, *problem.output)

        def footprint(box: list[int]) -> int:
            per_feature = math.prod(box[2:]) + math.prod(problem.window) * channels
            return box[0] * (box[1] * per_feature + math.prod(reach(problem, box[2:])) * channels)

        box = split(shape, footprint)
        groups, features, *positions = box
        # The axes of an origin are (group, feature, image, row, column).
        origins = corners(shape, box)
        self.count = len(origins)
        self.sharing_filters = math.prod(map(ceil_div, shape[2:], positions))
        self.output_origins = origins[:, [2, 3, 4, 0, 1]]
        self.output_box = (*positions, groups, features)
        self.filter_origins = np.insert(origins[:, :2], [0, 0, 0], 0, axis=1)
        self.filter_box = (*problem.window, channels, groups, features)
        self.inputs = fetch_input(problem, x, self.output_origins * (1, 1, 1, 1, 0), (*positions, groups, channels))


def forward(problem: ConvolutionProblem, x: Tensor, w: Tensor) -> Tensor:
    boxes = _Boxes(problem, x)
    filters = fetch(by_group(problem, w), boxes.filter_origins, boxes.filter_box, "filters")
    sums = empty_boxes(boxes.count, boxes.output_box, partials_type(problem.dtype), "partial sums")
    convolve(sums, boxes.inputs, filters, problem.stride, problem.dilation)
    y = output_of(problem)
    store(converted_as_stored(sums, problem.dtype), by_group(problem, y), boxes.output_origins)
    return y


def filter_gradient(problem: ConvolutionProblem, x: Tensor, dy: Tensor) -> Tensor:
    boxes = _Boxes(problem, x)
    gradients = fetch(by_group(problem, dy), boxes.output_origins, boxes.output_box, "output gradients")
    sums = empty_boxes(boxes.count, boxes.filter_box, partials_type(problem.dtype), "partial sums")
    correlate(sums, boxes.inputs, gradients, problem.stride, problem.dilation)
    dw = empty((*boxes.filter_box[:3], problem.features), problem.dtype, name="filter gradient")
    origins = boxes.filter_origins[:: boxes.sharing_filters]
    store(summed(sums, boxes.sharing_filters, problem.dtype), by_group(problem, dw), origins)
    return dw


@codelet(kind="workers")
def convolve(y: InOut, x: In, w: In, stride: Pair, dilation: Pair) -> None:
    _, images, height, width, _, _ = y.shape
    for position in worker_range(images * height * width):
        n, i, j = position // (height * width), position // width % height, position % width
        _clear(y[0, n, i, j].reshape(-1))
        for p in range(w.shape[1]):
            for q in range(w.shape[2]):
                pixel = x[0, n, i * stride[0] + p * dilation[0], j * stride[1] + q * dilation[1]]
                for c in range(w.shape[3]):
                    _add_products(y[0, n, i, j], pixel, c, w[0, p, q, c])


@codelet(kind="workers")
def correlate(dw: InOut, x: In, dy: In, stride: Pair, dilation: Pair) -> None:
    _, height, width, channels, _, _ = dw.shape
    for tap in worker_range(height * width * channels):
        p, q, c = tap // (width * channels), tap // channels % width, tap % channels
        _clear(dw[0, p, q, c].reshape(-1))
        for n in range(dy.shape[1]):
            for i in range(dy.shape[2]):
                for j in range(dy.shape[3]):
                    pixel = x[0, n, i * stride[0] + p * dilation[0], j * stride[1] + q * dilation[1]]
                    _add_products(dw[0, p, q, c], pixel, c, dy[0, n, i, j])


def _clear(sums: Any) -> None:
    for i in range(len(sums)):
        sums[i] = 0


def _add_products(sums: Any, pixel: Any, channel: Any, factors: Any) -> None:
    """`sums[g, f] += pixel[g, channel] * factors[g, f]`."""
    for g in range(len(sums)):
        value = pixel[g, channel].astype(sums.dtype)
        row = sums[g]
        terms = factors[g]
        if len(row) == 1:
            row[0] += value * terms[0]
        else:
            for f in range(len(row)):
                row[f] += value * terms[f]
