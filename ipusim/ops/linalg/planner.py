"""Chooses how a matrix product is split over the tiles."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.compiler.pricing import matrix_cycles
from ipusim.dsl import DType, current_program, refuse
from ipusim.machine import Machine
from ipusim.ops.linalg.boxes import ceil_div

MATRIX_UNIT_TYPES = (DType.FLOAT16, DType.FLOAT32)
_MOST_PASSES = 64
# For uneven mappings and small tensors, and for kernels and stacks, none of which the planner sees.
_HEADROOM = 0.03
_CODE_BYTES = 8192
_ISSUES_PER_TERM = 3
_ISSUES_PER_TWOFLOAT_SUM = 20


@dataclass(frozen=True)
class MatmulPlan:
    """`grid` is the number of parts of (groups, m, n, k). Each tile has one part of each.

    A tile takes its part of k in `passes`, one after another, which saves memory. `cycles` and `tile_bytes` are the
    planner's estimates of the time and of the temporary memory on a tile.
    """

    grid: tuple[int, int, int, int]
    passes: int = 1
    cycles: int = 0
    tile_bytes: int = 0


def partials_type(dtype: DType) -> DType:
    """The type in which sums of products are kept."""
    return {DType.FLOAT16: DType.FLOAT32, DType.BOOL: DType.INT32}.get(dtype, dtype)


def plan_matmul(
    m: int,
    k: int,
    n: int,
    dtype: DType = DType.FLOAT32,
    *,
    groups: int = 1,
    partials: DType | None = None,
    memory: float = 0.6,
    transposed: tuple[bool, bool] = (False, False),
) -> MatmulPlan:
    """The fastest plan for `groups` products of m x k by k x n, on the tiles of the program that is being traced.

    Its temporaries take at most the share `memory` of a tile, and leave room for evenly spread operands and result. If
    no plan is that small, this is the smallest. Blocks of a `transposed` operand are on a tile twice, for a moment.
    """
    if min(groups, m, k, n) < 1:
        raise refuse(f"a plan needs sizes of at least 1, not groups={groups}, m={m}, k={k}, n={n}.")
    if not 0 < memory <= 1:
        raise refuse(f"memory is a share of a tile, above 0 and at most 1, not {memory!r}.")
    program, dtype = current_program(), DType(str(dtype))
    partials = DType(str(partials or partials_type(dtype)))
    return _search(program.machine, program.tiles, (groups, m, n, k), dtype, partials, memory, tuple(transposed))


@functools.lru_cache(maxsize=1024)
def _search(
    machine: Machine,
    tiles: int,
    sizes: tuple[int, ...],
    dtype: DType,
    partials: DType,
    memory: float,
    transposed: tuple[bool, ...],
) -> MatmulPlan:
    groups, m, n, k = sizes
    resident = groups * (m * k + k * n + m * n) * dtype.itemsize / tiles
    budget = min(memory * machine.tile_bytes, (1 - _HEADROOM) * machine.tile_bytes - _CODE_BYTES - resident)
    grid = _grids(sizes, tiles)
    g, rows, columns, depth = (ceil_div(size, parts) for size, parts in zip(sizes, grid, strict=True))
    # Partial sums are sent on in the superstep that makes them, while the operands' blocks are still there.
    sums = g * rows * columns * partials.itemsize * np.where(grid[3] > 1, 2, 1)
    per_layer = g * (rows * (1 + transposed[0]) + columns * (1 + transposed[1])) * dtype.itemsize
    # Each run of a block is a fragment of exchange code at both ends, which stays for the whole program.
    per_run = 2 * g * max(machine.memory.exchange_fragment, 1)
    fixed, blocks, per_pass = sums + (rows + depth) * per_run, depth * per_layer, rows * per_run
    # The fewest passes p with fixed + blocks / p + per_pass * p within the budget, or else those that need the least.
    room = np.maximum(budget - fixed - per_layer, 0)
    fewest = (room - np.sqrt(np.maximum(room**2 - 4.0 * per_pass * blocks, 0))) / (2 * per_pass)
    wanted = np.where(room**2 > 4.0 * per_pass * blocks, fewest, np.sqrt(blocks / per_pass))
    layers = ceil_div(depth, np.clip(np.ceil(wanted), 1, _MOST_PASSES).astype(np.int64))
    passes = ceil_div(depth, layers)
    needed = fixed + layers * per_layer + passes * per_pass
    cycles = _cycles(machine, tiles, grid, (g, rows, columns, layers), passes, dtype, partials)
    best = np.lexsort((cycles, np.maximum(needed, budget)))[0]
    return MatmulPlan(tuple(grid[:, best].tolist()), int(passes[best]), int(cycles[best]), int(needed[best]))


def _grids(sizes: tuple[int, ...], tiles: int) -> np.ndarray:
    """The grids that fit on the tiles and leave no part empty, one in each column. Large counts are sampled."""
    grids = np.ones((0, 1), np.int64)
    for size in sizes:
        most = min(size, tiles)
        sampled = np.geomspace(1, most, 4096 // max(tiles.bit_length(), 10) if tiles < 1 << 12 else 48).round()
        options = np.unique(ceil_div(size, ceil_div(size, sampled.astype(np.int64))))
        old, new = np.nonzero(np.outer(grids.prod(axis=0), options) <= tiles)
        grids = np.vstack([grids[:, old], options[new]])
    return grids


def _cycles(
    machine: Machine, tiles: int, grid: np.ndarray, block: Any, passes: np.ndarray, dtype: DType, partials: DType
) -> np.ndarray:
    """The time of the busiest tile: each pass receives and multiplies, then partial sums meet and go to the result."""
    costs, (g, rows, columns, layers), splits = machine.exchange, block, grid[3]
    launch = machine.compute.vertex_launch + machine.compute.worker_launch

    def exchange(size: Any, fragments: Any) -> Any:
        return size / (costs.tile_rate * costs.efficiency) + fragments * costs.fragment + costs.latency + costs.sync

    left, right = (g * rows, layers * dtype.itemsize), (g * layers, columns * dtype.itemsize)
    receiving = sum(exchange(runs * length, runs) for runs, length in (left, right))
    if tiles > machine.tiles_per_ipu:
        receiving += _link_cycles(machine, tiles, grid, left, right)
    each_pass = receiving + g * _product_cycles(machine, rows, columns, layers, dtype) + launch
    size = g * rows * columns
    summing = exchange(size * partials.itemsize, splits) + size * _addition_cycles(machine, partials) + launch
    leaving = exchange(size * dtype.itemsize / splits, g * rows / splits)
    return np.asarray(passes * each_pass + np.where(splits > 1, summing, 0) + leaving)


def _product_cycles(machine: Machine, rows: Any, columns: Any, layers: Any, dtype: DType) -> Any:
    """One block product on one tile."""
    if dtype in MATRIX_UNIT_TYPES:
        return matrix_cycles(rows, columns, layers, dtype, machine)
    # A multiplication costs about as much as an addition.
    worker_cycles = columns * (2 * _addition_cycles(machine, dtype) + _ISSUES_PER_TERM) + _ISSUES_PER_TERM
    return ceil_div(rows, machine.workers) * machine.workers * layers * worker_cycles


def _addition_cycles(machine: Machine, dtype: DType) -> float:
    if dtype is DType.FLOAT64 and not machine.compute.native_float64:
        return machine.compute.float64_add
    return _ISSUES_PER_TWOFLOAT_SUM if dtype is DType.TWOFLOAT32 else dtype.itemsize / 4


def _link_cycles(machine: Machine, tiles: int, grid: np.ndarray, left: Any, right: Any) -> np.ndarray:
    """A block crosses to an IPU once, however many of its tiles need it. Operands are taken to be evenly spread."""
    costs, ipus, (_, row_parts, column_parts, splits) = machine.exchange, machine.ipus_for(tiles), grid
    here = np.minimum(grid.prod(axis=0), machine.tiles_per_ipu)
    lefts = np.minimum(here, ceil_div(here, column_parts * splits) * splits)
    rights = np.minimum(here, ceil_div(here, row_parts * column_parts * splits) * column_parts * splits)
    blocks = zip((lefts, rights), (left, right), strict=True)
    needed = sum(count * runs * np.maximum(length, costs.link_fragment) for count, (runs, length) in blocks)
    rate = costs.link_rate * (costs.pair_links if ipus == 2 else costs.rail_links)
    # On a long ladder the two middle rails set the pace: half of the IPUs get half of their data over them.
    share = max(1 - 1 / ipus, ipus / 8)
    return np.asarray((2 * costs.link_latency + needed * share / rate) * machine.clock)
