"""What a split of a matrix product costs on the links between IPUs, for tensors with the default mapping.

That mapping gives tiles whole rows, so a matrix with fewer rows than there are tiles is on the first IPUs only.
"""

import math
from collections.abc import Sequence

import numpy as np

from ipusim.dsl import DType, current_program
from ipusim.dsl.mappings import layout_of
from ipusim.machine.topology import link_seconds
from ipusim.ops._splitting import ceil_div


def link_cycles(sizes: Sequence[int], grid: Sequence[int], passes: int, dtype: DType) -> float:
    """`sizes` and `grid` are for (groups, m, n, k). A block crosses to an IPU once, for all its tiles."""
    machine, (groups, m, n, k), (_, row_parts, column_parts, splits) = current_program().machine, sizes, grid
    g, rows, columns, depth = (ceil_div(size, parts) for size, parts in zip(sizes, grid, strict=True))
    layers, used = ceil_div(depth, passes), math.prod(grid)
    first = np.arange(0, used, machine.tiles_per_ipu)
    here = np.minimum(used - first, machine.tiles_per_ipu)
    per_band = column_parts * splits

    def cycles(shape: tuple[int, int], sharing: int, distinct: int, runs: float, length: int, back: bool) -> float:
        """Each `sharing` consecutive tiles have `distinct` blocks of `runs` runs, from one stretch of the tensor."""
        start, stop = first // sharing, ceil_div(first + here, sharing)
        shares = _shares((groups, *shape) if groups > 1 else shape, start * sharing / used, stop * sharing / used)
        holder, worker = np.nonzero(shares * (1 - np.eye(*shares.shape)))
        if not len(holder):
            return 0
        fragments = (shares * np.minimum(here, (stop - start) * distinct))[holder, worker] * runs
        ends = (worker, holder) if back else (holder, worker)
        flows = np.column_stack([*ends, fragments * length * dtype.itemsize, fragments]).astype(np.int64)
        return link_seconds(flows, machine) * machine.clock + machine.exchange.global_sync

    left = cycles((m, k), per_band, splits, g * rows, layers, back=False)
    right = cycles((k, n), row_parts * per_band, per_band, g * layers, columns, back=False)
    return passes * (left + right) + cycles((m, n), per_band, per_band, g * rows / splits, columns, back=True)


def _shares(shape: tuple[int, ...], start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """How much of each stretch (a column) each IPU (a row) holds. Stretches are given as fractions of the tensor."""
    program, layout = current_program(), layout_of(None, shape)
    each = program.machine.tiles_per_ipu
    edges = layout.start_of(np.arange(0, program.tiles + each, each))[:, None] / layout.size
    return np.asarray(np.diff(np.clip(edges, start, stop), axis=0) / (stop - start))
