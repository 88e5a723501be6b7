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
    """`reads` are the arguments whose contents decide the path and the checked indices."""

    rehearsal: Block
    performance: Block
    reads: frozenset[int]


def rehearse(body: Block, counted: Counted, constant: set[Buffer]) -> Rehearsed | None:
    statements = list(walk(counted.body))
    changing = changing_registers(statements, constant)
    if any(isinstance(s, code.Print) or (isinstance(s, _CONTROL) and changing & set(inputs_of(s))) for s in statements):
        # A print must come before the error that it helps to debug.
        return None

    def proved(statement: code.Statement) -> bool:
        return isinstance(statement, Check) and not changing.intersection(inputs_of(statement))

    needed = {register for s in statements if isinstance(s, _CONTROL) or proved(s) for register in inputs_of(s)}
    while more := {r for s in statements if needed.intersection(outputs_of(s)) for r in inputs_of(s)} - needed:
        needed |= more

    def rehearsal(block: Block) -> Block:
        kept = (s for s in block if isinstance(s, _CONTROL) or proved(s) or needed.intersection(outputs_of(s)))
        return [rebuilt(statement, rehearsal) for statement in kept]

    def performance(block: Block) -> Block:
        return [rebuilt(statement, performance) for statement in block if not proved(statement)]

    reads = frozenset(s.buffer.id for s in statements if isinstance(s, Load) and s.out in needed)
    return Rehearsed(rehearsal(counted.body), performance(body), reads)


def changing_registers(statements: list[code.Statement], constant: set[Buffer]) -> set[Reg]:
    """The registers whose values depend on arrays other than the `constant` ones."""
    changing = {s.out for s in statements if isinstance(s, Load) and s.buffer not in constant}
    flows = [(set(inputs_of(s)), out) for s in statements for out in outputs_of(s)]
    size = -1
    while size != len(changing):
        size = len(changing)
        for inputs, out in flows:
            if not changing.isdisjoint(inputs):
                changing.add(out)
    return changing
