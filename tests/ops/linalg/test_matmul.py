import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ipusim
from ipusim import ops


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("float16", 1e-3), ("float32", 1e-6), ("twofloat32", 1e-13), ("float64", 1e-15), ("int32", 0), ("bool", 0)],
)
def test_types_across_two_ipus(compute, normal, dtype, tolerance):
    dtype = ipusim.DType(dtype)
    a, b = (np.maximum(9 * normal(*shape, dtype=float) - 9, 0).astype(dtype.host) for shape in ((13, 41), (41, 7)))
    expected = a.astype(float) @ b if dtype.is_float else a @ b
    found = compute(lambda a, b: ops.matmul(a, b, plan=ops.MatmulPlan((1, 2, 1, 3), 2)), a, b, dtype=dtype)
    assert found.dtype == dtype.host
    np.testing.assert_allclose(found, expected, rtol=tolerance)


@pytest.mark.parametrize(
    ("product", "shapes"),
    [
        (lambda a, b: a.T @ b.T, [(53, 37), (29, 53)]),
        (lambda a, b: a[1::2, ::-1] @ b[:, 2:], [(9, 7), (7, 9)]),
        (np.matmul, [(3, 1, 5, 7), (2, 7, 4)]),
        (np.matmul, [(7,), (2, 7, 4)]),
        (np.matmul, [(3, 0), (0, 4)]),
        (lambda a, b: a.transpose(1, 0, 2) @ b, [(3, 4, 5), (5, 1)]),
        (lambda a, b: np.ones((2, 3), np.float32) @ a @ b, [(3, 500), (500, 2)]),
    ],
)
def test_numpy_spellings_shapes_and_views(compute, normal, product, shapes):
    a, b = (normal(*shape) for shape in shapes)
    np.testing.assert_allclose(compute(product, a, b, tiles=30), product(a, b), atol=1e-4, strict=True)


def test_mappings_and_the_reference_backend_change_no_bit(compute, normal, scattered):
    a, b = normal(9, 11), normal(11, 5)
    expected = compute(ops.matmul, a, b, backend="reference")
    np.testing.assert_allclose(expected, a @ b, atol=1e-5)
    for mapping in (scattered, lambda _: ipusim.on_tile(5), lambda _: ipusim.replicated()):
        found = compute(lambda a, b, to=mapping: ops.matmul(a, b, mapping=to(expected)), a, b, mapping=mapping)
        np.testing.assert_array_equal(found, expected)


def test_accumulating_into_a_view_of_an_operand(compute, normal):
    def update(w):
        ops.matmul(w[3:, :3], w[:3, 3:], out=w[3:, 3:].T, accumulate=True, scale=ipusim.scalar(-2.0))
        return w

    w = normal(12, 12)
    expected = w.copy()
    expected[3:, 3:] -= 2 * (w[3:, :3] @ w[:3, 3:]).T
    np.testing.assert_allclose(compute(update, w), expected, atol=1e-5)


def test_float16_is_summed_in_float32_unless_asked(compute):
    def three_ways(a, b):
        plan = ops.MatmulPlan((1, 1, 1, 2))
        wide = ops.matmul(a * 2, b, out=ipusim.empty((), ipusim.float32), plan=plan)
        return ops.matmul(a, b, plan=plan), ops.matmul(a, b, plan=plan, partials=ipusim.float16), wide

    assert compute(three_ways, np.float16([2048, 1, -2048, 0]), np.ones(4, np.float16)) == [1, 0, 2]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 40), st.integers(1, 90)),
    grid=st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(1, 3), st.integers(1, 20)),
    passes=st.integers(1, 3),
)
def test_every_plan_gives_the_exact_product(compute, sizes, grid, passes):
    (groups, m, n, k), rng = sizes, np.random.default_rng(0)
    a, b = (rng.integers(-9, 10, shape).astype(np.float32) for shape in ((groups, m, k), (groups, k, n)))
    found = compute(lambda a, b: ops.matmul(a, b, plan=ops.MatmulPlan(grid, passes)), a, b, tiles=math.prod(grid))
    np.testing.assert_array_equal(found, a @ b)


def measured(m, k, n, tiles, machine="gc200", **options):
    with ipusim.Program(tiles, machine) as program:
        ipusim.output("c", ops.matmul(ipusim.ones((m, k)), ipusim.ones((k, n)), **options))
        plan = ops.plan_matmul(m, k, n)
    result = ipusim.run(program, runtime="inline")
    assert (result["c"] == k).all()
    return plan, result


def test_the_planner_beats_simple_grids_and_predicts_its_cycles():
    plan, result = measured(256, 512, 128, 32)
    assert plan.cycles == pytest.approx(result.cycles, rel=0.15)
    for grid in [(1, 32, 1, 1), (1, 1, 32, 1), (1, 1, 1, 32), (1, 4, 8, 1)]:
        assert result.cycles <= measured(256, 512, 128, 32, plan=ops.MatmulPlan(grid))[1].cycles


@pytest.mark.parametrize(("m", "k", "n"), [(32, 256, 256), (512, 64, 64)])
def test_the_planner_prices_the_links_to_where_the_rows_are(m, k, n):
    slow = ipusim.Machine.load("gc200", tiles_per_ipu=64, exchange={"link_rate": 1e9})

    def cycles(**options):
        with ipusim.Program(256, slow) as program:
            ipusim.output("c", ops.matmul(ipusim.input("a", (m, k)), ipusim.input("b", (k, n)), **options))
            plan = ops.plan_matmul(m, k, n)
        return plan.cycles, ipusim.estimate(program).cycles

    predicted, chosen = cycles()
    assert predicted == pytest.approx(chosen, rel=0.25)
    for grid in [(1, 8, 8, 4), (1, 4, 4, 4)]:
        assert chosen <= cycles(plan=ops.MatmulPlan(grid))[1]


def test_options_take_types_as_numpy_names_them():
    with ipusim.Program(4):
        x = ipusim.ones((2, 2), "float16")
        assert ops.matmul(x, x, partials=np.float16).dtype is ipusim.float16
        assert ops.plan_matmul(8, 8, 8, np.float32) == ops.plan_matmul(8, 8, 8)
        with pytest.raises(ipusim.TraceError, match="m to be a whole number"):
            ops.plan_matmul(1e3, 8, 8)


def test_the_planner_takes_passes_to_fit_a_small_tile():
    small = ipusim.Machine.load("gc200", tile_bytes=128 * 1024)
    plan, result = measured(256, 512, 256, 16, small)
    assert plan.passes > 1 and result.peak_tile_bytes <= small.tile_bytes
    with pytest.raises(ipusim.DoesNotFitError):
        measured(256, 512, 256, 16, small, plan=ops.MatmulPlan(plan.grid))


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(2, 3), (4, 2)], {}, "3 columns, and the second 4 rows"),
        ([(2, 2, 3), (3, 3, 2)], {}, "do not broadcast"),
        ([(), (3,)], {}, "To scale by a number"),
        ([(2, 2), (2, 2)], {"accumulate": True}, "out="),
        ([(2, 2), (2, 2)], {"out": np.zeros((2, 2))}, "out must be a tensor"),
        ([(2, 2), (2, 2)], {"memory": 60}, "share of a tile"),
        ([(2, 2), (2, 2)], {"partials": ipusim.float16}, "partial sums in float32"),
        ([(2, 2), (2, 2)], {"plan": ops.MatmulPlan((1, 2, 2, 2))}, "1 to 4 tiles"),
        ([(2, 2), (2, 2)], {"plan": (1, 2, 2, 1)}, "must be a MatmulPlan"),
        ([(2, 2), (2, 2)], {"memory": "60%"}, "a plain number as its memory"),
    ],
)
def test_mistakes_are_named(shapes, options, message):
    with ipusim.Program(4), pytest.raises(ipusim.TraceError, match=f"test_matmul.py.*{message}"):
        ops.matmul(*map(ipusim.zeros, shapes), **options)
