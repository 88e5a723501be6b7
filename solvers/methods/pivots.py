"""Finding zero pivots on the tiles, and telling the host in which row."""

import numpy as np

from ipusim.dsl import In, Out, Tensor, codelet, counts, empty, int64, tile_id

from ..operators.columns import cast
from ..operators.operator import Operator
from .solver import Solver, quotient

NO_ROW = 2**62
ROW_BITS = 32


def halt_on_zero_pivot(solver: Solver, is_zero: Tensor) -> None:
    """Record the tile and place of the first flagged row, and keep the solve from starting if there is one."""
    context = solver.context
    busy = np.minimum(solver.A.rows_per_tile, 1)
    firsts = empty((int(busy.sum()),), int64, counts(busy), "first zero pivot")
    find_first(firsts, is_zero)
    first = firsts.min()
    context.halted[...] = context.halted | (first < NO_ROW)
    channel = f"{solver.path}:pivot"
    context.pivot_channels[channel] = solver.A
    context.record(channel, first)


def inverse_diagonal(solver: Solver) -> Tensor:
    A = solver.A
    if isinstance(A, Operator) and not A.has_diagonal:
        raise solver.refusal(f"needs a diagonal, but the Operator '{A.name}' has none. Give it one with diagonal=.")
    inverse: Tensor = quotient(1, cast(A.stored_diagonal(solver.dtype), solver.dtype))
    halt_on_zero_pivot(solver, inverse == 0)
    return inverse


@codelet
def find_first(first: Out, flags: In) -> None:
    first[0] = NO_ROW
    for i in range(len(flags)):
        if flags[i]:
            first[0] = int64(tile_id()) << ROW_BITS | int64(i)
            break
