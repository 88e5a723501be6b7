"""Getting a solve's matrix, and choosing who is to set it up."""

import os
from typing import Any, NamedTuple

from ipusim.options import RunOptions
from ipusim.runtime.stages import THREADS, StageListener, Workers

from ..problems.blocks import block_count
from ..problems.sources import HostMatrix, host_matrix, large_matrix

# Beyond this, the automatic runtime sets a matrix up on Ray, so that this process stays small.
_MAX_ENTRIES_IN_PROCESS = 1 << 25
# A smaller file is read at once, and one that is refused should not have started Ray.
_SLOW_FILE_BYTES = 1 << 20


class Loaded(NamedTuple):
    matrix: HostMatrix
    name: str
    workers: Workers


def load(A: Any, read_as: str | None, options: RunOptions, listener: StageListener | None) -> Loaded:
    """The caller closes the workers."""
    from ipusim.launch.engine import start_ray_early
    from ipusim.launch.workers import choose_workers

    chosen: list[Workers] = []

    def workers_for(entries: int) -> Workers:
        # One block is not worth a task.
        is_large = entries > _MAX_ENTRIES_IN_PROCESS
        chosen.append(choose_workers(options, is_large, listener) if block_count(entries) > 1 else THREADS)
        return chosen[-1]

    if isinstance(A, str | os.PathLike) and os.path.isfile(A) and os.path.getsize(A) > _SLOW_FILE_BYTES:
        start_ray_early(options)
    in_blocks = None
    try:
        in_blocks = large_matrix(A, read_as, workers_for)
    finally:
        if chosen and in_blocks is None:
            chosen.pop().close()
    if in_blocks:
        return Loaded(*in_blocks, chosen[-1])
    matrix, name = host_matrix(A, read_as, any_kind=True)
    return Loaded(matrix, name, workers_for(matrix.nnz))
