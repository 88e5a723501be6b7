"""The methods that divide by the diagonal, for complex systems."""

import numpy as np
from scipy import sparse

from ipusim.dsl import tensor
from ipusim.ir.types import DType

from ...config import SOLVER_TYPES, IterativeConfig
from ...operators.columns import Vector, scalar_type
from ...operators.matrix import Matrix
from ...operators.pairs import Complex, Pairs
from ...operators.storage import Updates
from ...problems.real_form import real_form
from ...problems.sources import on_pattern
from ...tiling.tiled import place_like
from ..chebyshev import Chebyshev
from ..gauss_seidel import GaussSeidel
from ..ilu import ILU
from ..jacobi import Jacobi
from ..schwarz import Schwarz
from ..solver import Solver, complex_version_of

# Eliminating the two parts of an unknown in turn loses the digits by which the pivot's real part is below its size.
_LEAST_REAL_SHARE = 0.1


@complex_version_of(Jacobi, GaussSeidel, Chebyshev, ILU, Schwarz)
class Turned(Solver):
    """The real method on U A x = U b, where the diagonal matrix U turns each row until A's diagonal is real.

    The real form then has no entry beside the diagonal within a 2 x 2 block there, so its Jacobi and Gauss-Seidel
    steps are the complex ones. ILU's are anyway, and it is turned only where it would lack pivots. No norm changes.
    """

    handles_columns = True
    computes = False

    def setup(self) -> None:
        kind: type = SOLVER_TYPES[self.config.type]
        turns = self._turns()
        is_needed = np.abs(turns.real).min() < _LEAST_REAL_SHARE if kind is ILU else turns.imag.any()
        self._turned = None
        if is_needed or self.context.changeable:
            self.context.did_on_host("complex diagonal")
            tiled = place_like(self._turned_values(turns), self.A.host)
            self._turned = Matrix.of(f"turned {self.A.name}", tiled, self.context.changeable, self.A.scaling)
        self.inner = kind(self.config, self._turned or self.A, self.context, self.path, self.dtype, self.outermost)
        self.children.append(self.inner)
        if self._turned:
            self._pairs = Pairs(self.A)
            dtype = self.rhs_type
            real, imaginary = (
                tensor(part, dtype, self.A.mapping, "turn", persistent=True) for part in self._parts(turns)
            )
            self._turn = Complex(real, imaginary)

    @property
    def goal(self) -> IterativeConfig | None:
        goal: IterativeConfig | None = self.inner.goal
        return goal

    @property
    def rhs_type(self) -> DType:
        return scalar_type(self.inner.rhs_type)

    @property
    def fixed_iterations(self) -> int:
        return int(self.inner.fixed_iterations)

    def solve(self, x: Vector, b: Vector, from_zero: bool) -> None:
        self.inner.run(x, self._pairs.factor(b).times(self._turn) if self._turned else b, from_zero)

    def updates(self) -> Updates:
        if self._turned:
            turns = self._turns()
            yield from self._turned.reload(self._turned_values(turns), self.A.scaling)
            yield from zip((self._turn.real, self._turn.imag), self._parts(turns), strict=True)
        yield from super().updates()

    def _turns(self) -> np.ndarray:
        """The diagonal of U."""
        A = self.A.to_host()
        conjugates = A.diagonal()[::2] + 1j * A.diagonal(1)[::2]
        conjugates[conjugates == 0] = 1
        return np.asarray(conjugates / np.abs(conjugates))

    def _turned_values(self, turns: np.ndarray) -> sparse.csr_array:
        A = self.A.to_host()
        return on_pattern((real_form(sparse.diags_array(turns, format="csr")) @ A).sorted_indices(), A)

    def _parts(self, turns: np.ndarray) -> list[np.ndarray]:
        return [np.repeat(part, 2)[self.A.distribution.order] for part in (turns.real, turns.imag)]
