"""The stopping rules of iterative solvers, evaluated on the device."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from ipusim.dsl import Tensor, float32, if_, int32, norm, record, scalar, while_

from ..outcome import NORM_ORDERS, Status

if TYPE_CHECKING:
    from .base import IterativeSolver

# These thresholds are heuristic.
_PROGRESS = 0.999
_FRUITLESS_RESTARTS = 3
# A residual that has stagnated this far above its start has in fact diverged.
_GROWTH = 100
# An updated residual this far below the last true one no longer says anything about x.
_FLOOR = {"float32": 1e-12, "twofloat32": 1e-20, "float64": 1e-20}
# Covers the rounding of the device's float32 norm, so that the host's check agrees.
_MARGIN = 0.995


class Monitor:
    """Watches one solve: counts iterations, records residuals, keeps the best iterate and decides when to stop.

    The solve has converged when ||r|| <= max(absTolerance, relTolerance ||b||, relResidual ||r_0||).
    """

    def __init__(self, solver: "IterativeSolver", x: Tensor, r: Tensor, b: Tensor | None) -> None:
        self._solver, self._config, self._x = solver, solver.rules, x
        self._log = solver.context.log_for(solver.path, solver.config, solver.krylov)
        self._first = self.norm(r)
        b_norm = self._first if b is None else self.norm(b)
        self._scale = np.where(b_norm > 0, b_norm, 1)
        self._target = self._target_for(b_norm)
        self.iteration, self._status, self._idle, self._strikes = (scalar(0, int32) for _ in range(4))
        self.residual, self._best, self._mark, self._last_true = (scalar(self._first, float32) for _ in range(4))
        self._x_is_unsaved_best = scalar(False, "bool")
        self._saved = solver.vector("best iterate", x)
        self._decide(*self._settled(), (self.iteration >= self._config.max_iterations, Status.ITERATION_LIMIT))

    def running(self) -> Tensor:
        return self._status == int(Status.RUNNING)

    def loop(self) -> AbstractContextManager[Any]:
        """A device loop that goes on until `check` finds a reason to stop or to restart."""
        return while_(self.running)

    def norm(self, r: Tensor) -> Tensor:
        r = r if r.dtype == float32 else r.astype(float32)
        weights = self._solver.context.weights if self._solver.outermost else None
        return norm(r if weights is None else r * weights, NORM_ORDERS[self._config.norm])

    def check(self, r: Tensor, *, breakdown: Tensor | None = None, x_follows: bool = False) -> None:
        """End an iteration whose residual, or its `norm`, is r. If `breakdown` is true the method restarts from x.

        With `x_follows`, x is updated after this call. It then needs saving only when it is about to get worse.
        """
        residual = self.norm(r) if r.shape else r
        better = residual < self._best
        self._best[...] = np.where(better, residual, self._best)
        save = better
        if x_follows:
            save = self._x_is_unsaved_best & ~better
            self._x_is_unsaved_best[...] = better
        self.check_estimate(residual, breakdown=breakdown)
        self._save_if(save)

    def check_estimate(self, residual: Tensor, *, breakdown: Tensor | None = None, full: Tensor | None = None) -> None:
        """End an iteration that has a residual norm but no x to go with it. If `full`, the method restarts."""
        config = self._config
        self.iteration += 1
        self.residual[...] = residual
        progressed = residual < _PROGRESS * self._mark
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

    def lose_patience(self, iterations: Any) -> None:
        """Count an iteration that turns out fruitless as this many more."""
        self._idle += iterations

    def converged(self) -> Tensor:
        return self._status == int(Status.CONVERGED)

    def in_doubt(self) -> Tensor:
        """Whether the true residual is needed, to restart from or to verify the outcome."""
        if self._solver.outermost:
            return self._status != int(Status.NON_FINITE_VALUE)
        return (self._status == int(Status.RESTART)) | (self._status == int(Status.BREAKDOWN))

    def confirm(self, r: Tensor) -> None:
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
        self._record(self._log.end_channel, self._log.on_end)
        with if_(worse):
            self._x[...] = self._saved

    def _target_for(self, b_norm: Tensor) -> Tensor | None:
        goal = self._solver.goal
        if goal is None:
            return None
        target = np.maximum(goal.rel_tolerance * b_norm, goal.rel_residual * self._first)
        if goal.abs_tolerance:
            target = np.maximum(target, (goal.abs_tolerance * self._solver.context.unit).astype(float32))
        return _MARGIN * target if self._solver.outermost else target

    def _settled(self) -> list[tuple[Any, Status]]:
        return [
            (~np.isfinite(self.residual), Status.NON_FINITE_VALUE),
            (self.residual == 0, Status.CONVERGED),
            (None if self._target is None else self._past_minimum(self.residual <= self._target), Status.CONVERGED),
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
        self._record(self._log.path, self._log.on_iteration)

    def _record(self, channel: str, listener: Any) -> None:
        record(channel, self.iteration, self.residual / self._scale, self._status, listener=listener)

    def _save_if(self, condition: Tensor) -> None:
        with if_(condition):
            self._saved[...] = self._x
