"""Finds the tiles of a launch that take the same path, and puts them in teams that can run in lockstep."""

from collections.abc import Callable

import numpy as np

from ipusim.backends.interface import Launch, Operand
from ipusim.backends.llvm.lanes import WIDTH
from ipusim.ir.layout import distinct_rows, expand_ranges, offsets_of

_MIN_TEAM = 3
_MAX_PATTERNS_PER_SIZE = 16

# Given an operand and two arrays of a launch's rows, tells for which pairs the tiles' contents differ.
Differ = Callable[[Operand, np.ndarray, np.ndarray], np.ndarray]


def find_patterns(launch: Launch, reads: frozenset[int], differ: Differ) -> np.ndarray:
    """For each of a launch's tiles, an earlier or the same one with equal sizes and equal contents in `reads`."""
    _, sizes = distinct_rows(np.column_stack([operand.parts[:, 1] for operand in launch.operands]))
    pattern, waiting = np.arange(len(sizes)), np.arange(len(sizes))
    for _ in range(_MAX_PATTERNS_PER_SIZE):
        _, first, which = np.unique(sizes[waiting], return_index=True, return_inverse=True)
        models = waiting[first][which]
        unlike = np.any([differ(launch.operands[number], waiting, models) for number in reads], axis=0)
        pattern[waiting[~unlike]], waiting = models[~unlike], waiting[unlike]
        if len(waiting) < _MIN_TEAM:
            break
    return pattern


def form_teams(pattern: np.ndarray) -> np.ndarray:
    """Rows of WIDTH tiles with one pattern. A team that is short of tiles repeats its last."""
    order, counts = np.argsort(pattern, kind="stable"), np.bincount(pattern)
    teams = (counts + WIDTH - _MIN_TEAM) // WIDTH
    starts = offsets_of(counts)
    places = np.minimum(expand_ranges(starts[:-1], teams * WIDTH), np.repeat(starts[1:] - 1, teams * WIDTH))
    rows = order[places].reshape(-1, WIDTH)
    return rows[np.argsort(rows[:, 0])]  # type: ignore[no-any-return]
