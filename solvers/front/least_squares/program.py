"""The device program for a least-squares problem."""

from collections.abc import Sequence
from functools import partial

from ipusim.dsl import DType, Mapping, Program, Tensor, float32, float64, output, replicated, scalar, tensor
from ipusim.dsl.library import listen

from ...config import SOLVER_TYPES, RunConfig, SolverConfig, nested_solvers
from ...methods.context import Context, Lane
from ...methods.nest import Nest
from ...operators.columns import joined, parts
from ...operators.matrix import Matrix
from ...operators.normal import NormalEquations
from ...operators.storage import Updates
from ...problems.least_squares import normal_matrix
from ...tiling.tiled import TiledCsr
from ..program import Demands, lane_suffix
from ..vectors import Case, is_zero
from .system import FittingSystem, FittingVectors


class FittingProgram:
    """A program that fits as many cases as it was traced with. A^T b is computed on the tiles."""

    def __init__(self, system: FittingSystem, config: RunConfig, cases: Sequence[Case], demands: Demands) -> None:
        assert config.tiles is not None and config.solver is not None
        self._system = system
        self._config = config
        self._demands = demands
        self._data: list[dict[str, Tensor]] = [{} for _ in cases]
        with Program(config.tiles, system.machine) as self.program:
            self._factor = Matrix.of("A", system.forward, demands.reusable)
            self.matrix = Matrix.of("A.T", system.backward, demands.reusable)
            self._diagonal = tensor(system.diagonal(), float32, self.matrix.mapping, "column squares", persistent=True)
            normal = NormalEquations(self._factor, self.matrix, self._diagonal)
            context = Context(scalar(False), changeable=demands.reusable, observer=demands.observer)
            self._formed = self._form() if _needs_entries(config.solver) else None
            if self._formed:
                context.did_on_host("A^T A")
                context.approximations[normal] = self._formed
            self.nest = Nest(config.solver, normal, context)
            self.vectors = self._to_device(cases)

            numbers = range(len(cases))
            rhs_type = self.nest.rhs_type
            normal.observations = joined([self._input("b", each, rhs_type, self._factor.mapping) for each in numbers])
            x = joined([self._input("x", each, self.nest.solution_type, normal.mapping) for each in numbers])
            from_zero = not demands.reusable and all(is_zero(case.x0) for case in cases)
            b = self.matrix.multiply(normal.observations, rhs_type)
            self.nest.solve(x, b, from_zero, [self._lane(n) for n in numbers])
            for number, column in enumerate(parts(x)):
                output(f"x{lane_suffix(number)}", column)

    def vector_updates(self, cases: Sequence[Case]) -> Updates:
        self.vectors = self._to_device(cases)
        for targets, vectors in zip(self._data, self.vectors, strict=True):
            for name, target in targets.items():
                yield target, getattr(vectors, name)

    def matrix_updates(self) -> Updates:
        system = self._system
        yield from self._factor.replace_host(system.forward)
        yield from self.matrix.replace_host(system.backward)
        yield self._diagonal, system.diagonal()
        if self._formed:
            yield from self._formed.reload(normal_matrix(system.scaled), system.scaling)
        yield from self.nest.updates()

    def _form(self) -> Matrix:
        system = self._system
        tiled = TiledCsr(normal_matrix(system.scaled), system.of_columns)
        return Matrix.of("A.T A", tiled, self._demands.reusable, system.scaling)

    def _to_device(self, cases: Sequence[Case]) -> list[FittingVectors]:
        return [self._system.to_device(case, self.nest.goal, self._config.row_scaled_tolerance) for case in cases]

    def _lane(self, number: int) -> Lane:
        on_iterate = self._demands.on_iterate
        return Lane(
            unit=self._input("unit", number, float64, replicated()),
            weights=self._input("weights", number, float32, self.matrix.mapping),
            reference=self._input("reference", number, float32, replicated()),
            suffix=lane_suffix(number),
            on_iterate=on_iterate and partial(listen, partial(on_iterate, number)),
        )

    def _input(self, name: str, number: int, dtype: DType, mapping: Mapping) -> Tensor:
        self._data[number][name] = tensor(getattr(self.vectors[number], name), dtype, mapping, name)
        return self._data[number][name]


def _needs_entries(config: SolverConfig) -> bool:
    own = getattr(SOLVER_TYPES[config.type], "needs_entries", False)
    return own or any(map(_needs_entries, nested_solvers(config).values()))
