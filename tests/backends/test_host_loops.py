"""Compiled host loops, against the same functions run as Python."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ipusim.backends.host_loops import compiled, interpreted

LIMIT = 7


@compiled
def clamp(value, low, high):
    if value < low:
        return low
    return min(value, high)


@compiled
def mixture(a, b, x, integers, floats, flags):
    """Every operation once."""
    integers[0] = a // b
    integers[1] = a % b
    integers[2] = ((a & b) | (a ^ 5) << 2) >> 1
    integers[3] = clamp(a, -LIMIT, LIMIT) + abs(b) - int(x)
    floats[0] = a / b + abs(x) * 0.1
    floats[1] = max(-x, float(a)) if a > b else 0.5
    flags[0] = -3 <= a < b or not x
    flags[1] = a != b and x >= 1 and flags[0]
    total = 0
    for i in range(20, a, -3):
        if i % 2:
            continue
        while total < i:
            total += 2
            if total == 8:
                break
    return total


@compiled
def gather(values, indices, result):
    for i in range(len(indices)):
        result[i] += values[indices[i]]


@settings(max_examples=100, deadline=None)
@given(st.integers(-99, 99), st.integers(-9, 9).filter(bool), st.floats(-1e3, 1e3))
def test_native_code_agrees_with_python(a, b, x):
    native, plain = ([np.zeros(4, np.int32), np.zeros(2, np.float32), np.zeros(2, bool)] for _ in range(2))
    assert mixture(np.int32(a), b, x, *native) == interpreted(mixture.__wrapped__, np.int32(a), b, x, *plain)
    assert [each.tobytes() for each in native] == [each.tobytes() for each in plain]


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float32, bool])
def test_elements_keep_their_values(dtype):
    values = np.array([-100, 0, 3]).astype(dtype)
    result = np.zeros(3)
    gather(values, np.array([2, 0, 1]), result)
    assert np.array_equal(result, values[[2, 0, 1]])


@pytest.mark.parametrize("index", [-1, 3])
def test_a_bad_index_names_its_line(index):
    line = gather.__wrapped__.__code__.co_firstlineno + 3
    with pytest.raises(IndexError, match=rf"line {line}\): `values\[indices\[i\]\]` is out of bounds"):
        gather(np.ones(3), np.array([index]), np.zeros(1))


def test_misuse_is_refused():
    with pytest.raises(ZeroDivisionError):
        mixture(1, 0, 0.0, np.zeros(4, np.int32), np.zeros(2, np.float32), np.zeros(2, bool))
    with pytest.raises(TypeError, match="contiguous"):
        gather(np.ones(4)[::2], np.array([0]), np.zeros(1))
    with pytest.raises(ValueError, match="read-only"):
        gather(np.ones(3), np.array([0]), np.frombuffer(bytes(8)))
    with pytest.raises(TypeError, match="type float is used where the type is int"):
        gather(np.ones(3), np.array([0]), np.zeros(1, np.int64))


def test_loops_run_without_llvmlite(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipusim.backends.llvm.loop_writer", None)
    result = np.zeros(1)
    compiled(lambda values, result: result.__setitem__(0, values[0] ** 2))(np.array([1 << 20], np.int32), result)
    assert result[0] == 1 << 40
