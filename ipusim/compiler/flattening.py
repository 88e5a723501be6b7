"""The pass that lays the program tree out as a list of supersteps, jumps and host steps.

    Branch                       While                        Repeat
        Jump(A, unless=c)        A:  test                         StartCount(n)
        body                         Jump(B, unless=c)        A:  CountDown(B)
        Jump(B)                      body                         body
    A:  otherwise                    Jump(A)                      Jump(A)
    B:                           B:                           B:

A branch with no `otherwise` has no Jump(B). The main body comes first, and then each function that is called. Each of
these ends with a Return.
"""

from ipusim.compiler.executable import CountDown, Enter, Jump, Return, StartCount, Superstep
from ipusim.compiler.liveness import Liveness
from ipusim.compiler.traffic import TrafficCounter
from ipusim.ir.program import Branch, Call, Compute, Declare, Exchange, Graph, Repeat, Step, While

# The target of a forward jump, until the steps that it skips are laid out.
_NOT_YET_KNOWN = 0


def flatten(graph: Graph, liveness: Liveness, traffic: TrafficCounter) -> tuple[list[Step], list[int]]:
    """The steps, and the variables that are live at each."""
    flattener = _Flattener(liveness, traffic)
    flattener.add_program(graph)
    return flattener.steps, flattener.live


class _Flattener:
    def __init__(self, liveness: Liveness, traffic: TrafficCounter) -> None:
        self.steps: list[Step] = []
        self.live: list[int] = []
        self._liveness = liveness
        self._traffic = traffic
        self._calls: list[tuple[Enter, int]] = []
        # The phases of the superstep that is being gathered.
        self._phases: list[Declare | Compute | Exchange] = []

    def add_program(self, graph: Graph) -> None:
        self._add_body(graph.main)
        self._add_return(self._liveness.at_end)
        starts: dict[int, int] = {}
        # The list of calls grows as the functions that they reach are laid out.
        for enter, function in self._calls:
            if function not in starts:
                starts[function] = self._here
                self._add_body(graph.functions[function])
                self._add_return(self.live[-1])
            enter.target = starts[function]

    @property
    def _here(self) -> int:
        """The number that the next step will have."""
        return len(self.steps)

    def _add_body(self, body: list[Step]) -> None:
        for step in body:
            if isinstance(step, Declare | Compute | Exchange):
                self._add_phase(step)
            else:
                self._flush_phases()
                self._add_control(step)
        self._flush_phases()

    def _add_phase(self, phase: Declare | Compute | Exchange) -> None:
        """A superstep has at most one kernel on distributed data, and ends with its exchange if it has one."""
        if _is_distributed(phase) and any(map(_is_distributed, self._phases)):
            self._end_superstep()
        self._phases.append(phase)
        if isinstance(phase, Exchange):
            self._end_superstep()

    def _add_control(self, step: Step) -> None:
        match step:
            case Branch():
                self._add_branch(step)
            case While():
                self._add_while(step)
            case Repeat():
                self._add_repeat(step)
            case Call():
                enter = Enter(_NOT_YET_KNOWN)
                self._add(enter, origin=step)
                self._calls.append((enter, step.function))
            case _:
                self._add(step, origin=step)

    def _add_branch(self, branch: Branch) -> None:
        skip_body = Jump(_NOT_YET_KNOWN, unless=branch.condition)
        self._add(skip_body, origin=branch)
        self._add_body(branch.body)
        if not branch.otherwise:
            skip_body.target = self._here
            return
        skip_otherwise = Jump(_NOT_YET_KNOWN)
        self._add(skip_otherwise, origin=branch)
        skip_body.target = self._here
        self._add_body(branch.otherwise)
        skip_otherwise.target = self._here

    def _add_while(self, loop: While) -> None:
        head = self._here
        self._add_body(loop.test)
        leave = Jump(_NOT_YET_KNOWN, unless=loop.condition)
        self._add(leave, origin=loop)
        self._add_body(loop.body)
        self._add(Jump(head), origin=loop)
        leave.target = self._here

    def _add_repeat(self, loop: Repeat) -> None:
        self._add(StartCount(loop.count), origin=loop)
        head = self._here
        leave = CountDown(_NOT_YET_KNOWN)
        self._add(leave, origin=loop)
        self._add_body(loop.body)
        self._add(Jump(head), origin=loop)
        leave.target = self._here

    def _add_return(self, live: int) -> None:
        self.steps.append(Return())
        self.live.append(live)

    def _flush_phases(self) -> None:
        """End the superstep. Declarations that no work follows become steps of their own."""
        self._end_superstep()
        for declaration in self._phases:
            self._add(declaration, origin=declaration)
        self._phases = []

    def _end_superstep(self) -> None:
        work = [phase for phase in self._phases if not isinstance(phase, Declare)]
        if not work:
            return
        last = work[-1]
        # Declarations after the last work belong to what comes next.
        end = self._phases.index(last) + 1
        traffic = self._traffic.of(last) if isinstance(last, Exchange) else None
        superstep = Superstep(tuple(self._phases[:end]), traffic)
        self._phases = self._phases[end:]

        main_phase = next(filter(_is_distributed, work), last)
        self._add(superstep, origin=main_phase)
        for phase in work:
            self.live[-1] |= self._liveness.during(phase)

    def _add(self, step: Step, origin: Step) -> None:
        """Append a step that takes its stage, source line and live variables from a step of the tree."""
        step.stage = origin.stage
        step.where = origin.where
        self.steps.append(step)
        self.live.append(self._liveness.during(origin))


def _is_distributed(phase: Step) -> bool:
    """Whether this is a kernel on tiles' own data, rather than on replicated values."""
    return isinstance(phase, Compute) and phase.tiles is not None
