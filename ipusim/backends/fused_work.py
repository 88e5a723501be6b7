"""The work of a fused kernel follows from its sizes, so no backend needs to count it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ipusim.backends.interface import Launch
from ipusim.compiler.costs.instructions import spread_work
from ipusim.ir.code import Const, Size, Spread


def fused_work(launch: Launch, workers: int) -> Callable[[], np.ndarray] | None:
    """A function that gives the work on each tile, or None if the kernel is a codelet."""
    body = launch.kernel.body
    spread = next((statement for statement in body if isinstance(statement, Spread)), None)
    if spread is None:
        return None
    if isinstance(spread.count, Const):
        counts = np.full(len(launch.tiles), spread.count.value)
    else:
        size = next(statement for statement in body if isinstance(statement, Size))
        counts = launch.operands[size.buffer.id].lengths
    return partial(spread_work(body, workers), counts)
