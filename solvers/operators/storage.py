"""The values of a matrix on the tiles: a copy for each type in which it is used."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ipusim.dsl import DType, Source, Tensor, float16, float32, float64, twofloat32
from ipusim.dsl.library import refuse_caller, reset_for_each_run
from ipusim.dsl.program import Block
from ipusim.ir.sources import Ragged

from ..tiling.patterns import Values
from .entries import Entries
from .structure import Structure
from .tracing import innermost_block

Updates = Iterator[tuple[Tensor, ArrayLike | Source]]
"""Tensors with the new data that they are to get."""

_NARROWEST_FIRST = (float16, float32, twofloat32, float64)


class ValueTensors(NamedTuple):
    diagonal: Tensor | None
    local: Tensor
    boundary: Tensor


class Storage:
    """Copies are made from the host's values when they are first needed, and are kept equal from then on.

    Values that float32 holds exactly need no wider copy, unless they are `changeable`. Once the program has `changed`
    them, the host's are out of date, so work in a type that has no copy yet uses the nearest one that there is.
    """

    def __init__(self, structure: Structure, values: Values, changeable: bool) -> None:
        self._structure = structure
        self._host_values = values
        self._is_float32 = not changeable and values.are_float32()
        self._copies: dict[DType, ValueTensors] = {}
        self.changed = False
        self.is_derived = False
        self._followers: list[Callable[[Entries], None]] = []
        self._catch_up: tuple[Block, Callable[[], None]] | None = None

    def get(self, dtype: DType) -> ValueTensors:
        if self._catch_up and self._catch_up[0].closed:
            self._catch_up_with(self._catch_up[1])
        if self._is_float32 and dtype != float16:
            dtype = float32
        if dtype not in self._copies and self.changed:
            wide_enough = _NARROWEST_FIRST[_NARROWEST_FIRST.index(dtype) :]
            dtype = next((each for each in wide_enough if each in self._copies), self.widest)
        if dtype not in self._copies:
            names = "diagonal", "values", "boundary values"
            arrays = zip(self._arrays(self._host_values), names, strict=True)
            constant = self._structure.constant
            diagonal, local, boundary = (None if part is None else constant(part, dtype, name) for part, name in arrays)
            assert local is not None and boundary is not None
            self._copies[dtype] = ValueTensors(diagonal, local, boundary)
        return self._copies[dtype]

    @property
    def widest(self) -> DType:
        return max(self._copies, key=_NARROWEST_FIRST.index, default=float32)

    def entries(self, dtype: DType) -> Entries:
        """The stored tensors themselves."""
        diagonal, local, boundary = self.get(dtype)
        assert diagonal is not None
        return Entries((diagonal, local, boundary), self._structure.patterns)

    def set(self, diagonal: Tensor, local: Tensor | None = None, boundary: Tensor | None = None) -> None:
        """Trace the writing of new values to all copies. A part that is None stays as it is."""
        self._expect_changes(diagonal.dtype)
        for copy in self._copies.values():
            for target, values in zip(copy, (diagonal, local, boundary), strict=True):
                if target is not None and values is not None:
                    reset_for_each_run(target)
                    target[...] = values
        for follow in self._followers:
            follow(self.entries(self.widest))

    def follow(self, source: "Storage", take: Callable[[Entries], None]) -> None:
        """Have `take` given all the source's entries after each change to them, and now if there has been one."""
        self.is_derived = True
        source._followers.append(take)
        if source.changed:
            self._catch_up_with(lambda: take(source.entries(source.widest)))

    def _catch_up_with(self, take: Callable[[], None]) -> None:
        """A branch or a loop may never run, so the first use after the present block has to catch up again."""
        self._catch_up = innermost_block(), take
        take()

    def _expect_changes(self, dtype: DType) -> None:
        """Make the copies that later solvers may want, while the host's values are still the right ones."""
        if self._is_float32 and dtype.itemsize > float32.itemsize:
            raise refuse_caller(
                f"'{self._structure.name}' is stored in float32 alone, which held its first values exactly, and would "
                f"round these of {dtype}. Convert them, or make it with Matrix.from_host(..., changeable=True)."
            )
        if not self.changed:
            self.get(float32)
            self.get(float64 if dtype == float64 or float64 in self._copies else twofloat32)
            self.changed = True

    def updates(self, values: Values) -> Updates:
        """The data for all copies, when the host has new values."""
        self._host_values = values
        for copy in self._copies.values():
            for target, part in zip(copy, self._arrays(values), strict=True):
                if target is not None and part is not None:
                    yield target, np.asarray(part.data)

    def _arrays(self, values: Values) -> tuple[Ragged | None, Ragged, Ragged]:
        patterns = self._structure.patterns
        diagonal = None if values.diagonal is None else patterns.per_row(values.diagonal)
        return diagonal, patterns.local.per_entry(values.local), patterns.boundary.per_entry(values.boundary)
