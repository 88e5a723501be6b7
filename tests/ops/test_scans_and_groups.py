"""`cumsum`, `linspace` and reductions by group, against NumPy."""

import numpy as np
import pytest
from harness import run_both

import ipusim as ipu
from ipusim import ops


def test_running_sums_along_every_axis(on_any, rng):
    x = rng.integers(-9, 9, (3, 70, 2), np.int32)
    axes = (None, 0, 1, -1)
    got = on_any(lambda t: [*(np.cumsum(t, axis) for axis in axes), t[::-1, 5:].T.cumsum(1)], x)
    np.testing.assert_equal(got, [*(x.cumsum(axis) for axis in axes), x[::-1, 5:].T.cumsum(1)])


def test_a_long_row_goes_through_several_levels_and_more_tiles_share_it(rng):
    x = rng.integers(-9, 9, 40_001, np.int32)
    results = {}
    for tiles in (2, 256):
        with ipu.Program(tiles) as program:
            ipu.output("y", ops.cumsum(ipu.tensor(x)))
        results[tiles] = ipu.run(program)
        assert np.array_equal(results[tiles]["y"], x.cumsum())
    assert results[256].cycles < results[2].cycles / 8


def test_types_of_running_totals(on_two_ipus):
    ones, factors = np.ones(3000, np.float16), np.linspace(0.9, 1.1, 70)

    def totals(ones, factors):
        return ones.cumsum(), (ones > 0).cumsum(), ones.cumsum(dtype=np.uint8), factors.cumprod(), ones[:0].cumsum()

    halves, counts, wrapped, products, nothing = on_two_ipus(totals, ones, factors)
    assert halves.dtype == np.float16 and halves[-1] == 3000  # sums in float16 would stop at 2048
    assert counts.dtype == np.int32 and np.array_equal(counts, np.arange(1, 3001))
    assert np.array_equal(wrapped, ones.astype(np.uint8).cumsum(dtype=np.uint8))
    np.testing.assert_allclose(products, factors.cumprod(), rtol=1e-13)
    assert nothing.shape == (0,)


def test_linspace(on_two_ipus):
    def spaced(end, ends):
        return (
            ipu.linspace(0, 1, 7),
            ipu.linspace(0.1, 0.7, 4, endpoint=False, dtype=ipu.float64),
            ipu.linspace(-3, 4, 5, dtype=ipu.int32),
            np.linspace(0.1, end, 9),
            ipu.linspace(1, ends, 3),
            ipu.linspace(end, 5, 1),
        )

    plain, wide, whole, to_tensor, to_vector, single = on_two_ipus(spaced, np.array(0.7), np.array([3, 4], np.int32))
    assert np.array_equal(plain, np.linspace(0, 1, 7, dtype=np.float32))
    assert np.array_equal(wide, np.linspace(0.1, 0.7, 4, endpoint=False))
    assert np.array_equal(whole, np.linspace(-3, 4, 5, dtype=np.int32))
    np.testing.assert_allclose(to_tensor, np.linspace(0.1, 0.7, 9), rtol=1e-15)
    assert (to_tensor[0], to_tensor[-1], single.tolist()) == (0.1, 0.7, [0.7])
    assert np.array_equal(to_vector, np.linspace(1, [3, 4], 3))


def test_reductions_by_group(on_any, rng):
    x = rng.uniform(0.5, 1.5, (2, 40)).astype(np.float32)
    groups = rng.choice([-1, 0, 1, 3], 40).astype(np.int32)
    of_nothing = {"sum": 0, "prod": 1, "min": np.inf, "max": -np.inf, "mean": np.nan}
    got = on_any(lambda x, groups: [ops.reduce_by_group(x, groups, 4, op, axis=1) for op in of_nothing], x, groups)
    for result, (op, empty) in zip(got, of_nothing.items(), strict=True):
        expected = [getattr(x[:, groups == k], op)(1) if k != 2 else [empty] * 2 for k in range(4)]
        np.testing.assert_allclose(result, np.transpose(expected), rtol=1e-6)


def test_bincount_and_narrow_integers(on_two_ipus, rng):
    labels, weights = rng.integers(0, 3, 300, np.uint8), rng.integers(100, 127, 300, np.int8)

    def counted(labels, weights):
        least = ops.reduce_by_group(weights, labels, 4, "min")
        return np.bincount(labels, minlength=4), np.bincount(labels, weights, 4), least

    counts, sums, least = on_two_ipus(counted, labels, weights)
    assert np.array_equal(counts, np.bincount(labels, minlength=4))
    assert np.array_equal(sums, np.bincount(labels, weights, 4))
    assert least.tolist() == [*(weights[labels == k].min() for k in range(3)), 127]


@pytest.mark.parametrize("group", [-2, 2])
def test_a_group_out_of_range_stops_the_run(on_two_ipus, group):
    with pytest.raises(ipu.CodeletError, match="a group is outside 0 to 1"):
        on_two_ipus(lambda groups: ops.reduce_by_group([1.0, 2.0], groups, 2), np.array([0, group], np.int32))


def test_the_backends_agree_and_the_checks_find_nothing(on_two_ipus, rng):
    with on_two_ipus.program() as program:
        x = ipu.tensor(rng.standard_normal(70, np.float32))
        ipu.output("sums", x.cumsum())
        ipu.output("means", ops.reduce_by_group(x, np.arange(70) % 3, 3, "mean"))
    np.testing.assert_equal(ipu.run(program, checks=True).outputs, run_both(program).outputs)
