"""Which variables need their memory at each step.

A set of variables is an integer with one bit for each: 0b101 holds the variables numbered 0 and 2.
"""

from collections.abc import Iterable

import numpy as np

from ipusim.ir.program import Branch, Call, Declare, Graph, Repeat, Step, Variable, While


def bits(variables: Iterable[Variable]) -> int:
    return sum(1 << variable.id for variable in set(variables))


def as_table(sets: list[int], variables: int) -> np.ndarray:
    """A row of zeros and ones for each set, with a column for each variable."""
    width = variables // 8 + 1
    packed = b"".join(each.to_bytes(width, "little") for each in sets)
    rows = np.frombuffer(packed, np.uint8).reshape(-1, width)
    return np.unpackbits(rows, axis=1, count=variables, bitorder="little")


class Liveness:
    """The live variables of a graph's steps, found by walking backwards from its end.

    A life starts at a declaration and ends at the last use. A function's steps see the needs of all its callers.
    """

    def __init__(self, graph: Graph) -> None:
        self._functions = graph.functions
        self._during: dict[Step, int] = {}
        # Loops walk their bodies twice, so without these answers a nest of them would take exponential time.
        self._known: dict[tuple[int, int], int] = {}
        self._pinned = bits(variable for variable in graph.variables if variable.pinned)
        self.at_end = bits(graph.outputs.values()) | self._pinned
        self._before_body(graph.main, self.at_end)

    def during(self, step: Step) -> int:
        return self._during.get(step, 0) | self._pinned

    def _before_body(self, body: list[Step], after: int) -> int:
        """What is live before a body, given what is live after it."""
        question = id(body), after
        if question not in self._known:
            for step in reversed(body):
                before = self._before_step(step, after)
                self._mark_live(step, before | after)
                after = before
            self._known[question] = after
        return self._known[question]

    def _before_step(self, step: Step, after: int) -> int:
        own = bits(step.reads() + step.writes())
        match step:
            case Declare():
                return after & ~own
            case Call():
                return self._before_body(self._functions[step.function], after)
            case Branch():
                return self._before_body(step.body, after) | self._before_body(step.otherwise, after) | own
            case Repeat():
                # After a pass comes another pass, or else what follows the loop.
                between_passes = after | self._needs_of(step.body)
                return self._before_body(step.body, between_passes) | between_passes | own
            case While():
                # After the test comes the body, or else what follows the loop. After the body comes the test.
                after_test = after | own | self._needs_of(step.body)
                before_test = self._before_body(step.test, after_test)
                self._before_body(step.body, before_test)
                self._mark_live(step, after_test)
                return before_test
        # A write may be partial, so it does not end the need for the old contents. Only a declaration does.
        return after | own

    def _needs_of(self, body: list[Step]) -> int:
        """The variables that a body uses but does not declare."""
        return self._before_body(body, 0)

    def _mark_live(self, step: Step, live: int) -> None:
        self._during[step] = self._during.get(step, 0) | live
