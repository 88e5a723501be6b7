"""Scaling on the tiles, by powers of two: of a matrix, whose scaled copy follows it, and of vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.dsl import Tensor, bitcast, float32, float64, int32, int64, tensor

from ..problems.scaling import Scaling
from .columns import Vector, cast, each
from .entries import Entries
from .matrix import Matrix
from .storage import Updates

# Factors beyond 2 to this power are kept in float64.
_FLOAT32_EXPONENTS = 100


class ScaledCopy:
    """The `matrix` 2^R P A 2^C on the vectors of A, and the way to and from its right-hand sides and solutions.

    `choose` gives the scaling for a matrix on the host. When the program changes A's values, the copy gets them too,
    with the same factors.
    """

    def __init__(self, A: Matrix, choose: Callable[[sparse.csr_array], Scaling], first: Scaling | None = None) -> None:
        self._original = A
        self._choose = choose
        self.scaling = first or choose(A.to_host())
        self.matrix = A.rescaled(self.scaling)
        largest = max(np.abs(self.scaling.rows).max(), np.abs(self.scaling.columns).max())
        dtype = float32 if largest <= _FLOAT32_EXPONENTS else float64
        self.row_factors, self.column_factors = (
            tensor(factors, dtype, A.mapping, f"{A.name} scaling", persistent=True) for factors in self._factors()
        )
        self.matrix.storage.follow(A.storage, self._follow)

    def right_hand_side(self, b: Vector) -> Any:
        return each(self._permuted, b) * self.row_factors

    def first_guess(self, x: Vector) -> Any:
        return x * (1 / self.column_factors)

    def solution(self, x: Vector) -> Any:
        return x * self.column_factors

    def updates(self) -> Updates:
        """Scale afresh, now that the host has new values for A."""
        values = self._original.to_host()
        self.scaling = self._choose(values)
        yield from self.matrix.reload(self.scaling.apply(values), self._original.scaling.then(self.scaling))
        yield from zip((self.row_factors, self.column_factors), self._factors(), strict=True)

    def learn(self) -> None:
        """Let the host know the copy's values, once it has learnt those that the tiles gave A."""
        scaled = self.scaling.apply(self._original.to_host())
        self.matrix.learn(self.matrix.host.stored().with_values(scaled).values())

    def _factors(self) -> list[np.ndarray]:
        A = self._original
        exponents = self.scaling.rows, self.scaling.columns
        return [np.ldexp(np.ones(A.rows), side)[A.distribution.order] for side in exponents]

    def _permuted(self, b: Tensor) -> Tensor:
        if self.scaling.row_order is None:
            return b
        A = self._original
        permuted = A.vector(b.dtype, b.name)
        permuted[...] = b[A.distribution.positions[self.scaling.row_order[A.distribution.order]]]
        return permuted

    def _follow(self, entries: Entries) -> None:
        A = self._original
        if self.scaling.row_order is None:
            scaled = entries * A.by_row(self.row_factors) * A.by_column(self.column_factors)
        else:
            moved = A.rows_moved(entries, self.scaling.row_order, self.matrix)
            scaled = moved * self.matrix.by_row(self.row_factors) * self.matrix.by_column(self.column_factors)
        self.matrix.storage.set(*cast(scaled, entries.dtype).parts)


def largest_power(v: Tensor) -> Tensor:
    """The largest power of two that is at most the largest element's size. It is 0 if that is 0 or subnormal."""
    if v.dtype == float64:
        return bitcast(bitcast(np.abs(v).max(), int64) & (0x7FF << 52), float64)
    return bitcast(bitcast(np.abs(cast(v, float32)).max(), int32) & (0xFF << 23), float32)
