"""A level's matrix in slabs, with rows and columns numbered in storage order, and its spectral radius."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ipusim.backends.host_loops import compiled
from ipusim.runtime.spread import Arrays, Spread, narrowed, spread_stage
from ipusim.runtime.stages import THREADS, Held, Workers

from ....tiling.slabs import Slabs

_POWER_STEPS = 15
SAFETY = 1.1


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

    def spectral_radius(self, filtered: Filtered | None = None) -> float:
        """An upper estimate for D^-1 A, or D^-1 F: the power method with a margin, or Gershgorin's bound if lower."""
        bounds, arrays = self.stage("bound the spectrum", partial(_start_power, self, filtered))
        bound = max(bounds)
        weights = arrays["weights"]
        growth = 1.0
        for step in range(_POWER_STEPS):
            work = partial(_power_step, self, filtered, weights, arrays["vector"], growth)
            squares, arrays = self.stage("power method", work)
            growth = math.sqrt(sum(squares)) or 1.0
            # After its first step, the growth is an estimate, which then only rises if the matrix is symmetric.
            if step and SAFETY * growth >= bound:
                break
        return min(bound, SAFETY * growth) or 1.0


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


def _start_power(level: Level, filtered: Filtered | None, number: int) -> tuple[float, Arrays]:
    """With W = |D|^-1/2, the method iterates on W A W, and keeps W times its vector."""
    slab = level.slab(number)
    inverse = np.abs(level.inverse_diagonal(number))
    sums = np.empty(slab.rows)
    _absolute_sums(*slab.csr, *strong_part(level, filtered, number), sums)
    weights = np.sqrt(inverse)
    start = np.random.default_rng(number).standard_normal(slab.rows)
    return float((inverse * sums).max()), {"weights": weights, "vector": weights * start}


def _power_step(
    level: Level, filtered: Filtered | None, weights: Spread, vector: Spread, growth: float, number: int
) -> tuple[float, Arrays]:
    slab = level.slab(number)
    own_weights = weights.piece(number)
    product = np.empty(slab.rows)
    if filtered is None:
        _multiply(*slab.csr, level.extended(vector, number), product)
    else:
        _multiply_strong(*slab.csr, *strong_part(level, filtered, number), level.extended(vector, number), product)
    product *= own_weights / growth
    return float(np.square(product).sum()), {"vector": own_weights * product}


@compiled
def _find_diagonal(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, diagonal: np.ndarray) -> None:
    for row in range(len(diagonal)):
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] == row:
                diagonal[row] = values[entry]


@compiled
def _absolute_sums(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    strong: np.ndarray,
    diagonal: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(sums)):
        total = abs(diagonal[row])
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] != row and (len(strong) == 0 or strong[entry]):
                total += abs(values[entry])
        sums[row] = total


@compiled
def _multiply(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for row in range(len(y)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * x[columns[entry]]
        y[row] = total


@compiled
def _multiply_strong(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    strong: np.ndarray,
    diagonal: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
) -> None:
    """The diagonal entry is never marked as strong. A product with the mark costs less than a branch on it."""
    for row in range(len(y)):
        total = diagonal[row] * x[row]
        for entry in range(starts[row], starts[row + 1]):
            total += int(strong[entry]) * values[entry] * x[columns[entry]]
        y[row] = total
