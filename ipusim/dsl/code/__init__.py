"""The code DSL: Python functions over one tile's data, translated from their source."""

from ipusim.dsl.code.codelets import In, InOut, Out, codelet
from ipusim.dsl.code.intrinsics import local, matrix_multiply, tile_id, worker_count, worker_id, worker_range, workers

__all__ = [
    "In",
    "InOut",
    "Out",
    "codelet",
    "local",
    "matrix_multiply",
    "tile_id",
    "worker_count",
    "worker_id",
    "worker_range",
    "workers",
]
