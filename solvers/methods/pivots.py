"""Finding zero pivots on the tiles, and telling the host in which row."""

import numpy as np

from ipusim.dsl import In, Out, Tensor, codelet, int64, record, tile_id

from .base import Solver, cast, quotient

NO_ROW = 2**62
ROW_BITS = 32


def halt_on_zero_pivot(solver: Solver, is_zero: Tensor) -> None:
    """Record the tile and place of the first flagged row, and keep the solve from starting if there is one."""
    A, context = solver.A, solver.context
    firsts = A.scratch(np.minimum(A.patterns.local.counts, 1), int64, "first zero pivot")
    find_first(firsts, is_zero)
    first = firsts.min()
    context.halted[...] = context.halted | (first < NO_ROW)
    channel = f"{solver.path}:pivot"
    context.pivot_channels[channel] = A is context.matrix
    record(channel, first)


def inverse_diagonal(solver: Solver) -> Tensor:
    inverse: Tensor = quotient(1, cast(solver.A.diagonal(solver.dtype), solver.dtype))
    halt_on_zero_pivot(solver, inverse == 0)
    return inverse


@codelet
def find_first(first: Out, flags: In) -> None:
    first[0] = NO_ROW
    for i in range(len(flags)):
        if flags[i]:
            first[0] = int64(tile_id()) << ROW_BITS | int64(i)
            break
