"""What a solve returns."""

import dataclasses
import json
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ipusim.compiler.costs.ranges import NO_TIME, TimeRange
from ipusim.errors import InputError, IpusimError

from .outcome import Level
from .tiling.partition import PartitionScore

SUMMARY_FORMAT = 1


@dataclass(frozen=True)
class Attempt:
    """One of the configurations that a solve with no config tried."""

    method: str
    reason: str
    residual: float | None = None
    krylov_iterations: int = 0


@dataclass(frozen=True, kw_only=True)
class SolveResult:
    """`cycles` and `device_seconds` are modelled; `host_seconds` are measured on this computer."""

    x: np.ndarray | None = field(repr=False)
    """Float64, in the user's row order. The spmv benchmark gives A x here, or None if that was left on the tiles."""
    converged: bool
    """Whether x meets the outermost tolerance on the user's own matrix. False if there is no tolerance."""
    reason: str
    residual: float | None
    """||b - A x|| / ||b||, computed on the host in float64."""
    iterations: int
    krylov_iterations: int
    has_tolerance: bool
    message: str
    """The outcome in a sentence, with advice if it is a failure."""
    notes: list[str]
    zero_pivot_row: int | None = None
    """Counting from 0."""
    rows: int
    tiles: int
    ipus: int
    runtime: str
    groups: int
    supersteps: int
    cycles: int
    device_seconds: float
    range: TimeRange = NO_TIME
    peak_tile_bytes: int
    tile_bytes: int
    host_seconds: dict[str, float]
    partition: PartitionScore
    config: dict[str, Any] = field(repr=False)
    """Passing this as the config, with the same matrix, vectors, machine and partition array, repeats the run."""
    levels: list[Level] = field(repr=False)
    """The solvers that watch a residual, outermost first."""
    history: list[float] = field(repr=False)
    """The outermost solver's relative residuals, from iteration 0."""
    attempts: list[Attempt] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        """All but x and the inner histories, as strict JSON can hold it."""
        values = {item.name: getattr(self, item.name) for item in dataclasses.fields(self) if item.name != "x"}
        values |= {
            "range": self.range.summary(),
            "partition": dataclasses.asdict(self.partition),
            "levels": [level.summary() for level in self.levels],
            "history": [value if math.isfinite(value) else None for value in self.history],
            "attempts": [dataclasses.asdict(attempt) for attempt in self.attempts],
        }
        return {"format": SUMMARY_FORMAT, **values}

    def to_json(self) -> str:
        return json.dumps(self.summary(), indent=2, allow_nan=False)

    def raise_if_failed(self) -> None:
        if self.has_tolerance and not self.converged:
            raise NotConvergedError(self)
        if self.reason == "zero pivot":
            raise InputError(self.message)


class NotConvergedError(IpusimError):
    """A tolerance was asked for and not met. `result` holds the best solution that was found."""

    exit_status = 3

    def __init__(self, result: SolveResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return self.result.message
