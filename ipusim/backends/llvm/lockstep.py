"""Runs several tiles at once where they take the same path, as the tiles of a structured grid do.

They then share their index loads and branches, and the host overlaps their chains of dependent arithmetic. Each tile's
own operations keep their order, so no bit changes.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ipusim.backends.interface import Launch, Operand
from ipusim.compiler.rehearsal import Rehearsed
from ipusim.ir import code
from ipusim.ir.code import Block, Buffer, Kernel, Load, Op, Reg, Store, walk
from ipusim.ir.layout import distinct_rows

WIDTH = 4
_MAX_STATEMENTS = 400
_MAX_PATTERNS_PER_SIZE = 16

# Given an operand and two arrays of a launch's rows, tells for which pairs the tiles' contents differ.
Differ = Callable[[Operand, np.ndarray, np.ndarray], np.ndarray]


def widen(kernel: Kernel, split: Rehearsed) -> Kernel | None:
    """The kernel for WIDTH tiles, whose arguments follow each other; or None where that would not pay."""
    statements = list(walk(split.performance))
    if not split.reads or len(statements) > _MAX_STATEMENTS:
        return None
    if any(
        isinstance(s, code.Check | code.MatrixMultiply | code.Clear) or getattr(s, "op", "") == "tile_id"
        for s in statements
    ):
        return None
    registers, arguments = code.first_free_id(split.performance), len(kernel.buffers)
    shared = split.steering | {s.out for s in statements if isinstance(s, code.For | code.Workers | code.Size)}

    def for_tile(value: Any, lane: int) -> Any:
        if isinstance(value, Reg) and value not in shared:
            return replace(value, id=value.id + lane * registers)
        if isinstance(value, Buffer):
            return replace(value, id=value.id + lane * arguments, extent=value.extent + lane * arguments)
        return tuple(for_tile(item, lane) for item in value) if isinstance(value, tuple) else value

    def copy_for(statement: Any, lane: int) -> Any:
        return replace(statement, **{f.name: for_tile(getattr(statement, f.name), lane) for f in fields(statement)})

    def widened(block: Block) -> Block:
        out: Block = []
        for s in block:
            own = isinstance(s, Store) or (isinstance(s, Op | Load) and s.out not in shared)
            out += [copy_for(s, lane) for lane in range(WIDTH)] if own else [code.rebuilt(s, widened)]
        return out

    buffers = tuple(for_tile(buffer, lane) for lane in range(WIDTH) for buffer in kernel.buffers)
    return Kernel(kernel.name, buffers, widened(split.performance))


def find_patterns(launch: Launch, reads: frozenset[int], differ: Differ) -> np.ndarray:
    """For each of a launch's tiles, an earlier or the same one with equal sizes and equal contents in `reads`."""
    _, sizes = distinct_rows(np.column_stack([operand.parts[:, 1] for operand in launch.operands]))
    pattern, waiting = np.arange(len(sizes)), np.arange(len(sizes))
    for _ in range(_MAX_PATTERNS_PER_SIZE):
        _, first, which = np.unique(sizes[waiting], return_index=True, return_inverse=True)
        models = waiting[first][which]
        unlike = np.any([differ(launch.operands[number], waiting, models) for number in reads], axis=0)
        pattern[waiting[~unlike]], waiting = models[~unlike], waiting[unlike]
        if len(waiting) < WIDTH:
            break
    return pattern


def form_teams(pattern: np.ndarray) -> np.ndarray:
    """Rows of WIDTH tiles with one pattern."""
    order = np.argsort(pattern, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(pattern[order], pattern[order])
    teams = order[rank < np.bincount(pattern)[pattern[order]] // WIDTH * WIDTH].reshape(-1, WIDTH)
    return teams[np.argsort(teams[:, 0])]


def launch_of(launch: Launch, kernel: Kernel, teams: np.ndarray) -> Launch:
    """A launch with one row for each team."""
    operands = (replace(operand, parts=operand.parts[rows]) for rows in teams.T for operand in launch.operands)
    return Launch(kernel, tuple(operands), launch.tiles[teams[:, 0]])
