"""Runs eight rows of one tile's sparse product side by side, from a host copy of the matrix made for that.

The copy has the SELL-C-sigma layout (Kreutzer et al. 2014): rows are sorted by length within a window, and cut into
slices. A slice is its rows' numbers, their lengths and the greatest length, as int32; then, for each step along the
rows and each stream, eight elements, with zeros where a row has ended. Every row still adds its terms in their order.

With two lanes and one stream, the rows [a, b, c] and [d] would make the slice

    numbers 1 0, lengths 1 3, longest 3, steps (d a) (0 b) (0 c).

Both kernels take a table in place of a tally, with a row of `COLUMNS` words for each tile.
"""

from ipusim.backends.llvm.kernels import Module, TileFunction
from ipusim.backends.llvm.lanes import VECTOR, WIDTH, LaneFunction, fits_lanes
from ipusim.backends.llvm.operations import cast
from ipusim.backends.llvm.row_loops import RowLoop, describe
from ipusim.backends.llvm.text import ROLLED
from ipusim.ir import code
from ipusim.ir.code import Atom, Block, Buffer, For, Load, Op, Reg, Statement, Store
from ipusim.ir.types import INT32, INT64

# The columns of the table. ADDRESS is where a tile's slices go, or 0 to measure them only. The packer measures their
# BYTES, the matrix's ENTRIES, the STEPS of all slices, and the CONFLICTS: rows that may depend on an earlier one.
ADDRESS, BYTES, ENTRIES, STEPS, CONFLICTS = range(5)
COLUMNS = 5

# Positions in a slice's header. It has a spare number, which keeps the elements after it aligned.
_NUMBERS = 0
_LENGTHS = WIDTH
_LONGEST = 2 * WIDTH
_HEADER = 2 * WIDTH + 2
_HEADER_BYTES = _HEADER * INT32.itemsize

_WINDOW = 1024
# Longer rows all count as equally long when sorting.
_SORTED_LENGTHS = 256
_INTEGERS = f"<{WIDTH} x i32>"


def write_slice_modules(buffers: tuple[Buffer, ...], body: Block) -> tuple[Module, Module]:
    """The two kernels for a run of row loops: the one that packs the slices, and the one that computes from them."""
    loops: Block = [statement for statement in body if isinstance(statement, For)]
    ops = [statement for statement in code.walk(loops) if isinstance(statement, Op)]
    lanes = {op.out for op in ops if fits_lanes(op)}
    packer = _Packer(buffers).module(body, COLUMNS)
    runner = _Runner(buffers, lanes).module(body, COLUMNS)
    return packer, runner


class _Runner(LaneFunction):
    """The writer of the kernel that computes. In a row loop, what does not fit in vectors is written once a lane."""

    def __init__(self, buffers: tuple[Buffer, ...], lanes: set[Reg]) -> None:
        super().__init__(buffers, 0, lanes)
        # The words of such a register in each lane, and the lane that is being written.
        self.apart: dict[Atom, list[list[str]]] = {}
        self.lane = 0
        # Within the loop over entries, the mask of the lanes whose rows have not ended.
        self.active = ""
        # The slices are read strictly in order.
        self.cursor = self.variable("ptr")
        slices = self.word("%tally", ADDRESS, "ptr")
        self.do(f"store ptr {slices}, ptr {self.cursor}")

    def words(self, atom: Atom) -> list[str]:
        if atom in self.lanes:
            return [self.let(f"extractelement {VECTOR} {vector}, i64 {self.lane}") for vector in self.vectors(atom)]
        if atom in self.apart:
            return self.apart[atom][self.lane]
        return super().words(atom)

    def vectors(self, atom: Atom) -> list[str]:
        if atom in self.apart:
            by_word = zip(*self.apart[atom], strict=True)
            return [self.join(list(scalars)) for scalars in by_word]
        return super().vectors(atom)

    def assign(self, register: Reg, vectors: list[str]) -> None:
        # A row that has ended keeps its sum. Adding its padding could turn -0 into 0, or make a NaN of 0 * inf.
        if self.active:
            pairs = zip(vectors, self.vectors(register), strict=True)
            mask = f"<{WIDTH} x i1> {self.active}"
            vectors = [self.let(f"select {mask}, {VECTOR} {new}, {VECTOR} {old}") for new, old in pairs]
        super().assign(register, vectors)

    def write_For(self, loop: For) -> None:
        rows = describe(loop)
        with self.loop(self.index(loop.start), self.index(loop.stop), WIDTH, (ROLLED,)):
            header = self._take(_HEADER_BYTES)
            self.apart[loop.out] = [[self._field(header, _NUMBERS + lane)] for lane in range(WIDTH)]
            for statement in loop.body:
                if statement is rows.entries:
                    self._entries(rows, header)
                else:
                    self._side_by_side(statement)

    def _entries(self, rows: RowLoop, header: str) -> None:
        """The inner loop, which takes as many steps as the slice's longest row."""
        countdown = self.variable(_INTEGERS)
        lengths = self._field(header, _LENGTHS, _INTEGERS)
        self.do(f"store {_INTEGERS} {lengths}, ptr {countdown}")
        longest = cast(self, self._field(header, _LONGEST), INT32, INT64)
        with self.loop(0, longest, hints=(ROLLED,)):
            left = self.let(f"load {_INTEGERS}, ptr {countdown}")
            self.active = self.let(f"icmp sgt {_INTEGERS} {left}, zeroinitializer")
            one_less = self.let(f"sub {_INTEGERS} {left}, splat (i32 1)")
            self.do(f"store {_INTEGERS} {one_less}, ptr {countdown}")
            for load in rows.streams:
                dtype = load.buffer.dtype
                elements = self._take(WIDTH * dtype.itemsize)
                self.apart[load.out] = [self.read(dtype, elements, str(lane)) for lane in range(WIDTH)]
            for statement in rows.entries.body:
                if statement not in rows.streams:
                    self._side_by_side(statement)
        self.active = ""

    def _side_by_side(self, statement: Statement) -> None:
        """Write a statement for all the slice's rows: once on vectors if it can be, and otherwise once a lane."""
        if fits_lanes(statement) or not isinstance(statement, Op | Load | Store):
            return self.block([statement])
        results = []
        for lane in range(WIDTH):
            self.lane = lane
            self.block([statement])
            if not isinstance(statement, Store):
                results.append(self.values[statement.out])
        if not isinstance(statement, Store):
            self.apart[statement.out] = results

    def _take(self, size: int) -> str:
        """The address of the next `size` bytes of the slices."""
        place = self.let(f"load ptr, ptr {self.cursor}")
        following = self.at(place, "i8", size)
        self.do(f"store ptr {following}, ptr {self.cursor}")
        return place

    def _field(self, header: str, position: int, kind: str = "i32") -> str:
        address = self.at(header, "i32", position)
        return self.let(f"load {kind}, ptr {address}, align 4")


class _Packer(TileFunction):
    """The writer of the kernel that measures a tile's slices and, if it is given an address, makes them there."""

    def __init__(self, buffers: tuple[Buffer, ...]) -> None:
        super().__init__(buffers, 0)
        # For each row of the window, its first entry and its length. `order` lists the rows by length.
        self.starts = self.array(_WINDOW, "i64")
        self.lengths = self.array(_WINDOW, "i64")
        self.order = self.array(_WINDOW, "i64")
        self.buckets = self.array(_SORTED_LENGTHS, "i64")

    def write_For(self, loop: For) -> None:
        rows = describe(loop)
        stop = self.index(loop.stop)
        last_place = self.variable("i64", "-1")
        with self.loop(self.index(loop.start), stop, _WINDOW) as first:
            rows_left = self.let(f"sub i64 {stop}, {first}")
            count = self._least(rows_left, str(_WINDOW))
            with self.loop(0, count) as row:
                number = self.let(f"add i64 {first}, {row}")
                self.values[loop.out] = [cast(self, number, INT64, loop.out.dtype)]
                # Only the row's indices are wanted. LLVM drops the arithmetic that comes with them.
                self.block([statement for statement in loop.body if not isinstance(statement, For | Store)])
                self._survey(rows, row, last_place)
            self._sort(count)
            with self.loop(0, count, WIDTH) as position:
                self._slice(rows, first, position, count)

    def _survey(self, rows: RowLoop, row: str, last_place: str) -> None:
        """Note where a row's entries are, and whether it touches only places above those of all earlier rows."""
        start = self.index(rows.entries.start)
        stop = self.index(rows.entries.stop)
        distance = self.let(f"sub i64 {stop}, {start}")
        length = self._greatest(distance, "0")
        self.set_word(self.starts, row, start)
        self.set_word(self.lengths, row, length)
        self._add("%tally", ENTRIES, length)

        places = [self.index(place) for place in rows.places]
        lowest = self._least(*places)
        highest_before = self.word(last_place, 0)
        conflict = self.let(f"icmp sle i64 {lowest}, {highest_before}")
        self._add("%tally", CONFLICTS, self.let(f"zext i1 {conflict} to i64"))
        self.set_word(last_place, 0, self._greatest(*places))

    def _sort(self, count: str) -> None:
        """A counting sort of the window's rows by length. The lengths [3, 1, 3, 2] give the order [1, 3, 0, 2]."""

        def bucket(row: str) -> str:
            return self._least(self.word(self.lengths, row), str(_SORTED_LENGTHS - 1))

        with self.loop(0, _SORTED_LENGTHS) as length:
            self.set_word(self.buckets, length, "0")
        with self.loop(0, count) as row:
            self._add(self.buckets, bucket(row), "1")

        # Each bucket's count becomes the position of its first row.
        total = self.variable("i64")
        self.set_word(total, 0, "0")
        with self.loop(0, _SORTED_LENGTHS) as length:
            shorter_rows = self._add(total, 0, self.word(self.buckets, length))
            self.set_word(self.buckets, length, shorter_rows)
        with self.loop(0, count) as row:
            position = self._add(self.buckets, bucket(row), "1")
            self.set_word(self.order, position, row)

    def _slice(self, rows: RowLoop, first: str, position: str, count: str) -> None:
        """The slice that starts at a position of the order. One that is short of rows repeats its last."""

        def member(lane: str | int) -> str:
            last = self.let(f"sub i64 {count}, 1")
            wanted = self.let(f"add i64 {position}, {lane}")
            return self.word(self.order, self._least(wanted, last))

        lengths = [self.word(self.lengths, member(lane)) for lane in range(WIDTH)]
        longest = self._greatest(*lengths)
        self._add("%tally", STEPS, longest)
        steps_bytes = self.let(f"mul i64 {longest}, {WIDTH * rows.step_bytes}")
        slice_bytes = self.let(f"add i64 {steps_bytes}, {_HEADER_BYTES}")
        offset = self._add("%tally", BYTES, slice_bytes)

        address = self.word("%tally", ADDRESS)
        measuring = self.let(f"icmp eq i64 {address}, 0")
        lanes_to_write = self.let(f"select i1 {measuring}, i64 0, i64 {WIDTH}")
        with self.loop(0, lanes_to_write, hints=(ROLLED,)) as lane:
            slices = self.word("%tally", ADDRESS, "ptr")
            header = self.at(slices, "i8", offset)
            row = member(lane)
            lane_header = self.at(header, "i32", lane)
            length = self.word(self.lengths, row)
            number = self.let(f"add i64 {first}, {row}")
            self._set_field(lane_header, _NUMBERS, number)
            self._set_field(lane_header, _LENGTHS, length)
            self._set_field(header, _LONGEST, longest)
            steps = self.at(header, "i32", _HEADER)
            self._copy_row(rows, steps, lane, self.word(self.starts, row), length)

    def _set_field(self, header: str, position: int, value: str) -> None:
        narrow = cast(self, value, INT64, INT32)
        address = self.at(header, "i32", position)
        self.do(f"store i32 {narrow}, ptr {address}")

    def _copy_row(self, rows: RowLoop, steps: str, lane: str, start: str, length: str) -> None:
        """Copy a row's entries into its lane. The memory starts as zeros, so the padding is there already."""
        with self.loop(0, length, hints=(ROLLED,)) as step:
            elements = self.at(steps, f"[{WIDTH * rows.step_bytes} x i8]", step)
            for load in rows.streams:
                kind = f"i{8 * load.buffer.dtype.itemsize}"
                entry = self.let(f"add i64 {start}, {step}")
                source = self.at(self.arrays[load.buffer], kind, entry)
                value = self.let(f"load {kind}, ptr {source}, align 1")
                target = self.at(elements, kind, lane)
                self.do(f"store {kind} {value}, ptr {target}, align 1")
                elements = self.at(elements, kind, WIDTH)

    def _least(self, *values: str) -> str:
        return self._reduce("llvm.smin.i64", *values)

    def _greatest(self, *values: str) -> str:
        return self._reduce("llvm.smax.i64", *values)

    def _reduce(self, function: str, result: str, *others: str) -> str:
        for other in others:
            result = self.call("i64", function, f"i64 {result}", f"i64 {other}")
        return result

    def _add(self, array: str, index: str | int, amount: str) -> str:
        """Add to a word, and give its value from before."""
        before = self.word(array, index)
        after = self.let(f"add i64 {before}, {amount}")
        self.set_word(array, index, after)
        return before
