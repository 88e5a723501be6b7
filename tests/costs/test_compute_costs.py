"""Cycle counts worked out by hand, on a machine with round prices. A worker cycle is 6 tile cycles."""

import numpy as np
import pytest

import ipusim
from ipusim import dsl
from ipusim.dsl import In, InOut, Out, codelet, matrix_multiply, worker_id, worker_range

VERTEX, WORKERS, SYNC, PANEL = 100, 200, 1000, 50
PRICES = {
    "issue": 1,
    "second_issue": 1,
    "vertex_launch": VERTEX,
    "worker_launch": WORKERS,
    "matrix_panel": PANEL,
    "divide": 3,
    "float64_add": 180,
}


def machine(**prices):
    return ipusim.Machine.load("gc200", compute=PRICES | prices, exchange={"sync": SYNC})


def compute_cycles(build, tiles=1, **prices):
    with ipusim.Program(tiles, machine(**prices)) as program:
        build()
    result = ipusim.run(program, backend="reference")
    assert result.supersteps == 1
    return result.cycles - SYNC


def ones(shape, dtype=np.float32, mapping=None):
    return dsl.tensor(np.ones(shape, dtype), mapping=mapping)


def fused(arrays):
    """The launch; reading the size; 2 to start a loop, 6 to share it out, and a pointer into each array."""
    return VERTEX + WORKERS + 6 * (1 + 2 + 6 + arrays)


@pytest.mark.parametrize(("dtype", "lanes"), [(np.float32, 2), (np.float16, 4), (np.int32, 1)])
def test_a_fused_sum_hides_float_adds_behind_its_loads_and_store(dtype, lanes):
    # 240 elements are 40 for each worker. An integer add needs the same pipeline as the three accesses.
    instructions = 40 // lanes * (4 if dtype is np.int32 else 3)
    assert compute_cycles(lambda: dsl.output("y", ones(240, dtype) + ones(240, dtype))) == fused(3) + 6 * instructions


def test_division_goes_element_by_element():
    assert compute_cycles(lambda: dsl.output("y", ones(240) / ones(240))) == fused(3) + 6 * (20 * 3 + 40 * 3)


def test_a_double_word_sum_is_twenty_float_operations():
    def build():
        a, b = (dsl.tensor(np.ones(240), dsl.twofloat32) for _ in range(2))
        dsl.output("y", a + b)

    assert compute_cycles(build) == fused(3) + 6 * 40 * 20


def test_float64_is_software_unless_the_machine_says_otherwise():
    def build():
        dsl.output("y", ones(240, np.float64) + ones(240, np.float64))

    assert compute_cycles(build) == fused(3) + 6 * 40 * (3 + 180)
    assert compute_cycles(build, native_float64=True) == fused(3) + 6 * 40 * (3 + 1)


def test_a_superstep_costs_its_slowest_tile():
    uneven = dsl.counts([24, 240, 48])
    assert compute_cycles(lambda: dsl.output("y", -ones(312, mapping=uneven)), tiles=3) == fused(2) + 6 * 20 * 2


@codelet
def dot(out: Out, a: In, b: In):
    total = 0.0
    for i in range(100):
        total += a[i] * b[i]
    out[0] = total


@pytest.mark.parametrize(("second_issue", "each"), [(1, 4), (0.5, 3), (0, 2)])
def test_dual_issue_pairs_two_loads_with_two_float_operations(second_issue, each):
    # The sum is carried from pass to pass, so there are no vectors. Outside: 2 + 2 pointers for the loop, 1 store.
    cycles = compute_cycles(lambda: dot(ones(1), ones(100), ones(100)), second_issue=second_issue)
    assert cycles == VERTEX + 6 * (5 + 100 * each)


@codelet
def strided_copy(y: Out, x: In, step: int, shift: int):
    for i in range(100):
        y[i] = x[step * i + shift]


@pytest.mark.parametrize(
    ("step", "shift", "loop"),
    [(1, 0, 50 * 2), (1, 2, 50 * 2), (1, 1, 100 * 2), (3, 5, 100 * 2)],
    ids=["aligned", "shifted by a vector", "unaligned", "strided"],
)
def test_addresses_are_free_and_vectors_need_aligned_runs(step, shift, loop):
    assert compute_cycles(lambda: strided_copy(ones(100), ones(400), step, shift)) == VERTEX + 6 * (4 + loop)


@pytest.mark.parametrize(("style", "loop"), [("plain", 100 * 5), ("vectors", 50 * 6), ("assembly", 50 * 2)])
def test_a_style_changes_the_cycles_of_a_loop_that_does_not_line_up(style, loop):
    # Two loads, a store, a product and a sum. By hand, x takes two loads for a vector. Assembly merges the rest.
    @codelet(style=style)
    def shifted_update(y: InOut, x: In):
        for i in range(100):
            y[i] = y[i] + 0.5 * x[i + 1]

    assert compute_cycles(lambda: shifted_update(ones(100), ones(101))) == VERTEX + 6 * (4 + loop)


def test_an_unknown_style_is_refused():
    with pytest.raises(ipusim.TraceError, match='"plain", "vectors" or "assembly"'):
        codelet(style="fast")(lambda x: None)


@pytest.mark.parametrize(("offsets", "each"), [((0,), 6), ((0, 1), 9)])
def test_integer_work_pairs_with_earlier_floating_point_work(offsets, each):
    @codelet
    def count_up(out: Out):
        total = 0.0
        for i in range(100):
            for offset in offsets:
                total += (i + offset if offset else i).astype(dsl.float32)
        out[0] = total

    # A term is a conversion and a sum, and takes 2 to cross to their pipeline. The counter takes 2. The second term
    # also has an integer sum, and two of its three main instructions go beside the first term.
    assert compute_cycles(lambda: count_up(ones(1))) == VERTEX + 6 * (3 + 100 * each)


@pytest.mark.parametrize("native_float64", [False, True])
def test_more_work_for_another_worker_never_costs_less(native_float64):
    @codelet(kind="workers")
    def uneven(single: InOut, double: InOut, steps: int):
        if worker_id() == 0:
            for _ in range(1000):
                single[0] = single[0] * 0.5 + 1
        elif worker_id() == 1:
            for _ in range(steps):
                double[0] = double[0] * 0.5 + 1

    def cycles(steps):
        return compute_cycles(lambda: uneven(ones(1), ones(1, np.float64), steps), native_float64=native_float64)

    assert 6 * 4000 < cycles(0) <= cycles(20) < cycles(2000)


def test_a_recurrence_through_memory_has_no_vectors():
    @codelet
    def running_sum(x: InOut):
        for i in range(1, 101):
            x[i] = x[i] + x[i - 1]

    assert compute_cycles(lambda: running_sum(ones(101))) == VERTEX + 6 * (3 + 100 * 4)


def test_what_a_loop_does_not_change_is_computed_once():
    @codelet
    def scale(x: InOut, factors: In):
        for i in range(100):
            x[i] = x[i] * (factors[0] / factors[1])

    # Before the loop: 3 to start it, 2 loads, a division of 3.
    assert compute_cycles(lambda: scale(ones(100), ones(2))) == VERTEX + 6 * (8 + 50 * 3)


def test_a_sparse_product_costs_five_instructions_an_entry():
    @codelet(kind="workers")
    def spmv(y: Out, values: In, columns: In, starts: In, x: In):
        for row in worker_range(12):
            total = 0.0
            for entry in range(starts[row], starts[row + 1]):
                total += values[entry] * x[columns[entry]]
            y[row] = total

    lengths = np.array([1, 1, 1, 1, 7, 9, 10, 1, 1, 1, 1, 1])
    starts, columns = np.append(0, lengths.cumsum()).astype(np.int32), np.zeros(lengths.sum(), np.int32)
    cycles = compute_cycles(
        lambda: spmv(ones(12), ones(len(columns)), dsl.tensor(columns), dsl.tensor(starts), ones(4))
    )
    # The third worker has the most, 7 + 9 entries. A row has 2 loads, 2 + 3 for its loop, a store and a branch.
    assert cycles == VERTEX + WORKERS + 6 * ((2 + 6 + 2) + 2 * 9 + 16 * 5)


def test_only_the_branch_taken_is_paid_for():
    @codelet
    def clamp(x: InOut):
        for i in range(100):
            if x[i] < 0:
                x[i] = 0

    values = np.where(np.arange(100) < 30, -1, 1).astype(np.float32)
    # Each pass has a load, a comparison and two branches.
    assert compute_cycles(lambda: clamp(dsl.tensor(values))) == VERTEX + 6 * (3 + 100 * 4 + 30)


@pytest.mark.parametrize(
    ("dtype", "k", "n", "panels", "per_row"),
    [(np.float16, 16, 16, 1, 4), (np.float16, 17, 33, 6, 4), (np.float32, 16, 16, 2, 8), (np.float32, 1, 1, 1, 8)],
)
def test_the_matrix_unit_streams_rows_through_whole_panels(dtype, k, n, panels, per_row):
    @codelet
    def product(c: Out, a: In, b: In):
        matrix_multiply(c, a, b)

    cycles = compute_cycles(lambda: product(ones((60, n), dtype), ones((60, k), dtype), ones((k, n), dtype)))
    assert cycles == VERTEX + WORKERS + panels * (PANEL + 60 * per_row)


def test_workers_share_one_matrix_unit():
    @codelet(kind="workers")
    def product(c: Out, a: In, b: In):
        first = 10 * worker_id()
        matrix_multiply(c[first:][:10], a[first:][:10], b)

    cycles = compute_cycles(lambda: product(*(ones((rows, 16), np.float16) for rows in (60, 60, 16))))
    assert cycles == VERTEX + WORKERS + PANEL + 60 * 4
