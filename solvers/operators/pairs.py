"""Complex arithmetic on the tiles, for the real form of a complex system. An IPU has no complex type."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.dsl import In, Out, bool_, codelet, worker_range
from ipusim.ir.sources import Ragged

from ..tiling.patterns import segment_starts
from .columns import Vector, choose, dot, joined, parts
from .matrix import Matrix


@dataclass(frozen=True)
class Complex:
    """A complex number, or one for each right-hand side."""

    real: Any
    imag: Any

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Complex") -> "Complex":
        real = self.real * other.real - self.imag * other.imag
        return Complex(real, self.real * other.imag + self.imag * other.real)

    def scaled(self, factor: Any) -> "Complex":
        return Complex(self.real * factor, self.imag * factor)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def square_size(self) -> Any:
        return self.real * self.real + self.imag * self.imag

    def is_zero(self) -> Any:
        return (self.real == 0) & (self.imag == 0)

    def assign(self, other: "Complex") -> None:
        self.real[...] = other.real
        self.imag[...] = other.imag

    def over(self, other: "Complex") -> "Complex":
        """The quotient, or 0 where that is infinite or undefined."""
        # The divisor's parts are brought near 1 first, since their squares may be out of range.
        largest = np.maximum(np.abs(other.real), np.abs(other.imag))
        exists = largest > 0
        inverse = 1 / choose(exists, largest, 1)
        divisor = other.scaled(inverse)
        value = (self * divisor.conjugate()).scaled(inverse / choose(exists, divisor.square_size(), 1))
        exists = exists & np.isfinite(value.real) & np.isfinite(value.imag)
        return Complex(choose(exists, value.real, 0), choose(exists, value.imag, 0))


class Pairs:
    """Where the two parts of each element lie in the vectors of a real form. They must share a tile."""

    def __init__(self, A: Matrix) -> None:
        self._A = A
        distribution = A.distribution
        partners = distribution.positions[distribution.order ^ 1] - segment_starts(distribution.counts)
        self._partners = A.indices(Ragged(partners, distribution.counts), "other parts")
        self._is_real = A.constant(Ragged(distribution.order % 2 == 0, distribution.counts), bool_, "real parts")

    def factor(self, v: Vector) -> "Factor":
        turned = self._A.vector_like(v, v.dtype, "imaginary multiple")
        _times_i(parts(turned), parts(v), self._partners, self._is_real)
        return Factor(v, turned)

    def conjugate(self, v: Any) -> Any:
        columns = [choose(self._is_real, column, -column) for column in parts(v)]
        return joined(columns)


@dataclass(frozen=True)
class Factor:
    """A vector v beside i v, from which its complex multiples and inner products follow. v must not change."""

    vector: Any
    turned: Any

    def times(self, number: Complex) -> Any:
        return number.real * self.vector + number.imag * self.turned

    def dot(self, other: Vector) -> Complex:
        """The inner product in which v is conjugated."""
        return Complex(dot(self.vector, other), dot(self.turned, other))


@codelet(kind="workers")
def _times_i(outs: Out, vectors: In, partners: In, is_real: In) -> None:
    for i in worker_range(len(partners)):
        for out, vector in zip(outs, vectors, strict=True):
            other = vector[partners[i]]
            out[i] = -other if is_real[i] else other
