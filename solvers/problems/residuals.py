"""Residuals of the user's system, with a bound on their own rounding errors.

In floating point, b - A x can come out as 0 where it is far from that: if x is 1e16, the products swallow b. So a
verdict rests on |r| + e, where r is computed in the host's widest type and e is the standard bound on the error of a
sum of m products, (m + 1) eps (|b| + |A| |x|) (Higham, "Accuracy and stability of numerical algorithms", 3.1). Where e
is not negligible, rows are computed again in exact fractions.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy import sparse

from .poisson import Poisson
from .sources import HostMatrix

_WIDE = np.longdouble
_EPSILON = np.finfo(_WIDE).eps
# The wide copy of a matrix is made for this many entries at a time.
_BLOCK_ENTRIES = 1 << 20
# An error bound below this share of the residual is left as it is.
_NEGLIGIBLE = 1e-3
# Fractions take about 5 microseconds for each entry.
_MAX_EXACT_ENTRIES = 20_000
# Covers the rounding of the norms and of their quotient.
_UPWARDS = 1 + 2.0**-44


@dataclass(frozen=True)
class Residual:
    """For each row, a number that is at least |b - A x| and close to it, and the size of its terms, |b| + |A| |x|."""

    bounds: np.ndarray
    terms: np.ndarray

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.bounds.astype(np.float64)).all())

    def relative(self, b: np.ndarray, order: float = 2, exponents: np.ndarray | None = None) -> float:
        """At least ||r|| / ||b||, or ||r|| if b is 0. With `exponents`, rows are first divided by those powers of 2."""
        bounds = self.bounds
        if exponents is not None:
            bounds = np.ldexp(bounds, -exponents)
            b = np.ldexp(b.astype(_WIDE), -exponents)
        if np.array_equal(bounds, np.abs(b)):
            return float(b.any())
        return _rounded_up(_wide_norm(bounds, order) / (_wide_norm(b, order) or 1))

    def norm(self, order: float = 2) -> float:
        """At least ||r||."""
        return _rounded_up(_wide_norm(self.bounds, order))

    def floor(self, b: np.ndarray) -> float:
        """About the relative residual that merely rounding the exact solution to float64 leaves."""
        return float(2.0**-55 * _wide_norm(self.terms, 2) / (_wide_norm(b, 2) or 1))


def residual_of(A: HostMatrix, x: np.ndarray, b: np.ndarray) -> Residual:
    if not x.any():
        return Residual(np.abs(b).astype(_WIDE), np.abs(b).astype(_WIDE))
    sizes = np.empty(len(b), _WIDE)
    terms = np.empty(len(b), _WIDE)
    with np.errstate(over="ignore", invalid="ignore"):
        for rows, product, magnitude in _products(A, x):
            sizes[rows] = np.abs(b[rows] - product)
            terms[rows] = np.abs(b[rows]) + magnitude
        lengths = 7 if isinstance(A, Poisson) else np.diff(A.indptr)
        errors = (lengths + 2) * (_EPSILON * terms + np.finfo(_WIDE).smallest_subnormal)
        bounds = sizes + errors
    if np.isfinite(x).all() and not _wide_norm(errors, 2) <= _NEGLIGIBLE * _wide_norm(sizes, 2):
        _make_exact(bounds, errors, A, x, b)
    return Residual(bounds, terms)


def safe_norm(vector: np.ndarray, order: float = 2) -> float:
    """A norm whose squares neither overflow nor vanish."""
    with np.errstate(over="ignore"):
        return float(_wide_norm(vector, order))


def _wide_norm(vector: np.ndarray, order: float) -> np.longdouble:
    largest = np.abs(vector).max()
    if order == np.inf or not 0 < largest < np.inf:
        return _WIDE(largest)
    scaled = (vector / largest).astype(np.float64, copy=False)
    total = np.abs(scaled).sum() if order == 1 else np.sqrt(np.square(scaled, out=scaled).sum())
    return _WIDE(largest) * total


def _rounded_up(value: np.longdouble) -> float:
    with np.errstate(over="ignore"):
        rounded = float(value * _UPWARDS)
    return math.nextafter(rounded, math.inf) if value else 0.0


def _products(A: HostMatrix, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Stretches of rows, each with its part of A x and of |A| |x|."""
    if isinstance(A, Poisson):
        yield from A.slab_products(x, _WIDE, _BLOCK_ENTRIES)
        return
    wide = x.astype(_WIDE)
    magnitudes = np.abs(wide)
    edges = np.searchsorted(A.indptr, np.arange(_BLOCK_ENTRIES, A.nnz, _BLOCK_ENTRIES))
    for first, end in zip([0, *edges], [*edges, A.shape[0]], strict=True):
        entries = slice(A.indptr[first], A.indptr[end])
        arrays = A.data[entries].astype(_WIDE), A.indices[entries], A.indptr[first : end + 1] - A.indptr[first]
        block = sparse.csr_array(arrays, shape=(end - first, A.shape[1]))
        product = block @ wide
        np.abs(block.data, out=block.data)
        yield slice(first, end), product, block @ magnitudes


def _make_exact(bounds: np.ndarray, errors: np.ndarray, A: HostMatrix, x: np.ndarray, b: np.ndarray) -> None:
    """Replace the bounds of the rows whose `errors` are largest, as far as the budget goes."""
    # Where the budget covers but a small share of the rows, it would not change the norm, unless they stand out.
    rows = np.flatnonzero(errors > _NEGLIGIBLE * errors.max()) if A.nnz > _MAX_EXACT_ENTRIES else np.arange(len(b))
    if A.nnz * len(rows) > _MAX_EXACT_ENTRIES * len(b) or (isinstance(A, Poisson) and len(rows) < len(b)):
        return
    stored = A.tocsr()
    for row in rows.tolist():
        entries = slice(stored.indptr[row], stored.indptr[row + 1])
        pairs = zip(stored.data[entries].tolist(), x[stored.indices[entries]].tolist(), strict=True)
        exact = abs(Fraction(b[row]) - sum(Fraction(value) * Fraction(unknown) for value, unknown in pairs))
        if exact < np.finfo(np.float64).max:
            nearest = float(exact)
            bounds[row] = min(bounds[row], nearest if nearest >= exact else math.nextafter(nearest, math.inf))
