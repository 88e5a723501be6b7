"""The codelet IR: typed three-address code with structured control flow, over one tile's buffers.

The primitive operations, with what they do where hardware or LLVM leave it open:

- `copy`, `select`, `bitcast`, `tile_id`; `pair`, `hi` and `lo` build and split a twofloat32, whose arithmetic is
  written out in float32 operations.
- `cast`: integers wrap; floats round to nearest; float to integer truncates and saturates, and NaN gives 0.
- `add`, `sub`, `mul`, `neg`, `abs`: integers wrap. Nothing is fused or reassociated.
- `offset`, `stride`, `row_of`, `column_of`: sum, product, quotient and remainder in an address that cannot wrap.
- `floordiv`, `mod` (integers): as in Python; a zero divisor gives 0.
- `min`, `max`: NaN if either is NaN; of two equal values, the second.
- `shl`, `shr`: a count outside 0 to width - 1 shifts every bit out. `shr` extends the sign of a signed type.
- `div`, `sqrt`, `floor`, `ceil`, `trunc`, `rint`, comparisons, `and`, `or`, `xor`, `not`, `popcount`, `clz`.
- `LIBRARY_FUNCTIONS` call the host's C library. float16 is computed in float32 and rounded back.
"""

import linecache
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from ipusim.ir.types import DType

COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
LIBRARY_FUNCTIONS = frozenset(
    "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh cbrt erf "
    "pow atan2 hypot fmod".split()
)
REDUCTION_LANES = 4
# How a codelet would be written for a real tile. It decides the price, and never the values.
Style = Literal["plain", "vectors", "assembly"]
_PACKAGE_PARENT = str(Path(__file__).parents[2])


class Location(NamedTuple):
    """A line of Python source."""

    file: str
    line: int

    def shortened(self) -> "Location":
        """ipusim's own files are named from the package down, and others from the working directory if in it."""
        package = os.path.join(_PACKAGE_PARENT, "ipusim", "")
        base = _PACKAGE_PARENT if self.file.startswith(package) else os.getcwd()
        return Location(self.file.removeprefix(os.path.join(base, "")), self.line)

    def text(self) -> str:
        """The source on the line, or nothing if its file cannot be read."""
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


NOWHERE = Location("<generated>", 0)


@dataclass(frozen=True, slots=True)
class Reg:
    """A register. Unless `mutable`, it is set once, before all its uses. Mutable ones start at zero."""

    id: int
    dtype: DType
    mutable: bool = False

    def __repr__(self) -> str:
        return f"{'$' if self.mutable else '%'}{self.id}:{self.dtype.value}"


@dataclass(frozen=True, slots=True)
class Const:
    value: bool | int | float
    dtype: DType


Atom = Reg | Const


@dataclass(frozen=True, slots=True)
class Buffer:
    """A tile's part of argument number `id`, all of a replicated argument, or an array on the stack.

    Buffers with one `extent` have equal sizes on every tile. `size` is for the kinds whose size is the same everywhere.
    """

    id: int
    dtype: DType
    kind: Literal["tile", "replicated", "local"]
    size: int = 0
    extent: int = 0


@dataclass(slots=True)
class Statement:
    # Left out of the repr, which keys the kernel cache.
    where: Location = field(default=NOWHERE, repr=False, kw_only=True)


Block = list[Statement]


@dataclass(slots=True)
class Op(Statement):
    out: Reg
    op: str
    args: tuple[Atom, ...]


@dataclass(slots=True)
class Size(Statement):
    """The number of rows, each of `row` elements, that this tile has in a buffer."""

    out: Reg
    buffer: Buffer
    row: int = 1


@dataclass(slots=True)
class Load(Statement):
    """`input` names the read-only argument, if any, through which a codelet reads."""

    out: Reg
    buffer: Buffer
    index: Atom
    input: str = field(default="", repr=False)


@dataclass(slots=True)
class Store(Statement):
    buffer: Buffer
    index: Atom
    value: Atom


@dataclass(slots=True)
class Clear(Statement):
    """Declare a local array, filled with zeros."""

    buffer: Buffer


@dataclass(slots=True)
class Check(Statement):
    """Stop the run unless 0 <= index < bound. With no buffer it is an assertion, and `label` is its message."""

    buffer: Buffer | None
    index: Atom
    bound: Atom
    label: str = field(default="", repr=False)


@dataclass(slots=True)
class Print(Statement):
    args: tuple[Atom, ...]
    template: str = field(default="", repr=False)


@dataclass(slots=True)
class MatrixMultiply(Statement):
    """The matrix unit: C (m by n) is set to, or increased by, A (m by k) times B (k by n), all row-major.

    Each element is a float32 sum in ascending k that starts from C or from zero. Each product is rounded to float32
    before it is added, and the sum to C's type at the end. `args` are the offsets of C, A and B, then m, n and k.
    """

    c: Buffer
    a: Buffer
    b: Buffer
    args: tuple[Atom, ...]
    accumulate: bool


@dataclass(slots=True)
class If(Statement):
    condition: Atom
    body: Block
    otherwise: Block


@dataclass(slots=True)
class For(Statement):
    """`for out in range(start, stop, step)`.

    With role "share", each worker runs its own contiguous part. Role "lanes" marks a loop that the host should run as
    vectors.
    """

    out: Reg
    start: Atom
    stop: Atom
    step: int
    body: Block
    role: Literal["plain", "share", "lanes"] = "plain"


@dataclass(slots=True)
class Loop(Statement):
    """Repeat until an `Exit`."""

    body: Block


@dataclass(slots=True)
class Scope(Statement):
    label: int
    body: Block


@dataclass(slots=True)
class Exit(Statement):
    """Continue after the enclosing scope with this label."""

    label: int


@dataclass(slots=True)
class Workers(Statement):
    """Run the body on every worker, with its number in `out`, and wait for all: a worker barrier."""

    out: Reg
    body: Block


class Fold(NamedTuple):
    out: Reg
    op: str
    value: Atom


@dataclass(slots=True)
class Spread(Statement):
    """Independent iterations 0 to count - 1 of straight-line code, spread over the workers.

    Each fold reduces one value per iteration, in an order that is the same everywhere. Iteration i goes to lane
    i % REDUCTION_LANES of worker (i // REDUCTION_LANES) % workers, and a lane folds its values in ascending i. Then
    each worker's lanes are folded in order, and then the workers in order.
    """

    out: Reg
    count: Atom
    body: Block
    folds: tuple[Fold, ...] = ()


@dataclass(slots=True)
class Poll(Statement):
    """Leave the kernel if the run was cancelled."""


@dataclass(slots=True)
class Tally(Statement):
    """Report how often this tile ran each basic block."""

    args: tuple[Atom, ...]


@dataclass(frozen=True)
class Kernel:
    name: str
    buffers: tuple[Buffer, ...]
    body: Block
    style: Style = "plain"

    @cached_property
    def written(self) -> set[Buffer]:
        return buffers_written(self.body)


_WITH_ONE_BLOCK = (For, Loop, Scope, Workers, Spread)
_WITH_BLOCKS = (If, *_WITH_ONE_BLOCK)


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    """The blocks directly in a statement."""
    if isinstance(statement, If):
        return statement.body, statement.otherwise
    return (statement.body,) if isinstance(statement, _WITH_ONE_BLOCK) else ()


def walk(block: Block) -> list[Statement]:
    """Each statement, followed by those nested in it."""
    statements = []
    for statement in block:
        statements.append(statement)
        if isinstance(statement, _WITH_BLOCKS):
            for inner in blocks_of(statement):
                statements += walk(inner)
    return statements


def rebuilt(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    """The statement with `change` applied to the blocks directly in it."""
    if isinstance(statement, If):
        return replace(statement, body=change(statement.body), otherwise=change(statement.otherwise))
    if isinstance(statement, _WITH_ONE_BLOCK):
        return replace(statement, body=change(statement.body))
    return statement


def first_free_id(block: Block) -> int:
    """A number above those of all the block's registers, arrays and scopes."""
    taken = [0]
    for statement in walk(block):
        taken += [register.id for register in outputs_of(statement) + inputs_of(statement)]
        if isinstance(statement, Clear):
            taken.append(statement.buffer.id)
        elif isinstance(statement, Scope):
            taken.append(statement.label)
    return max(taken) + 1


def inputs_of(statement: Statement) -> list[Reg]:
    """The registers that a statement itself reads."""
    if isinstance(statement, Op):  # Most statements are, and every pass asks.
        return [atom for atom in statement.args if isinstance(atom, Reg)]
    atoms = [getattr(statement, name, None) for name in _INPUT_FIELDS]
    atoms += [*getattr(statement, "args", ()), *(fold.value for fold in getattr(statement, "folds", ()))]
    return [atom for atom in atoms if isinstance(atom, Reg)]


def outputs_of(statement: Statement) -> list[Reg]:
    """The registers that a statement itself sets."""
    own = [statement.out] if hasattr(statement, "out") else []
    return own + [fold.out for fold in getattr(statement, "folds", ())]


def buffers_read(block: Block) -> set[Buffer]:
    read: set[Buffer] = set()
    for statement in walk(block):
        if isinstance(statement, Load):
            read.add(statement.buffer)
        elif isinstance(statement, MatrixMultiply):
            read |= {statement.a, statement.b}
            if statement.accumulate:
                read.add(statement.c)
    return read


def buffers_written(block: Block) -> set[Buffer]:
    written: set[Buffer] = set()
    for statement in walk(block):
        if isinstance(statement, (Store, Clear)):
            written.add(statement.buffer)
        elif isinstance(statement, MatrixMultiply):
            written.add(statement.c)
    return written


def escapes(block: Block) -> bool:
    """Whether control can leave the block other than at its end."""
    exits = {s.label for s in walk(block) if isinstance(s, Exit)}
    return bool(exits and exits - {s.label for s in walk(block) if isinstance(s, Scope)})


_INPUT_FIELDS = ("index", "value", "bound", "condition", "start", "stop", "count")
