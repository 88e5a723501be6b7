"""Appends statements to a block of codelet IR."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from ipusim.ir.code import COMPARISONS, NOWHERE, Atom, Block, Buffer, Const, Load, Op, Reg, Size, Statement
from ipusim.ir.types import BOOL, INT32, DType


class Builder:
    def __init__(self, first_id: int = 0) -> None:
        self.block: Block = []
        self.where = NOWHERE
        self.ids = itertools.count(first_id)

    def emit(self, statement: Statement) -> None:
        statement.where = self.where
        self.block.append(statement)

    def register(self, dtype: DType, mutable: bool = False) -> Reg:
        return Reg(next(self.ids), dtype, mutable)

    def op(self, name: str, *args: Atom, dtype: DType | None = None) -> Reg:
        """A primitive operation, with no promotion. Its type is that of its last argument unless given."""
        out = self.register(dtype or (BOOL if name in COMPARISONS else args[-1].dtype))
        self.emit(Op(out, name, args))
        return out

    def assign(self, target: Reg, value: Atom) -> None:
        self.emit(Op(target, "copy", (value,)))

    def load(self, buffer: Buffer, index: Atom, input: str = "") -> Reg:
        out = self.register(buffer.dtype)
        self.emit(Load(out, buffer, index, input))
        return out

    def size(self, buffer: Buffer, row: int = 1) -> Atom:
        if buffer.kind != "tile":
            return Const(buffer.size // max(row, 1), INT32)
        out = self.register(INT32)
        self.emit(Size(out, buffer, max(row, 1)))
        return out

    @contextmanager
    def nested(self) -> Iterator[Block]:
        outer, self.block = self.block, []
        try:
            yield self.block
        finally:
            self.block = outer
