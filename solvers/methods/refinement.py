"""Mixed-precision iterative refinement."""

import numpy as np

from ipusim.dsl import Tensor, twofloat32
from ipusim.ir.types import DType, as_dtype, promote

from ..config import Count, FloatType, IterativeConfig, Positive, SolverConfig, option, register_solver
from .base import IterativeSolver, cast
from .monitor import Monitor


@register_solver("IterativeRefinement")
class IterativeRefinement(IterativeSolver):
    """Repeat r = b - A x and x += d in extended precision, where the inner solver gives d from A d = r.

    The residual uses the matrix in extended precision, and x is returned in it.
    """

    class Config(IterativeConfig):
        inner_solver: SolverConfig = option(..., "Any solver.")
        extended_precision_type: FloatType | None = option(None, "Type of x and its residual. Default: the inner one.")
        mixed_precision: bool = option(False, 'Short for "extendedPrecisionType": "twofloat32".')
        max_iterations: Count = option(100, "Stop after this many steps.")
        stagnation_iterations: Positive = option(30, "Stop after this many steps without a smaller residual.")

    checks_true_residuals = True

    def setup(self) -> None:
        self.inner = self.nest(self.config.inner_solver, "innerSolver")
        default = promote(twofloat32, self.inner.dtype) if self.config.mixed_precision else self.inner.dtype
        self.dtype = as_dtype(self.config.extended_precision_type or default)

    @property
    def rhs_type(self) -> DType:
        return self.dtype

    @property
    def residual_type(self) -> DType:
        return self.inner.dtype

    def iterate(self, x: Tensor, b: Tensor, r: Tensor, monitor: Monitor) -> None:
        with monitor.loop():
            x += cast(self.inner.apply(r), x.dtype)
            r[...] = cast(self.A.residual(x, b), r.dtype)
            residual = monitor.norm(r)
            # The same residual would only bring the same correction again.
            monitor.lose_patience(np.where(residual == monitor.residual, self.config.stagnation_iterations // 2, 0))
            monitor.check(residual)
