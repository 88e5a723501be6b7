"""Keeps a run going on an engine, and takes it up again on a new one when the old one is lost."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from ipusim.cluster.startup import Connection
from ipusim.compiler.executable import Executable, Position
from ipusim.errors import LostError, RunError
from ipusim.ir.program import Source, Variable
from ipusim.launch.checkpoints import Checkpoints, load_variables
from ipusim.launch.engine import Engine, connect_to_ray, engine_at, engine_in_process, site_on_ray, uses_ray
from ipusim.launch.host import Host
from ipusim.launch.work import Data, Purpose, Work
from ipusim.notices import log
from ipusim.options import RunOptions
from ipusim.runtime.checkpoints.archive import Checkpoint
from ipusim.runtime.controller import Controller, Progress
from ipusim.runtime.ledger import Ledger
from ipusim.runtime.members import Answer
from ipusim.runtime.records import Recorder
from ipusim.runtime.store import Content, fill, split

# What fails this often between two checkpoints, such as a node that runs out of memory, will not stop failing.
MAX_RECOVERIES = 3
_PHASES = ("startup", "compile", "run")


@dataclass
class Run:
    """A run that has begun, as far as the driver has seen it."""

    work: Work
    host: Host
    position: Position
    finished: bool = False


class Driver:
    """The user's process's part in a session. It owns the engine, the checkpoints and the record.

    Whatever is asked of it is done on the engine. If that is lost meanwhile and there are checkpoints, it starts a new
    one, brings it to where the old one was, and tries again.
    """

    def __init__(self, options: RunOptions, checkpoints: Checkpoints | None, recorder: Recorder | None) -> None:
        self._options = options
        self._checkpoints = checkpoints
        self._recorder = recorder
        self.run: Run | None = None
        # Initial data that the tiles hold, and that the next run therefore need not load.
        self.loaded: set[Variable] = set()
        self._seconds = dict.fromkeys(_PHASES, 0.0)
        self._executable: Executable | None = None
        self._connection: Connection | None = None
        self._engine: Engine | None = None
        self._losses = 0

    def close(self, error: BaseException | None = None) -> None:
        if self._checkpoints and isinstance(error, KeyboardInterrupt):
            self._checkpoints.discount_run()
        try:
            if self._recorder:
                # A controller on Ray may be dead or stuck, so its last ledger has to do.
                in_process = None if self._connection else self._engine
                self._recorder.abort(error, partial(_ledger, in_process) if in_process else None)
        finally:
            self._release()

    def begin(self, work: Work, purpose: Purpose | None, carried: Mapping[Variable, Data]) -> None:
        """Load a run. `carried` has values for persistent variables that an earlier run of other work has left."""
        with self._guard():
            if self._recorder:
                self._recorder.claim()
            resumed = None
            if self._checkpoints:
                work, resumed = self._checkpoints.next_run(work, purpose)
            executable = work.executable
            if executable is not self._executable:
                self._drop_engine()
                self._executable = executable
                self.run = None
            if resumed or not any(variable.persistent for variable in executable.written):
                self.run = None  # The new run needs nothing of the last, so a loss need not recover that.

            host = Host(executable, work.channels, self._recorder, replayable=self._saving)
            run = Run(work, host, resumed.state.position if resumed else Position())
            self._surviving(lambda engine: self._load_first(engine, run, resumed, carried))
            if self._recorder:
                self._recorder.begin(executable, host.records)
            if resumed:
                host.restore(resumed.state.journal)
                resumed.close()
            self.run = run
            self.loaded = {each for each in work.contents if each.persistent or each not in executable.written}
            self.loaded -= set(executable.inputs.values())

    def advance(self, until: int | None) -> None:
        """Run to the end, or up to superstep `until`."""
        self._surviving(lambda engine: self._advance(engine, until))

    def ask(self, name: str, errand: Callable[[Controller], Answer]) -> Answer:
        """Run an errand on the controller that changes nothing."""
        return self._surviving(lambda engine: engine.ask(name, errand))

    def fetch(self, variable: Variable, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Positions `start` to `stop - 1` of a variable's storage."""
        stop = variable.layout.size if stop is None else stop
        out = np.empty(stop - start, variable.dtype.storage)
        read = partial(Controller.read, number=variable.id, start=start, stop=stop)
        return self._surviving(lambda engine: fill(engine.store, engine.ask("read", read), out, start))

    def conclude(self) -> tuple[str, int, dict[str, float]]:
        """End a run whose outputs are fetched. Gives its runtime, its groups and the host time of each phase."""
        runtime = "ray" if self._connection else "inline"
        ledger = self._surviving(_ledger) if self._recorder else None
        groups = self._surviving(lambda engine: len(engine.topology.groups))
        seconds = self._seconds
        self._seconds = dict.fromkeys(_PHASES, 0.0)
        if self._recorder and ledger:
            self._recorder.finish(ledger, runtime=runtime, groups=groups, host_seconds=seconds)
        if self._checkpoints:
            self._checkpoints.finish_run()
        return runtime, groups, seconds

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds[phase] += time.perf_counter() - began

    @property
    def _saving(self) -> bool:
        return self._checkpoints is not None and self._checkpoints.saving

    def _advance(self, engine: Engine, until: int | None) -> None:
        run = self.run
        assert run
        while not run.finished:
            progress = self._next_progress(engine, run, until)
            run.position = progress.position
            run.finished = progress.finished
            if self._recorder:
                self._recorder.watch(partial(_ledger, engine), urgent=bool(progress.error or progress.paused))
            run.position = self._respond(engine, run, progress)
            if self._checkpoints and self._saving and (self._checkpoints.due or run.host.needs_checkpoint):
                self._save(engine, run, run.host.journal(), must=run.host.needs_checkpoint)
            if tell := self._options["progress"]:
                tell(run.position.superstep, "/".join(run.work.executable.steps[run.position.step].stage))
            if progress.paused:
                return

    def _next_progress(self, engine: Engine, run: Run, until: int | None) -> Progress:
        """Have the controller run for a moment, and deliver what it has for the host."""
        progress = engine.ask("advance", partial(Controller.advance, until=until))
        self._seconds["run"] += progress.seconds
        for event in progress.events:
            run.host.receive(event)
        return progress

    def _respond(self, engine: Engine, run: Run, progress: Progress) -> Position:
        """Raise the controller's error, or answer its question. Gives the position after that."""
        if progress.error:
            raise progress.error
        if progress.question is None:
            return progress.position
        answers = [split(engine.store, values) for values in run.host.answer(progress.question)]
        return engine.ask("answer", partial(Controller.answer, results=answers))

    def _load_first(
        self, engine: Engine, run: Run, resumed: Checkpoint | None, carried: Mapping[Variable, Data]
    ) -> None:
        """Load what the tiles lack for a new run, and save its first checkpoint."""
        contents = dict(run.work.contents)
        if not resumed:
            contents = {variable: data for variable, data in contents.items() if variable not in self.loaded}
            contents |= carried
        self._load(engine, contents, resumed)
        if self._saving:
            self._save(engine, run, resumed.state.journal if resumed else run.host.journal(), must=True)

    def _load(self, engine: Engine, contents: Mapping[Variable, Data], checkpoint: Checkpoint | None) -> None:
        with self.timing("startup"):
            saved = checkpoint.manifest.variables if checkpoint else {}
            fresh = {each.id: _content(engine, data) for each, data in contents.items() if each.id not in saved}
            position = checkpoint.state.position if checkpoint else Position()
            ledger = checkpoint.state.ledger if checkpoint else None
            engine.ask("begin", partial(Controller.begin, contents=fresh, position=position, ledger=ledger))
            if checkpoint:
                load_variables(engine, checkpoint)

    def _save(self, engine: Engine, run: Run, journal: np.ndarray, must: bool) -> None:
        assert self._checkpoints
        if self._checkpoints.save(engine, run.work, run.position, journal, must):
            run.host.mark()
            self._losses = 0

    def _surviving(self, operation: Callable[[Engine], Answer]) -> Answer:
        with self._guard():
            while True:
                try:
                    return operation(self._engine or self._new_engine())
                except LostError as error:
                    self._recover_from(error)

    def _recover_from(self, loss: LostError) -> None:
        self._losses += 1
        if not self._saving:
            raise RunError(f"{loss} With a checkpoint directory, the run would have gone on.") from None
        if self._losses > MAX_RECOVERIES:
            raise RunError(
                f"{loss} That makes {self._losses} losses since the last checkpoint, so the run stops. "
                "It can be resumed from there."
            ) from None
        log.info("%s Going on from the last checkpoint.", loss)
        self._drop_engine()
        if self._connection and self._connection.started_here:
            # Our own Ray may be what died. Connecting again then replaces it.
            self._disconnect()

    def _new_engine(self) -> Engine:
        """An engine in the state that the last one had."""
        executable = self._executable
        assert executable
        if self._connection or uses_ray(executable, self._options):
            with self.timing("startup"):
                self._connection = self._connection or connect_to_ray(self._options)
                site = site_on_ray(executable, self._options, self._connection, recovering=self._losses > 0)
            with self.timing("compile"):
                self._engine = engine_at(site, executable, self._options)
        else:
            with self.timing("compile"):
                self._engine = engine_in_process(executable, self._options)
        if self.run is None:
            self.loaded = set()
        else:
            self._replay(self._engine, self.run)
        return self._engine

    def _replay(self, engine: Engine, run: Run) -> None:
        """Bring a new engine from the last checkpoint to the run's position. The host hears nothing twice."""
        assert self._checkpoints
        with closing(self._checkpoints.latest()) as checkpoint:
            self._load(engine, run.work.contents, checkpoint)
        run.host.rewind()
        if run.position == checkpoint.state.position and not run.finished:
            return
        until = None if run.finished else run.position.superstep
        while True:
            progress = self._next_progress(engine, run, until)
            self._respond(engine, run, progress)
            if progress.paused or progress.finished:
                run.position = progress.position
                run.finished = progress.finished
                return

    def _release(self) -> None:
        self.run = None
        self.loaded = set()
        self._losses = 0
        self._drop_engine()
        self._disconnect()
        if self._checkpoints:
            self._checkpoints.close()

    def _drop_engine(self) -> None:
        engine = self._engine
        self._engine = None
        if engine:
            engine.close()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.release()
        self._connection = None

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """After a failure the groups may be anywhere in a superstep, so none is kept."""
        try:
            yield
        except BaseException as error:
            self.close(error)
            raise


def _ledger(engine: Engine) -> Ledger:
    return engine.ask("ledger", lambda controller: controller.accountant.ledger())


def _content(engine: Engine, data: Data) -> Content:
    return data if isinstance(data, Source) else split(engine.store, data)
