"""Running a solver again from where it stopped."""

from ipusim.ir.types import DType

from ..config import MAX_COUNT, Count, IterativeConfig, SolverConfig, option, register_solver
from ..operators.columns import Vector, cast, scalar_type
from .iterative import IterativeSolver
from .monitors import AnyMonitor


@register_solver("restarter")
class Restarter(IterativeSolver):
    """Run the inner solver, then up to `maxRestarts` times more, until it meets its tolerance or gains nothing.

    The restarter has no tolerance of its own: it takes the inner solver's, relative to the very first residual.
    Graphene takes `relResidual` relative to the start of each run.
    """

    class Config(SolverConfig):
        inner_solver: SolverConfig = option(..., "Any solver.")
        max_restarts: Count = option(1, "How often the inner solver may run again after its first run.")

    checks_true_residuals = True
    handles_columns = True
    computes = False

    def setup(self) -> None:
        self.inner = self.nest(self.config.inner_solver, "innerSolver", outermost=self.outermost)
        self.dtype = scalar_type(self.inner.dtype)

    @property
    def goal(self) -> IterativeConfig | None:
        return self.inner.goal

    @property
    def rhs_type(self) -> DType:
        return scalar_type(self.inner.rhs_type)

    @property
    def rules(self) -> IterativeConfig:
        runs = min(self.config.max_restarts + 1, MAX_COUNT)
        rules = {"maxIterations": runs, "stagnationIterations": 10, "norm": self.goal.norm if self.goal else "L2"}
        return IterativeConfig.model_validate({"type": self.config.type, **rules})

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        with monitor.loop():
            if self.context.like_graphene:
                monitor.judge_from_here()
            self.inner.run(x, b, from_zero=False)
            r[...] = cast(self.A.residual(x, b), r.dtype)
            monitor.check(r)
