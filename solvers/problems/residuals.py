"""The true residual of the user's system, as a stage in which each block of rows gives only the norms of its part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ipusim.runtime.stages import Held

from .blocks import RowBlocks, blocks_of, row_sums
from .row_residuals import bounds_and_terms
from .sources import HostMatrix, HostVector, RowSums

_WIDE = np.longdouble
# Temporary copies are made for this many elements at a time.
_STRETCH = 1 << 17
# Covers the rounding of the norms and of their quotient.
_UPWARDS = 1 + 2.0**-44


class Norms(NamedTuple):
    """The norms of a vector, in a type in which they neither overflow nor vanish."""

    one: np.longdouble
    two: np.longdouble
    largest: np.longdouble

    @staticmethod
    def of(vector: np.ndarray) -> "Norms":
        if len(vector) > _STRETCH:
            starts = range(0, len(vector), _STRETCH)
            return Norms.joined([Norms.of(vector[start : start + _STRETCH]) for start in starts])
        sizes = np.abs(vector)
        largest = _WIDE(sizes.max())
        if not 0 < largest < np.inf:
            return Norms(largest, largest, largest)
        scaled = (sizes / sizes.dtype.type(largest)).astype(np.float64, copy=False)
        return Norms(largest * scaled.sum(), largest * np.sqrt(np.square(scaled).sum()), largest)

    @staticmethod
    def joined(parts: Sequence["Norms"]) -> "Norms":
        ones, twos, largest = np.array(parts, _WIDE).T
        return parts[0] if len(parts) == 1 else Norms(ones.sum(), Norms.of(twos).two, largest.max())

    def in_order(self, order: float) -> np.longdouble:
        return {1: self.one, 2: self.two, np.inf: self.largest}[order]


@dataclass(frozen=True)
class Residual:
    """The norms of numbers that are at least |b - A x| and close to it, of b, and of the terms |b| + |A| |x|.

    Those that are `scaled` come after each row is divided by its size.
    """

    bounds: Norms
    b: Norms
    terms: Norms
    scaled_bounds: Norms
    scaled_b: Norms
    is_b: bool = False
    """Whether the residual is b itself, so that the ratio is exactly 1."""

    @staticmethod
    def joined(parts: Sequence["Residual"]) -> "Residual":
        names = "bounds", "b", "terms", "scaled_bounds", "scaled_b"
        norms: dict[str, Any] = {name: Norms.joined([getattr(part, name) for part in parts]) for name in names}
        return replace(parts[0], **norms)

    @property
    def at_zero(self) -> "Residual":
        """That of x = 0 in the same system."""
        return replace(self, bounds=self.b, terms=self.b, scaled_bounds=self.scaled_b, is_b=True)

    @property
    def is_finite(self) -> bool:
        return bool(self.bounds.largest <= np.finfo(np.float64).max)

    def relative(self, order: float = 2, scaled: bool = False) -> float:
        """At least ||r|| / ||b||, or ||r|| if b is 0."""
        if self.is_b:
            return float(self.b.largest > 0)
        bounds, b = (self.scaled_bounds, self.scaled_b) if scaled else (self.bounds, self.b)
        return _rounded_up(bounds.in_order(order) / (b.in_order(order) or 1))

    def norm(self, order: float = 2) -> float:
        """At least ||r||."""
        return _rounded_up(self.bounds.in_order(order))

    def b_norm(self, order: float = 2) -> float:
        with np.errstate(over="ignore"):
            return float(self.b.in_order(order))

    @property
    def floor(self) -> float:
        """About the relative residual that merely rounding the exact solution to float64 leaves."""
        return float(2.0**-55 * self.terms.two / (self.b.two or 1))


def residual_of(A: HostMatrix, x: np.ndarray | float, b: HostVector, row_sizes: np.ndarray | None = None) -> Residual:
    """`row_sizes` are the powers of two by which the scaled norms divide the rows."""
    blocks = blocks_of(A)
    workers = blocks.workers
    held_x = workers.hold(np.ascontiguousarray(np.broadcast_to(x, A.shape[1]), np.float64))
    work = partial(_of_block, blocks, held_x, workers.hold(b), workers.hold(row_sizes))
    residual = Residual.joined(workers.ask("check the residual", work, blocks.count))
    return residual if np.any(x) else residual.at_zero


def safe_norm(vector: np.ndarray, order: float = 2) -> float:
    """A norm whose squares neither overflow nor vanish."""
    with np.errstate(over="ignore"):
        return float(Norms.of(np.ravel(vector)).in_order(order))


def _of_block(
    A: RowBlocks, x: Held[np.ndarray], held_b: Held[HostVector], row_sizes: Held[np.ndarray | None], number: int
) -> Residual:
    block = A.block(number)
    span = A.span(number)
    whole_b = held_b.get()
    if isinstance(whole_b, RowSums):
        b = row_sums(block, whole_b.c)
    else:
        b = np.ascontiguousarray(np.broadcast_to(whole_b, A.shape[0])[span], np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        bounds, terms = bounds_and_terms(block, x.get(), b)
        scaled = plain = Norms.of(bounds), Norms.of(b)
        if (exponents := row_sizes.get()) is not None:
            factors = np.ldexp(_WIDE(1), -exponents[span])
            scaled = Norms.of(factors * bounds), Norms.of(factors * b)
        return Residual(*plain, Norms.of(terms), *scaled)


def _rounded_up(value: np.longdouble) -> float:
    with np.errstate(over="ignore"):
        rounded = float(value * _UPWARDS)
    return math.nextafter(rounded, math.inf) if value else 0.0
