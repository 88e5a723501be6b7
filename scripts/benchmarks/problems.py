"""Test matrices that are not seven-point stencils."""

import itertools

import numpy as np
from scipy import sparse

_POISSON_RATIO = 0.3


def elasticity(side: int) -> sparse.csr_array:
    """Linear elasticity on `side` cubed nodes, with trilinear elements of random stiffness and a fixed face."""
    corners = np.array(list(itertools.product((0, 1), repeat=3)))
    shear, bulk = 1 / (2 + 2 * _POISSON_RATIO), _POISSON_RATIO / ((1 + _POISSON_RATIO) * (1 - 2 * _POISSON_RATIO))
    element = np.zeros((8, 3, 8, 3))
    for point in itertools.product(0.5 + np.array([-0.5, 0.5]) / np.sqrt(3), repeat=3):
        factors = np.where(corners, point, 1 - np.array(point))
        slopes = (2 * corners - 1) * factors.prod(axis=1, keepdims=True) / factors
        element += bulk * np.einsum("ai,bj->aibj", slopes, slopes) + shear * np.einsum("aj,bi->aibj", slopes, slopes)
        element += shear * np.einsum("ak,bk,ij->aibj", slopes, slopes, np.eye(3))
    nodes = np.arange(side**3, dtype=np.int32).reshape((side,) * 3)
    cells = nodes[:-1, :-1, :-1].reshape(-1, 1) + nodes[tuple(corners.T)]
    unknowns = (3 * cells[:, :, None] + np.arange(3, dtype=np.int32)).reshape(-1, 24)
    values = np.outer(np.random.default_rng(0).uniform(1, 2, len(cells)), element / 8).reshape(-1)
    A = sparse.coo_array((values, (np.repeat(unknowns, 24), np.tile(unknowns, 24).reshape(-1)))).tocsr()
    return A[3 * side**2 :, 3 * side**2 :]
