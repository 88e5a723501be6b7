"""Recognises kernels that are only loops over sparse rows, whose rows could run in any order.

A row loop looks like this, where `values[entry]` and `columns[entry]` are its streams, and `row` is its one place:

    for row in range(len(y)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * x[columns[entry]]
        y[row] = total
"""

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
    Reg,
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
    """The parts of a row loop. `entries` is the inner loop, and `streams` are its loads of one element an entry.

    `places` are the indices at which a row touches the arrays that the loop writes. The rows are independent if these
    rise from row to row, which only the data can tell.
    """

    entries: For
    streams: list[Load]
    places: list[Atom]

    @property
    def step_bytes(self) -> int:
        """The size of one entry in all streams."""
        return sum(load.buffer.dtype.itemsize for load in self.streams)


def only_row_loops(body: Block, constant: set[Buffer]) -> bool:
    """Whether a serial body is a run of row loops, with every index decided by the `constant` arrays alone."""
    loops = [statement for statement in body if isinstance(statement, For)]
    others = [statement for statement in body if not isinstance(statement, For)]
    if not loops or buffers_written(others):
        return False
    if any(register.mutable for register in _registers_of(others)):
        return False
    if not all(_suits_slices(statement, constant) for statement in walk(body)):
        return False
    return all(_is_row_loop(loop, constant) for loop in loops)


def matrix_buffers(body: Block) -> set[Buffer]:
    """The arrays that hold the entries of a run of row loops, or that say where they are."""
    loops = [statement for statement in body if isinstance(statement, For)]
    streams = {load.buffer for loop in loops for load in describe(loop).streams}
    loads = [statement for statement in walk(body) if isinstance(statement, Load)]
    indices = {load.buffer for load in loads if not load.out.dtype.is_float}
    return streams | indices


def describe(loop: For) -> RowLoop:
    """The parts of a loop that has exactly one loop directly in it."""
    (entries,) = (statement for statement in loop.body if isinstance(statement, For))
    loads = [statement for statement in entries.body if isinstance(statement, Load)]
    streams = [load for load in loads if load.index == entries.out]
    written = buffers_written(loop.body)
    accesses = [statement for statement in loop.body if isinstance(statement, Load | Store)]
    places = [access.index for access in accesses if access.buffer in written]
    return RowLoop(entries, streams, places)


def _suits_slices(statement: Statement, constant: set[Buffer]) -> bool:
    """Whether a statement neither branches, nor gets an integer from data that can change."""
    if isinstance(statement, Op):
        # A running total is kept in a vector.
        if statement.out.mutable:
            return fits_lanes(statement)
        from_floats = any(arg.dtype.is_float for arg in statement.args)
        return statement.out.dtype.is_float or not from_floats
    if isinstance(statement, Load):
        return not statement.out.mutable and (statement.out.dtype.is_float or statement.buffer in constant)
    if isinstance(statement, For):
        return statement.step == 1 and statement.out.dtype is INT32
    return isinstance(statement, Size | Store | Poll)


def _is_row_loop(loop: For, constant: set[Buffer]) -> bool:
    inner = [statement for statement in walk(loop.body) if isinstance(statement, For)]
    if len(inner) != 1 or not _starts_afresh(loop, inner[0]):
        return False
    rows = describe(loop)
    if not rows.places or not rows.streams:
        return False
    if not all(load.buffer in constant for load in rows.streams):
        return False
    return _tolerates_padding(rows, buffers_written(loop.body))


def _tolerates_padding(rows: RowLoop, written: set[Buffer]) -> bool:
    """Whether the inner loop can run on past a row's end, on zeros, and do no more than compute unused values."""
    # Padding reads zeros from the streams, and zero is an index into any array that a real entry may read.
    columns: set[Atom] = {load.out for load in rows.streams}
    for statement in rows.entries.body:
        if statement in rows.streams:
            continue
        if isinstance(statement, Store) or rows.entries.out in inputs_of(statement):
            return False
        if isinstance(statement, Load) and (statement.index not in columns or statement.buffer in written):
            return False
        if isinstance(statement, Op) and statement.op == "cast" and statement.args[0] in columns:
            columns.add(statement.out)
    return True


def _starts_afresh(loop: For, entries: For) -> bool:
    """Whether no row sees a value that an earlier one left in a register."""
    assigned: set[Reg] = set()
    for statement in loop.body:
        # A row may be empty, so even what the inner loop writes must have been set before it.
        needed = _registers_of(entries.body) if statement is entries else inputs_of(statement)
        if any(register.mutable and register not in assigned for register in needed):
            return False
        assigned.update(outputs_of(statement))
    return True


def _registers_of(block: Block) -> list[Reg]:
    """The registers that a block reads or writes."""
    return [register for statement in walk(block) for register in inputs_of(statement) + outputs_of(statement)]
