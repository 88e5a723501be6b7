"""Runs a team of tiles that take the same path, as on a structured grid, in the lanes of the host's vectors.

The team's own arrays are interleaved into scratch memory, element by element, and the results are spread back
afterwards. In between, one index load and one branch serve all its tiles. No tile's arithmetic changes.
"""

from ipusim.backends.interface import Launch
from ipusim.backends.llvm.frames import TALLY
from ipusim.backends.llvm.kernels import Module
from ipusim.backends.llvm.lanes import VECTOR, WIDTH, WORDS, LaneFunction, fits_lanes
from ipusim.backends.llvm.serial import serialize
from ipusim.backends.llvm.text import Function
from ipusim.compiler.rehearsal import Rehearsed, changing_registers
from ipusim.ir import code
from ipusim.ir.code import Block, Buffer, Kernel, Load, Op, Reg, Store

_LINE = 64
_BURST = 6
# Three rounds of shuffles transpose 8 by 8 numbers: the distance between the vectors paired, and the two results.
_ROUNDS = (
    (1, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)
_TRANSPOSED_ORDER = (0, 2, 1, 3, 4, 6, 5, 7)


def write_team_module(kernel: Kernel, split: Rehearsed, workers: int) -> Module | None:
    """None unless the kernel follows index arrays, and does only arithmetic that fits lanes on its tiles' own data.

    Its launch lists the teams' tiles in order, and gives scratch memory in place of a tally.
    """
    statements = list(code.walk(split.performance))
    shared = {buffer for buffer in kernel.buffers if buffer.id in split.reads or buffer.kind == "replicated"}
    used = {s.buffer for s in statements if isinstance(s, Load | Store)}
    own = [buffer for buffer in kernel.buffers if buffer in used - shared]
    lanes = changing_registers(statements, shared)

    def suits(s: code.Statement) -> bool:
        if isinstance(s, Op):
            return fits_lanes(s) if s.out in lanes else s.op != "tile_id"
        return not isinstance(s, code.Check | code.MatrixMultiply | code.Clear)

    if not (split.reads and own and all(buffer.dtype in WORDS for buffer in own) and all(map(suits, statements))):
        return None
    return _TeamFunction(kernel.buffers, own, lanes).module(serialize(split.performance, workers))


def scratch_bytes(launch: Launch) -> int:
    floats = (operand for operand in launch.operands if operand.variable.dtype in WORDS)
    return sum(int(operand.parts[:, 1].max()) * operand.data.itemsize for operand in floats) * WIDTH + _LINE


class _TeamFunction(LaneFunction):
    def __init__(self, buffers: tuple[Buffer, ...], own: list[Buffer], lanes: set[Reg]) -> None:
        super().__init__(buffers, _BURST, lanes)
        self.own = own

    def write_entry(self, body: Block, counters: int) -> None:
        scratch = self.word("%frame", TALLY, "ptr")
        padding = self.let(f"and i64 {self.let('sub i64 0, ' + self.word('%frame', TALLY))}, {_LINE - 1}")
        with self.rows(WIDTH, self.own) as (first, ahead):
            rows, place = (
                [self.let(f"add i64 {first}, {lane}") for lane in range(WIDTH)],
                self.at(scratch, "i8", padding),
            )
            parts, moves = {buffer: self.part(buffer, first) for buffer in self.buffers}, {}
            for buffer in self.own:
                size = parts[buffer][1]
                words = self.let(f"mul i64 {size}, {WORDS[buffer.dtype]}")
                moves[buffer] = ", ".join(
                    [f"ptr {place}, i64 {words}", *(f"ptr {self.part(buffer, r)[0]}" for r in rows)]
                )
                self.do(f"call void @interleave({moves[buffer]})")
                parts[buffer], place = (place, size), self.at(place, VECTOR, words)
            self.call_tile(first, ahead, "null", parts)
            for buffer in self.own:
                if buffer in code.buffers_written(body):
                    self.do(f"call void @separate({moves[buffer]})")
        self.declarations |= dict.fromkeys(map(_mover, ("interleave", "separate")))

    def write_Load(self, load: Load) -> None:
        if load.buffer not in self.own:
            return super().write_Load(load)
        self.values[load.out] = [self.let(f"load {VECTOR}, ptr {place}") for place in self._places(load)]

    def write_Store(self, store: Store) -> None:
        for vector, place in zip(self.vectors(store.value), self._places(store), strict=True):
            self.do(f"store {VECTOR} {vector}, ptr {place}")

    def _places(self, access: Load | Store) -> list[str]:
        words = WORDS[access.buffer.dtype]
        first = self.at(self.arrays[access.buffer], f"[{words} x {VECTOR}]", self.index(access.index))
        return [self.at(first, VECTOR, word) for word in range(words)]


def _mover(name: str) -> str:
    """A function that copies `count` elements of each lane's array into vectors, or back."""
    out, lanes = Function(), range(WIDTH)
    whole = out.let(f"and i64 %count, {-WIDTH}")

    def move(kind: str, apart: list[str], together: list[str]) -> None:
        sources, targets = (apart, together) if name == "interleave" else (together, apart)
        values = [out.let(f"load {kind}, ptr {source}, align 4") for source in sources]
        for value, target in zip(_transposed(out, values) if kind == VECTOR else values, targets, strict=True):
            out.do(f"store {kind} {value}, ptr {target}, align 4")

    for kind, start, stop, step in ((VECTOR, 0, whole, WIDTH), ("float", whole, "%count", 1)):
        with out.loop(start, stop, step) as index:
            block = out.at("%vectors", VECTOR, index)
            move(kind, [out.at(f"%lane{i}", "float", index) for i in lanes], [out.at(block, kind, i) for i in lanes])
    out.do("ret void")
    parameters = ", ".join(["ptr %vectors, i64 %count", *(f"ptr %lane{lane}" for lane in lanes)])
    return out.text(f"internal void @{name}({parameters}) noinline nounwind optsize")


def _transposed(out: Function, rows: list[str]) -> list[str]:
    rows = list(rows)
    for distance, *masks in _ROUNDS:
        for low in (number for number in range(WIDTH) if not number & distance):
            pair = f"{VECTOR} {rows[low]}, {VECTOR} {rows[low + distance]}"
            rows[low], rows[low + distance] = (
                out.let(f"shufflevector {pair}, <{WIDTH} x i32> <{', '.join(f'i32 {i}' for i in mask)}>")
                for mask in masks
            )
    return [rows[number] for number in _TRANSPOSED_ORDER]
