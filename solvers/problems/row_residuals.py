"""Bounds on the residual of each row of a block, which allow for their own rounding errors.

In floating point, b - A x can come out as 0 where it is far from that: if x is 1e16, the products swallow b. So a bound
is |r| + e. Here r is summed as if in twice the precision, and for a row of m entries e is eps |r| + (m eps)^2 t, where
t is the size of its terms, |b| + |A| |x| (Ogita, Rump and Oishi 2005, algorithm Dot2). Numbers too large or too small
for that are summed in the host's widest type, with e = m eps t (Higham, "Accuracy and stability of numerical
algorithms", 3.1). Where e is not negligible, rows are computed again in exact fractions.
"""

import math
from fractions import Fraction

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled

from .blocks import unchecked_csr

_EPSILON = np.finfo(np.float64).eps
# Multiplying by this splits a number in two halves whose products are exact (Dekker 1971).
_SPLITTER = 134217729.0
# Between these sizes, neither a product nor its rounding error leaves the range of float64.
_SMALLEST_SAFE = 1e-120
_LARGEST_SAFE = 1e120
# An error bound below this share of the residual is left as it is.
_NEGLIGIBLE = 1e-3
# Fractions take about 5 microseconds for each entry.
_MAX_EXACT_ENTRIES = 20_000


def bounds_and_terms(A: sparse.csr_array, x: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, a number that is at least |b - A x| and close to it, and the size of its terms."""
    sizes = np.empty(len(b))
    terms = np.empty(len(b))
    counts = np.diff(A.indptr) + 2.0
    if _sum_compensated(A.indptr, A.indices, A.data, x, b, sizes, terms):
        errors = 2 * _EPSILON * sizes + (counts * _EPSILON) ** 2 * terms
    else:
        sizes, terms = _sum_wide(A, x, b)
        wide = np.finfo(np.longdouble)
        errors = counts * (wide.eps * terms + wide.smallest_normal)
    bounds = sizes + errors
    # A small system is made exact wherever there is doubt, since the row-scaled residual weighs its small rows up.
    doubtful = np.flatnonzero(errors > _NEGLIGIBLE * (sizes if A.nnz <= _MAX_EXACT_ENTRIES else sizes.mean()))
    if len(doubtful) and np.isfinite(x).all():
        _make_exact(bounds, doubtful[np.argsort(-errors[doubtful], kind="stable")], A, x, b)
    return bounds, terms


def _sum_wide(A: sparse.csr_array, x: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    wide_x = x.astype(np.longdouble)
    wide = unchecked_csr(A.data.astype(np.longdouble), A.indices, A.indptr, A.shape)
    sizes = np.abs(b - wide @ wide_x)
    np.abs(wide.data, out=wide.data)
    return sizes, np.abs(b) + wide @ np.abs(wide_x)


def _make_exact(bounds: np.ndarray, rows: np.ndarray, A: sparse.csr_array, x: np.ndarray, b: np.ndarray) -> None:
    """Replace the bounds of the first of these rows, as far as the budget goes."""
    spent = np.cumsum(np.diff(A.indptr)[rows] + 1)
    for row in rows[spent <= _MAX_EXACT_ENTRIES].tolist():
        entries = slice(A.indptr[row], A.indptr[row + 1])
        pairs = zip(A.data[entries].tolist(), x[A.indices[entries]].tolist(), strict=True)
        exact = abs(Fraction(b[row]) - sum(Fraction(value) * Fraction(unknown) for value, unknown in pairs))
        if exact < np.finfo(np.float64).max:
            nearest = float(exact)
            bounds[row] = min(bounds[row], nearest if nearest >= exact else math.nextafter(nearest, math.inf))


@compiled
def _sum_compensated(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    x: np.ndarray,
    b: np.ndarray,
    sizes: np.ndarray,
    terms: np.ndarray,
) -> bool:
    """Gives whether all numbers were of safe sizes. If not, it has stopped."""
    for row in range(len(b)):
        total = b[row]
        lost = 0.0
        size = abs(total)
        if not _is_safe(total):
            return False
        for entry in range(indptr[row], indptr[row + 1]):
            value = -data[entry]
            unknown = x[indices[entry]]
            if not (_is_safe(value) and _is_safe(unknown)):
                return False
            product = value * unknown
            new_total = total + product
            # What the sum has rounded away (Knuth), and what the product has.
            added = new_total - total
            lost += (total - (new_total - added)) + (product - added) + _product_error(value, unknown, product)
            total = new_total
            size += abs(product)
        sizes[row] = abs(total + lost)
        terms[row] = size
    return True


@compiled
def _is_safe(number: float) -> bool:
    return (abs(number) > _SMALLEST_SAFE and abs(number) < _LARGEST_SAFE) or number == 0


@compiled
def _product_error(left: float, right: float, product: float) -> float:
    left_high = _SPLITTER * left - (_SPLITTER * left - left)
    right_high = _SPLITTER * right - (_SPLITTER * right - right)
    left_low = left - left_high
    right_low = right - right_high
    return ((left_high * right_high - product) + left_high * right_low + left_low * right_high) + left_low * right_low
