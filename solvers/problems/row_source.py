"""A matrix that the user's own function makes, a range of rows at a time."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError
from ipusim.runtime.stages import Workers

from ..files import as_row_block
from .blocks import HeldBlocks, block_count

MAX_ROWS = 2**31 - 1
_PROBED_ROWS = 64


@dataclass(frozen=True)
class RowSource:
    """A square matrix of this many `rows`, of which `function(start, stop)` makes rows `start` to `stop - 1`.

    The function gives a SciPy sparse matrix or an array of shape (stop - start, rows). It is called for many ranges at
    once, in threads or in Ray tasks, so it must give the same rows every time and may rely on no other call.

    >>> from scipy import sparse
    >>> def second_differences(start, stop):
    ...     diagonals = [start - 1, start, start + 1]
    ...     return sum(v * sparse.eye_array(stop - start, 1000, k=k) for v, k in zip([-1, 2, -1], diagonals))
    >>> RowSource(1000, second_differences).shape
    (1000, 1000)
    """

    rows: int
    function: Callable[[int, int], Any]

    def __post_init__(self) -> None:
        if not isinstance(self.rows, int | np.integer) or not 1 <= self.rows <= MAX_ROWS:
            raise InputError(f"A RowSource has a whole number of rows from 1 to {MAX_ROWS:,}, not {self.rows!r}.")
        if not callable(self.function):
            raise InputError("A RowSource takes the number of rows, and then a function of `start` and `stop`.")

    @property
    def shape(self) -> tuple[int, int]:
        return operator.index(self.rows), operator.index(self.rows)

    def estimate_entries(self) -> int:
        """From a few rows in the middle. The longest of them counts only once, since it may be a dense one."""
        start = self.shape[0] // 2
        sample = self._rows(start, min(start + _PROBED_ROWS, self.shape[0]))
        longest = int(np.diff(sample.indptr).max())
        others = (sample.nnz - longest) * (self.shape[0] - 1) // max(sample.shape[0] - 1, 1)
        return max(longest + others, self.shape[0])

    def make(self, entries: int, workers: Workers) -> HeldBlocks:
        """In as many blocks as suit about this many entries."""
        count = min(block_count(entries), self.shape[0])
        bounds = np.arange(count + 1) * self.shape[0] // count
        sizes, blocks = workers.run("make rows", partial(_block, self, bounds), count)
        if not any(sizes):
            raise InputError("The RowSource's function gives no entries, so there is nothing to solve.")
        return HeldBlocks(self.shape, sum(sizes), bounds, workers, blocks)

    def _rows(self, start: int, stop: int) -> sparse.csr_array:
        name = f"What the RowSource's function gave for rows {start:,} to {stop - 1:,}"
        return as_row_block(self.function(start, stop), (stop - start, self.shape[1]), name)


def _block(source: RowSource, bounds: np.ndarray, number: int) -> tuple[int, sparse.csr_array]:
    block = source._rows(*bounds[number : number + 2].tolist())
    return block.nnz, block
