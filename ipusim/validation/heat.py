"""Explicit steps of the heat equation on a 2-D or 3-D grid, laid out as in Håpnes's benchmark (simehaa/IPU).

IPUs take slabs across the last axis, and tiles the blocks of least surface. A kernel needs each row and its two halo
cells side by side, so every step copies the block into a padded one, as Poplar does. The rows' end cells are packed
into one message for each neighbour.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ipusim import dsl
from ipusim.dsl import In, InOut, Out, Program, codelet, worker_id, workers
from ipusim.errors import InputError
from ipusim.ir.layout import offsets_of
from ipusim.machine import Machine
from ipusim.validation.blocks import BlockGrid, joined, share

ALPHA = 0.1


def heat_program(machine: Machine, ipus: int, grid: Sequence[int], steps: int) -> tuple[Program, BlockGrid]:
    """Its input and output "u" hold the inner points, block after block. The boundary is zero."""
    inner = [length - 2 for length in grid]
    if inner[-1] < ipus:
        raise InputError(f"a grid of {inner[-1]} inner points along its last axis cannot be cut for {ipus} IPUs.")
    splits = _least_surface([*inner[:-1], inner[-1] // ipus], machine.tiles_per_ipu)
    blocks = BlockGrid(inner, ipus, len(grid) - 1, splits, machine.tiles_per_ipu)
    *across, along = np.eye(len(grid), dtype=int)
    sides = joined([blocks.halo_runs(sign * direction) for direction in across for sign in (-1, 1)])
    rows = blocks.sizes[:, :-1].prod(axis=1)
    starts = offsets_of(2 * rows)
    left, right = blocks.neighbours(along)
    ends = joined(
        [(starts[right], starts[left] + rows[left], rows[left]), (starts[left] + rows[left], starts[right], rows[left])]
    )
    with Program(ipus * machine.tiles_per_ipu, machine) as program:
        u = dsl.input("u", int(blocks.elements.sum()), mapping=blocks.mapping(blocks.elements))
        padded = dsl.zeros(int(blocks.padded_elements.sum()), mapping=blocks.mapping(blocks.padded_elements))
        received, size = dsl.zeros(int(starts[-1]), mapping=blocks.mapping(2 * rows)), blocks.size_table()
        with dsl.repeat(steps):
            sent = dsl.empty_like(received)
            pack_ends(sent, u, size, machine.workers)
            dsl.copy_blocks(u, padded, *sides, halo=False)
            dsl.copy_blocks(sent, received, *ends, halo=False)
            diffuse(u, padded, received, size, machine.workers)
        dsl.output("u", u)
    return program, blocks


def _least_surface(slab: Sequence[int], tiles: int) -> tuple[int, ...]:
    """The cuts for as many tiles as the slab can use."""
    for used in range(min(tiles, math.prod(slab)), 1, -1):
        divisors = [[d for d in range(1, min(used, length) + 1) if used % d == 0] for length in slab]
        if options := [cuts for cuts in itertools.product(*divisors) if math.prod(cuts) == used]:
            return min(options, key=lambda cuts: sum(cut / length for cut, length in zip(cuts, slab, strict=True)))
    return (1,) * len(slab)


def _own_rows(size: In, worker_count: int) -> tuple[int, int, tuple[int, int], tuple[int, int]]:
    """A block's width and depth, and a worker's ranges of x and y. A 2-D block has a width of 1."""
    is_3d = size.shape[1] == 3
    across = 3 if is_3d and worker_count % 3 == 0 else 1
    width = size[0, 1] if is_3d else 1
    xs = share(size[0, 0], worker_id() // across, worker_count // across)
    return width, size[0, -1], xs, share(width, worker_id() % across, across) if is_3d else (0, 1)


@codelet(kind="workers")
def pack_ends(sent: Out, u: In, size: In, worker_count: int) -> None:
    width, depth, xs, ys = _own_rows(size, worker_count)
    for x in range(*xs):
        for y in range(*ys):
            row = x * width + y
            sent[row] = u[row * depth]
            sent[len(sent) // 2 + row] = u[row * depth + depth - 1]


@codelet(kind="supervisor")
def diffuse(u: InOut, padded: InOut, ends: In, size: In, worker_count: int) -> None:
    is_3d = size.shape[1] == 3
    pitch = size[0, -1] + 2
    plane = (size[0, 1] + 2) * pitch if is_3d else pitch

    def for_own_rows(treat: Callable[[int, int, int], None]) -> None:
        width, depth, xs, ys = _own_rows(size, worker_count)
        for x in range(*xs):
            for y in range(*ys):
                treat(x * width + y, (x + 1) * plane + ((y + 1) * pitch if is_3d else 0), depth)

    def pad(row: int, at: int, depth: int) -> None:
        padded[at], padded[at + depth + 1] = ends[row], ends[len(ends) // 2 + row]
        first = at + 1
        for z in range(depth):
            padded[first + z] = u[row * depth + z]

    def update(row: int, at: int, depth: int) -> None:
        for z in range(depth):
            centre = at + z + 1
            around = padded[centre - 1] + padded[centre + 1] + padded[centre - plane] + padded[centre + plane]
            if is_3d:
                around = around + padded[centre - pitch] + padded[centre + pitch]
            u[row * depth + z] = (1 - 2 * size.shape[1] * ALPHA) * padded[centre] + ALPHA * around

    for _ in workers():
        for_own_rows(pad)
    for _ in workers():
        for_own_rows(update)
