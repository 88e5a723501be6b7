import numpy as np
import pytest

import ipusim
from ipusim.ops import blas

RNG = np.random.default_rng(0)
SHAPES = {"x": 7, "y": 7, "z": 5, "a": (7, 7), "b": (7, 5), "c": (7, 5), "g": (3, 7, 5)}
OPERANDS = {name: RNG.standard_normal(shape).astype(np.float32) for name, shape in SHAPES.items()}
OPERANDS["a"] += 4 * np.eye(7, dtype=np.float32)
OPERANDS["nan"] = np.full((7, 7), np.nan, np.float32)
OPERANDS["low"] = OPERANDS["a"] + np.triu(OPERANDS["nan"], 1)
OPERANDS["up"] = OPERANDS["a"] + np.tril(OPERANDS["nan"], -1)


def mirrored(triangle):
    return triangle + triangle.T - np.diag(np.diag(triangle))


def unit(triangle):
    return triangle - np.diag(np.diag(triangle) - 1)


# A routine, its operands, the call, and the same in NumPy. Triangles that must not be read hold NaN.
CASES = [
    ("asum", "x", lambda f, x: f(x[::2]), lambda x: abs(x[::2]).sum()),
    ("axpy", "x y", lambda f, x, y: f(2, x, y), lambda x, y: 2 * x + y),
    ("axpby", "x y", lambda f, x, y: f(2, x, -3, y), lambda x, y: 2 * x - 3 * y),
    ("copy", "x", lambda f, x: f(x[::-1]), lambda x: x[::-1]),
    ("dot", "x y", lambda f, x, y: f(x, y), np.dot),
    ("sdsdot", "x y", lambda f, x, y: f(0.5, x, y), lambda x, y: 0.5 + x @ y),
    ("iamax", "y", lambda f, y: f(y), lambda y: abs(y).argmax()),
    ("iamin", "y", lambda f, y: f(y), lambda y: abs(y).argmin()),
    ("nrm2", "x", lambda f, x: f(x * 1e30) / 1e30, np.linalg.norm),
    ("rot", "x y", lambda f, x, y: f(x, y, 0.6, 0.8), lambda x, y: (0.6 * x + 0.8 * y, 0.6 * y - 0.8 * x)),
    ("rotg", "x", lambda f, x: f(x[0], x[2]), lambda x: x[[0, 2]] / np.hypot(x[0], x[2])),
    ("rotm", "x y", lambda f, x, y: f(x, y, [1, 2, 9, 9, 3]), lambda x, y: (2 * x + y, 3 * y - x)),
    ("scal", "x", lambda f, x: f(-2, x), lambda x: -2 * x),
    ("swap", "x y", lambda f, x, y: f(x, y), lambda x, y: (y, x)),
    ("gemv", "b x z", lambda f, b, x, z: f(b.T, x, z, alpha=2, beta=3), lambda b, x, z: 2 * b.T @ x + 3 * z),
    ("symv", "low x", lambda f, a, x: f(a, x, lower=True), lambda a, x: mirrored(np.tril(a)) @ x),
    ("ger", "x z b", lambda f, x, z, b: f(x, z, b, alpha=2), lambda x, z, b: 2 * np.outer(x, z) + b),
    ("syr", "x a", lambda f, x, a: f(x, a, alpha=2), lambda x, a: a + 2 * np.triu(np.outer(x, x))),
    ("syr2", "x y", lambda f, x, y: f(x, y, lower=True), lambda x, y: np.tril(np.outer(x, y) + np.outer(y, x))),
    ("trmv", "up x", lambda f, a, x: f(a, x, unit_diagonal=True), lambda a, x: unit(np.triu(a)) @ x),
    ("trsv", "low x", lambda f, a, x: f(a.T, x), lambda a, x: np.linalg.solve(np.tril(a).T, x)),
    ("gemm", "a b c", lambda f, a, b, c: f(a, b, c, alpha=2, beta=3), lambda a, b, c: 2 * a @ b + 3 * c),
    ("gemm", "b c nan", lambda f, b, c, nan: f(b, c.T, nan, beta=0), lambda b, c, _: b @ c.T),
    ("gemm_batch", "g", lambda f, g: f(g, g.transpose(0, 2, 1), alpha=2), lambda g: 2 * g @ g.mT),
    ("symm", "up b c", lambda f, a, b, c: f(a, b.T, c.T, left=False), lambda a, b, c: (mirrored(np.triu(a)) @ b + c).T),
    ("syrk", "b a", lambda f, b, a: f(b, a, beta=2, lower=True), lambda b, a: a + np.tril(b @ b.T + a)),
    ("syr2k", "b c a", lambda f, b, c, a: f(b, c, a, alpha=2), lambda b, c, a: a + 2 * np.triu(b @ c.T + c @ b.T)),
    ("trmm", "low b", lambda f, a, b: f(a, b.T, alpha=2, lower=True, left=False), lambda a, b: 2 * b.T @ np.tril(a)),
    ("trsm", "up b", lambda f, a, b: f(a, b.T, alpha=2, left=False), lambda a, b: 2 * b.T @ np.linalg.inv(np.triu(a))),
]


@pytest.mark.parametrize(("name", "operands", "call", "formula"), CASES, ids=[case[0] for case in CASES])
def test_both_backends_match_the_formula(compute, name, operands, call, formula):
    arrays = [OPERANDS[operand].copy() for operand in operands.split()]
    expected, routine = formula(*(array.astype(float) for array in arrays)), getattr(blas, name)
    for found in (call(routine, *arrays), compute(lambda *tensors: call(routine, *tensors), *arrays)):
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert np.shape(found) == np.shape(expected) and np.asarray(found).dtype.itemsize == 4
    for array, operand in zip(arrays, operands.split(), strict=True):
        np.testing.assert_array_equal(array, OPERANDS[operand])


@pytest.mark.parametrize(
    "given",
    [(2, 3, 5, 1), (2, 3, 1, 5), (2, 3, 5, 0), (-1, 3, 5, 1), (1, -3, 1, 5), (1e-9, 1e-9, 4, 1), (1e9, 2, 3, 1)],
)
def test_modified_rotations_agree_with_the_host(compute, given):
    given = np.array(given, np.float32)

    def both(given):
        param = blas.rotmg(*given)
        return param, *blas.rotm(given[2:3], given[3:], param)

    (param, *rotated), (expected_param, *expected) = compute(both, given), both(given)
    np.testing.assert_allclose(param, expected_param, rtol=1e-5)
    # The element that cancels is zero only to within a rounding of the other.
    np.testing.assert_allclose(rotated, expected, atol=1e-6 * np.abs(expected).max())


def test_a_factor_may_be_a_tensor_and_a_zero_beta_hides_nan(compute):
    b, c, nan = (OPERANDS[name] for name in ("b", "c", "nan"))
    found = compute(lambda b, c, nan: blas.gemm(b, c.T, nan, alpha=b[0, 0], beta=ipusim.scalar(0.0)), b, c, nan)
    np.testing.assert_allclose(found, b[0, 0] * b @ c.T, atol=1e-5)


def test_the_backend_follows_the_device_or_is_bound():
    half = OPERANDS["a"].astype(np.float16)
    expected = half.astype(float) @ half
    for run in (blas.bind("ipu", tiles=4).gemm, lambda a, b: blas.gemm(a, b, device=ipusim.Machine.load("gc2"))):
        np.testing.assert_allclose(run(half, half), expected, rtol=1e-3)
    for run in (blas.gemm, blas.bind("host").gemm, lambda a, b: blas.gemm(a, b, device="host")):
        with pytest.raises(blas.MissingRoutineError, match="host backend has no gemm for float16"):
            run(half, half)
    assert blas.dot([1, 2], [3, 4]) == 11
    assert blas.bind("ipu", tiles=2).rotg(0.0, 0.0) == (1, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: blas.bind("cublas"), "no BLAS backend for 'cublas'.*'host'.*'ipu'"),
        (lambda: blas.dot([1], [1], device="gpu"), "no BLAS backend for 'gpu'"),
        (lambda: blas.gbmv, "banded"),
        (lambda: blas.bind("ipu").herk, "no BLAS routine 'herk'"),
        (lambda: blas.sgemm, "Call gemm"),
        (lambda: blas.gemv(np.ones((2, 3)), np.ones(2)), r"a\(m, n\), x\(n\).*a\(2, 3\), x\(2,\)"),
        (lambda: blas.dot([1j], [1]), "real numbers"),
        (lambda: blas.scal([1, 2], [1, 2]), "single real numbers"),
        (lambda: blas.asum(ipusim.zeros(3), device="host"), "takes NumPy arrays"),
    ],
)
def test_mistakes_are_named(call, message):
    with ipusim.Program(4), pytest.raises(ipusim.InputError, match=message):
        call()
