"""Level schedules: orders in which a tile may visit its rows and get the same result as in the user's order."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ipusim.backends.host_loops import compiled
from ipusim.ir.layout import offsets_of
from ipusim.ir.sources import Ragged
from ipusim.runtime.spread import Arrays, settled, spread_stage

from .patterns import JoinedRows, Patterns, Rows, local_starts, row_arrays, segment_numbers, segment_starts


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
    counts = patterns.local.counts
    workers, edges = patterns.shared_out
    work = partial(_schedule_patterns, patterns.local, patterns.ranks, edges)
    briefs, spreads = spread_stage(workers, "schedule rows", work, len(edges) - 1)
    level_counts, lower_entries, upper_entries = map(np.concatenate, zip(*briefs, strict=True))
    arrays = {key: settled(spread, workers) for key, spread in spreads.items()}
    return Schedule(
        order=Ragged(arrays["order"], counts),
        level_starts=Ragged(arrays["level starts"], level_counts + (level_counts > 0)),
        lower_lengths=Ragged(arrays["lengths to the left"], counts),
        lower=JoinedRows.of(arrays, "lower", counts, lower_entries),
        upper=JoinedRows.of(arrays, "upper", counts, upper_entries),
        rows_per_level=float(counts.sum() / level_counts.sum()),
    )


def _schedule_patterns(
    all_rows: Rows, all_ranks: np.ndarray, edges: np.ndarray, number: int
) -> tuple[tuple[np.ndarray, ...], Arrays]:
    first, stop = edges[number : number + 2]
    local = all_rows.of_patterns(first, stop)
    counts = local.counts
    ranks = all_ranks[slice(*offsets_of(all_rows.counts)[[first, stop]])].astype(np.int32)
    columns = local.columns.astype(np.int32)
    total = len(ranks)
    base = segment_starts(counts)
    pattern = segment_numbers(counts)

    in_users_order = np.empty(total, np.int64)
    in_users_order[base + ranks] = np.arange(total)
    levels = np.zeros(total, np.int64)
    lower_lengths = np.empty(total, np.int64)
    _find_levels(local.starts, columns, base, ranks, in_users_order, levels, lower_lengths)
    upper_lengths = local.lengths - lower_lengths

    # Rows of equal length follow each other, so that the host CPU predicts the ends of their loops.
    order = _sorted_by(pattern, levels, lower_lengths, upper_lengths)
    reverse = order[2 * base + counts[pattern] - 1 - np.arange(total)]
    first_of_level = np.flatnonzero(np.diff(levels[order], prepend=-1) | np.diff(pattern, prepend=-1))
    level_counts = np.diff(np.searchsorted(first_of_level, offsets_of(counts)))

    def triangle(rows: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Rows:
        chosen = np.empty(lengths.sum(), np.int32)
        _copy_ranges(columns, starts[rows], lengths[rows], chosen)
        return Rows(counts, lengths[rows], chosen)

    lower = triangle(order, local.starts, lower_lengths)
    upper = triangle(reverse, local.starts[:-1] + lower_lengths, upper_lengths)
    arrays = {
        "order": order - base,
        "level starts": local_starts(np.diff(first_of_level, append=total), level_counts).data,
        "lengths to the left": lower_lengths,
        **row_arrays(lower, "lower"),
        **row_arrays(upper, "upper"),
    }
    return (level_counts, lower.entry_counts, upper.entry_counts), arrays


def _sorted_by(*keys: np.ndarray) -> np.ndarray:
    """A stable order by the first key, then the second, and so on. NumPy sorts narrow keys by their digits."""
    return np.lexsort([key.astype(np.min_scalar_type(key.max(initial=0))) for key in reversed(keys)])


@compiled
def _find_levels(
    starts: np.ndarray,
    columns: np.ndarray,
    base: np.ndarray,
    ranks: np.ndarray,
    in_users_order: np.ndarray,
    levels: np.ndarray,
    lower_lengths: np.ndarray,
) -> None:
    """A row's level is the length of the longest path to it. An entry in either triangle makes a step."""
    for k in range(len(in_users_order)):
        row = in_users_order[k]
        level = levels[row]
        earlier = 0
        for entry in range(starts[row], starts[row + 1]):
            other = base[row] + columns[entry]
            if ranks[other] < ranks[row]:
                level = max(level, levels[other] + 1)
                earlier += 1
        levels[row] = level
        lower_lengths[row] = earlier
        for entry in range(starts[row], starts[row + 1]):
            other = base[row] + columns[entry]
            if ranks[other] > ranks[row]:
                levels[other] = max(levels[other], level + 1)


@compiled
def _copy_ranges(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> None:
    end = 0
    for k in range(len(starts)):
        for step in range(lengths[k]):
            out[end + step] = values[starts[k] + step]
        end += lengths[k]
