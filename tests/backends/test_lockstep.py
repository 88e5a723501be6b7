"""Tiles that share a sparsity pattern run in lockstep on the host, which must change nothing."""

import numpy as np

import ipusim
from ipusim.dsl import In, Out, Program, codelet, counts, output, tensor, worker_range

TILES, ROWS, PER_ROW = 70, 19, 3


@codelet(kind="workers")
def sparse_product(y: Out, x: In, values: In, columns: In, starts: In):
    for i in worker_range(len(y)):
        total = 0.0
        for entry in range(starts[i], starts[i + 1]):
            total += values[entry] * x[columns[entry]]
        y[i] = total


def test_tiles_of_equal_size_keep_their_own_patterns_also_after_new_data():
    rng = np.random.default_rng(0)
    x, values = (rng.integers(-9, 9, (TILES, size)).astype(np.float32) for size in (ROWS, ROWS * PER_ROW))

    def spread(array):
        return tensor(array.reshape(-1), mapping=counts([array.shape[1]] * TILES))

    def patterns(kinds):
        return rng.integers(0, ROWS, (kinds, ROWS * PER_ROW), np.int32)[rng.integers(0, kinds, TILES)]

    with Program(TILES) as program:
        y, columns = spread(np.zeros_like(x)), spread(patterns(1))
        starts = spread(np.tile(np.arange(ROWS + 1, dtype=np.int32) * PER_ROW, (TILES, 1)))
        sparse_product(y, spread(x), spread(values), columns, starts)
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
