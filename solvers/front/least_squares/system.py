"""The host's view of a least-squares problem: its scaled and placed matrices, and the way to them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ipusim.errors import InputError
from ipusim.machine import Machine
from ipusim.runtime.stages import Workers

from ...config import IterativeConfig
from ...methods.status import NORM_ORDERS
from ...problems.blocks import blocks_of
from ...problems.least_squares import column_exponents, column_scaling, gradient_of, wide_norm
from ...tiling.rectangles import place_rectangle
from ...tiling.tiled import Partition, TiledCsr, check_room
from ..conversion import RHS_EXPONENT
from ..system import Treatment
from ..vectors import Case, product


@dataclass(frozen=True)
class FittingVectors:
    """One case as the tiles get it, in storage order. b and x were multiplied by 2 to the power `exponent`."""

    b: np.ndarray
    x: np.ndarray
    exponent: int
    weights: np.ndarray
    """With these, the tiles' gradient is `unit` times the user's, or more where a small column needs it."""
    unit: float
    reference: float
    """The norm of A^T b in that unit."""


class FittingSystem:
    """Tiles work on `scaled`, which is A 2^C. Its transpose is stored too."""

    def __init__(
        self,
        A: sparse.csr_array,
        machine: Machine,
        tiles: int,
        partition: Partition | None,
        treatment: Treatment,
        workers: Workers,
    ) -> None:
        check_room(A, machine, tiles)
        self.machine = machine
        self.rows: int = A.shape[0]
        self.treatment = treatment
        self.has_row_factors = treatment.scaling != "none"
        self._workers = workers
        self._take(A)
        self.of_rows, self.of_columns = place_rectangle(self.scaled, machine, tiles, partition, workers)
        self.forward = TiledCsr(self.scaled, self.of_rows, self.of_columns)
        self.backward = TiledCsr(self.scaled.T.tocsr(), self.of_columns, self.of_rows)

    @property
    def tiled(self) -> TiledCsr:
        """The matrix whose rows lie where x does."""
        return self.backward

    def update(self, A: sparse.csr_array) -> None:
        """Take new values on the same pattern."""
        self._take(A)
        self.forward = self.forward.with_values(self.scaled)
        self.backward = self.backward.with_values(self.scaled.T.tocsr())

    def diagonal(self) -> np.ndarray:
        """That of the scaled normal equations, in storage order. A column of zeros gets 1."""
        squares = np.bincount(self.scaled.indices, self.scaled.data**2, self.A.shape[1])
        return np.where(squares > 0, squares, 1)[self.of_columns.order]

    def to_device(self, case: Case, goal: IterativeConfig | None, scaled_limit: float) -> FittingVectors:
        """With a `scaled_limit`, meeting the goal also brings the gradient below that, with each column's size 1."""
        b, x = self.vectors_of(case)
        size = max(wide_norm(b, 2), wide_norm(b - product(self.A, x), 2))
        if not np.isfinite(size):
            raise InputError("b - A x0 overflows float64. Scale them down.")
        exponent = RHS_EXPONENT - int(np.frexp(size)[1])
        lowest = int(np.min(self.scaling.columns))
        unit = np.ldexp(np.longdouble(1), exponent + lowest)
        weights = np.ldexp(1.0, lowest - self.scaling.columns)

        order = NORM_ORDERS[goal.norm] if goal else 2
        at_zero = gradient_of(self.A, np.zeros_like(x), b)
        reference = at_zero.at_least(order)
        if goal and scaled_limit and reference:
            first = gradient_of(self.A, x, b).at_least(order) if x.any() else reference
            allowed = scaled_limit * at_zero.at_least(order, self.inverse_sizes)
            weights = weights * np.maximum(self.inverse_sizes * (goal.target(reference, first) / allowed), 1)
        return FittingVectors(
            b=np.ldexp(b, exponent)[self.of_rows.order],
            x=np.ldexp(x, exponent - self.scaling.columns)[self.of_columns.order],
            exponent=exponent,
            weights=np.clip(weights, 2.0**-126, 2.0**126).astype(np.float32)[self.of_columns.order],
            unit=float(np.clip(unit, 2.0**-1070, 2.0**1020)),
            reference=float(reference * unit),
        )

    def vectors_of(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        """b and x0."""
        rows, columns = self.A.shape
        return np.full(rows, case.b, np.float64), np.full(columns, case.x0, np.float64)

    def _take(self, A: sparse.csr_array) -> None:
        self.A = A
        self.blocks = blocks_of(A, self._workers)
        self.scaling = column_scaling(A, self.treatment.scaling)
        self.scaled = self.scaling.apply(A)
        self.inverse_sizes = np.ldexp(np.longdouble(1), -column_exponents(A))
