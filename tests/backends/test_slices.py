"""A sparse product that runs often is computed from a sliced copy of its matrix, which must change nothing."""

import numpy as np
import pytest
from harness import assert_same_bits, examples
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import ipusim
from ipusim.backends.llvm import sliced
from ipusim.dsl import In, InOut, Program, codelet, counts, output, repeat, tensor, twofloat32
from ipusim.runtime import supersteps
from ipusim.solvers import prepare

COLUMNS = 23


def product(y, x, values, columns, starts, rows):
    for k in range(len(rows)):
        total = y[rows[k]]
        for entry in range(starts[k], starts[k + 1]):
            total = total + values[entry] * x[columns[entry]]
        y[rows[k]] = total


def running_total(y, x, values, columns, starts, rows):
    total = x[0]
    for k in range(len(rows)):
        for entry in range(starts[k], starts[k + 1]):
            total = total + values[entry] * x[columns[entry]]
        y[rows[k]] = total


def substitution(y, x, values, columns, starts, rows):
    for k in range(len(rows)):
        total = x[0]
        for entry in range(starts[k], starts[k + 1]):
            total = total - values[entry] * y[columns[entry]]
        y[rows[k]] = total


def after_its_neighbour(y, x, values, columns, starts, rows):
    for k in range(1, len(rows)):
        total = y[rows[k - 1]]
        for entry in range(starts[k], starts[k + 1]):
            total = total + values[entry] * x[columns[entry]]
        y[rows[k]] = total


def all_pairs(y, x, values, columns, starts, rows):
    for k in range(len(rows)):
        total = y[k]
        for entry in range(len(values)):
            total = total + values[entry] * x[columns[entry]]
        y[k] = total


@pytest.fixture
def copies(monkeypatch):
    """For each sliced copy that gets made, which tiles it serves."""
    made, pack = [], sliced.SlicedProduct._pack

    def spy(self, launch):
        copy = pack(self, launch)
        made.append(copy.chosen.tolist())
        return copy

    monkeypatch.setattr(sliced.SlicedProduct, "_pack", spy)
    return made


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(sliced, "_MIN_BYTES", 0)
    monkeypatch.setattr(supersteps, "HOT_RUNS", 1)


def make_tile(rng, lengths, rows=None):
    entries = sum(lengths)
    return [
        *(rng.standard_normal(size, np.float32) for size in (len(lengths) + COLUMNS, COLUMNS, entries)),
        rng.integers(0, COLUMNS, entries, np.int32),
        np.cumsum([0, *lengths], dtype=np.int32),
        np.arange(len(lengths), dtype=np.int32) if rows is None else np.array(rows, np.int32),
    ]


def on_tiles(function, tiles, dtype=None, backend="llvm"):
    @codelet
    def kernel(y: InOut, x: In, values: In, columns: In, starts: In, rows: In):
        function(y, x, values, columns, starts, rows)

    with Program(len(tiles)) as program:
        arguments = [
            tensor(np.concatenate(parts), dtype if number < 3 else None, counts(list(map(len, parts))))
            for number, parts in enumerate(zip(*tiles, strict=True))
        ]
        with repeat(2):
            kernel(*arguments)
        output("y", arguments[0])
    return ipusim.run(program, runtime="inline", backend=backend)


def assert_same_bits_as_python(function, tiles):
    actual = on_tiles(function, tiles)["y"]
    for tile in tiles * 2:
        with np.errstate(all="ignore"):
            function(*tile)
    assert_same_bits(actual, np.concatenate([tile[0] for tile in tiles]))


@pytest.mark.usefixtures("at_once")
class TestAtOnce:
    def test_ragged_rows(self):
        @examples(25)
        @given(st.lists(st.lists(st.integers(0, 12), max_size=40), max_size=4), st.integers(0, 99))
        def check(lengths, seed):
            rng = np.random.default_rng(seed)
            assert_same_bits_as_python(product, [make_tile(rng, tile) for tile in [[2] * 9, *lengths]])

        check()

    def test_many_rows_and_long_rows(self, copies):
        rng = np.random.default_rng(0)
        lengths = rng.integers(0, 9, 2500), rng.integers(200, 400, 21), [500] + [0] * 7
        assert_same_bits_as_python(product, [make_tile(rng, list(tile)) for tile in lengths])
        assert copies == [[True, True, False]]

    def test_padding_adds_neither_a_zero_nor_an_infinity(self, copies):
        y, x, _, columns, *_ = tile = make_tile(np.random.default_rng(0), [0, 1, 3, 3, 4, 4, 4, 4])
        y[0], x[0], columns[columns == 0] = -0.0, np.inf, 1
        assert_same_bits_as_python(product, [tile])
        assert copies == [[True]]

    def test_a_tile_that_visits_a_row_twice_is_left_out(self, copies):
        rng = np.random.default_rng(0)
        tiles = [make_tile(rng, [3] * 8, rows) for rows in ([0, 2, 3, 5, 6, 7, 9, 11], [0, 2, 3, 3, 6, 7, 9, 11])]
        assert_same_bits_as_python(product, tiles)
        assert copies == [[True, False]]

    def test_rows_that_share_their_entries_get_no_copy_each(self, copies):
        assert_same_bits_as_python(all_pairs, [make_tile(np.random.default_rng(0), [2] * 40)])
        assert copies == [[False]]

    @pytest.mark.parametrize("function", [running_total, substitution, after_its_neighbour])
    def test_rows_that_depend_on_each_other_keep_their_order(self, function):
        rng = np.random.default_rng(0)
        assert_same_bits_as_python(function, [make_tile(rng, list(rng.integers(2, 6, 20))) for _ in range(2)])

    def test_twofloat32_and_cycles_agree_with_the_reference_backend(self, copies):
        rng = np.random.default_rng(0)
        tiles = [make_tile(rng, list(rng.integers(1, 6, 20))) for _ in range(2)]
        native, reference = (on_tiles(product, tiles, twofloat32, backend) for backend in ("llvm", "reference"))
        np.testing.assert_array_equal(native["y"], reference["y"])
        assert native.cycles == reference.cycles
        assert copies == [[True, True]]


def test_a_solver_makes_one_copy_when_it_runs_long_and_another_for_new_values(copies):
    rng = np.random.default_rng(0)
    A = sparse.random_array((4000, 4000), density=0.005, rng=rng, format="csr") + 4 * sparse.eye_array(4000)
    x = rng.standard_normal(4000)
    short, long = ({"type": "PBiCGStab", "maxIterations": n} for n in (3, 20))
    with prepare(A, short, tiles=8, runtime="inline") as solver:
        for _ in range(8):
            solver.solve(A @ x)
    assert not copies
    with prepare(A, long, tiles=8, runtime="inline") as solver:
        np.testing.assert_allclose(solver.solve(A @ x).x, x, atol=1e-3)
        np.testing.assert_allclose(solver.solve(A @ -x).x, -x, atol=1e-3)
        assert len(copies) == 1
        solver.update(2 * A)
        np.testing.assert_allclose(solver.solve(A @ x).x, x / 2, atol=1e-3)
        assert len(copies) == 2
