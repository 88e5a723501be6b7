"""Writes LLVM IR as text.

Values, labels and types are all strings, such as `%v7`, `v8` and `i64`. A method that makes a value appends its
instruction and returns its name, so the order of the Python calls is the order of the code.
"""

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ipusim.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, TWOFLOAT32, DType

# Hints for `Function.loop`.
ROLLED = '!{!"llvm.loop.unroll.disable"}'
UNROLLED_TWICE = '!{!"llvm.loop.unroll.count", i32 2}'
ONE_AT_A_TIME = '!{!"llvm.loop.interleave.count", i32 1}'
NO_VECTORS = '!{!"llvm.loop.vectorize.width", i32 1}'

_LIKELY = '!prof !{!"branch_weights", i32 100000, i32 1}'
_FLOATS = {FLOAT16: "half", FLOAT32: "float", FLOAT64: "double", TWOFLOAT32: "float"}


def type_of(dtype: DType) -> str:
    """The type in a register; a twofloat32 takes two."""
    return "i1" if dtype is BOOL else _FLOATS.get(dtype, f"i{8 * dtype.itemsize}")


def literal(value: float, dtype: DType) -> str:
    """A constant, or one word of a twofloat32 constant."""
    if dtype is BOOL:
        return str(int(value))
    if not dtype.is_float:
        # LLVM's integers have no sign, and are written as the signed number with the same bits.
        return str(np.array(value, dtype.host).view(f"i{dtype.itemsize}"))
    if dtype is FLOAT16:
        return f"0xH{np.float16(value).view(np.uint16):04X}"
    # A float is written with the bits of the equal double.
    return "0x" + struct.pack(">d", value).hex()


class Function:
    """The body of a function, and the declarations that it needs. It shares those with a function `beside` it."""

    def __init__(self, beside: "Function | None" = None) -> None:
        # Variables are made at the start of the function, where LLVM can turn them into registers.
        self.prologue: list[str] = []
        self.lines: list[str] = []
        # A dict serves as a set that keeps its order, so that equal kernels have equal text.
        self.declarations: dict[str, None] = beside.declarations if beside else {}
        self._numbers: Iterator[int] = beside._numbers if beside else itertools.count()

    def text(self, header: str) -> str:
        """The definition of the function, without the declarations."""
        return "\n".join([f"define {header} {{", *self.prologue, *self.lines, "}"])

    def declare(self, text: str) -> None:
        """Add something that stands outside the function, unless it is there already."""
        self.declarations[text] = None

    def name(self) -> str:
        """A new name, for a label or a value."""
        return f"v{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        """Append an instruction that has no result."""
        self.lines.append(instruction)

    def let(self, instruction: str) -> str:
        """The result of an instruction."""
        result = f"%{self.name()}"
        self.lines.append(f"{result} = {instruction}")
        return result

    def variable(self, kind: str, initial: str = "zeroinitializer") -> str:
        """The address of a new variable on the stack. It gets its `initial` value once, when the function starts."""
        address = f"%{self.name()}"
        self.prologue.append(f"{address} = alloca {kind}")
        self.prologue.append(f"store {kind} {initial}, ptr {address}")
        return address

    def array(self, length: int, kind: str) -> str:
        """The address of a new array on the stack, aligned for vectors and not yet written."""
        address = f"%{self.name()}"
        self.prologue.append(f"{address} = alloca [{length} x {kind}], align 32")
        return address

    def call(self, kind: str, name: str, *args: str, attributes: str = "") -> str:
        """The result of a function from outside, or "" if its `kind` is void. An argument is a type and a value."""
        types = ", ".join(arg.rsplit(" ", 1)[0] for arg in args)
        self.declare(f"declare {kind} @{name}({types}) {attributes}")
        call = f"call {kind} @{name}({', '.join(args)})"
        if kind == "void":
            self.do(call)
            return ""
        return self.let(call)

    def at(self, base: str, kind: str, index: str | int) -> str:
        """The address of element `index` in an array of `kind`."""
        return self.let(f"getelementptr inbounds {kind}, ptr {base}, i64 {index}")

    def word(self, base: str, index: str | int, kind: str = "i64") -> str:
        """Element `index` of an array of 64-bit words, as a number or a `ptr`."""
        address = self.at(base, "i64", index)
        return self.let(f"load {kind}, ptr {address}")

    def set_word(self, base: str, index: str | int, value: str | int) -> None:
        """Write element `index` of an array of 64-bit words."""
        address = self.at(base, "i64", index)
        self.do(f"store i64 {value}, ptr {address}")

    def label(self, name: str) -> None:
        """Start a basic block. The one before it must have ended with a branch or a return."""
        self.lines.append(f"{name}:")

    def go_on_at(self, name: str) -> None:
        """End a basic block by falling through into a new one."""
        self.do(f"br label %{name}")
        self.label(name)

    @contextmanager
    def leave_unless(self, condition: str) -> Iterator[None]:
        """A rare way out of the function, taken if `condition` is false. Its block must end with a return."""
        stay = self.name()
        leave = self.name()
        self.do(f"br i1 {condition}, label %{stay}, label %{leave}, {_LIKELY}")
        self.label(leave)
        yield
        self.label(stay)

    @contextmanager
    def loop(self, start: str | int, stop: str | int, step: int = 1, hints: tuple[str, ...] = ()) -> Iterator[str]:
        """A loop over `range(start, stop, step)`. It gives the index, which has 64 bits."""
        counter = self.variable("i64")
        head = self.name()
        body = self.name()
        done = self.name()
        self.do(f"store i64 {start}, ptr {counter}")

        self.go_on_at(head)
        index = self.let(f"load i64, ptr {counter}")
        comparison = "slt" if step > 0 else "sgt"
        more = self.let(f"icmp {comparison} i64 {index}, {stop}")
        self.do(f"br i1 {more}, label %{body}, label %{done}")

        self.label(body)
        yield index
        following = self.let(f"add nsw i64 {index}, {step}")
        self.do(f"store i64 {following}, ptr {counter}")
        self.do(f"br label %{head}{self._loop_metadata(hints)}")
        self.label(done)

    def _loop_metadata(self, hints: tuple[str, ...]) -> str:
        """What follows a loop's last branch: the name of a node that lists itself and then the hints."""
        if not hints:
            return ""
        node = f"!{next(self._numbers)}"
        self.declare(f"{node} = distinct !{{{node}, {', '.join(hints)}}}")
        return f", !llvm.loop {node}"
