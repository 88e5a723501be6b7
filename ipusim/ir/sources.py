"""Initial data in which many tiles are alike. A checkpoint can hold it, as it cannot hold a user's own `Source`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ipusim.ir.layout import digest, offsets_of
from ipusim.ir.program import Source


@dataclass(frozen=True, eq=False)
class Ragged:
    """One array for each pattern, concatenated."""

    data: np.ndarray
    counts: np.ndarray

    @cached_property
    def offsets(self) -> np.ndarray:
        return offsets_of(self.counts)


@dataclass(frozen=True, eq=False)
class PatternSource(Source):
    """A source that gives each tile a copy of its pattern's array."""

    arrays: Ragged
    pattern_of_tile: np.ndarray

    def fill(self, tiles: range, out: np.ndarray) -> None:
        patterns = self.pattern_of_tile[tiles.start : tiles.stop]
        starts = offsets_of(self.arrays.counts[patterns])[:-1]
        for pattern in np.unique(patterns):
            values = self.arrays.data[self.arrays.offsets[pattern] : self.arrays.offsets[pattern + 1]]
            if len(values):
                sliding_window_view(out, len(values), writeable=True)[starts[patterns == pattern]] = values

    def fingerprint(self) -> str:
        return digest(self.arrays.data, self.arrays.counts, self.pattern_of_tile)
