"""What operators need to know of the program that is being traced."""

from collections.abc import Callable
from typing import Any

from ipusim.dsl import Tensor
from ipusim.dsl.program import Block, current
from ipusim.ir.program import all_steps, variables_written


def innermost_block() -> Block:
    """The branch, loop or function that is being traced, or else the program's own block."""
    return current()._blocks[-1]


def watched_call(function: Callable[[Tensor], Any], argument: Tensor) -> tuple[Any, bool]:
    """The function's result, and whether the steps that it has traced write to its argument."""
    steps = innermost_block().steps
    first = len(steps)
    result = function(argument)
    written = variables_written(all_steps(steps[first:], current()._graph.functions))
    return result, argument._variable in written
