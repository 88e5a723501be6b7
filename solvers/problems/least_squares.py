"""The host's arithmetic for min ||b - A x||: scaling the columns, and checking a solution.

x is a solution exactly if the *gradient* A^T (b - A x) is 0. A verdict rests on that, computed in the host's widest
type, plus the standard bound on its rounding errors (Higham, "Accuracy and stability of numerical algorithms", 3.5).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from .scaling import Scaling
from .sources import on_pattern, with_values

_WIDE = np.longdouble
_EPSILON = np.finfo(_WIDE).eps
# A^T A is formed only if that takes at most this many multiplications for each entry of A, or is small anyway.
_MAX_WORK_PER_ENTRY = 40
_SMALL_WORK = 2e6


@dataclass(frozen=True)
class Gradient:
    """For each column, |A^T (b - A x)| lies within `errors` of `sizes`. `misfit` is ||b - A x||."""

    sizes: np.ndarray
    errors: np.ndarray
    terms: np.ndarray
    """|A^T| (|b| + |A| |x|)."""
    misfit: np.longdouble

    def at_most(self, order: float = 2, weights: np.ndarray | float = 1) -> np.longdouble:
        return wide_norm((self.sizes + self.errors) * weights, order) * (1 + 2.0**-44)

    def at_least(self, order: float = 2, weights: np.ndarray | float = 1) -> Any:
        return wide_norm(np.maximum(self.sizes - self.errors, 0) * weights, order)

    def floor(self) -> np.longdouble:
        """About the norm that merely rounding the exact solution and b to float64 leaves."""
        return wide_norm(self.terms, 2) * 2.0**-55


def gradient_of(A: sparse.csr_array, x: np.ndarray, b: np.ndarray) -> Gradient:
    wide = with_values(A, A.data.astype(_WIDE))
    magnitudes = with_values(A, np.abs(wide.data))
    row_lengths = np.diff(A.indptr)
    column_lengths = np.bincount(A.indices, minlength=A.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        r = b - wide @ x.astype(_WIDE)
        terms = np.abs(b) + magnitudes @ np.abs(x).astype(_WIDE)
        inherited = magnitudes.T @ ((row_lengths + 2) * terms) if x.any() else 0
        own = (column_lengths + 2) * (magnitudes.T @ np.abs(r))
        return Gradient(np.abs(wide.T @ r), _EPSILON * (inherited + own), magnitudes.T @ terms, wide_norm(r, 2))


def wide_norm(vector: np.ndarray, order: float) -> np.longdouble:
    """In the widest type, since the products of A and b may lie outside the range of float64."""
    largest = _WIDE(np.abs(vector).max())
    if not 0 < largest < np.inf:
        return largest
    return largest * np.linalg.norm((vector / largest).astype(np.float64), order)


def column_exponents(A: sparse.csr_array) -> np.ndarray:
    """The power of two of each column's norm. A column of zeros gets the largest."""
    largest = np.zeros(A.shape[1])
    np.maximum.at(largest, A.indices, np.abs(A.data))
    rough = np.frexp(largest)[1]
    squares = np.bincount(A.indices, np.ldexp(A.data, -rough[A.indices]) ** 2, A.shape[1])
    exponents = rough + np.frexp(np.sqrt(squares))[1]
    return np.where(largest > 0, exponents, exponents[largest.argmax()])


def column_scaling(A: sparse.csr_array, kind: str) -> Scaling:
    """For the config key `scaling`. Factors for the rows would change the problem."""
    if kind == "match":
        raise InputError('"scaling": "match" is for square systems. For least squares, use "equilibrate" or "none".')
    exponents = column_exponents(A)
    return Scaling(columns=-exponents if kind == "equilibrate" else np.full(len(exponents), -exponents.max()))


def has_sparse_normal_matrix(A: sparse.csr_array) -> bool:
    work = np.square(np.diff(A.indptr), dtype=np.float64).sum()
    return bool(work <= max(_MAX_WORK_PER_ENTRY * A.nnz, _SMALL_WORK))


def normal_matrix(A: sparse.csr_array) -> sparse.csr_array:
    """A^T A, for a preconditioner. Its pattern depends on A's alone, and a column of zeros gets a diagonal of 1."""
    if not has_sparse_normal_matrix(A):
        raise InputError(
            f"This preconditioner needs the entries of A^T A, which a row of {np.diff(A.indptr).max():,} entries "
            "makes too dense to form. Use Jacobi, Chebyshev or none."
        )
    ones = with_values(A, np.ones(A.nnz))
    pattern = sparse.csr_array(ones.T @ ones + sparse.eye_array(A.shape[1])).sorted_indices()
    product = A.T @ A
    filled = sparse.csr_array(product + sparse.diags_array(1.0 * (product.diagonal() == 0))).sorted_indices()
    return on_pattern(filled, pattern)
