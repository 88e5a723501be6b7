"""Keeps a run going on an engine, and takes it up again on a new one when the old one is lost."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ipusim.cluster.startup import Connection
from ipusim.compiler.executable import Executable, Position
from ipusim.dsl.program import Channel
from ipusim.errors import LostError, RunError
from ipusim.ir.program import Source, Variable
from ipusim.launch.checkpoints import Checkpoints, Contents, load_variables
from ipusim.launch.engines import Engine, Where
from ipusim.launch.host import Host
from ipusim.runtime.checkpoint import Checkpoint
from ipusim.runtime.controller import Content, Progress
from ipusim.runtime.records import Recorder

# What fails this often between two checkpoints, such as a node that runs out of memory, will not stop failing.
MAX_RECOVERIES = 3

T = TypeVar("T")


@dataclass
class Run:
    """`contents` is the data that it was given."""

    contents: Contents
    host: Host
    position: Position
    finished: bool = False


class Driver:
    """`seconds` adds up the host time of each phase."""

    def __init__(
        self,
        executable: Executable,
        channels: Sequence[Channel],
        where: Where,
        checkpoints: Checkpoints | None,
        recorder: Recorder | None,
        stepped: tuple[int, int],
        progress: Callable[[int, str], None] | None,
    ) -> None:
        self.executable, self._channels, self._where = executable, channels, where
        self._checkpoints, self._recorder, self._stepped, self._progress = checkpoints, recorder, stepped, progress
        self.seconds = dict.fromkeys(("startup", "compile", "run"), 0.0)
        self.run: Run | None = None
        self.groups = 0
        self.connection: Connection | None = None
        # Initial data that the tiles hold, and that the next run therefore need not load.
        self.loaded: set[Variable] = set()
        self._engine: Engine | None = None
        self._losses = 0

    def close(self, error: BaseException | None = None) -> None:
        try:
            if self._recorder:
                # A controller on Ray may be dead or stuck, so its last ledger has to do.
                inline = None if self.connection else self._engine
                self._recorder.abort(error, (lambda: inline.call("ledger")) if inline else None)
        finally:
            self._release()

    def begin(self, contents: Contents) -> None:
        with self._guard():
            resumed = self._checkpoints.next_run(contents) if self._checkpoints else None
        host = Host(self.executable, self._channels, self._recorder, self._saving)
        run = Run(contents, host, resumed.state.position if resumed else Position())
        if resumed or not any(variable.persistent for variable in self.executable.written):
            self.run = None  # Nothing of it would have to be recovered.

        def load(engine: Engine) -> None:
            self._load(engine, {v: data for v, data in contents.items() if resumed or v not in self.loaded}, resumed)
            if self._saving:
                self._save(engine, run, resumed.state.journal if resumed else host.journal(), must=True)

        self._surviving(load)
        if self._recorder:
            self._recorder.begin(self.executable, host.records)
        if resumed:
            host.restore(resumed.state.journal)
            resumed.close()
        inputs, written = self.executable.inputs.values(), self.executable.written
        self.run, self.loaded = run, {v for v in contents if v.persistent or v not in written} - set(inputs)

    def advance(self, until: int | None) -> None:
        """Run to the end, or up to superstep `until`."""
        self._surviving(lambda engine: self._advance(engine, until, replaying=False))

    def call(self, method: str, *args: Any) -> Any:
        """Call a method of the controller that changes nothing."""
        return self._surviving(lambda engine: engine.call(method, *args))

    def fetch(self, variable: Variable, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = variable.layout.size if stop is None else stop
        out = np.empty(stop - start, variable.dtype.storage)
        self._surviving(lambda engine: engine.shelf.fill(engine.call("read", variable.id, start, stop), out))
        return out

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - began

    @property
    def _saving(self) -> bool:
        return self._checkpoints is not None and self._checkpoints.saving

    def _surviving(self, operation: Callable[[Engine], T]) -> T:
        with self._guard():
            while True:
                try:
                    return operation(self._engine or self._open())
                except LostError as error:
                    self._losses += 1
                    if not self._saving:
                        raise RunError(f"{error} With a checkpoint directory, the run would have gone on.") from None
                    if self._losses > MAX_RECOVERIES:
                        raise RunError(
                            f"{error} That makes {self._losses} losses since the last checkpoint, so the run stops. "
                            "It can be resumed from there."
                        ) from None
                    print(f"{error} Going on from the last checkpoint.", file=sys.stderr)
                    self._drop_engine()
                    if self.connection and self.connection.started_here:
                        # Our own Ray may be what died. Connecting again then replaces it.
                        self.connection.release()
                        self.connection = None

    def _open(self) -> Engine:
        """A new engine, in the state that the last one had."""
        with self.timing("startup"):
            if self.connection is None and self._where.uses_ray(self.executable):
                self.connection = self._where.connect()
            self._engine = engine = self._where.start(self.executable, self.connection, recovering=self._losses > 0)
        self.groups = engine.groups
        with self.timing("compile"):
            engine.call("prepare")
        if self.run is None:
            self.loaded = set()
        else:
            self._replay(engine, self.run)
        return engine

    def _replay(self, engine: Engine, run: Run) -> None:
        assert self._checkpoints
        checkpoint = self._checkpoints.latest()
        try:
            self._load(engine, run.contents, checkpoint)
        finally:
            checkpoint.close()
        run.host.rewind()
        if run.finished or run.position != checkpoint.state.position:
            self._advance(engine, None if run.finished else run.position.superstep, replaying=True)

    def _load(self, engine: Engine, contents: Contents, checkpoint: Checkpoint | None) -> None:
        with self.timing("startup"):
            saved = checkpoint.variables if checkpoint else {}
            fresh = {
                variable.id: _content(engine, data) for variable, data in contents.items() if variable.id not in saved
            }
            engine.call("begin", fresh, *((checkpoint.state.position, checkpoint.state.ledger) if checkpoint else ()))
            if checkpoint:
                load_variables(engine, checkpoint)

    def _advance(self, engine: Engine, until: int | None, replaying: bool) -> None:
        run = self.run
        assert run
        while replaying or not run.finished:
            progress: Progress = engine.call("advance", until, self._stepped)
            self.seconds["run"] += progress.seconds
            stopped = progress.paused or progress.finished
            if stopped or not replaying:
                run.position, run.finished = progress.position, progress.finished
            for event in progress.events:
                run.host.receive(event)
            if self._recorder and not replaying:
                self._recorder.watch(lambda: engine.call("ledger"), bool(progress.error or progress.paused))
            if progress.error:
                raise progress.error
            if progress.question:
                answers = [_content(engine, values) for values in run.host.answer(progress.question)]
                after = engine.call("answer", answers)
                run.position = run.position if replaying else after
            if not replaying:
                self._between_windows(engine, run)
            if stopped:
                return

    def _between_windows(self, engine: Engine, run: Run) -> None:
        if self._checkpoints and self._saving and (self._checkpoints.due or run.host.needs_checkpoint):
            self._save(engine, run, run.host.journal(), must=run.host.needs_checkpoint)
        if self._progress:
            self._progress(run.position.superstep, "/".join(self.executable.steps[run.position.step].stage))

    def _save(self, engine: Engine, run: Run, journal: np.ndarray, must: bool) -> None:
        assert self._checkpoints
        if self._checkpoints.save(engine, run.position, journal, must):
            run.host.mark()
            self._losses = 0

    def _release(self) -> None:
        connection, self.connection, self.run, self.loaded, self._losses = self.connection, None, None, set(), 0
        self._drop_engine()
        if connection:
            connection.release()
        if self._checkpoints:
            self._checkpoints.close()

    def _drop_engine(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """After a failure the groups may be anywhere in a superstep, so none is kept."""
        try:
            yield
        except BaseException as error:
            self.close(error)
            raise


def _content(engine: Engine, data: np.ndarray | Source) -> Content:
    return data if isinstance(data, Source) else engine.shelf.split(data)  # type: ignore[no-any-return]
