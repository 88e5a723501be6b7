import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ipusim as ipu
from ipusim import ops


def test_scaled_add(on_any, rng):
    y, x = rng.standard_normal((2, 5, 7)).astype(np.float32)

    def build(y, x):
        ops.scaled_add(y, x, 0.5)
        ops.scaled_add(y[1:3], x[0], ipu.scalar(-3.0), y_scale=2)
        return y

    expected = y + np.float32(0.5) * x
    expected[1:3] = 2 * expected[1:3] - 3 * x[0]
    assert_array_equal(on_any(build, y, x), expected, strict=True)


def test_scaled_add_in_float16_does_not_overflow_on_the_way(on_two_ipus):
    def build(y, x):
        ops.scaled_add(y, x, 4)
        return y

    assert on_two_ipus(build, np.float16([-60000]), np.float16([30000])) == 60000


def test_iota(on_any):
    def build(like):
        return ops.iota(like.shape, mapping=like.mapping), ops.iota(like.shape, ipu.float16, like.mapping, axis=1)

    flat, middle = on_any(build, np.zeros((3, 5, 7), np.float32))
    assert_array_equal(flat, np.arange(105, dtype=np.int32).reshape(3, 5, 7), strict=True)
    assert_array_equal(middle, np.indices((3, 5, 7), np.float16)[1], strict=True)


def test_one_hot(on_any):
    labels = np.int8([[0, 6, -1], [3, 3, 1]])
    plain, custom = on_any(lambda x: (ops.one_hot(x, 7), ops.one_hot(x, 7, ipu.int16, on=5, off=-2)), labels)
    expected = np.eye(8, 7, dtype=np.float32)[labels]
    assert_array_equal(plain, expected, strict=True)
    assert_array_equal(custom, (7 * expected - 2).astype(np.int16), strict=True)
    with pytest.raises(ipu.CodeletError, match="a label is outside 0 to 5"):
        on_any(lambda x: ops.one_hot(x, 6), labels)


def test_pad(on_any):
    x, widths = np.arange(15, dtype=np.int16).reshape(3, 5), ((0, 4), (2, 1))
    modes = "edge", "reflect", "symmetric", "wrap"
    constant, *others = on_any(lambda x: [ops.pad(x.T, 1, value=-4), *(ops.pad(x, widths, m) for m in modes)], x)
    assert_array_equal(constant, np.pad(x.T, 1, constant_values=-4), strict=True)
    for mode, padded in zip(modes, others, strict=True):
        assert_array_equal(padded, np.pad(x, widths, mode), strict=True)


def test_linear_mappings_and_imbalance(on_two_ipus):
    def loads(size, **options):
        return np.bincount(ipu.empty(size, mapping=ops.map_linearly(size, **options)).owners(), minlength=8).tolist()

    with on_two_ipus.program():
        assert loads(37, grain=4) == [8, 8, 4, 4, 4, 4, 4, 1]
        assert loads(37, min_elements=12) == [13, 12, 12, 0, 0, 0, 0, 0]
        assert loads(10, ipu=1) == [0, 0, 0, 0, 3, 3, 2, 2]
        assert ops.tile_imbalance(ipu.empty(37)) == 0
        assert ops.tile_imbalance(ipu.empty(37, mapping=ipu.on_tile(2))) == 37 - 5
        assert ops.tile_imbalance(ipu.empty(37, mapping=ipu.on_tile(2)), grain=4) == 37 - 8


def test_copy_to_ipu(on_two_ipus):
    def build(x):
        there = ops.copy_to_ipu(x.remap(ipu.by_owner([0, 3, 3, 5, 1])), 1)
        assert there.owners().tolist() == [4, 7, 7, 5, 5]
        return there

    assert on_two_ipus(build, np.arange(5)).tolist() == [0, 1, 2, 3, 4]


def test_histogram(on_any, rng):
    edges = np.array([-1.5, -0.1, 0.1, 0.1, 0.3, 0.7])
    # Values that float32 rounds to just beside an edge.
    x = np.float32([*rng.standard_normal(200), *edges, np.nan, np.inf])
    whole = rng.integers(-9, 9, (7, 11)).astype(np.int8)

    def build(x, whole, edges32):
        by_tensor = ops.histogram(x, edges32)
        return ops.histogram(x, edges), by_tensor, ops.histogram(x, 1500, (-2, 2)), ops.histogram(whole, 5, (-3.5, 7))

    finite = x[:-2]
    expected = (
        np.histogram(finite.astype(float), edges),
        np.histogram(finite, np.float32(edges)),
        np.histogram(finite, 1500, (-2, 2)),
        np.histogram(whole, 5, (-3.5, 7)),
    )
    for counts, (wanted, _) in zip(on_any(build, x, whole, np.float32(edges)), expected, strict=True):
        assert_array_equal(counts, wanted)
