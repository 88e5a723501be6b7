"""The host's view of a linear system: the user's matrix, its scaled and placed form, and the way between them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError
from ipusim.ir.sources import Ragged
from ipusim.machine import Machine

from ..config import IterativeConfig
from ..methods.status import NORM_ORDERS
from ..problems.matching import diagonal_matching
from ..problems.poisson import Poisson
from ..problems.residuals import safe_norm
from ..problems.scaling import Scaling, scaling_for
from ..problems.sources import HostMatrix
from ..problems.traits import row_size_exponents
from ..tiling.tiled import Partition, TiledCsr, TiledPoisson, check_room, place
from .vectors import Case, HostVector, RowSums, dense, finite_product, product

# The right-hand side gets a norm near 2^24. Float32 sums of squares then hold residuals of 10^-25 to 10^11 times that.
RHS_EXPONENT = 24
# A solver of the user's gets b as it is if its norm lies between these powers of two, and A if it is this near to 1.
MODERATE_RHS = (-14, 40)
MODERATE_MATRIX = 24


@dataclass(frozen=True)
class DeviceVectors:
    """A right-hand side and first guess as the tiles get them: in storage order, or one array for each pattern."""

    b: np.ndarray | Ragged
    x: np.ndarray | Ragged
    exponent: int
    """Both were multiplied by 2 to this power."""
    unit: float = 1
    exact_weights: np.ndarray | None = None
    reference: float = 1

    @property
    def weights(self) -> np.ndarray | None:
        """Within the range of float32."""
        return None if self.exact_weights is None else np.clip(self.exact_weights, 2.0**-126, 2.0**126)


@dataclass(frozen=True)
class Treatment:
    """What is done to a matrix before it is placed. Two configs with the same treatment can share a `System`."""

    scaling: str
    keeps_units: bool
    """Whether A and b are left as they are, where `scaling` is "none" and float32 can hold their squares."""


class System:
    """Tiles work on the matrix that `scaling` makes of the user's A, which is placed as `tiled`."""

    def __init__(
        self, A: HostMatrix, machine: Machine, tiles: int, partition: Partition | None, treatment: Treatment
    ) -> None:
        check_room(A, machine, tiles)
        self.machine = machine
        self.rows: int = A.shape[0]
        self.treatment = treatment
        # A generated matrix needs no scaling.
        if isinstance(A, Poisson) and partition is None:
            self.A: HostMatrix = A
            self.scaling = Scaling()
            self.has_row_factors = False
            self.tiled = place(A, machine, tiles, None)
            return
        self.A = A.tocsr()
        self.has_row_factors = treatment.scaling != "none"
        self.scaling = self._scaling_for(self.A, diagonal_matching(self.A) if treatment.scaling == "match" else None)
        self.tiled = place(self.scaling.apply(self.A), machine, tiles, partition)

    def update(self, A: sparse.csr_array) -> None:
        """Take new values on the same pattern."""
        assert isinstance(self.tiled, TiledCsr)
        self.A = A
        self.scaling = self._scaling_for(A, self.scaling.row_order)
        self.tiled = self.tiled.with_values(self.scaling.apply(A))
        self.__dict__.pop("row_sizes", None)

    @cached_property
    def row_sizes(self) -> np.ndarray | None:
        """The exponents by which the row-scaled residual divides the user's rows."""
        return row_size_exponents(self.A)

    def to_device(self, case: Case, whole: bool = False) -> DeviceVectors:
        """Unless they must be `whole`, constant vectors of a generated problem get one array for each pattern."""
        is_constant = not isinstance(case.b, np.ndarray) and not isinstance(case.x0, np.ndarray)
        if isinstance(self.tiled, TiledPoisson) and is_constant and not whole:
            return self._constants_to_device(case)
        scaling = self.scaling
        b = dense(self.A, case.b)
        x = dense(self.A, case.x0)
        sizes = [b, b - product(self.A, x)] if x.any() else [b]
        # Exponents are taken apart first, since 2^R b itself may overflow.
        shift = -self._measurable(max(np.abs(v).max() for v in sizes))
        scaled_norm = max(safe_norm(scaling.of_vector(np.ldexp(v, shift), "residual")) for v in sizes)
        exponent = self._exponent_for(_exponent(scaled_norm) - shift)
        order = self.tiled.distribution.order
        weights = None
        unit_exponent = exponent + np.max(scaling.rows)
        if self.has_row_factors:
            unit_exponent = RHS_EXPONENT - _exponent(max(map(safe_norm, sizes)))
            weights = np.ldexp(1.0, np.clip(unit_exponent - exponent - scaling.rows, -1000, 1000))[order]
        return DeviceVectors(
            np.ldexp(scaling.permuted(b), scaling.rows + exponent)[order],
            np.ldexp(x, exponent - scaling.columns)[order],
            exponent,
            _power_of_two(unit_exponent),
            weights,
        )

    def also_row_scaled(self, vectors: DeviceVectors, case: Case, goal: IterativeConfig, limit: float) -> DeviceVectors:
        """Weights with which meeting the `goal` also brings the row-scaled residual below `limit`.

        With S the inverse sizes of the rows and t the goal's target, row i counts max(1, S_i t / (limit ||S b||))
        times. The weighted norm is then at least ||r||, and at least t / limit times ||S r|| / ||S b||.
        """
        order = NORM_ORDERS[goal.norm]
        b = dense(self.A, case.b)
        b_norm = safe_norm(b, order)
        weights = np.ones(self.rows) if vectors.exact_weights is None else vectors.exact_weights
        if self.row_sizes is not None and b_norm:
            first_norm = safe_norm(b - product(self.A, dense(self.A, case.x0)), order)
            inverse_sizes = np.ldexp(1.0, np.maximum(self.row_sizes.min() - self.row_sizes, -1000))
            share = goal.target(b_norm, first_norm) / b_norm / limit
            scaled_b = safe_norm(inverse_sizes * (b / b_norm), order)
            emphasis = np.clip(inverse_sizes * share / max(scaled_b, 1e-300), 1, 1e300)
            stored = self.scaling.permuted(emphasis)[self.tiled.distribution.order]
            with np.errstate(over="ignore"):
                weights = weights * stored
        return replace(vectors, exact_weights=weights, reference=b_norm * vectors.unit)

    def factor_to_device(self, x: HostVector, whole: bool = False) -> DeviceVectors:
        """For a product alone."""
        if isinstance(self.tiled, TiledPoisson) and isinstance(x, float) and not whole:
            per_pattern = self.tiled.patterns.per_row(np.ldexp(self._per_pattern(x), -_exponent(x)))
            return DeviceVectors(per_pattern, per_pattern, -_exponent(x))
        x = dense(self.A, x)
        exponent = -_exponent(np.abs(x).max())
        stored = np.ldexp(x, exponent)[self.tiled.distribution.order]
        return DeviceVectors(stored, stored, exponent)

    def _scaling_for(self, A: sparse.csr_array, row_order: np.ndarray | None) -> Scaling:
        scaling = scaling_for(A, self.treatment.scaling, row_order)
        if self._keeps_units and np.abs(scaling.rows).max() <= MODERATE_MATRIX:
            return Scaling()
        return scaling

    @property
    def _keeps_units(self) -> bool:
        return self.treatment.keeps_units and self.treatment.scaling == "none"

    def _exponent_for(self, norm_exponent: int) -> int:
        """The power of two for a right-hand side whose norm has this one."""
        if self._keeps_units and MODERATE_RHS[0] <= norm_exponent <= MODERATE_RHS[1]:
            return 0
        return RHS_EXPONENT - norm_exponent

    def _constants_to_device(self, case: Case) -> DeviceVectors:
        assert not isinstance(case.b, np.ndarray) and not isinstance(case.x0, np.ndarray)
        rhs = self._per_pattern(case.b)
        guess = self._per_pattern(case.x0)
        first_residual = rhs - self._per_pattern(RowSums(case.x0))
        largest = max(np.abs(rhs).max(), np.abs(first_residual).max())
        exponent = self._exponent_for(self._measurable(largest) + _exponent(math.sqrt(self.rows)))
        rhs_part, guess_part = (self.tiled.patterns.per_row(np.ldexp(v, exponent)) for v in (rhs, guess))
        return DeviceVectors(rhs_part, guess_part, exponent, _power_of_two(exponent))

    def _per_pattern(self, vector: float | RowSums) -> np.ndarray:
        assert isinstance(self.tiled, TiledPoisson)
        if isinstance(vector, RowSums):
            return finite_product(vector.c * self.tiled.grid.row_sums())
        return np.full(len(self.tiled.patterns.local.lengths), vector)

    def _measurable(self, largest: float) -> int:
        """The exponent of a residual's largest element, provided that its norms exist."""
        if not math.isfinite(float(largest) * self.rows):
            raise InputError(f"b or b - A x0 reaches {largest:.1e}, so its norm may overflow float64. Scale it down.")
        return _exponent(largest)


def _exponent(value: float) -> int:
    return math.frexp(value)[1]


def _power_of_two(exponent: Any) -> float:
    return math.ldexp(1, int(np.clip(exponent, -1070, 1020)))
