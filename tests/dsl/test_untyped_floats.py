"""Python's numbers keep their precision until they meet a type, and cost nothing extra where that is float32."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from harness import assert_same_bits, evaluate, module_from, run_both

import ipusim as ipu
from ipusim import In, Out, codelet, ops
from ipusim.ops import nn, sparse

X = np.array([1.5, -2.25, 3.0, -0.75, 5.5, 7.0])
WIDE = [(ipu.float64, 1e-15), (ipu.twofloat32, 1e-13)]

# Each sets y[i] from x[i], and means the same to Python.
BODIES = [
    "y[i] = x[i] * (0.1 if x[i] > 0 else 0.3)",
    "y[i] = x[i] + i * 0.1",
    "y[i] = x[i] * (0.1, 0.3, 1)[i % 3]",
    "a, b = ((0.1, 0.2), (0.3, 0.7))[i % 2]; y[i] = a * x[i] + b",
    "y[i] = x[i] * np.where(i > 2, 0.1, 0.3)",
    "y[i] = x[i] * max(0.1, min(i, 2.3))",
    "y[i] = (0.5 if i else 2.0) / 3",
    "y[i] = x[i] + 1 / (i + 1) + float(i) / 7",
    "y[i] = x[i] * math.sin(i * 0.1) + (i * 0.1) ** 2",
    "y[i] = x[i] * (i * 0.1 if i // 2 else 0.7 // (i + 0.2))",
    "t += 0.1; y[i] = x[i] * t",
    "pair = (pair[1], pair[0] * 0.7 + 0.1); y[i] = x[i] * pair[0] + pair[1]",
    "if x[i] > 0: pair = (0.7, i)\n        y[i] = x[i] * pair[0] + pair[1]",
    "y[i] = x[i] * weight(i)",
    "k = weight(i); y[i] = x[i] * k if k == (0.1 if i < 2 else 0.3) else 0",
]
SOURCE = """
import math
import numpy as np

def weight(i):
    if i < 2:
        return 0.1
    return i * 0.3

def body(y: "Out", x: "In"):
    t = 0
    pair = (0.1, 0.3)
    for i in range(len(x)):
        {}
"""


@pytest.mark.parametrize(("dtype", "tolerance"), WIDE)
def test_a_codelet_agrees_with_python(dtype, tolerance):
    expected = np.zeros((len(BODIES), len(X)))
    with ipu.Program(1) as program:
        x = ipu.tensor(X, dtype)
        for number, text in enumerate(BODIES):
            with module_from(SOURCE.format(text)) as module:
                module.body(expected[number], X)
                y = ipu.empty_like(x)
                codelet(module.body)(y, x)
                ipu.output(text, y)
    result = run_both(program)
    for text, row in zip(BODIES, expected, strict=True):
        np.testing.assert_allclose(result[text], row, rtol=tolerance, err_msg=text)


def test_a_type_that_was_met_or_asked_for_is_kept():
    @codelet
    def body(y: Out, x: In, narrow: In):
        total = 0.0
        for i in range(len(x)):
            k = 0.1 if i else 0.3
            y[i, 0] = x[i] * k
            y[i, 1] = narrow[i] * k
            y[i, 2] = x[i] * ipu.float32(k)
            y[i, 3] = total
            total += narrow[i] * 0.1

    def build():
        y = ipu.empty((len(X), 4), ipu.float64)
        body(y, ipu.tensor(X), ipu.tensor(X, ipu.float32))
        return y

    k, narrow = np.where(np.arange(len(X)), 0.1, 0.3), X.astype(np.float32)
    totals = np.concatenate([[0], np.cumsum(narrow * np.float32(0.1))[:-1]])
    expected = np.column_stack([X * k, narrow * k.astype(np.float32), X * k.astype(np.float32), totals])
    assert_same_bits(evaluate(build, tiles=1), expected)


@pytest.mark.parametrize(("dtype", "a", "b"), [(ipu.float32, 0.1, 0.3), (ipu.float64, 0.5, 2.0)])
def test_precision_that_changes_nothing_costs_nothing(dtype, a, b):
    @codelet
    def scale(y: Out, x: In, a: float, b: float):
        for i in range(len(x)):
            y[i] = x[i] * (a if x[i] > 0 else b)

    def cycles(*factors):
        with ipu.Program(2) as program:
            x = ipu.tensor(X, dtype)
            y = x * np.where(x > 0, *factors)
            scale(y, x, *factors)
            ipu.output("y", y)
        return ipu.run(program, backend="reference").cycles

    assert cycles(a, b) == cycles(np.float32(a), np.float32(b))


EXPRESSIONS = [
    lambda x, n: x * np.where(x > 0, 0.1, 0.3),
    lambda x, n: x + n * 0.1,
    lambda x, n: x + np.sin(n / 3) ** 2,
    lambda x, n: x * [0.1, 0.2, 0.3, 0.4, 0.6, 0.7],
    lambda x, n: x + n * (0.1, 0.2, 0.3, 0.4, 0.6, 0.7),
    lambda x, n: x * (n * 0.1)[::-1].copy(),
    lambda x, n: x * (n * 0.1)[[5, 0, 1, 1, 2, 3]] + (n * 0.3)[2],
    lambda x, n: x[:, None] * (np.where(n > 2, 0.5, 2.0) / 3),
    lambda x, n: np.where(x > 0, x, n * 0.1),
    lambda x, n: np.concatenate([x, n * 0.1, [0.1]]),
    lambda x, n: x @ [0.1, 0.2, 0.3, 0.4, 0.6, 0.7],
]


@pytest.mark.parametrize(("dtype", "tolerance"), WIDE)
def test_tensors_agree_with_numpy(dtype, tolerance):
    found = evaluate(lambda: [each(ipu.tensor(X, dtype), ipu.arange(len(X))) for each in EXPRESSIONS])
    for number, (actual, each) in enumerate(zip(found, EXPRESSIONS, strict=True)):
        np.testing.assert_allclose(actual, each(X, np.arange(len(X))), rtol=tolerance, err_msg=str(number))


def test_assignments_and_casts_are_meetings_too():
    def build():
        k, x = np.where(ipu.arange(3) > 0, 0.1, 0.3), ipu.zeros(8, ipu.float64)
        x[:3], x[3:5], x[5:] = k, [0.1, 0.7], k.astype(ipu.float32)
        return x, k.astype(ipu.float64), k

    k = np.array([0.3, 0.1, 0.1])
    expected = np.concatenate([k, [0.1, 0.7], k.astype(np.float32)]), k, k.astype(np.float32)
    for actual, wanted in zip(evaluate(build), expected, strict=True):
        assert_same_bits(actual, wanted)


def test_an_untyped_tensor_has_the_values_of_its_own_line():
    def build():
        n = ipu.arange(3)
        k = n * 0.1
        n += 5
        return ipu.ones(3, ipu.float64) * k

    assert_same_bits(evaluate(build), np.arange(3) * 0.1)


@pytest.mark.parametrize("meets_before_the_write", [True, False])
def test_a_later_write_in_a_loop_reaches_the_next_pass(meets_before_the_write):
    def build():
        k, total = ipu.arange(3) * 0.1, ipu.zeros(3, ipu.float64)
        with ipu.repeat(3):
            doubled = k * 2
            if meets_before_the_write:
                total += doubled
            k[...] = 4
            if not meets_before_the_write:
                total += doubled
        return total

    assert_same_bits(evaluate(build), np.arange(3) * 0.1 * 2 + 8 + 8)


def test_a_long_chain_is_repeated_whole():
    with ipu.Program(1) as program:
        k = ipu.scalar(1)
        for _ in range(1100):
            k = k + 0.1
        ipu.output("k", k.astype(ipu.float64))
    assert math.isclose(ipu.run(program, backend="reference")["k"], 111, rel_tol=1e-12)


def test_rebinding_an_untyped_tensor_in_a_loop_is_still_refused():
    with ipu.Program(1), pytest.raises(ipu.TraceError, match="`state.k` is assigned inside"):
        state, x = SimpleNamespace(k=ipu.arange(3) * 0.1), ipu.ones(3, ipu.float64)
        with ipu.repeat(2):
            x *= state.k
            state.k = ipu.zeros(3)


def test_ops_keep_the_precision_of_lists():
    a, b = np.array([[2.0, 1.0], [0.0, 4.0]]), [[0.1, 0.2], [0.3, 0.7]]
    with ipu.Program(2) as program:
        x = ipu.tensor(a)
        scattered = x.copy()
        ops.scatter(scattered, [1, 0], b)
        cases = [
            (ops.matmul(x, b), a @ b),
            (ops.matmul(b, x), b @ a),
            (ops.triangular_solve(x, b), np.linalg.solve(a, b)),
            (sparse.matmul(sparse.StaticMatrix(a, dtype=ipu.float64), b), a @ b),
            (ops.convolution(x[None], [b]), (a @ b)[None]),
            (nn.layer_norm(x, b[0], b[1], epsilon=0), np.array([[1, -1], [-1, 1]]) * b[0] + b[1]),
            (scattered, b[::-1]),
        ]
        for number, (actual, _) in enumerate(cases):
            ipu.output(str(number), actual)
    result = ipu.run(program, backend="reference")
    for number, (_, expected) in enumerate(cases):
        np.testing.assert_allclose(result[str(number)], expected, rtol=1e-14, err_msg=str(number))
