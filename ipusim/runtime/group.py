"""A tile group: it owns a range of tiles and runs windows of supersteps on them.

All groups walk the same steps by themselves, since only replicated values steer control flow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ipusim.backends import make_backend
from ipusim.backends.interface import Cancelled
from ipusim.compiler.executable import CountDown, Enter, Executable, Jump, Position, Return, StartCount, Superstep
from ipusim.errors import CodeletError
from ipusim.ir.program import Declare, Emit, Source, Variable
from ipusim.runtime.exchange import Courier, ExchangeActions, Exchanger, messages_of
from ipusim.runtime.mailboxes import SharedMemory, open_mailboxes
from ipusim.runtime.routes import Pair, Router, Topology
from ipusim.runtime.sram import Sram
from ipusim.runtime.store import Piece, Shelf
from ipusim.runtime.supersteps import ReadySuperstep, Tables, WorkTable

# A window also ends when it has buffered this much for the host. Each jump counts a little, so idle loops end too.
_BUFFER_BYTES = 1 << 24
_EVENT_BYTES = 256
_JUMP_BYTES = 16


@dataclass
class Report:
    """What happened in a window. Events carry the number of supersteps that were complete before them."""

    position: Position
    trace: list[int] = field(default_factory=list)
    tables: dict[int, WorkTable] = field(default_factory=dict)
    retired: list[int] = field(default_factory=list)
    emitted: list[tuple[int, int, list[bytes]]] = field(default_factory=list)
    printed: list[tuple[int, int, str]] = field(default_factory=list)
    error: Exception | None = None


class TileGroup:
    """Variables are named by their ids here, since these calls may cross processes."""

    def __init__(
        self, executable: Executable, topology: Topology, number: int, backend: str, checks: bool, shelf: Shelf
    ) -> None:
        self.executable, self.number, self.shelf = executable, number, shelf
        self.tiles = topology.tiles(number)
        self.backend = make_backend(backend, executable.machine.workers, checks)
        self.sram, self.router, self.tables = Sram(executable, self.tiles), Router(topology, number), Tables()
        self.capacities: dict[Pair, int] = {}
        for step in executable.steps:
            if isinstance(step, Superstep) and step.exchange:
                for pair, size in messages_of(step.exchange, self.router).items():
                    self.capacities[pair] = max(size, self.capacities.get(pair, 0))
        self._shared: SharedMemory | None = None
        self._ready: list[Any] = []
        self._stepped, self._started = 0, False

    def share(self) -> str:
        """As a node's leader, make its mailboxes."""
        self._shared = SharedMemory(self.capacities)
        return self._shared.path

    def prepare(self, mailboxes: str | None = None, courier: Courier | None = None) -> None:
        """Compile the kernels, and bind every step to this group's memory."""
        boxes = open_mailboxes(mailboxes, self.capacities) if mailboxes else {}
        exchanger = Exchanger(self.backend, self.router, boxes, self.sram.data)
        for number, step in enumerate(self.executable.steps):
            ready: Any = None
            if isinstance(step, Superstep):
                exchange = exchanger.actions(step.exchange, courier) if step.exchange else ExchangeActions([], None, [])
                ready = ReadySuperstep(number, step, self.sram, self.backend, exchange, self.tables)
            elif isinstance(step, Jump) and step.unless:
                ready = self.sram.data(step.unless).data
            elif isinstance(step, Emit) and all(variable.space == "tile" for variable in step.values):
                size = sum(variable.layout.size * variable.dtype.itemsize for variable in step.values)
                parts = [self.sram.data(v)[: 0 if v.layout.replicated and self.number else None] for v in step.values]
                ready = parts, size + _EVENT_BYTES
            elif isinstance(step, Declare) and step.out in self.executable.slots:
                actions = self.backend.declare(step.out, self.sram.data(step.out))
                ready = self.backend.chain(actions) if actions else None
            self._ready.append(ready)

    def restart(self) -> None:
        """Forget which tables the controller has seen."""
        if not self._started:
            self.sram.claim()
            self._started = True
        if self._shared:
            self._shared.forget_path()
            self._shared = None
        for ready in self._ready:
            if isinstance(ready, ReadySuperstep):
                ready.forget()

    def load(self, contents: dict[int, Sequence[Piece] | Source]) -> None:
        """Pieces are numbered from the start of this group's part."""
        for number, content in contents.items():
            variable = self.executable.variables[number]
            data = self.sram.data(variable)
            if not isinstance(content, Source):
                self.shelf.fill(content, data)
            elif len(data):
                content.fill(self.tiles, data)
            self.backend.chain(self.backend.declare(variable, data, loaded=True))()
            self.backend.forget(variable)

    def read(self, variable: int, start: int, stop: int) -> np.ndarray:
        return self.sram.data(self.executable.variables[variable])[start:stop].copy()

    def check_outputs(self) -> None:
        for name, variable in self.executable.outputs.items():
            self.backend.check_output(name, variable)

    def cancel(self) -> None:
        """Safe to call from another thread. The group cannot be used afterwards."""
        self.backend.cancelled[0] = 1

    def run(self, position: Position, supersteps: int) -> Report:
        """Go on until just before one superstep too many, a step that needs the controller, or the end."""
        report, steps, prepared, printed = Report(position), self.executable.steps, self._ready, self.backend.printed
        at, stack, trace, buffered = position.step, list(position.stack), report.trace, 0
        try:
            while buffered < _BUFFER_BYTES:
                step, ready = steps[at], prepared[at]
                if isinstance(step, Superstep):
                    if len(trace) == supersteps:
                        break
                    if ready.fixed is None:
                        trace.append(ready.run())
                    else:
                        ready.whole()
                        trace.append(ready.fixed)
                    if printed:
                        self._take_prints(report, position.superstep + len(trace))
                elif isinstance(step, Jump):
                    buffered += _JUMP_BYTES
                    if ready is None or not ready[0]:
                        at = step.target - 1
                elif isinstance(step, Emit) and ready:
                    report.emitted.append((position.superstep + len(trace), at, [part.tobytes() for part in ready[0]]))
                    buffered += ready[1]
                elif isinstance(step, CountDown):
                    stack[-1] -= 1
                    if stack[-1] < 0:
                        stack.pop()
                        at = step.target - 1
                elif isinstance(step, StartCount):
                    stack.append(int(self.sram.data(step.count)[0]) if isinstance(step.count, Variable) else step.count)
                elif isinstance(step, Enter):
                    stack.append(at)
                    at = step.target - 1
                elif isinstance(step, Return) and stack:
                    at = stack.pop()
                elif isinstance(step, Declare):
                    if ready:
                        ready()
                else:
                    break
                at += 1
        except (CodeletError, Cancelled) as error:
            report.error = error
        return self._finish(report, Position(at, tuple(stack), position.superstep + len(trace)))

    def run_phase(self, position: Position, phase: str) -> Report:
        """The "compute", "exchange" or "sync" of the superstep at this position, which only the sync moves on."""
        report, ready = Report(position), self._ready[position.step]
        try:
            if phase == "compute":
                self._stepped = ready.run(compute_only=True)
            elif phase == "exchange":
                ready.exchange()
            else:
                report.trace.append(self._stepped)
                position = Position(position.step + 1, position.stack, position.superstep + 1)
        except (CodeletError, Cancelled) as error:
            report.error = error
        return self._finish(report, position)

    def _take_prints(self, report: Report, superstep: int) -> None:
        report.printed += [(superstep, tile, text) for tile, text in self.backend.printed if tile in self.tiles]
        self.backend.printed.clear()

    def _finish(self, report: Report, position: Position) -> Report:
        self._take_prints(report, position.superstep + 1)
        report.position, report.tables, report.retired = position, self.tables.new, self.tables.retired
        self.tables.new, self.tables.retired = {}, []
        return report
