"""The base of the stationary methods, which repeat one sweep."""

import math
from abc import abstractmethod
from typing import ClassVar

from ipusim.dsl import repeat

from ..config import Count, IterativeConfig, Positive, SolverConfig, option
from ..operators.columns import Vector, cast, parts
from .iterative import IterativeSolver
from .monitors import AnyMonitor


class RelaxationConfig(IterativeConfig):
    num_sweeps: Positive = option(1, "Sweeps in one iteration.")
    num_fixed_iterations: Count = option(0, "Do this many iterations and compute no residual.")
    stagnation_iterations: Positive = option(200, "Stop after this many iterations without a smaller residual.")


class Relaxation(IterativeSolver):
    """A stationary method. Nested and given neither a tolerance nor a limit, it does one iteration."""

    Config: ClassVar[type[SolverConfig]] = RelaxationConfig

    @abstractmethod
    def sweep(self, x: Vector, b: Vector, from_zero: bool) -> None: ...

    @property
    def fixed_iterations(self) -> int:
        watched = self.outermost or self.config.has_tolerance or "max_iterations" in self.config.model_fields_set
        return int(self.config.num_fixed_iterations or not watched)

    @property
    def rules(self) -> IterativeConfig:
        """Graphene's limits count sweeps, and are looked at after each `numSweeps` of them."""
        config = self.config
        limits = ("min_iterations", "max_iterations") if self.context.like_graphene else ()
        rules: IterativeConfig = config.model_copy(
            update={name: math.ceil(getattr(config, name) / config.num_sweeps) for name in limits}
        )
        return rules

    @property
    def _sweeps_in_fixed_iteration(self) -> int:
        return 1 if self.context.like_graphene and self.config.num_fixed_iterations else int(self.config.num_sweeps)

    def solve(self, x: Vector, b: Vector, from_zero: bool) -> None:
        if not self.fixed_iterations:
            super().solve(x, b, from_zero)
        elif self.path == self.context.root and self.context.lanes[0].on_iterate:
            self._sweeps_shown(x, cast(b, self.dtype), from_zero)
        else:
            self._sweeps(x, cast(b, self.dtype), self.fixed_iterations * self._sweeps_in_fixed_iteration, from_zero)

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        b = cast(b, self.dtype)
        with monitor.loop():
            correction = self.vector("correction")
            self._sweeps(correction, r, self.config.num_sweeps, from_zero=True)
            x += correction
            r[...] = self.A.residual(x, b)
            monitor.check(r)

    def _sweeps(self, x: Vector, b: Vector, count: int, from_zero: bool) -> None:
        if from_zero or count == 1:
            self.sweep(x, b, from_zero)
            count -= 1
        if count:
            with repeat(count):
                self.sweep(x, b, from_zero=False)

    def _sweeps_shown(self, x: Vector, b: Vector, from_zero: bool) -> None:
        """The fixed iterations one at a time, for a user who wants to see each."""
        if from_zero:
            x[...] = 0
        with repeat(self.fixed_iterations):
            self._sweeps(x, b, self._sweeps_in_fixed_iteration, from_zero=False)
            for lane, column in zip(self.context.lanes, parts(x), strict=True):
                if lane.on_iterate:
                    lane.on_iterate(column)
