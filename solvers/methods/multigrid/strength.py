"""Measures of how strongly two unknowns are coupled. Each gives a size, at least 0, for every stored entry."""

from typing import Literal

import numpy as np
from scipy import sparse

from ...problems.scaling import row_maxima
from ...problems.sources import rows_of_entries, with_values
from .algebra import reciprocal, restricted, rows_scaled

Measure = Literal["symmetric", "signed", "evolution"]

# An error of interpolation below this is as good as none.
_EXACT = 1e-4
# A poor conductor follows a good one beside it, so evolution alone would join them. Their symmetric size is below this.
_ACROSS_A_JUMP = 0.02


def coupling_sizes(A: sparse.csr_array, measure: Measure, smooth: np.ndarray, radius: float) -> np.ndarray:
    """`smooth` is a vector that A nearly annihilates, and `radius` the spectral radius of D^-1 A.

    - symmetric: |a_ij| / sqrt|a_ii a_jj| (Vanek, Mandel and Brezina 1996). Dividing by both diagonals makes a coupling
      weak where it crosses a jump in the coefficients.
    - signed: the same, but 0 for an entry with the diagonal's sign (Ruge and Stueben 1987). Stretched elements give
      large entries of that sign in directions in which the error is not smooth.
    - evolution (Olson, Schroder and Tuminaro 2010): spread a point source at i by two steps of Jacobi's method, giving
      z. The size is 1 / |1 - (z_i s_j) / (z_j s_i)|, the inverse of the error with which the smooth vector s
      interpolates z from i to j. It follows an anisotropy that is not aligned with the mesh.
    """
    row = rows_of_entries(A)
    diagonal = A.diagonal()
    scale = reciprocal(np.sqrt(np.abs(diagonal)))
    scaled = A.data * scale[row] * scale[A.indices]
    if measure == "evolution":
        is_coupled = is_strong(with_values(A, np.abs(scaled)), _ACROSS_A_JUMP)
        return np.where(is_coupled, _evolution(A, row, smooth, radius), 0)
    if measure == "signed":
        return np.maximum(-scaled * np.sign(diagonal * smooth)[row] * np.sign(smooth)[A.indices], 0)
    return np.asarray(np.abs(scaled))


def is_strong(sizes: sparse.csr_array, threshold: float) -> np.ndarray:
    """For each entry beside the diagonal, whether it exceeds this share of the mean of its two rows' largest."""
    row = rows_of_entries(sizes)
    beside = np.where(row == sizes.indices, 0, sizes.data)
    largest = row_maxima(sizes, beside, 0)
    return np.asarray(beside > threshold * np.sqrt(largest[row] * largest[sizes.indices]))


def _evolution(A: sparse.csr_array, row: np.ndarray, smooth: np.ndarray, radius: float) -> np.ndarray:
    jacobi = sparse.eye_array(A.shape[0], format="csr") - rows_scaled(A, reciprocal(A.diagonal()) / radius)
    transposed = jacobi.T.tocsr()
    spread = restricted(transposed @ transposed, A)
    ratios = (spread.diagonal() * reciprocal(smooth))[row] * smooth[A.indices] * reciprocal(spread.data)
    return np.where((ratios > _EXACT), 1 / np.maximum(np.abs(1 - ratios), _EXACT), 0)
