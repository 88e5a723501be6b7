"""Running one configuration, as often as wanted."""

import time
from contextlib import ExitStack
from typing import Any

from scipy import sparse

from ipusim.options import RunOptions

from .config import RunConfig
from .outcome import Observer
from .profile import SolveRecorder
from .program import SolveProgram
from .result import SolveResult
from .system import DeviceVectors, System, Vector, is_zero
from .tiling.partition import score_partition
from .verdict import judge_product, judge_solve


class Runner:
    """Traces and compiles at the first run. Unless `reusable`, the program is fitted to that run's vectors."""

    def __init__(
        self,
        system: System,
        config: RunConfig,
        reusable: bool,
        fetch: bool,
        observer: Observer | None,
        options: RunOptions,
    ) -> None:
        self.system, self.config = system, config
        self._reusable, self._fetch, self._observer, self._options = reusable, fetch, observer, options
        self._built: SolveProgram | None = None
        self._session: Any = None
        self._exit = ExitStack()

    def close(self) -> None:
        self._exit.close()
        self._built = self._session = None

    def build(self, b: Vector, x0: Vector) -> tuple[SolveProgram, DeviceVectors]:
        """For the spmv benchmark, b is the vector to multiply."""
        system = self.system
        if self._reusable:
            b, x0 = system.dense(b), system.dense(x0)
        vectors = system.factor_to_device(b) if self.config.benchmark == "spmv" else system.to_device(b, x0)
        from_zero = not self._reusable and is_zero(x0)
        built = self._built or SolveProgram(system, self.config, vectors, from_zero, self._fetch, self._observer)
        return built, vectors

    def update(self, A: sparse.csr_array) -> None:
        self.system.update(A)
        for target, values in self._built.matrix_updates() if self._built else ():
            self._session.write(target, values)

    def run(self, b: Vector, x0: Vector) -> SolveResult:
        from ipusim.launch.session import LibrarySession

        start = time.perf_counter()
        x0 = 0.0 if is_zero(b) else x0
        built, vectors = self.build(b, x0)
        setup = time.perf_counter() - start
        if self._built is None:
            self._session = self._exit.enter_context(LibrarySession(built.program, **self._options))
            self._built = built
        else:
            for target, values in built.vector_updates(vectors):
                self._session.write(target, values)
        if isinstance(recorder := self._options["record"], SolveRecorder):
            recorder.expect(self.config, built.solver)
        run = self._session.run({})
        if built.solver:
            outcome = judge_solve(built.solver, run, vectors.exponent, b, x0)
        else:
            product = self.system.product_from(run["x"], vectors.exponent) if self._fetch else None
            outcome = judge_product(self.system, product, b)
        machine = built.program.machine
        seconds = dict(run.host_seconds)
        return SolveResult(
            **outcome,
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
            host_seconds={"startup": seconds.pop("startup"), "setup": setup, **seconds},
            partition=score_partition(self.system.patterns, machine.tiles_per_ipu),
            config=self.config.document(),
        )
