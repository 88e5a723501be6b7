import numpy as np
import pytest
from harness import examples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ipusim as ipu
from ipusim import ops

UFUNCS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


def scattered(x, indices, values, axis, op):
    x, key = x.copy(), (slice(None),) * (axis % x.ndim) + (indices,)
    x.__setitem__(key, values) if op == "replace" else UFUNCS[op].at(x, key, values)
    return x


def scattering(axis, op):
    def build(x, indices, values):
        ops.scatter(x, indices, values, axis, op)
        return x

    return build


# Between them, these split the rows, the columns and the indices.
CASES = [
    ((101,), (67,), 0, np.float32, "add"),
    ((3, 41), (2,), 0, np.float16, "replace"),
    ((2, 37, 3), (5, 4), -2, np.int8, "max"),
    ((2,), (90,), 0, np.int64, "replace"),
    ((7, 3), (), 1, np.bool_, "multiply"),
]


@pytest.mark.parametrize(("shape", "lookups", "axis", "dtype", "op"), CASES)
def test_gather_and_scatter(on_any, rng, shape, lookups, axis, dtype, op):
    x = rng.integers(-3, 4, shape).astype(dtype)
    indices = np.asarray(rng.integers(-shape[axis], shape[axis], lookups), np.int32)
    taken = np.take(x, indices, axis)
    values = rng.integers(-9, 9, taken.shape).astype(dtype)
    got, changed = on_any(lambda x, i, v: (ops.gather(x, i, axis), scattering(axis, op)(x, i, v)), x, indices, values)
    assert_array_equal(got, taken, strict=True)
    assert_array_equal(changed, scattered(x, indices, values, axis, op), strict=True)


@examples(15)
@given(
    st.integers(0, 40), st.integers(1, 40), st.integers(0, 9), st.integers(1, 30), st.sampled_from(["min", "replace"])
)
def test_any_grid(lookups, rows, columns, tiles, op):
    rng = np.random.default_rng(lookups)
    x, values = (rng.integers(0, 99, (n, columns), np.int32) for n in (rows, lookups))
    indices = rng.integers(0, rows, lookups)
    with ipu.Program(tiles) as program:
        table = ipu.tensor(x)
        ipu.output("taken", ops.gather(table, indices))
        ops.scatter(table, indices, values, op=op)
        ipu.output("changed", table)
    result = ipu.run(program, backend="reference")
    assert_array_equal(result["taken"], x[indices])
    assert_array_equal(result["changed"], scattered(x, indices, values, 0, op))


def test_gather_keeps_every_bit(on_two_ipus):
    x = np.tile([-0.0, np.inf, np.nan, 1 + 2.0**-40], 20)
    got = on_two_ipus(lambda: ops.gather(ipu.tensor(x, ipu.twofloat32), np.uint8([79, 2, 41, 0])))
    assert_array_equal(got, x[[79, 2, 41, 0]])


def test_scatter_into_a_view_from_itself(on_tiles):
    def build(x):
        ops.scatter(x[1:, ::2], [1, 0], x[:2, ::2], op="add")
        return x

    x = np.arange(20, dtype=np.float32).reshape(4, 5)
    expected = x.copy()
    expected[[2, 1], ::2] += x[:2, ::2]
    assert_array_equal(on_tiles(build, x), expected)


def test_dynamic_slice_and_update(on_any):
    def build(x, start):
        box = ops.dynamic_slice(x, start, (2, 3), (0, 2))
        wrapped = ops.dynamic_slice(x, -start[0], 5, wrap=True)
        ops.dynamic_update(x, -box, (1, start[0]), (0, -1))
        return box, wrapped, x

    x = np.arange(5 * 3 * 7, dtype=np.float32).reshape(5, 3, 7)
    box, wrapped, updated = on_any(build, x, np.int32([3, 4]))
    assert_array_equal(box, x[3:5, :, 4:7])
    assert_array_equal(wrapped, np.roll(x, 3, 0))
    x[1:3, :, 3:6] = -x[3:5, :, 4:7]
    assert_array_equal(updated, x)


def test_a_sliceable_tensor_stays_where_it_is():
    def cycles(mapping):
        with ipu.Program(16) as program:
            x = ipu.zeros((200, 256), mapping=mapping())
            before = ipu.clock()
            with ipu.repeat(200) as i:
                ops.dynamic_update(x, ops.dynamic_slice(x, i, 1) + i, i)
            ipu.output("cycles", ipu.clock() - before)
            ipu.output("x", x)
        result = ipu.run(program)
        assert_array_equal(result["x"], np.indices((200, 256))[0])
        return result["cycles"]

    assert cycles(lambda: ops.sliceable((200, 256))) < cycles(ipu.linear) / 2


@pytest.mark.parametrize("index", [7, -8, 2**32])
def test_an_index_out_of_range_stops_the_run(on_two_ipus, index):
    with pytest.raises(ipu.CodeletError, match=r"conftest.py:\d+: gather: an index is out of range .* length 7"):
        on_two_ipus(ops.gather, np.zeros(7, np.float32), np.int64([0, index]))


def test_a_slice_out_of_range_stops_the_run(on_two_ipus):
    with pytest.raises(ipu.CodeletError, match="outside 0 to 4"):
        on_two_ipus(lambda x, i: ops.dynamic_slice(x, i, 3), np.zeros(7, np.float32), np.int32([5]))
