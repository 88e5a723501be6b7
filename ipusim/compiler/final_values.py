"""Which variables keep their values from a step to the end of the run, as factors do once they are made."""

from bisect import bisect_right
from collections import defaultdict
from functools import cached_property

from ipusim.compiler.executable import CountDown, Enter, Executable, Jump, Return, Superstep
from ipusim.compiler.liveness import bits
from ipusim.ir.program import Step, Variable


class FinalValues:
    """The answers for one executable. They are worked out when the first is asked for."""

    def __init__(self, executable: Executable) -> None:
        self._steps = executable.steps
        self._inputs = set(executable.inputs.values())

    def is_final(self, step: int, variable: Variable) -> bool:
        """Whether neither this step nor any that can follow it writes the variable.

        Inputs are left out, since what is learnt about one would not hold in the next run.
        """
        return variable not in self._inputs and not (self._written_later[step] >> variable.id) & 1

    @cached_property
    def _written_later(self) -> list[int]:
        """For each step, the set of variables that are written from there on."""
        written = [_writes(step) for step in self._steps]
        successors = _successors(self._steps)
        before: list[int] = []
        while written != before:
            before = list(written)
            for number in reversed(range(len(written))):
                for successor in successors[number]:
                    written[number] |= written[successor]
        return written


def _writes(step: Step) -> int:
    phases = step.phases if isinstance(step, Superstep) else (step,)
    return bits(variable for phase in phases for variable in phase.writes())


def _successors(steps: list[Step]) -> list[list[int]]:
    """The steps that can come next after each. A function can return to any of its callers."""
    after_calls: defaultdict[int, list[int]] = defaultdict(list)
    for number, step in enumerate(steps):
        if isinstance(step, Enter):
            after_calls[step.target].append(number + 1)
    # The main body comes first, and then each function's steps in one stretch.
    starts = [0, *sorted(after_calls)]

    def following(number: int, step: Step) -> list[int]:
        match step:
            case Return():
                return after_calls[starts[bisect_right(starts, number) - 1]]
            case Enter() | Jump(unless=None):
                return [step.target]
            case Jump() | CountDown():
                return [step.target, number + 1]
        return [number + 1]

    return [following(number, step) for number, step in enumerate(steps)]
