"""The host's view of a linear system: the user's matrix, and its scaled and placed form."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.machine import Machine
from ipusim.runtime.spread import Arrays, spread_stage
from ipusim.runtime.stages import THREADS, Here, Workers

from ..config import IterativeConfig
from ..problems.blocks import RowBlocks, blocks_of
from ..problems.matching import diagonal_matching
from ..problems.poisson import Poisson
from ..problems.row_sizes import row_size_exponents
from ..problems.scaling import Scaling, scaling_for
from ..problems.sources import HostMatrix, HostVector
from ..tiling.tiled import Partition, TiledCsr, TiledPoisson, check_room, place
from .conversion import Conversion, DeviceVectors, RowScaledGoal, constants_to_device, exponent_of, per_pattern
from .vectors import Case, dense

# A solver of the user's gets A as it is if its size is within this many powers of two from 1.
MODERATE_MATRIX = 24
# On Ray, longer vectors are scaled in a task, and go from there to the tiles.
_MAX_ROWS_SCALED_HERE = 1 << 21


@dataclass(frozen=True)
class Treatment:
    """What is done to a matrix before it is placed. Two configs with the same treatment can share a `System`."""

    scaling: str
    keeps_units: bool
    """Whether A and b are left as they are, where `scaling` is "none" and float32 can hold their squares."""


class System:
    """Tiles work on the matrix that `scaling` makes of the user's A, which is placed as `tiled`.

    `blocks` is A where the `workers` of the set-up can reach it.
    """

    def __init__(
        self,
        A: HostMatrix,
        machine: Machine,
        tiles: int,
        partition: Partition | None,
        treatment: Treatment,
        workers: Workers = THREADS,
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
            self.tiled = place(A, machine, tiles, None, workers)
            self.blocks = self.tiled.blocks
            return
        self.A = A.tocsr() if isinstance(A, Poisson) else A
        self.blocks = blocks_of(self.A, workers)
        self.has_row_factors = treatment.scaling != "none"
        row_order = diagonal_matching(self.A.tocsr()) if treatment.scaling == "match" else None
        self.scaling = self._scaling_for(self.blocks if row_order is None else self.A, row_order)
        self.tiled = place(self.scaling.apply_to_blocks(self.blocks), machine, tiles, partition)

    def update(self, A: sparse.csr_array) -> None:
        """Take new values on the same pattern."""
        assert isinstance(self.tiled, TiledCsr)
        self.A = A
        self.blocks = blocks_of(A)
        self.scaling = self._scaling_for(A, self.scaling.row_order)
        self.tiled = self.tiled.with_values(self.scaling.apply(A))
        self.__dict__.pop("row_sizes", None)

    @cached_property
    def row_sizes(self) -> np.ndarray | None:
        """The exponents by which the row-scaled residual divides the user's rows."""
        return row_size_exponents(self.blocks)

    def to_device(
        self, case: Case, whole: bool, goal: IterativeConfig | None, row_scaled_limit: float
    ) -> DeviceVectors:
        """Unless they must be `whole`, constant vectors of a generated problem get one array for each pattern.

        With a `row_scaled_limit`, meeting the `goal` also brings the row-scaled residual below that.
        """
        wish = RowScaledGoal(goal, row_scaled_limit, self.row_sizes) if goal and row_scaled_limit else None
        may_share = isinstance(self.tiled, TiledPoisson) and not whole and not wish
        if may_share and not isinstance(case.b, np.ndarray) and not isinstance(case.x0, np.ndarray):
            assert isinstance(self.tiled, TiledPoisson)
            return constants_to_device(self.tiled, case.b, case.x0, self._keeps_units)
        workers = self.blocks.workers
        distribution = self.tiled.distribution
        settings = self.has_row_factors, self._keeps_units
        if workers.in_process or self.rows <= _MAX_ROWS_SCALED_HERE:
            return Conversion(self.A, self.scaling, Here(distribution.order), *settings).to_device(case, wish)
        order = distribution.places(workers).order
        assert order
        conversion = Conversion(self.blocks, self.scaling, order, *settings)
        (numbers,), arrays = spread_stage(workers, "scale the vectors", partial(_convert, conversion, case, wish), 1)
        spreads: dict[str, Any] = arrays
        return replace(numbers, **spreads)

    def factor_to_device(self, x: HostVector, whole: bool = False) -> DeviceVectors:
        """For a product alone."""
        if isinstance(self.tiled, TiledPoisson) and isinstance(x, float) and not whole:
            shared = self.tiled.patterns.per_row(np.ldexp(per_pattern(self.tiled, x), -exponent_of(x)))
            return DeviceVectors(shared, shared, -exponent_of(x))
        x = dense(self.A, x)
        exponent = -exponent_of(np.abs(x).max())
        stored = np.ldexp(x, exponent)[self.tiled.distribution.order]
        return DeviceVectors(stored, stored, exponent)

    def _scaling_for(self, A: sparse.csr_array | RowBlocks, row_order: np.ndarray | None) -> Scaling:
        scaling = scaling_for(A, self.treatment.scaling, row_order)
        if self._keeps_units and np.abs(scaling.rows).max() <= MODERATE_MATRIX:
            return Scaling()
        return scaling

    @property
    def _keeps_units(self) -> bool:
        return self.treatment.keeps_units and self.treatment.scaling == "none"


def _convert(conversion: Conversion, case: Case, wish: RowScaledGoal | None, _: int) -> tuple[DeviceVectors, Arrays]:
    """The numbers of the vectors, and apart from them their arrays."""
    vectors = conversion.to_device(case, wish)
    arrays = {name: value for name, value in vars(vectors).items() if isinstance(value, np.ndarray)}
    emptied: dict[str, Any] = dict.fromkeys(arrays)
    return replace(vectors, **emptied), arrays
