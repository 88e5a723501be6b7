"""A kernel as an LLVM module of two functions.

`entry` follows the convention in `frames.py`. It loops over a launch's tiles, finds each one's parts of the arguments,
and calls `tile`, which is the kernel's body. That has the arguments as `noalias` pointers, which lets LLVM vectorise.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ipusim.backends.llvm import frames, prefetch
from ipusim.backends.llvm.matrix_unit import Matrix, Product
from ipusim.backends.llvm.operations import cast, operation
from ipusim.backends.llvm.serial import serialize
from ipusim.backends.llvm.text import NO_VECTORS, ONE_AT_A_TIME, ROLLED, Function, literal, type_of
from ipusim.ir import code
from ipusim.ir.code import Atom, Block, Buffer, Const, Reg
from ipusim.ir.types import BOOL, INT32, INT64, TWOFLOAT32, DType

_SCALAR_LOOP = (ROLLED, NO_VECTORS, ONE_AT_A_TIME)
_VECTOR_LOOP = (ROLLED, ONE_AT_A_TIME)
_MAX_SIZE = (1 << 30) - 1
_SMALL_CONSTANT = 1 << 16
# The operations on indices that are repeated in 64 bits, and their instructions.
_WIDENED = {"add": "add", "sub": "sub", "offset": "add", "stride": "mul"}


@dataclass(frozen=True)
class Module:
    """A kernel's LLVM IR. `reports` are the checks and prints that the code refers to by number."""

    text: str
    reports: list[code.Check | code.Print]


class Part(NamedTuple):
    """One tile's part of an argument: its address, and its number of elements as an i64."""

    address: str
    size: str


def write_module(buffers: tuple[Buffer, ...], body: Block, workers: int, burst: int = 0) -> Module:
    """The plain form of a kernel, which runs one tile after another.

    With `burst`, each pass of a loop over sparse rows prefetches that many cache lines for the next tile.
    """
    counters = sum(len(statement.args) for statement in body if isinstance(statement, code.Tally))
    return TileFunction(buffers, burst).module(serialize(body, workers), counters)


class TileFunction(Function):
    """The writer of a kernel's module, with a method `write_X` for each statement X of the serial IR.

    A value of the IR is a list of LLVM values, its words: two for a twofloat32, and otherwise one.
    """

    def __init__(self, buffers: tuple[Buffer, ...], burst: int) -> None:
        super().__init__()
        self.buffers = buffers
        self.burst = burst
        self.prefetches = False
        self.reports: list[code.Check | code.Print] = []
        # The words of each register that is set once, and the addresses of those of each mutable one.
        self.values: dict[Reg, list[str]] = {}
        self.variables: dict[Reg, list[str]] = {}
        self.arrays = {buffer: f"%data{buffer.id}" for buffer in buffers}
        # The label that follows each scope.
        self.scopes: dict[int, str] = {}
        # Indices in 64 bits where LLVM could not tell that widening them is free.
        self.wide: dict[Atom, str] = {}

    def module(self, body: Block, counters: int = 0) -> Module:
        """The whole module for a serial `body`. Each tile has `counters` words of the tally."""
        self.block(body)
        self.do("ret i32 0")
        parameters = ["ptr noalias %status, ptr %cancel, ptr noalias %ahead, i32 %tile, ptr noalias %tally"]
        parameters += [f"ptr noalias %data{buffer.id}, i32 %size{buffer.id}" for buffer in self.buffers]
        tile = self.text(f"internal i32 @tile({', '.join(parameters)}) alwaysinline")

        # The entry comes second, since only now is it known whether the body prefetches.
        self.prologue = []
        self.lines = []
        self.write_entry(body, counters)
        self.do("ret i32 0")
        entry = self.text("i32 @entry(ptr noalias %frame, i64 %first, i64 %last) nounwind")
        return Module("\n".join([tile, entry, *self.declarations]), self.reports)

    # The function `entry`.

    def write_entry(self, body: Block, counters: int) -> None:
        used = {statement.buffer for statement in code.walk(body) if isinstance(statement, code.Load | code.Store)}
        prefetched = [buffer for buffer in self.buffers if buffer in used and buffer.kind == "tile"]
        with self.rows(1, prefetched) as (row, ahead):
            tallies = self.word("%frame", frames.TALLY, "ptr")
            tally = self.at(tallies, f"[{counters} x i64]", row)
            parts = {buffer: self.part(buffer, row) for buffer in self.buffers}
            self.call_tile(row, ahead, tally, parts)

    @contextmanager
    def rows(self, together: int, prefetched: list[Buffer]) -> Iterator[tuple[str, str]]:
        """The loop over the launch's rows, `together` at a time. It gives the first of those, and the prefetcher."""
        ahead = prefetch.make_state(self, self.burst) if self.prefetches else "null"
        with self.loop("%first", "%last", together, _SCALAR_LOOP) as row:
            if self.prefetches:
                ranges = self._next_ranges(row, together, prefetched)
                prefetch.list_lines(self, ahead, ranges, self.burst)
            yield row, ahead

    def part(self, buffer: Buffer, row: str) -> Part:
        """An argument on the tile in one row of the launch."""
        data = self.word("%frame", frames.ARGUMENTS + 2 * buffer.id, "ptr")
        if buffer.kind != "tile":
            return Part(data, str(buffer.size))
        # Buffers of one extent read the same table, so that LLVM knows their sizes to be equal.
        table = self.word("%frame", frames.ARGUMENTS + 2 * buffer.extent + 1, "ptr")
        part = self.at(table, "[2 x i64]", row)
        length = self.word(part, 1)
        # The mask changes nothing, but tells LLVM that indices near a size cannot overflow.
        size = self.let(f"and i64 {length}, {_MAX_SIZE}")
        start = self.word(part, 0)
        return Part(self.at(data, f"[{buffer.dtype.itemsize} x i8]", start), size)

    def call_tile(self, row: str, ahead: str, tally: str, parts: dict[Buffer, Part]) -> None:
        """Run the body once, and leave the entry if it was stopped."""
        status = self.word("%frame", frames.STATUS, "ptr")
        tiles = self.word("%frame", frames.TILES, "ptr")
        cancel = self.word(status, frames.CANCEL_FLAG, "ptr")
        tile = cast(self, self.word(tiles, row), INT64, INT32)
        args = [f"ptr {status}", f"ptr {cancel}", f"ptr {ahead}", f"i32 {tile}", f"ptr {tally}"]
        for part in parts.values():
            size = cast(self, part.size, INT64, INT32)
            args += [f"ptr {part.address}", f"i32 {size}"]
        outcome = self.let(f"call i32 @tile({', '.join(args)})")
        finished = self.let(f"icmp eq i32 {outcome}, 0")
        with self.leave_unless(finished):
            self.do(f"ret i32 {outcome}")

    def _next_ranges(self, row: str, together: int, buffers: list[Buffer]) -> list[tuple[str, str]]:
        """The (address, bytes) of these buffers in the rows that run next. After the last rows come the first."""
        following = self.let(f"add i64 {row}, {together}")
        first = self.let(f"urem i64 {following}, %last")
        rows = [self.let(f"add i64 {first}, {number}") for number in range(together)]
        parts = [(self.part(buffer, row), buffer.dtype.itemsize) for buffer in buffers for row in rows]
        return [(part.address, self.let(f"mul i64 {part.size}, {itemsize}")) for part, itemsize in parts]

    # Values in the function `tile`.

    def words(self, atom: Atom) -> list[str]:
        """The present value of a register or a constant."""
        if isinstance(atom, Const):
            if atom.dtype is TWOFLOAT32:
                pair = TWOFLOAT32.encode(np.float64(atom.value)).item()
                return [literal(word, TWOFLOAT32) for word in pair]
            return [literal(atom.value, atom.dtype)]
        if atom.mutable:
            return [self.let(f"load {type_of(atom.dtype)}, ptr {address}") for address in self._addresses(atom)]
        return self.values[atom]

    def one(self, atom: Atom) -> str:
        """A value that has only one word."""
        return self.words(atom)[0]

    def index(self, atom: Atom) -> str:
        """An index as an i64, without a cast if it was computed in 64 bits too."""
        return self.wide.get(atom) or self._as_int64(atom)

    def read(self, dtype: DType, array: str, index: str) -> list[str]:
        """An element of an array. A bool is a byte in memory, and a bit in a register."""
        addresses = self._words_at(dtype, array, index)
        if dtype is BOOL:
            byte = self.let(f"load i8, ptr {addresses[0]}")
            return [self.let(f"icmp ne i8 {byte}, 0")]
        return [self.let(f"load {type_of(dtype)}, ptr {address}") for address in addresses]

    def _store(self, atom: Atom, addresses: list[str]) -> None:
        for value, address in zip(self.words(atom), addresses, strict=True):
            if atom.dtype is BOOL:
                byte = self.let(f"zext i1 {value} to i8")
                self.do(f"store i8 {byte}, ptr {address}")
            else:
                self.do(f"store {type_of(atom.dtype)} {value}, ptr {address}")

    def _as_int64(self, atom: Atom) -> str:
        return cast(self, self.one(atom), atom.dtype, INT64)

    def _addresses(self, register: Reg) -> list[str]:
        """Where the words of a mutable register are kept."""
        if register not in self.variables:
            count = 2 if register.dtype is TWOFLOAT32 else 1
            self.variables[register] = [self.variable(type_of(register.dtype)) for _ in range(count)]
        return self.variables[register]

    def _element(self, buffer: Buffer, index: Atom) -> list[str]:
        return self._words_at(buffer.dtype, self.arrays[buffer], self.index(index))

    def _words_at(self, dtype: DType, array: str, index: str) -> list[str]:
        """The addresses of an element's words."""
        first = self.at(array, f"[{dtype.itemsize} x i8]", index)
        return [first, self.at(first, "float", 1)] if dtype is TWOFLOAT32 else [first]

    # Statements.

    def block(self, body: Block) -> None:
        """Write each statement with the method that is named after it."""
        for statement in body:
            getattr(self, f"write_{type(statement).__name__}")(statement)

    def write_Op(self, op: code.Op) -> None:
        result = self._result(op)
        if op.out.mutable:
            for value, address in zip(result, self._addresses(op.out), strict=True):
                self.do(f"store {type_of(op.out.dtype)} {value}, ptr {address}")
            return
        self.values[op.out] = result
        if op.op in _WIDENED and self._can_widen(op):
            left = self.index(op.args[0])
            right = self.index(op.args[1])
            self.wide[op.out] = self.let(f"{_WIDENED[op.op]} nsw i64 {left}, {right}")

    def _result(self, op: code.Op) -> list[str]:
        args = [self.words(arg) for arg in op.args]
        match op.op:
            case "copy":
                return args[0]
            case "tile_id":
                return ["%tile"]
            case "pair":
                return args[0] + args[1]
            case "hi":
                return args[0][:1]
            case "lo":
                return args[0][1:]
            case "select":
                (test,), if_true, if_false = args
                kind = type_of(op.out.dtype)
                pairs = zip(if_true, if_false, strict=True)
                return [self.let(f"select i1 {test}, {kind} {x}, {kind} {y}") for x, y in pairs]

        # The other operations never see a twofloat32.
        scalars = [words[0] for words in args]
        source = op.args[0].dtype
        if op.op == "cast":
            return [cast(self, scalars[0], source, op.out.dtype)]
        if op.op == "bitcast":
            return [self.let(f"bitcast {type_of(source)} {scalars[0]} to {type_of(op.out.dtype)}")]
        return [operation(self, op.op, source, scalars)]

    def _can_widen(self, op: code.Op) -> bool:
        """Whether an operation on a wide index gives the same in 64 bits, wherever its result is used as an index."""
        if op.out.dtype is not INT32 or self.wide.keys().isdisjoint(op.args):
            return False
        # Only addresses and sums with a small constant: if one of those wraps, its bounds check fails.
        is_address = op.op in ("offset", "stride")
        return is_address or any(isinstance(arg, Const) and abs(arg.value) < _SMALL_CONSTANT for arg in op.args)

    def write_Size(self, size: code.Size) -> None:
        self.values[size.out] = [self.let(f"udiv i32 %size{size.buffer.id}, {size.row}")]

    def write_Load(self, load: code.Load) -> None:
        self.values[load.out] = self.read(load.buffer.dtype, self.arrays[load.buffer], self.index(load.index))

    def write_Store(self, store: code.Store) -> None:
        self._store(store.value, self._element(store.buffer, store.index))

    def write_Clear(self, clear: code.Clear) -> None:
        size = clear.buffer.size * clear.buffer.dtype.itemsize
        address = self.array(size, "i8")
        self.arrays[clear.buffer] = address
        self.call("void", "llvm.memset.p0.i64", f"ptr {address}", "i8 0", f"i64 {size}", "i1 false")

    def write_Check(self, check: code.Check) -> None:
        reported_index = self._as_int64(check.index)
        reported_bound = self._as_int64(check.bound)
        index = self.one(check.index)
        bound = self.one(check.bound)
        # Taken as unsigned, a negative index is too large, so one comparison tests both ends.
        valid = self.let(f"icmp ult {type_of(check.index.dtype)} {index}, {bound}")
        with self.leave_unless(valid):
            tile = cast(self, "%tile", INT32, INT64)
            self.set_word("%status", frames.FAILED_CHECK, len(self.reports))
            self.set_word("%status", frames.FAILED_TILE, tile)
            self.set_word("%status", frames.FAILED_INDEX, reported_index)
            self.set_word("%status", frames.FAILED_BOUND, reported_bound)
            self.do(f"ret i32 {frames.CHECK_FAILED}")
        self.reports.append(check)

    def write_Poll(self, poll: code.Poll) -> None:
        flag = self.let("load volatile i64, ptr %cancel")
        going_on = self.let(f"icmp eq i64 {flag}, 0")
        with self.leave_unless(going_on):
            self.do(f"ret i32 {frames.CANCELLED}")

    def write_Print(self, statement: code.Print) -> None:
        # A word for each value, and a spare one so that the array is never empty.
        values = self.array(len(statement.args) + 1, "i64")
        for position, arg in enumerate(statement.args):
            place = self.at(values, "i64", position)
            halves = [place, self.at(place, "float", 1)]
            words = self.words(arg)
            self._store(arg, halves[: len(words)])
        printer = self.word("%status", frames.PRINTER, "ptr")
        self.do(f"call void {printer}(i32 {len(self.reports)}, i32 %tile, ptr {values})")
        self.reports.append(statement)

    def write_MatrixMultiply(self, product: code.MatrixMultiply) -> None:
        at_c, at_a, at_b, m, n, k = product.args

        def matrix(buffer: Buffer, offset: Atom, columns: Atom) -> Matrix:
            assert isinstance(columns, Const)
            (address,) = self._element(buffer, offset)
            return Matrix(address, buffer.dtype, int(columns.value))

        c = matrix(product.c, at_c, n)
        a = matrix(product.a, at_a, k)
        b = matrix(product.b, at_b, n)
        Product(c, a, b, self.index(m), product.accumulate).write(self)

    def write_If(self, branch: code.If) -> None:
        yes = self.name()
        no = self.name()
        done = self.name()
        self.do(f"br i1 {self.one(branch.condition)}, label %{yes}, label %{no}")
        for label, body in ((yes, branch.body), (no, branch.otherwise)):
            self.label(label)
            self.block(body)
            self.do(f"br label %{done}")
        self.label(done)

    def write_For(self, loop: code.For) -> None:
        start = self._as_int64(loop.start)
        stop = self._as_int64(loop.stop)
        with self.loop(start, stop, loop.step, _hints(loop)) as index:
            self.values[loop.out] = [cast(self, index, INT64, loop.out.dtype)]
            self.wide[loop.out] = index
            if self.burst and any(map(_is_sparse_row, loop.body)):
                self.prefetches = True
                prefetch.fetch_some(self, "%ahead", self.burst)
            self.block(loop.body)

    def write_Loop(self, loop: code.Loop) -> None:
        head = self.name()
        self.go_on_at(head)
        self.block(loop.body)
        self._jump(head)

    def write_Scope(self, scope: code.Scope) -> None:
        after = self.name()
        self.scopes[scope.label] = after
        self.block(scope.body)
        self.go_on_at(after)

    def write_Exit(self, statement: code.Exit) -> None:
        self._jump(self.scopes[statement.label])

    def write_Tally(self, tally: code.Tally) -> None:
        for position, counter in enumerate(tally.args):
            self._store(counter, [self.at("%tally", "i64", position)])

    def _jump(self, label: str) -> None:
        """Go to a label. Whatever is written next cannot be reached, but still needs a basic block."""
        self.do(f"br label %{label}")
        self.label(self.name())


def _is_innermost(loop: code.For) -> bool:
    return not any(isinstance(statement, code.For | code.Loop) for statement in code.walk(loop.body))


def _is_sparse_row(statement: code.Statement) -> bool:
    """Whether a statement looks like `for entry in range(starts[i], starts[i + 1])`."""
    return isinstance(statement, code.For) and not isinstance(statement.start, Const) and _is_innermost(statement)


def _hints(loop: code.For) -> tuple[str, ...]:
    """What LLVM is told of a loop. Loops on a tile are short, so unrolling mostly costs time, to compile and to run."""
    if loop.role == "lanes":
        return _VECTOR_LOOP
    if not _is_innermost(loop):
        return (ROLLED,)
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        return ()
    # A sum of floats must keep its order, so vectors would not help it.
    results = [statement.out for statement in loop.body if isinstance(statement, code.Op)]
    carries_float = any(result.mutable and result.dtype.is_float for result in results)
    return _SCALAR_LOOP if carries_float else _VECTOR_LOOP
