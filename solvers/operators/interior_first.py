"""A matrix whose sweeps go through each tile's rows as they are stored, as Graphene's do."""

from dataclasses import replace

import numpy as np

from ..tiling.patterns import Patterns, Rows, Values, segment_numbers, segment_starts
from .matrix import Matrix
from .storage import Updates


class InteriorFirst(Matrix):
    """ILU and Gauss-Seidel take its interior rows first, and then those that other tiles read.

    It has lost the user's order within a tile, so it is for programs whose vectors the host has already placed.
    """

    def __init__(self, name: str, patterns: Patterns, values: Values, changeable: bool = False) -> None:
        counts = patterns.local.counts
        lengths = np.asarray(patterns.local.lengths)
        columns = np.asarray(patterns.local.columns)
        self._entry_order = np.lexsort((columns, segment_numbers(lengths)))
        local = Rows(counts, lengths, columns[self._entry_order])
        ranks = np.arange(len(lengths)) - segment_starts(counts)
        super().__init__(name, replace(patterns, local=local, ranks=ranks), self._reordered(values), changeable)

    def updates(self, values: Values) -> Updates:
        return super().updates(self._reordered(values))

    def _reordered(self, values: Values) -> Values:
        return replace(values, local=np.asarray(values.local)[self._entry_order])
