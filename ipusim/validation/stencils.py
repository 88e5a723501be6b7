"""Explicit time steps on a 2-D or 3-D grid, laid out as in Håpnes's benchmarks (simehaa/IPU).

IPUs take slabs across the last axis, and tiles the blocks of least surface. A kernel needs each row and its halo cells
side by side, so every step copies the block into a padded one, as Poplar does. The rows' end cells are packed into one
message for each neighbour.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ipusim import dsl
from ipusim.dsl import In, InOut, Out, Program, codelet, worker_id
from ipusim.errors import InputError
from ipusim.ir.code import Style
from ipusim.ir.layout import offsets_of
from ipusim.machine import Machine
from ipusim.validation.blocks import BlockGrid, joined, share

ALPHA = 0.1
# The weights of the second derivative of order 4, at distances 0, 1 and 2.
FOURTH_ORDER = (-5 / 2, 4 / 3, -1 / 12)
SPACINGS = (1.25, 1.5, 1.75)


class Stencil(NamedTuple):
    """A `rule` for one point, which reads up to `reach` cells along each axis, and has other `fields` without halos.

    `rule(u, at, strides, *others)` gives the new values of `u[at]` and of the others.
    """

    rule: Callable[..., tuple[Any, ...]]
    reach: int = 1
    fields: tuple[str, ...] = ()


def _heat(u: Any, at: Any, strides: tuple[Any, ...]) -> tuple[Any, ...]:
    return ((1 - 2 * len(strides) * ALPHA) * u[at] + ALPHA * _around(u, at, strides),)


def _diffusion(u: Any, at: Any, strides: tuple[Any, ...]) -> tuple[Any, ...]:
    """As a generator of finite differences writes it: a derivative for each axis, and a weight for each term."""
    middle = FOURTH_ORDER[0] * u[at]
    laplacian: Any = None
    for axis, stride in tuple(enumerate(strides)):
        derivative = middle
        for distance in (-2, -1, 1, 2):
            derivative = derivative + FOURTH_ORDER[abs(distance)] * u[at + distance * stride]
        derivative = derivative * SPACINGS[axis] ** -2
        laplacian = derivative if laplacian is None else laplacian + derivative
    return (u[at] + ALPHA * laplacian,)


def _aliev_panfilov(e: Any, at: Any, strides: tuple[Any, ...], recovery: Any) -> tuple[Any, ...]:
    """e' = δ ∇²e - k e (e - a)(e - 1) - e r, and r' = -(ε + μ₁ r / (μ₂ + e)) (r + k e (e - b - 1))."""
    delta, k, a, b, epsilon, mu_1, mu_2, dt = 0.5, 8.0, 0.1, 0.1, 0.01, 0.07, 0.3, 0.01
    here = e[at]
    laplacian = _around(e, at, strides) - 2 * len(strides) * here
    excitation_rate = delta * laplacian - k * here * (here - a) * (here - 1) - here * recovery
    recovery_rate = (epsilon + mu_1 * recovery / (mu_2 + here)) * (recovery + k * here * (here - b - 1))
    return here + dt * excitation_rate, recovery - dt * recovery_rate


def _around(u: Any, at: Any, strides: tuple[Any, ...]) -> Any:
    total = u[at - strides[0]] + u[at + strides[0]]
    for stride in strides[1:]:
        total = total + u[at - stride] + u[at + stride]
    return total


HEAT = Stencil(_heat)
DIFFUSION = Stencil(_diffusion, reach=2)
ALIEV_PANFILOV = Stencil(_aliev_panfilov, fields=("recovery",))


def stencil_program(
    machine: Machine, ipus: int, grid: Sequence[int], steps: int, stencil: Stencil, style: Style
) -> tuple[Program, BlockGrid]:
    """Its inputs and outputs, "u" and the other fields, hold inner points, block after block. The boundary is zero."""
    reach = stencil.reach
    inner = [length - 2 * reach for length in grid]
    slab = [*inner[:-1], inner[-1] // ipus]
    if min(slab) < reach:
        raise InputError(f"a grid of {' x '.join(map(str, grid))} is too thin for its halo on {ipus} IPUs.")
    splits = _least_surface([length // reach for length in slab], machine.tiles_per_ipu)
    blocks = BlockGrid(inner, ipus, len(grid) - 1, splits, machine.tiles_per_ipu, halo=reach)
    *across, along = np.eye(len(grid), dtype=int)
    sides = joined([blocks.halo_runs(sign * direction) for direction in across for sign in (-1, 1)])
    # A block packs the first cells of all its rows, and then the last cells.
    face = blocks.sizes[:, :-1].prod(axis=1) * reach
    starts = offsets_of(2 * face)
    left, right = blocks.neighbours(along)
    leftwards = (starts[right], starts[left] + face[left], face[left])
    rightwards = (starts[left] + face[left], starts[right], face[left])
    update = codelet(kind="workers", style=style)(update_two if stencil.fields else update_one)

    with Program(ipus * machine.tiles_per_ipu, machine) as program:
        names, points = ("u", *stencil.fields), int(blocks.elements.sum())
        u, *others = (dsl.input(name, points, mapping=blocks.mapping(blocks.elements)) for name in names)
        padded = dsl.zeros(int(blocks.padded_elements.sum()), mapping=blocks.mapping(blocks.padded_elements))
        received = dsl.zeros(int(starts[-1]), mapping=blocks.mapping(2 * face))
        size = blocks.size_table()
        with dsl.repeat(steps):
            sent = dsl.empty_like(received)
            pack_ends(sent, u, size, reach, machine.workers)
            dsl.copy_blocks(u, padded, *sides, halo=False)
            dsl.copy_blocks(sent, received, *joined([leftwards, rightwards]), halo=False)
            pad(padded, u, received, size, reach, machine.workers)
            update(u, *others, padded, size, stencil.rule, reach, machine.workers)
        for name, field in zip(names, (u, *others), strict=True):
            dsl.output(name, field)
    return program, blocks


def _least_surface(slab: Sequence[int], tiles: int) -> tuple[int, ...]:
    """The cuts for as many tiles as the slab can use."""
    for used in range(min(tiles, math.prod(slab)), 1, -1):
        divisors = [[d for d in range(1, min(used, length) + 1) if used % d == 0] for length in slab]
        if options := [cuts for cuts in itertools.product(*divisors) if math.prod(cuts) == used]:
            return min(options, key=lambda cuts: sum(cut / length for cut, length in zip(cuts, slab, strict=True)))
    return (1,) * len(slab)


def _padded_strides(size: In, reach: int) -> tuple[Any, ...]:
    pitch = size[0, -1] + 2 * reach
    return ((size[0, 1] + 2 * reach) * pitch, pitch, 1) if size.shape[1] == 3 else (pitch, 1)


def _for_own_rows(treat: Callable[[Any, Any, Any], None], size: In, reach: int, worker_count: int) -> None:
    """Call `treat` for each of a worker's rows, with its number, its first inner cell when padded, and its length."""
    strides = _padded_strides(size, reach)
    depth = size[0, -1]
    if size.shape[1] == 2:
        for x in range(*share(size[0, 0], worker_id(), worker_count)):
            treat(x, (x + reach) * strides[0] + reach, depth)
    else:
        across = 3 if worker_count % 3 == 0 else 1
        width = size[0, 1]
        xs = share(size[0, 0], worker_id() // across, worker_count // across)
        ys = share(width, worker_id() % across, across)
        for x in range(*xs):
            for y in range(*ys):
                treat(x * width + y, (x + reach) * strides[0] + (y + reach) * strides[1] + reach, depth)


@codelet(kind="workers", style="assembly")
def pack_ends(sent: Out, u: In, size: In, reach: int, worker_count: int) -> None:
    def pack(row: Any, _first: Any, depth: Any) -> None:
        for cell in tuple(range(reach)):
            sent[row * reach + cell] = u[row * depth + cell]
            sent[len(sent) // 2 + row * reach + cell] = u[row * depth + depth - reach + cell]

    _for_own_rows(pack, size, reach, worker_count)


@codelet(kind="workers", style="assembly")
def pad(padded: InOut, u: In, ends: In, size: In, reach: int, worker_count: int) -> None:
    def copy(row: Any, first: Any, depth: Any) -> None:
        for cell in tuple(range(reach)):
            padded[first - reach + cell] = ends[row * reach + cell]
            padded[first + depth + cell] = ends[len(ends) // 2 + row * reach + cell]
        for z in range(depth):
            padded[first + z] = u[row * depth + z]

    _for_own_rows(copy, size, reach, worker_count)


def update_one(u: InOut, padded: In, size: In, rule: Callable[..., Any], reach: int, worker_count: int) -> None:
    _update((u,), padded, size, rule, reach, worker_count)


def update_two(
    u: InOut, other: InOut, padded: In, size: In, rule: Callable[..., Any], reach: int, worker_count: int
) -> None:
    _update((u, other), padded, size, rule, reach, worker_count)


def _update(fields: Any, padded: In, size: In, rule: Callable[..., Any], reach: int, worker_count: int) -> None:
    strides = _padded_strides(size, reach)

    def update(row: Any, first: Any, depth: Any) -> None:
        for z in range(depth):
            point = row * depth + z
            values = rule(padded, first + z, strides, *[field[point] for field in fields[1:]])
            for field, value in zip(fields, values, strict=True):
                field[point] = value

    _for_own_rows(update, size, reach, worker_count)
