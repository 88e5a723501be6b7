"""Level schedules: orders in which a tile may visit its rows and get the same result as in the user's order."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ipusim.ir.layout import expand_ranges, offsets_of
from ipusim.ir.sources import Ragged

from .patterns import Patterns, Rows, local_starts, segment_numbers, segment_starts


@dataclass(frozen=True, eq=False)
class Schedule:
    """Rows in one level are not coupled, and of two coupled rows the user's earlier one is in an earlier level.

    So a forward sweep may follow `order`, a backward sweep its reverse, and workers may share a level.
    """

    order: Ragged
    level_starts: Ragged
    lower_lengths: Ragged
    """For each row in storage order, how many of its local entries lie left of the diagonal."""
    lower: Rows
    """The strict lower triangle, with rows in `order`."""
    upper: Rows
    """The strict upper triangle, with rows in the reverse of `order`."""
    rows_per_level: float


def level_schedule(patterns: Patterns) -> Schedule:
    local, counts = patterns.local, patterns.local.counts
    total, base, pattern = len(local.lengths), segment_starts(counts), segment_numbers(counts)
    row = segment_numbers(local.lengths)
    column = local.columns + base[row]
    is_lower = patterns.ranks[column] < patterns.ranks[row]
    levels = _levels(np.where(is_lower, column, row), np.where(is_lower, row, column), total)
    lower_lengths = np.bincount(row[is_lower], minlength=total)
    upper_lengths = local.lengths - lower_lengths

    # Rows of equal length follow each other, so that the host CPU predicts the ends of their loops.
    order = np.lexsort((upper_lengths, lower_lengths, levels, pattern))
    reverse = order[2 * base + counts[pattern] - 1 - np.arange(total)]
    first_of_level = np.flatnonzero(np.diff(levels[order], prepend=-1) | np.diff(pattern, prepend=-1))
    level_counts = np.diff(np.searchsorted(first_of_level, offsets_of(counts)))

    def triangle(rows: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Rows:
        return Rows(counts, lengths[rows], local.columns[expand_ranges(starts[rows], lengths[rows])])

    return Schedule(
        order=Ragged(order - base, counts),
        level_starts=local_starts(np.diff(first_of_level, append=total), level_counts),
        lower_lengths=Ragged(lower_lengths, counts),
        lower=triangle(order, local.starts, lower_lengths),
        upper=triangle(reverse, local.starts[:-1] + lower_lengths, upper_lengths),
        rows_per_level=total / len(first_of_level),
    )


def _levels(earlier: np.ndarray, later: np.ndarray, rows: int) -> np.ndarray:
    """The length of the longest path to each row, found for all tiles at once, one level at a time."""
    graph = sparse.csr_array((np.ones(len(earlier), bool), (earlier, later)), shape=(rows, rows))
    waiting = np.bincount(graph.indices, minlength=rows)
    fan_out = np.diff(graph.indptr)
    levels = np.zeros(rows, np.int64)
    ready, level = np.flatnonzero(waiting == 0), 0
    while len(ready):
        levels[ready] = level
        reached = graph.indices[expand_ranges(graph.indptr[ready], fan_out[ready])]
        np.subtract.at(waiting, reached, 1)
        ready, level = np.unique(reached[waiting[reached] == 0]), level + 1
    return levels
