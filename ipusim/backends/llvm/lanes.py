"""Float arithmetic in the lanes of the host's vectors, where each lane rounds exactly as a scalar would."""

from ipusim.backends.llvm.kernels import TileFunction
from ipusim.ir.code import Atom, Buffer, Op, Reg, Statement
from ipusim.ir.types import FLOAT32, TWOFLOAT32

WIDTH = 8
VECTOR = f"<{WIDTH} x float>"
# The types that fit in lanes, and the number of vectors that each takes.
WORDS = {FLOAT32: 1, TWOFLOAT32: 2}
_OPERATIONS = ("copy", "pair", "hi", "lo", "add", "sub", "mul", "div", "neg")


def fits_lanes(statement: Statement) -> bool:
    """Whether a statement is an operation that can run on vectors."""
    return isinstance(statement, Op) and statement.op in _OPERATIONS and statement.out.dtype in WORDS


class LaneFunction(TileFunction):
    """The writer of a kernel in which the registers in `lanes` are vectors, and all others are scalars."""

    def __init__(self, buffers: tuple[Buffer, ...], burst: int, lanes: set[Reg]) -> None:
        super().__init__(buffers, burst)
        self.lanes = lanes
        # The addresses of the mutable vectors. They are made in a fixed order, so that equal kernels have equal text.
        self.cells: dict[Reg, list[str]] = {}
        for register in sorted(lanes, key=repr):
            if register.mutable:
                self.cells[register] = [self.variable(VECTOR) for _ in range(WORDS[register.dtype])]

    def vectors(self, atom: Atom) -> list[str]:
        """A value with a vector for each word. A scalar is repeated in every lane."""
        if atom in self.cells:
            return [self.let(f"load {VECTOR}, ptr {cell}") for cell in self.cells[atom]]
        if atom in self.lanes:
            return self.values[atom]
        return [self.join([word] * WIDTH) for word in self.words(atom)]

    def join(self, scalars: list[str]) -> str:
        """The vector with these lanes."""
        vector = "poison"
        for lane, scalar in enumerate(scalars):
            vector = self.let(f"insertelement {VECTOR} {vector}, float {scalar}, i64 {lane}")
        return vector

    def assign(self, register: Reg, vectors: list[str]) -> None:
        """Set a mutable register."""
        for vector, cell in zip(vectors, self.cells[register], strict=True):
            self.do(f"store {VECTOR} {vector}, ptr {cell}")

    def write_Op(self, op: Op) -> None:
        if op.out not in self.lanes:
            return super().write_Op(op)
        operands = [vector for arg in op.args for vector in self.vectors(arg)]
        match op.op:
            case "copy" | "pair":
                result = operands
            case "hi":
                result = operands[:1]
            case "lo":
                result = operands[1:]
            case _:
                result = [self.let(f"f{op.op} {VECTOR} {', '.join(operands)}")]
        if op.out.mutable:
            self.assign(op.out, result)
        else:
            self.values[op.out] = result
