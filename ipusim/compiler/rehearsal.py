"""Splits a codelet whose path is fixed into a rehearsal and a performance.

If every branch and loop depends only on sizes and on tensors that the program never writes, as in a sparse product,
every call takes the same path. The rehearsal walks that path once, with the counters and all the bounds checks that
depend on nothing else. The calls themselves then run without them.
"""

from dataclasses import dataclass

from ipusim.compiler.costs.counters import Counted
from ipusim.ir import code
from ipusim.ir.code import Block, Buffer, Check, Load, Reg, inputs_of, outputs_of, rebuilt, walk

_CONTROL = (code.If, code.For, code.Loop, code.Scope, code.Exit, code.Workers, code.Tally)


@dataclass(frozen=True)
class Rehearsed:
    """A codelet in two parts. `reads` numbers the arguments whose contents decide the path and the checked indices."""

    rehearsal: Block
    performance: Block
    reads: frozenset[int]


def rehearse(body: Block, counted: Counted, constant: set[Buffer]) -> Rehearsed | None:
    """The two parts of a codelet, or None if its path depends on more than sizes and the `constant` arrays."""
    statements = list(walk(counted.body))
    # A print must come before the error that it helps to debug, and a rehearsal would raise that error first.
    if any(isinstance(statement, code.Print) for statement in statements):
        return None
    changing = changing_registers(statements, constant)

    def is_fixed(statement: code.Statement) -> bool:
        return changing.isdisjoint(inputs_of(statement))

    def is_proved(statement: code.Statement) -> bool:
        return isinstance(statement, Check) and is_fixed(statement)

    def is_goal(statement: code.Statement) -> bool:
        return isinstance(statement, _CONTROL) or is_proved(statement)

    goals = [statement for statement in statements if is_goal(statement)]
    if not all(map(is_fixed, goals)):
        return None
    needed = _needed_registers(statements, goals)

    def rehearsal(block: Block) -> Block:
        kept = [statement for statement in block if is_goal(statement) or needed.intersection(outputs_of(statement))]
        return [rebuilt(statement, rehearsal) for statement in kept]

    def performance(block: Block) -> Block:
        return [rebuilt(statement, performance) for statement in block if not is_proved(statement)]

    loads = [statement for statement in statements if isinstance(statement, Load)]
    reads = frozenset(load.buffer.id for load in loads if load.out in needed)
    return Rehearsed(rehearsal(counted.body), performance(body), reads)


def changing_registers(statements: list[code.Statement], constant: set[Buffer]) -> set[Reg]:
    """The registers whose values depend on arrays other than the `constant` ones."""
    loads = [statement for statement in statements if isinstance(statement, Load)]
    changing = {load.out for load in loads if load.buffer not in constant}
    flows = [(set(inputs_of(statement)), out) for statement in statements for out in outputs_of(statement)]
    # A loop can carry a value back to an earlier statement, so one pass is not enough.
    while True:
        size = len(changing)
        for inputs, out in flows:
            if not changing.isdisjoint(inputs):
                changing.add(out)
        if len(changing) == size:
            return changing


def _needed_registers(statements: list[code.Statement], goals: list[code.Statement]) -> set[Reg]:
    """The registers that the `goals` read, and all that those are computed from."""
    sources: dict[Reg, list[Reg]] = {}
    for statement in statements:
        for out in outputs_of(statement):
            sources.setdefault(out, []).extend(inputs_of(statement))
    needed: set[Reg] = set()
    waiting = [register for goal in goals for register in inputs_of(goal)]
    while waiting:
        register = waiting.pop()
        if register not in needed:
            needed.add(register)
            waiting += sources.get(register, [])
    return needed
