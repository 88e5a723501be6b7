"""A compiled program and the tiles that run it."""

import threading
from collections.abc import Mapping
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ipusim.compiler import compile_graph
from ipusim.compiler.memory import check_fit
from ipusim.dsl.program import Program
from ipusim.dsl.view import View
from ipusim.errors import DoesNotFitError, InputError
from ipusim.ir.program import Source, Variable
from ipusim.launch.checkpoints import Checkpoints
from ipusim.launch.driver import Driver, Run
from ipusim.launch.result import Result
from ipusim.launch.values import from_stored, to_stored
from ipusim.launch.work import Data, Purpose, Work
from ipusim.options import RunOptions, settle, shows_options
from ipusim.runtime.records import Recorder
from ipusim.runtime.spread import SpreadSource

Inputs = Mapping[str, ArrayLike | Source]


class Session:
    """A program that is compiled once and can be run any number of times. Use it in a `with` block, or call `close`.

    Threads may share a session: their calls take turns, and each `run` gives its own caller's result.
    """

    @shows_options(RunOptions)
    def __init__(self, program: Program, **options: Unpack[RunOptions]) -> None:
        """Compile a program. Its tiles start with the first run."""
        options = settle(RunOptions, options)
        if program._blocks:
            raise InputError("The program is still being traced. Run it after its `with` block.")
        record = options["record"]
        recorder = record if record is None or isinstance(record, Recorder) else Recorder(record)
        graph = program._graph
        self._program = program
        self._options = options
        self._turn = threading.RLock()
        # The program can be traced further after this, which must not change the session.
        self._channels = list(program._channels)
        self._given = list(graph.given)
        self._initial: dict[Variable, Data] = dict(graph.initial)
        self._rewritten: set[Variable] = set()
        uses_checkpoints = options["checkpoint"] is not None or options["resume"] is not None
        if uses_checkpoints:
            # A checkpoint must outlive Plasma, and be the same wherever the set-up ran.
            spread = {each: data for each, data in self._initial.items() if isinstance(data, SpreadSource)}
            self._initial |= {each: data.gathered() for each, data in spread.items()}
        self._driver = Driver(options, Checkpoints(graph, options) if uses_checkpoints else None, recorder)
        with self._driver.timing("compile"):
            self._executable = compile_graph(graph, must_fit=False)
        try:
            check_fit(self._executable)
        except DoesNotFitError as error:
            if recorder:
                recorder.refuse(self._executable, error)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the tiles. A later run starts them again, with persistent tensors back at their initial values."""
        with self._turn:
            self._driver.close()

    @property
    def superstep(self) -> int:
        """How many supersteps of the current run are complete."""
        run = self._driver.run
        return run.position.superstep if run else 0

    def run(self, inputs: Inputs | None = None) -> Result:
        """Run the program from its start to its end, with these values for its inputs."""
        with self._turn:
            self.start(inputs)
            return self.finish()

    def start(self, inputs: Inputs | None = None) -> None:
        """Load the tiles, and pause before the first superstep."""
        with self._turn:
            self._start(inputs or {}, None)

    def step(self, supersteps: int = 1) -> bool:
        """Run this many supersteps of a started run, and pause. Returns whether there are more."""
        with self._turn:
            run = self._running()
            self._driver.advance(run.position.superstep + max(supersteps, 0))
            return not run.finished

    def finish(self) -> Result:
        """Run a started run to its end."""
        with self._turn:
            run = self._running()
            executable = run.work.executable
            self._driver.advance(None)
            if self._options["checks"]:
                self._driver.ask("check outputs", lambda controller: controller.crew.check_outputs())
            outputs = {name: self._values(variable) for name, variable in executable.outputs.items()}
            cycles, time_range = self._driver.ask("cycles", lambda controller: controller.accountant.totals())
            runtime, groups, host_seconds = self._driver.conclude()
        return Result(
            outputs=outputs,
            records=run.host.records,
            supersteps=run.position.superstep,
            cycles=cycles,
            device_seconds=cycles / executable.machine.clock,
            peak_tile_bytes=int(executable.memory.peak.max()),
            fullest_tile=int(executable.memory.peak.argmax()),
            runtime=runtime,
            groups=groups,
            host_seconds=host_seconds,
            range=time_range,
        )

    def read(self, tensor: View, tile: int | None = None) -> np.ndarray:
        """A tensor's values in a paused or finished run; with `tile`, only that tile's elements."""
        with self._turn:
            variable = self._readable(tensor)
            tiles = self._running().work.executable.tiles
            if tile is not None and not 0 <= tile < tiles:
                raise InputError(f"There is no tile {tile}; the program has tiles 0 to {tiles - 1}.")
            if tile is None or variable.layout.replicated or variable.space != "tile":
                return np.asarray(self._values(variable).reshape(-1)[tensor._elements()])
            span = variable.layout.span(range(tile, tile + 1))
            part = variable.dtype.decode(self._driver.fetch(variable, span.start, span.stop))
        if tensor._is_whole:
            return part
        positions = variable.layout.position_of(tensor._elements().reshape(-1))
        on_tile = (span.start <= positions) & (positions < span.stop)
        return part[positions[on_tile] - span.start]

    def write(self, tensor: View, values: ArrayLike | Source) -> None:
        """Replace the initial data of a tensor, from the next run on."""
        variable = self._own(tensor)
        if variable not in self._initial or not tensor._is_whole:
            raise InputError(
                f"'{tensor.name}' has no initial data. Make it with tensor(...), outside any loop or branch."
            )
        data = _data(variable, values, f"The data for '{tensor.name}'")
        with self._turn:
            self._initial[variable] = data
            self._rewritten.add(variable)

    def _start(self, inputs: Inputs, purpose: Purpose | None) -> None:
        expected = self._executable.inputs
        if inputs.keys() != expected.keys():
            raise InputError(f"The program's inputs are {sorted(expected)}, but the run was given {sorted(inputs)}.")
        contents = dict(self._initial)
        for name, variable in expected.items():
            contents[variable] = _data(variable, inputs[name], f"Input '{name}'")
        work = Work(self._executable, contents, self._channels, self._given, purpose.notes if purpose else {})
        carried = self._left_by_adopted_run()
        self._driver.loaded -= self._rewritten
        self._rewritten = set()
        self._driver.begin(work, purpose, carried)

    def _left_by_adopted_run(self) -> dict[Variable, Data]:
        """After a run of another release's program, the values of the user's persistent tensors for this one's."""
        run = self._driver.run
        if run is None or not run.work.adopted:
            return {}
        return {
            own: to_stored(own, self._values(stored), own.name)
            for own, stored in zip(self._given, run.work.given, strict=False)
            if own.persistent and own in self._executable.written and own not in self._rewritten
        }

    def _values(self, variable: Variable) -> np.ndarray:
        return from_stored(variable, self._driver.fetch(variable))

    def _readable(self, tensor: View) -> Variable:
        """The variable of the current run that holds a tensor now."""
        own = self._own(tensor)
        run = self._running()
        work = run.work
        variable = own
        if work.adopted:
            counterparts = dict(zip(self._given, work.given, strict=False))
            counterparts |= {each: work.executable.inputs[name] for name, each in self._executable.inputs.items()}
            if own not in counterparts:
                raise InputError(
                    f"This run goes on with a program that another release compiled, in which '{tensor.name}' cannot "
                    "be found. A tensor made with tensor(...) or input(...) can always be read."
                )
            variable = counterparts[own]
        if variable.space == "tile" and variable not in work.executable.live_at(run.position.step):
            raise InputError(
                f"Tensor '{tensor.name}' is not in tile memory at superstep {self.superstep}: it is not yet made, is "
                "no longer needed, or was fused away. A tensor made with tensor(...) or input(...) can always be read."
            )
        return variable

    def _own(self, tensor: View) -> Variable:
        if not isinstance(tensor, View) or tensor._program is not self._program:
            raise InputError(f"{tensor!r} is not a tensor of this session's program.")
        return tensor._storage

    def _running(self) -> Run:
        if self._driver.run is None:
            raise InputError("No run is under way. Call start() or run() first.")
        return self._driver.run


class LibrarySession(Session):
    """The session of a library, such as the solvers, that says what each run is for."""

    def start_for(self, purpose: Purpose) -> dict[str, Any]:
        """Like `start`. Gives the notes that go with the run: the purpose's, or those of the release that saved it."""
        with self._turn:
            self._start({}, purpose)
            return self._running().work.notes


@shows_options(RunOptions)
def run(program: Program, inputs: Inputs | None = None, **options: Unpack[RunOptions]) -> Result:
    """Compile a program and run it once, with these values for its inputs.

    >>> with ipu.Program(tiles=2) as program:
    ...     ipu.output("squares", ipu.input("x", 3) ** 2)
    >>> ipu.run(program, {"x": [1, 2, 3]})["squares"].tolist()
    [1.0, 4.0, 9.0]
    """
    with Session(program, **options) as session:
        return session.run(inputs)


def _data(variable: Variable, values: ArrayLike | Source, what: str) -> Data:
    return values if isinstance(values, Source) else to_stored(variable, values, what)
