"""The device program for one configuration: tracing it, and giving it new data."""

from typing import Any

from ipusim.dsl import DType, Program, Tensor, float32, float64, if_, output, replicated, scalar, tensor
from ipusim.ir.sources import Ragged

from .config import RunConfig
from .matrix import Matrix, Updates
from .methods.base import Solver
from .methods.context import Context
from .outcome import Observer
from .system import DeviceVectors, System


class SolveProgram:
    """With `from_zero`, the program has no first guess. With `fetch`, it has the output "x"."""

    def __init__(
        self,
        system: System,
        config: RunConfig,
        vectors: DeviceVectors,
        from_zero: bool,
        fetch: bool = True,
        observer: Observer | None = None,
    ) -> None:
        assert config.tiles is not None
        self.system = system
        self.solver: Solver | None = None
        self._data: dict[str, Tensor] = {}
        with Program(config.tiles, system.machine) as self.program:
            self.matrix = Matrix("A", system.patterns, system.values(), system.changeable)
            if config.solver is None or config.benchmark == "spmv":
                x = self.matrix @ self._vector("x", vectors, float32)
            else:
                self._data["unit"] = tensor(vectors.unit, float64, replicated(), "unit")
                weights = None if vectors.weights is None else self._vector("weights", vectors, float32)
                context = Context(system, self.matrix, self._data["unit"], weights, scalar(False), observer)
                self.solver = solver = Solver.create(config.solver, self.matrix, context, "solver", outermost=True)
                b = self._vector("b", vectors, solver.rhs_type)
                x = solver.vector("x", 0) if from_zero else self._vector("x", vectors, solver.dtype)
                with if_(~context.halted):
                    solver.run(x, b, from_zero)
            if fetch:
                output("x", x)

    def vector_updates(self, vectors: DeviceVectors) -> Updates:
        for name, target in self._data.items():
            yield target, getattr(vectors, name)

    def matrix_updates(self) -> Updates:
        yield from self.matrix.updates(self.system.values())
        if self.solver:
            yield from self.solver.updates()

    def _vector(self, name: str, vectors: DeviceVectors, dtype: DType) -> Tensor:
        values: Any = getattr(vectors, name)
        data = self.matrix.source(values, dtype) if isinstance(values, Ragged) else values
        self._data[name] = tensor(data, dtype, self.matrix.mapping, name, shape=(self.matrix.rows,))
        return self._data[name]
