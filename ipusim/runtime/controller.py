"""The controller: it issues windows of supersteps, and between them does what needs the host or remote memory."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ipusim.backends.interface import Cancelled
from ipusim.compiler.costs.pricing import transfer_cycles
from ipusim.compiler.executable import Executable, Position, Return, Superstep
from ipusim.errors import RunError
from ipusim.ir.program import Emit, HostCall, ReadClock, Source, Transfer, Variable
from ipusim.runtime.crew import Crew
from ipusim.runtime.group import Report
from ipusim.runtime.ledger import Accountant, Entry, Ledger
from ipusim.runtime.store import Piece, bounded, overwritten, window

WINDOW_SECONDS = 0.25
_FIRST_WINDOW = 32
_log = logging.getLogger("ipusim.controller")

Content = Sequence[Piece] | Source


@dataclass(frozen=True)
class Message:
    """Stored values for the host, from the `Emit` or `HostCall` that is step number `step`, at this device time."""

    step: int
    values: list[Any]
    cycles: int = 0


@dataclass
class Progress:
    """`events` are messages and codelets' prints, in program order. A `question` must be answered before going on."""

    position: Position
    events: list[Message | str] = field(default_factory=list)
    question: Message | None = None
    paused: bool = False
    finished: bool = False
    error: Exception | None = None
    seconds: float = 0.0


class Controller:
    """Pieces of a tile variable are in storage order; those of a host or remote variable are in row-major order."""

    def __init__(self, executable: Executable, crew: Crew, window: int | None = None) -> None:
        self.executable, self.crew = executable, crew
        self.position = Position()
        self._groups = range(len(crew.topology.nodes))
        self._fixed_window, self._window = window, window or _FIRST_WINDOW
        self._store: dict[Variable, Sequence[Piece]] = {}
        self._accountant = Accountant(executable, len(self._groups))

    def prepare(self) -> None:
        self.crew.prepare()

    def begin(
        self, contents: dict[int, Content], position: Position | None = None, ledger: Ledger | None = None
    ) -> None:
        """Start a run, or take one up again at `position`, after loading these variables."""
        self.crew.call("restart", [()] * len(self._groups), "begin")
        self._store = {variable: pieces for variable, pieces in self._store.items() if variable.pinned}
        self.position, self._accountant = position or Position(), Accountant(self.executable, len(self._groups), ledger)
        self.load(contents)

    def load(self, contents: dict[int, Content]) -> None:
        shares: list[dict[int, Content]] = [{} for _ in self._groups]
        for number, content in contents.items():
            variable = self.executable.variables[number]
            if variable.space != "tile":
                assert not isinstance(content, Source)
                self._store[variable] = content
                continue
            for group, share in enumerate(shares):
                span = variable.layout.span(self.crew.topology.tiles(group))
                share[number] = content if isinstance(content, Source) else window(content, span.start, span.stop)
        if shares[0]:
            self.crew.call("load", [(share,) for share in shares], "load")

    def read(self, number: int, start: int = 0, stop: int | None = None) -> list[Piece]:
        """Positions `start` to `stop - 1` of a variable, numbered from zero."""
        variable, pieces = self.executable.variables[number], []
        stop = variable.layout.size if stop is None else stop
        if variable.space != "tile":
            return window(self._store.get(variable, ()), start, stop)
        for group in self._groups[:1] if variable.layout.replicated else self._groups:
            span = variable.layout.span(self.crew.topology.tiles(group))
            for a, b in bounded(max(span.start, start), min(span.stop, stop), variable.dtype.itemsize):
                pieces.append(
                    Piece(a - start, b - start, self.crew.read(group, number, a - span.start, b - span.start))
                )
        return pieces

    def check_outputs(self) -> None:
        self.crew.call("check_outputs", [()] * len(self._groups), "check outputs")

    def cycles(self) -> int:
        return self._accountant.cycles

    def ledger(self) -> Ledger:
        return self._accountant.ledger()

    def advance(self, until: int | None = None, stepped: tuple[int, int] = (0, 0)) -> Progress:
        """Run for about one window, but not past superstep `until`. Those in the range `stepped` go phase by phase."""
        progress, began = Progress(self.position), time.perf_counter()
        while not (progress.finished or progress.question or progress.error):
            step, number = self.executable.steps[self.position.step], self.position.superstep
            progress.paused = isinstance(step, Superstep) and number == until
            if progress.paused or time.perf_counter() - began > WINDOW_SECONDS / 2:
                break
            if isinstance(step, Return) and not self.position.stack:
                progress.finished = True
            elif isinstance(step, Transfer | ReadClock | HostCall) or (
                isinstance(step, Emit) and any(variable.space != "tile" for variable in step.values)
            ):
                self._host_step(step, progress)
            elif stepped[0] <= number < stepped[1] and isinstance(step, Superstep):
                self._step(step, progress)
            else:
                edges = [until, max(stepped[0], number) if number < stepped[1] else None]
                self._run_window(min([self._window, *(edge - number for edge in edges if edge is not None)]), progress)
        progress.position, progress.seconds = self.position, time.perf_counter() - began
        return progress

    def answer(self, results: Sequence[Sequence[Piece]]) -> Position:
        """Give the pending host call its results, and move past it."""
        step = self.executable.steps[self.position.step]
        self.load({variable.id: pieces for variable, pieces in zip(step.writes(), results, strict=True)})
        self._pass_step("host", step.reads() + step.writes())
        return self.position

    def _run_window(self, supersteps: int, progress: Progress) -> None:
        first, stage = self.position.superstep, "/".join(self.executable.steps[self.position.step].stage)
        name = f"supersteps {first}-{first + supersteps - 1} {stage}".strip() if supersteps else "control flow"
        began = time.perf_counter()
        self._issue("run", supersteps, name, progress)
        if self.position.superstep > first:
            seconds = time.perf_counter() - began
            _log.info(
                "supersteps %d-%d: %.3f s; %d cycles so far", first, self.position.superstep - 1, seconds, self.cycles()
            )
        if not self._fixed_window and (done := self.position.superstep - first):
            fitting = done * WINDOW_SECONDS / (time.perf_counter() - began)
            self._window = max(1, int(min(fitting, 8 * max(done, self._window // 8))))

    def _step(self, step: Superstep, progress: Progress) -> None:
        number, entry = self.position.superstep, None
        for phase in ("compute", "exchange", "sync"):
            if not progress.error:
                name = f"superstep {number} {phase}" + (f" {step.name}" if phase == "compute" and step.computes else "")
                entry = self._issue("run_phase", phase, name, progress)
        if entry:
            line = (
                f"superstep {number} {step.name} ({'/'.join(step.stage) or step.where}): "
                f"compute {entry.compute} cycles, slowest tile {entry.slowest_tile}; "
                f"exchange {entry.exchange} cycles, {step.traffic.bytes if step.traffic else 0} bytes; "
                f"sync {entry.sync} cycles"
            )
            _log.info("%s", line)
            progress.events.append(line)

    def _issue(self, method: str, argument: Any, name: str, progress: Progress) -> Entry | None:
        reports: list[Report] = self.crew.call(method, [(self.position, argument)] * len(self._groups), name)
        failed = [report for report in reports if report.error and not isinstance(report.error, Cancelled)]
        last = min(failed, key=lambda report: report.position.superstep, default=reports[0])
        if failed or any(report.error for report in reports):
            progress.error = last.error if failed else RunError("The run was cancelled.")
        complete = min(len(report.trace) for report in reports)
        for group, report in enumerate(reports):
            self._accountant.learn(group, report.tables)
        entry = self._accountant.enter([report.trace[:complete] for report in reports])
        for group, report in enumerate(reports):
            self._accountant.retire(group, report.retired)
        progress.events += _in_order(reports, self.position.superstep, last.position.superstep, self._accountant.times)
        self.position = last.position
        return entry

    def _host_step(self, step: Transfer | ReadClock | HostCall | Emit, progress: Progress) -> None:
        if isinstance(step, Transfer):
            try:
                self._transfer(step)
            except RunError as error:
                progress.error = error
        elif isinstance(step, ReadClock):
            self.load({step.out.id: [Piece(0, 1, np.array([self._accountant.cycles], np.int64))]})
            self._pass_step()
        else:
            values = [self.crew.shelf.join(self.read(v.id), v) for v in step.values]
            message = Message(self.position.step, values, self.cycles())
            if isinstance(step, HostCall):
                progress.question = message
            else:
                progress.events.append(message)
                self._pass_step()

    def _transfer(self, step: Transfer) -> None:
        source, target, shelf = step.source, step.target, self.crew.shelf
        small, large = sorted((source, target), key=lambda variable: variable.layout.size)
        size, offset = small.layout.size, step.offset
        row = int(shelf.join(self.read(offset.id), offset)[0]) if isinstance(offset, Variable) else offset
        start = row * step.row
        if start < 0 or start + size > large.layout.size:
            raise RunError(
                f"{step.where}: a copy of {size // step.row} rows at row {row} does not fit in '{large.name}', "
                f"which has {large.layout.size // step.row}. Check the offset."
            )
        pieces = self.read(source.id, start, start + size) if source == large else self.read(source.id)
        for side, reorder in ((source, source.layout.to_elements), (target, target.layout.to_storage)):
            if side.space == "tile" and side.layout.order is not None:
                pieces = shelf.split(reorder(shelf.join(pieces, side)))
        if target.space != "tile" and target == large:
            pieces = overwritten(self._store.get(target, ()), start, start + size, pieces)
        self.load({target.id: pieces})
        self._pass_step("host" if "host" in (source.space, target.space) else "remote", [small])

    def _pass_step(self, memory: str | None = None, moved: Sequence[Variable] = ()) -> None:
        if memory:
            size = sum(variable.layout.size * variable.dtype.itemsize for variable in moved)
            self._accountant.transfer(self.position.step, size, transfer_cycles(size, memory, self.executable.machine))
        self.position = Position(self.position.step + 1, self.position.stack, self.position.superstep)


def _in_order(reports: list[Report], first: int, last: int, times: np.ndarray) -> list[Message | str]:
    """A superstep's prints come by tile, and before the messages that follow it. None is from past superstep `last`."""
    events: list[tuple[int, float, Message | str]] = [
        event for r in reports for event in r.printed if event[0] <= last + 1
    ]
    for parts in zip(*(report.emitted for report in reports), strict=False):
        superstep, step, _ = parts[0]
        if superstep <= last:
            values = [b"".join(pieces) for pieces in zip(*(part[2] for part in parts), strict=True)]
            events.append((superstep, np.inf, Message(step, values, int(times[superstep - first]))))
    return [event[2] for event in sorted(events, key=lambda event: event[:2])]
