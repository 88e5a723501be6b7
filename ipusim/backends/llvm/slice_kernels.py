"""Runs eight rows of one tile's sparse product side by side, from a host copy of the matrix made for that.

The copy has the SELL-C-sigma layout (Kreutzer et al. 2014): rows are sorted by length within a window, and cut into
slices. A slice is its rows' numbers, their lengths and the greatest length, as int32; then, for each step along the
rows and each stream, eight elements, with zeros where a row has ended. Every row still adds its terms in their order.

Both kernels take a table in place of a tally, with a row of `COLUMNS` words for each tile.
"""

import functools

from ipusim.backends.llvm.kernels import ROLLED, Module, TileFunction
from ipusim.backends.llvm.lanes import VECTOR, WIDTH, LaneFunction, fits_lanes
from ipusim.backends.llvm.operations import cast
from ipusim.backends.llvm.row_loops import RowLoop, describe
from ipusim.ir import code
from ipusim.ir.code import Atom, Block, Buffer, For, Load, Op, Reg, Statement, Store
from ipusim.ir.types import INT32, INT64

# Where a tile's slices go, or 0 to measure them only; and what the packer measures.
ADDRESS, BYTES, ENTRIES, STEPS, CONFLICTS, COLUMNS = range(6)
# The header has a spare number, which keeps the elements after it aligned.
_NUMBERS, _LENGTHS, _LONGEST, _HEADER = 0, WIDTH, 2 * WIDTH, 2 * WIDTH + 2
_WINDOW = 1024
_SORTED_LENGTHS = 256


def write_slice_modules(buffers: tuple[Buffer, ...], body: Block) -> tuple[Module, Module]:
    """For a run of row loops: the kernel that packs the slices, and the one that computes from them."""
    ops = (s for loop in body if isinstance(loop, For) for s in code.walk(loop.body) if isinstance(s, Op))
    lanes = {op.out for op in ops if fits_lanes(op)}
    return _Packer(buffers).module(body, COLUMNS), _Runner(buffers, lanes).module(body, COLUMNS)


class _Runner(LaneFunction):
    """Within a row loop, what does not fit in vectors is written once for each lane."""

    def __init__(self, buffers: tuple[Buffer, ...], lanes: set[Reg]) -> None:
        super().__init__(buffers, 0, lanes)
        self.apart: dict[Atom, list[list[str]]] = {}
        self.lane, self.active, self.cursor = 0, "", self.variable("ptr")
        self.do(f"store ptr {self.word('%tally', ADDRESS, 'ptr')}, ptr {self.cursor}")

    def words(self, atom: Atom) -> list[str]:
        if atom in self.lanes:
            return [self.let(f"extractelement {VECTOR} {vector}, i64 {self.lane}") for vector in self.vectors(atom)]
        return self.apart[atom][self.lane] if atom in self.apart else super().words(atom)

    def vectors(self, atom: Atom) -> list[str]:
        if atom in self.apart:
            return [self.join(list(scalars)) for scalars in zip(*self.apart[atom], strict=True)]
        return super().vectors(atom)

    def assign(self, register: Reg, vectors: list[str]) -> None:
        if self.active:
            pairs = zip(vectors, self.vectors(register), strict=True)
            vectors = [self.let(f"select {self.active}, {VECTOR} {new}, {VECTOR} {old}") for new, old in pairs]
        super().assign(register, vectors)

    def write_For(self, loop: For) -> None:
        rows = describe(loop)
        with self.loop(self.index(loop.start), self.index(loop.stop), WIDTH, ROLLED):
            header = self._take(_HEADER * INT32.itemsize)
            self.apart[loop.out] = [[self._integer(header, _NUMBERS + lane)] for lane in range(WIDTH)]
            for statement in loop.body:
                if statement is rows.entries:
                    self._entries(rows, header)
                else:
                    self._side_by_side(statement)

    def _entries(self, rows: RowLoop, header: str) -> None:
        kind = f"<{WIDTH} x i32>"
        left = self.variable(kind)
        self.do(f"store {kind} {self._integer(header, _LENGTHS, kind)}, ptr {left}")
        with self.loop(0, cast(self, self._integer(header, _LONGEST), INT32, INT64), hint=ROLLED):
            lengths = self.let(f"load {kind}, ptr {left}")
            self.active = f"<{WIDTH} x i1> " + self.let(f"icmp sgt {kind} {lengths}, zeroinitializer")
            self.do(f"store {kind} {self.let(f'sub {kind} {lengths}, splat (i32 1)')}, ptr {left}")
            for load in rows.streams:
                elements = self._take(WIDTH * load.buffer.dtype.itemsize)
                self.apart[load.out] = [self.read(load.buffer.dtype, elements, str(lane)) for lane in range(WIDTH)]
            for statement in rows.entries.body:
                if statement not in rows.streams:
                    self._side_by_side(statement)
        self.active = ""

    def _side_by_side(self, statement: Statement) -> None:
        if fits_lanes(statement) or not isinstance(statement, Op | Load | Store):
            return self.block([statement])
        results = []
        for lane in range(WIDTH):
            self.lane = lane
            self.block([statement])
            results += [self.values[out] for out in code.outputs_of(statement)]
        self.apart |= dict.fromkeys(code.outputs_of(statement), results)

    def _take(self, size: int) -> str:
        place = self.let(f"load ptr, ptr {self.cursor}")
        self.do(f"store ptr {self.at(place, 'i8', size)}, ptr {self.cursor}")
        return place

    def _integer(self, header: str, number: int, kind: str = "i32") -> str:
        return self.let(f"load {kind}, ptr {self.at(header, 'i32', number)}, align 4")


class _Packer(TileFunction):
    def __init__(self, buffers: tuple[Buffer, ...]) -> None:
        super().__init__(buffers, 0)
        self.starts, self.lengths, self.order = (self.variable(f"[{_WINDOW} x i64]", None) for _ in range(3))
        self.buckets = self.variable(f"[{_SORTED_LENGTHS} x i64]", None)

    def write_For(self, loop: For) -> None:
        rows, stop, last_place = describe(loop), self.index(loop.stop), self.variable("i64", "-1")
        with self.loop(self.index(loop.start), stop, _WINDOW) as first:
            count = self._pick("smin", self.let(f"sub i64 {stop}, {first}"), str(_WINDOW))
            with self.loop(0, count) as row:
                self.values[loop.out] = [cast(self, self.let(f"add i64 {first}, {row}"), INT64, loop.out.dtype)]
                self.block([s for s in loop.body if not isinstance(s, For | Store)])
                self._survey(rows, row, last_place)
            self._sort(count)
            with self.loop(0, count, WIDTH) as position:
                self._slice(rows, first, position, count)

    def _survey(self, rows: RowLoop, row: str, last_place: str) -> None:
        start = self.index(rows.entries.start)
        length = self._pick("smax", self.let(f"sub i64 {self.index(rows.entries.stop)}, {start}"), "0")
        self.set_word(self.starts, row, start)
        self.set_word(self.lengths, row, length)
        self._add("%tally", ENTRIES, length)
        places = [self.index(place) for place in rows.places]
        conflict = self.let(f"icmp sle i64 {self._pick('smin', *places)}, {self.word(last_place, 0)}")
        self._add("%tally", CONFLICTS, self.let(f"zext i1 {conflict} to i64"))
        self.set_word(last_place, 0, self._pick("smax", *places))

    def _sort(self, count: str) -> None:
        """A counting sort of the window's rows by length."""

        def bucket(row: str) -> str:
            return self._pick("smin", self.word(self.lengths, row), str(_SORTED_LENGTHS - 1))

        with self.loop(0, _SORTED_LENGTHS) as length:
            self.set_word(self.buckets, length, "0")
        with self.loop(0, count) as row:
            self._add(self.buckets, bucket(row), "1")
        self.set_word(total := self.variable("i64"), 0, "0")
        with self.loop(0, _SORTED_LENGTHS) as length:
            self.set_word(self.buckets, length, self._add(total, 0, self.word(self.buckets, length)))
        with self.loop(0, count) as row:
            self.set_word(self.order, self._add(self.buckets, bucket(row), "1"), row)

    def _slice(self, rows: RowLoop, first: str, position: str, count: str) -> None:
        """A slice that is short of rows repeats its last."""

        def member(lane: str | int) -> str:
            last = self.let(f"sub i64 {count}, 1")
            return self.word(self.order, self._pick("smin", self.let(f"add i64 {position}, {lane}"), last))

        longest = self._pick("smax", *(self.word(self.lengths, member(lane)) for lane in range(WIDTH)))
        self._add("%tally", STEPS, longest)
        size = self.let(f"mul i64 {longest}, {WIDTH * rows.step_bytes}")
        offset = self._add("%tally", BYTES, self.let(f"add i64 {size}, {_HEADER * INT32.itemsize}"))
        measuring = self.let(f"icmp eq i64 {self.word('%tally', ADDRESS)}, 0")
        with self.loop(0, self.let(f"select i1 {measuring}, i64 0, i64 {WIDTH}"), hint=ROLLED) as lane:
            header, row = self.at(self.word("%tally", ADDRESS, "ptr"), "i8", offset), member(lane)
            own, length = self.at(header, "i32", lane), self.word(self.lengths, row)
            fields = (own, _NUMBERS, self.let(f"add i64 {first}, {row}")), (own, _LENGTHS, length)
            for base, field, value in (*fields, (header, _LONGEST, longest)):
                self.do(f"store i32 {cast(self, value, INT64, INT32)}, ptr {self.at(base, 'i32', field)}")
            self._copy_row(rows, self.at(header, "i32", _HEADER), lane, self.word(self.starts, row), length)

    def _copy_row(self, rows: RowLoop, steps: str, lane: str, start: str, length: str) -> None:
        with self.loop(0, length, hint=ROLLED) as step:
            elements = self.at(steps, f"[{WIDTH * rows.step_bytes} x i8]", step)
            for load in rows.streams:
                kind = f"i{8 * load.buffer.dtype.itemsize}"
                source = self.at(self.arrays[load.buffer], kind, self.let(f"add i64 {start}, {step}"))
                value = self.let(f"load {kind}, ptr {source}, align 1")
                self.do(f"store {kind} {value}, ptr {self.at(elements, kind, lane)}, align 1")
                elements = self.at(elements, kind, WIDTH)

    def _pick(self, which: str, *values: str) -> str:
        return functools.reduce(lambda a, b: self.call("i64", f"llvm.{which}.i64", f"i64 {a}", f"i64 {b}"), values)

    def _add(self, array: str, index: str | int, amount: str) -> str:
        """Gives the value from before."""
        self.set_word(array, index, self.let(f"add i64 {(before := self.word(array, index))}, {amount}"))
        return before
