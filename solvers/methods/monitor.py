"""The stopping rules of iterative solvers, evaluated on the device."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Protocol

import numpy as np

from ipusim.dsl import DType, Tensor, float32, if_, int32, norm, record, scalar, while_
from ipusim.dsl.library import listen

from ..config import IterativeConfig
from ..operators.columns import cast
from .context import Context, Lane
from .logs import end_channel
from .status import NORM_ORDERS, Status

# These thresholds are heuristic.
_PROGRESS = 0.999
_FRUITLESS_RESTARTS = 3
# A residual that has stagnated this far above its start has in fact diverged.
_GROWTH = 100
# An updated residual this far below the last true one no longer says anything about x.
_FLOOR = {"float16": 5e-4, "float32": 1e-12, "twofloat32": 1e-20, "float64": 1e-20}
# Covers the rounding of the device's float32 norm, so that the host's check agrees.
_MARGIN = 0.995


class Watched(Protocol):
    """What a monitor asks of its solver."""

    config: Any
    context: Context
    path: str
    outermost: bool
    dtype: DType
    krylov: ClassVar[bool]
    checks_true_residuals: ClassVar[bool]

    @property
    def goal(self) -> IterativeConfig | None: ...

    @property
    def rules(self) -> IterativeConfig: ...

    def vector(self, name: str, value: Any = None) -> Any: ...


def measured(solver: Watched, lane: Lane, r: Tensor) -> Tensor:
    """The norm of a residual, in float32. A scalar is taken to be one already."""
    if not r.shape:
        return r
    r = cast(r, float32)
    weighted = r if lane.weights is None or not solver.outermost else r * lane.weights
    return norm(weighted, NORM_ORDERS[solver.rules.norm])


class Monitor:
    """Watches one solve: counts iterations, records residuals, keeps the best iterate and decides when to stop.

    The solve has converged when ||r|| <= max(absTolerance, relTolerance ||b||, relResidual ||r_0||).
    """

    # Whether the right-hand side takes part in the iteration that is under way. One that is alone always does.
    active = None

    def __init__(self, solver: Watched, x: Tensor, r: Tensor, b: Tensor | None) -> None:
        self._solver = solver
        self._config = solver.rules
        self._x = x
        self.lanes = solver.context.lanes
        (self._lane,) = self.lanes
        self._is_root = solver.path == solver.context.root
        self._log = solver.context.log_for(solver.path, solver.config, solver.krylov, self._lane)
        self.shows_iterates = self._is_root and self._lane.on_iterate is not None
        """Whether somebody wants to see x after each iteration."""

        self._first = self.norm(r)
        b_norm = self._first if b is None else self.norm(b)
        if solver.outermost and self._lane.reference is not None:
            b_norm = self._lane.reference
        self._scale = np.where(b_norm > 0, b_norm, 1)
        self._b_norm = b_norm
        self.target = self._target_for(b_norm, self._first)
        """The largest norm of the residual that meets a tolerance, if there is one."""

        self.iteration, self._status, self._idle, self._strikes = (scalar(0, int32) for _ in range(4))
        self.residual, self._best, self._mark, self._last_true = (scalar(self._first, float32) for _ in range(4))
        self._x_is_unsaved_best = scalar(False, "bool")
        self._x_is_new = scalar(False) if self.shows_iterates else None
        self._saved = solver.vector("best iterate", x)
        if self._lane.active is not None:
            self._status[...] = int(Status.CONVERGED)
        with self._if_active():
            self._decide(*self._settled(), (self.iteration >= self._config.max_iterations, Status.ITERATION_LIMIT))

    def running(self) -> Tensor:
        """A scalar tensor: whether the solve goes on."""
        return self._status == int(Status.RUNNING)

    def loop(self) -> AbstractContextManager[Any]:
        """A device loop that goes on until `check` finds a reason to stop or to restart."""

        def goes_on() -> Tensor:
            self.show_if_new()
            return self.running()

        return while_(goes_on)

    def norm(self, r: Any) -> Any:
        """The size of a residual, measured as this solver measures it."""
        return measured(self._solver, self._lane, r)

    def check(self, r: Any, *, breakdown: Any = None, x_follows: bool = False) -> None:
        """End an iteration whose residual, or its `norm`, is r. If `breakdown` is true the method restarts from x.

        With `x_follows`, x is updated after this call. It then needs saving only when it is about to get worse.
        """
        residual = self.norm(r)
        better = residual < self._best
        self._best[...] = np.where(better, residual, self._best)
        save = better
        if x_follows:
            save = self._x_is_unsaved_best & ~better
            self._x_is_unsaved_best[...] = better
        self.check_estimate(residual, breakdown=breakdown)
        self._save_if(save)
        if self._x_is_new is not None:
            self._x_is_new[...] = True

    def check_estimate(self, residual: Any, *, breakdown: Any = None, full: Any = None) -> None:
        """End an iteration that has a residual norm but no x to go with it. If `full`, the method restarts."""
        config = self._config
        self.iteration += 1
        self.residual[...] = residual
        progressed = residual < config.stagnation_factor * self._mark
        self._idle[...] = np.where(progressed, 0, self._idle + 1)
        self._mark[...] = np.where(progressed, residual, self._mark)
        stalled = self._past_minimum(self._idle >= config.stagnation_iterations)
        meaningless = None
        if not self._solver.checks_true_residuals:
            meaningless = self._past_minimum(residual < _FLOOR[str(self._solver.dtype)] * self._last_true)
        self._decide(
            *self._settled(),
            (residual > config.divergence_factor * self._first, Status.DIVERGED),
            (self.iteration >= config.max_iterations, Status.ITERATION_LIMIT),
            (stalled & (residual > _GROWTH * self._first), Status.DIVERGED),
            (stalled, Status.STAGNATED),
            (meaningless, Status.RESTART if self._solver.outermost else Status.STAGNATED),
            (breakdown, Status.BREAKDOWN),
            (full, Status.RESTART),
        )

    def show(self, x: Any) -> None:
        """Hand out an iterate, if `shows_iterates`. Only a method that uses `check_estimate` needs to call this."""
        if self.shows_iterates and self._lane.on_iterate:
            self._lane.on_iterate(x)

    def show_if_new(self) -> None:
        """Called between iterations, since x may be updated after `check`."""
        if self._x_is_new is not None:
            with if_(self._x_is_new):
                self.show(self._x)
                self._x_is_new[...] = False

    def judge_from_here(self) -> None:
        """Take `relResidual` relative to the present residual, in place of the first."""
        if self.target is not None:
            self.target[...] = self._target_for(self._b_norm, self.residual)

    def lose_patience(self, iterations: Any) -> None:
        """Count an iteration that turns out fruitless as this many more."""
        self._idle += iterations

    def converged(self) -> Tensor:
        """A scalar tensor: whether a tolerance was met."""
        return self._status == int(Status.CONVERGED)

    def in_doubt(self) -> Tensor:
        """Whether the true residual is needed, to restart from or to verify the outcome."""
        if self._solver.outermost:
            return self._status != int(Status.NON_FINITE_VALUE)
        return (self._status == int(Status.RESTART)) | (self._status == int(Status.BREAKDOWN))

    def confirm(self, r: Any) -> None:
        """Judge again by the true residual r: stop, or let the method restart."""
        residual = self.norm(r)
        self.residual[...] = self._mark[...] = residual
        is_best = np.isfinite(residual) & (self._x_is_unsaved_best | (residual < self._best))
        self._best[...] = np.where(is_best, residual, self._best)
        self._x_is_unsaved_best[...] = False
        self._strikes[...] = np.where(residual < _PROGRESS * self._last_true, 0, self._strikes + 1)
        self._last_true[...] = np.minimum(residual, self._last_true)
        fruitless = self._strikes >= _FRUITLESS_RESTARTS
        self._decide(
            *self._settled(),
            (self._status > int(Status.BREAKDOWN), self._status),
            (self.iteration >= self._config.max_iterations, Status.ITERATION_LIMIT),
            (fruitless & (self._status == int(Status.BREAKDOWN)), Status.BREAKDOWN),
            (self._past_minimum(fruitless), Status.STAGNATED),
        )
        self._save_if(is_best)

    def finish(self) -> None:
        """Go back to the best iterate if the last is worse. A nested solver does so only if the best is progress."""
        worse = ~(self.residual <= self._best) & ~self.converged()
        if not self._solver.outermost:
            worse = worse & ((self._status >= int(Status.DIVERGED)) | (self._best < 0.5 * self._first))
        self.residual[...] = np.where(worse, self._best, self.residual)
        with self._if_active():
            self._record(end_channel(self._channel), self._log.on_end, self._log.prints_endings)
        with if_(worse):
            self._x[...] = self._saved
        self._leave_outcome()

    @property
    def _channel(self) -> str:
        return self._solver.path + self._lane.suffix

    def _if_active(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._lane.active is None else if_(self._lane.active)

    def _leave_outcome(self) -> None:
        outcome = self._lane.outcome
        if outcome is None:
            return
        if self._solver.krylov:
            outcome.krylov_iterations[...] = outcome.krylov_iterations + self.iteration
        if self._is_root:
            outcome.status[...] = self._status
            outcome.iterations[...] = self.iteration
            outcome.residual[...] = self.residual / self._scale
            outcome.target[...] = 0 if self.target is None else self.target

    def _target_for(self, b_norm: Tensor, first: Tensor) -> Tensor | None:
        goal = self._solver.goal
        if goal is None:
            return None
        target = np.maximum(goal.rel_tolerance * b_norm, goal.rel_residual * first)
        if goal.abs_tolerance:
            target = np.maximum(target, cast(goal.abs_tolerance * self._lane.unit, float32))
        if self._solver.path in self._lane.enough:
            target = np.maximum(target, self._lane.enough[self._solver.path] * first)
        return _MARGIN * target if self._solver.outermost else target

    def _settled(self) -> list[tuple[Any, Status]]:
        return [
            (~np.isfinite(self.residual), Status.NON_FINITE_VALUE),
            (self.residual == 0, Status.CONVERGED),
            (None if self.target is None else self._past_minimum(self.residual <= self.target), Status.CONVERGED),
        ]

    def _past_minimum(self, condition: Tensor) -> Tensor:
        minimum = self._config.min_iterations
        return condition & (self.iteration >= minimum) if minimum else condition

    def _decide(self, *rules: tuple[Tensor | None, Status | Tensor]) -> None:
        """The first rule that holds sets the status."""
        status: Any = int(Status.RUNNING)
        for condition, outcome in reversed(rules):
            if condition is not None:
                status = np.where(condition, int(outcome) if isinstance(outcome, Status) else outcome, status)
        self._status[...] = status
        self._record(self._channel, self._log.on_iteration, self._log.prints_iterations)

    def _record(self, channel: str, listener: Callable[..., None], is_printed: bool) -> None:
        values = self.iteration, self.residual / self._scale, self._status
        if self._solver.context.recording:
            record(channel, *values, listener=listener)
        elif is_printed:
            listen(listener, *values)

    def _save_if(self, condition: Tensor) -> None:
        with if_(condition):
            self._saved[...] = self._x
