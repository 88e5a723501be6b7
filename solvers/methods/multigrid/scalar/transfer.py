"""The prolongation P of a level, and from it the restriction R and the next level's matrix."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.runtime.spread import Arrays, Spread
from ipusim.runtime.stages import Held

from ....problems.assembly import Assembly, Share
from ....problems.blocks import HeldBlocks, block_count, index_type, unchecked_csr
from .aggregation import NONE, Aggregates
from .level import Filtered, Level, strong_part
from .products import multiplied
from .spectrum import SAFETY

# P is smoothed only if the product A P then takes at most this many multiplications for each entry of A. Meshes need
# 2 to 10; a graph with hubs needs thousands, and its coarse matrix would be dense.
_MAX_WORK_PER_ENTRY = 30
# The same for R A P, which has at most one entry for each of its multiplications.
_MAX_COARSE_WORK_PER_ENTRY = 60


@dataclass(frozen=True)
class Tentative:
    """T, which cuts the smooth vector into aggregates: row i has `values[i]` in column `columns[i]`, unless NONE.

    Its columns have length 1, so the next level's smooth vector is the `sizes` that they were divided by.
    """

    columns: Spread
    values: Spread
    sizes: np.ndarray
    filtered: Filtered | None

    @staticmethod
    def of(level: Level, aggregates: Aggregates) -> "Tentative":
        sizes, arrays = level.stage("cut into aggregates", partial(_tentative_slab, level, aggregates))
        filtered = None if aggregates.all_strong else Filtered(aggregates.strong, arrays["filtered diagonal"])
        return Tentative(arrays["columns"], arrays["values"], np.concatenate(sizes), filtered)


def prolongation(level: Level, T: Tentative, radius: float | None, single: bool = False) -> HeldBlocks:
    """P = (I - 4 / (3 rho) D^-1 F) T, with rho that of D^-1 F. `radius` is rho with its margin; with None, P is T.

    With `single`, it is rounded to float32.
    """
    damping = 0.0 if radius is None else 4 / 3 * SAFETY / radius
    coarse_rows = len(T.sizes)
    work = partial(_prolongation_slab, level, T.columns, T.values, T.filtered, coarse_rows, damping, single)
    entries, blocks = level.workers.run(f"prolongation, level {level.number}", work, level.slabs.count)
    return HeldBlocks((level.rows, coarse_rows), sum(entries), level.slabs.bounds, level.workers, blocks)


def has_bounded_fill(level: Level, P: HeldBlocks) -> bool:
    """Whether R A P is sure to be sparse, judged from the lengths of the rows alone."""
    entries = level.slabs.source.nnz
    if P.shape[1] ** 2 <= entries:
        return True
    counts = level.workers.ask(f"bound the fill, level {level.number}", partial(_count_work, level, P), P.count)
    work, coarse_work = np.sum(counts, axis=0)
    return bool(work <= _MAX_WORK_PER_ENTRY * entries and coarse_work <= _MAX_COARSE_WORK_PER_ENTRY * entries)


def restriction_and_coarse(level: Level, P: HeldBlocks, keeps_zeros: bool) -> tuple[Assembly, Assembly]:
    """R, which is P's transpose, and R A P. Each slab gives what its own rows add to both."""
    coarse_rows = P.shape[1]
    count = min(block_count(P.nnz), P.count, coarse_rows)
    bounds = np.arange(count + 1) * coarse_rows // count
    work = partial(_shares, level, P, bounds)
    touched, pairs = level.workers.run(f"Galerkin product, level {level.number}", work, P.count)
    R = Assembly([_Half(pair, 0) for pair in pairs], touched, bounds, level.rows)
    return R, Assembly([_Half(pair, 1) for pair in pairs], touched, bounds, coarse_rows, keeps_zeros)


@dataclass(frozen=True)
class _Half(Held[Share]):
    pair: Held[tuple[Share, Share]]
    which: int

    def get(self) -> Share:
        return self.pair.get()[self.which]


def _tentative_slab(level: Level, aggregates: Aggregates, number: int) -> tuple[np.ndarray, Arrays]:
    numbers = aggregates.numbers.piece(number)
    first, stop = aggregates.offsets[number : number + 2]
    smooth = level.smooth.piece(number)
    # Shifted by one, the rows that are in no aggregate have a place too.
    sizes = np.sqrt(np.bincount(numbers + 1, smooth**2, stop - first + 1))
    sizes[0] = 1
    arrays = {
        "columns": np.where(numbers == NONE, NONE, numbers + first).astype(index_type(aggregates.count)),
        "values": smooth / sizes[numbers + 1],
    }
    if not aggregates.all_strong:
        slab = level.slab(number)
        diagonal = np.empty(slab.rows)
        _lump(*slab.csr, aggregates.strong.piece(number), level.extended(level.smooth, number), diagonal)
        arrays["filtered diagonal"] = diagonal
    return sizes[1:], arrays


def _prolongation_slab(
    level: Level,
    columns: Spread,
    values: Spread,
    filtered: Filtered | None,
    coarse_rows: int,
    damping: float,
    single: bool,
    number: int,
) -> tuple[int, sparse.csr_array]:
    slab = level.slab(number)
    room = len(slab.values) + slab.rows
    indices = np.empty(room, index_type(max(room, coarse_rows)))
    data = np.empty(room)
    starts = np.zeros(slab.rows + 1, indices.dtype)
    factors = -damping * level.inverse_diagonal(number)
    T = level.extended(columns, number), level.extended(values, number)
    places = np.zeros(coarse_rows, np.int64)
    _smooth(*slab.csr, *strong_part(level, filtered, number), factors, damping > 0, *T, places, starts, indices, data)
    entries = int(starts[-1])
    data = data[:entries].astype(np.float32 if single else np.float64, copy=False)
    block = unchecked_csr(data, indices[:entries], starts, (slab.rows, coarse_rows))
    return entries, block


def _count_work(level: Level, P: HeldBlocks, number: int) -> tuple[float, float]:
    slab = level.slab(number)
    own_lengths = np.diff(P.block(number).indptr)
    lengths = np.concatenate([own_lengths, np.diff(P.rows(slab.ghosts).indptr)], dtype=np.int64)
    work_by_row = np.empty(slab.rows)
    _add_lengths(slab.starts, slab.columns, lengths, work_by_row)
    return work_by_row.sum(), (own_lengths * np.minimum(work_by_row, P.shape[1])).sum()


def _shares(level: Level, P: HeldBlocks, bounds: np.ndarray, number: int) -> tuple[np.ndarray, tuple[Share, Share]]:
    slab = level.slab(number)
    own = P.block(number)
    ghosts = P.rows(slab.ghosts)
    ghosts.data = ghosts.data.astype(own.dtype)
    all_rows = sparse.vstack([own, ghosts], format="csr") if len(slab.ghosts) else own
    AP = multiplied(slab.csr, all_rows)

    # R's share has a row for each column that the slab's rows of P use.
    used = np.flatnonzero(np.bincount(own.indices))
    places = np.zeros(P.shape[1], own.indices.dtype)
    places[used] = np.arange(len(used))
    R = unchecked_csr(own.data, places[own.indices], own.indptr, (slab.rows, len(used))).T.tocsr()
    coarse = Share.of(multiplied((R.indptr, R.indices, R.data), AP), used)
    fine_rows = R.indices.astype(index_type(level.rows)) + level.slabs.span(number).start
    restriction = Share(used, np.diff(R.indptr), fine_rows, R.data)
    return restriction.blocks_touched(bounds), (restriction, coarse)


@compiled
def _lump(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    strong: np.ndarray,
    smooth: np.ndarray,
    diagonal: np.ndarray,
) -> None:
    """The diagonal with which the strong entries give the same product with `smooth` as all do."""
    for row in range(len(diagonal)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += (1 - int(strong[entry])) * values[entry] * smooth[columns[entry]]
        diagonal[row] = total / smooth[row]


@compiled
def _smooth(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    strong: np.ndarray,
    diagonal: np.ndarray,
    factors: np.ndarray,
    is_smoothed: bool,
    aggregates: np.ndarray,
    tentative: np.ndarray,
    places: np.ndarray,
    new_starts: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    """Row i of P is that of T, plus `factors[i]` times that of F T. `places` has where each column last ended."""
    end = 0
    for row in range(len(factors)):
        first = end
        if aggregates[row] != NONE:
            indices[end] = aggregates[row]
            data[end] = (1 + factors[row] * diagonal[row]) * tentative[row]
            end += 1
            places[aggregates[row]] = end
        for entry in range(starts[row], starts[row + 1] if is_smoothed else starts[row]):
            column = columns[entry]
            if column != row and (len(strong) == 0 or strong[entry]) and aggregates[column] != NONE:
                target = aggregates[column]
                if places[target] <= first:
                    indices[end] = target
                    data[end] = 0.0
                    end += 1
                    places[target] = end
                data[places[target] - 1] += factors[row] * values[entry] * tentative[column]
        new_starts[row + 1] = end


@compiled
def _add_lengths(starts: np.ndarray, columns: np.ndarray, lengths: np.ndarray, totals: np.ndarray) -> None:
    for row in range(len(totals)):
        total = 0
        for entry in range(starts[row], starts[row + 1]):
            total += lengths[columns[entry]]
        totals[row] = total
