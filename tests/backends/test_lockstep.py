"""Tiles that share a sparsity pattern run in lockstep on the host, which must change nothing."""

import numpy as np
import pytest

import ipusim
from ipusim.dsl import In, Out, Program, codelet, counts, float32, output, tensor, twofloat32, worker_range

TILES, ROWS, PER_ROW = 70, 19, 3
STARTS = np.tile(np.arange(ROWS + 1, dtype=np.int32) * PER_ROW, (TILES, 1))


@codelet(kind="workers")
def sparse_product(y: Out, x: In, values: In, columns: In, starts: In):
    for i in worker_range(len(y)):
        total = 0 * x[0]
        for entry in range(starts[i], starts[i + 1]):
            total += values[entry] * x[columns[entry]]
        y[i] = total


def spread(array, dtype=None):
    return tensor(array.reshape(-1), dtype, counts([array.shape[1]] * TILES))


def test_tiles_of_equal_size_keep_their_own_patterns_also_after_new_data():
    rng = np.random.default_rng(0)
    x, values = (rng.integers(-9, 9, (TILES, size)).astype(np.float32) for size in (ROWS, ROWS * PER_ROW))

    def patterns(kinds):
        return rng.integers(0, ROWS, (kinds, ROWS * PER_ROW), np.int32)[rng.integers(0, kinds, TILES)]

    with Program(TILES) as program:
        y, columns = spread(np.zeros_like(x)), spread(patterns(1))
        sparse_product(y, spread(x), spread(values), columns, spread(STARTS))
        output("y", y)
    with ipusim.Session(program) as native, ipusim.Session(program, backend="reference") as reference:
        for kinds in (1, 3, 30):
            chosen = patterns(kinds)
            for session in (native, reference):
                session.write(columns, chosen.reshape(-1))
            result = native.run()
            expected = (values * np.take_along_axis(x, chosen, axis=1)).reshape(-1, PER_ROW).sum(axis=1)
            np.testing.assert_array_equal(result["y"], expected)
            assert result.cycles == reference.run().cycles


def test_twofloat32_keeps_both_words_of_every_tile():
    rng = np.random.default_rng(1)
    # x needs more digits than float32 has.
    x, values = (rng.integers(2**16, 2**18, (TILES, size)).astype(np.float64) for size in (ROWS, ROWS * PER_ROW))
    x += 2**26
    columns = np.tile(rng.integers(0, ROWS, ROWS * PER_ROW, np.int32), (TILES, 1))
    with Program(TILES) as program:
        y = spread(np.zeros_like(x), twofloat32)
        sparse_product(y, spread(x, twofloat32), spread(values, float32), spread(columns), spread(STARTS))
        output("y", y)
    expected = (values * np.take_along_axis(x, columns, axis=1)).reshape(-1, PER_ROW).sum(axis=1)
    np.testing.assert_allclose(ipusim.run(program)["y"], expected, rtol=1e-13)


@pytest.mark.parametrize("place", ["before the loop", "in the loop", "in a function"])
def test_coefficients_are_shared_only_while_they_are_equal(place):
    """All tiles begin with the same values. Each change adds `step`, which differs from run to run."""
    rng = np.random.default_rng(2)
    x = rng.integers(-9, 9, (TILES, ROWS)).astype(np.float32)
    first = np.tile(rng.integers(-9, 9, ROWS * PER_ROW), (TILES, 1)).astype(np.float32)
    columns = np.tile(rng.integers(0, ROWS, ROWS * PER_ROW, np.int32), (TILES, 1))
    with Program(TILES) as program:
        step, values, y = spread(np.zeros_like(first)), spread(first), spread(np.zeros_like(x))
        operands = ipusim.input("x", x.size, mapping=counts([ROWS] * TILES)), values, spread(columns), spread(STARTS)
        multiply = ipusim.function(lambda: sparse_product(y, *operands))
        if place == "before the loop":
            values += step
        if place == "in a function":
            multiply()
            values += step
        with ipusim.repeat(2) as turn:
            if place == "in the loop":
                values += step * turn.astype(float32)
            multiply()
        output("y", y)

    one_tile = np.zeros_like(first)
    one_tile[37, 5] = 1
    with ipusim.Session(program) as session:
        for change in (np.ones_like(first), one_tile, rng.integers(-9, 9, first.shape), np.zeros_like(first)):
            session.write(step, change.reshape(-1))
            expected = ((first + change) * np.take_along_axis(x, columns, axis=1)).reshape(-1, PER_ROW).sum(axis=1)
            np.testing.assert_array_equal(session.run({"x": x.reshape(-1)})["y"], expected)
