"""The log of each solver in a nest: its lines while it runs, and its histories afterwards."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..config import IterativeConfig, SolverConfig
from ..words import counted
from .status import Status

Observer = Callable[[str, int, float], None]
"""Called with a solver's path, its iteration and its relative residual."""

Records = Mapping[str, Sequence[tuple[Any, ...]]]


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

    @staticmethod
    def read(records: Records, path: str, type: str, krylov: bool, suffix: str = "") -> "Level":
        """The level of the right-hand side whose channels end in `suffix`."""
        histories: list[list[float]] = []
        for iteration, residual, _ in records.get(path + suffix, ()):
            if iteration == 0:
                histories.append([])
            histories[-1][int(iteration) :] = [float(residual)]
        reasons = [Status(status).reason for _, _, status in records.get(end_channel(path + suffix), ())]
        return Level(path, type, krylov, reasons, histories)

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


def end_channel(channel: str) -> str:
    """The record of how each solve ended, beside the one of its iterations."""
    return f"{channel}:end"


@dataclass
class LevelLog:
    """The host's end of a solver's records for one right-hand side. It prints them as they come, if asked to."""

    path: str
    config: SolverConfig
    krylov: bool
    observer: Observer | None = None
    suffix: str = ""
    _last_iteration: int = field(init=False, default=0)

    @property
    def prints_iterations(self) -> bool:
        config = self.config
        return isinstance(config, IterativeConfig) and (config.verbose or config.print_performance_each_iteration)

    @property
    def prints_endings(self) -> bool:
        config = self.config
        return isinstance(config, IterativeConfig) and (config.verbose or config.print_performance_after_solve)

    def on_iteration(self, iteration: int, residual: float, status: int) -> None:
        if self.observer:
            self.observer(self.path + self.suffix, int(iteration), float(residual))
        if self.prints_iterations:
            restart = ", restarting" if status in (Status.RESTART, Status.BREAKDOWN) else ""
            # An iteration comes twice when its residual is checked against b - A x.
            kind = "recomputed relative" if 0 < iteration == self._last_iteration else "relative"
            self._print(f"iteration {iteration}, {kind} residual {residual:.3e}{restart}")
        self._last_iteration = iteration

    def on_end(self, iteration: int, residual: float, status: int) -> None:
        if self.prints_endings:
            count = counted(iteration, "iteration")
            self._print(f"{Status(status).reason} after {count}, relative residual {residual:.3e}")

    def _print(self, text: str) -> None:
        indent = "  " * self.path.count(".")
        print(f"{indent}{self.config.type}{self.suffix}: {text}", file=sys.stderr)
