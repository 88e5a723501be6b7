import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ipusim
from ipusim import dsl
from ipusim.dsl import In, InOut, codelet, tile_id, worker_range

SMALL = ipusim.Machine.load("gc200", tiles_per_ipu=4)


@codelet(kind="workers")
def grow(x: InOut, limits: In):
    for i in worker_range(len(x)):
        for _ in range(limits[0]):
            x[i] = x[i] * 1.5 + 1


@codelet
def by_tile(x: InOut):
    for _ in range(tile_id() % 3):
        x[0] += 1


def assert_equals_run(program, inputs=None, **options):
    estimate, result = ipusim.estimate(program), ipusim.run(program, inputs, **options)
    for name in ("supersteps", "cycles", "device_seconds", "peak_tile_bytes"):
        assert getattr(estimate, name) == getattr(result, name), name


@pytest.mark.parametrize("backend", ["llvm", "reference"])
def test_an_estimate_equals_a_run(backend):
    with ipusim.Program(10, SMALL) as program:
        x = dsl.input("x", 95)
        limits = dsl.tensor(np.array([1, 1, 5, 1, 0, 2, 2, 1, 9, 1], np.int32))
        saved = dsl.remote_tensor(shape=95)

        @dsl.function
        def normalised(v):
            with dsl.repeat(2):
                grow(v, limits)
            return v / dsl.norm(v)

        with dsl.repeat(3) as iteration:
            x[...] = np.roll(normalised(x), 17) + iteration
            with dsl.repeat(0):
                x *= 2
            by_tile(x)
            dsl.copy(x, saved)
            dsl.record("sum", x.sum())
        dsl.callback(lambda values: None, x)
        dsl.output("y", normalised(saved.to_tiles()))
    assert_equals_run(program, {"x": np.ones(95, np.float32)}, backend=backend)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 3)), min_size=1, max_size=9), st.integers(0, 3))
def test_tiles_that_differ_in_size_or_tables_are_told_apart(tiles, repeats):
    sizes, limits = np.array(tiles, np.int32).T
    with ipusim.Program(len(tiles), SMALL) as program:
        x, table = dsl.ones(int(sizes.sum()), mapping=dsl.counts(sizes)), dsl.tensor(limits)
        with dsl.repeat(repeats):
            grow(x, table)
        dsl.output("total", x.sum())
    assert_equals_run(program, backend="reference")


def test_nine_gigabytes_of_tensors_are_priced_without_allocating_them():
    with ipusim.Program(machine="pod16") as program:
        x = dsl.input("x", (program.tiles * 100_000,))
        limits = dsl.tensor(np.full(program.tiles, 2, np.int32))
        with dsl.repeat(10**9):
            grow(x, limits)
    ipusim.estimate(program)
    tracemalloc.start()
    estimate = ipusim.estimate(program)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert estimate.supersteps == 10**9 and estimate.peak_tile_bytes > 400_000
    assert peak < 4 * x.size / 100


def branch(x):
    with dsl.if_(x.sum() > 0):
        x += 1


def while_loop(x):
    with dsl.while_(lambda: x.sum() < 9):
        x += 1


def computed_count(x):
    with dsl.repeat(x.astype(int).sum()):
        x += 1


def steered_by_input(x):
    grow(x, dsl.input("limits", 2, dsl.int32))


def steered_by_values(x):
    grow(x, x.astype(int))


@pytest.mark.parametrize("build", [branch, while_loop, computed_count, steered_by_input, steered_by_values])
def test_a_path_that_depends_on_data_is_refused_with_its_line(build):
    with ipusim.Program(2) as program:
        build(dsl.input("x", 2))
    with pytest.raises(ipusim.InputError, match=r"test_estimates.py:\d+: .*not known in advance"):
        ipusim.estimate(program)


def test_an_estimate_finds_what_would_stop_a_run():
    with ipusim.Program(1) as program:
        dsl.output("y", -dsl.input("x", 200_000))
    with pytest.raises(ipusim.DoesNotFitError):
        ipusim.estimate(program)
    with ipusim.Program(2) as program:
        grow(dsl.input("x", 8), dsl.tensor(np.ones(1, np.int32)))
    with pytest.raises(ipusim.CodeletError, match="tile 1"):
        ipusim.estimate(program)
