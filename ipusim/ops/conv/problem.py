"""The description of a convolution, and the default choice of an algorithm for it."""

import math
from dataclasses import dataclass
from typing import Literal

from ipusim.dsl import DType, current_program

Pair = tuple[int, int]
Direction = Literal["forward", "input_gradient", "filter_gradient"]
_WIDE_LAYER = 64


@dataclass(frozen=True)
class ConvolutionProblem:
    """What a selector is asked about. Pairs are (height, width), and a 1-D convolution has height 1.

    `padding` counts the zeros before the first row and column, and `output` implies those after the last.
    """

    direction: Direction
    dtype: DType
    batch: int
    size: Pair
    channels: int
    window: Pair
    output: Pair
    features: int
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Pair = (0, 0)
    groups: int = 1

    @property
    def algorithms(self) -> tuple[str, ...]:
        """The algorithms that can compute this convolution."""
        dense = self.stride == (1, 1) and self.dilation == (1, 1)
        valid = {
            "direct": True,
            "im2col": True,
            "1x1": self.window == self.stride == (1, 1) and self.padding == (0, 0) and self.output == self.size,
            "winograd": dense and self.dtype.is_float and self.window in ((3, 3), (1, 3), (3, 1)),
        }
        return tuple(name for name, holds in valid.items() if holds)


def select_convolution(problem: ConvolutionProblem) -> str:
    """The default selector: a matrix product, unless the layer is depthwise or its patches would crowd the tiles."""
    program = current_program()
    if "1x1" in problem.algorithms:
        return "1x1"
    narrowest = min(problem.channels, problem.features) // problem.groups
    # The transforms pay only for wide layers, and would cost float16 too many digits.
    if (
        "winograd" in problem.algorithms
        and problem.window == (3, 3)
        and problem.dtype.itemsize > 2
        and narrowest >= _WIDE_LAYER
    ):
        return "winograd"
    patches = problem.batch * math.prod(problem.output) * math.prod(problem.window) * problem.channels
    # They exist twice at a time: as they are made and as a matrix, and then as a matrix and as its blocks.
    crowded = 2 * patches * problem.dtype.itemsize > 0.7 * program.tiles * program.machine.tile_bytes
    return "direct" if crowded or problem.features == problem.groups > 1 else "im2col"
