"""Writes LLVM IR as text."""

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ipusim.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, TWOFLOAT32, DType

_FLOATS = {FLOAT16: "half", FLOAT32: "float", FLOAT64: "double", TWOFLOAT32: "float"}


def type_of(dtype: DType) -> str:
    """The type in a register; a twofloat32 takes two."""
    return "i1" if dtype is BOOL else _FLOATS.get(dtype, f"i{8 * dtype.itemsize}")


def literal(value: float, dtype: DType) -> str:
    if not dtype.is_float:
        return str(int(value)) if dtype is BOOL else str(np.array(value, dtype.host).view(f"i{dtype.itemsize}"))
    if dtype is FLOAT16:
        return f"0xH{np.float16(value).view(np.uint16):04X}"
    return "0x" + struct.pack(">d", value).hex()


class Function:
    """The body of a function, and the declarations that it needs. It shares those with a function `beside` it."""

    def __init__(self, beside: "Function | None" = None) -> None:
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = beside.declarations if beside else {}
        self._numbers: Iterator[int] = beside._numbers if beside else itertools.count()

    def text(self, header: str) -> str:
        return "\n".join([f"define {header} {{", *self.entry, *self.lines, "}"])

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, instruction: str) -> str:
        result = f"%{self.name()}"
        self.lines.append(f"{result} = {instruction}")
        return result

    def variable(self, kind: str, initial: str | None = "zeroinitializer") -> str:
        address = f"%{self.name()}"
        self.entry.append(f"{address} = alloca {kind}" + (", align 32" if initial is None else ""))
        if initial is not None:
            self.entry.append(f"store {kind} {initial}, ptr {address}")
        return address

    def call(self, kind: str, name: str, *args: str, attributes: str = "") -> str:
        """Call a function from outside. Each argument is its type and its value."""
        self.declarations[f"declare {kind} @{name}({', '.join(a.rsplit(' ', 1)[0] for a in args)}) {attributes}"] = None
        call = f"call {kind} @{name}({', '.join(args)})"
        return (self.do(call) or "") if kind == "void" else self.let(call)  # type: ignore[func-returns-value]

    def at(self, base: str, kind: str, index: str | int) -> str:
        return self.let(f"getelementptr inbounds {kind}, ptr {base}, i64 {index}")

    def word(self, base: str, index: str | int, kind: str = "i64") -> str:
        return self.let(f"load {kind}, ptr {self.at(base, 'i64', index)}")

    def set_word(self, base: str, index: str | int, value: str | int) -> None:
        self.do(f"store i64 {value}, ptr {self.at(base, 'i64', index)}")

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")

    def go_on_at(self, name: str) -> None:
        self.do(f"br label %{name}")
        self.label(name)

    @contextmanager
    def leave_unless(self, condition: str) -> Iterator[None]:
        """The block is the rare way out, and must end with a return."""
        stay, leave = self.name(), self.name()
        self.do(f'br i1 {condition}, label %{stay}, label %{leave}, !prof !{{!"branch_weights", i32 100000, i32 1}}')
        self.label(leave)
        yield
        self.label(stay)

    @contextmanager
    def loop(self, start: str | int, stop: str | int, step: int = 1, hint: str = "") -> Iterator[str]:
        """A loop with a 64-bit index."""
        counter, head, body, done = self.variable("i64"), self.name(), self.name(), self.name()
        self.do(f"store i64 {start}, ptr {counter}")
        self.go_on_at(head)
        index = self.let(f"load i64, ptr {counter}")
        more = self.let(f"icmp {'slt' if step > 0 else 'sgt'} i64 {index}, {stop}")
        self.do(f"br i1 {more}, label %{body}, label %{done}")
        self.label(body)
        yield index
        self.do(f"store i64 {self.let(f'add nsw i64 {index}, {step}')}, ptr {counter}")
        if hint:
            number = next(self._numbers)
            self.declarations[f"!{number} = distinct !{{!{number}, {hint}}}"] = None
            hint = f", !llvm.loop !{number}"
        self.do(f"br label %{head}{hint}")
        self.label(done)
