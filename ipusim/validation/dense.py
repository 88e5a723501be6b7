"""Dense workloads: the matrix unit alone, and a product of a matrix with a vector."""

import numpy as np

from ipusim import dsl
from ipusim.dsl import DType, In, Out, Program, codelet, matrix_multiply, worker_range
from ipusim.errors import InputError
from ipusim.ir.layout import offsets_of
from ipusim.machine import Machine

AMP_SIDE = 16


def amp_program(machine: Machine, tiles: int, rows: int, dtype: DType, partials: DType) -> Program:
    """On every tile, its own `rows` x 16 times its own 16 x 16. It has no output, as that would cost a copy."""
    with Program(tiles, machine) as program:
        a, b = (dsl.input(name, (tiles * n, AMP_SIDE), dtype) for name, n in (("a", rows), ("b", AMP_SIDE)))
        _multiply(dsl.empty_like(a, partials), a, b)
    return program


def matvec_program(machine: Machine, rows: int, columns: int, split: int, dtype: DType) -> Program:
    """As in Graphcore's tutorial: rows are cut into `split` segments, and tiles share the dot products in equal runs.

    The matrix starts spread in row-major order, as it arrives from the host, so it first crosses the exchange.
    """
    if split > columns:
        raise InputError(f"{columns} columns cannot be cut into {split} segments.")
    tiles, jobs = machine.tiles_per_ipu, np.arange(split * rows)
    (segment, row), tile = np.divmod(jobs, rows), jobs * tiles // len(jobs)
    first = segment * columns // split
    length = (segment + 1) * columns // split - first
    # A tile gets each segment of the vector once.
    fetches = np.append(True, (np.diff(tile) != 0) | (np.diff(segment) != 0))
    layouts = [np.bincount(tile, sizes).astype(np.int64) for sizes in (length, length * fetches)]
    matrix_at, vector_at = offsets_of(length)[:-1], offsets_of(length * fetches)[1:] - length
    local = [at - offsets_of(layout)[tile] for at, layout in zip((matrix_at, vector_at), layouts, strict=True)]
    with Program(tiles, machine) as program:
        matrix = dsl.input("matrix", (rows, columns), dtype, dsl.linear(grain=1))
        vector = dsl.input("vector", columns, dtype)
        table = dsl.tensor(np.column_stack([*local, length]), dsl.int32, dsl.counts(np.bincount(tile)), "segments")
        a, x = (dsl.empty(int(layout.sum()), dtype, dsl.counts(layout)) for layout in layouts)
        dsl.copy_blocks(matrix, a, row * columns + first, matrix_at, length, halo=False)
        dsl.copy_blocks(vector, x, first[fetches], vector_at[fetches], length[fetches], halo=False)
        partials = dsl.empty(len(jobs), dtype, dsl.counts(np.bincount(tile)))
        _dot_products(partials, a, x, table)
        by_row = dsl.empty((rows, split), dtype, dsl.linear(grain=split))
        dsl.copy_blocks(partials, by_row, jobs, row * split + segment, 1, halo=False)
        dsl.output("product", by_row.sum(axis=1))
    return program


@codelet
def _multiply(c: Out, a: In, b: In) -> None:
    matrix_multiply(c, a, b)


@codelet(kind="workers")
def _dot_products(partials: Out, a: In, x: In, table: In) -> None:
    for job in worker_range(len(partials)):
        total = a.dtype(0)
        for i in range(table[job, 2]):
            total += a[table[job, 0] + i] * x[table[job, 1] + i]
        partials[job] = total
