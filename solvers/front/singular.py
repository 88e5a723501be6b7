"""Solving a singular system: the tiles get a b that has a solution, and the user gets the shortest x."""

from dataclasses import dataclass, replace

import numpy as np

from ..config import RunConfig
from ..problems.hints import Hints
from ..problems.null_space import NullSpace
from ..problems.residuals import safe_norm
from ..problems.sources import HostMatrix
from . import advice
from .result import Verdict
from .vectors import Case, dense
from .verdict import Judge

# A part of b that is smaller than this is the rounding error of whatever computed b.
_NEGLIGIBLE = 1e-13


@dataclass(frozen=True)
class Singular:
    """With a null space that the user has declared, a solve is judged on the projected b. Otherwise on b itself."""

    A: HostMatrix
    null_space: NullSpace

    @staticmethod
    def of(A: HostMatrix, config: RunConfig, hints: Hints) -> "Singular | None":
        if hints.null_space is None:
            hints = replace(hints, null_space=config.null_space)
        null_space = None if config.benchmark == "spmv" else NullSpace.of(A, hints)
        return Singular(A, null_space) if null_space else None

    def posed(self, case: Case) -> Case:
        b = self.null_space.compatible(dense(self.A, case.b))
        return Case(b, self._guess(case) if b.any() else 0.0)

    def verdict(self, judge: Judge, stored: np.ndarray, column: int, case: Case) -> Verdict:
        judge = replace(judge, null_space=self.null_space)
        posed = self.posed(case)
        b = dense(self.A, case.b)
        removed = safe_norm(b - dense(self.A, posed.b)) / (safe_norm(b) or 1)
        if self.null_space.is_declared:
            verdict = judge.verdict(stored, column, posed)
            notes = [advice.projected(removed)] if removed > _NEGLIGIBLE else []
            return replace(verdict, notes=[*verdict.notes, *notes])
        verdict = judge.verdict(stored, column, Case(b, posed.x0))
        is_all_that_is_left = removed > _NEGLIGIBLE and (verdict.residual or 0) < 1.001 * removed
        if verdict.converged or verdict.obstacle or not judge.goal or not is_all_that_is_left:
            return verdict
        obstacle = advice.outside_range(removed)
        message = f"Not converged, with a true residual of {verdict.residual:.2e}. {obstacle}"
        return replace(verdict, obstacle=obstacle, message=message)

    def _guess(self, case: Case) -> np.ndarray | float:
        return self.null_space.shortest(dense(self.A, case.x0)) if np.any(case.x0) else 0.0
