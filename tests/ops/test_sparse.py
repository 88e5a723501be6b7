import numpy as np
import pytest
from harness import examples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ipusim as ipu
from ipusim.ops.sparse import DynamicMatrix, StaticMatrix, matmul


def small_integers(rng, *shape):
    """Their products and sums are exact in every type."""
    return rng.integers(-3, 4, shape).astype(np.float32)


def blocky(rng, grid, block, density):
    mask = np.kron(rng.random(grid) < density, np.ones(block))
    return sparse.coo_array(mask * small_integers(rng, *mask.shape))


CASES = [((13, 17), (1, 1), 7, ipu.float32), ((5, 3), (2, 3), 11, ipu.float64), ((3, 5), (4, 8), 5, ipu.float16)]


@pytest.mark.parametrize(("grid", "block", "batch", "dtype"), CASES)
def test_a_fixed_pattern(on_tiles, rng, grid, block, batch, dtype):
    A = blocky(rng, grid, block, 0.3)
    x, y = small_integers(rng, A.shape[1], batch), small_integers(rng, batch, A.shape[0])

    def build(x, y):
        S = StaticMatrix(A, block, dtype)
        return S @ x, y @ S, matmul(S, y[1], transpose=True)

    for got, wanted in zip(on_tiles(build, x, y), (A @ x, y @ A, A.T @ y[1]), strict=True):
        assert_array_equal(got, wanted.astype(dtype.host), strict=True)


def test_values_can_change_and_repeats_add_up(on_two_ipus, rng):
    A = sparse.coo_array(([1.5, 0.1, 2.0], ([2, 2, 0], [1, 1, 3])), (4, 5))

    def build(x):
        S = StaticMatrix(A)
        S.values[...] *= 2
        return matmul(S, x), matmul(StaticMatrix(0 * A.toarray()), x)

    x = np.float32(rng.standard_normal((5, 3)))
    doubled, nothing = on_two_ipus(build, x)
    assert_allclose(doubled, 2 * A @ x, 1e-6)
    assert_array_equal(nothing, np.zeros((4, 3)))


@pytest.mark.parametrize(("grid", "block", "batch", "dtype"), CASES)
def test_a_pattern_that_changes_between_runs(on_tiles, rng, grid, block, batch, dtype):
    even, capacity = blocky(rng, grid, block, 0.2), np.prod(grid) // 2
    x, y = small_integers(rng, even.shape[1], batch), small_integers(rng, batch, even.shape[0])
    last_blocks = np.arange(np.prod(grid))[::-1].reshape(grid) < capacity
    with on_tiles.program() as program:
        S = DynamicMatrix("S", even.shape, capacity, block, dtype)
        ipu.output("right", matmul(S, on_tiles.put(x)))
        ipu.output("left", matmul(on_tiles.put(y), S))
    with ipu.Session(program) as session:
        for A in (even, np.kron(last_blocks, np.ones(block)), 0 * even.toarray()):
            result = session.run(S.inputs(A))
            assert_array_equal(result["right"], (A @ x).astype(dtype.host), strict=True)
            assert_array_equal(result["left"], (y @ A).astype(dtype.host), strict=True)


def test_an_uneven_pattern_takes_longer():
    with ipu.Program(16) as program:
        S = DynamicMatrix("S", (64, 64), 256)
        ipu.output("y", matmul(S, np.ones(64, np.float32)))
    even, clustered = np.zeros((2, 64, 64))
    even[::4, ::4], clustered[-16:, -16:] = 1, 1
    with ipu.Session(program) as session:
        quick, slow = (session.run(S.inputs(A)) for A in (even, clustered))
    assert_array_equal(quick["y"], even.sum(1))
    assert_array_equal(slow["y"], clustered.sum(1))
    assert slow.cycles > 2 * quick.cycles
    with pytest.raises(ipu.InputError, match="room for 256 blocks, but this matrix has shape .* and 512"):
        S.inputs(np.repeat([[1], [0]], [8, 56], 0) * np.ones(64))


@examples(12)
@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 9), st.integers(1, 20), st.floats(0, 1))
def test_any_shape_on_any_number_of_tiles(rows, columns, batch, tiles, density):
    rng = np.random.default_rng(rows)
    A, x = blocky(rng, (rows, columns), (1, 1), density), small_integers(rng, columns, batch)
    with ipu.Program(tiles) as program:
        S = DynamicMatrix("S", A.shape, max(A.nnz, 1), batch=batch)
        ipu.output("static", matmul(StaticMatrix(A), x))
        ipu.output("dynamic", matmul(S, x))
    result = ipu.run(program, S.inputs(A), backend="reference")
    assert_array_equal(result["static"], A @ x)
    assert_array_equal(result["dynamic"], A @ x)
