"""Where a sparse matrix has entries, as tensors of indices, and the halo exchange that goes with that."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ipusim.dsl import DType, Source, Tensor, counts, empty, tensor
from ipusim.dsl.library import fill_halo
from ipusim.ir.sources import PatternSource, Ragged
from ipusim.ir.types import smallest_index_type
from ipusim.runtime.spread import Spread, SpreadSource

from ..tiling.patterns import Patterns, Rows
from ..tiling.schedule import Schedule, level_schedule
from .base import LinearMap

_Made = TypeVar("_Made")


class RowIndex(NamedTuple):
    columns: Tensor
    starts: Tensor


def _made_once(make: Callable[[Any], _Made]) -> _Made:
    """A property that is made when it is first needed, and then shared by all matrices of one structure."""

    @functools.wraps(make)
    def get(structure: "Structure") -> _Made:
        if make.__name__ not in structure._made:
            structure._made[make.__name__] = make(structure)
        made: _Made = structure._made[make.__name__]
        return made

    return property(get)  # type: ignore[return-value]


class Structure(LinearMap):
    """The part of a `Matrix` that its values do not affect. A tile pays only for the tensors that are used."""

    def __init__(self, name: str, patterns: Patterns) -> None:
        self.name = name
        self.patterns = patterns
        self.rows_per_tile = patterns.on_tiles(patterns.local.counts)
        self.rows = int(self.rows_per_tile.sum())
        self.mapping = counts(self.rows_per_tile)
        self._made: dict[str, Any] = {}

    def halo_of(self, x: Tensor) -> Tensor:
        """Each tile's copy of the elements of x that its rows need from other tiles."""
        halo = self.scratch(self.patterns.halo_counts, x.dtype, f"{self.name} halo")
        blocks = self.patterns.halo_blocks
        if len(blocks):
            fill_halo(x, halo, blocks)
        return halo

    @_made_once
    def local_index(self) -> RowIndex:
        """The columns and row starts of the entries whose column is on the row's own tile."""
        return self.row_index(self.patterns.local, "local")

    @_made_once
    def boundary_index(self) -> RowIndex:
        """The same for the entries whose column is on another tile, and so in the halo."""
        return self.row_index(self.patterns.boundary, "boundary")

    @_made_once
    def boundary_rows(self) -> Tensor:
        """Each tile's rows that have entries in the halo."""
        return self.indices(Ragged(self.patterns.boundary_rows, self.patterns.boundary_row_counts), "boundary rows")

    @_made_once
    def ranks(self) -> Tensor:
        """Each row's place among its tile's rows in the user's order."""
        return self.indices(self.patterns.per_row(self.patterns.ranks), "ranks")

    @_made_once
    def schedule(self) -> Schedule:
        """Each tile's rows in levels. The rows of one level can be swept at the same time."""
        return level_schedule(self.patterns)

    @_made_once
    def row_order(self) -> Tensor:
        """Each tile's rows in the order of the `schedule`."""
        return self.indices(self.schedule.order, "row order")

    @_made_once
    def level_starts(self) -> Tensor:
        """Where each level starts in `row_order`."""
        return self.indices(self.schedule.level_starts, "level starts")

    @_made_once
    def lower_lengths(self) -> Tensor:
        """How many of each row's local entries lie left of the diagonal."""
        return self.indices(self.schedule.lower_lengths, "lower lengths")

    def row_index(self, rows: Rows, name: str) -> RowIndex:
        """The columns and row starts of these rows, as tensors."""
        columns = self.indices(rows.per_entry(rows.columns), f"{name} columns")
        starts = self.indices(rows.local_starts(), f"{name} row starts")
        return RowIndex(columns, starts)

    def indices(self, arrays: Ragged, name: str) -> Tensor:
        """A constant tensor with each tile's indices, in the narrowest type that holds them."""
        largest = int(arrays.data.max(initial=0))
        return self.constant(arrays, smallest_index_type(largest), name)

    def constant(self, arrays: Ragged, dtype: DType, name: str) -> Tensor:
        """A tensor that gives each tile its pattern's array."""
        sizes = self.patterns.on_tiles(arrays.counts)
        data = self.source(arrays, dtype)
        # Persistent, because the first use may be inside a loop, and the tensor is to outlive that.
        return tensor(data, dtype, counts(sizes), f"{self.name} {name}", shape=(int(sizes.sum()),), persistent=True)

    def source(self, arrays: Ragged, dtype: DType) -> np.ndarray | Source:
        """Each tile's array in the form that `tensor` takes as its data."""
        if isinstance(arrays.data, Spread):
            return SpreadSource(arrays.data, arrays.offsets, dtype)
        if self.patterns.pattern_of_tile is None:
            return arrays.data
        return PatternSource(Ragged(dtype.encode(arrays.data), arrays.counts), self.patterns.pattern_of_tile)

    def scratch(self, pattern_counts: np.ndarray, dtype: DType, name: str) -> Tensor:
        """Unwritten memory with this many elements on the tiles of each pattern."""
        sizes = self.patterns.on_tiles(pattern_counts)
        return empty((int(sizes.sum()),), dtype, counts(sizes), name)
