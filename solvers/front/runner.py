"""Running one configuration, as often as wanted."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.ir.layout import digest
from ipusim.options import RunOptions

from ..config import RunConfig
from ..problems.blocks import RowBlocks
from ..problems.poisson import Poisson
from ..tiling.partition import score_partition
from .profile import SolveRecorder
from .program import Demands, SolveProgram, lane_suffix
from .readout import Readout
from .result import SolveResult, Verdict, combined
from .singular import Singular
from .system import System
from .vectors import Case
from .verdict import Judge, judge_product

IterateListener = Callable[[int, np.ndarray], None]
"""Gets a column's number and its x."""


class Runner:
    """Traces and compiles at the first run, for `width` right-hand sides at once."""

    def __init__(
        self, system: System, config: RunConfig, width: int, demands: Demands, options: RunOptions, listens: bool
    ) -> None:
        self.system = system
        self.config = config
        self.width = width
        self.demands = demands
        self._listens = listens
        self._options = options
        self._built: SolveProgram | None = None
        self._session: Any = None
        self._readout: Readout | None = None
        self._listener: IterateListener | None = None
        self._exit = ExitStack()
        self._singular = Singular.of(system.A, config, demands.hints)

    def close(self) -> None:
        self._exit.close()
        self._built = None
        self._session = None

    def trace(self, cases: Sequence[Case]) -> SolveProgram:
        demands = replace(self.demands, on_iterate=self._on_iterate if self._listens else None)
        return SolveProgram(self.system, self.config, self._padded(cases), demands)

    def update(self, A: sparse.csr_array) -> None:
        self._singular = Singular.of(A, self.config, self.demands.hints)
        self.system.update(A)
        for target, values in self._built.matrix_updates() if self._built else ():
            self._session.write(target, values)

    def run(self, cases: Sequence[Case], listener: IterateListener | None = None) -> SolveResult:
        """Solve for up to `width` cases."""
        from ipusim.launch.work import Purpose

        start = time.perf_counter()
        built = self._built or self.trace(cases)
        if self._built:
            for target, values in built.vector_updates(self._padded(cases)):
                self._session.write(target, values)
        own_readout = Readout.of(built, self.system, self.demands.fetch)
        setup_seconds = time.perf_counter() - start

        self._open(built)
        if isinstance(recorder := self._options["record"], SolveRecorder):
            recorder.expect(self.config, built.nest)
        notes = self._session.start_for(Purpose(self._fingerprint(cases), vars(own_readout)))
        self.system.blocks.workers.note_tile_groups()
        self._readout = Readout.from_notes(notes)
        self._listener = listener
        run = self._session.finish()
        verdicts = [self._judge(built, self._readout, run, column, case) for column, case in enumerate(cases)]
        return self._result(built, self._readout, run, verdicts, setup_seconds)

    def _open(self, built: SolveProgram) -> None:
        from ipusim.launch.session import LibrarySession

        if self._built is None:
            self._session = self._exit.enter_context(LibrarySession(built.program, **self._options))
            self._built = built

    def _padded(self, cases: Sequence[Case]) -> list[Case]:
        """A right-hand side of 0 is solved at once."""
        cases = [self._singular.posed(case) for case in cases] if self._singular else cases
        return [*cases, *[Case(0.0)] * (self.width - len(cases))]

    def _on_iterate(self, column: int, stored: np.ndarray) -> None:
        if self._listener and self._readout:
            self._listener(column, self._readout.vector(stored, column))

    def _fingerprint(self, cases: Sequence[Case]) -> str:
        """Stands for the problem and its goal in checkpoints, so it must stay the same in all releases."""
        if self._options["checkpoint"] is None and self._options["resume"] is None:
            return ""
        A = self.system.A
        blocks = self.system.blocks
        goal = self._built.nest.goal if self._built and self._built.nest else None
        facts = [
            str(A) if isinstance(A, Poisson) else blocks.workers.once("fingerprint", partial(_digest, blocks)),
            self.config.benchmark,
            self.config.tiles,
            goal and [float(goal.abs_tolerance), float(goal.rel_tolerance), float(goal.rel_residual), goal.norm],
        ]
        for case in cases:
            for vector in (case.b, case.x0):
                facts.append(digest(vector) if isinstance(vector, np.ndarray) else repr(vector))
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def _judge(self, built: SolveProgram, readout: Readout, run: Any, column: int, case: Case) -> Verdict:
        stored = run[f"x{lane_suffix(column)}"] if self.demands.fetch else None
        if built.nest is None or stored is None:
            return judge_product(self.system.A, None if stored is None else readout.vector(stored, column), case.b)
        judge = Judge(self.system, self.config, built.nest.goal, readout, run.records)
        return (
            self._singular.verdict(judge, stored, column, case)
            if self._singular
            else judge.verdict(stored, column, case)
        )

    def _result(
        self, built: SolveProgram, readout: Readout, run: Any, verdicts: list[Verdict], setup_seconds: float
    ) -> SolveResult:
        machine = built.program.machine
        seconds = dict(run.host_seconds)
        scaled = ["scaling"] if self.system.has_row_factors else []
        return SolveResult(
            **combined(verdicts),
            has_tolerance=bool(built.nest and built.nest.goal),
            rows=self.system.rows,
            tiles=built.program.tiles,
            ipus=machine.ipus or 1,
            runtime=run.runtime,
            groups=run.groups,
            supersteps=int(run.supersteps),
            cycles=int(run.cycles),
            device_seconds=float(run.device_seconds),
            range=run.range,
            peak_tile_bytes=int(run.peak_tile_bytes),
            tile_bytes=machine.tile_bytes,
            host_seconds={"startup": seconds.pop("startup"), "setup": setup_seconds, **seconds},
            host_setup=[*scaled, "partition", *readout.host_setups],
            partition=score_partition(self.system.tiled.patterns, machine.tiles_per_ipu),
            config=self.config.document(),
        )


def _digest(blocks: RowBlocks) -> str:
    A = blocks.tocsr()
    return digest(A.indptr.astype("<i8"), A.indices.astype("<i8"), A.data)
