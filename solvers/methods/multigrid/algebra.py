"""Sparse algebra for the set-up of multigrid, whose patterns never depend on values that happen to be zero."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.ir.layout import offsets_of

from ...problems.sources import with_values

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_POWER_STEPS = 15
# The power method comes from below.
SAFETY = 1.1
# Singular values below this share of the largest are those of a null space, as in a pure Neumann problem.
_NULL_SPACE = 1e-10


def product(left: sparse.csr_array, right: sparse.csr_array, keep_zeros: bool) -> sparse.csr_array:
    """With `keep_zeros`, it stores every position that other values of the factors could fill."""
    values = left @ right
    if not keep_zeros:
        values.sort_indices()
        return values
    places = ones_of(left) @ ones_of(right)
    places.sort_indices()
    return restricted(values, places)


def ones_of(A: sparse.csr_array) -> sparse.csr_array:
    return with_values(A, np.ones(A.nnz))


def selected(A: sparse.csr_array, keep: np.ndarray) -> sparse.csr_array:
    """The stored entries for which `keep` is true."""
    starts = offsets_of(keep)[A.indptr].astype(A.indptr.dtype)
    return sparse.csr_array((A.data[keep], A.indices[keep], starts), shape=A.shape)


def restricted(A: sparse.csr_array, pattern: sparse.csr_array) -> sparse.csr_array:
    """A's values at the positions that `pattern` stores, and no others."""
    values = np.empty(pattern.nnz)
    rows = [part.astype(np.int64, copy=False) for part in (A.indptr, A.indices, pattern.indptr, pattern.indices)]
    _pick(values, np.zeros(A.shape[1]), A.data, *rows)
    return with_values(pattern, values)


@compiled
def _pick(
    out: np.ndarray,
    row: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    out_starts: np.ndarray,
    out_columns: np.ndarray,
) -> None:
    for i in range(len(starts) - 1):
        for entry in range(starts[i], starts[i + 1]):
            row[columns[entry]] = values[entry]
        for entry in range(out_starts[i], out_starts[i + 1]):
            out[entry] = row[out_columns[entry]]
        for entry in range(starts[i], starts[i + 1]):
            row[columns[entry]] = 0.0


def membership(groups: np.ndarray, count: int) -> sparse.csr_array:
    """A one in each row, in the column of its group. A row of group -1 is empty."""
    belongs = groups >= 0
    arrays = np.ones(np.count_nonzero(belongs)), groups[belongs].astype(np.int32), offsets_of(belongs).astype(np.int32)
    return sparse.csr_array(arrays, shape=(len(groups), count))


def reciprocal(values: np.ndarray) -> np.ndarray:
    """0 stays 0."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values != 0)


def rows_scaled(A: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    return with_values(A, A.data * np.repeat(factors, np.diff(A.indptr)))


def spectral_radius(A: sparse.csr_array, inverse: "sparse.csr_array | LinearOperator | None" = None) -> float:
    """An upper estimate for `inverse` times A, by default D^-1 A: the power method, with a margin."""
    diagonal = A.diagonal()
    if inverse is None:
        inverse = sparse.diags_array(reciprocal(diagonal), format="csr")
    # The norm of D^1/2 v does not depend on how the unknowns are scaled.
    weights = np.sqrt(np.abs(diagonal))
    v = np.random.default_rng(0).standard_normal(A.shape[0]) * reciprocal(weights)
    growth = 1.0
    for _ in range(_POWER_STEPS):
        v = inverse @ (A @ v) / growth
        growth = float(np.sqrt(np.square(weights * v).sum())) or 1.0
    return SAFETY * growth


def dense_inverse(A: sparse.csr_array) -> sparse.csr_array:
    """Every position is stored. A singular matrix gets its pseudo-inverse, after scaling to a unit diagonal."""
    rows = A.shape[0]
    scale = 1 / np.sqrt(np.where(A.diagonal() != 0, np.abs(A.diagonal()), 1))
    scaled = np.nan_to_num(scale[:, None] * A.toarray() * scale)
    try:
        inverse = np.linalg.inv(scaled)
        condition = float(np.linalg.norm(scaled, 1) * np.linalg.norm(inverse, 1))
        is_regular = condition < 1 / _NULL_SPACE
    except np.linalg.LinAlgError:
        is_regular = False
    if not is_regular:
        inverse = np.linalg.pinv(scaled, _NULL_SPACE)
    return with_values(sparse.csr_array(np.ones((rows, rows))), (scale[:, None] * inverse * scale).ravel())
