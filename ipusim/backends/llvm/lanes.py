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
    return isinstance(statement, Op) and statement.op in _OPERATIONS and statement.out.dtype in WORDS


class LaneFunction(TileFunction):
    """The registers in `lanes` are vectors."""

    def __init__(self, buffers: tuple[Buffer, ...], burst: int, lanes: set[Reg]) -> None:
        super().__init__(buffers, burst)
        self.lanes = lanes
        mutable = sorted((register for register in lanes if register.mutable), key=repr)
        self.cells = {register: [self.variable(VECTOR) for _ in range(WORDS[register.dtype])] for register in mutable}

    def vectors(self, atom: Atom) -> list[str]:
        if atom in self.cells:
            return [self.let(f"load {VECTOR}, ptr {cell}") for cell in self.cells[atom]]
        if atom in self.lanes:
            return self.values[atom]
        return [self.join([word] * WIDTH) for word in self.words(atom)]

    def join(self, scalars: list[str]) -> str:
        vector = "poison"
        for lane, scalar in enumerate(scalars):
            vector = self.let(f"insertelement {VECTOR} {vector}, float {scalar}, i64 {lane}")
        return vector

    def assign(self, register: Reg, vectors: list[str]) -> None:
        for vector, cell in zip(vectors, self.cells[register], strict=True):
            self.do(f"store {VECTOR} {vector}, ptr {cell}")

    def write_Op(self, op: Op) -> None:
        if op.out not in self.lanes:
            return super().write_Op(op)
        result = [vector for arg in op.args for vector in self.vectors(arg)]
        if op.op in ("hi", "lo"):
            result = [result[op.op == "lo"]]
        elif op.op not in ("copy", "pair"):
            result = [self.let(f"f{op.op} {VECTOR} {', '.join(result)}")]
        if op.out.mutable:
            self.assign(op.out, result)
        else:
            self.values[op.out] = result
