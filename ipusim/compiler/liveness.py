"""Which variables need their memory at each step. A set of variables is an integer with one bit for each."""

from collections.abc import Iterable

from ipusim.ir.program import Branch, Call, Declare, Graph, Repeat, Step, Variable, While, all_steps


def bits(variables: Iterable[Variable]) -> int:
    return sum(1 << variable.id for variable in set(variables))


class Liveness:
    """A life starts at a declaration and ends at the last use. A function's steps see the needs of all its callers."""

    def __init__(self, graph: Graph) -> None:
        self._functions = graph.functions
        self._during: dict[Step, int] = {}
        self._entries: dict[tuple[int, int], int] = {}
        self._pinned = bits(variable for variable in graph.variables if variable.pinned)
        self.at_end = bits(graph.outputs.values()) | self._pinned
        self._before(graph.main, self.at_end)
        steps = (step for body in (graph.main, *graph.functions) for step in all_steps(body))
        self.written = {variable for step in steps for variable in step.writes()}

    def during(self, step: Step) -> int:
        return self._during.get(step, 0) | self._pinned

    def _before(self, body: list[Step], live: int) -> int:
        key = id(body), live
        if key not in self._entries:
            for step in reversed(body):
                after, live = live, self._before_step(step, live)
                self._during[step] = self._during.get(step, 0) | after | live
            self._entries[key] = live
        return self._entries[key]

    def _before_step(self, step: Step, after: int) -> int:
        own = bits(step.reads() + step.writes())
        match step:
            case Declare():
                return after & ~own
            case Call():
                return self._before(self._functions[step.function], after)
            case Branch():
                return self._before(step.body, after) | self._before(step.otherwise, after) | own
            case Repeat():
                around = after | self._before(step.body, 0)
                return self._before(step.body, around) | around | own
            case While():
                deciding = after | own | self._before(step.body, 0)
                head = self._before(step.test, deciding)
                self._before(step.body, head)
                self._during[step] = self._during.get(step, 0) | deciding
                return head
        return after | own
