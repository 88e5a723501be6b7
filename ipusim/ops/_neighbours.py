"""The exchange behind pooling and fixed sparse products: each result row needs a known list of source rows."""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.dsl import DType, Mapping, Tensor, counts, current_program, empty, tensor, zeros
from ipusim.ops._arguments import working_type
from ipusim.ops._moving import copy_runs, spread
from ipusim.ops._splitting import ceil_div, part_counts


class Neighbours:
    """Result rows are cut into bands of equal work, and `width` columns into strips. A tile has one of each.

    A tile is sent each source row that it needs once, however many of its results use it. Entry e of its row r, for e
    in `range(spans[r, 0], spans[r, 1])`, is its row `slots[e]` of `fetch(source)`. With `block`, a result row is
    really `block[0]` rows, and a source row `block[1]`. `split` is the number of bands and the width of a strip, if
    the caller has planned them.
    """

    def __init__(
        self,
        pattern: sparse.csr_array,
        width: int,
        block: tuple[int, int] = (1, 1),
        split: tuple[int, int] | None = None,
    ) -> None:
        self._rows, self._sources = pattern.shape
        self._width, self._block = width, block
        bands, self._strip = split or self._choose(pattern.nnz)
        self._strips = ceil_div(width, self._strip)
        pointers = pattern.indptr.astype(np.int64)
        # A row's work is its entries, and one more for the row itself.
        work_before = pointers[:-1] + np.arange(self._rows)
        self._band = work_before * bands // (pattern.nnz + self._rows)
        self._entry_band = np.repeat(self._band, np.diff(pointers))

        # Each distinct pair of a band and a source row is fetched once. Slots and spans count from the band's start.
        needed, slots = np.unique(self._entry_band * self._sources + pattern.indices, return_inverse=True)
        self._needed_band, self._needed = np.divmod(needed, self._sources)
        self._slots = slots - np.searchsorted(self._needed_band, self._entry_band)
        first_entry_of_band = np.searchsorted(self._entry_band, self._band)
        spans = np.stack([pointers[:-1], pointers[1:]], 1) - first_entry_of_band[:, None]
        self.spans = self._table(spans, self._band, "spans")

    def _choose(self, entries: int) -> tuple[int, int]:
        """The split in which a tile holds the least."""
        tiles = current_program().tiles
        (high, deep) = self._block
        strip = ceil_div(self._width, part_counts(self._width, tiles))
        bands = np.minimum(tiles // ceil_div(self._width, strip), self._rows)
        rows = np.minimum(entries / bands, self._sources) * deep + ceil_div(self._rows, bands) * high
        for_entries = entries / bands * (high * deep + 1)
        for_rows = rows * (strip + 2 * (strip < self._width))  # a row that is cut also needs exchange code
        best = np.argmin(for_entries + for_rows)
        return int(bands[best]), int(strip[best])

    @functools.cached_property
    def slots(self) -> Tensor:
        """A table that each tile keeps for good."""
        return self._table(self._slots, self._entry_band, "slots")

    def fetch_slots(self) -> Tensor:
        """The same table, stored only once and sent to the tiles of each strip when it is needed."""
        if self._strips == 1:
            return self.slots
        return self.per_entry(tensor(self._slots, _index_type(self._slots), name="slots", persistent=True))

    def fetch(self, source: Tensor) -> Tensor:
        """Each tile's source rows, as (rows * block[1], strip)."""
        rows = _expanded(self._needed, self._block[1])
        make = empty if self._strip * self._strips == self._width else zeros
        mapping = self._mapping(np.repeat(self._needed_band, self._block[1]))
        local = make((self._strips * len(rows), self._strip), source.dtype, mapping, "neighbours")
        copy_runs(source, local, *self._runs(rows))
        return local

    def per_entry(self, values: Tensor) -> Tensor:
        """A tensor with a row for each entry, on the tiles that work on it."""
        shape = (self._strips * len(values), *values.shape[1:])
        local = empty(shape, values.dtype, self._mapping(self._entry_band), values.name)
        strip = np.arange(self._strips)
        copy_runs(values, local, 0, strip * values.size, values.size)
        return local

    def source_rows(self) -> Tensor:
        """Which source row each fetched row is."""
        return self._table(self._needed, self._needed_band, "source rows")

    def result_rows(self) -> Tensor:
        return self._table(np.arange(self._rows), self._band, "result rows")

    def results(self, dtype: DType, name: str) -> Tensor:
        """Room for each tile's results, as (rows * block[0], strip)."""
        bands = np.repeat(self._band, self._block[0])
        return empty((self._strips * len(bands), self._strip), dtype, self._mapping(bands), name)

    def sums(self, dtype: DType, name: str) -> Tensor:
        """Results that start at zero, in the type that sums of `dtype` are formed in."""
        sums = self.results(working_type(dtype), name)
        sums[...] = 0
        return sums

    def collect(self, results: Tensor, shape: tuple[int, ...], mapping: Mapping | None = None) -> Tensor:
        out = empty(shape, results.dtype, mapping or spread(shape), results.name)
        whole, local, lengths = self._runs(np.arange(self._rows * self._block[0]))
        copy_runs(results, out, local, whole, lengths)
        return out

    def _runs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each strip of these rows starts in the whole tensor and in the tiles' copy, and its length."""
        left = np.arange(self._strips)[:, None] * self._strip
        local = np.arange(self._strips * len(rows)).reshape(self._strips, -1) * self._strip
        return rows * self._width + left, local, np.minimum(self._strip, self._width - left)

    def _mapping(self, bands: np.ndarray) -> Mapping:
        """For rows in these ascending bands, strip after strip."""
        return counts(np.tile(np.bincount(bands, minlength=self._band[-1] + 1), self._strips))

    def _table(self, values: np.ndarray, bands: np.ndarray, name: str) -> Tensor:
        return tensor(np.concatenate([values] * self._strips), _index_type(values), self._mapping(bands), name)


def _index_type(values: np.ndarray) -> Any:
    return np.uint16 if values.max(initial=0) < 1 << 16 else np.int32


def _expanded(blocks: np.ndarray, size: int) -> np.ndarray:
    return (blocks[:, None] * size + np.arange(size)).ravel()
