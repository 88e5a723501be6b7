import numpy as np
import pytest
from scipy import linalg

import ipusim
from ipusim import ops


def positive_definite(normal, *shape):
    root = normal(*shape, dtype=float)
    return root @ root.mT / shape[-1] + np.eye(shape[-1])


@pytest.mark.parametrize(
    ("shapes", "lower", "left", "unit", "tiles"),
    [
        ([(11, 11), (11, 3)], True, True, False, 7),
        ([(11, 11), (11, 3)], False, True, True, 7),
        ([(2, 1, 7, 7), (3, 9, 7)], True, False, False, 40),
        ([(3, 3), (3,)], False, False, False, 7),
    ],
)
def test_triangular_solve_recovers_a_planted_solution(compute, normal, shapes, lower, left, unit, tiles):
    n, x = shapes[0][-1], normal(*shapes[1])
    read = np.tri(n, k=-unit, dtype=bool) if lower else np.tri(n, k=-unit, dtype=bool).T
    a = np.where(read, normal(*shapes[0]) / 3 + 2 * np.eye(n), np.eye(n)).astype(np.float32)
    b = a @ x if left else x @ a
    options = {"lower": lower, "left": left, "unit_diagonal": unit, "block": 4}
    solved = compute(lambda a, b: ops.triangular_solve(a, b, **options), np.where(read, a, np.nan), b, tiles=tiles)
    np.testing.assert_allclose(solved, np.broadcast_to(x, b.shape), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("shape", "lower", "dtype", "tolerance"),
    [((37, 37), True, ipusim.float32, 1e-5), ((9, 3, 3), False, ipusim.float16, 2e-3)],
)
def test_cholesky_matches_numpy(compute, normal, shape, lower, dtype, tolerance):
    a, read = positive_definite(normal, *shape), np.tri(shape[-1], dtype=bool)
    given = np.where(read if lower else read.T, a, np.nan)
    factor = compute(lambda a: ops.cholesky(a, lower=lower, block=8), given, dtype=dtype)
    assert factor.dtype == dtype.host
    np.testing.assert_allclose(factor, np.linalg.cholesky(a, upper=not lower), atol=tolerance)


def test_cholesky_of_an_indefinite_or_singular_matrix_has_nan(compute):
    factors = compute(ops.cholesky, np.array([[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[4, 2], [2, 10]]], np.int32))
    assert np.isnan(factors[:2, 1, 1]).all()
    assert factors[2].tolist() == [[2, 0], [1, 3]]


@pytest.mark.parametrize(
    ("shape", "dtype", "tiles", "tolerance"),
    [((23, 14), np.float32, 7, 2e-5), ((2, 10, 13), np.float64, 30, 1e-13)],
)
def test_lu_matches_scipy_with_its_pivots(compute, normal, shape, dtype, tiles, tolerance):
    a = normal(*shape, dtype=dtype)
    rows, lower, upper = compute(lambda a: ops.lu(a, block=4), a, tiles=tiles)
    places, expected_lower, expected_upper = linalg.lu(a.astype(float), p_indices=True)
    np.testing.assert_array_equal(rows, np.argsort(places))
    np.testing.assert_allclose(lower, expected_lower, atol=tolerance)
    np.testing.assert_allclose(upper, expected_upper, atol=tolerance)


def test_lu_of_singular_and_permuted_matrices(compute, normal, scattered):
    a = np.stack([np.zeros((14, 14)), np.ones((14, 14)), np.eye(14)[::-1], normal(14, 14) * (np.arange(14) % 3)])
    rows, lower, upper = compute(lambda a: ops.lu(a, block=4), np.tile(a, (2, 1, 1)).astype("f4"), mapping=scattered)
    assert (np.sort(rows) == np.arange(14)).all() and np.abs(lower).max() == 1
    np.testing.assert_allclose((lower @ upper)[4:], np.take_along_axis(a, rows[4:, :, None], 1), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "mode", "dtype", "tiles", "tolerance"),
    [
        ((23, 14), "reduced", ipusim.float32, 7, 1e-5),
        ((2, 7, 10), "r", ipusim.float32, 30, 1e-5),
        ((5, 3), "complete", ipusim.twofloat32, 7, 1e-12),
    ],
)
def test_qr_matches_numpy_with_its_signs(compute, normal, shape, mode, dtype, tiles, tolerance):
    a = normal(*shape, dtype=float)
    found, expected = compute(lambda a: ops.qr(a, mode, block=4), a, dtype=dtype, tiles=tiles), np.linalg.qr(a, mode)
    for factor, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(factor, wanted, atol=tolerance)


@pytest.mark.parametrize("kind", ["ones", "zeros", "huge", "tiny", "hilbert"])
def test_q_stays_orthogonal_for_hard_matrices(compute, normal, kind):
    a = {
        "ones": np.ones((23, 14)),
        "zeros": np.zeros((23, 14)),
        "huge": normal(23, 14) * 1e30,
        "tiny": normal(23, 14) * 1e-30,
        "hilbert": linalg.hilbert(23)[:, :14],
    }[kind].astype(np.float32)
    q, r = compute(lambda a: ops.qr(a, block=4), a)
    np.testing.assert_allclose(q.T @ q, np.eye(14), atol=2e-6)
    np.testing.assert_allclose(q @ r, a, atol=3e-6 * np.abs(a).max())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.cholesky(ipusim.zeros((3, 4))), "square matrix"),
        (lambda: ops.lu(ipusim.zeros(3)), "needs a matrix"),
        (lambda: ops.lu(ipusim.zeros((3, 3)), block=0), "at least 1"),
        (lambda: ops.qr(ipusim.zeros((3, 3)), "economic"), "'reduced'"),
        (lambda: ops.triangular_solve(ipusim.zeros((3, 3)), ipusim.zeros((2, 3))), "cannot solve a @ x"),
        (lambda: ops.triangular_solve(ipusim.zeros((2, 3, 3)), ipusim.zeros((4, 3, 1))), "do not broadcast"),
    ],
)
def test_mistakes_are_named(call, message):
    with ipusim.Program(4), pytest.raises(ipusim.TraceError, match=message):
        call()
