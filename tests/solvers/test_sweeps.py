"""The preconditioners against naive dense loops in the user's row order, value by value."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from ipusim.solvers import solve


def tile_blocks(A, owners):
    return np.where(owners[:, None] == owners, A, 0)


def ilu(A, owners, b):
    F = tile_blocks(A, owners)
    pattern = F != 0
    for i in range(len(F)):
        for k in np.flatnonzero(pattern[i, :i]):
            F[i, k] /= F[k, k]
            F[i, k + 1 :] -= F[i, k] * F[k, k + 1 :] * pattern[i, k + 1 :]
    return np.linalg.solve(np.triu(F), np.linalg.solve(np.tril(F, -1) + np.eye(len(F)), b))


def dilu(A, owners, b):
    F = tile_blocks(A, owners)
    d = F.diagonal().copy()
    for i in range(len(F)):
        d[i] -= (F[i, :i] * F[:i, i] / d[:i]).sum()
    D = np.diag(d)
    return np.linalg.solve((D + np.tril(F, -1)) @ np.diag(1 / d) @ (D + np.triu(F, 1)), b)


def gauss_seidel(A, owners, b, sweeps, omega=1, symmetric=False):
    x, rows = np.zeros(len(b)), range(len(b))
    for order in [rows, rows[::-1]][: 1 + symmetric] * sweeps:
        before = x.copy()
        for i in order:
            x[i] += omega * (b[i] - A[i] @ np.where(owners == owners[i], x, before)) / A[i, i]
    return x


def jacobi(A, owners, b):
    x = np.zeros(len(b))
    for _ in range(3):
        x += 0.8 * (b - A @ x) / A.diagonal()
    return x


def chebyshev(A, owners, b):
    """The error is T_4 of the shifted matrix, normalised at 0, times the solution."""
    shifted = (1.25 * np.eye(len(b)) - A / A.diagonal()[:, None]) / 0.75
    polynomial = 8 * np.linalg.matrix_power(shifted, 4) - 8 * shifted @ shifted + np.eye(len(b))
    exact = np.linalg.solve(A, b)
    return exact - polynomial @ exact / np.polynomial.chebyshev.chebval(1.25 / 0.75, [0, 0, 0, 0, 1])


def problem(rows, tiles, seed):
    rng = np.random.default_rng(seed)
    A = np.where(rng.random((rows, rows)) < 0.25, rng.uniform(-1, 1, (rows, rows)), 0)
    np.fill_diagonal(A, np.abs(A).sum(axis=1) + 1)
    return A, rng.integers(tiles, size=rows), rng.standard_normal(rows)


CASES = {
    "ilu": ({"type": "ILU"}, ilu),
    "dilu": ({"type": "ILU", "diagonalBased": True}, dilu),
    "gs": ({"type": "GaussSeidel", "numFixedIterations": 3}, lambda *given: gauss_seidel(*given, 3)),
    "ssor": (
        {"type": "GaussSeidel", "numFixedIterations": 1, "numSweeps": 2, "omega": 1.3, "symmetric": True},
        lambda *given: gauss_seidel(*given, 2, 1.3, True),
    ),
    "jacobi": ({"type": "Jacobi", "numFixedIterations": 3, "omega": 0.8}, jacobi),
    "chebyshev": (
        {"type": "Chebyshev", "numFixedIterations": 1, "degree": 4, "maxEigenvalue": 2, "eigenvalueRatio": 4},
        chebyshev,
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("real", "error"), [("float32", 2e-6), ("twofloat32", 2e-13), ("float64", 2e-14)])
def test_values_match_a_naive_implementation(name, real, error):
    config, reference = CASES[name]
    A, owners, b = problem(60, 3, seed=0)
    x = solve(sparse.csr_array(A), b, config | {"workingType": real}, partition=owners, backend="reference").x
    expected = reference(A, owners, b)
    np.testing.assert_allclose(x, expected, rtol=0, atol=error * np.abs(expected).max())


@settings(max_examples=8)
@given(st.sampled_from(["ilu", "dilu", "ssor"]), st.integers(1, 30), st.integers(1, 35), st.integers(0, 99))
def test_any_pattern_and_partition_passes_the_kernel_checks(name, rows, tiles, seed):
    config, reference = CASES[name]
    A, owners, b = problem(rows, tiles, seed)
    x = solve(A, b, config | {"solveMulticolor": "on"}, tiles=tiles, partition=owners, checks=True).x
    np.testing.assert_allclose(x, reference(A, owners, b), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["ilu", "dilu", "gs"])
def test_six_workers_give_the_same_bits_in_fewer_cycles(name, diffusion):
    config = CASES[name][0]
    keys = ["solveMulticolor"] + ["factorizeMulticolor"] * (config["type"] == "ILU")
    on, off = (solve(diffusion, None, config | dict.fromkeys(keys, setting), tiles=1) for setting in ("on", "off"))
    assert np.array_equal(on.x, off.x)
    assert on.cycles < 0.6 * off.cycles
