"""Chooses how a matrix product is split over the tiles."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.compiler.costs.pricing import matrix_cycles
from ipusim.compiler.costs.vectors import VECTOR_BYTES
from ipusim.dsl import DType, current_program, refuse
from ipusim.machine import Machine
from ipusim.ops._arguments import dtype_of, pair_of, real_number, whole_number
from ipusim.ops._splitting import ceil_div, part_counts
from ipusim.ops.linalg.link_costs import link_cycles

MATRIX_UNIT_TYPES = (DType.FLOAT16, DType.FLOAT32)
_MOST_PASSES = 64
_SHORTLIST = 128
# For uneven mappings and small tensors, and for kernels and stacks, none of which the planner sees.
_HEADROOM = 0.03
_CODE_BYTES = 8192
_ISSUES_PER_TERM = 3
_ISSUES_PER_SUM = 2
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


def partials_type(dtype: DType, wanted: Any = None) -> DType:
    """The type in which sums of products are kept. Only float16 has a choice."""
    usual = {DType.FLOAT16: DType.FLOAT32, DType.BOOL: DType.INT32}.get(dtype, dtype)
    chosen = usual if wanted is None else dtype_of("matmul", wanted)
    if chosen is not usual and not (chosen is dtype is DType.FLOAT16):
        raise refuse(f"a product of {dtype} keeps its partial sums in {usual}, not in {chosen}.")
    return chosen


def vector_lanes(dtype: DType) -> int:
    """The elements that one instruction works on."""
    return VECTOR_BYTES // dtype.itemsize if dtype in MATRIX_UNIT_TYPES else 1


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
    op, program = "plan_matmul", current_program()
    sizes = tuple(whole_number(op, name, size, 1) for name, size in {"groups": groups, "m": m, "n": n, "k": k}.items())
    if not 0 < real_number("matmul", "memory", memory) <= 1:
        raise refuse(f"memory is a share of a tile, above 0 and at most 1, not {memory!r}.")
    dtype = dtype_of(op, dtype)
    turned = tuple(map(bool, pair_of(op, "whether each operand is transposed", transposed)))
    return _search(program.machine, program.tiles, sizes, dtype, partials_type(dtype, partials), memory, turned)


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
    cycles = _cycles(machine, grid, (g, rows, columns, layers), passes, dtype, partials)
    excess = np.maximum(needed, budget)
    ranked = np.lexsort((cycles, excess))
    best = ranked[0]
    if tiles > machine.tiles_per_ipu:
        shortlist = _shortlist(ranked[excess[ranked] == excess[best]], grid, machine)
        cycles[shortlist] += [link_cycles(sizes, grid[:, i].tolist(), passes[i], dtype) for i in shortlist]
        best = shortlist[cycles[shortlist].argmin()]
    return MatmulPlan(tuple(grid[:, best].tolist()), int(passes[best]), int(cycles[best]), int(needed[best]))


def _shortlist(ranked: np.ndarray, grid: np.ndarray, machine: Machine) -> np.ndarray:
    """The grids whose links are worth pricing: the best few on 1 IPU, on 2, on 3 or 4, on 5 to 8, and so on."""
    level = np.ceil(np.log2(ceil_div(grid[:, ranked].prod(axis=0), machine.tiles_per_ipu))).astype(int)
    # The flows of a grid grow with the square of its IPUs.
    return np.concatenate([ranked[level == each][: max(_SHORTLIST >> each, 4)] for each in np.unique(level)])


def _grids(sizes: tuple[int, ...], tiles: int) -> np.ndarray:
    """The grids that fit on the tiles and leave no part empty, one in each column. Large counts are sampled."""
    grids = np.ones((0, 1), np.int64)
    for size in sizes:
        counts = part_counts(size, tiles, 4096 // max(tiles.bit_length(), 10) if tiles < 1 << 12 else 48)
        options = np.unique(ceil_div(size, ceil_div(size, counts)))
        old, new = np.nonzero(np.outer(grids.prod(axis=0), options) <= tiles)
        grids = np.vstack([grids[:, old], options[new]])
    return grids


def _cycles(
    machine: Machine, grid: np.ndarray, block: Any, passes: np.ndarray, dtype: DType, partials: DType
) -> np.ndarray:
    """The time of the busiest tile: each pass receives and multiplies, then partial sums meet and go to the result."""
    costs, (g, rows, columns, layers), splits = machine.exchange, block, grid[3]
    launch = machine.compute.vertex_launch + machine.compute.worker_launch

    def exchange(size: Any, fragments: Any) -> Any:
        return size / (costs.tile_rate * costs.efficiency) + fragments * costs.fragment + costs.latency + costs.sync

    receiving = exchange(g * layers * (rows + columns) * dtype.itemsize, g * (rows + layers))
    each_pass = receiving + g * _product_cycles(machine, rows, columns, layers, dtype) + launch
    size = g * rows * columns
    # Workers share a slice of the sum in whole vectors, each of which takes an addition for every split.
    vectors = ceil_div(size, splits * vector_lanes(partials) * machine.workers) * machine.workers
    adding = vectors * (splits + _ISSUES_PER_SUM) * _addition_cycles(machine, partials)
    summing = exchange(size * partials.itemsize, 2 * splits) + adding + launch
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
    return _ISSUES_PER_TWOFLOAT_SUM if dtype is DType.TWOFLOAT32 else ceil_div(dtype.itemsize, 4)
