"""A compiled program and the tiles that run it."""

import time
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from ipusim.compiler import compile_graph
from ipusim.dsl.program import Program
from ipusim.dsl.view import View
from ipusim.errors import InputError
from ipusim.ir.program import Source, Variable
from ipusim.launch.checkpoints import Checkpoints
from ipusim.launch.driver import Driver, Run
from ipusim.launch.engines import Where
from ipusim.launch.result import Result
from ipusim.launch.values import from_stored, to_stored
from ipusim.runtime.records import Recorder


class Session:
    """Compiles a program once and runs it any number of times. Use it in a `with` block, or call `close`.

    `runtime` is "inline", "ray", or "auto" for Ray only if the job is large or `groups`, `address` or `dashboard` is
    given. `window` fixes the number of supersteps per task, and those in the range `step` are issued phase by phase.
    `checks` looks for bugs in codelets, slowly. `progress(supersteps, stage)` is called a few times a second.
    `record` is a directory for the record of each run, which `ipusim report` reads.

    With `checkpoint`, the run's state is saved in that directory at its start and every `checkpoint_every` seconds (60
    by default), and the run survives the loss of groups and nodes. `resume` continues from such a directory.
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
        if checkpoint_every is not None and (checkpoint is None or not checkpoint_every >= 0):
            raise InputError("The time between checkpoints is 0 or more seconds, and needs a checkpoint directory.")
        where, began = Where(runtime, groups, address, backend, window, checks, dashboard), time.perf_counter()
        self._checks = checks
        self._recorder = Recorder(record) if isinstance(record, str | PathLike) else record
        self._program, self._executable, checkpoints = program, compile_graph(program._graph), None
        if checkpoint is not None or resume is not None:
            checkpoints = Checkpoints(program._graph, self._executable, checkpoint, checkpoint_every, resume)
            self._executable = checkpoints.executable
        self._initial: dict[Variable, np.ndarray | Source] = dict(program._graph.initial)
        self._driver = Driver(
            self._executable, list(program._channels), where, checkpoints, self._recorder, step or (0, 0), progress
        )
        self._driver.seconds["compile"] += time.perf_counter() - began

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the tiles. A later run starts them again, with persistent tensors back at their initial values."""
        self._driver.close()

    @property
    def superstep(self) -> int:
        """How many supersteps of the current run are complete."""
        return self._driver.run.position.superstep if self._driver.run else 0

    def run(self, inputs: Mapping[str, Any] | None = None) -> Result:
        self.start(inputs)
        return self.finish()

    def start(self, inputs: Mapping[str, Any] | None = None) -> None:
        """Load the tiles, and pause before the first superstep."""
        self._driver.begin(self._initial | self._stored_inputs(inputs or {}))

    def step(self, supersteps: int = 1) -> bool:
        """Run this many supersteps of a started run, and pause. Returns whether there are more."""
        run = self._running()
        self._driver.advance(self.superstep + max(supersteps, 0))
        return not run.finished

    def finish(self) -> Result:
        """Run a started run to its end."""
        executable, driver, run = self._executable, self._driver, self._running()
        driver.advance(None)
        if self._checks:
            driver.call("check_outputs")
        outputs = {name: from_stored(v, driver.fetch(v)) for name, v in executable.outputs.items()}
        cycles = driver.call("cycles")
        seconds, driver.seconds = driver.seconds, dict.fromkeys(driver.seconds, 0.0)
        result = Result(
            outputs=outputs,
            records=run.host.records,
            supersteps=self.superstep,
            cycles=cycles,
            device_seconds=cycles / executable.machine.clock,
            peak_tile_bytes=int(executable.memory.peak.max()),
            fullest_tile=int(executable.memory.peak.argmax()),
            runtime="ray" if driver.connection else "inline",
            groups=driver.groups,
            host_seconds=seconds,
        )
        if self._recorder:
            facts = {"runtime": result.runtime, "groups": result.groups, "host_seconds": seconds}
            self._recorder.finish(driver.call("ledger"), **facts)
        return result

    def read(self, tensor: View, tile: int | None = None) -> np.ndarray:
        """A tensor's values in a paused or finished run; with `tile`, only that tile's elements."""
        variable, executable, run = self._own(tensor), self._executable, self._running()
        if variable.space == "tile" and variable not in executable.live_at(run.position.step):
            raise InputError(
                f"Tensor '{tensor.name}' is not in tile memory at superstep {self.superstep}: it is not yet made, is "
                "no longer needed, or was fused away. A tensor made with tensor(...) or input(...) can always be read."
            )
        if tile is not None and not 0 <= tile < executable.tiles:
            raise InputError(f"There is no tile {tile}; the program has tiles 0 to {executable.tiles - 1}.")
        if tile is None or variable.layout.replicated or variable.space != "tile":
            return np.asarray(from_stored(variable, self._driver.fetch(variable), (-1,))[tensor._elements()])
        span = variable.layout.span(range(tile, tile + 1))
        part = variable.dtype.decode(self._driver.fetch(variable, span.start, span.stop))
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
        self._driver.loaded.discard(variable)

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

    def _own(self, tensor: View) -> Variable:
        if not isinstance(tensor, View) or tensor._program is not self._program:
            raise InputError(f"{tensor!r} is not a tensor of this session's program.")
        return tensor._storage

    def _running(self) -> Run:
        if self._driver.run is None:
            raise InputError("No run is under way. Call start() or run() first.")
        return self._driver.run


def run(program: Program, inputs: Mapping[str, Any] | None = None, **options: Any) -> Result:
    """Compile a program and run it once. The options are those of `Session`."""
    with Session(program, **options) as session:
        return session.run(inputs)
