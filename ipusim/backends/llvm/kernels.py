"""A kernel as an LLVM module.

Its entry point, like every action's, is `i32 (ptr frame, i64 first, i64 last)`, and returns 0 unless it was stopped. It
runs the launch's tiles `first` to `last - 1`. The frame is an array of 64-bit words: the addresses named by `STATUS`,
`TILES` and `TALLY`, and then, for each argument, of its data and of its (start, length) on each tile.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ipusim.backends.llvm import prefetch
from ipusim.backends.llvm.frames import (
    ARGUMENTS,
    CANCEL_FLAG,
    CANCELLED,
    CHECK_FAILED,
    FAILED_CHECK,
    PRINTER,
    STATUS,
    TALLY,
    TILES,
)
from ipusim.backends.llvm.matrix_unit import multiply
from ipusim.backends.llvm.operations import cast, operation
from ipusim.backends.llvm.serial import serialize
from ipusim.backends.llvm.text import Function, literal, type_of
from ipusim.ir import code
from ipusim.ir.code import Atom, Block, Buffer, Const, Reg
from ipusim.ir.types import BOOL, INT32, INT64, TWOFLOAT32, DType

ROLLED = '!{!"llvm.loop.unroll.disable"}'
_SCALAR = ROLLED + ', !{!"llvm.loop.vectorize.width", i32 1}, !{!"llvm.loop.interleave.count", i32 1}'
_LANES = ROLLED + ', !{!"llvm.loop.interleave.count", i32 1}'


@dataclass(frozen=True)
class Module:
    """`reports` are the checks and prints that the code refers to by number."""

    text: str
    reports: list[code.Check | code.Print]


def write_module(buffers: tuple[Buffer, ...], body: Block, workers: int, burst: int = 0) -> Module:
    """With `burst`, each pass of a loop over sparse rows prefetches that many cache lines for the next tile."""
    counters = sum(len(statement.args) for statement in body if isinstance(statement, code.Tally))
    return TileFunction(buffers, burst).module(serialize(body, workers), counters)


class TileFunction(Function):
    """A value is a list of LLVM values: two for a twofloat32, and otherwise one."""

    def __init__(self, buffers: tuple[Buffer, ...], burst: int) -> None:
        super().__init__()
        self.buffers, self.burst, self.prefetches = buffers, burst, False
        self.reports: list[code.Check | code.Print] = []
        self.values: dict[Reg, list[str]] = {}
        self.variables: dict[Reg, list[str]] = {}
        self.arrays = {buffer: f"%data{buffer.id}" for buffer in buffers}
        self.scopes: dict[int, str] = {}
        # Indices in 64 bits where LLVM could not tell that widening them is free.
        self.wide: dict[Atom, str] = {}

    def module(self, body: Block, counters: int = 0) -> Module:
        """`body` is serial, and each tile has `counters` words of the tally."""
        self.block(body)
        self.do("ret i32 0")
        parameters = ["ptr noalias %status, ptr %cancel, ptr noalias %ahead, i32 %tile, ptr noalias %tally"]
        parameters += [f"ptr noalias %data{buffer.id}, i32 %size{buffer.id}" for buffer in self.buffers]
        tile = self.text(f"internal i32 @tile({', '.join(parameters)}) alwaysinline")
        self.entry, self.lines = [], []
        self.write_entry(body, counters)
        self.do("ret i32 0")
        entry = self.text("i32 @entry(ptr noalias %frame, i64 %first, i64 %last) nounwind")
        return Module("\n".join([tile, entry, *self.declarations]), self.reports)

    def write_entry(self, body: Block, counters: int) -> None:
        used = {s.buffer for s in code.walk(body) if isinstance(s, code.Load | code.Store) and s.buffer.kind == "tile"}
        with self.rows(1, [buffer for buffer in self.buffers if buffer in used]) as (row, ahead):
            tally = self.at(self.word("%frame", TALLY, "ptr"), f"[{counters} x i64]", row)
            self.call_tile(row, ahead, tally, {buffer: self.part(buffer, row) for buffer in self.buffers})

    @contextmanager
    def rows(self, together: int, prefetched: list[Buffer]) -> Iterator[tuple[str, str]]:
        """The entry's loop over the launch's tiles. Gives the first of those that run together, and the prefetcher."""
        ahead = prefetch.make_state(self, self.burst) if self.prefetches else "null"
        with self.loop("%first", "%last", together, _SCALAR) as row:
            if self.prefetches:
                first = self.let(f"urem i64 {self.let(f'add i64 {row}, {together}')}, %last")
                rows = [self.let(f"add i64 {first}, {number}") for number in range(together)]
                parts = [(*self.part(buffer, one), buffer.dtype.itemsize) for buffer in prefetched for one in rows]
                ranges = [(address, self.let(f"mul i64 {size}, {itemsize}")) for address, size, itemsize in parts]
                prefetch.list_lines(self, ahead, ranges, self.burst)
            yield row, ahead

    def part(self, buffer: Buffer, row: str) -> tuple[str, str]:
        """In the entry: the address and the size of an argument on one tile."""
        data = self.word("%frame", ARGUMENTS + 2 * buffer.id, "ptr")
        if buffer.kind != "tile":
            return data, str(buffer.size)
        part = self.at(self.word("%frame", ARGUMENTS + 2 * buffer.extent + 1, "ptr"), "[2 x i64]", row)
        # The mask changes nothing, but tells LLVM that indices near a size cannot overflow.
        size = self.let(f"and i64 {self.word(part, 1)}, {(1 << 30) - 1}")
        return self.at(data, f"[{buffer.dtype.itemsize} x i8]", self.word(part, 0)), size

    def call_tile(self, row: str, ahead: str, tally: str, parts: dict[Buffer, tuple[str, str]]) -> None:
        status, tiles = (self.word("%frame", word, "ptr") for word in (STATUS, TILES))
        args = [f"ptr {status}, ptr {self.word(status, CANCEL_FLAG, 'ptr')}, ptr {ahead}"]
        args.append(f"i32 {cast(self, self.word(tiles, row), INT64, INT32)}, ptr {tally}")
        args += [f"ptr {address}, i32 {cast(self, size, INT64, INT32)}" for address, size in parts.values()]
        outcome = self.let(f"call i32 @tile({', '.join(args)})")
        with self.leave_unless(self.let(f"icmp eq i32 {outcome}, 0")):
            self.do(f"ret i32 {outcome}")

    def block(self, body: Block) -> None:
        for statement in body:
            getattr(self, f"write_{type(statement).__name__}")(statement)

    def words(self, atom: Atom) -> list[str]:
        if isinstance(atom, Const):
            pair = atom.dtype is TWOFLOAT32
            return [
                literal(x, atom.dtype)
                for x in (TWOFLOAT32.encode(np.float64(atom.value)).item() if pair else [atom.value])
            ]
        if atom.mutable:
            return [self.let(f"load {type_of(atom.dtype)}, ptr {address}") for address in self._addresses(atom)]
        return self.values[atom]

    def one(self, atom: Atom) -> str:
        return self.words(atom)[0]

    def index(self, atom: Atom) -> str:
        return self.wide.get(atom) or cast(self, self.one(atom), atom.dtype, INT64)

    def write_Op(self, op: code.Op) -> None:
        args, kind = [self.words(arg) for arg in op.args], type_of(op.out.dtype)
        match op.op:
            case "copy":
                result = args[0]
            case "tile_id":
                result = ["%tile"]
            case "pair":
                result = args[0] + args[1]
            case "hi" | "lo":
                result = [args[0][op.op == "lo"]]
            case "select":
                result = [
                    self.let(f"select i1 {args[0][0]}, {kind} {x}, {kind} {y}") for x, y in zip(*args[1:], strict=True)
                ]
            case "cast":
                result = [cast(self, args[0][0], op.args[0].dtype, op.out.dtype)]
            case "bitcast":
                result = [self.let(f"bitcast {type_of(op.args[0].dtype)} {args[0][0]} to {kind}")]
            case _:
                result = [operation(self, op.op, op.args[0].dtype, [arg[0] for arg in args])]
        if op.out.mutable:
            for value, address in zip(result, self._addresses(op.out), strict=True):
                self.do(f"store {kind} {value}, ptr {address}")
            return
        self.values[op.out] = result
        if op.op in ("add", "sub", "offset", "stride") and op.out.dtype is INT32 and self.wide.keys() & op.args:
            # Only addresses and sums with a small constant: if one of those wraps, its bounds check fails.
            if op.op in ("offset", "stride") or any(isinstance(a, Const) and abs(a.value) < 1 << 16 for a in op.args):
                name = {"offset": "add", "stride": "mul"}.get(op.op, op.op)
                self.wide[op.out] = self.let(f"{name} nsw i64 {self.index(op.args[0])}, {self.index(op.args[1])}")

    def write_Size(self, size: code.Size) -> None:
        self.values[size.out] = [self.let(f"udiv i32 %size{size.buffer.id}, {size.row}")]

    def write_Load(self, load: code.Load) -> None:
        self.values[load.out] = self.read(load.buffer.dtype, self.arrays[load.buffer], self.index(load.index))

    def read(self, dtype: DType, array: str, index: str) -> list[str]:
        kind = "i8" if dtype is BOOL else type_of(dtype)
        words = [self.let(f"load {kind}, ptr {address}") for address in self._words_at(dtype, array, index)]
        return [self.let(f"icmp ne i8 {words[0]}, 0")] if dtype is BOOL else words

    def write_Store(self, store: code.Store) -> None:
        self._store(store.value, self._element(store.buffer, store.index))

    def write_Clear(self, clear: code.Clear) -> None:
        size = clear.buffer.size * clear.buffer.dtype.itemsize
        self.arrays[clear.buffer] = address = self.variable(f"[{size} x i8]", None)
        self.call("void", "llvm.memset.p0.i64", f"ptr {address}", "i8 0", f"i64 {size}", "i1 false")

    def write_Check(self, check: code.Check) -> None:
        index, bound = (cast(self, self.one(atom), atom.dtype, INT64) for atom in (check.index, check.bound))
        kind = type_of(check.index.dtype)
        with self.leave_unless(self.let(f"icmp ult {kind} {self.one(check.index)}, {self.one(check.bound)}")):
            tile = cast(self, "%tile", INT32, INT64)
            for word, value in enumerate((str(len(self.reports)), tile, index, bound), FAILED_CHECK):
                self.set_word("%status", word, value)
            self.do(f"ret i32 {CHECK_FAILED}")
        self.reports.append(check)

    def write_Poll(self, poll: code.Poll) -> None:
        flag = self.let("load volatile i64, ptr %cancel")
        with self.leave_unless(self.let(f"icmp eq i64 {flag}, 0")):
            self.do(f"ret i32 {CANCELLED}")

    def write_Print(self, statement: code.Print) -> None:
        values = self.variable(f"[{len(statement.args) + 1} x i64]", None)
        for position, arg in enumerate(statement.args):
            place = self.at(values, "i64", position)
            self._store(arg, [place, self.at(place, "float", 1)][: len(self.words(arg))])
        self.do(f"call void {self.word('%status', PRINTER, 'ptr')}(i32 {len(self.reports)}, i32 %tile, ptr {values})")
        self.reports.append(statement)

    def write_MatrixMultiply(self, product: code.MatrixMultiply) -> None:
        *offsets, m, n, k = product.args
        assert isinstance(n, Const) and isinstance(k, Const)
        c, a, b = (self._element(x, at)[0] for x, at in zip((product.c, product.a, product.b), offsets, strict=True))
        multiply(self, product, c, a, b, self.index(m), int(n.value), int(k.value))

    def write_If(self, branch: code.If) -> None:
        yes, no, done = self.name(), self.name(), self.name()
        self.do(f"br i1 {self.one(branch.condition)}, label %{yes}, label %{no}")
        for label, body in ((yes, branch.body), (no, branch.otherwise)):
            self.label(label)
            self.block(body)
            self.do(f"br label %{done}")
        self.label(done)

    def write_For(self, loop: code.For) -> None:
        start, stop = (cast(self, self.one(bound), bound.dtype, INT64) for bound in (loop.start, loop.stop))
        with self.loop(start, stop, loop.step, _hint(loop)) as index:
            self.values[loop.out], self.wide[loop.out] = [cast(self, index, INT64, loop.out.dtype)], index
            if self.burst and any(map(_is_sparse_row, loop.body)):
                self.prefetches = True
                prefetch.fetch_some(self, "%ahead", self.burst)
            self.block(loop.body)

    def write_Loop(self, loop: code.Loop) -> None:
        self.go_on_at(head := self.name())
        self.block(loop.body)
        self.do(f"br label %{head}")
        self.label(self.name())

    def write_Scope(self, scope: code.Scope) -> None:
        self.scopes[scope.label] = self.name()
        self.block(scope.body)
        self.go_on_at(self.scopes[scope.label])

    def write_Exit(self, statement: code.Exit) -> None:
        self.do(f"br label %{self.scopes[statement.label]}")
        self.label(self.name())

    def write_Tally(self, tally: code.Tally) -> None:
        for position, counter in enumerate(tally.args):
            self._store(counter, [self.at("%tally", "i64", position)])

    def _addresses(self, register: Reg) -> list[str]:
        if register not in self.variables:
            count = 1 + (register.dtype is TWOFLOAT32)
            self.variables[register] = [self.variable(type_of(register.dtype)) for _ in range(count)]
        return self.variables[register]

    def _element(self, buffer: Buffer, index: Atom) -> list[str]:
        return self._words_at(buffer.dtype, self.arrays[buffer], self.index(index))

    def _words_at(self, dtype: DType, array: str, index: str) -> list[str]:
        first = self.at(array, f"[{dtype.itemsize} x i8]", index)
        return [first, self.at(first, "float", 1)] if dtype is TWOFLOAT32 else [first]

    def _store(self, atom: Atom, addresses: list[str]) -> None:
        for value, address in zip(self.words(atom), addresses, strict=True):
            typed = (
                f"i8 {self.let(f'zext i1 {value} to i8')}" if atom.dtype is BOOL else f"{type_of(atom.dtype)} {value}"
            )
            self.do(f"store {typed}, ptr {address}")


def _is_sparse_row(statement: code.Statement) -> bool:
    if not isinstance(statement, code.For) or isinstance(statement.start, Const):
        return False
    return not any(isinstance(inner, code.For | code.Loop) for inner in code.walk(statement.body))


def _hint(loop: code.For) -> str:
    """Loops on a tile are short, so unrolling them mostly costs time, both to compile and to run."""
    if loop.role == "lanes":
        return _LANES
    innermost = not any(isinstance(statement, code.For | code.Loop) for statement in code.walk(loop.body))
    if not innermost:
        return ROLLED
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        return ""
    return (
        _SCALAR if any(isinstance(s, code.Op) and s.out.mutable and s.out.dtype.is_float for s in loop.body) else _LANES
    )
