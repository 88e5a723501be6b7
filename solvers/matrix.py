"""Sparse matrices on the tiles: their storage, the halo exchange and the product with a vector."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ipusim.dsl import (
    In,
    InOut,
    Out,
    Tensor,
    codelet,
    copy_blocks,
    counts,
    empty,
    float32,
    stage,
    tensor,
    worker_range,
    workers,
)
from ipusim.ir.sources import PatternSource, Ragged
from ipusim.ir.types import DType, promote, smallest_index_type

from .tiling.patterns import Patterns, Rows, Values
from .tiling.schedule import Schedule, level_schedule

Updates = Iterator[tuple[Tensor, Any]]
"""Tensors with the new initial data that they are to get."""


class RowIndex(NamedTuple):
    columns: Tensor
    starts: Tensor


class ValueTensors(NamedTuple):
    diagonal: Tensor | None
    local: Tensor
    boundary: Tensor


class Matrix:
    """A sparse matrix inside a `Program`. Its vectors hold each tile's own rows; halos are handled here.

    Tensors are made when first needed, so a tile pays only for what the solvers use. Values that float32 holds
    exactly are stored in float32 alone, unless the matrix is `changeable`.
    """

    def __init__(self, name: str, patterns: Patterns, values: Values, changeable: bool = False) -> None:
        self.name, self.patterns = name, patterns
        self._values = values
        self._is_float32 = not changeable and values.are_float32()
        self._value_tensors: dict[DType, ValueTensors] = {}
        self.mapping = counts(patterns.on_tiles(patterns.local.counts))
        self._halo_counts = patterns.on_tiles(patterns.halo_counts)
        self.rows = int(patterns.on_tiles(patterns.local.counts).sum())
        self.spectral_radius: Tensor | None = None
        """An upper estimate for D^-1 A, if the set-up on the host has one."""

    def vector(self, dtype: DType, name: str) -> Tensor:
        """An unwritten vector with an element for each row."""
        return empty((self.rows,), dtype, self.mapping, name)

    def diagonal(self, dtype: DType) -> Tensor:
        diagonal = self.values(dtype).diagonal
        assert diagonal is not None
        return diagonal

    def __matmul__(self, x: Tensor) -> Tensor:
        return self.multiply(x, x.dtype)

    def multiply(self, x: Tensor, dtype: DType, out: Tensor | None = None) -> Tensor:
        """A x, with the matrix and the arithmetic in `dtype`."""
        with stage("spmv"):
            y = self.vector(dtype, f"{self.name} product") if out is None else out
            diagonal, local, boundary = self.values(dtype)
            boundary_part = (boundary, *self._boundary_index)
            spmv(y, x, self.halo_of(x), diagonal, (local, *self.local_index), boundary_part, self._boundary_rows, dtype)
        return y

    def residual(self, x: Tensor, b: Tensor) -> Tensor:
        """b - A x in the wider of their types, against the matrix in that type."""
        return b - self.multiply(x, promote(x.dtype, b.dtype))

    def subtract_boundary(self, y: Tensor, x: Tensor) -> None:
        """y -= the part of A x that comes from other tiles."""
        boundary = (self.values(y.dtype).boundary, *self._boundary_index)
        subtract_boundary(y, self.halo_of(x), boundary, self._boundary_rows)

    def halo_of(self, x: Tensor) -> Tensor:
        halo = empty((int(self._halo_counts.sum()),), x.dtype, counts(self._halo_counts), f"{self.name} halo")
        blocks = self.patterns.halo_blocks
        if len(blocks):
            copy_blocks(x, halo, blocks.source, blocks.target, blocks.length, halo=True)
        return halo

    def values(self, dtype: DType) -> ValueTensors:
        dtype = float32 if self._is_float32 else dtype
        if dtype not in self._value_tensors:
            arrays = zip(self._arrays(self._values), ("diagonal", "values", "boundary values"), strict=True)
            made: list[Any] = [part and self.constant(part, dtype, name) for part, name in arrays]
            self._value_tensors[dtype] = ValueTensors(*made)
        return self._value_tensors[dtype]

    def updates(self, values: Values) -> Updates:
        for tensors in self._value_tensors.values():
            for target, part in zip(tensors, self._arrays(values), strict=True):
                if target is not None and part is not None:
                    yield target, part.data

    @cached_property
    def local_index(self) -> RowIndex:
        return self.row_index(self.patterns.local, "local")

    @cached_property
    def schedule(self) -> Schedule:
        return level_schedule(self.patterns)

    @cached_property
    def row_order(self) -> Tensor:
        return self.indices(self.schedule.order, "row order")

    @cached_property
    def level_starts(self) -> Tensor:
        return self.indices(self.schedule.level_starts, "level starts")

    @cached_property
    def lower_lengths(self) -> Tensor:
        return self.indices(self.schedule.lower_lengths, "lower lengths")

    def row_index(self, rows: Rows, name: str) -> RowIndex:
        columns = self.indices(rows.per_entry(rows.columns), f"{name} columns")
        return RowIndex(columns, self.indices(rows.local_starts(), f"{name} row starts"))

    def indices(self, arrays: Ragged, name: str) -> Tensor:
        return self.constant(arrays, smallest_index_type(int(arrays.data.max(initial=0))), name)

    def constant(self, arrays: Ragged, dtype: DType, name: str) -> Tensor:
        """A tensor that gives each tile its pattern's array."""
        sizes, data = self.patterns.on_tiles(arrays.counts), self.source(arrays, dtype)
        # Persistent, because the first use may be inside a loop, and the tensor is to outlive that.
        return tensor(data, dtype, counts(sizes), f"{self.name} {name}", shape=(int(sizes.sum()),), persistent=True)

    def source(self, arrays: Ragged, dtype: DType) -> np.ndarray | PatternSource:
        stored, shared = dtype.encode(arrays.data), self.patterns.pattern_of_tile
        return stored if shared is None else PatternSource(Ragged(stored, arrays.counts), shared)

    def scratch(self, pattern_counts: np.ndarray, dtype: DType, name: str) -> Tensor:
        sizes = self.patterns.on_tiles(pattern_counts)
        return empty((int(sizes.sum()),), dtype, counts(sizes), name)

    @cached_property
    def _boundary_index(self) -> RowIndex:
        return self.row_index(self.patterns.boundary, "boundary")

    @cached_property
    def _boundary_rows(self) -> Tensor:
        return self.indices(Ragged(self.patterns.boundary_rows, self.patterns.boundary.counts), "boundary rows")

    def _arrays(self, values: Values) -> tuple[Ragged | None, Ragged, Ragged]:
        diagonal = None if values.diagonal is None else self.patterns.per_row(values.diagonal)
        return diagonal, self.patterns.local.per_entry(values.local), self.patterns.boundary.per_entry(values.boundary)


@codelet(kind="supervisor")
def spmv(y: Out, x: In, halo: In, diagonal: In, local: In, boundary: In, boundary_rows: In, real: DType) -> None:
    def plus_row(total: Any, rows: Any, k: int, vector: In) -> Any:
        values, columns, starts = rows
        for entry in range(starts[k], starts[k + 1]):
            total += real(values[entry]) * real(vector[columns[entry]])
        return total

    for _ in workers():
        for i in worker_range(len(y)):
            y[i] = plus_row(real(0) if diagonal is None else real(diagonal[i]) * real(x[i]), local, i, x)
    for _ in workers():
        for k in worker_range(len(boundary_rows)):
            i = boundary_rows[k]
            y[i] = plus_row(y[i], boundary, k, halo)


@codelet(kind="workers")
def subtract_boundary(y: InOut, halo: In, boundary: In, rows: In) -> None:
    values, columns, starts = boundary
    for k in worker_range(len(rows)):
        y[rows[k]] = minus_products(y[rows[k]], values, columns, halo, starts[k], starts[k + 1])


def minus_products(total: Any, values: In, columns: In, x: In, first: int, last: int) -> Any:
    """For codelets: `total` less the products of entries `first` to `last` with x."""
    for entry in range(first, last):
        total -= values[entry] * x[columns[entry]]
    return total
