"""The program tree: variables, and steps over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

import numpy as np

from ipusim.ir.code import NOWHERE, Const, Kernel, Location
from ipusim.ir.layout import Blocks, Layout
from ipusim.ir.types import DType
from ipusim.machine import Machine


class Source(ABC):
    """Initial data that is built where it will live, so that no process needs all of it."""

    @abstractmethod
    def fill(self, tiles: range, out: np.ndarray) -> None:
        """Write the elements of these tiles into `out`, tile after tile, in the stored form of their type."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that differs between sources of different data."""


@dataclass(eq=False)
class Variable:
    """Storage on the tiles, or off them in `space` "host" or "remote".

    A `pinned` variable is set before a run: it has initial data, or is an input. A `persistent` one also keeps
    its value from one run to the next. A `parameter` holds a function's argument.

    Variables are equal if their `id` is, so that those read from a checkpoint stand for the program's own. Variables
    of different programs must therefore never be compared.
    """

    id: int
    name: str
    dtype: DType
    layout: Layout
    shape: tuple[int, ...]
    where: Location = NOWHERE
    space: Literal["tile", "host", "remote"] = "tile"
    pinned: bool = False
    persistent: bool = False
    parameter: bool = False

    @property
    def nbytes(self) -> int:
        """The size of one copy of all its elements."""
        return self.layout.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"{self.name}#{self.id}"

    def __hash__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variable) and other.id == self.id


@dataclass(eq=False)
class Step:
    """A node of the program tree. `reads` and `writes` leave out the steps nested in it."""

    # The fields that hold nested steps, in the order in which they run.
    BODIES: ClassVar[tuple[str, ...]] = ()

    stage: tuple[str, ...] = field(default=(), kw_only=True)
    where: Location = field(default=NOWHERE, kw_only=True)

    def reads(self) -> list[Variable]:
        return []

    def writes(self) -> list[Variable]:
        return []

    def bodies(self) -> list[list["Step"]]:
        return [getattr(self, name) for name in self.BODIES]


@dataclass(frozen=True)
class Read:
    """An operand of a `Map`: a tile's element i reads its element `i // repeat % period` (no modulo if period is 0)."""

    variable: Variable
    repeat: int = 1
    period: int = 0


@dataclass(eq=False)
class Map(Step):
    """One elementwise operator; or "cast" or "bitcast" to the type of `out`."""

    out: Variable
    op: str
    operands: tuple[Read | Const | bool | int | float, ...]

    def reads(self) -> list[Variable]:
        return [operand.variable for operand in self.operands if isinstance(operand, Read)]

    def writes(self) -> list[Variable]:
        return [self.out]


@dataclass(eq=False)
class Reduce(Step):
    """Fold all of `source` into a replicated scalar, or, with `per_tile`, into one element on each of its tiles."""

    out: Variable
    op: str
    source: Variable
    per_tile: bool = False

    def reads(self) -> list[Variable]:
        return [self.source]

    def writes(self) -> list[Variable]:
        return [self.out]


@dataclass(eq=False)
class Compute(Step):
    """Run a kernel on `tiles`; None means on every tile alike, over replicated arguments."""

    kernel: Kernel
    args: tuple[Variable, ...]
    tiles: np.ndarray | None

    def reads(self) -> list[Variable]:
        return list(self.args)

    def writes(self) -> list[Variable]:
        written = self.kernel.written
        return [arg for arg, buffer in zip(self.args, self.kernel.buffers, strict=True) if buffer in written]


@dataclass(frozen=True, eq=False)
class Copy:
    """With `halo`, the targets mirror their sources, and the checking mode reports reads after a source changed."""

    source: Variable
    target: Variable
    blocks: Blocks
    halo: bool = False


@dataclass(eq=False)
class Exchange(Step):
    copies: tuple[Copy, ...]

    def reads(self) -> list[Variable]:
        return [copy.source for copy in self.copies]

    def writes(self) -> list[Variable]:
        return [copy.target for copy in self.copies]


@dataclass(eq=False)
class Transfer(Step):
    """Copy between memories. The smaller side is copied whole, at `offset` rows of `row` elements into the other."""

    source: Variable
    target: Variable
    offset: Variable | int = 0
    row: int = 1

    def reads(self) -> list[Variable]:
        return [self.source] + ([self.offset] if isinstance(self.offset, Variable) else [])

    def writes(self) -> list[Variable]:
        return [self.target]


@dataclass(eq=False)
class Emit(Step):
    """Send a snapshot to host channel number `channel`, without waiting."""

    channel: int
    values: tuple[Variable, ...]
    shapes: tuple[tuple[int, ...], ...]

    def reads(self) -> list[Variable]:
        return list(self.values)


@dataclass(eq=False)
class HostCall(Step):
    """Wait while host channel number `channel` takes `values` and supplies `results`."""

    channel: int
    values: tuple[Variable, ...]
    shapes: tuple[tuple[int, ...], ...]
    results: tuple[Variable, ...] = ()

    def reads(self) -> list[Variable]:
        return list(self.values)

    def writes(self) -> list[Variable]:
        return list(self.results)


@dataclass(eq=False)
class ReadClock(Step):
    out: Variable

    def writes(self) -> list[Variable]:
        return [self.out]


@dataclass(eq=False)
class Declare(Step):
    """Start the life of a variable whose contents are undefined until written."""

    out: Variable

    def writes(self) -> list[Variable]:
        return [self.out]


@dataclass(eq=False)
class Repeat(Step):
    """Run `body` `count` times."""

    BODIES = ("body",)

    count: Variable | int
    body: list[Step]

    def reads(self) -> list[Variable]:
        return [self.count] if isinstance(self.count, Variable) else []


@dataclass(eq=False)
class While(Step):
    """Run `test`, leave unless `condition` holds, run `body`, and start again."""

    BODIES = ("test", "body")

    test: list[Step]
    condition: Variable
    body: list[Step]

    def reads(self) -> list[Variable]:
        return [self.condition]


@dataclass(eq=False)
class Branch(Step):
    """Run `body` if `condition` holds, and else `otherwise`."""

    BODIES = ("body", "otherwise")

    condition: Variable
    body: list[Step]
    otherwise: list[Step]

    def reads(self) -> list[Variable]:
        return [self.condition]


@dataclass(eq=False)
class Call(Step):
    """Run the graph's function with this number."""

    function: int


@dataclass
class Graph:
    """A whole traced program.

    `initial` holds arrays in storage order, or sources. `given` lists the variables among them that the user's own code
    made, and that are therefore the same whichever release traces the program.
    """

    machine: Machine
    tiles: int
    main: list[Step] = field(default_factory=list)
    functions: list[list[Step]] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    initial: dict[Variable, np.ndarray | Source] = field(default_factory=dict)
    inputs: dict[str, Variable] = field(default_factory=dict)
    outputs: dict[str, Variable] = field(default_factory=dict)
    given: list[Variable] = field(default_factory=list)

    def every_step(self) -> Iterator[Step]:
        """The steps of the main body and of all functions, with those nested in them."""
        for body in (self.main, *self.functions):
            yield from all_steps(body)


def all_steps(body: Iterable[Step], functions: Sequence[list[Step]] = ()) -> Iterator[Step]:
    """Each step, followed by those nested in it. Given the graph's `functions`, it enters each called one once."""
    entered: set[int] = set()

    def visit(steps: Iterable[Step]) -> Iterator[Step]:
        for step in steps:
            yield step
            for name in step.BODIES:
                yield from visit(getattr(step, name))
            if functions and isinstance(step, Call) and step.function not in entered:
                entered.add(step.function)
                yield from visit(functions[step.function])

    return visit(body)


def with_bodies(step: Step, change: Callable[[list[Step]], list[Step]]) -> Step:
    """The step with `change` applied to the lists of steps directly in it."""
    changed = {name: change(getattr(step, name)) for name in step.BODIES}
    return replace(step, **changed) if changed else step  # type: ignore[arg-type]


def variables_read(steps: Iterable[Step]) -> set[Variable]:
    return {variable for step in steps for variable in step.reads()}


def variables_written(steps: Iterable[Step]) -> set[Variable]:
    return {variable for step in steps for variable in step.writes()}
