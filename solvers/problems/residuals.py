"""Residuals of the user's system, with a bound on their own rounding errors.

In floating point, b - A x can come out as 0 where it is far from that: if x is 1e16, the products swallow b. So a
verdict rests on |r| + e, where r is computed in the host's widest type and e is the standard bound on the error of a
sum of m products, (m + 1) eps (|b| + |A| |x|) (Higham, "Accuracy and stability of numerical algorithms", 3.1). Where e
is not negligible, rows are computed again in exact fractions.

This is a stage: each block of rows gives only the norms of its part.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ipusim.runtime.stages import Held

from .blocks import RowBlocks, blocks_of, unchecked_csr
from .sources import HostMatrix, HostVector, RowSums

_WIDE = np.longdouble
_EPSILON = np.finfo(_WIDE).eps
# Wide copies are made for this many entries or elements at a time.
_STRETCH = 1 << 17
# An error bound below this share of the residual is left as it is.
_NEGLIGIBLE = 1e-3
# Fractions take about 5 microseconds for each entry.
_MAX_EXACT_ENTRIES = 20_000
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
    is_b: bool
    """Whether the residual is b itself, so that the ratio is exactly 1."""

    @staticmethod
    def joined(parts: Sequence["Residual"]) -> "Residual":
        names = "bounds", "b", "terms", "scaled_bounds", "scaled_b"
        norms = {name: Norms.joined([getattr(part, name) for part in parts]) for name in names}
        return Residual(**norms, is_b=all(part.is_b for part in parts))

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
    held_x = workers.hold(x) if np.any(x) else None
    work = partial(_of_block, blocks, held_x, workers.hold(b), workers.hold(row_sizes))
    return Residual.joined(workers.ask("check the residual", work, blocks.count))


def safe_norm(vector: np.ndarray, order: float = 2) -> float:
    """A norm whose squares neither overflow nor vanish."""
    with np.errstate(over="ignore"):
        return float(Norms.of(np.ravel(vector)).in_order(order))


def _of_block(
    A: RowBlocks,
    held_x: Held[np.ndarray | float] | None,
    held_b: Held[HostVector],
    row_sizes: Held[np.ndarray | None],
    number: int,
) -> Residual:
    """With no x, it is 0."""
    span = A.span(number)
    whole_b = held_b.get()
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(whole_b, RowSums):
            b = A.row_sums(number, whole_b.c)
        else:
            b = np.broadcast_to(whole_b, A.shape[0])[span]
        sizes_of_b = bounds = terms = np.abs(b)
        if held_x:
            bounds, terms = _bounds_and_terms(A.block(number), np.broadcast_to(held_x.get(), A.shape[1]), b)
        scaled = plain = Norms.of(bounds), Norms.of(b)
        if (exponents := row_sizes.get()) is not None:
            factors = np.ldexp(_WIDE(1), -exponents[span])
            scaled = Norms.of(factors * bounds), Norms.of(factors * b)
        return Residual(*plain, Norms.of(terms), *scaled, is_b=np.array_equal(bounds, sizes_of_b))


def _bounds_and_terms(block: sparse.csr_array, x: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Only the stretch of x that the block reads is widened.
    lowest = block.indices.min(initial=len(x) - 1)
    wide = x[lowest : block.indices.max(initial=lowest) + 1].astype(_WIDE)
    magnitudes = np.abs(wide)
    sizes = np.empty(len(b), _WIDE)
    terms = np.empty(len(b), _WIDE)
    edges = np.searchsorted(block.indptr, np.arange(_STRETCH, block.nnz, _STRETCH))
    for first, end in zip([0, *edges], [*edges, len(b)], strict=True):
        starts = block.indptr[first : end + 1]
        entries = slice(starts[0], starts[-1])
        arrays = block.data[entries].astype(_WIDE), block.indices[entries] - lowest, starts - starts[0]
        stretch = unchecked_csr(*arrays, (end - first, len(wide)))
        sizes[first:end] = np.abs(b[first:end] - stretch @ wide)
        np.abs(stretch.data, out=stretch.data)
        terms[first:end] = np.abs(b[first:end]) + stretch @ magnitudes
    errors = (np.diff(block.indptr) + 2) * (_EPSILON * terms + np.finfo(_WIDE).smallest_normal)
    bounds = sizes + errors
    if not Norms.of(errors).two <= _NEGLIGIBLE * Norms.of(sizes).two and np.isfinite(wide).all():
        _make_exact(bounds, errors, block, x, b)
    return bounds, terms


def _rounded_up(value: np.longdouble) -> float:
    with np.errstate(over="ignore"):
        rounded = float(value * _UPWARDS)
    return math.nextafter(rounded, math.inf) if value else 0.0


def _make_exact(bounds: np.ndarray, errors: np.ndarray, A: sparse.csr_array, x: np.ndarray, b: np.ndarray) -> None:
    """Replace the bounds of the rows whose `errors` are largest, as far as the budget goes."""
    # Where the budget covers but a small share of the rows, it would not change the norm, unless they stand out.
    rows = np.flatnonzero(errors > _NEGLIGIBLE * errors.max()) if A.nnz > _MAX_EXACT_ENTRIES else np.arange(len(b))
    if np.diff(A.indptr)[rows].sum() > _MAX_EXACT_ENTRIES:
        return
    for row in rows.tolist():
        entries = slice(A.indptr[row], A.indptr[row + 1])
        pairs = zip(A.data[entries].tolist(), x[A.indices[entries]].tolist(), strict=True)
        exact = abs(Fraction(b[row]) - sum(Fraction(value) * Fraction(unknown) for value, unknown in pairs))
        if exact < np.finfo(np.float64).max:
            nearest = float(exact)
            bounds[row] = min(bounds[row], nearest if nearest >= exact else math.nextafter(nearest, math.inf))
