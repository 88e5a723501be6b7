"""A compiled program and the tiles that run it."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from ipusim.cluster.startup import Connection
from ipusim.compiler import compile_graph
from ipusim.compiler.executable import Position
from ipusim.dsl.program import Program
from ipusim.dsl.view import View
from ipusim.errors import InputError
from ipusim.ir.program import Emit, HostCall, Source, Variable
from ipusim.launch.engines import Engine, Where
from ipusim.launch.result import Result
from ipusim.launch.values import from_stored, to_stored
from ipusim.runtime.controller import Content, Message, Progress
from ipusim.runtime.records import Recorder


class Session:
    """Compiles a program once and runs it any number of times. Use it in a `with` block, or call `close`.

    `runtime` is "inline", "ray", or "auto" for Ray only if the job is large or `groups`, `address` or `dashboard` is
    given. `window` fixes the number of supersteps per task, and those in the range `step` are issued phase by phase.
    `checks` looks for bugs in codelets, slowly. `progress(supersteps, stage)` is called a few times a second.
    `record` is a directory for the record of each run, which `ipusim report` reads.
    """

    def __init__(
        self,
        program: Program,
        *,
        runtime: str = "auto",
        groups: int | None = None,
        address: str | None = None,
        backend: str = "llvm",
        window: int | None = None,
        checks: bool = False,
        step: tuple[int, int] | None = None,
        dashboard: bool = False,
        progress: Callable[[int, str], None] | None = None,
        checkpoint: str | Path | None = None,
        checkpoint_every: float | None = None,
        resume: str | Path | None = None,
        record: str | Path | Recorder | None = None,
    ) -> None:
        if program._blocks:
            raise InputError("The program is still being traced. Run it after its `with` block.")
        if step is not None and not 0 <= step[0] <= step[1]:
            raise InputError(f"The supersteps to step through are a range from A up to B, not {step[0]}:{step[1]}.")
        self._where = Where(runtime, groups, address, backend, window, checks, dashboard)
        self._stepped, self._progress = step or (0, 0), progress
        self._recorder = Recorder(record) if isinstance(record, str | PathLike) else record
        self._seconds = dict.fromkeys(("startup", "compile", "run"), 0.0)
        with self._timing("compile"):
            self._executable = compile_graph(program._graph)
        self._program, self._channels = program, list(program._channels)
        self._initial: dict[Variable, np.ndarray | Source] = dict(program._graph.initial)
        self._loaded: set[Variable] = set()
        self._connection: Connection | None = None
        self._engine: Engine | None = None
        self._position: Position | None = None
        self._finished = False
        self._records: dict[str, list[tuple[Any, ...]]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the tiles. A later run starts them again, with persistent tensors back at their initial values."""
        self._record_early_end(None)
        engine, connection = self._engine, self._connection
        self._engine, self._connection, self._position, self._loaded = None, None, None, set()
        if engine:
            engine.close()
        if connection:
            connection.release()

    @property
    def superstep(self) -> int:
        """How many supersteps of the current run are complete."""
        return self._position.superstep if self._position else 0

    def run(self, inputs: Mapping[str, Any] | None = None) -> Result:
        self.start(inputs)
        return self.finish()

    def start(self, inputs: Mapping[str, Any] | None = None) -> None:
        """Load the tiles, and pause before the first superstep."""
        contents = self._initial | self._stored_inputs(inputs or {})
        with self._guard():
            engine = self._engine or self._open()
            with self._timing("startup"):
                stale = {v: data for v, data in contents.items() if v not in self._loaded}
                engine.call("begin", {variable.id: self._content(data) for variable, data in stale.items()})
        self._loaded = {v for v in self._initial if v.persistent or v not in self._executable.written}
        self._position, self._finished = Position(), False
        self._records = {channel.record: [] for channel in self._channels if channel.record}
        if self._recorder:
            self._recorder.begin(self._executable, self._records)

    def step(self, supersteps: int = 1) -> bool:
        """Run this many supersteps of a started run, and pause. Returns whether there are more."""
        self._advance(self.superstep + max(supersteps, 0))
        return not self._finished

    def finish(self) -> Result:
        """Run a started run to its end."""
        self._advance(None)
        executable, engine = self._executable, self._running()
        with self._guard():
            outputs = {name: from_stored(v, self._fetch(v)) for name, v in executable.outputs.items()}
            cycles = engine.call("cycles")
        seconds, self._seconds = self._seconds, dict.fromkeys(self._seconds, 0.0)
        result = Result(
            outputs=outputs,
            records=self._records,
            supersteps=self.superstep,
            cycles=cycles,
            device_seconds=cycles / executable.machine.clock,
            peak_tile_bytes=int(executable.memory.peak.max()),
            fullest_tile=int(executable.memory.peak.argmax()),
            runtime="ray" if self._connection else "inline",
            groups=engine.groups,
            host_seconds=seconds,
        )
        if self._recorder:
            with self._guard():
                facts = {"runtime": result.runtime, "groups": result.groups, "host_seconds": seconds}
                self._recorder.finish(engine.call("ledger"), **facts)
        return result

    def read(self, tensor: View, tile: int | None = None) -> np.ndarray:
        """A tensor's values in a paused or finished run; with `tile`, only that tile's elements."""
        variable, executable, _ = self._own(tensor), self._executable, self._running()
        assert self._position
        if variable.space == "tile" and variable not in executable.live_at(self._position.step):
            raise InputError(
                f"Tensor '{tensor.name}' is not in tile memory at superstep {self.superstep}: it is not yet made, is no "
                "longer needed, or was fused away. A tensor made with tensor(...) or input(...) can always be read."
            )
        if tile is not None and not 0 <= tile < executable.tiles:
            raise InputError(f"There is no tile {tile}; the program has tiles 0 to {executable.tiles - 1}.")
        if tile is None or variable.layout.replicated or variable.space != "tile":
            return np.asarray(from_stored(variable, self._fetch(variable), (-1,))[tensor._elements()])
        span = variable.layout.span(range(tile, tile + 1))
        part = variable.dtype.decode(self._fetch(variable, span.start, span.stop))
        if not tensor._is_whole:
            positions = variable.layout.position_of(tensor._elements().reshape(-1))
            part = part[positions[(span.start <= positions) & (positions < span.stop)] - span.start]
        return part

    def write(self, tensor: View, values: Any) -> None:
        """Replace the initial data of a tensor, from the next run on."""
        variable = self._own(tensor)
        if variable not in self._initial or not tensor._is_whole:
            raise InputError(
                f"'{tensor.name}' has no initial data. Make it with tensor(...), outside any loop or branch."
            )
        stored = values if isinstance(values, Source) else to_stored(variable, values, f"The data for '{tensor.name}'")
        self._initial[variable] = stored
        self._loaded.discard(variable)

    def _open(self) -> Engine:
        with self._timing("startup"):
            if self._where.uses_ray(self._executable):
                self._connection = self._where.connect()
                if self._where.dashboard:
                    print(_dashboard_notice(self._connection), file=sys.stderr)
            self._engine = self._where.start(self._executable, self._connection)
        with self._timing("compile"):
            self._engine.call("prepare")
        return self._engine

    def _advance(self, until: int | None) -> None:
        engine = self._running()
        while not self._finished:
            with self._guard():
                progress: Progress = engine.call("advance", until, self._stepped)
                self._position, self._finished = progress.position, progress.finished
                self._seconds["run"] += progress.seconds
                for event in progress.events:
                    print(event, file=sys.stderr) if isinstance(event, str) else self._deliver(event)
                if self._recorder:
                    self._recorder.watch(lambda: engine.call("ledger"), bool(progress.error or progress.paused))
                if progress.error:
                    raise progress.error
                if progress.question:
                    engine.call("answer", self._answers(progress.question))
                if self._progress:
                    self._progress(self.superstep, "/".join(self._executable.steps[progress.position.step].stage))
            if progress.paused:
                return

    def _deliver(self, message: Message) -> Any:
        step = self._executable.steps[message.step]
        assert isinstance(step, Emit | HostCall)
        channel = self._channels[step.channel]
        values = tuple(from_stored(*each)[()] for each in zip(step.values, message.values, step.shapes, strict=True))
        if channel.record:
            if self._recorder:
                self._recorder.note(channel.record, len(self._records[channel.record]), message.cycles)
            self._records[channel.record].append(values)
        return channel.receive(*values) if channel.receive else None

    def _answers(self, question: Message) -> list[Content]:
        step, returned = self._executable.steps[question.step], self._deliver(question)
        targets = step.writes()
        if targets and (not isinstance(returned, tuple | list) or len(returned) != len(targets)):
            raise InputError(f"{step.where}: the callback must return a tuple of {len(targets)} values.")
        what = f"{step.where}: what the callback returned"
        return [self._content(to_stored(target, returned[number], what)) for number, target in enumerate(targets)]

    def _stored_inputs(self, inputs: Mapping[str, Any]) -> dict[Variable, np.ndarray | Source]:
        expected = self._executable.inputs
        if inputs.keys() != expected.keys():
            raise InputError(f"The program's inputs are {sorted(expected)}, but the run was given {sorted(inputs)}.")
        return {
            variable: inputs[name]
            if isinstance(inputs[name], Source)
            else to_stored(variable, inputs[name], f"Input '{name}'")
            for name, variable in expected.items()
        }

    def _content(self, data: np.ndarray | Source) -> Content:
        assert self._engine
        return data if isinstance(data, Source) else self._engine.shelf.split(data)  # type: ignore[no-any-return]

    def _fetch(self, variable: Variable, start: int = 0, stop: int | None = None) -> np.ndarray:
        engine, stop = self._running(), variable.layout.size if stop is None else stop
        out = np.empty(stop - start, variable.dtype.storage)
        engine.shelf.fill(engine.call("read", variable.id, start, stop), out)
        return out

    def _own(self, tensor: View) -> Variable:
        if not isinstance(tensor, View) or tensor._program is not self._program:
            raise InputError(f"{tensor!r} is not a tensor of this session's program.")
        return tensor._storage

    def _running(self) -> Engine:
        if self._engine is None or self._position is None:
            raise InputError("No run is under way. Call start() or run() first.")
        return self._engine

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """After a failure the groups may be anywhere in a superstep, so none is kept."""
        try:
            yield
        except BaseException as error:
            self._record_early_end(error)
            self.close()
            raise

    def _record_early_end(self, error: BaseException | None) -> None:
        if self._recorder and (engine := self._engine):
            # A controller on Ray may be dead or stuck, so its last ledger has to do.
            self._recorder.abort(error, None if self._connection else lambda: engine.call("ledger"))

    @contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds[phase] += time.perf_counter() - began


def run(program: Program, inputs: Mapping[str, Any] | None = None, **options: Any) -> Result:
    """Compile a program and run it once. The options are those of `Session`."""
    with Session(program, **options) as session:
        return session.run(inputs)


def _dashboard_notice(connection: Connection) -> str:
    if connection.dashboard_url is None:
        return "The Ray that this process already uses has no dashboard."
    return f"Ray dashboard: {connection.dashboard_url}\n{connection.login_hint}"
