"""The cycles of a program's steps, as far as they are known before it runs."""

from typing import NamedTuple

import numpy as np

from ipusim.compiler.costs import pricing
from ipusim.compiler.costs.counters import add_counters
from ipusim.compiler.executable import Executable, Superstep
from ipusim.compiler.rehearsal import rehearse
from ipusim.compiler.unflattening import Outline
from ipusim.errors import InputError, IpusimError
from ipusim.ir.program import Branch, Call, Compute, HostCall, Repeat, Source, Step, Transfer, Variable, While
from ipusim.launch.estimates import WorkCounter

InitialData = dict[Variable, np.ndarray | Source]


class Span(NamedTuple):
    """The fewest and the most cycles that something takes. They differ if it has branches."""

    least: int
    most: int

    def __str__(self) -> str:
        return f"{self.most:,}" if self.least == self.most else f"{self.least:,} to {self.most:,}"


_FREE = Span(0, 0)


class Cycles:
    """The prices of steps and of whole bodies. None stands for cycles that only a run can tell."""

    def __init__(self, executable: Executable, outline: Outline, initial: InitialData) -> None:
        self._machine = executable.machine
        self._tiles = executable.tiles
        self._functions = outline.functions
        self._constants = {variable for variable in initial if executable.is_constant(variable)}
        self._counter = WorkCounter(executable, initial)
        self._known: dict[Step, Span | None] = {}
        # Counting a codelet checks its indices too, and so may show that a superstep cannot run.
        self.failures: dict[Superstep, str] = {}

    def of_body(self, body: list[Step]) -> Span | None:
        least = most = 0
        for step in body:
            span = self.of(step)
            if span is None:
                return None
            least += span.least
            most += span.most
        return Span(least, most)

    def of(self, step: Step) -> Span | None:
        if step not in self._known:
            self._known[step] = self._price(step)
        return self._known[step]

    def exchange(self, step: Superstep) -> int:
        return pricing.exchange_cycles(step.traffic, self._machine)

    def sync(self, step: Superstep) -> int:
        return pricing.sync_cycles(step.traffic, self._machine)

    def moved(self, step: Transfer | HostCall) -> pricing.Moved:
        return pricing.transferred(step, self._machine, self._tiles)

    def steering(self, compute: Compute) -> list[Variable]:
        """The arguments that decide a kernel's loops and branches, and whose values only a run can tell."""
        kernel = compute.kernel
        counted = add_counters(kernel, self._machine)
        buffers = set(kernel.buffers)
        if rehearse(kernel.body, counted, constant=buffers) is None:
            # No argument is to blame, as in a codelet that prints.
            return []
        return [
            variable
            for variable, buffer in zip(compute.args, kernel.buffers, strict=True)
            if variable not in self._constants and rehearse(kernel.body, counted, constant=buffers - {buffer}) is None
        ]

    def _price(self, step: Step) -> Span | None:
        match step:
            case Superstep():
                compute = self._compute(step)
                if compute is None:
                    return None
                cycles = compute + self.exchange(step) + self.sync(step)
                return Span(cycles, cycles)
            case Transfer() | HostCall():
                cycles = pricing.transfer_cycles(self.moved(step), self._machine)
                return Span(cycles, cycles)
            case Call():
                return self.of_body(self._functions[step.function])
            case Branch():
                taken = self.of_body(step.body)
                skipped = self.of_body(step.otherwise)
                if taken is None or skipped is None:
                    return None
                return Span(min(taken.least, skipped.least), max(taken.most, skipped.most))
            case Repeat(count=int(count)):
                one_pass = self.of_body(step.body) if count > 0 else _FREE
                return None if one_pass is None else Span(count * one_pass.least, count * one_pass.most)
            case Repeat() | While():
                return None
        return _FREE

    def _compute(self, step: Superstep) -> int | None:
        """The slowest tile's cycles."""
        try:
            work = self._counter.work(step)
        except InputError:
            return None
        except IpusimError as error:
            self.failures[step] = str(error)
            return None
        return int(pricing.compute_cycles(work, self._machine).max())
