"""Each check of the checking mode has a guilty program and an innocent one."""

import numpy as np
import pytest
from harness import assert_same_bits, line_of

import ipusim as ipu
from ipusim import In, InOut, Out, codelet, worker_id, worker_range, workers


def passes(build):
    """Checking changes no value and no cycle count."""
    with ipu.Program(2) as program:
        ipu.output("result", build())
    checked, plain = ipu.run(program, checks=True), ipu.run(program)
    assert_same_bits(checked["result"], plain["result"])
    assert checked.cycles == plain.cycles
    return checked["result"]


def fails(build, line, *phrases):
    with pytest.raises(ipu.CodeletError) as caught:
        passes(build)
    assert str(caught.value).startswith(line_of(line, __file__) + ":")
    for phrase in phrases:
        assert phrase in str(caught.value)


@codelet
def fill(out: Out, skip: int):
    for i in range(len(out)):
        if i + 3 * ipu.tile_id() != skip:
            out[i] = i


@codelet
def double(out: Out, x: In):
    for i in range(len(out)):
        out[i] = 2 * x[i]  # doubling


def doubled(skip, route=lambda x: x):
    x, out = ipu.empty(6, name="x"), ipu.empty(6)
    fill(x, skip)
    double(out, route(x))
    return out


def test_reading_unwritten_memory():
    fails(lambda: doubled(4), "doubling", "on tile 1 reads unwritten memory at index 1 (element [4] of tensor 'x'")
    assert passes(lambda: doubled(-1)).tolist() == [0, 2, 4] * 2


def test_unwritten_memory_stays_so_through_an_exchange():
    fails(lambda: doubled(4, lambda x: x[::-1]), "doubling", "unwritten")


def test_an_unwritten_element_cannot_reach_an_expression():
    def build():
        fill(x := ipu.empty(6), 0)
        return x + 1  # adding

    fails(build, "adding", "tile 0 reads unwritten memory at index 0")


def test_an_output_must_be_written_in_full():
    def build(skip):
        x = ipu.empty(6, name="x")  # making
        fill(x, skip)
        return x

    fails(lambda: build(5), "making", "'result' has unwritten memory on tile 1 at index 2 (element [5] of tensor 'x'")
    assert passes(lambda: build(-1)).tolist() == [0, 1, 2] * 2


def test_a_tensor_made_in_a_loop_forgets_the_last_iteration():
    def build():
        total = ipu.zeros(6)
        with ipu.repeat(2) as iteration:
            x = ipu.empty(6)
            with ipu.if_(iteration == 0):
                fill(x, -1)
            total += x  # accumulating
        return total

    fails(build, "accumulating", "unwritten")


def test_views_and_functions_may_pass_unwritten_memory_along():
    def build():
        x = ipu.empty((2, 3))
        ipu.function(lambda whole: fill(whole[0], -1))(x)
        fill(x[1], -1)
        return x

    assert passes(build).tolist() == [[0, 1, 2]] * 2


@codelet
def shift(out: Out, x: In):
    for i in range(1, len(out)):
        out[i] = x[i - 1]  # shifting


def test_writing_an_input_is_refused_while_tracing():
    with ipu.Program(1), pytest.raises(ipu.TraceError, match="'x' cannot be written: it is an input"):

        @codelet
        def careless(x: In):
            x[0] = 1

        careless(ipu.zeros(2))


def test_writing_an_input_through_another_argument():
    def with_itself(kernel, prepare=lambda x: x):
        x = ipu.arange(6, name="x")
        kernel(x, prepare(x))
        return x

    fails(lambda: with_itself(shift), "shifting", "tile 0 has overwritten its input 'x' at index 1", "tensor 'x'")
    assert passes(lambda: with_itself(shift, ipu.Tensor.copy)).tolist() == [0, 0, 1, 3, 3, 4]
    assert passes(lambda: with_itself(double)).tolist() == [0, 2, 4, 6, 8, 10]


def updated(kernel, *args):
    x = ipu.arange(12, name="x")
    kernel(x, *args)
    return x


def test_two_workers_write_one_element():
    @codelet(kind="workers")
    def mark(x: InOut, spacing: int):
        x[worker_id() // spacing] = 7  # marking

    fails(lambda: updated(mark, 2), "marking", "tile 0 has a race: worker 1 writes index 0", "Worker 0 writes", "'x'")
    assert passes(lambda: updated(mark, 1)).tolist() == [7] * 12


@pytest.mark.parametrize(("step", "deeds"), [(-1, "worker 1 reads index 0"), (1, "worker 1 writes index 1")])
def test_a_worker_reads_what_another_writes(step, deeds):
    @codelet(kind="workers")
    def rotate(x: InOut):
        for i in worker_range(len(x)):
            x[i] = x[(i + step) % len(x)]  # rotating

    fails(lambda: updated(rotate), "rotating", deeds)


@pytest.mark.parametrize("barrier", [False, True])
def test_a_barrier_orders_the_workers(barrier):
    @codelet(kind="supervisor")
    def reverse(x: InOut):
        shared = ipu.local(6, x.dtype)
        for w in workers():
            own = ipu.local(1, x.dtype)
            own[0] = x[w]
            shared[w] = own[0]  # sharing
            if not barrier:
                x[w] = shared[5 - w]
        if barrier:
            for w in workers():
                x[w] = shared[5 - w]

    if barrier:
        assert passes(lambda: updated(reverse)).tolist() == [5, 4, 3, 2, 1, 0, 11, 10, 9, 8, 7, 6]
    else:
        fails(lambda: updated(reverse), "sharing", "race", "a local array")


@codelet
def add_halo(x: InOut, halo: In):
    x[0] += halo[0]  # reading the halo


def relaxed(*actions):
    x, halo = ipu.arange(4.0, name="x"), ipu.empty(2, name="halo")
    steps = {
        "exchange": lambda: ipu.copy_blocks(x, halo, [2, 0], [0, 1], 1),
        "snapshot": lambda: ipu.copy_blocks(x, halo, [2, 0], [0, 1], 1, halo=False),
        "sweep": lambda: add_halo(x, halo),
        "sweep through a view": lambda: add_halo.on(0)(x, halo[:1]),
        "change the edge": lambda: x[2:3].fill(9),
        "change the inside": lambda: x[1:2].fill(9),
    }
    for action in actions:
        steps[action]()
    return x


def test_a_stale_halo():
    stale = "tile 0 reads a stale halo at index 0 (element [0] of tensor 'halo'", "mirrors element [2] of tensor 'x'"
    fails(lambda: relaxed("exchange", "sweep", "sweep"), "reading the halo", *stale)
    fails(lambda: relaxed("exchange", "change the edge", "sweep"), "reading the halo", *stale)
    fails(lambda: relaxed("exchange", "change the edge", "sweep through a view"), "reading the halo", *stale)


def test_a_fresh_halo():
    assert passes(lambda: relaxed("exchange", "sweep", "exchange", "sweep")).tolist() == [4, 1, 4, 3]
    assert passes(lambda: relaxed("exchange", "change the inside", "sweep")).tolist() == [2, 9, 2, 3]
    assert passes(lambda: relaxed("snapshot", "sweep", "sweep")).tolist() == [4, 1, 2, 3]


def test_fusion_does_not_delay_a_read_until_the_halo_is_stale():
    def build():
        x, halo = ipu.arange(4.0), ipu.empty(2)
        ipu.copy_blocks(x, halo, [2, 0], [0, 1], 1)
        early = halo + 1
        fill(x, -1)
        return early * 2

    assert passes(build).tolist() == [6, 2]


@codelet
def roots(out: Out, x: In, guarded: bool):
    kept = ipu.local(1, x.dtype)
    for i in range(len(x)):
        kept[0] = np.sqrt(x[i])  # the root
        out[i] = 0 if guarded and x[i] < 0 else kept[0] + 1  # storing


@pytest.mark.parametrize("dtype", [ipu.float16, ipu.float32, ipu.twofloat32])
def test_the_first_nan(dtype):
    def build(guarded):
        roots(out := ipu.empty(4, dtype, name="out"), ipu.tensor([0, 4, 9, -1], dtype), guarded)
        return out * 2

    origin = f"sqrt(-1.0) at {line_of('the root', __file__)}"
    fails(
        lambda: build(False), "storing", "tile 1 writes the first NaN to index 1 (element [3] of tensor 'out'", origin
    )
    assert passes(lambda: build(True)).tolist() == [2, 6, 8, 0]


def test_a_nan_that_vanishes_into_a_sum_is_traced_to_its_line():
    with ipu.Program(2) as program:
        x = ipu.tensor([1.0, 0.0, 2.0])
        ratio = x / x  # dividing
        ipu.output("total", ratio.sum())
    with pytest.raises(ipu.CodeletError, match="first NaN") as caught:
        ipu.run(program, checks=True)
    assert f"div(0.0, 0.0) at {line_of('dividing', __file__)}" in str(caught.value)


def test_a_nan_from_the_matrix_unit():
    @codelet
    def square(c: Out, a: In):
        ipu.matrix_multiply(c, a, a)  # multiplying

    def build(corner):
        square(c := ipu.empty((2, 2), mapping=ipu.on_tile(1)), ipu.tensor([[corner, 0.0], [0, 1]], mapping=c.mapping))
        return c

    fails(lambda: build(np.inf), "multiplying", "tile 1 writes the first NaN to index 1")
    assert passes(lambda: build(3)).tolist() == [[9, 0], [0, 1]]


def test_nans_that_the_user_supplies_are_data():
    assert passes(lambda: np.isnan(ipu.tensor([1, np.nan]) + ipu.full(2, 1.0))).tolist() == [False, True]


def test_a_solver_is_clean():
    from ipusim.solvers import Poisson

    assert ipu.solve(Poisson(3, 3, 3), config="mpir", tiles=2, checks=True).converged
