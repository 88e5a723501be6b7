"""What a solve returns."""

import dataclasses
import json
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ipusim.compiler.costs.ranges import NO_TIME, TimeRange, range_of
from ipusim.errors import InputError, IpusimError

from ..methods.logs import Level
from ..tiling.partition import PartitionScore

SUMMARY_FORMAT = 1


@dataclass(frozen=True)
class Attempt:
    """One of the configurations that a solve with no config tried."""

    method: str
    reason: str
    residual: float | None = None
    krylov_iterations: int = 0


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The outcome for one right-hand side. Its attributes mean what those of a `SolveResult` do."""

    x: np.ndarray | None = field(repr=False)
    converged: bool = False
    reason: str
    residual: float | None = None
    misfit: float | None = None
    iterations: int = 0
    krylov_iterations: int = 0
    message: str
    notes: list[str] = field(default_factory=list)
    zero_pivot_row: int | None = None
    levels: list[Level] = field(repr=False, default_factory=list)
    history: list[float] = field(repr=False, default_factory=list)
    obstacle: str | None = None

    def summary(self) -> dict[str, Any]:
        names = "converged", "reason", "residual", "iterations", "krylov_iterations", "message"
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, kw_only=True)
class SolveResult:
    """The outcome of a solve. `cycles` and `device_seconds` are modelled; `host_seconds` are measured.

    With several right-hand sides, x has a column for each, `columns` has their outcomes, and the rest is the worst's.
    """

    x: np.ndarray | None = field(repr=False)
    """Float64 or complex128, in the user's order. The spmv benchmark gives A x, or None if that stayed on the tiles."""
    converged: bool
    """Whether x meets the outermost tolerance on the user's own matrix. False if there is no tolerance."""
    reason: str
    """Why the solve ended, in a few words such as "converged"."""
    residual: float | None
    """||b - A x|| / ||b||, computed on the host and rounded up: never below the exact value.

    For least squares, that of the normal equations: ||A^T (b - A x)|| / ||A^T b||.
    """
    misfit: float | None = None
    """For least squares, ||b - A x|| / ||b||."""
    iterations: int
    """Those of the outermost solver."""
    krylov_iterations: int
    """Those of the Krylov solver over all its calls: the count to compare with other libraries."""
    has_tolerance: bool
    """Whether the config asked for any tolerance."""
    message: str
    """The outcome in a sentence, with advice if it is a failure."""
    notes: list[str]
    """What the user should know of the solve, such as pivots that were shifted."""
    zero_pivot_row: int | None = None
    """Counting from 0."""
    rows: int
    tiles: int
    ipus: int
    runtime: str
    """"inline" or "ray"."""
    groups: int
    """The number of tile groups."""
    supersteps: int
    """The number of supersteps."""
    cycles: int
    """The modelled time, in tile clock cycles."""
    device_seconds: float
    """The modelled time, in seconds."""
    range: TimeRange = NO_TIME
    """Where a real machine's time is expected to lie."""
    peak_tile_bytes: int
    """The most memory that any tile needs, with its code and stack."""
    tile_bytes: int
    """The memory of one tile."""
    host_seconds: dict[str, float]
    """The measured time on the host, by phase."""
    partition: PartitionScore
    """How even the partition is, and how many values cross between tiles and IPUs."""
    config: dict[str, Any] = field(repr=False)
    """Passing this as the config, with the same matrix, vectors, machine and partition array, repeats the run."""
    levels: list[Level] = field(repr=False)
    """The solvers that watch a residual, outermost first."""
    history: list[float] = field(repr=False)
    """The outermost solver's relative residuals, from iteration 0."""
    attempts: list[Attempt] = field(default_factory=list)
    """The methods that were tried, if there was no config."""
    columns: list[Verdict] = field(repr=False, default_factory=list)
    """The outcome for each right-hand side."""
    obstacle: str | None = None
    """A cause of the failure that no other method would cure, if one was found."""
    host_setup: list[str] = field(default_factory=list)
    """The parts of the set-up that ran on the host, and so are not in `cycles`."""

    def summary(self) -> dict[str, Any]:
        """All but x and the inner histories, as strict JSON can hold it."""
        values = {item.name: getattr(self, item.name) for item in dataclasses.fields(self) if item.name != "x"}
        values |= {
            "range": self.range.summary(),
            "partition": dataclasses.asdict(self.partition),
            "levels": [level.summary() for level in self.levels],
            "history": [value if math.isfinite(value) else None for value in self.history],
            "attempts": [dataclasses.asdict(attempt) for attempt in self.attempts],
            "columns": [column.summary() for column in self.columns],
        }
        return {"format": SUMMARY_FORMAT, **values}

    def to_json(self) -> str:
        """The `summary` as JSON text, as `ipusim solve --json` prints it."""
        return json.dumps(self.summary(), indent=2, allow_nan=False)

    def raise_if_failed(self) -> None:
        """Raise `NotConvergedError` if a tolerance was asked for and not met."""
        if self.has_tolerance and not self.converged:
            raise NotConvergedError(self)
        if self.reason == "zero pivot":
            raise InputError(self.message)


def combined(verdicts: list[Verdict]) -> dict[str, Any]:
    """The attributes of a `SolveResult` that come from the verdicts on its columns."""
    worst = max(verdicts, key=lambda verdict: (not verdict.converged, verdict.residual or 0))
    values = vars(worst) | {"columns": verdicts}
    if len(verdicts) == 1:
        return values
    solved = sum(verdict.converged for verdict in verdicts)
    tally = f"{solved} of {len(verdicts)} right-hand sides converged. " if solved else ""
    solutions = [verdict.x for verdict in verdicts if verdict.x is not None]
    place = next(number for number, verdict in enumerate(verdicts) if verdict is worst)
    return values | {
        "x": np.column_stack(solutions) if solutions else None,
        "iterations": max(verdict.iterations for verdict in verdicts),
        "krylov_iterations": max(verdict.krylov_iterations for verdict in verdicts),
        "message": f"{tally}The worst is column {place} (counting from 0). {worst.message}",
        "notes": list(dict.fromkeys(note for verdict in verdicts for note in verdict.notes)),
        "obstacle": worst.obstacle if all(each.converged or each.obstacle for each in verdicts) else None,
    }


def in_sequence(results: list[SolveResult]) -> SolveResult:
    """The result of runs that were made one after another, each for some of the columns."""
    if len(results) == 1:
        return results[0]
    totals: dict[str, Any] = {
        name: sum(getattr(each, name) for each in results) for name in ("supersteps", "cycles", "device_seconds")
    }
    seconds = {phase: sum(each.host_seconds[phase] for each in results) for phase in results[0].host_seconds}
    verdicts = [verdict for each in results for verdict in each.columns]
    charges: Counter[str] = Counter()
    for each in results:
        charges.update(each.range.charges)
    time_range = range_of(charges, totals["cycles"], clock=totals["cycles"] / totals["device_seconds"])
    return dataclasses.replace(results[0], **combined(verdicts), **totals, range=time_range, host_seconds=seconds)


class NotConvergedError(IpusimError):
    """A tolerance was asked for and not met. `result` holds the best solution that was found."""

    exit_status = 3

    def __init__(self, result: SolveResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return self.result.message
