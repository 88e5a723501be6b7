"""What every solver is, and the loop that the iterative ones share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ipusim.dsl import Tensor, float32, function, if_, repeat, stage, twofloat32, while_
from ipusim.ir.types import DType, as_dtype, promote

from ..config import SOLVER_TYPES, Count, IterativeConfig, Positive, SolverConfig, option
from ..matrix import Matrix, Updates
from .context import Context
from .monitor import Monitor


class Solver(ABC):
    """A method for A x = b, written in the DSLs. Its methods run while the program is traced.

    Subclasses give a `Config`, may do work ahead of all solves in `setup`, and implement `solve`.
    """

    Config: ClassVar[type[SolverConfig]] = SolverConfig
    config: Any

    def __init__(
        self, config: SolverConfig, A: Matrix, context: Context, path: str, inherited: DType, outermost: bool = False
    ) -> None:
        self.config, self.A, self.context, self.path, self.outermost = config, A, context, path, outermost
        self.working_type = as_dtype(config.working_type or inherited)
        self.dtype = self.working_type
        """The type of the solution that `solve` works on."""
        self.children: list[Solver] = []
        with stage(f"{config.type} set-up"):
            self.setup()

    @staticmethod
    def create(
        config: SolverConfig,
        A: Matrix,
        context: Context,
        path: str,
        inherited: DType = float32,
        outermost: bool = False,
    ) -> "Solver":
        kind: Any = SOLVER_TYPES[config.type]
        return kind(config, A, context, path, inherited, outermost)

    def setup(self) -> None:  # noqa: B027
        """Make nested solvers, and trace what is done once for a matrix."""

    @abstractmethod
    def solve(self, x: Tensor, b: Tensor, from_zero: bool) -> None:
        """Improve x in place. With `from_zero`, x comes unwritten and stands for 0."""

    @property
    def rhs_type(self) -> DType:
        return self.dtype

    @property
    def goal(self) -> IterativeConfig | None:
        """The tolerances that this solver works towards, if it has any."""
        return None

    def nest(self, config: SolverConfig, key: str, A: Matrix | None = None, outermost: bool = False) -> "Solver":
        """The solver for the nested config under `key`, already set up."""
        child = Solver.create(config, A or self.A, self.context, f"{self.path}.{key}", self.working_type, outermost)
        self.children.append(child)
        return child

    def run(self, x: Tensor, b: Tensor, from_zero: bool) -> None:
        """`solve`, for vectors of any floating-point type."""
        with stage(self.config.type):
            b = cast(b, self.rhs_type)
            if x.dtype == self.dtype:
                return self.solve(x, b, from_zero)
            own = self.vector("x") if from_zero else x.astype(self.dtype)
            self.solve(own, b, from_zero)
            x[...] = own.astype(x.dtype)

    def apply(self, r: Tensor) -> Tensor:
        """An approximation of A^-1 r in the type of r: this solver as a preconditioner."""
        z = self.A.vector(r.dtype, f"{self.config.type} result")
        self.run(z, r, from_zero=True)
        return z

    def vector(self, name: str, value: Tensor | float | None = None) -> Tensor:
        """A new vector of this solver's type."""
        vector = self.A.vector(self.dtype, f"{self.config.type} {name}")
        if value is not None:
            vector[...] = value
        return vector

    def updates(self) -> Updates:
        """The tensors that the host must rewrite, besides A's own, now that the system has new values."""
        for child in self.children:
            yield from child.updates()


class Correction(Solver):
    """A fixed linear map M^-1, used as a solver by x += M^-1 (b - A x)."""

    @abstractmethod
    def correct(self, z: Tensor, r: Tensor) -> None:
        """z = M^-1 r."""

    def solve(self, x: Tensor, b: Tensor, from_zero: bool) -> None:
        if from_zero:
            return self.correct(x, b)
        z = self.vector("correction")
        self.correct(z, self.A.residual(x, b))
        x += z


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
    def iterate(self, x: Tensor, b: Tensor, r: Tensor, monitor: Monitor) -> None:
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
        return self.dtype

    def solve(self, x: Tensor, b: Tensor, from_zero: bool) -> None:
        r = self.A.vector(self.residual_type, f"{self.config.type} residual")
        if from_zero:
            x[...] = 0
        r[...] = cast(b if from_zero else self.A.residual(x, b), r.dtype)
        monitor = Monitor(self, x, r, None if from_zero else b)
        if self.checks_true_residuals:
            self.iterate(x, b, r, monitor)
        else:
            with while_(monitor.running):
                self.iterate(x, b, r, monitor)
                with if_(monitor.in_doubt()):
                    r[...] = cast(self.A.residual(x, b), r.dtype)
                    monitor.confirm(r)
        monitor.finish()


class PreconditionedConfig(IterativeConfig):
    preconditioner: SolverConfig | None = option(None, "Any solver. Default: none.")


class KrylovSolver(IterativeSolver):
    """An iterative solver with the key `preconditioner`, applied by `self.precondition(r)`."""

    Config: ClassVar[type[SolverConfig]] = PreconditionedConfig
    krylov = True

    def setup(self) -> None:
        config = self.config.preconditioner
        self.preconditioner = config and self.nest(config, "preconditioner")

    def precondition(self, r: Tensor) -> Tensor:
        return self.preconditioner.apply(r) if self.preconditioner else self.vector("direction", r)

    def shared_preconditioner(self) -> Callable[[Tensor], Tensor]:
        """`precondition` for use in several places. A nest is traced only once, or programs would grow as 2^depth."""
        return (
            function(self.precondition) if self.preconditioner and self.preconditioner.children else self.precondition
        )


class RelaxationConfig(IterativeConfig):
    num_sweeps: Positive = option(1, "Sweeps in one iteration.")
    num_fixed_iterations: Count = option(0, "Do this many iterations and compute no residual.")
    stagnation_iterations: Positive = option(200, "Stop after this many iterations without a smaller residual.")


class Relaxation(IterativeSolver):
    """A stationary method. Nested and given neither a tolerance nor a limit, it does one iteration."""

    Config: ClassVar[type[SolverConfig]] = RelaxationConfig

    @abstractmethod
    def sweep(self, x: Tensor, b: Tensor, from_zero: bool) -> None: ...

    @property
    def fixed_iterations(self) -> int:
        watched = self.outermost or self.config.has_tolerance or "max_iterations" in self.config.model_fields_set
        return self.config.num_fixed_iterations or int(not watched)

    def solve(self, x: Tensor, b: Tensor, from_zero: bool) -> None:
        if self.fixed_iterations:
            self._sweeps(x, cast(b, self.dtype), self.fixed_iterations * self.config.num_sweeps, from_zero)
        else:
            super().solve(x, b, from_zero)

    def iterate(self, x: Tensor, b: Tensor, r: Tensor, monitor: Monitor) -> None:
        b = cast(b, self.dtype)
        with monitor.loop():
            correction = self.vector("correction")
            self._sweeps(correction, r, self.config.num_sweeps, from_zero=True)
            x += correction
            r[...] = self.A.residual(x, b)
            monitor.check(r)

    def _sweeps(self, x: Tensor, b: Tensor, count: int, from_zero: bool) -> None:
        if from_zero or count == 1:
            self.sweep(x, b, from_zero)
            count -= 1
        if count:
            with repeat(count):
                self.sweep(x, b, from_zero=False)


def cast(vector: Tensor, dtype: DType) -> Tensor:
    return vector if vector.dtype == dtype else vector.astype(dtype)


def quotient(numerator: Tensor | float, denominator: Tensor) -> Any:
    """0 in place of an infinite or undefined quotient, so that a step that breaks down changes nothing."""
    exists = denominator != 0
    value = numerator / np.where(exists, denominator, 1)
    return np.where(exists & np.isfinite(value), value, 0)
