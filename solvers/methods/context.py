"""What the solvers of one program share."""

from dataclasses import dataclass, field

from ipusim.dsl import Tensor

from ..config import SolverConfig
from ..matrix import Matrix
from ..outcome import LevelLog, Observer
from ..system import System


@dataclass
class Context:
    system: System
    matrix: Matrix
    unit: Tensor
    """The size on the device of a residual whose norm is 1 to the user."""
    weights: Tensor | None
    """Undoes the row scaling, so that the outermost solver measures the user's residual."""
    halted: Tensor
    """Set during set-up if the solve cannot start."""
    observer: Observer | None = None
    logs: dict[str, LevelLog] = field(default_factory=dict)
    pivot_channels: dict[str, bool] = field(default_factory=dict)
    """The records of bad pivots, each with whether its rows are the user's own."""
    shift_channels: list[str] = field(default_factory=list)

    def log_for(self, path: str, config: SolverConfig, krylov: bool) -> LevelLog:
        return self.logs.setdefault(path, LevelLog(path, config, krylov, self.observer))
