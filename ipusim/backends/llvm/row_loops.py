"""Recognises kernels that are only loops over sparse rows, whose rows could run in any order."""

from dataclasses import dataclass

from ipusim.backends.llvm.lanes import fits_lanes
from ipusim.ir.code import (
    Atom,
    Block,
    Buffer,
    For,
    Load,
    Op,
    Poll,
    Size,
    Statement,
    Store,
    buffers_written,
    inputs_of,
    outputs_of,
    walk,
)
from ipusim.ir.types import INT32


@dataclass(frozen=True)
class RowLoop:
    """`entries` is the inner loop, and `streams` are its loads from the matrix, one for each entry.

    `places` are the indices at which a row touches the arrays that the loop writes. The rows are independent if these
    rise from row to row, which only the data can tell.
    """

    entries: For
    streams: list[Load]
    places: list[Atom]

    @property
    def step_bytes(self) -> int:
        return sum(load.buffer.dtype.itemsize for load in self.streams)


def only_row_loops(body: Block, constant: set[Buffer]) -> bool:
    """Whether a serial body is a run of row loops, with every index decided by the `constant` arrays alone."""

    def suits(s: Statement) -> bool:
        if isinstance(s, Op) and s.out.mutable:
            return fits_lanes(s)
        if isinstance(s, Op):
            return s.out.dtype.is_float or not any(arg.dtype.is_float for arg in s.args)
        if isinstance(s, Load):
            return not s.out.mutable and (s.out.dtype.is_float or s.buffer in constant)
        return isinstance(s, Size | Store | Poll) or (isinstance(s, For) and s.step == 1 and s.out.dtype is INT32)

    loops, others = [s for s in body if isinstance(s, For)], [s for s in body if not isinstance(s, For)]
    if buffers_written(others) or any(r.mutable for s in others for r in inputs_of(s) + outputs_of(s)):
        return False
    if not (loops and all(map(suits, walk(body)))):
        return False
    return all(_is_row_loop(loop, constant) for loop in loops)


def matrix_buffers(body: Block) -> set[Buffer]:
    """The arrays that hold the entries of a run of row loops, or that say where they are."""
    streams = {load.buffer for loop in body if isinstance(loop, For) for load in describe(loop).streams}
    return streams | {s.buffer for s in walk(body) if isinstance(s, Load) and not s.out.dtype.is_float}


def describe(loop: For) -> RowLoop:
    (entries,) = (s for s in loop.body if isinstance(s, For))
    written = buffers_written(loop.body)
    return RowLoop(
        entries,
        [s for s in entries.body if isinstance(s, Load) and s.index == entries.out],
        [s.index for s in loop.body if isinstance(s, Load | Store) and s.buffer in written],
    )


def _is_row_loop(loop: For, constant: set[Buffer]) -> bool:
    inner = [s for s in walk(loop.body) if isinstance(s, For)]
    if len(inner) != 1 or not _starts_afresh(loop, inner[0]):
        return False
    rows, written = describe(loop), buffers_written(loop.body)
    # Padding reads zeros from the streams, and zero is an index into any array that a real entry may read.
    columns: set[Atom] = {load.out for load in rows.streams}
    for s in rows.entries.body:
        if s in rows.streams:
            continue
        if isinstance(s, Store) or rows.entries.out in inputs_of(s):
            return False
        if isinstance(s, Load) and (s.index not in columns or s.buffer in written):
            return False
        if isinstance(s, Op) and s.op == "cast" and s.args[0] in columns:
            columns.add(s.out)
    return bool(rows.places and rows.streams) and all(load.buffer in constant for load in rows.streams)


def _starts_afresh(loop: For, entries: For) -> bool:
    """Whether no row sees a value that an earlier one left in a register."""
    ready = set()
    for s in loop.body:
        needed = [r for t in walk(entries.body) for r in inputs_of(t) + outputs_of(t)] if s is entries else inputs_of(s)
        if any(register.mutable and register not in ready for register in needed):
            return False
        ready.update(outputs_of(s))
    return True
