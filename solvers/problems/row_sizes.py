"""The size of each row of a matrix, by which the row-scaled residual divides it."""

from functools import partial

import numpy as np

from ipusim.backends.host_loops import compiled
from ipusim.runtime.stages import Held

from .blocks import Generated, RowBlocks, blocks_of
from .sources import HostMatrix

# A diagonal entry stands for its row if no coupling |a_ij| is more than this many times sqrt|a_ii a_jj|.
_DOMINANCE = 4.0


def row_size_exponents(A: HostMatrix) -> np.ndarray | None:
    """The power of two of each row's own size, or nothing if all rows have about the same.

    A row's size is its diagonal entry, if that is not small beside those that it is coupled to. The residual divided
    by it then estimates the error of x_i. Otherwise it is the row's largest entry.
    """
    blocks = blocks_of(A)
    if isinstance(blocks, Generated):
        return None
    return blocks.workers.once("measure rows", partial(_exponents, blocks))


def _exponents(A: RowBlocks) -> np.ndarray | None:
    workers = A.workers
    diagonal = workers.hold(np.concatenate(workers.ask("read the diagonal", partial(_diagonal, A), A.count)))
    sizes = np.concatenate(workers.ask("measure rows", partial(_sizes, A, diagonal), A.count))
    exponents = np.frexp(np.where(sizes > 0, sizes, sizes.max()))[1]
    return exponents.astype(np.int16) if np.ptp(exponents) > 1 else None


def _diagonal(A: RowBlocks, number: int) -> np.ndarray:
    """The roots of its sizes."""
    return np.sqrt(np.abs(A.block(number).diagonal(A.span(number).start)))


def _sizes(A: RowBlocks, roots: Held[np.ndarray], number: int) -> np.ndarray:
    block = A.block(number)
    sizes = np.empty(block.shape[0])
    _measure(block.indptr, block.indices, block.data, A.span(number).start, roots.get(), sizes)
    return sizes


@compiled
def _measure(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, first_row: int, roots: np.ndarray, sizes: np.ndarray
) -> None:
    for row in range(len(sizes)):
        limit = _DOMINANCE * roots[first_row + row]
        diagonal = 0.0
        largest = 0.0
        is_dominant = limit > 0
        for entry in range(indptr[row], indptr[row + 1]):
            size = abs(data[entry])
            largest = max(largest, size)
            if indices[entry] == first_row + row:
                diagonal = size
            elif size > limit * roots[indices[entry]]:
                is_dominant = False
        sizes[row] = diagonal if is_dominant else largest
