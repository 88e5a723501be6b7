"""The host's part of multigrid: aggregates, transfer operators and coarse matrices, laid out on the tiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ipusim.runtime.stages import Held

from ...operators.matrix import Matrix
from ...problems.blocks import HeldBlocks, RowBlocks, Whole
from ...problems.sources import with_values
from ...tiling.distribution import Distribution
from ...tiling.slabs import Places, Slabs
from ...tiling.tiled import LaidOut, TiledCsr, TiledMatrix
from .gathering import Gathering
from .scalar.aggregation import Aggregates, aggregate
from .scalar.level import Level
from .scalar.spectrum import spectral_radius
from .scalar.transfer import Tentative, has_bounded_fill, prolongation, restriction_and_coarse

# Singular values below this are those of a null space, as in a pure Neumann problem.
_NULL_SPACE = 1e-10
# For each entry of the finest matrix, the least that the levels take on the hosts, before the tiles have them.
_BYTES_PER_ENTRY = 40


class _Source(NamedTuple):
    """What a level is made from. `smooth` is the vector that A nearly sends to zero, or None for ones."""

    A: RowBlocks
    rows: Distribution
    smooth: Held[np.ndarray] | None
    most_slabs: int | None


@dataclass
class _Choices:
    """What decides the patterns that follow from a level. New values keep it."""

    aggregates: Aggregates
    root_tiles: np.ndarray
    is_smoothed: bool | None = None
    coarse: Distribution | None = None


class Hierarchy:
    """Level l has the matrix A{l}, and R{l} and P{l} to and from the next; the last is a dense "coarse inverse".

    P = (I - 4 / (3 rho) D^-1 F) T, where T cuts the constant vector into aggregates, F is A with its weak couplings
    moved onto the diagonal, and rho is the spectral radius of D^-1 F. R is P's transpose, and the next matrix R A P.
    A coarse row lives on the tile of its aggregate's root, unless `gathering` moves it.

    Each level is built in stages over slabs of tiles. In one slab, aggregates have two rows or more, so the next level
    is at most half as large. Where slabs keep it from that, the next has fewer. Coarsening also ends, with no inverse,
    at a level that has no strong couplings. Where the next matrix might fill up, as around the hubs of a graph, P is T.
    With `single`, the tiles need the values only in float32.
    """

    def __init__(
        self, A: Matrix, threshold: float, coarse_rows: int, gathering: Gathering, changeable: bool, single: bool
    ) -> None:
        self._fine = A
        self._threshold = threshold
        self._coarse_rows = coarse_rows
        self._gathering = gathering
        self._changeable = changeable
        self._single = single
        A.host.blocks.require_memory(_BYTES_PER_ENTRY, "Multigrid for")
        self._choices: list[_Choices] = []
        self.refresh()

    def parts(self) -> Iterator[tuple[str, TiledMatrix]]:
        yield from self._tiled.items()

    def refresh(self) -> None:
        """Compute all values from the matrix's present ones. Aggregates, and so patterns, are chosen only once."""
        self._tiled: dict[str, TiledMatrix] = {}
        self.radii: list[float] = []
        source: _Source | None = _Source(self._fine.host.blocks, self._fine.distribution, self._smooth(), None)
        while source:
            source = self._coarsen(len(self.radii), source)

    def _smooth(self) -> Held[np.ndarray] | None:
        """The user's constant vector, in the terms of the scaled matrix."""
        scaling, rows = self._fine.scaling, self._fine.rows
        if not np.ptp(scaling.columns):
            return None
        (smooth,) = self._fine.host.blocks.workers.make("scale the constant", lambda _: scaling.constant(rows), 1)
        return smooth

    def _coarsen(self, number: int, source: _Source) -> _Source | None:
        """Lay out all that comes of a level, and give the next one, if any. What is done with is let go at once."""
        places = source.rows.places(source.A.workers)
        slabs = Slabs.of(source.A, places, places, source.most_slabs)
        level = Level.load(number, slabs, source.smooth)
        workers = level.workers
        self.radii.append(spectral_radius(level))
        choices = self._choices[number] if number < len(self._choices) else self._choose(level)
        if not choices.aggregates.count:
            return None
        T = Tentative.of(level, choices.aggregates)
        P = self._prolongation(level, T, choices)
        smooth = workers.hold(T.sizes)
        del T
        shares_of_R, shares_of_A = restriction_and_coarse(level, P, keeps_zeros=self._changeable)
        del level
        R = shares_of_R.run(f"assemble R{number}", workers)
        A = shares_of_A.run(f"assemble A{number + 1}", workers)
        del shares_of_R, shares_of_A

        is_last = A.shape[0] <= self._coarse_rows
        coarse: RowBlocks = Whole(_dense_inverse(A.tocsr())) if is_last else A
        fine = Places(places.counts)
        rows = choices.coarse = choices.coarse or Distribution.for_matrix(coarse, choices.root_tiles, len(fine.counts))
        self._tiled[f"R{number}"] = LaidOut(f"R{number}", Slabs.of(R, rows.places(workers), fine), self._single)
        del R
        self._tiled[f"P{number}"] = LaidOut(f"P{number}", Slabs.of(P, fine, rows.places(workers)), self._single)
        del P
        name = "coarse inverse" if is_last else f"A{number + 1}"
        self._tiled[name] = TiledCsr(coarse, rows, name=name, single=self._single)
        has_halved = 2 * A.shape[0] <= source.A.shape[0]
        return None if is_last else _Source(A, rows, smooth, slabs.count if has_halved else max(slabs.count // 2, 1))

    def _choose(self, level: Level) -> _Choices:
        aggregates, root_tiles = aggregate(level, self._threshold)
        choices = _Choices(aggregates, self._gathering(root_tiles))
        if self._changeable:
            self._choices.append(choices)
        return choices

    def _prolongation(self, level: Level, T: Tentative, choices: _Choices) -> HeldBlocks:
        if choices.is_smoothed is not False:
            radius = spectral_radius(level, T.filtered) if T.filtered else self.radii[-1]
            P = prolongation(level, T, radius, self._single)
            choices.is_smoothed = choices.is_smoothed or has_bounded_fill(level, P)
            if choices.is_smoothed:
                return P
        return prolongation(level, T, None, self._single)


def _dense_inverse(A: sparse.csr_array) -> sparse.csr_array:
    rows = A.shape[0]
    scale = 1 / np.sqrt(np.where(A.diagonal() != 0, np.abs(A.diagonal()), 1))
    inverse = scale[:, None] * np.linalg.pinv(np.nan_to_num(scale[:, None] * A.toarray() * scale), _NULL_SPACE) * scale
    return with_values(sparse.csr_array(np.ones((rows, rows))), inverse.ravel())
