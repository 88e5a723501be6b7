"""Chooses how a sparse product is split over the tiles, and whether it uses the matrix unit.

Each plan is the fastest by a rough estimate, among those whose temporaries fit in a share of a tile. If none does, it
is the smallest. The estimates take the pattern to be even.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.compiler.costs.optimisations import ACCUMULATORS
from ipusim.compiler.costs.pricing import matrix_cycles
from ipusim.dsl import DType, current_program
from ipusim.ops._splitting import ceil_div, part_counts
from ipusim.ops.linalg.planner import MATRIX_UNIT_TYPES, partials_type, vector_lanes

Block = tuple[int, ...]

_MEMORY_SHARE = 0.8
# A worker takes at most so many vectors of a dense row for each entry.
_VECTORS_AT_ONCE = 4
# Instructions: to load an entry's value and index; to start on a row; to find whether a bucket's slot is a worker's.
_PER_ENTRY = 2
_PER_ROW = 16
_PER_SLOT = 16
# An even pattern spills from some bucket into the next.
_USUAL_ROUNDS = 2
_PLACE_BYTES = 8
_SLOT_BYTES = 2


@dataclass(frozen=True)
class StaticPlan:
    """Block rows are cut into `bands`, and the dense columns into strips of width `strip`.

    Off the matrix unit, a worker sums a `patch` of (rows, columns) at a time.
    """

    bands: int
    strip: int
    on_matrix_unit: bool
    patch: tuple[int, int]


def plan_static(grid: Block, entries: int, block: Block, width: int, dtype: DType, partials: DType) -> StaticPlan:
    """The plan for a matrix of `grid` blocks, `entries` of which are present, times `width` columns."""
    program = current_program()
    high, deep = block
    patch_rows, patch_columns = _patch(high, width, dtype)
    strip = np.unique(ceil_div(width, part_counts(width, program.tiles) * patch_columns) * patch_columns)
    bands = np.minimum(program.tiles // ceil_div(width, strip), grid[0])
    rows = ceil_div(grid[0], bands)
    own_entries = entries * rows / grid[0]
    # The block columns that at least one of a band's entries falls in.
    source_rows = grid[1] * -np.expm1(-own_entries / grid[1]) * deep

    vectors = patch_columns / vector_lanes(dtype)
    per_patch = own_entries * (_PER_ENTRY + vectors * deep * patch_rows) + rows * _PER_ROW
    by_workers = per_patch * (high / patch_rows) * (strip / patch_columns)
    by_matrix_unit = own_entries * _matrix_unit_cycles(block, strip, dtype)
    on_matrix_unit = by_matrix_unit < by_workers

    received = own_entries * (high * deep * dtype.itemsize + _SLOT_BYTES) + source_rows * strip * dtype.itemsize
    results = rows * high * strip * np.where(on_matrix_unit, partials.itemsize, dtype.itemsize)
    fragments = (source_rows + rows * high) * (strip < width)
    cycles = np.minimum(by_workers, by_matrix_unit) + _exchange_cycles(received + results, fragments)
    best = _fastest(cycles, received + results, fragments)
    return StaticPlan(int(bands[best]), int(strip[best]), bool(on_matrix_unit[best]), (patch_rows, patch_columns))


def plan_dynamic(lengths: np.ndarray, capacity: int, block: Block, batch: int, dtype: DType) -> tuple[np.ndarray, int]:
    """The sides of a cell and the slots of its bucket, for a matrix with `lengths` blocks along its axes."""
    program = current_program()
    cuts = np.stack(np.meshgrid(*(part_counts(length, program.tiles) for length in lengths)), -1).reshape(-1, 2)
    cell = ceil_div(lengths, cuts[cuts.prod(1) <= program.tiles])
    cells = ceil_div(lengths, cell).prod(1)
    # With some room to spare, a random pattern seldom spills past the next bucket.
    mean = ceil_div(min(capacity, lengths.prod()), cells)
    bucket = np.minimum(mean + (cells > 1) * np.ceil(2 * np.sqrt(mean)).astype(int), cell.prod(1))
    strip = strip_width(batch, program.tiles // cells, dtype)

    rows, columns = (cell * block).T
    bucket_bytes = bucket * (np.prod(block) * dtype.itemsize + _PLACE_BYTES)
    sources = columns * strip * dtype.itemsize
    sums = rows * strip * partials_type(dtype).itemsize
    multiplying = np.minimum(_row_cycles(block, strip, dtype), _matrix_unit_cycles(block, strip, dtype))
    scanning = _USUAL_ROUNDS * _PER_SLOT * program.machine.workers
    # The sums are cleared, sent and added up.
    moved = _USUAL_ROUNDS * bucket_bytes + sources + 2 * sums
    cycles = bucket * (multiplying + scanning) + _exchange_cycles(moved, rows + columns)
    # A bucket is on a tile three times: at rest, in use, and being passed on. Sums are there twice while they meet.
    needed = 3 * bucket_bytes + sums + np.maximum(sources, sums)
    best = _fastest(cycles, needed, rows + columns)
    return cell[best], int(bucket[best])


def strip_width(width: int, most_strips: Any, dtype: DType) -> Any:
    """The narrowest strips that will do, in whole vectors."""
    lanes = min(vector_lanes(dtype), width)
    return ceil_div(width, most_strips * lanes) * lanes


def prefers_matrix_unit(block: Block, strip: int, dtype: DType) -> bool:
    """Whether the matrix unit adds a block's product to a strip sooner than the workers do, row by row."""
    return bool(_matrix_unit_cycles(block, strip, dtype) < _row_cycles(block, strip, dtype))


def _patch(high: int, width: int, dtype: DType) -> tuple[int, int]:
    """As many of a block's rows as the accumulators hold a vector of, since they share the loads of the dense rows."""
    lanes = vector_lanes(dtype)
    rows = max(count for count in range(1, ACCUMULATORS // lanes + 1) if high % count == 0)
    vectors = min(ACCUMULATORS // (rows * lanes), _VECTORS_AT_ONCE)
    return rows, min(vectors * lanes, width)


def _row_cycles(block: Block, strip: Any, dtype: DType) -> Any:
    high, deep = block
    return high * (deep * ceil_div(strip, vector_lanes(dtype)) + _PER_ENTRY * deep)


def _matrix_unit_cycles(block: Block, strip: Any, dtype: DType) -> Any:
    if dtype not in MATRIX_UNIT_TYPES:
        return np.inf
    machine = current_program().machine
    return machine.compute.worker_launch + matrix_cycles(block[0], strip, block[1], dtype, machine)


def _exchange_cycles(size: Any, fragments: Any) -> Any:
    costs = current_program().machine.exchange
    return size / (costs.tile_rate * costs.efficiency) + fragments * costs.fragment


def _fastest(cycles: np.ndarray, data_bytes: np.ndarray, fragments: np.ndarray) -> int:
    machine = current_program().machine
    needed = data_bytes + fragments * machine.memory.exchange_fragment
    excess = np.maximum(needed, _MEMORY_SHARE * machine.tile_bytes)
    return int(np.lexsort((cycles, excess))[0])
