"""The loop that iterative solvers share, and the base of the Krylov methods."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from ipusim.dsl import Tensor, function, if_, twofloat32, while_
from ipusim.ir.types import DType, promote

from ..config import IterativeConfig, SolverConfig, option
from ..operators.columns import Vector, cast, joined, parts
from .monitor import Monitor
from .monitors import AnyMonitor, Monitors
from .solver import Solver


class IterativeSolver(Solver):
    """A solver with tolerances. Subclasses implement `iterate`; starting, restarting and stopping are done here.

    As the outermost solver it trusts no updated residual: it computes b - A x again, in extended precision if there
    is a tolerance to meet, and restarts if that falls short.
    """

    Config: ClassVar[type[SolverConfig]] = IterativeConfig
    krylov: ClassVar[bool] = False
    """Whether its iterations count as `krylov_iterations`."""
    checks_true_residuals: ClassVar[bool] = False

    @abstractmethod
    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        """Given r = b - A x, update x and r inside `with monitor.loop():`, calling `monitor.check(r)` each time."""

    @property
    def goal(self) -> IterativeConfig | None:
        return self.config if self.config.has_tolerance else None

    @property
    def rhs_type(self) -> DType:
        return promote(self.dtype, twofloat32) if self.outermost and self.goal else self.dtype

    @property
    def rules(self) -> IterativeConfig:
        """The limits that the monitor applies."""
        return self.config

    @property
    def residual_type(self) -> DType:
        """The type in which the residual is kept."""
        return self.dtype

    def solve(self, x: Vector, b: Vector, from_zero: bool) -> None:
        r = self.vector("residual", dtype=self.residual_type)
        if from_zero:
            x[...] = 0
            r[...] = cast(b, r.dtype)
        else:
            self._first_residual(r, x, b)
        watch: Any = Monitor if isinstance(x, Tensor) else Monitors
        monitor = watch(self, x, r, None if from_zero else b)
        with self.context.solving(monitor.lanes):
            if self.checks_true_residuals:
                self.iterate(x, b, r, monitor)
            else:
                self._iterate_and_confirm(x, b, r, monitor)
        monitor.finish()

    def _first_residual(self, r: Vector, x: Vector, b: Vector) -> None:
        r[...] = cast(self.A.residual(x, b), r.dtype)

    def _iterate_and_confirm(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        with while_(monitor.running):
            self.iterate(x, b, r, monitor)
            with if_(monitor.in_doubt()):
                r[...] = cast(self.A.residual(x, b), r.dtype)
                monitor.confirm(r)


class PreconditionedConfig(IterativeConfig):
    preconditioner: SolverConfig | None = option(None, "Any solver. Default: none.")


class KrylovSolver(IterativeSolver):
    """An iterative solver with the key `preconditioner`, applied by `self.precondition(r)`."""

    Config: ClassVar[type[SolverConfig]] = PreconditionedConfig
    krylov = True

    def setup(self) -> None:
        config = self.config.preconditioner
        matrix = self.context.approximations.get(self.A)
        self.preconditioner = config and self.nest(config, "preconditioner", matrix)

    def precondition(self, r: Vector) -> Any:
        """The preconditioner applied to r, or a copy of r if there is none."""
        return self.preconditioner.apply(r) if self.preconditioner else self.vector("direction", r)

    def shared_preconditioner(self) -> Callable[[Vector], Any]:
        """`precondition` for use in several places. A nest is traced only once, or programs would grow as 2^depth."""
        if not self.preconditioner or not self.preconditioner.children:
            return self.precondition
        traced = function(lambda *columns: parts(self.precondition(joined(columns))))
        return lambda r: joined(traced(*parts(r)))
