"""What every solver is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np

from ipusim.dsl import Tensor, float16, float32, scalar, stage
from ipusim.errors import InputError
from ipusim.ir.types import DType, as_dtype

from ..config import SOLVER_TYPES, ConfigLike, IterativeConfig, SolverConfig, parse_solver
from ..operators.base import LinearMap
from ..operators.columns import Columns, Vector, cast, choose, joined, parts, scalar_type
from ..operators.matrix import Matrix
from ..operators.storage import Updates
from .context import Context
from .half import HalfFrame

_Kind = TypeVar("_Kind", bound=type)
_COMPLEX_VERSIONS: dict[type, type] = {}


class Solver(ABC):
    """A method for A x = b, written in the DSLs. Its methods run while the program is traced.

    Subclasses give a `Config`, may do work ahead of all solves in `setup`, and implement `solve`. `self.A` is a
    `Matrix` or an `Operator`.
    """

    Config: ClassVar[type[SolverConfig]] = SolverConfig
    needs_entries: ClassVar[bool] = False
    """Whether A must be a `Matrix`."""
    handles_columns: ClassVar[bool] = False
    """Whether `solve` takes several right-hand sides at once. If not, it is traced for each in turn."""
    computes: ClassVar[bool] = True
    """False if it only passes its working type on to the solvers that it nests."""

    config: Any
    A: Any

    def __init__(
        self, config: SolverConfig, A: LinearMap, context: Context, path: str, inherited: DType, outermost: bool = False
    ) -> None:
        self.config = config
        self.context = context
        self.path = path
        self.outermost = outermost
        self.working_type = as_dtype(config.working_type or inherited)
        self.dtype = self.working_type
        """The type of the solution that `solve` works on."""
        self.children: list[Solver] = []
        if self.needs_entries and not isinstance(A, Matrix):
            raise self.refusal(
                f"needs the entries of a Matrix, but '{A.name}' is an Operator. Use CG, PBiCGStab or GMRES, alone or "
                "with Jacobi or Chebyshev; or give make_solver a similar matrix with precondition_with=."
            )
        enters_half = self.computes and self.working_type == float16 and A not in context.half_ready
        self._half = HalfFrame(A, context) if enters_half else None
        self.A = self._half.matrix if self._half else A
        with stage(f"{config.type} set-up"):
            self._set_up()

    @staticmethod
    def create(
        config: SolverConfig,
        A: LinearMap,
        context: Context,
        path: str,
        inherited: DType = float32,
        outermost: bool = False,
    ) -> "Solver":
        """The solver of the type that the config names, with its set-up traced."""
        kind: Any = SOLVER_TYPES[config.type]
        if A is context.complex_matrix and as_dtype(config.working_type or inherited) != float16:
            kind = _COMPLEX_VERSIONS.get(kind, kind)
        solver: Solver = kind(config, A, context, path, inherited, outermost)
        return solver

    def setup(self) -> None:  # noqa: B027
        """Make nested solvers, and trace what is done once for a matrix."""

    @abstractmethod
    def solve(self, x: Vector, b: Vector, from_zero: bool) -> None:
        """Improve x in place. With `from_zero`, x comes unwritten and stands for 0."""

    @property
    def rhs_type(self) -> DType:
        """The type in which the solver wants its right-hand side."""
        return self.dtype

    @property
    def goal(self) -> IterativeConfig | None:
        """The tolerances that this solver works towards, if it has any."""
        return None

    @property
    def fixed_iterations(self) -> int:
        """The iterations that it counts as if it watches no residual."""
        return 1

    def nest(
        self,
        config: SolverConfig | ConfigLike,
        key: str,
        A: LinearMap | None = None,
        outermost: bool = False,
        *,
        working_type: DType | None = None,
    ) -> "Solver":
        """The solver for a nested config, a dictionary or a preset, already set up. `key` names it in messages.

        It solves with A, or by default with this solver's matrix, and inherits this solver's working type.
        """
        parsed = config if isinstance(config, SolverConfig) else parse_solver(config)
        matrix = self.A if A is None else A
        inherited = working_type or self.working_type
        child = Solver.create(parsed, matrix, self.context, f"{self.path}.{key}", inherited, outermost)
        self.children.append(child)
        return child

    def run(self, x: Vector, b: Vector, from_zero: bool) -> None:
        """`solve`, for vectors of any floating-point type."""
        with stage(self.config.type):
            if self._half:
                self._half.solve(self._solve_columns, x, b, from_zero)
                return
            b = cast(b, self.rhs_type)
            if x.dtype == self.dtype:
                self._solve_columns(x, b, from_zero)
                return
            own = self.vector("x") if from_zero else x.astype(self.dtype)
            self._solve_columns(own, b, from_zero)
            x[...] = own.astype(x.dtype)

    def apply(self, r: Vector) -> Any:
        """An approximation of A^-1 r in the type of r: this solver as a preconditioner."""
        z = self.A.vector_like(r, r.dtype, f"{self.config.type} result")
        self.run(z, r, from_zero=True)
        return z

    def vector(self, name: str, value: Vector | float | None = None, dtype: DType | None = None) -> Any:
        """A new vector, by default of this solver's type. It has a column for each right-hand side."""
        full_name = f"{self.config.type} {name}"
        vector = joined([self.A.vector(dtype or self.dtype, full_name) for _ in self.context.lanes])
        if value is not None:
            vector[...] = value
        return vector

    def number(self, value: Vector | float, dtype: DType | None = None) -> Any:
        """A new replicated scalar for each right-hand side, by default of the type of this solver's inner products."""
        values = value.parts if isinstance(value, Columns) else [value] * len(self.context.lanes)
        return joined([scalar(each, dtype or scalar_type(self.dtype)) for each in values])

    def updates(self) -> Updates:
        """The tensors that the host must rewrite, besides A's own, now that `self.A.to_host()` has new values."""
        for child in self.children:
            yield from child.all_updates()

    def all_updates(self) -> Updates:
        """`updates`, after those of the scaled matrix that a float16 solver works on."""
        if self._half:
            yield from self._half.updates()
        yield from self.updates()

    def refusal(self, problem: str) -> InputError:
        """An error that starts with this solver's type and its place in the config."""
        return InputError(f"{self.config.type} at '{self.path}' {problem}")

    def _set_up(self) -> None:
        if not self._half:
            self.setup()
            return
        if self.outermost and self.goal:
            raise self.refusal(
                "cannot check a tolerance in float16. Make it the innerSolver of IterativeRefinement, or a "
                "preconditioner."
            )
        self.context.half_ready.add(self.A)
        self.setup()
        self.context.half_ready.remove(self.A)

    def _solve_columns(self, x: Vector, b: Vector, from_zero: bool) -> None:
        if self.handles_columns or isinstance(x, Tensor):
            self.solve(x, b, from_zero)
            return
        for lane, x_column, b_column in zip(self.context.lanes, parts(x), parts(b), strict=True):
            with self.context.solving([lane]):
                self.solve(x_column, b_column, from_zero)


class Correction(Solver):
    """A fixed linear map M^-1, used as a solver by x += M^-1 (b - A x)."""

    @abstractmethod
    def correct(self, z: Vector, r: Vector) -> None:
        """z = M^-1 r."""

    def solve(self, x: Vector, b: Vector, from_zero: bool) -> None:
        if from_zero:
            self.correct(x, b)
            return
        z = self.vector("correction")
        self.correct(z, self.A.residual(x, b))
        x += z


def complex_version_of(*reals: type[Solver]) -> Callable[[_Kind], _Kind]:
    """A class decorator for a solver that takes the place of these, with their config, where the system is complex."""

    def register(version: _Kind) -> _Kind:
        _COMPLEX_VERSIONS.update(dict.fromkeys(reals, version))
        return version

    return register


def quotient(numerator: Vector | float, denominator: Vector) -> Any:
    """0 in place of an infinite or undefined quotient, so that a step that breaks down changes nothing."""
    exists = denominator != 0
    value = numerator / choose(exists, denominator, 1)
    return np.where(exists & np.isfinite(value), value, 0)
