"""The scaling of a system inside a program. It does on the tiles what `System` does on the host."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ipusim.dsl import Tensor, float32, float64, int32, norm, scalar, tensor
from ipusim.ir.types import promote

from ..config import RunConfig
from ..methods.context import Lane, Outcome
from ..methods.nest import Nest
from ..methods.status import NORM_ORDERS, Status
from ..operators.base import LinearMap
from ..operators.columns import Vector, cast, each, parts
from ..operators.matrix import Matrix
from ..operators.scaled import ScaledCopy, largest_power
from ..problems.matching import diagonal_matching
from ..problems.row_sizes import row_size_exponents
from ..problems.scaling import scaling_for
from .conversion import MODERATE_RHS, RHS_EXPONENT
from .program import lane_suffix
from .system import MODERATE_MATRIX

# A matrix that one factor of at most 2 to this power would centre is used as it is, which saves a copy.
_NEARLY_CENTRED = 8


@dataclass(frozen=True)
class Posed:
    """Right-hand sides and guesses as the solvers get them, and the way back from their solution."""

    b: Vector
    x0: Vector | None
    lanes: list[Lane]
    solution: Callable[[Vector], Vector]


class Frame:
    """Solvers get `matrix`, which is A or a scaled `copy`, and right-hand sides with norms near 2^24.

    With `keeps_units`, and for an `Operator`, whose function may care, only those of extreme size are scaled.
    """

    def __init__(self, A: LinearMap, config: RunConfig, keeps_units: bool) -> None:
        self.matrix = A
        self.copy: ScaledCopy | None = None
        self._keeps_units = not isinstance(A, Matrix) or (keeps_units and config.scaling == "none")
        self._row_scaled_limit = config.row_scaled_tolerance
        self._column_sizes: Tensor | None = None
        self._inverse_row_sizes: Tensor | None = None
        if not isinstance(A, Matrix) or A.is_generated:
            return

        host = A.to_host()
        row_order = diagonal_matching(host) if config.scaling == "match" else None
        scaling = scaling_for(host, config.scaling, row_order)
        reach = MODERATE_MATRIX if self._keeps_units else _NEARLY_CENTRED
        if not scaling.is_uniform or abs(np.max(scaling.rows + scaling.columns)) > reach:
            self.copy = ScaledCopy(A, lambda values: scaling_for(values, config.scaling, row_order), scaling)
            self.matrix = self.copy.matrix
        column_sizes = np.minimum(abs(host).max(axis=0).toarray().ravel(), np.finfo(np.float32).max)
        self._column_sizes = _constant(A, column_sizes, "column sizes")
        exponents = row_size_exponents(host) if self._row_scaled_limit else None
        if exponents is not None:
            inverses = np.ldexp(1.0, np.maximum(exponents.min() - exponents, -100))
            self._inverse_row_sizes = _constant(A, scaling.permuted(inverses), "row sizes")

    def scaled_alike(self, other: Matrix) -> ScaledCopy | None:
        copy = self.copy
        return copy and ScaledCopy(other, lambda _: copy.scaling)

    def largest_term(self, x: Tensor) -> Tensor | float:
        """About the largest product in A x, where that is known."""
        if self._column_sizes is None:
            return 0.0
        return np.abs(cast(x, float64 if x.dtype == float64 else float32) * self._column_sizes).max()

    def pose(self, b: Vector, x0: Vector | None, nest: Nest, first_column: int) -> Posed:
        copy = self.copy
        dtype = promote(b.dtype, float32)
        b = cast(b, dtype)
        scaled_b = copy.right_hand_side(b) if copy else b
        b_size = each(largest_power, scaled_b)
        size = b_size
        guess = None
        if x0 is not None:
            guess = cast(x0, promote(x0.dtype, float32))
            guess = copy.first_guess(guess) if copy else guess
            size = np.maximum(size, each(largest_power, guess))
        divisor = self._divisor(size)
        factor = 1 / divisor
        # Only 0 solves for a right-hand side of 0 to a relative tolerance.
        posed_guess = None if guess is None else guess * np.where(b_size > 0, factor, 0)
        posed_b = scaled_b * factor

        lanes = []
        for number, columns in enumerate(zip(parts(b), parts(posed_b), parts(factor), strict=True)):
            lane = self._lane(*columns, nest, lane_suffix(first_column + number))
            lanes.append(replace(lane, guess_type=None if posed_guess is None else posed_guess.dtype))
        return Posed(posed_b, posed_guess, lanes, lambda x: (copy.solution(x) if copy else x) * divisor)

    def _divisor(self, size: Any) -> Any:
        """The power of two that brings a vector whose largest element has this `size` into range."""
        room = 2.0 ** (RHS_EXPONENT - math.frexp(math.sqrt(self.matrix.rows))[1])
        # The divisor and its inverse must both be normal numbers.
        divisor = np.maximum(size * (1 / room), np.finfo(np.float32 if size.dtype == float32 else float).tiny)
        is_left = size == 0
        if self._keeps_units:
            is_left = is_left | ((size >= 2.0 ** MODERATE_RHS[0]) & (size <= room * 2.0**10))
        return np.where(is_left, 1, divisor)

    def _lane(self, b: Tensor, posed_b: Tensor, factor: Tensor, nest: Nest, suffix: str) -> Lane:
        """Its weights undo the scaling of the rows, so that the outermost solver measures the user's residual."""
        unit = factor
        weights = None
        reference = None
        if self.copy:
            unit = 1 / self._divisor(largest_power(b))
            weights = cast((unit / factor) / self.copy.row_factors, float32)
        if self._inverse_row_sizes is not None and nest.goal:
            order = NORM_ORDERS[nest.goal.norm]
            users_b = cast(posed_b, float32) * (1 if weights is None else weights)
            reference = norm(users_b, order)
            share = max(nest.goal.rel_tolerance, nest.goal.rel_residual) / self._row_scaled_limit
            row_scaled_norm = np.maximum(norm(users_b * self._inverse_row_sizes, order), 1e-20)
            emphasis = np.maximum(self._inverse_row_sizes * (share * reference / row_scaled_norm), 1)
            weights = emphasis if weights is None else weights * emphasis
        outcome = Outcome(
            status=scalar(int(Status.ITERATION_LIMIT), int32),
            iterations=scalar(nest.fixed_iterations, int32),
            krylov_iterations=scalar(0, int32),
            residual=scalar(np.nan, float32),
            target=scalar(0, float32),
        )
        return Lane(unit, weights, reference, suffix, outcome=outcome)


def _constant(A: Matrix, values: np.ndarray, name: str) -> Tensor:
    return tensor(values[A.distribution.order], float32, A.mapping, f"{A.name} {name}", persistent=True)
