"""The kernels of sparse products. Each takes a tuple of vectors, and reads an entry of the matrix once for all."""

from typing import Any

from ipusim.dsl import DType, In, InOut, Out, codelet, worker_range, workers


@codelet(kind="supervisor")
def spmv(ys: Out, xs: In, halos: In, diagonal: In, local: In, boundary: In, boundary_rows: In, real: DType) -> None:
    def plus_row(totals: Any, rows: Any, k: int, vectors: In) -> Any:
        values, columns, starts = rows
        for entry in range(starts[k], starts[k + 1]):
            value = real(values[entry])
            column = columns[entry]
            totals = [total + value * real(vector[column]) for total, vector in zip(totals, vectors, strict=True)]
        return totals

    def diagonal_terms(i: int) -> Any:
        if diagonal is None:
            return [real(0) for _ in xs]
        value = real(diagonal[i])
        return [value * real(x[i]) for x in xs]

    for _ in workers():
        for i in worker_range(len(ys[0])):
            store(ys, i, plus_row(diagonal_terms(i), local, i, xs))
    for _ in workers():
        for k in worker_range(len(boundary_rows)):
            i = boundary_rows[k]
            store(ys, i, plus_row(load(ys, i), boundary, k, halos))


@codelet(kind="workers")
def subtract_boundary(ys: InOut, halos: In, boundary: In, rows: In) -> None:
    values, columns, starts = boundary
    for k in worker_range(len(rows)):
        store(ys, rows[k], minus_products(load(ys, rows[k]), values, columns, halos, starts[k], starts[k + 1]))


def minus_products(totals: Any, values: In, columns: In, xs: In, first: int, last: int) -> Any:
    """For codelets: each of the `totals`, less the products of entries `first` to `last` with its vector."""
    for entry in range(first, last):
        value = values[entry]
        column = columns[entry]
        totals = [total - value * x[column] for total, x in zip(totals, xs, strict=True)]
    return totals


def load(vectors: In, i: int) -> Any:
    """For codelets: element i of each vector."""
    return [vector[i] for vector in vectors]


def store(vectors: Out, i: int, values: Any) -> None:
    for vector, value in zip(vectors, values, strict=True):
        vector[i] = value
