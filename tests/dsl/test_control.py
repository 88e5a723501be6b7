"""Control flow on the device, and what passes between the tiles, the host and remote memory."""

import sys
from collections import Counter

import numpy as np
import pytest
from harness import evaluate, run_both

import ipusim as ipu


def test_loops_and_branches_follow_the_data(backend):
    with ipu.Program(3) as program:
        n, steps = ipu.input("n", (), ipu.int32), ipu.scalar(0)
        with ipu.while_(lambda: n != 1):
            with ipu.if_(n % 2):
                n[...] = 3 * n + 1
            with ipu.else_():
                n //= 2
            steps += 1
        ipu.output("steps", steps)
    with ipu.Session(program, backend=backend) as session:
        assert [session.run({"n": n})["steps"] for n in (27, 1, 6)] == [111, 0, 8]


@pytest.mark.parametrize(("count", "expected"), [(4, 6), (0, 0), (-2, 0)])
def test_a_repeat_reads_its_count_once(count, expected):
    def build():
        times, total = ipu.scalar(count, ipu.int64), ipu.scalar(0)
        with ipu.repeat(times) as i:
            times += 1
            total += i
            i += 10
        return total

    assert evaluate(build) == expected


def test_a_tensor_starts_afresh_unless_it_is_persistent(backend):
    with ipu.Program(2) as program:
        outer = ipu.tensor([0, 0])
        with ipu.repeat(3):
            fresh, kept = ipu.tensor([1, 1]), ipu.tensor([0, 0], persistent=True)
            fresh += 1
            kept += 1
            outer += fresh
        ipu.output("both", ipu.stack([outer[0], kept[0]]))
    with ipu.Session(program, backend=backend) as session:
        assert [session.run()["both"].tolist() for _ in range(2)] == [[6, 3], [6, 6]]


def test_a_function_is_traced_once_for_each_kind_of_call():
    traced = Counter()

    @ipu.function
    def scale(x, factor):
        traced[factor] += 1
        x *= factor
        return {"sum": x.sum(), "factor": factor}

    def build():
        x, y = ipu.ones(4), ipu.ones((2, 4))
        first, second, third = scale(x, 2), scale(x, 2), scale(y[1], factor=3)
        return x, y, first["sum"], second["sum"], third["sum"] + third["factor"]

    assert [found.tolist() for found in evaluate(build)] == [[4] * 4, [[1] * 4, [3] * 4], 8, 16, 15]
    assert traced == {2: 1, 3: 1}


def test_a_function_sees_a_rebound_name():
    def build():
        offset = ipu.scalar(1)
        plus = ipu.function(lambda x: x + offset)
        first = plus(ipu.scalar(10))
        offset = ipu.scalar(2)
        return first, plus(ipu.scalar(10))

    assert evaluate(build) == [11, 12]


def test_the_clock_times_what_is_between_two_readings():
    def timed(iterations):
        with ipu.Program(2) as program:
            x = ipu.ones(100)
            start = ipu.clock()
            with ipu.repeat(iterations):
                x *= 2
            ipu.output("cycles", ipu.clock() - start)
            ipu.output("x", x)
        result = run_both(program)
        assert 0 < result["cycles"] < result.cycles
        return int(result["cycles"]), result.cycles

    (one, whole_one), (two, _), (five, whole_five) = map(timed, (1, 2, 5))
    assert five - one == 4 * (two - one) == whole_five - whole_one > 0


def test_prints_records_and_callbacks_come_in_program_order(backend, capsys):
    @ipu.codelet
    def report(x: ipu.In):
        print(f"tile {ipu.tile_id()} has {x[0]:.1f}", len(x))

    with ipu.Program(2) as program:
        x = ipu.tensor([0.5, 1.5])
        with ipu.repeat(2) as i:
            ipu.print("round {} of {}: {:.2f}", i, 2, x)
            report(x)
            ipu.callback(lambda values: print("host sees", values, file=sys.stderr), x)
            ipu.record("history", i, x.sum())
            x *= 2
    result = ipu.run(program, backend=backend)
    assert capsys.readouterr().err.splitlines() == [
        *("round 0 of 2: [0.50 1.50]", "tile 0 has 0.5 1", "tile 1 has 1.5 1", "host sees [0.5 1.5]"),
        *("round 1 of 2: [1.00 3.00]", "tile 0 has 1.0 1", "tile 1 has 3.0 1", "host sees [1. 3.]"),
    ]
    assert result.records == {"history": [(0, 2), (1, 4)]}


def test_print_lists_values_and_takes_numpys_options(capsys):
    with ipu.Program(2) as program:
        ipu.print("{braces} stay")
        ipu.print(ipu.scalar(True), "and", ipu.remote_tensor([1, 2]))
        ipu.print("x:", ipu.arange(9) / 3, precision=2, threshold=4, edgeitems=2)
    ipu.run(program)
    assert capsys.readouterr().err == "{braces} stay\nTrue and [1 2]\nx: [0.   0.33 ... 2.33 2.67]\n"


def test_a_callback_answers_into_tensors():
    def build():
        x, total = ipu.tensor([3.0, 1.0, 2.0, 0.0]), ipu.scalar(0)
        ipu.callback(lambda values: (np.sort(values[:3]), 6), x, into=(x[1:], total))
        return x, total

    assert [found.tolist() for found in evaluate(build)] == [[3, 1, 2, 3], 6]


def test_a_callback_that_fails_or_answers_wrongly_stops_the_run():
    for function, error in ((lambda: 1 / 0, ZeroDivisionError), (lambda: [1, 2, 3], ipu.InputError)):
        with ipu.Program(2) as program:
            ipu.callback(function, into=ipu.empty(2))
        with pytest.raises(error):
            ipu.run(program)


@pytest.mark.parametrize("dtype", [ipu.bool_, ipu.int16, ipu.twofloat32])
def test_copies_go_in_every_direction(dtype):
    data = np.arange(12).reshape(4, 3).astype(dtype.host)

    def build():
        tiles = ipu.host_tensor(data, dtype).to_remote().to_tiles(ipu.by_owner(np.arange(12) % 3))
        return tiles.to_remote().to_host(), tiles.to_host().to_tiles(), tiles.T.to_remote()

    for found, expected in zip(evaluate(build), (data, data, data.T), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("memory", [ipu.host_tensor, ipu.remote_tensor])
def test_partial_copies_at_run_time_offsets(memory, backend):
    data = np.arange(14, dtype=np.float32).reshape(7, 2)
    with ipu.Program(3) as program:
        stored, start = memory(data), ipu.input("start", (), ipu.int32)
        with ipu.repeat(2) as i:
            rows = stored.to_tiles(ipu.by_owner([2, 0, 1, 0]), offset=start + 2 * i, rows=2)
            ipu.copy(-rows[::-1], stored, offset=start + 2 * i)
        ipu.output("stored", stored)
    with ipu.Session(program, backend=backend) as session:
        for start in (3, 0):
            expected = data.copy()
            expected[start : start + 4] = -data[start + np.array([1, 0, 3, 2])]
            np.testing.assert_array_equal(session.run({"start": start})["stored"], expected)
        for start in (4, -1):
            with pytest.raises(ipu.RunError, match=r"test_control.py:\d+: a copy of 2 rows at row (6|-1) does not fit"):
                session.run({"start": start})


def test_remote_memory_has_a_capacity():
    def holding(elements):
        with ipu.Program(1, ipu.Machine.load("gc200", remote_bytes=4000)) as program:
            ipu.output("sum", ipu.remote_tensor(shape=elements, name="archive").to_tiles().sum())
        return program

    assert ipu.run(holding(1000))["sum"] == 0
    with pytest.raises(ipu.DoesNotFitError, match="4,004 bytes, 4 more than the machine's 4,000.*'archive'"):
        ipu.run(holding(1001))


def test_a_function_sees_a_rebound_global_inside_its_lambdas():
    @ipu.function
    def grow(x):
        with ipu.while_(lambda: x.sum() < LIMIT):  # noqa: F821
            x *= 2

    def build():
        x = ipu.ones(1)
        for limit in (4, 100):
            with pytest.MonkeyPatch.context() as patch:
                patch.setitem(globals(), "LIMIT", limit)
                grow(x)
        return x

    assert evaluate(build, 1).tolist() == [128]
