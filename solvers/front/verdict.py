"""Judging a run on the host, against the user's own matrix."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..config import IterativeConfig, RunConfig
from ..methods.logs import Level, Records, end_channel
from ..methods.status import NORM_ORDERS, Status
from ..problems.null_space import NullSpace
from ..problems.residuals import Residual, residual_of, safe_norm
from ..problems.sources import HostMatrix, HostVector
from ..problems.traits import Floating
from ..words import counted
from . import advice
from .program import lane_suffix
from .readout import Readout
from .result import Verdict
from .system import System
from .vectors import Case, dense

# With a config that does not bound it, a row-scaled residual gets a note if it is this many times the plain one's goal.
_ROW_SCALED_SURPRISE = 1e3
# An x is as good as the arithmetic allows if its residual is within this factor of the floor, and means something.
_NEAR_FLOOR = 1e4
_MEANINGFUL = 1e-3


@dataclass(frozen=True)
class _Answer:
    x: np.ndarray | float
    residual: Residual


@dataclass(frozen=True)
class Judge:
    """The judge of one run. It trusts nothing that the tiles say of their residual."""

    system: System
    config: RunConfig
    goal: IterativeConfig | None
    readout: Readout
    records: Records
    null_space: NullSpace | None = None

    def verdict(self, stored: np.ndarray, column: int, case: Case) -> Verdict:
        """`stored` is the program's output for this case."""
        A = self.system.A
        levels = self.readout.read_levels(self.records, column)
        is_watched = bool(levels) and levels[0].path == self.readout.root
        history = levels[0].histories[0] if is_watched and levels[0].histories else []
        iterations = len(history) - 1 if is_watched else self.readout.fixed_iterations
        endings = self.records.get(end_channel(self.readout.root + lane_suffix(column)))
        status = Status(endings[-1][2]) if endings else Status.ITERATION_LIMIT
        pivot_place, pivot_row = self.readout.zero_pivot(self.records)
        if pivot_place:
            status = Status.ZERO_PIVOT
            iterations = 0

        b = case.b
        x = self.readout.vector(stored, column)
        answer = self._answer(self.null_space.shortest(x) if self.null_space else x, b)
        guess = self._answer(case.x0, b) if np.any(case.x0) else _Answer(0.0, answer.residual.at_zero)
        solved_on_tiles = status == Status.CONVERGED and np.any(stored)
        largest = safe_norm(np.asarray(answer.x), np.inf)
        out_of_range = solved_on_tiles and not np.finfo(float).tiny <= largest < np.inf
        if not answer.residual.is_finite or not np.isfinite(largest):
            answer = guess
            status = max(status, Status.NON_FINITE_VALUE)
        elif (is_watched or pivot_place) and self._norm(guess) <= self._norm(answer):
            answer = guess

        converged = self._meets_goal(answer, guess) and self._meets_row_scaled(answer)
        obstacle = None
        if converged:
            status = Status.CONVERGED
            pivot_place = ""
            pivot_row = None
        else:
            status = Status.STAGNATED if status == Status.CONVERGED else status
            obstacle, answer = self._obstacle(status, answer, guess, b, bool(out_of_range))

        residual = min(answer.residual.relative(), np.finfo(float).max)
        krylov_iterations = sum(level.iterations for level in levels if level.krylov)
        count = iteration_count(iterations, krylov_iterations, levels if is_watched else [])
        message = f"{status.reason.capitalize()}{pivot_place} after {count}, with a true residual of {residual:.2e}."
        if not converged and (self.goal or status not in (Status.ITERATION_LIMIT, Status.STAGNATED)):
            remedy = obstacle or self._remedy(status, answer, guess, is_watched)
            message = f"{'Not converged: ' if self.goal else ''}{message} {remedy}"
        return Verdict(
            x=dense(A, case.x0).copy() if answer is guess else dense(A, answer.x),
            converged=converged,
            reason=status.reason,
            residual=float(residual),
            iterations=iterations,
            krylov_iterations=krylov_iterations,
            message=message,
            notes=self.readout.shift_notes(self.records) + (self._row_scaled_notes(answer) if converged else []),
            zero_pivot_row=pivot_row,
            levels=levels,
            history=history or [guess.residual.relative()],
            obstacle=obstacle,
        )

    def _answer(self, x: np.ndarray | float, b: HostVector) -> _Answer:
        return _Answer(x, residual_of(self.system.blocks, x, b, self.system.row_sizes))

    def _norm(self, answer: _Answer) -> float:
        return answer.residual.norm(self._order)

    @property
    def _order(self) -> float:
        return NORM_ORDERS[self.goal.norm] if self.goal else 2

    def _target(self, guess: _Answer) -> float:
        return self.goal.target(guess.residual.b_norm(self._order), self._norm(guess)) if self.goal else 0

    def _meets_goal(self, answer: _Answer, guess: _Answer) -> bool:
        return self.goal is not None and self._norm(answer) <= self._target(guess)

    def _row_scaled(self, answer: _Answer) -> float:
        return answer.residual.relative(self._order, scaled=True)

    def _meets_row_scaled(self, answer: _Answer) -> bool:
        limit = self.config.row_scaled_tolerance
        return not limit or self.system.row_sizes is None or self._row_scaled(answer) <= limit

    def _row_scaled_notes(self, answer: _Answer) -> list[str]:
        if self.config.row_scaled_tolerance or self.goal is None or self.system.row_sizes is None:
            return []
        row_scaled = self._row_scaled(answer)
        expected = max(self.goal.rel_tolerance, self.goal.rel_residual, answer.residual.relative(self._order))
        is_surprise = row_scaled > min(_ROW_SCALED_SURPRISE * expected, max(0.1, 2 * expected))
        return [advice.uneven_rows(row_scaled)] if is_surprise else []

    def _obstacle(
        self, status: Status, answer: _Answer, guess: _Answer, b: HostVector, out_of_range: bool
    ) -> tuple[str | None, _Answer]:
        """A cause of the failure that no other method cures, and the best answer in spite of it."""
        A = self.system.A
        if out_of_range:
            return advice.SOLUTION_OUT_OF_RANGE, answer
        residual = answer.residual.relative()
        if status == Status.STAGNATED and residual >= 1 and guess.residual.relative() > 1:
            return advice.HARMFUL_GUESS, answer
        if self.goal is None or not guess.residual.b_norm():
            return None, answer
        wanted = self._target(guess) / guess.residual.b_norm(self._order)
        if isinstance(A, sparse.csr_array):
            floating = Floating.of(A)
            b = dense(A, b)
            unreachable = safe_norm(floating.means(b, floating.conserving)) / safe_norm(b)
            if unreachable > max(wanted, 1e-15):
                levelled = self._answer(answer.x - floating.means(dense(A, answer.x) - guess.x, floating.levelless), b)
                return advice.incompatible(unreachable), levelled
        floor = answer.residual.floor
        if wanted < floor and residual <= min(_NEAR_FLOOR * floor, _MEANINGFUL):
            return advice.at_rounding_floor(floor, residual), answer
        return None, answer

    def _remedy(self, status: Status, answer: _Answer, guess: _Answer, is_watched: bool) -> str:
        if self._meets_goal(answer, guess):
            return advice.row_scaled_missed(self._row_scaled(answer), self.config.row_scaled_tolerance)
        if status == Status.ITERATION_LIMIT and self.goal and not is_watched:
            return advice.FIXED_ITERATIONS
        return advice.for_failure(status, self.config, self.system.A)


def judge_product(A: HostMatrix, y: np.ndarray | None, x: HostVector) -> Verdict:
    """y is the tiles' A x, or None if it was left there."""
    if y is None:
        return Verdict(x=y, reason="completed", message="The product was computed and left on the tiles.")
    with np.errstate(over="ignore", invalid="ignore"):
        error = safe_norm(y - A @ dense(A, x))
    if not np.isfinite(error):
        return Verdict(x=y, reason=Status.NON_FINITE_VALUE.reason, message="The product overflowed.")
    residual = error / (safe_norm(y) or 1)
    message = f"The product differs from the host's, in float64, by a relative {residual:.2e}."
    return Verdict(x=y, reason="completed", residual=residual, message=message)


def iteration_count(iterations: int, krylov_iterations: int, levels: list[Level]) -> str:
    """Around a Krylov method, its iterations come first, since those are what people compare."""
    if not krylov_iterations or not levels or levels[0].krylov:
        return counted(iterations, "iteration")
    kinds = {level.type for level in levels if level.krylov}
    kind = kinds.pop().removeprefix("P") if kinds == {"PBiCGStab"} else kinds.pop() if len(kinds) == 1 else "Krylov"
    step = "refinement step" if levels[0].type == "IterativeRefinement" else "outer iteration"
    return f"{counted(krylov_iterations, f'{kind} iteration')} in {counted(iterations, step)}"
