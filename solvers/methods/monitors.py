"""The stopping rules for several right-hand sides that are solved for together."""

import functools
import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

from ipusim.dsl import Tensor, if_, scalar, while_

from ..operators.columns import Columns, Vector
from .monitor import Monitor, Watched, measured


class Monitors:
    """A `Monitor` for each column, behind the methods of one.

    The loop goes on while any column does. One that has stopped is carried along, and then gets back the x with which
    it stopped. Norms are taken for all columns before any branch, so that they share one reduction.
    """

    def __init__(self, solver: Watched, x: Columns, r: Columns, b: Columns | None) -> None:
        self._solver = solver
        self._x = x
        self._lanes = solver.context.lanes
        first_norms = self.norm(r)
        b_norms = None if b is None else self.norm(b)
        self._monitors = []
        for number, lane in enumerate(self._lanes):
            with solver.context.solving([lane]):
                self._monitors.append(Monitor(solver, x.parts[number], first_norms.parts[number], _of(b_norms, number)))
        self.residual = Columns(monitor.residual for monitor in self._monitors)
        self.iteration = Columns(monitor.iteration for monitor in self._monitors)
        self.shows_iterates = self._monitors[0].shows_iterates
        self.active = self._running()
        """Whether each column takes part in the iteration that is under way."""
        self.lanes = [replace(lane, active=own) for lane, own in zip(self._lanes, self.active.parts, strict=True)]
        """The lanes for nested solvers."""
        self._entered = Columns(scalar(False) for _ in self._monitors)

    @property
    def target(self) -> Columns | None:
        targets = [monitor.target for monitor in self._monitors]
        return None if targets[0] is None else Columns(targets)

    def running(self) -> Tensor:
        self.active[...] = self._running()
        return _any(self.active.parts)

    @contextmanager
    def loop(self) -> Iterator[None]:
        kept = self._solver.vector("stopped iterate")
        self._entered[...] = self._running()
        self.active[...] = True

        def goes_on() -> Tensor:
            running = self._running()
            has_stopped = self.active & ~running
            self.active[...] = running
            for monitor in self._monitors:
                monitor.show_if_new()
            with if_(_any(has_stopped.parts)):
                for number, stopped in enumerate(has_stopped.parts):
                    with if_(stopped):
                        kept.parts[number][...] = self._x.parts[number]
            return _any(self.active.parts)

        with while_(goes_on):
            yield
        self._x[...] = kept
        self.active[...] = self._entered

    def norm(self, r: Vector) -> Any:
        assert isinstance(r, Columns)
        return Columns(measured(self._solver, lane, column) for lane, column in zip(self._lanes, r.parts, strict=True))

    def check(self, r: Vector, *, breakdown: Any = None, x_follows: bool = False) -> None:
        residual = self.norm(r) if r.shape else r
        for number, monitor in enumerate(self._monitors):
            with if_(self.active.parts[number]):
                monitor.check(_of(residual, number), breakdown=_of(breakdown, number), x_follows=x_follows)

    def check_estimate(self, residual: Vector, *, breakdown: Any = None, full: Any = None) -> None:
        for number, monitor in enumerate(self._monitors):
            with if_(self.active.parts[number]):
                monitor.check_estimate(_of(residual, number), breakdown=_of(breakdown, number), full=_of(full, number))

    def show(self, x: Vector) -> None:
        for number, monitor in enumerate(self._monitors):
            with if_(self.active.parts[number]):
                monitor.show(_of(x, number))

    def judge_from_here(self) -> None:
        for monitor in self._monitors:
            monitor.judge_from_here()

    def lose_patience(self, iterations: Any) -> None:
        for number, monitor in enumerate(self._monitors):
            monitor.lose_patience(_of(iterations, number))

    def in_doubt(self) -> Tensor:
        return _any(self._in_doubt().parts)

    def confirm(self, r: Vector) -> None:
        residual = self.norm(r)
        for number, in_doubt in enumerate(self._in_doubt().parts):
            with if_(in_doubt):
                self._monitors[number].confirm(residual.parts[number])

    def finish(self) -> None:
        for monitor in self._monitors:
            monitor.finish()

    def _running(self) -> Columns:
        return Columns(monitor.running() for monitor in self._monitors)

    def _in_doubt(self) -> Columns:
        doubts: Columns = self._entered & Columns(monitor.in_doubt() for monitor in self._monitors)
        return doubts


AnyMonitor: TypeAlias = Monitor | Monitors


def _of(value: Any, number: int) -> Any:
    return value.parts[number] if isinstance(value, Columns) else value


def _any(conditions: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.or_, conditions)
