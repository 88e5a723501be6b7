"""Visiting a tile's rows in dependency order: on one worker, or level by level on all of them."""

from collections.abc import Callable

import numpy as np

from ipusim.dsl import In, Tensor, worker_range, workers

from ..config import Multicolor
from ..operators.matrix import Matrix
from ..tiling.patterns import segment_numbers
from .context import Context

# Starting and joining the workers costs a level about as much as one or two rows.
_MIN_ROWS_PER_LEVEL = 3
# Graphene shares levels if more than this share of all rows is in levels of more than this many.
_GRAPHENE_SHARE = 0.9
_GRAPHENE_ROWS = 12
MULTICOLOR_HELP = "Share each level of independent rows among the workers: on, off or auto. No value changes."


def levels_if(multicolor: Multicolor, A: Matrix, context: Context) -> Tensor | None:
    """The argument `levels` of `visit_rows`."""
    if multicolor == "auto":
        multicolor = _graphene_shares(A) if context.like_graphene else A.schedule.rows_per_level >= _MIN_ROWS_PER_LEVEL
    return A.level_starts if multicolor in (True, "on") else None


def _graphene_shares(A: Matrix) -> bool:
    starts = A.schedule.level_starts
    # Each pattern's starts begin again at 0, so a difference between two patterns is negative.
    sizes = np.diff(np.asarray(starts.data, np.int64), prepend=0)
    wide_rows = np.bincount(segment_numbers(starts.counts), sizes * (sizes > _GRAPHENE_ROWS), len(starts.counts))
    return bool(A.patterns.on_tiles(wide_rows).sum() > _GRAPHENE_SHARE * A.rows)


def visit_rows(order: In, levels: In, backward: bool, visit: Callable[[int, int], None]) -> None:
    """For supervisor codelets: call `visit(k, i)` for the k-th row, i, of a forward or backward sweep."""
    rows = len(order)
    if levels is None:
        for worker in workers():
            if worker == 0:
                for k in range(rows):
                    visit(k, order[rows - 1 - k if backward else k])
    else:
        last = len(levels) - 1
        for level in range(last):
            start = rows - levels[last - level] if backward else levels[level]
            stop = rows - levels[last - level - 1] if backward else levels[level + 1]
            for _ in workers():
                for k in worker_range(start, stop):
                    visit(k, order[rows - 1 - k if backward else k])
