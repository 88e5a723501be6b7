"""How solves end, and the log of each solver in a nest."""

import enum
import math
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .config import IterativeConfig, SolverConfig

NORM_ORDERS = {"L1": 1, "L2": 2, "LINF": math.inf}

Observer = Callable[[str, int, float], None]
"""Called with a solver's path, its iteration and its relative residual."""


class Status(enum.IntEnum):
    """A solver's state on the device. Those from CONVERGED on are the reasons for which a solve ends."""

    RUNNING = 0
    RESTART = 1
    CONVERGED = 2
    BREAKDOWN = 3
    ITERATION_LIMIT = 4
    STAGNATED = 5
    DIVERGED = 6
    NON_FINITE_VALUE = 7
    ZERO_PIVOT = 8

    @property
    def reason(self) -> str:
        return self.name.lower().replace("non_", "non-").replace("_", " ")


ADVICE = {
    Status.BREAKDOWN: "An inner product vanished, also after restarting. Use GMRES. CG needs a symmetric definite "
    "matrix and preconditioner.",
    Status.ITERATION_LIMIT: "Raise maxIterations, or strengthen the preconditioner: AMG, or fewer tiles for ILU.",
    Status.STAGNATED: "The residual stopped falling. Near the limit of the arithmetic, use IterativeRefinement with "
    'a wider extendedPrecisionType. Far from it, try "scaling": "equilibrate", a wider workingType or another method.',
    Status.DIVERGED: 'Try "scaling": "equilibrate", GMRES, ILU with "pivots": "shifted", or a wider workingType.',
    Status.NON_FINITE_VALUE: 'A value overflowed. Try "scaling": "equilibrate", or "workingType": "float64".',
    Status.ZERO_PIVOT: 'Use ILU with "pivots": "shifted", move large entries onto the diagonal with '
    '"scaling": "match", or use GMRES with no preconditioner. '
    'If the row is merely tiny, use "scaling": "equilibrate".',
}
# No choice of method cures these.
SOLUTION_OUT_OF_RANGE = "The solution lies outside the range of float64. Scale A or b."
HARMFUL_GUESS = "x0 is a worse guess than 0. Leave it out."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class Level:
    """What one solver of a nest did, over all the times that it was called.

    A history holds the residual norm relative to that solve's right-hand side, from iteration 0 on. Krylov methods
    give the residual that they update, except at a restart and at the end of the outermost solve.
    """

    path: str
    type: str
    krylov: bool
    reasons: list[str]
    histories: list[list[float]]

    @property
    def iterations(self) -> int:
        return sum(len(history) - 1 for history in self.histories)

    def summary(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "type": self.type,
            "solves": len(self.reasons),
            "iterations": self.iterations,
            "reason": self.reasons[-1] if self.reasons else None,
            "reasons": dict(Counter(self.reasons)),
        }


@dataclass
class LevelLog:
    """The host's end of a solver's records: prints them as they come, and turns them into a `Level` afterwards."""

    path: str
    config: SolverConfig
    krylov: bool
    observer: Observer | None = None
    end_channel: str = field(init=False)
    _last_iteration: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        self.end_channel = f"{self.path}:end"

    def on_iteration(self, iteration: int, residual: float, status: int) -> None:
        if self.observer:
            self.observer(self.path, int(iteration), float(residual))
        if isinstance(self.config, IterativeConfig):
            if self.config.verbose or self.config.print_performance_each_iteration:
                restart = ", restarting" if status in (Status.RESTART, Status.BREAKDOWN) else ""
                # An iteration comes twice when its residual is checked against b - A x.
                kind = "recomputed relative" if 0 < iteration == self._last_iteration else "relative"
                self._print(f"iteration {iteration}, {kind} residual {residual:.3e}{restart}")
        self._last_iteration = iteration

    def on_end(self, iteration: int, residual: float, status: int) -> None:
        if isinstance(self.config, IterativeConfig):
            if self.config.verbose or self.config.print_performance_after_solve:
                count = counted(iteration, "iteration")
                self._print(f"{Status(status).reason} after {count}, relative residual {residual:.3e}")

    def level(self, records: Mapping[str, Sequence[tuple[Any, ...]]]) -> Level:
        histories: list[list[float]] = []
        for iteration, residual, _ in records.get(self.path, ()):
            if iteration == 0:
                histories.append([])
            histories[-1][int(iteration) :] = [float(residual)]
        reasons = [Status(status).reason for _, _, status in records.get(self.end_channel, ())]
        return Level(self.path, self.config.type, self.krylov, reasons, histories)

    def _print(self, text: str) -> None:
        print(f"{'  ' * self.path.count('.')}{self.config.type}: {text}", file=sys.stderr)
