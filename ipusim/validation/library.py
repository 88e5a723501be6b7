"""Workloads that call the op libraries, where the originals called PopLibs or PopSparse."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ipusim import dsl, ops
from ipusim.dsl import DType, Program
from ipusim.machine import Machine

# The bytes below which PopLibs does not spread a tensor further.
_LEAST_ON_A_TILE = 128


def matmul_program(machine: Machine, ipus: int, m: int, k: int, n: int, dtype: DType, partials: DType) -> Program:
    """A layer of m by k weights, applied to a batch of n vectors. The matrix unit holds the weights, as in PopLibs.

    All tensors are spread evenly, however few rows they have.
    """
    evenly = dsl.linear(grain=16)
    with Program(ipus * machine.tiles_per_ipu, machine) as program:
        batch = dsl.input("batch", (n, k), dtype, evenly)
        weights = dsl.input("weights", (k, m), dtype, evenly)
        dsl.output("product", ops.matmul(batch, weights, partials=partials, mapping=evenly))
    return program


def gemm_program(machine: Machine, ipus: int, m: int, k: int, n: int, dtype: DType, partials: DType) -> Program:
    """C += A B."""
    with Program(ipus * machine.tiles_per_ipu, machine) as program:
        shapes = {"a": (m, k), "b": (k, n), "c": (m, n)}
        a, b, c = (dsl.input(name, shape, dtype, dsl.linear(grain=16)) for name, shape in shapes.items())
        dsl.output("c", ops.matmul(a, b, out=c, accumulate=True, partials=partials))
    return program


def random_blocks(m: int, k: int, block: int, density: float) -> sparse.bsr_array:
    """An m by k matrix with this share of its blocks, at places that are drawn evenly from a fixed seed."""
    random = np.random.default_rng(0)
    grid = (m // block, k // block)
    count = max(round(grid[0] * grid[1] * density), 1)
    rows, columns = np.divmod(np.sort(random.choice(grid[0] * grid[1], count, replace=False)), grid[1])
    starts = np.searchsorted(rows, np.arange(grid[0] + 1))
    return sparse.bsr_array((random.random((count, block, block), np.float32), columns, starts), (m, k))


def sparse_program(
    machine: Machine, matrix: sparse.bsr_array, n: int, dtype: DType, dynamic: bool
) -> tuple[Program, dict[str, np.ndarray]]:
    """`matrix` times the input "x" of n columns, and the inputs that hold a dynamic matrix."""
    with Program(machine.tiles_per_ipu, machine) as program:
        held: ops.sparse.DynamicMatrix | ops.sparse.StaticMatrix
        if dynamic:
            held = ops.sparse.DynamicMatrix("a", matrix.shape, len(matrix.indices), matrix.blocksize, dtype, batch=n)
            inputs = held.inputs(matrix)
        else:
            held = ops.sparse.StaticMatrix(matrix, matrix.blocksize, dtype)
            inputs = {}
        dsl.output("y", ops.sparse.matmul(held, dsl.input("x", (matrix.shape[1], n), dtype)))
    return program, inputs


def reduction_program(
    machine: Machine, tiles: int, shape: Sequence[int], axes: Sequence[int], dtype: DType, operation: str
) -> Program:
    with Program(tiles, machine) as program:
        x = dsl.input("x", tuple(shape), dtype, dsl.linear(grain=_LEAST_ON_A_TILE // dtype.itemsize))
        reduce = {"add": x.sum, "max": x.max, "square_add": x.sum_of_squares}[operation]
        dsl.output("reduced", reduce(axis=tuple(axes)))
    return program


def cholesky_program(machine: Machine, batch: int, n: int, block: int, lower: bool, dtype: DType) -> Program:
    with Program(machine.tiles_per_ipu, machine) as program:
        dsl.output("factor", ops.cholesky(dsl.input("a", (batch, n, n), dtype), lower=lower, block=block))
    return program


def embedding_program(machine: Machine, shape: Sequence[int], lookups: int, dtype: DType) -> Program:
    """Rows of a table are gathered, and then added to it again."""
    with Program(machine.tiles_per_ipu, machine) as program:
        table = dsl.input("table", tuple(shape), dtype, ops.sliceable(shape, lookups=lookups))
        indices = dsl.tensor(np.random.default_rng(0).integers(shape[0], size=lookups), dsl.int32, name="indices")
        ops.scatter(table, indices, ops.gather(table, indices), op="add")
        dsl.output("table", table)
    return program
