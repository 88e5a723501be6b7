"""The device program for one configuration: tracing it, and giving it new data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ipusim.dsl import DType, Program, Tensor, float32, float64, output, replicated, scalar, tensor
from ipusim.dsl.library import listen
from ipusim.ir.sources import Ragged
from ipusim.runtime.spread import Spread

from ..config import RunConfig
from ..methods.context import Context, Lane
from ..methods.logs import Observer
from ..methods.nest import Nest
from ..operators.columns import joined, parts
from ..operators.interior_first import InteriorFirst
from ..operators.matrix import Matrix
from ..operators.storage import Updates
from ..problems.hints import Hints
from ..tiling.tiled import TiledCsr
from .conversion import DeviceVectors
from .system import System
from .vectors import Case, is_zero


@dataclass(frozen=True)
class Demands:
    """What a program must be able to do, besides what its config says."""

    reusable: bool
    """Whether it may get other vectors and values. If not, it is fitted to its first."""
    fetch: bool = True
    """Whether its results come back to the host."""
    product_type: DType = float32
    observer: Observer | None = None
    on_iterate: Callable[[int, np.ndarray], None] | None = None
    """Gets a column's number and its x as the tiles store it."""
    hints: Hints = field(default_factory=Hints)
    is_complex: bool = False
    """Whether the matrix is the real form of a complex one."""


def lane_suffix(number: int) -> str:
    """Ends the names of a column's outputs and records."""
    return f"#{number}" if number else ""


class SolveProgram:
    """A program that solves, or multiplies, for as many cases as it was traced with."""

    def __init__(self, system: System, config: RunConfig, cases: Sequence[Case], demands: Demands) -> None:
        assert config.tiles is not None
        self._system = system
        self._config = config
        self._demands = demands
        self._data: list[dict[str, Tensor]] = [{} for _ in cases]
        self.nest: Nest | None = None
        with Program(config.tiles, system.machine) as self.program:
            changeable = demands.reusable and isinstance(system.tiled, TiledCsr)
            kind = InteriorFirst if config.like_graphene else Matrix
            self.matrix = kind.of("A", system.tiled, changeable, system.scaling)
            if config.solver is None or config.benchmark == "spmv":
                self.vectors = self._to_device(cases)
                x = self.matrix @ self._vector("x", demands.product_type)
            else:
                context = Context(scalar(False), changeable=changeable, observer=demands.observer, hints=demands.hints)
                context.like_graphene = config.like_graphene
                if demands.is_complex and system.scaling.row_order is None:
                    context.complex_matrix = self.matrix
                self.nest = Nest(config.solver, self.matrix, context)
                self.vectors = self._to_device(cases)
                x = self._solve(self.nest, from_zero=not demands.reusable and all(is_zero(case.x0) for case in cases))
            for number, column in enumerate(parts(x) if demands.fetch else ()):
                output(f"x{lane_suffix(number)}", column)

    def vector_updates(self, cases: Sequence[Case]) -> Updates:
        self.vectors = self._to_device(cases)
        for targets, vectors in zip(self._data, self.vectors, strict=True):
            for name, target in targets.items():
                yield target, getattr(vectors, name)

    def matrix_updates(self) -> Updates:
        assert isinstance(self._system.tiled, TiledCsr)
        self.matrix.scaling = self._system.scaling
        yield from self.matrix.replace_host(self._system.tiled)
        if self.nest:
            yield from self.nest.updates()

    @property
    def _row_scaled_limit(self) -> float:
        """0 where the rows need no weights of that kind."""
        limit = self._config.row_scaled_tolerance
        may_differ = limit and (self.matrix.changeable or self._system.row_sizes is not None)
        return limit if may_differ and self.nest and self.nest.goal else 0

    def _to_device(self, cases: Sequence[Case]) -> list[DeviceVectors]:
        system = self._system
        whole = self._demands.reusable
        if self.nest is None:
            return [system.factor_to_device(case.b, whole) for case in cases]
        return [system.to_device(case, whole, self.nest.goal, self._row_scaled_limit) for case in cases]

    def _solve(self, nest: Nest, from_zero: bool) -> Any:
        lanes = [self._lane(number) for number in range(len(self.vectors))]
        b = self._vector("b", nest.rhs_type)
        if from_zero:
            x = self.matrix.vector_like(b, nest.solution_type, f"{nest.root.config.type} x")
            x[...] = 0
        else:
            x = self._vector("x", nest.solution_type)
        nest.solve(x, b, from_zero, lanes)
        return x

    def _lane(self, number: int) -> Lane:
        vectors = self.vectors[number]
        on_iterate = self._demands.on_iterate
        return Lane(
            unit=self._number("unit", number, float64),
            weights=None if vectors.weights is None else self._column("weights", number, float32),
            reference=self._number("reference", number, float32) if self._row_scaled_limit else None,
            suffix=lane_suffix(number),
            on_iterate=on_iterate and partial(listen, partial(on_iterate, number)),
        )

    def _number(self, name: str, number: int, dtype: DType) -> Tensor:
        self._data[number][name] = tensor(getattr(self.vectors[number], name), dtype, replicated(), name)
        return self._data[number][name]

    def _vector(self, name: str, dtype: DType) -> Any:
        return joined([self._column(name, number, dtype) for number in range(len(self.vectors))])

    def _column(self, name: str, number: int, dtype: DType) -> Tensor:
        values = getattr(self.vectors[number], name)
        if isinstance(values, Spread):
            values = Ragged(values, self.matrix.rows_per_tile)  # type: ignore[arg-type]
        data = self.matrix.source(values, dtype) if isinstance(values, Ragged) else values
        self._data[number][name] = tensor(data, dtype, self.matrix.mapping, name, shape=(self.matrix.rows,))
        return self._data[number][name]
