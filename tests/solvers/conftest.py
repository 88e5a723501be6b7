from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from ipusim.solvers import Poisson


@pytest.fixture
def shared():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test files are not at ../shared")
    return folder


@pytest.fixture
def convection():
    """A nonsymmetric, diagonally dominant matrix of 210 rows whose values float32 does not hold."""
    A = Poisson(7, 6, 5).tocsr()
    A.data = A.data * np.random.default_rng(1).uniform(0.6, 1, A.nnz)
    return sparse.csr_array(A + 1.5 * sparse.eye_array(210))


@pytest.fixture
def diffusion():
    """A symmetric definite matrix of 512 rows with uneven coefficients."""
    scale = sparse.diags_array(np.random.default_rng(2).uniform(0.9, 1.1, 512))
    return sparse.csr_array(scale @ Poisson(8, 8, 8).tocsr() @ scale)


@pytest.fixture
def true_residual():
    return lambda A, x, b: np.linalg.norm(b - A @ x) / np.linalg.norm(b)
