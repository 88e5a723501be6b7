"""Runs a team of tiles that take the same path, as on a structured grid, in the lanes of the host's vectors.

The team's own arrays are interleaved into scratch memory, element by element, and the results are spread back
afterwards. In between, one index load and one branch serve all its tiles. No tile's arithmetic changes.

Where the tiles' coefficients are equal too, the first tile's serve them all, and only the vectors are interleaved.
"""

from collections.abc import Collection

import numpy as np

from ipusim.backends.interface import Launch
from ipusim.backends.llvm.frames import TALLY
from ipusim.backends.llvm.kernels import Module, Part
from ipusim.backends.llvm.lanes import VECTOR, WIDTH, WORDS, LaneFunction, fits_lanes
from ipusim.backends.llvm.prefetch import LINE_BYTES
from ipusim.backends.llvm.serial import serialize
from ipusim.backends.llvm.text import Function
from ipusim.compiler.rehearsal import Rehearsed, changing_registers
from ipusim.ir import code
from ipusim.ir.code import Block, Buffer, Kernel, Load, Op, Reg, Store
from ipusim.ir.layout import expand_ranges, offsets_of

# Fewer tiles than this run faster one by one than in a team whose other lanes are wasted.
_MIN_TEAM = 3
# The cache lines that each pass over a sparse row prefetches for the next team: with its coefficients, and without.
_BURST = 6
_BURST_OF_VECTORS = 1
# Three rounds of shuffles transpose 8 by 8 numbers: the distance between the vectors paired, and the two results.
_ROUNDS = (
    (1, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)
_TRANSPOSED_ORDER = (0, 2, 1, 3, 4, 6, 5, 7)


def form_teams(models: np.ndarray) -> np.ndarray:
    """A matrix with a team in each row: `WIDTH` rows of a launch that have one model.

    A team that is short of tiles repeats its last. The models [0, 1, 0, 0, 1] give the team [0, 2, 3, 3, 3, 3, 3, 3],
    and rows 1 and 4 are too few for another.
    """
    by_model = np.argsort(models, kind="stable")
    counts = np.bincount(models)
    offsets = offsets_of(counts)
    teams_per_model = (counts + WIDTH - _MIN_TEAM) // WIDTH
    lanes_per_model = teams_per_model * WIDTH
    places = expand_ranges(offsets[:-1], lanes_per_model)
    last_places = np.repeat(offsets[1:] - 1, lanes_per_model)
    teams = by_model[np.minimum(places, last_places)].reshape(-1, WIDTH)
    # In the order of their first tiles, teams stream through memory.
    return np.asarray(teams[np.argsort(teams[:, 0])])


def suits_teams(kernel: Kernel, split: Rehearsed) -> bool:
    """Whether a kernel follows index arrays, and does only arithmetic that fits lanes on its tiles' own data."""
    own, lanes = _own_data(kernel, split, split.reads)

    def suits(statement: code.Statement) -> bool:
        if isinstance(statement, Op):
            return fits_lanes(statement) if statement.out in lanes else statement.op != "tile_id"
        return not isinstance(statement, code.Check | code.MatrixMultiply | code.Clear)

    if not split.reads or not own:
        return False
    return all(buffer.dtype in WORDS for buffer in own) and all(map(suits, code.walk(split.performance)))


def write_team_module(kernel: Kernel, split: Rehearsed, workers: int, equal: Collection[int]) -> Module:
    """The form of a kernel that runs teams whose tiles have the arguments `equal` in common.

    Its launch lists their tiles, and its tally is scratch memory.
    """
    own, lanes = _own_data(kernel, split, equal)
    burst = _BURST if set(equal) <= set(split.reads) else _BURST_OF_VECTORS
    return _TeamFunction(kernel.buffers, own, lanes, burst).module(serialize(split.performance, workers))


def _own_data(kernel: Kernel, split: Rehearsed, equal: Collection[int]) -> tuple[list[Buffer], set[Reg]]:
    """The arrays and the registers that differ between the tiles of a team."""
    statements = list(code.walk(split.performance))
    shared = {buffer for buffer in kernel.buffers if buffer.id in equal or buffer.kind == "replicated"}
    used = {statement.buffer for statement in statements if isinstance(statement, Load | Store)}
    own = [buffer for buffer in kernel.buffers if buffer in used - shared]
    return own, changing_registers(statements, shared)


def scratch_bytes(launch: Launch) -> int:
    """Room for the interleaved arrays of any one team, and to start them on a cache line."""
    floats = [operand for operand in launch.operands if operand.variable.dtype in WORDS]
    per_tile = sum(int(operand.lengths.max()) * operand.data.itemsize for operand in floats)
    return per_tile * WIDTH + LINE_BYTES


class _TeamFunction(LaneFunction):
    """The writer of a team's kernel. The `own` arrays differ between tiles, and are arrays of vectors here."""

    def __init__(self, buffers: tuple[Buffer, ...], own: list[Buffer], lanes: set[Reg], burst: int) -> None:
        super().__init__(buffers, burst, lanes)
        self.own = own

    def write_entry(self, body: Block, counters: int) -> None:
        scratch = self.word("%frame", TALLY, "ptr")
        # The distance to the next cache line is -address mod 64.
        address = self.word("%frame", TALLY)
        negated = self.let(f"sub i64 0, {address}")
        padding = self.let(f"and i64 {negated}, {LINE_BYTES - 1}")
        written = code.buffers_written(body)
        with self.rows(WIDTH, self.own) as (first, ahead):
            rows = [self.let(f"add i64 {first}, {lane}") for lane in range(WIDTH)]
            free = self.at(scratch, "i8", padding)
            parts = {buffer: self.part(buffer, first) for buffer in self.buffers}
            mover_arguments = {}
            for buffer in self.own:
                size = parts[buffer].size
                words = self.let(f"mul i64 {size}, {WORDS[buffer.dtype]}")
                apart = [f"ptr {self.part(buffer, row).address}" for row in rows]
                mover_arguments[buffer] = ", ".join([f"ptr {free}", f"i64 {words}", *apart])
                self.do(f"call void @interleave({mover_arguments[buffer]})")
                parts[buffer] = Part(free, size)
                free = self.at(free, VECTOR, words)
            self.call_tile(first, ahead, "null", parts)
            for buffer in self.own:
                if buffer in written:
                    self.do(f"call void @separate({mover_arguments[buffer]})")
        self.declare(_mover("interleave"))
        self.declare(_mover("separate"))

    def write_Load(self, load: Load) -> None:
        if load.buffer not in self.own:
            return super().write_Load(load)
        self.values[load.out] = [self.let(f"load {VECTOR}, ptr {place}") for place in self._places(load)]

    def write_Store(self, store: Store) -> None:
        vectors = self.vectors(store.value)
        places = self._places(store)
        for vector, place in zip(vectors, places, strict=True):
            self.do(f"store {VECTOR} {vector}, ptr {place}")

    def _places(self, access: Load | Store) -> list[str]:
        """The addresses of an element's vectors: one, or for a twofloat32 the high words and then the low."""
        words = WORDS[access.buffer.dtype]
        first = self.at(self.arrays[access.buffer], f"[{words} x {VECTOR}]", self.index(access.index))
        return [self.at(first, VECTOR, word) for word in range(words)]


def _mover(name: str) -> str:
    """The function `interleave`, which copies `count` floats of each lane's array into vectors, or `separate`.

    With two lanes, [a0, a1, a2] and [b0, b1, b2] would be interleaved as [a0, b0, a1, b1, a2, b2].
    """
    out = Function()
    lanes = range(WIDTH)

    def move(kind: str, index: str) -> None:
        block = out.at("%vectors", VECTOR, index)
        apart = [out.at(f"%lane{lane}", "float", index) for lane in lanes]
        together = [out.at(block, kind, lane) for lane in lanes]
        sources = apart if name == "interleave" else together
        targets = together if name == "interleave" else apart
        values = [out.let(f"load {kind}, ptr {source}, align 4") for source in sources]
        if kind == VECTOR:
            values = _transposed(out, values)
        for value, target in zip(values, targets, strict=True):
            out.do(f"store {kind} {value}, ptr {target}, align 4")

    # Squares of 8 by 8 floats are transposed in registers, and the rest go one by one.
    whole = out.let(f"and i64 %count, {-WIDTH}")
    with out.loop(0, whole, WIDTH) as index:
        move(VECTOR, index)
    with out.loop(whole, "%count") as index:
        move("float", index)
    out.do("ret void")
    parameters = ", ".join(["ptr %vectors, i64 %count", *(f"ptr %lane{lane}" for lane in lanes)])
    return out.text(f"internal void @{name}({parameters}) noinline nounwind optsize")


def _transposed(out: Function, rows: list[str]) -> list[str]:
    """The columns of a square whose rows are vectors."""
    rows = list(rows)
    for distance, low_mask, high_mask in _ROUNDS:
        for low in range(WIDTH):
            if low & distance:
                continue
            high = low + distance
            pair = f"{VECTOR} {rows[low]}, {VECTOR} {rows[high]}"
            rows[low] = _shuffle(out, pair, low_mask)
            rows[high] = _shuffle(out, pair, high_mask)
    return [rows[number] for number in _TRANSPOSED_ORDER]


def _shuffle(out: Function, pair: str, mask: tuple[int, ...]) -> str:
    """A vector of the lanes in `mask`, where 0 to 7 are those of the pair's first vector, and 8 to 15 of its second."""
    lanes = ", ".join(f"i32 {lane}" for lane in mask)
    return out.let(f"shufflevector {pair}, <{WIDTH} x i32> <{lanes}>")
