"""The `callback` of a solve."""

from collections.abc import Callable, Sequence

import numpy as np

from ..problems.sources import HostMatrix
from .vectors import Case, dense


class Iterates:
    """Gives the user's function x in the shape of b. With several columns, it is called when any of them changes."""

    def __init__(self, callback: Callable[[np.ndarray], object], A: HostMatrix, cases: Sequence[Case]) -> None:
        self._callback = callback
        self._latest = np.column_stack([dense(A, case.x0) for case in cases]) if len(cases) > 1 else None

    def show(self, first: int, column: int, x: np.ndarray) -> None:
        """x is that of a column in the batch that starts at `first`."""
        if self._latest is None:
            self._callback(x)
            return
        self._latest[:, first + column] = x
        self._callback(self._latest.copy())
