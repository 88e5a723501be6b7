"""A tile group: it owns a range of tiles and runs windows of supersteps on them.

All groups walk the same steps by themselves, since only replicated values steer control flow.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

import numpy as np

from ipusim.backends import make_backend
from ipusim.backends.interface import Action, Cancelled
from ipusim.compiler.executable import CountDown, Enter, Executable, Jump, Position, Return, StartCount, Superstep
from ipusim.errors import CodeletError
from ipusim.ir.program import Declare, Emit, Source, Step, Variable
from ipusim.options import RunOptions
from ipusim.runtime.brake import Brake
from ipusim.runtime.checkpoints.parts import PartFile, write_part_file
from ipusim.runtime.crew import Emitted, Phase, Printed, Report, Window, compact_trace
from ipusim.runtime.exchange.actions import Exchanger, Neighbourhood
from ipusim.runtime.exchange.plans import Plans
from ipusim.runtime.sram import Sram
from ipusim.runtime.store import Content, Piece, Store, bounded, fill
from ipusim.runtime.supersteps import ReadySuperstep, Tables

# A window also ends when it has buffered this much for the host. Each jump counts a little, so idle loops end too.
_BUFFER_BYTES = 1 << 24
_EVENT_BYTES = 256
_JUMP_BYTES = 16


@dataclass(frozen=True)
class Assignment:
    """What group `number` runs on its `tiles`. The executable and the plans need describe no other tiles."""

    number: int
    tiles: range
    executable: Executable
    plans: Plans
    threads: int = 1


@dataclass(frozen=True)
class _ReadyEmit:
    """The group's `parts` of an `Emit`'s values. `size` counts all groups' parts, so that all end a window together."""

    parts: list[np.ndarray]
    reported: bool
    size: int


class TileGroup:
    """The `Crew` that does the work. Making one compiles its kernels, and binds every step to its memory."""

    def __init__(
        self, assignment: Assignment, options: RunOptions, store: Store, neighbourhood: Neighbourhood | None = None
    ) -> None:
        self._assignment = assignment
        self._executable = assignment.executable
        self._store = store
        machine = self._executable.machine
        self._backend = make_backend(options["backend"], machine, options["checks"], assignment.threads)
        self._sram = Sram(self._executable, assignment.tiles)
        # Beside other groups, memory is claimed only once the run begins. Alone, a spare core does it meanwhile.
        self._claiming = Thread(target=self._sram.claim, name="ipusim memory", daemon=True)
        if assignment.threads > 1:
            self._claiming.start()
        self._tables = Tables()
        self._brake = Brake()
        # The window that is running, or that ran last: its first superstep, and the table of each that is complete.
        self._first = 0
        self._trace: list[int] = []
        # The table of the superstep that is being run phase by phase.
        self._stepped_table = 0

        # What the steps need at run time, by step number.
        self._supersteps: dict[int, ReadySuperstep] = {}
        self._conditions: dict[int, memoryview] = {}
        self._emits: dict[int, _ReadyEmit] = {}
        self._declarations: dict[int, Action] = {}
        exchanger = Exchanger(self._backend, assignment.number, self._sram.data, neighbourhood)
        for number, step in enumerate(self._executable.steps):
            self._bind(number, step, exchanger)
        self._backend.finish_compiling(assignment.number)

    def restart(self) -> None:
        if self._claiming.ident is None:
            self._claiming.start()
        self._claiming.join()
        self._brake.reset()
        self._backend.restart()
        self._first = 0
        self._trace = []
        for superstep in self._supersteps.values():
            superstep.forget()

    def load(self, contents: Mapping[int, Content]) -> None:
        for number, content in contents.items():
            variable = self._executable.variables[number]
            data = self._sram.data(variable)
            if not isinstance(content, Source):
                fill(self._store, content, data, self._span(variable).start)
            elif len(data):
                content.fill(self._assignment.tiles, data)
            self._backend.chain(self._backend.declare(variable, data, loaded=True))()
            self._backend.forget(variable)

    def read(self, variable: int, start: int, stop: int) -> list[Piece]:
        own = self._executable.variables[variable]
        span = self._span(own)
        pieces = []
        for first, end in bounded(max(start, span.start), min(stop, span.stop), own.dtype.itemsize):
            # A copy, because the next window changes the memory.
            values = self._sram.data(own)[first - span.start : end - span.start].copy()
            pieces.append(Piece(first, end, self._store.put(values)))
        return pieces

    def save(self, variables: Sequence[int], folder: Path) -> list[PartFile]:
        parts = []
        for number in variables:
            variable = self._executable.variables[number]
            if self._speaks_for(variable):
                parts.append((number, self._span(variable).start, self._sram.data(variable)))
        return [write_part_file(folder, self._assignment.tiles, parts)]

    def check_outputs(self) -> None:
        for name, variable in self._executable.outputs.items():
            self._backend.check_output(name, variable)

    def run(self, window: Window) -> Report:
        began = time.perf_counter()
        report = Report(window.position)
        self._trace = []
        self._first = window.position.superstep
        if window.phase is None:
            self._walk(window, report)
        else:
            self._run_phase(window.phase, report)
        # A superstep that failed may have printed too.
        self._take_prints(report, report.position.superstep + 1)
        report.trace = compact_trace(self._trace)
        report.tables, report.retired = self._tables.news()
        report.seconds = time.perf_counter() - began
        return report

    def hold(self) -> int:
        self._brake.hold()
        # The superstep after the last complete one may have passed the brake already.
        return self._first + len(self._trace) + 1

    def release(self, stop: int) -> None:
        self._brake.release(stop)

    def cancel(self) -> None:
        self._backend.cancelled[0] = 1
        self._brake.cancel()

    def _walk(self, window: Window, report: Report) -> None:
        """Go on until just before one superstep too many, a step that needs the controller, or the end."""
        # This loop is all the Python that a superstep costs, so what it needs is in local names.
        steps = self._executable.steps
        supersteps = self._supersteps
        conditions = self._conditions
        printed = self._backend.printed
        brake = self._brake
        trace = self._trace

        at = window.position.step
        stack = list(window.position.stack)
        complete = window.position.superstep
        buffered = 0
        brake.open(complete, window.supersteps)
        try:
            while buffered < _BUFFER_BYTES:
                step = steps[at]
                if isinstance(step, Superstep):
                    if complete >= brake.limit and not brake.may_begin(complete):
                        break
                    superstep = supersteps[at]
                    if superstep.settled_table is None:
                        trace.append(superstep.run())
                    else:
                        superstep.whole()
                        trace.append(superstep.settled_table)
                    complete += 1
                    if printed:
                        self._take_prints(report, complete)
                elif isinstance(step, Jump):
                    buffered += _JUMP_BYTES
                    if step.unless is None or not conditions[at][0]:
                        at = step.target
                        continue
                elif isinstance(step, Emit) and at in self._emits:
                    buffered += self._emit(report, at, complete)
                elif isinstance(step, CountDown):
                    stack[-1] -= 1
                    if stack[-1] < 0:
                        stack.pop()
                        at = step.target
                        continue
                elif isinstance(step, StartCount):
                    stack.append(self._count(step))
                elif isinstance(step, Enter):
                    stack.append(at)
                    at = step.target
                    continue
                elif isinstance(step, Return) and stack:
                    at = stack.pop()
                elif isinstance(step, Declare):
                    if at in self._declarations:
                        self._declarations[at]()
                else:
                    break
                at += 1
        except (CodeletError, Cancelled) as error:
            report.error = error
        report.position = Position(at, tuple(stack), complete)

    def _run_phase(self, phase: Phase, report: Report) -> None:
        """Only the sync moves the position on."""
        position = report.position
        superstep = self._supersteps[position.step]
        try:
            if phase == "compute":
                self._stepped_table = superstep.run(compute_only=True)
            elif phase == "exchange":
                superstep.exchange()
            else:
                self._trace.append(self._stepped_table)
                report.position = Position(position.step + 1, position.stack, position.superstep + 1)
        except (CodeletError, Cancelled) as error:
            report.error = error

    def _bind(self, number: int, step: Step, exchanger: Exchanger) -> None:
        if isinstance(step, Superstep):
            exchange = exchanger.work(step.exchange, self._assignment.plans[number]) if step.exchange else []
            self._supersteps[number] = ReadySuperstep(number, step, self._sram, self._backend, exchange, self._tables)
        elif isinstance(step, Jump) and step.unless:
            self._conditions[number] = self._sram.data(step.unless).data
        elif isinstance(step, Emit) and all(variable.space == "tile" for variable in step.values):
            parts = [self._sram.data(each)[: None if self._speaks_for(each) else 0] for each in step.values]
            reported = self._assignment.number == 0 or any(len(part) for part in parts)
            size = sum(variable.nbytes for variable in step.values)
            self._emits[number] = _ReadyEmit(parts, reported, size + _EVENT_BYTES)
        elif isinstance(step, Declare) and step.out in self._executable.slots:
            actions = self._backend.declare(step.out, self._sram.data(step.out))
            if actions:
                self._declarations[number] = self._backend.chain(actions)

    def _emit(self, report: Report, step: int, superstep: int) -> int:
        """Gives the bytes that this adds to what the host will get."""
        emit = self._emits[step]
        if emit.reported:
            report.emitted[report.emits] = Emitted(superstep, step, [part.tobytes() for part in emit.parts])
        report.emits += 1
        return emit.size

    def _count(self, step: StartCount) -> int:
        return int(self._sram.data(step.count)[0]) if isinstance(step.count, Variable) else step.count

    def _take_prints(self, report: Report, superstep: int) -> None:
        # Every group runs the work on replicated values as if on tile 0, and only that tile's owner reports it.
        own = self._assignment.tiles
        report.printed += [Printed(superstep, tile, text) for tile, text in self._backend.printed if tile in own]
        self._backend.printed.clear()

    def _span(self, variable: Variable) -> slice:
        return variable.layout.span(self._assignment.tiles)

    def _speaks_for(self, variable: Variable) -> bool:
        """Every group has all of a replicated variable, so only the first gives it out."""
        return self._assignment.number == 0 or not variable.layout.replicated
