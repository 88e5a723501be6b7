"""The controller: it issues windows of supersteps, and between them does what needs the host or remote memory."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ipusim.backends.interface import Cancelled
from ipusim.compiler.costs.pricing import transfer_cycles, transferred
from ipusim.compiler.executable import Executable, Position, Return, Superstep
from ipusim.errors import RunError
from ipusim.ir.program import Emit, HostCall, ReadClock, Source, Step, Transfer, Variable
from ipusim.options import RunOptions
from ipusim.runtime.crew import Crew, Phase, Report, Window
from ipusim.runtime.ledger import Accountant, Entry, Ledger
from ipusim.runtime.pace import Pace
from ipusim.runtime.store import Content, OffTileVariable, Piece, Store, join, shifted, split

WINDOW_SECONDS = 0.25
_PHASES: tuple[Phase, ...] = ("compute", "exchange", "sync")
# Its debug lines are what the dashboard shows as the controller's log.
log = logging.getLogger("ipusim.controller")


@dataclass(frozen=True)
class Message:
    """Stored values for the host, from the `Emit` or `HostCall` that is step number `step`, at this device time."""

    step: int
    values: Sequence[bytes | np.ndarray]
    cycles: int = 0


@dataclass
class Progress:
    """What the controller has done since it was last asked.

    `events` are messages and lines of text, in program order. A `question` must be answered before going on.
    """

    position: Position
    events: list[Message | str] = field(default_factory=list)
    question: Message | None = None
    paused: bool = False
    finished: bool = False
    error: Exception | None = None
    seconds: float = 0.0


class Controller:
    """The keeper of a run's position, its account of cycles, and its host and remote variables.

    Pieces of a tile variable are in storage order. Those of a host or remote variable are in row-major order.
    """

    def __init__(
        self, executable: Executable, crew: Crew, options: RunOptions, store: Store, notices: Sequence[str] = ()
    ) -> None:
        self.crew = crew
        # What the user should be told about how the crew was put together.
        self.notices = notices
        self.accountant = Accountant(executable)
        self._executable = executable
        self._store = store
        self._stepped = range(*options["step"] or (0, 0))
        self._pace = Pace(WINDOW_SECONDS, options["window"])
        self._position = Position()
        self._off_tile: defaultdict[Variable, OffTileVariable] = defaultdict(OffTileVariable)

    def begin(self, contents: Mapping[int, Content], position: Position, ledger: Ledger | None) -> None:
        """Start a run, or take one up again at `position`, after loading these variables."""
        self.crew.restart()
        for variable in [variable for variable in self._off_tile if not variable.pinned]:
            del self._off_tile[variable]
        self._position = position
        self.accountant = Accountant(self._executable, ledger)
        self.load(contents)

    def load(self, contents: Mapping[int, Content]) -> None:
        on_tiles = {}
        for number, content in contents.items():
            variable = self._executable.variables[number]
            if variable.space == "tile":
                on_tiles[number] = content
            else:
                assert not isinstance(content, Source)
                self._off_tile[variable] = OffTileVariable(content)
        if on_tiles:
            self.crew.load(on_tiles)

    def read(self, number: int, start: int = 0, stop: int | None = None) -> list[Piece]:
        """Positions `start` to `stop - 1` of a variable."""
        variable = self._executable.variables[number]
        stop = variable.layout.size if stop is None else stop
        if variable.space == "tile":
            return self.crew.read(number, start, stop)
        return self._off_tile[variable].read(start, stop)

    def advance(self, until: int | None = None) -> Progress:
        """Run for about as long as one window should take, but not past superstep `until`."""
        began = time.perf_counter()
        progress = Progress(self._position)
        while not (progress.finished or progress.question or progress.error):
            step = self._executable.steps[self._position.step]
            superstep = self._position.superstep
            progress.paused = isinstance(step, Superstep) and superstep == until
            if progress.paused or time.perf_counter() - began > WINDOW_SECONDS / 2:
                break
            if isinstance(step, Return) and not self._position.stack:
                progress.finished = True
            elif _needs_controller(step):
                self._do_host_step(step, progress)
            elif isinstance(step, Superstep) and superstep in self._stepped:
                self._run_by_phases(step, progress)
            else:
                self._run_window(self._window_size(until), progress)
        progress.position = self._position
        progress.seconds = time.perf_counter() - began
        return progress

    def answer(self, results: Sequence[Sequence[Piece]]) -> Position:
        """Give the pending host call its results, and move past it."""
        step = self._executable.steps[self._position.step]
        self.load({variable.id: pieces for variable, pieces in zip(step.writes(), results, strict=True)})
        assert isinstance(step, HostCall)
        self._charge(step)
        self._pass_step()
        return self._position

    def _window_size(self, until: int | None) -> int:
        """With none, a window only follows the control flow up to the next superstep."""
        superstep = self._position.superstep
        end = superstep + self._pace.supersteps
        if until is not None:
            end = min(end, until)
        if superstep < self._stepped.stop:
            end = min(end, max(self._stepped.start, superstep))
        return end - superstep

    def _run_window(self, supersteps: int, progress: Progress) -> None:
        first = self._position.superstep
        stage = "/".join(self._executable.steps[self._position.step].stage)
        name = f"supersteps {first}-{first + supersteps - 1} {stage}".strip() if supersteps else "control flow"
        began = time.perf_counter()
        report = self.crew.run(Window(name, self._position, supersteps, seconds=self._pace.time_limit))
        elapsed = time.perf_counter() - began
        self._take(report, progress)
        done = self._position.superstep - first
        self._pace.learn(done, report.seconds, elapsed)
        if done:
            last = first + done - 1
            log.debug("supersteps %d-%d: %.3f s; %d cycles so far", first, last, elapsed, self.accountant.cycles)

    def _run_by_phases(self, step: Superstep, progress: Progress) -> None:
        number = self._position.superstep
        for phase in _PHASES:
            kernel = f" {step.name}" if phase == "compute" and step.computes else ""
            report = self.crew.run(Window(f"superstep {number} {phase}{kernel}", self._position, phase=phase))
            entry = self._take(report, progress)
            if progress.error:
                return
        assert entry is not None
        line = (
            f"superstep {number} {step.name} ({'/'.join(step.stage) or step.where}): "
            f"compute {entry.compute} cycles, slowest tile {entry.slowest_tile}; "
            f"exchange {entry.exchange} cycles, {step.traffic.bytes if step.traffic else 0} bytes; "
            f"sync {entry.sync} cycles"
        )
        log.debug("%s", line)
        progress.events.append(line)

    def _take(self, report: Report, progress: Progress) -> Entry | None:
        """Enter a window in the account, and move past it. Gives the entry of its last superstep."""
        entry, times = self.accountant.enter(report)
        progress.events += _events(report, self._position.superstep, times)
        progress.error = RunError("The run was cancelled.") if isinstance(report.error, Cancelled) else report.error
        self._position = report.position
        return entry

    def _do_host_step(self, step: Step, progress: Progress) -> None:
        if isinstance(step, Transfer):
            progress.error = self._transfer(step)
        elif isinstance(step, ReadClock):
            self.load({step.out.id: split(self._store, np.array([self.accountant.cycles], np.int64))})
        else:
            values = [self._whole(variable) for variable in step.reads()]
            message = Message(self._position.step, values, self.accountant.cycles)
            if isinstance(step, HostCall):
                progress.question = message
            else:
                progress.events.append(message)
        if not (progress.error or progress.question):
            self._pass_step()

    def _transfer(self, step: Transfer) -> RunError | None:
        """The smaller side is copied whole, to or from a stretch of the larger."""
        source = step.source
        target = step.target
        small, large = sorted((source, target), key=lambda variable: variable.layout.size)
        row = int(self._whole(step.offset)[0]) if isinstance(step.offset, Variable) else step.offset
        start = row * step.row
        stop = start + small.layout.size
        if start < 0 or stop > large.layout.size:
            return RunError(
                f"{step.where}: a copy of {small.layout.size // step.row} rows at row {row} does not fit in "
                f"'{large.name}', which has {large.layout.size // step.row}. Check the offset."
            )

        pieces = shifted(self.read(source.id, start, stop), -start) if source == large else self.read(source.id)
        for side, reorder in ((source, source.layout.to_elements), (target, target.layout.to_storage)):
            if side.space == "tile" and side.layout.order is not None:
                pieces = split(self._store, reorder(join(self._store, pieces, side)))
        if target == large and target.space != "tile":
            self._off_tile[target].write(start, stop, shifted(pieces, start))
        else:
            self.load({target.id: pieces})
        self._charge(step)
        return None

    def _whole(self, variable: Variable) -> np.ndarray:
        return join(self._store, self.read(variable.id), variable)

    def _charge(self, step: Transfer | HostCall) -> None:
        machine = self._executable.machine
        moved = transferred(step, machine, self._executable.tiles)
        self.accountant.transfer(self._position.step, moved.size, transfer_cycles(moved, machine))

    def _pass_step(self) -> None:
        position = self._position
        self._position = Position(position.step + 1, position.stack, position.superstep)


def _needs_controller(step: Step) -> bool:
    if isinstance(step, Emit):
        return any(variable.space != "tile" for variable in step.values)
    return isinstance(step, Transfer | ReadClock | HostCall)


def _events(report: Report, first: int, times: np.ndarray) -> list[Message | str]:
    """A window's prints and messages in program order. `times[s]` is the device time after s of its supersteps.

    A superstep's prints come by tile, and before the messages that follow it. Groups may have run past a failure in
    another, and what they gave after it is dropped.
    """
    last = report.position.superstep
    events: list[tuple[int, float, Message | str]] = [line for line in report.printed if line.superstep <= last + 1]
    for _, (superstep, step, values) in sorted(report.emitted.items()):
        if superstep <= last:
            events.append((superstep, math.inf, Message(step, values, int(times[superstep - first]))))
    events.sort(key=lambda event: event[:2])
    return [event for _, _, event in events]
