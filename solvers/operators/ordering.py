"""Vectors between the user's order of rows and the order in which a matrix keeps them."""

import numpy as np

from ipusim.dsl import DType, In, Out, Tensor, by_owner, codelet, counts, empty, tensor, worker_range

from ..tiling.distribution import Distribution
from .structure import Structure


def distribute_array(A: Structure, distribution: Distribution, array: np.ndarray, dtype: DType) -> Tensor:
    return tensor(array[distribution.order], dtype, counts(A.rows_per_tile), f"{A.name} vector")


def distribute_tensor(A: Structure, distribution: Distribution, given: Tensor, dtype: DType) -> Tensor:
    """An exchange brings each row to its tile, in long runs, and the tile then sorts its own."""
    arrived = given.remap(by_owner(distribution.owners))
    vector = empty(given.shape, dtype, counts(A.rows_per_tile), given.name)
    _from_user_order(_as_rows(vector), _as_rows(arrived), A.ranks)
    return vector


def collect(A: Structure, distribution: Distribution, vector: Tensor) -> Tensor:
    """No row leaves its tile."""
    collected = empty(vector.shape, vector.dtype, by_owner(distribution.owners), vector.name)
    _to_user_order(_as_rows(collected), _as_rows(vector), A.ranks)
    return collected


def _as_rows(vector: Tensor) -> Tensor:
    return vector.reshape(len(vector), -1)


@codelet(kind="workers")
def _from_user_order(out: Out, given: In, ranks: In) -> None:
    for i in worker_range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = given[ranks[i], j]


@codelet(kind="workers")
def _to_user_order(out: Out, vector: In, ranks: In) -> None:
    for i in worker_range(len(out)):
        for j in range(out.shape[1]):
            out[ranks[i], j] = vector[i, j]
