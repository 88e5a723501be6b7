import numpy as np
import pytest
from harness import examples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ipusim as ipu
from ipusim import ops


def awkward(rng, shape, dtype):
    """Many ties, and the values that padding could be mistaken for."""
    x = rng.integers(-20, 20, shape).astype(dtype)
    kind = np.dtype(dtype).kind
    extremes = (
        [np.nan, np.inf, -np.inf, -0.0]
        if kind == "f"
        else []
        if kind == "b"
        else [np.iinfo(dtype).max, np.iinfo(dtype).min]
    )
    for value in extremes:
        x[rng.random(shape) < 0.03] = value
    return x


def order(x, axis, descending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "descending"),
    [
        ((331,), 0, np.float32, False),
        ((67, 3), 0, np.float16, True),
        ((9, 7, 5), 1, np.int8, True),
        ((2, 53), -1, np.uint64, False),
        ((35,), 0, np.bool_, False),
    ],
)
def test_sort(on_tiles, rng, shape, axis, dtype, descending):
    x = awkward(rng, shape, dtype)
    got, positions = on_tiles(lambda x: [f(x, axis, descending=descending) for f in (ops.sort, ops.argsort)], x)
    assert_array_equal(positions, order(x, axis, descending))
    assert_array_equal(got, np.take_along_axis(x, positions, axis), strict=True)


def test_sort_by_key(on_any, rng):
    keys, values = awkward(rng, (3, 50), np.int32), rng.random((3, 50))
    got = on_any(ops.sort_by_key, keys, values)
    assert_array_equal(got[0], np.sort(keys), strict=True)
    assert_array_equal(got[1], np.take_along_axis(values, order(keys, -1, False), -1), strict=True)


@pytest.mark.parametrize(("shape", "k", "largest"), [((2, 203), 5, True), ((1700,), 600, False), ((4, 3), 0, True)])
def test_top_k(on_tiles, rng, shape, k, largest):
    x = awkward(rng, shape, np.float32)
    values, positions = on_tiles(lambda x: ops.top_k(x, k, largest=largest), x)
    assert_array_equal(positions, order(x, -1, largest)[..., :k])
    assert_array_equal(values, np.take_along_axis(x, positions, -1), strict=True)


@examples(12)
@given(st.integers(1, 200), st.integers(1, 3), st.floats(0, 1))
def test_any_number_of_blocks(length, tiles, share):
    x, k = awkward(np.random.default_rng(length), length, np.int16), int(share * length)
    with ipu.Program(tiles) as program:
        ipu.output("all", ops.argsort(x))
        ipu.output("best", ops.top_k(x, k)[1])
    result = ipu.run(program, backend="reference")
    assert_array_equal(result["all"], order(x, 0, False))
    assert_array_equal(result["best"], order(x, 0, True)[:k])


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_argmax_and_argmin(on_any, rng, dtype):
    x = awkward(rng, (5, 7, 3), dtype)
    got = on_any(lambda x: (ops.argmax(x), ops.argmax(x, 1, keepdims=True), ops.argmin(x.T, -1)), x)
    for positions, wanted in zip(got, (x.argmax(), x.argmax(1, keepdims=True), x.T.argmin(-1)), strict=True):
        assert_array_equal(positions, np.int32(wanted), strict=True)
