"""A compiled program. It is plain data, and knows nothing of tile groups."""

from dataclasses import dataclass, field

import numpy as np

from ipusim.compiler.traffic import Traffic
from ipusim.ir.program import Compute, Declare, Exchange, Step, Variable
from ipusim.machine import Machine


@dataclass(eq=False)
class Superstep(Step):
    """One round of compute, exchange and sync.

    `phases` lists the kernels in order, each after the declarations that it needs, and then any exchange. Besides
    kernels on replicated values, there is at most one.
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
        """The name of its kernel on distributed data, or else of its last kernel."""
        computes = self.computes
        if not computes:
            return "exchange"
        distributed = [compute for compute in computes if compute.tiles is not None]
        return (distributed or computes)[-1].kernel.name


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
    """A place in a run: the next step, the stack of counts and return addresses, and the supersteps done.

    With the memory, this is all that a run needs to go on.
    """

    step: int = 0
    stack: tuple[int, ...] = ()
    superstep: int = 0


@dataclass(frozen=True)
class MemoryUse:
    """A program's use of tile memory, in bytes.

    For each tile, `overhead` is its stack and code, and `peak` is that plus the most live data that it ever holds.
    For each step, `fullest` is the use of the tile that is fullest then.
    """

    overhead: np.ndarray
    peak: np.ndarray
    fullest: np.ndarray


@dataclass(frozen=True)
class Executable:
    """A compiled program: a flat list of steps, and where its variables lie.

    `live[s]` has bit v set if variable v needs its memory at step s. Variables with the same number in `slots` take
    turns in one piece of memory. `written` has those that any step writes.
    """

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
        slot_sizes = {slot: variable.nbytes for variable, slot in self.slots.items()}
        return sum(slot_sizes.values())

    def is_constant(self, variable: Variable) -> bool:
        """Whether a variable keeps throughout a run the value that it is given before it."""
        return variable.pinned and variable not in self.written

    def live_at(self, step: int) -> list[Variable]:
        """The variables that are in tile memory at a step."""
        live = self.live[step]
        return [variable for variable in self.slots if (live >> variable.id) & 1]
