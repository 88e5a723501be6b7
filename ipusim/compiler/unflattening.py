"""The loops, branches and functions that an executable's jumps stand for: the inverse of `flattening`."""

from collections import defaultdict
from dataclasses import dataclass

from ipusim.compiler.executable import CountDown, Enter, Jump, Return, StartCount
from ipusim.ir.program import Branch, Call, Repeat, Step, While


@dataclass(frozen=True)
class Outline:
    """An executable as a tree that `all_steps` can walk. The leaves are the executable's own steps."""

    main: list[Step]
    functions: list[list[Step]]


def unflatten(steps: list[Step]) -> Outline:
    # The main body comes first and then each function, and each ends with its only Return.
    returns = [number for number, step in enumerate(steps) if isinstance(step, Return)]
    starts = [0] + [number + 1 for number in returns[:-1]]
    reader = _Reader(steps, function_starts=starts[1:])
    main, *functions = map(reader.block, starts, returns)
    return Outline(main, functions)


class _Reader:
    """The recogniser of the patterns that `flattening` lists. Each method gives a step, and the number after it."""

    def __init__(self, steps: list[Step], function_starts: list[int]) -> None:
        self._steps = steps
        self._function_at = {start: function for function, start in enumerate(function_starts)}
        self._jumps_back_to: dict[int, list[int]] = defaultdict(list)
        for number, step in enumerate(steps):
            if isinstance(step, Jump) and step.target <= number:
                self._jumps_back_to[step.target].append(number)

    def block(self, start: int, stop: int) -> list[Step]:
        body: list[Step] = []
        while start < stop:
            step, start = self._next(start, stop)
            body.append(step)
        return body

    def _next(self, at: int, stop: int) -> tuple[Step, int]:
        # Two loops have one head if the test of one begins with the other. The outer one ends last.
        loop_ends = [end for end in self._jumps_back_to.get(at, ()) if end < stop]
        if loop_ends:
            return self._while(at, max(loop_ends))
        step = self._steps[at]
        if isinstance(step, StartCount):
            return self._repeat(step, at)
        if isinstance(step, Jump):
            return self._branch(step, at)
        if isinstance(step, Enter):
            return Call(self._function_at[step.target], stage=step.stage, where=step.where), at + 1
        return step, at + 1

    def _while(self, head: int, end: int) -> tuple[Step, int]:
        after = end + 1
        for at in range(head, end):
            leave = self._steps[at]
            if isinstance(leave, Jump) and leave.unless and leave.target == after:
                test = self.block(head, at)
                body = self.block(at + 1, end)
                return While(test, leave.unless, body, stage=leave.stage, where=leave.where), after
        raise AssertionError(f"The loop at step {head} has no way out.")

    def _repeat(self, start: StartCount, at: int) -> tuple[Step, int]:
        head = self._steps[at + 1]
        assert isinstance(head, CountDown)
        body = self.block(at + 2, head.target - 1)
        return Repeat(start.count, body, stage=start.stage, where=start.where), head.target

    def _branch(self, skip: Jump, at: int) -> tuple[Step, int]:
        assert skip.unless
        last = self._steps[skip.target - 1]
        # A jump backwards would be the end of a loop inside the body.
        if isinstance(last, Jump) and not last.unless and last.target >= skip.target:
            body_stop = skip.target - 1
            after = last.target
        else:
            body_stop = after = skip.target
        body = self.block(at + 1, body_stop)
        otherwise = self.block(skip.target, after)
        return Branch(skip.unless, body, otherwise, stage=skip.stage, where=skip.where), after
