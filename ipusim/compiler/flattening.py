"""Lays the program tree out as a list of supersteps, jumps and host steps."""

import functools
import operator

from ipusim.compiler.executable import CountDown, Enter, Jump, Return, StartCount, Superstep
from ipusim.compiler.liveness import Liveness
from ipusim.compiler.traffic import TrafficCounter
from ipusim.ir.program import Branch, Call, Compute, Declare, Exchange, Graph, Repeat, Step, While


def flatten(graph: Graph, liveness: Liveness, traffic: TrafficCounter) -> tuple[list[Step], list[int]]:
    """The steps, and the variables that are live at each."""
    out = _Flattener(liveness, traffic)
    out.block(graph.main)
    out.steps.append(Return())
    out.live.append(liveness.at_end)
    starts: dict[int, int] = {}
    # The list of calls grows as the functions that they reach are laid out.
    for enter, function in out.calls:
        if function not in starts:
            starts[function] = len(out.steps)
            out.block(graph.functions[function])
            out.steps.append(Return())
            out.live.append(out.live[-1])
        enter.target = starts[function]
    return out.steps, out.live


class _Flattener:
    def __init__(self, liveness: Liveness, traffic: TrafficCounter) -> None:
        self.liveness, self.traffic = liveness, traffic
        self.steps: list[Step] = []
        self.live: list[int] = []
        self.calls: list[tuple[Enter, int]] = []
        self.phases: list[Declare | Compute | Exchange] = []

    def block(self, body: list[Step]) -> None:
        for step in body:
            if isinstance(step, Compute) and step.tiles is not None and any(map(_is_spread, self.phases)):
                self._end_superstep()
            if isinstance(step, Declare | Compute | Exchange):
                self.phases.append(step)
                if isinstance(step, Exchange):
                    self._end_superstep()
            else:
                self._end_run()
                self._control(step)
        self._end_run()

    def _control(self, step: Step) -> None:
        match step:
            case Branch():
                self._add(skip := Jump(0, step.condition), step)
                self.block(step.body)
                if step.otherwise:
                    self._add(over := Jump(0), step)
                    skip.target, skip = len(self.steps), over
                    self.block(step.otherwise)
                skip.target = len(self.steps)
            case While():
                head = len(self.steps)
                self.block(step.test)
                self._add(leave := Jump(0, step.condition), step)
                self.block(step.body)
                self._add(Jump(head), step)
                leave.target = len(self.steps)
            case Repeat():
                self._add(StartCount(step.count), step)
                head = len(self.steps)
                self._add(count := CountDown(0), step)
                self.block(step.body)
                self._add(Jump(head), step)
                count.target = len(self.steps)
            case Call():
                self._add(enter := Enter(0), step)
                self.calls.append((enter, step.function))
            case _:
                self._add(step, step)

    def _end_run(self) -> None:
        self._end_superstep()
        for declaration in self.phases:
            self._add(declaration, declaration)
        self.phases = []

    def _end_superstep(self) -> None:
        """Declarations at the end belong to what comes next."""
        work = [phase for phase in self.phases if not isinstance(phase, Declare)]
        if work:
            end = self.phases.index(work[-1]) + 1
            phases, self.phases = self.phases[:end], self.phases[end:]
            traffic = self.traffic.of(work[-1]) if isinstance(work[-1], Exchange) else None
            self._add(Superstep(tuple(phases), traffic), next(filter(_is_spread, work), work[-1]), *work)

    def _add(self, step: Step, origin: Step, *others: Step) -> None:
        step.stage, step.where = origin.stage, origin.where
        self.steps.append(step)
        self.live.append(functools.reduce(operator.or_, map(self.liveness.during, (origin, *others))))


def _is_spread(phase: Step) -> bool:
    return isinstance(phase, Compute) and phase.tiles is not None
