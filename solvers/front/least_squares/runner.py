"""Running a least-squares problem, and judging its outcome against the user's own matrix."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...config import IterativeConfig
from ...methods.logs import end_channel
from ...methods.status import NORM_ORDERS, Status
from ...problems.least_squares import Gradient, gradient_of
from ...tiling.rectangles import score_rectangle
from .. import advice
from ..program import lane_suffix
from ..readout import Readout
from ..result import SolveResult, Verdict
from ..runner import IterateListener, Runner
from ..vectors import Case
from ..verdict import iteration_count
from .program import FittingProgram

# An x is as good as the arithmetic allows if its gradient is within this factor of the floor, and means something.
_NEAR_FLOOR = 1e4
_MEANINGFUL = 1e-3
_REMEDY = (
    "The normal equations square A's condition number. Give no config, or try LSQR with "
    '"workingType": "float64", "scaling": "equilibrate", ILU as its preconditioner, or a higher --maxiter.'
)


class FittingRunner(Runner):
    """A `Runner` for a `FittingSystem`. Its residual is the gradient A^T (b - A x), relative to A^T b."""

    system: Any

    def trace(self, cases: Sequence[Case]) -> Any:
        demands = replace(self.demands, on_iterate=self._on_iterate if self._listens else None)
        return FittingProgram(self.system, self.config, self._padded(cases), demands)

    def run(self, cases: Sequence[Case], listener: IterateListener | None = None) -> SolveResult:
        score = score_rectangle(self.system.forward, self.system.backward, self.system.machine.tiles_per_ipu)
        return replace(super().run(cases, listener), partition=score)

    def _judge(self, built: Any, readout: Readout, run: Any, column: int, case: Case) -> Verdict:
        """It trusts nothing that the tiles say of their residual."""
        goal = built.nest.goal
        levels = readout.read_levels(run.records, column)
        is_watched = bool(levels) and levels[0].path == readout.root and bool(levels[0].histories)
        history = levels[0].histories[0] if is_watched else []
        iterations = len(history) - 1 if is_watched else readout.fixed_iterations
        endings = run.records.get(end_channel(readout.root + lane_suffix(column)))
        status = Status(endings[-1][2]) if endings else Status.ITERATION_LIMIT
        if readout.zero_pivot(run.records)[0]:
            status = Status.ZERO_PIVOT

        b, guess = self.system.vectors_of(case)
        at_zero = gradient_of(self.system.A, np.zeros_like(guess), b)
        first = gradient_of(self.system.A, guess, b) if guess.any() else at_zero
        x = readout.vector(run[f"x{lane_suffix(column)}"], column)
        reached = gradient_of(self.system.A, x, b)
        if not np.isfinite(reached.at_most()) or not np.isfinite(x).all():
            x = guess
            reached = first
            status = max(status, Status.NON_FINITE_VALUE)

        # Where A^T b is 0 but for rounding, x = 0 is the solution, and no tolerance relative to it can be met.
        is_trivial = not at_zero.at_least() and not guess.any()
        if is_trivial:
            x = guess
            reached = at_zero
        converged = goal is not None and (is_trivial or self._meets(goal, reached, first, at_zero))
        if converged:
            status = Status.CONVERGED
        elif status == Status.CONVERGED:
            status = Status.STAGNATED

        residual = 0.0 if is_trivial else _ratio(reached.at_most(), at_zero.at_least())
        misfit = _ratio(reached.misfit, at_zero.misfit)
        krylov_iterations = sum(level.iterations for level in levels if level.krylov)
        count = iteration_count(iterations, krylov_iterations, levels if is_watched else [])
        message = (
            f"{status.reason.capitalize()} after {count}, with a true residual of {residual:.2e} in the normal "
            f"equations. ||b - A x|| is {misfit:.2e} of ||b||."
        )
        obstacle = None
        if goal and not converged:
            floor = _ratio(reached.floor(), at_zero.at_least())
            wanted = _ratio(goal.target(at_zero.at_least(), first.at_least()), at_zero.at_least())
            if wanted < floor and residual <= min(_NEAR_FLOOR * floor, _MEANINGFUL):
                obstacle = advice.at_rounding_floor(floor, residual)
            message = f"Not converged: {message} {obstacle or _REMEDY}"
        return Verdict(
            x=x,
            converged=converged,
            reason=status.reason,
            residual=residual,
            misfit=misfit,
            iterations=iterations,
            krylov_iterations=krylov_iterations,
            message=message,
            notes=readout.shift_notes(run.records),
            levels=levels,
            history=history or [_ratio(first.at_most(), at_zero.at_least())],
            obstacle=obstacle,
        )

    def _meets(self, goal: IterativeConfig, reached: Gradient, first: Gradient, at_zero: Gradient) -> bool:
        order = NORM_ORDERS[goal.norm]
        if reached.at_most(order) > goal.target(at_zero.at_least(order), first.at_least(order)):
            return False
        limit = self.config.row_scaled_tolerance
        sizes = self.system.inverse_sizes
        return not limit or bool(reached.at_most(order, sizes) <= limit * at_zero.at_least(order, sizes))


def _ratio(size: Any, reference: Any) -> float:
    return float(min(size / (reference or 1), np.finfo(float).max))
