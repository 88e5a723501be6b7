"""From the user's vectors to those that the tiles get."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ipusim.errors import InputError
from ipusim.ir.sources import Ragged
from ipusim.runtime.spread import Spread
from ipusim.runtime.stages import Held

from ..config import IterativeConfig
from ..methods.status import NORM_ORDERS
from ..problems.residuals import safe_norm
from ..problems.scaling import Scaling
from ..problems.sources import HostMatrix, RowSums
from ..tiling.tiled import TiledPoisson
from .vectors import Case, dense, finite_product, product

# The right-hand side gets a norm near 2^24. Float32 sums of squares then hold residuals of 10^-25 to 10^11 times that.
RHS_EXPONENT = 24
# A solver of the user's gets b as it is if its norm lies between these powers of two.
MODERATE_RHS = (-14, 40)


@dataclass(frozen=True)
class DeviceVectors:
    """A right-hand side and first guess as the tiles get them: in storage order, or one array for each pattern."""

    b: np.ndarray | Ragged | Spread
    x: np.ndarray | Ragged | Spread
    exponent: int
    """Both were multiplied by 2 to this power."""
    unit: float = 1
    weights: np.ndarray | Spread | None = None
    reference: float = 1


@dataclass(frozen=True)
class RowScaledGoal:
    """A wish that meeting the `goal` also bring the residual below `limit` when rows are divided by their `sizes`."""

    goal: IterativeConfig
    limit: float
    sizes: np.ndarray | None


@dataclass(frozen=True)
class Conversion:
    """The way from vectors of the user's A to those of the matrix that `scaling` makes of it, stored in `order`."""

    A: HostMatrix
    scaling: Scaling
    order: Held[np.ndarray]
    has_row_factors: bool
    keeps_units: bool

    def to_device(self, case: Case, wish: RowScaledGoal | None) -> DeviceVectors:
        scaling = self.scaling
        b = dense(self.A, case.b)
        x = dense(self.A, case.x0)
        first_residual = b - product(self.A, x) if x.any() else b
        sizes = [b, first_residual] if x.any() else [b]
        # Exponents are taken apart first, since 2^R b itself may overflow.
        shift = -_measurable(max(np.abs(v).max() for v in sizes), len(b))
        scaled_norm = max(safe_norm(scaling.of_vector(np.ldexp(v, shift), "residual")) for v in sizes)
        exponent = _exponent_for(exponent_of(scaled_norm) - shift, self.keeps_units)
        order = self.order.get()
        weights = None
        unit_exponent = exponent + int(np.max(scaling.rows))
        if self.has_row_factors:
            unit_exponent = RHS_EXPONENT - exponent_of(max(map(safe_norm, sizes)))
            weights = np.ldexp(1.0, np.clip(unit_exponent - exponent - scaling.rows, -1000, 1000))[order]
        stored_b = np.ldexp(scaling.permuted(b), scaling.rows + exponent)[order]
        stored_x = np.ldexp(x, exponent - scaling.columns)[order] if x.any() else np.zeros(len(x))
        vectors = DeviceVectors(stored_b, stored_x, exponent, _power_of_two(unit_exponent))
        if wish:
            weights = self._row_scaled(np.ones(len(b)) if weights is None else weights, wish, b, first_residual)
            vectors = replace(vectors, reference=safe_norm(b, NORM_ORDERS[wish.goal.norm]) * vectors.unit)
        # The tiles keep them in float32.
        return replace(vectors, weights=None if weights is None else np.clip(weights, 2.0**-126, 2.0**126))

    def _row_scaled(
        self, weights: np.ndarray, wish: RowScaledGoal, b: np.ndarray, first_residual: np.ndarray
    ) -> np.ndarray:
        """Weights that grant the wish.

        With S the inverse sizes of the rows and t the goal's target, row i counts max(1, S_i t / (limit ||S b||))
        times. The weighted norm is then at least ||r||, and at least t / limit times ||S r|| / ||S b||.
        """
        order = NORM_ORDERS[wish.goal.norm]
        b_norm = safe_norm(b, order)
        if wish.sizes is None or not b_norm:
            return weights
        inverse_sizes = np.ldexp(1.0, np.maximum(wish.sizes.min() - wish.sizes, -1000))
        share = wish.goal.target(b_norm, safe_norm(first_residual, order)) / b_norm / wish.limit
        scaled_b = safe_norm(inverse_sizes * (b / b_norm), order)
        emphasis = np.clip(inverse_sizes * share / max(scaled_b, 1e-300), 1, 1e300)
        with np.errstate(over="ignore"):
            return np.asarray(weights * self.scaling.permuted(emphasis)[self.order.get()])


def constants_to_device(tiled: TiledPoisson, b: float | RowSums, x0: float, keeps_units: bool) -> DeviceVectors:
    """Constant vectors of a generated problem need only one array for each pattern."""
    rows = tiled.matrix.shape[0]
    rhs = per_pattern(tiled, b)
    guess = per_pattern(tiled, x0)
    first_residual = rhs - per_pattern(tiled, RowSums(x0))
    largest = max(np.abs(rhs).max(), np.abs(first_residual).max())
    exponent = _exponent_for(_measurable(largest, rows) + exponent_of(math.sqrt(rows)), keeps_units)
    rhs_part, guess_part = (tiled.patterns.per_row(np.ldexp(v, exponent)) for v in (rhs, guess))
    return DeviceVectors(rhs_part, guess_part, exponent, _power_of_two(exponent))


def per_pattern(tiled: TiledPoisson, vector: float | RowSums) -> np.ndarray:
    if isinstance(vector, RowSums):
        return finite_product(vector.c * tiled.grid.row_sums())
    return np.full(len(tiled.patterns.local.lengths), vector)


def exponent_of(value: float) -> int:
    return math.frexp(value)[1]


def _exponent_for(norm_exponent: int, keeps_units: bool) -> int:
    """The power of two for a right-hand side whose norm has this one."""
    if keeps_units and MODERATE_RHS[0] <= norm_exponent <= MODERATE_RHS[1]:
        return 0
    return RHS_EXPONENT - norm_exponent


def _measurable(largest: float, rows: int) -> int:
    """The exponent of a residual's largest element, provided that its norms exist."""
    if not math.isfinite(float(largest) * rows):
        raise InputError(f"b or b - A x0 reaches {largest:.1e}, so its norm may overflow float64. Scale it down.")
    return exponent_of(largest)


def _power_of_two(exponent: Any) -> float:
    return math.ldexp(1, int(np.clip(exponent, -1070, 1020)))
