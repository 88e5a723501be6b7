"""The host's view of a linear system: the user's matrix, its scaled and partitioned form, and the way between them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from ipusim.errors import DoesNotFitError, InputError
from ipusim.ir.sources import Ragged
from ipusim.machine import Machine

from .matching import diagonal_matching
from .outcome import counted
from .poisson import Poisson
from .scaling import equilibration, uniform_scaling
from .tiling.distribution import Distribution, SplitMatrix
from .tiling.grid import Grid
from .tiling.partition import checked_owners, partition_rows
from .tiling.patterns import Patterns, Values

UserMatrix: TypeAlias = sparse.csr_array | Poisson

# The right-hand side gets a norm near 2^24. Float32 sums of squares then hold residuals of 10^-25 to 10^11 times that.
_RHS_EXPONENT = 24
# The diagonal, the row pointers, the vector and its product: the least that any program holds for a row.
_LEAST_BYTES_PER_ROW = 13


@dataclass(frozen=True)
class RowSums:
    """The vector A (c, c, ..., c), which a generated matrix can give without building it."""

    c: float


Vector = np.ndarray | float | RowSums


@dataclass(frozen=True)
class DeviceVectors:
    """A right-hand side and first guess as the tiles get them: in storage order, or one array for each pattern."""

    b: np.ndarray | Ragged
    x: np.ndarray | Ragged
    exponent: int
    """Both were multiplied by 2 to this power."""
    unit: float
    weights: np.ndarray | None = None


class System(ABC):
    """Tiles work on 2^R P A 2^C, where P permutes the rows and R and C are diagonal."""

    patterns: Patterns
    scaled: sparse.csr_array
    distribution: Distribution

    def __init__(self, A: UserMatrix, machine: Machine, changeable: bool) -> None:
        self.A, self.machine, self.changeable = A, machine, changeable
        self.rows: int = A.shape[0]
        self.row_exponents: Any = 0
        self.column_exponents: Any = 0
        self.row_order: Any = slice(None)
        self.has_row_weights = False

    @staticmethod
    def create(
        A: UserMatrix, machine: Machine, tiles: int, partition: str | np.ndarray | None, scaling: str, changeable: bool
    ) -> "System":
        _refuse_if_hopeless(-(-A.shape[0] // tiles), tiles, machine)
        if isinstance(A, Poisson) and partition is None:
            return GridSystem(A, machine, tiles)
        stored = A.tocsr()
        return StoredSystem(stored, machine, tiles, "metis" if partition is None else partition, scaling, changeable)

    @abstractmethod
    def values(self) -> Values: ...

    def update(self, A: sparse.csr_array) -> None:
        """Take new values on the same pattern."""
        raise NotImplementedError

    def dense(self, vector: Vector) -> np.ndarray:
        if isinstance(vector, RowSums):
            return product(self.A, np.full(self.rows, vector.c))
        return vector if isinstance(vector, np.ndarray) else np.full(self.rows, vector)

    def to_device(self, b: Vector, x: Vector) -> DeviceVectors:
        b, x = self.dense(b), self.dense(x)
        sizes = [b, b - product(self.A, x)] if x.any() else [b]
        # Exponents are taken apart first, since 2^R b itself may overflow.
        shift = -self._measurable(max(np.abs(v).max() for v in sizes))
        scaled = [np.ldexp(np.ldexp(v, shift)[self.row_order], self.row_exponents) for v in sizes]
        exponent = shift + _RHS_EXPONENT - _exponent(max(map(safe_norm, scaled)))
        order, weights, unit_exponent = self.distribution.order, None, exponent + np.max(self.row_exponents)
        if self.has_row_weights:
            unit_exponent = _RHS_EXPONENT - _exponent(max(map(safe_norm, sizes)))
            weights = np.ldexp(1.0, np.clip(unit_exponent - exponent - self.row_exponents, -126, 126))[order]
        return DeviceVectors(
            np.ldexp(b[self.row_order], self.row_exponents + exponent)[order],
            np.ldexp(x, exponent - self.column_exponents)[order],
            exponent,
            _power_of_two(unit_exponent),
            weights,
        )

    def factor_to_device(self, x: Vector) -> DeviceVectors:
        """For a product alone."""
        x = self.dense(x)
        exponent = -_exponent(np.abs(x).max())
        stored = np.ldexp(x, exponent)[self.distribution.order]
        return DeviceVectors(stored, stored, exponent, 1)

    def solution(self, stored: np.ndarray, exponent: int) -> np.ndarray:
        return self._unpacked(stored, self.column_exponents - exponent)

    def product_from(self, stored: np.ndarray, exponent: int) -> np.ndarray:
        return self._unpacked(stored, -self.row_exponents - exponent)

    def user_row(self, tile: int, place: int) -> int:
        row = self.distribution.order[self.distribution.counts[:tile].sum() + place]
        return int(row if isinstance(self.row_order, slice) else self.row_order[row])

    def _measurable(self, largest: float) -> int:
        """The exponent of a residual's largest element, provided that its norms exist."""
        if not math.isfinite(float(largest) * self.rows):
            raise InputError(f"b or b - A x0 reaches {largest:.1e}, so its norm may overflow float64. Scale it down.")
        return _exponent(largest)

    def _unpacked(self, stored: np.ndarray, exponents: Any) -> np.ndarray:
        vector = np.empty(self.rows)
        vector[self.distribution.order] = stored
        with np.errstate(over="ignore"):
            return np.ldexp(vector, exponents, out=vector)


class StoredSystem(System):
    def __init__(
        self, A: sparse.csr_array, machine: Machine, tiles: int, partition: Any, scaling: str, changeable: bool
    ) -> None:
        super().__init__(A, machine, changeable)
        self.has_row_weights = scaling != "none"
        if scaling == "match":
            self.row_order = diagonal_matching(A)
        self._scale()
        if isinstance(partition, str):
            owners = partition_rows(self.scaled, partition, tiles, machine.tiles_per_ipu)
        else:
            owners = checked_owners(partition, self.rows, tiles, "partition")
        self.distribution = Distribution.for_matrix(self.scaled, owners, tiles)
        self._split = SplitMatrix(self.scaled, self.distribution)
        self.patterns = self._split.patterns

    def values(self) -> Values:
        return self._split.values(self.scaled)

    def update(self, A: sparse.csr_array) -> None:
        self.A = A
        self._scale()

    def _scale(self) -> None:
        assert not isinstance(self.A, Poisson)
        permuted = self.A if isinstance(self.row_order, slice) else self.A[self.row_order]
        scaling = (equilibration if self.has_row_weights else uniform_scaling)(permuted)
        self.scaled, self.row_exponents, self.column_exponents = scaling.apply(permuted), scaling.rows, scaling.columns


class GridSystem(System):
    """Needs no scaling. Builds a global vector only for a vector of the user's, and the matrix only for multigrid."""

    def __init__(self, A: Poisson, machine: Machine, tiles: int) -> None:
        super().__init__(A, machine, changeable=False)
        self._grid = Grid(A.cells, tiles, machine.tiles_per_ipu)
        _refuse_if_hopeless(self._grid.largest_box, tiles, machine)
        self.patterns = self._grid.patterns

    @cached_property
    def distribution(self) -> Distribution:  # type: ignore[override]
        return Distribution(self._grid.order(), self.patterns.on_tiles(self.patterns.local.counts))

    @cached_property
    def scaled(self) -> sparse.csr_array:  # type: ignore[override]
        return self.A.tocsr()

    def values(self) -> Values:
        return self._grid.values()

    def to_device(self, b: Vector, x: Vector) -> DeviceVectors:
        if isinstance(b, np.ndarray) or isinstance(x, np.ndarray):
            return super().to_device(b, x)
        assert isinstance(x, float)
        rhs, guess = self._per_pattern(b), self._per_pattern(x)
        largest = max(np.abs(rhs).max(), np.abs(rhs - self._per_pattern(RowSums(x))).max())
        exponent = _RHS_EXPONENT - self._measurable(largest) - _exponent(math.sqrt(self.rows))
        rhs_part, guess_part = (self.patterns.per_row(np.ldexp(v, exponent)) for v in (rhs, guess))
        return DeviceVectors(rhs_part, guess_part, exponent, _power_of_two(exponent))

    def factor_to_device(self, x: Vector) -> DeviceVectors:
        if not isinstance(x, float):
            return super().factor_to_device(x)
        stored = self.patterns.per_row(np.ldexp(self._per_pattern(x), -_exponent(x)))
        return DeviceVectors(stored, stored, -_exponent(x), 1)

    def _per_pattern(self, vector: float | RowSums) -> np.ndarray:
        if isinstance(vector, RowSums):
            return _finite_product(vector.c * self._grid.row_sums())
        return np.full(len(self.patterns.local.lengths), vector)


def is_zero(vector: Vector) -> bool:
    return not np.any(vector.c if isinstance(vector, RowSums) else vector)


def product(A: UserMatrix, x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return _finite_product(A @ x)


def safe_norm(vector: np.ndarray, order: float = 2) -> float:
    """A norm whose squares neither overflow nor vanish."""
    largest = float(np.abs(vector).max())
    if order == np.inf or not 0 < largest < np.inf:
        return largest
    scaled = vector / largest
    return largest * float(np.abs(scaled).sum() if order == 1 else np.sqrt(np.square(scaled, out=scaled).sum()))


def _finite_product(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError("The product of the matrix with the given x or x0 overflows float64. Scale them down.")
    return values


def _exponent(value: float) -> int:
    return math.frexp(value)[1]


def _power_of_two(exponent: Any) -> float:
    return math.ldexp(1, int(np.clip(exponent, -1070, 1020)))


def _refuse_if_hopeless(rows: int, tiles: int, machine: Machine) -> None:
    """Spares the host from laying out tiles that are many times too full; the compiler judges all the rest."""
    needed = rows * _LEAST_BYTES_PER_ROW
    if needed > 4 * machine.tile_bytes:
        raise DoesNotFitError(
            f"The problem does not fit on {counted(tiles, 'tile')}: tile 0 would hold {rows:,} rows, and its "
            f"tensors for the diagonal, x and b alone need {needed:,} bytes, which is {needed - machine.tile_bytes:,} "
            f"more than its {machine.tile_bytes:,}. Use more tiles: a solver takes about 200 bytes for a short row."
        )
