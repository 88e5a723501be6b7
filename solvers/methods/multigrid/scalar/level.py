"""A level's matrix in slabs, with rows and columns numbered in storage order."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ipusim.backends.host_loops import compiled
from ipusim.runtime.spread import Arrays, Spread, narrowed, spread_stage
from ipusim.runtime.stages import THREADS, Held, Workers

from ....tiling.slabs import Slabs


class Slab(NamedTuple):
    """The m rows of a slab. Columns below m are its own rows, and column m + k is the row `ghosts[k]` of another."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    ghosts: np.ndarray

    @property
    def rows(self) -> int:
        return len(self.starts) - 1

    @property
    def csr(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.starts, self.columns, self.values


class Filtered(NamedTuple):
    """The matrix F that keeps only a level's `strong` entries, and has this `diagonal`."""

    strong: Spread
    diagonal: Spread


@dataclass(frozen=True)
class Level:
    """`smooth` is the vector that the matrix nearly sends to zero. `visits` has each slab's rows in their old order."""

    number: int
    slabs: Slabs
    workers: Workers
    diagonal: Spread
    smooth: Spread
    visits: Spread

    @staticmethod
    def load(number: int, slabs: Slabs, smooth: Held[np.ndarray] | None) -> "Level":
        """`smooth` is numbered as the source's rows are. None stands for ones."""
        # A task would cost one small slab more than its work.
        workers = slabs.source.workers if slabs.count > 1 else THREADS
        work = partial(_load, slabs, smooth)
        _, arrays = spread_stage(workers, f"load level {number}", work, slabs.count, narrow=False)
        return Level(number, slabs, workers, arrays["diagonal"], arrays["smooth"], arrays["visits"])

    @property
    def rows(self) -> int:
        return self.slabs.source.shape[0]

    def slab(self, number: int) -> Slab:
        arrays = self.diagonal.blocks[number].get()
        return Slab(*(arrays[name] for name in Slab._fields))

    def extended(self, vector: Spread, number: int) -> np.ndarray:
        """A vector's elements for all columns of a slab."""
        return np.concatenate([vector.piece(number), vector[self.slab(number).ghosts]])

    def stage(self, name: str, work: partial) -> tuple[list, dict[str, Spread]]:
        return spread_stage(self.workers, f"{name}, level {self.number}", work, self.slabs.count, narrow=False)

    def inverse_diagonal(self, number: int) -> np.ndarray:
        diagonal = self.diagonal.piece(number)
        return np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal != 0)


def strong_part(level: Level, filtered: Filtered | None, number: int) -> tuple[np.ndarray, np.ndarray]:
    """A slab's mask of entries, which is empty if all count, and its diagonal."""
    if filtered is None:
        return np.zeros(0, bool), level.diagonal.piece(number)
    return filtered.strong.piece(number), filtered.diagonal.piece(number)


def _load(slabs: Slabs, smooth: Held[np.ndarray] | None, number: int) -> tuple[None, Arrays]:
    matrix = slabs.slab(number)
    span = slabs.span(number)
    rows = matrix.shape[0]
    columns = matrix.indices - matrix.indices.dtype.type(span.start)
    foreign = np.flatnonzero((columns < 0) | (columns >= rows))
    ghosts, ghost_numbers = np.unique(matrix.indices[foreign], return_inverse=True)
    columns[foreign] = rows + ghost_numbers
    diagonal = np.zeros(rows)
    _find_diagonal(matrix.indptr, columns, matrix.data, diagonal)
    elements = slabs.rows.elements(span)
    return None, {
        **Slab(matrix.indptr, columns, narrowed(matrix.data), ghosts)._asdict(),
        "diagonal": diagonal,
        "smooth": np.ones(rows) if smooth is None else smooth.get()[elements],
        "visits": np.argsort(elements).astype(np.int32),
    }


@compiled
def _find_diagonal(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, diagonal: np.ndarray) -> None:
    for row in range(len(diagonal)):
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] == row:
                diagonal[row] = values[entry]
