import functools
import math

import numpy as np
import pytest
from harness import assert_same_bits, evaluate, examples
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ipusim as ipu

SMALL_IPUS = ipu.Machine.load("gc200", tiles_per_ipu=2)


@st.composite
def mappings(draw, size):
    owners = st.lists(st.integers(0, 4), min_size=size, max_size=size)
    whole = st.sampled_from([None, ipu.replicated(), ipu.on_tile(3), ipu.linear(grain=1)])
    return draw(whole | owners.map(ipu.by_owner) | owners.map(sorted).map(ipu.by_owner))


@examples(25)
@given(st.data(), arrays.array_shapes(max_dims=3, max_side=4), st.sampled_from(list(ipu.DType)), st.booleans())
def test_every_reduction_along_any_axes_matches_numpy(data, shape, dtype, keepdims):
    # Small whole numbers, so that the order of the operations changes nothing.
    x = data.draw(arrays.arrays(np.int8, shape, elements=st.integers(0 if dtype.host.kind == "u" else -1, 1)))
    x, mapping = x.astype(dtype.host), data.draw(mappings(x.size))
    axis, names = data.draw(st.none() | arrays.valid_tuple_axes(len(shape))), "sum prod min max all any".split()

    def build():
        t = ipu.tensor(x, dtype, mapping)
        return [getattr(t, name)(axis, keepdims=keepdims) for name in [*names, "sum_of_squares"]]

    expected = [getattr(x, name)(axis, keepdims=keepdims) for name in names] + [(x * x).sum(axis, keepdims=keepdims)]
    for actual, wanted in zip(evaluate(build, 5, SMALL_IPUS), expected, strict=True):
        assert actual.shape == wanted.shape
        np.testing.assert_array_equal(actual, wanted)


def test_a_tile_sums_in_the_documented_order():
    x = np.random.default_rng(0).standard_normal(1000, np.float32)
    in_order = functools.partial(functools.reduce, np.add)
    lanes = [in_order(x[lane::24]) for lane in range(24)]
    expected = in_order([in_order(lanes[4 * worker : 4 * worker + 4]) for worker in range(6)])
    assert_same_bits(evaluate(lambda: ipu.tensor(x).sum(), tiles=1), expected)


@pytest.mark.parametrize(("tiles", "per_ipu"), [(64, 64), (65, 1472), (300, 70), (140, 2)])
def test_trees_over_many_tiles_and_ipus(tiles, per_ipu):
    x = np.random.default_rng(tiles).standard_normal(tiles + 7, np.float32)

    def build():
        t = ipu.tensor(x)
        return t.sum(), t.max(), (t > 0).sum()

    total, largest, positive = evaluate(build, tiles, ipu.Machine.load("gc200", tiles_per_ipu=per_ipu))
    assert abs(total - math.fsum(x.tolist())) < 1e-6 * np.abs(x).sum()
    assert (largest, positive) == (x.max(), (x > 0).sum())


def test_reductions_per_ipu_tile_and_worker():
    def build():
        x = ipu.arange(20, mapping=ipu.counts([2, 3, 0, 13, 2]))
        return x.sum(per="ipu"), x.max(per="tile"), x.sum(per="worker")

    ipus, tiles, workers = evaluate(build, 5, SMALL_IPUS)
    assert ipus.tolist() == [sum(range(5)), sum(range(5, 18)), 18 + 19]
    assert tiles.tolist() == [1, 4, 17, 19]
    assert workers.tolist() == [[0, 1, 0, 0, 0, 0], [2, 3, 4, 0, 0, 0], [18, 27, 36, 45, 17, 0], [18, 19, 0, 0, 0, 0]]


def test_narrow_types_are_summed_in_wider_ones():
    halves, bytes_ = evaluate(lambda: [ipu.tensor(np.float16([2048, 1, 1])).sum(), ipu.full(9, 100, ipu.int8).sum()], 1)
    assert_same_bits(halves, np.float16(2050))
    assert_same_bits(bytes_, np.int32(900))


def test_nan_wins_and_nothing_sums_to_zero():
    def build():
        x = ipu.tensor([[1, np.nan], [3, 2]])
        return x.max(), x.min(0), ipu.zeros(0).sum(), ipu.zeros((0, 2)).prod(0)

    np.testing.assert_equal([found.tolist() for found in evaluate(build)], [np.nan, [1, np.nan], 0, [1, 1]])


@pytest.mark.parametrize("scale", [1, 2**-22])
def test_a_float16_deviation_is_rounded_once_although_its_variance_does_not_fit(scale):
    data = (np.arange(1024).reshape(2, -1, order="F") * scale).astype(np.float16)
    whole, rows = evaluate(lambda: [ipu.tensor(data).std(), np.std(ipu.tensor(data), axis=1, ddof=1)])
    exact = data.astype(np.float64)
    np.testing.assert_array_equal(whole, exact.std().astype(np.float16), strict=True)
    np.testing.assert_array_equal(rows, exact.std(axis=1, ddof=1).astype(np.float16), strict=True)
