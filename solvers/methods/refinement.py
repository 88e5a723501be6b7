"""Mixed-precision iterative refinement."""

from dataclasses import replace

import numpy as np

from ipusim.dsl import float32, if_, twofloat32
from ipusim.ir.types import DType, as_dtype, promote

from ..config import Count, FloatType, IterativeConfig, Positive, SolverConfig, option, register_solver
from ..operators.columns import Vector, cast, choose, parts, scalar_type
from .iterative import IterativeSolver
from .monitor import measured
from .monitors import AnyMonitor

# An inner solve that stops early aims at this share of the outer goal, and always gains at least a digit.
_FIRST_SAFETY = 0.5
_LEAST_REDUCTION = 0.1
# If that falls short, the inner residual misleads, and the next aims lower by this factor.
_MORE_SAFETY = 0.1
# A first residual above this share of b has enough digits in float32.
_ROUGH = 1e-3


@register_solver("IterativeRefinement")
class IterativeRefinement(IterativeSolver):
    """Repeat r = b - A x and x += d in extended precision, where the inner solver gives d from A d = r.

    The residual uses the matrix in extended precision, and x is returned in it. An inner solver with a tolerance
    also stops once it has reduced r by as much as the outer tolerance still asks for.
    """

    class Config(IterativeConfig):
        inner_solver: SolverConfig = option(..., "Any solver.")
        extended_precision_type: FloatType | None = option(None, "Type of x and its residual. Default: the inner one.")
        mixed_precision: bool = option(False, 'Short for "extendedPrecisionType": "twofloat32".')
        stop_inner_early: bool = option(True, "End an inner solve once it has gained what the outer tolerance needs.")
        max_iterations: Count = option(100, "Stop after this many steps.")
        stagnation_iterations: Positive = option(30, "Stop after this many steps without a smaller residual.")

    checks_true_residuals = True
    handles_columns = True
    computes = False

    def setup(self) -> None:
        self.inner = self.nest(self.config.inner_solver, "innerSolver")
        default = promote(twofloat32, self.residual_type) if self.config.mixed_precision else self.residual_type
        self.dtype = as_dtype(self.config.extended_precision_type or default)

    @property
    def rhs_type(self) -> DType:
        return self.dtype

    @property
    def residual_type(self) -> DType:
        return scalar_type(self.inner.dtype)

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        runs_to_the_end = self.context.like_graphene and "stop_inner_early" not in self.config.model_fields_set
        stops_early = self.config.stop_inner_early and not runs_to_the_end and self.goal and self.inner.goal
        safety = self.number(_FIRST_SAFETY, float32) if stops_early else None
        with monitor.loop():
            correction = self.inner.apply(r) if safety is None else self._just_enough(r, safety, monitor)
            x += cast(correction, x.dtype)
            r[...] = cast(self.A.residual(x, b), r.dtype)
            residual = monitor.norm(r)
            # The same residual would only bring the same correction again.
            monitor.lose_patience(np.where(residual == monitor.residual, self.config.stagnation_iterations // 2, 0))
            monitor.check(residual)

    def _first_residual(self, r: Vector, x: Vector, b: Vector) -> None:
        """Rounding a guess to float32 has spoilt its residual as much as computing that in float32 does.

        So a rough guess of that type, as in a time loop, needs no product in extended precision.
        """
        lane, *others = self.context.lanes
        is_root = self.path == self.context.root
        if others or not is_root or not self.goal or not lane.guess_type == r.dtype == float32:
            super()._first_residual(r, x, b)
            return
        narrow_b = cast(b, float32)
        r[...] = self.A.residual(cast(x, float32), narrow_b)
        near = max(_ROUGH, 10 * self.goal.rel_tolerance) * measured(self, lane, narrow_b)
        near = np.maximum(near, cast(10 * self.goal.abs_tolerance * lane.unit, float32))
        with if_(~(measured(self, lane, parts(r)[0]) > near)):
            super()._first_residual(r, x, b)

    def _just_enough(self, r: Vector, safety: Vector, monitor: AnyMonitor) -> Vector:
        inner_goal = self.inner.goal
        assert inner_goal and monitor.target is not None
        enough = np.minimum(safety * monitor.target / monitor.residual, _LEAST_REDUCTION)
        is_early = enough > max(inner_goal.rel_residual, inner_goal.rel_tolerance)
        safety[...] = choose(is_early, _MORE_SAFETY * safety, safety)
        pairs = zip(self.context.lanes, parts(enough), strict=True)
        with self.context.solving([replace(lane, enough={self.inner.path: own}) for lane, own in pairs]):
            correction: Vector = self.inner.apply(r)
        return correction
