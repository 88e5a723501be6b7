"""An order of the rows that puts large entries on the diagonal (Duff and Koster 2001)."""

import numpy as np
from scipy import sparse

from ipusim.errors import InputError
from ipusim.ir.layout import expand_ranges, offsets_of

from .scaling import equilibration

# Benefits are in bits. The auction's product is within this many bits a row of the largest.
_INCREMENT = 0.25
_ONLY_CHOICE = 1e4
# Exact methods can take minutes on a large matrix, so the auction stops after this many rounds, or passes over A.
_MAX_ROUNDS, _MAX_PASSES = 20_000, 200


class SingularPatternError(InputError):
    """No values on this pattern make an invertible matrix."""


def diagonal_matching(A: sparse.csr_array) -> np.ndarray:
    """The rows in an order whose diagonal has no zero, and nearly the largest product that any has."""
    benefits = abs(equilibration(A).apply(A))
    benefits.eliminate_zeros()
    benefits.data = np.log2(benefits.data)
    owners = _auction(benefits) if np.diff(benefits.indptr).all() else np.full(A.shape[0], -1)
    if (owners < 0).any():
        owners = _completed(benefits, owners)
    if (owners < 0).any():
        raise SingularPatternError(
            "The matrix is singular whatever its values: no order of its rows leaves the diagonal free of zeros. "
            'Look for empty rows or columns, or use "scaling": "equilibrate".'
        )
    return owners


def _auction(benefits: sparse.csr_array) -> np.ndarray:
    """Bertsekas's auction (1988), with all free rows bidding at once. Gives each column's row, or -1."""
    rows, lengths = benefits.shape[0], np.diff(benefits.indptr)
    prices, owners, free = np.zeros(rows), np.full(rows, -1), np.arange(rows)
    work = _MAX_PASSES * benefits.nnz + 1_000_000
    for _ in range(_MAX_ROUNDS):
        if not len(free) or work < 0:
            break
        entries, starts = expand_ranges(benefits.indptr[free], lengths[free]), offsets_of(lengths[free])[:-1]
        columns = benefits.indices[entries]
        gains = benefits.data[entries] - prices[columns]
        best = np.maximum.reduceat(gains, starts)
        ties = np.flatnonzero(gains == np.repeat(best, lengths[free]))
        chosen = ties[np.searchsorted(ties, starts)]
        gains[chosen] = -np.inf
        bids = np.minimum(best - np.maximum.reduceat(gains, starts), _ONLY_CHOICE) + _INCREMENT
        by_bid = np.argsort(-bids, kind="stable")
        sold, first = np.unique(columns[chosen][by_bid], return_index=True)
        winners, outbid = by_bid[first], owners[sold]
        prices[sold] += bids[winners]
        owners[sold] = free[winners]
        free = np.concatenate([np.delete(free, winners), outbid[outbid >= 0]])
        work -= len(entries)
    return owners


def _completed(benefits: sparse.csr_array, owners: np.ndarray) -> np.ndarray:
    """Give the free rows columns by a maximum flow along alternating paths, which leaves other pairs alone."""
    from scipy.sparse.csgraph import maximum_flow

    n = len(owners)
    row, column = np.repeat(np.arange(n), np.diff(benefits.indptr)), benefits.indices
    paired, source, sink = owners[column] == row, 2 * n, 2 * n + 1
    free_rows, free_columns = np.setdiff1d(np.arange(n), owners), np.flatnonzero(owners < 0)
    tails = np.concatenate([np.where(paired, n + column, row), np.full(len(free_rows), source), n + free_columns])
    heads = np.concatenate([np.where(paired, row, n + column), free_rows, np.full(len(free_columns), sink)])
    edges = np.ones(len(tails), np.int32), (tails.astype(np.int32), heads.astype(np.int32))
    flow = maximum_flow(sparse.csr_array(edges, shape=(sink + 1, sink + 1)), source, sink).flow[:n, n:source].tocoo()
    completed = owners.copy()
    completed[flow.col[flow.data > 0]] = flow.row[flow.data > 0]
    return completed
