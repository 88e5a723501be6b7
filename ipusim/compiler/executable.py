"""A compiled program. It is plain data, and knows nothing of tile groups."""

from dataclasses import dataclass, field

import numpy as np

from ipusim.compiler.traffic import Traffic
from ipusim.ir.program import Compute, Declare, Exchange, Step, Variable
from ipusim.machine import Machine


@dataclass(eq=False)
class Superstep(Step):
    """Compute, exchange, sync. Besides work on replicated values, the compute phase runs at most one kernel.

    `phases` lists the kernels in order, each after the declarations that it needs, and then any exchange.
    """

    phases: tuple[Declare | Compute | Exchange, ...]
    traffic: Traffic | None = None

    @property
    def computes(self) -> list[Compute]:
        return [phase for phase in self.phases if isinstance(phase, Compute)]

    @property
    def exchange(self) -> Exchange | None:
        return next((phase for phase in self.phases if isinstance(phase, Exchange)), None)

    @property
    def name(self) -> str:
        computes = sorted(self.computes, key=lambda compute: compute.tiles is not None)
        return computes[-1].kernel.name if computes else "exchange"


@dataclass(eq=False)
class Jump(Step):
    """Continue at step `target`; with a condition, only if that is false."""

    target: int
    unless: Variable | None = None


@dataclass(eq=False)
class StartCount(Step):
    """Push a loop's count on the stack."""

    count: Variable | int


@dataclass(eq=False)
class CountDown(Step):
    """Take one off the count on the stack. If none is left, pop it and continue at `target`."""

    target: int


@dataclass(eq=False)
class Enter(Step):
    """Push the next step's number and continue at `target`."""

    target: int


@dataclass(eq=False)
class Return(Step):
    """Continue at the step on the stack. With an empty stack, the program has ended."""


@dataclass(frozen=True)
class Position:
    """With the memory, this is all that a run needs to go on."""

    step: int = 0
    stack: tuple[int, ...] = ()
    superstep: int = 0


@dataclass(frozen=True)
class MemoryUse:
    """Bytes on each tile: `overhead` for stack and code, and `peak` with the most live data that it ever holds.

    `fullest` gives, for each step, the bytes on the tile that is fullest then.
    """

    overhead: np.ndarray
    peak: np.ndarray
    fullest: np.ndarray


@dataclass(frozen=True)
class Executable:
    """`live[s]` has bit v set if variable v needs its memory at step s. Variables with one slot take turns in it."""

    machine: Machine
    tiles: int
    steps: list[Step]
    variables: list[Variable]
    live: list[int]
    slots: dict[Variable, int]
    written: set[Variable]
    inputs: dict[str, Variable]
    outputs: dict[str, Variable]
    memory: MemoryUse = field(repr=False)

    @property
    def data_bytes(self) -> int:
        """The host memory that all tiles' data takes."""
        return sum({slot: v.layout.size * v.dtype.itemsize for v, slot in self.slots.items()}.values())

    def is_constant(self, variable: Variable) -> bool:
        return variable.pinned and variable not in self.written

    def live_at(self, step: int) -> list[Variable]:
        return [variable for variable in self.slots if self.live[step] >> variable.id & 1]
