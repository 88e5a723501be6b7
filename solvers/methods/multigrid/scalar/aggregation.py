"""Strong couplings, and aggregates of strongly coupled rows. An aggregate lies within one slab."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ipusim.backends.host_loops import compiled
from ipusim.ir.layout import offsets_of
from ipusim.runtime.spread import Arrays, Spread

from .level import Level

NONE = -1


@dataclass(frozen=True)
class Aggregates:
    """Slab s has the aggregates from `offsets[s]` on. `numbers` gives each row's, counting within its slab.

    A row with no strong coupling is in NONE. `strong` marks the strong entries beside the diagonal.
    """

    numbers: Spread
    offsets: np.ndarray
    strong: Spread
    all_strong: bool

    @property
    def count(self) -> int:
        return int(self.offsets[-1])


def aggregate(level: Level, threshold: float) -> tuple[Aggregates, np.ndarray]:
    """The aggregates, and the tile of the root of each.

    With s_ij = |a_ij| / sqrt|a_ii a_jj|, and m_i the largest of row i, a coupling is strong if s_ij exceeds
    `threshold` times sqrt(m_i m_j).
    """
    _, measures = level.stage("measure couplings", partial(_largest_couplings, level))
    work = partial(_aggregate_slab, level, measures["largest"], threshold)
    briefs, arrays = level.stage("aggregate", work)
    tiles = [root_tiles for root_tiles, _ in briefs]
    offsets = offsets_of(np.array([len(each) for each in tiles]))
    all_strong = not any(has_weak for _, has_weak in briefs)
    return Aggregates(arrays["numbers"], offsets, arrays["strong"], all_strong), np.concatenate(tiles)


def _inverse_scales(level: Level, number: int) -> np.ndarray:
    scales = np.sqrt(np.abs(level.extended(level.diagonal, number)))
    return 1 / np.where(scales == 0, 1, scales)


def _largest_couplings(level: Level, number: int) -> tuple[None, Arrays]:
    slab = level.slab(number)
    largest = np.empty(slab.rows)
    _find_largest(*slab.csr, _inverse_scales(level, number), largest)
    return None, {"largest": largest}


def _aggregate_slab(
    level: Level, largest: Spread, threshold: float, number: int
) -> tuple[tuple[np.ndarray, bool], Arrays]:
    slab = level.slab(number)
    strong = np.empty(len(slab.values), bool)
    limits = np.sqrt(threshold * level.extended(largest, number))
    weak = _mark_strong(*slab.csr, _inverse_scales(level, number), limits, strong)

    visits = level.visits.piece(number)
    numbers = np.full(slab.rows, NONE, np.int32)
    roots = np.empty(slab.rows, np.int64)
    count = _seed(slab.starts, slab.columns, strong, visits, numbers, roots)
    seeded = numbers.copy()
    count = _attach(slab.starts, slab.columns, strong, visits, seeded, numbers, roots, count)
    positions = level.slabs.span(number).start + roots[:count]
    tiles = np.searchsorted(level.slabs.rows.offsets, positions, side="right") - 1
    return (tiles.astype(np.int32), weak > 0), {"numbers": numbers, "strong": strong}


@compiled
def _find_largest(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, inverse_scales: np.ndarray, largest: np.ndarray
) -> None:
    for row in range(len(largest)):
        most = 0.0
        for entry in range(starts[row], starts[row + 1]):
            size = abs(values[entry]) * inverse_scales[row] * inverse_scales[columns[entry]]
            most = max(most, size if columns[entry] != row else 0.0)
        largest[row] = most


@compiled
def _mark_strong(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    inverse_scales: np.ndarray,
    limits: np.ndarray,
    strong: np.ndarray,
) -> int:
    """Gives the number of weak couplings."""
    weak = 0
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            column = columns[entry]
            size = abs(values[entry]) * inverse_scales[row] * inverse_scales[column]
            is_beside = int(column != row)
            is_large = int(size > limits[row] * limits[column])
            strong[entry] = is_beside * is_large > 0
            weak += is_beside * (1 - is_large)
    return weak


@compiled
def _seed(
    starts: np.ndarray,
    columns: np.ndarray,
    strong: np.ndarray,
    visits: np.ndarray,
    numbers: np.ndarray,
    roots: np.ndarray,
) -> int:
    """A row whose strong neighbours in the slab are all free becomes the root of an aggregate of them."""
    count = 0
    for k in range(len(visits)):
        row = visits[k]
        if numbers[row] != NONE:
            continue
        free = 0
        for entry in range(starts[row], starts[row + 1]):
            if strong[entry] and columns[entry] < len(numbers):
                if numbers[columns[entry]] != NONE:
                    free = 0
                    break
                free += 1
        if free > 0:
            numbers[row] = count
            for entry in range(starts[row], starts[row + 1]):
                if strong[entry] and columns[entry] < len(numbers):
                    numbers[columns[entry]] = count
            roots[count] = row
            count += 1
    return count


@compiled
def _attach(
    starts: np.ndarray,
    columns: np.ndarray,
    strong: np.ndarray,
    visits: np.ndarray,
    seeded: np.ndarray,
    numbers: np.ndarray,
    roots: np.ndarray,
    seeds: int,
) -> int:
    """Each other row joins its first strong neighbour. If all those are in other slabs, it stays alone."""
    count = seeds
    for k in range(len(visits)):
        row = visits[k]
        is_coupled = False
        for entry in range(starts[row], starts[row + 1]):
            if numbers[row] != NONE:
                break
            if strong[entry]:
                is_coupled = True
                if columns[entry] < len(numbers):
                    numbers[row] = seeded[columns[entry]]
        if is_coupled and numbers[row] == NONE:
            numbers[row] = count
            roots[count] = row
            count += 1
    return count
