"""The program tree: variables, and steps over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ipusim.ir.code import NOWHERE, Const, Kernel, Location, buffers_written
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

    def __repr__(self) -> str:
        return f"{self.name}#{self.id}"

    def __hash__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variable) and other.id == self.id


@dataclass(eq=False)
class Step:
    stage: tuple[str, ...] = field(default=(), kw_only=True)
    where: Location = field(default=NOWHERE, kw_only=True)

    def reads(self) -> list[Variable]:
        return []

    def writes(self) -> list[Variable]:
        return []

    def bodies(self) -> list[list["Step"]]:
        return []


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
        written = buffers_written(self.kernel.body)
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
    count: Variable | int
    body: list[Step]

    def reads(self) -> list[Variable]:
        return [self.count] if isinstance(self.count, Variable) else []

    def bodies(self) -> list[list[Step]]:
        return [self.body]


@dataclass(eq=False)
class While(Step):
    """Run `test`, leave unless `condition` holds, run `body`, and start again."""

    test: list[Step]
    condition: Variable
    body: list[Step]

    def reads(self) -> list[Variable]:
        return [self.condition]

    def bodies(self) -> list[list[Step]]:
        return [self.test, self.body]


@dataclass(eq=False)
class Branch(Step):
    condition: Variable
    body: list[Step]
    otherwise: list[Step]

    def reads(self) -> list[Variable]:
        return [self.condition]

    def bodies(self) -> list[list[Step]]:
        return [self.body, self.otherwise]


@dataclass(eq=False)
class Call(Step):
    function: int


@dataclass
class Graph:
    """A whole traced program. `initial` holds arrays in storage order, or sources."""

    machine: Machine
    tiles: int
    main: list[Step] = field(default_factory=list)
    functions: list[list[Step]] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    initial: dict[Variable, np.ndarray | Source] = field(default_factory=dict)
    inputs: dict[str, Variable] = field(default_factory=dict)
    outputs: dict[str, Variable] = field(default_factory=dict)


def all_steps(body: list[Step]) -> Iterator[Step]:
    for step in body:
        yield step
        for inner in step.bodies():
            yield from all_steps(inner)


def with_bodies(step: Step, change: Callable[[list[Step]], list[Step]]) -> Step:
    """The step with `change` applied to the lists of steps directly in it."""
    names = [name for name in ("test", "body", "otherwise") if hasattr(step, name)]
    return replace(step, **{name: change(getattr(step, name)) for name in names}) if names else step  # type: ignore[arg-type]
